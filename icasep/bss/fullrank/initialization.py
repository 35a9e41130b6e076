"""Initialize the cACGMM's priors by spectral clustering of time slots.

A slot's signature is the direction of every bin. The signatures of one source correlate, and those
of two sources lie between them (Laufer-Goldshtein, Talmon and Gannot 2018).
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.cells import normalize_shares
from icasep.bss.fullrank.hermitian import EPSILON

MAX_SLOT_COUNT = 400  # the eigendecomposition costs its cube


def initialize_priors(directions: Array, weights: Array, component_count: int) -> Array:
    """Return (components, frames), from (bins, n * n, frames) `directions` and their `weights`."""
    frame_count = directions.shape[2]
    slot_frames = max(2, -(-frame_count // MAX_SLOT_COUNT))
    signatures = _compute_signatures(directions, weights, slot_frames)
    embedding = _compute_spectral_embedding(signatures, component_count)
    norms = np.linalg.norm(embedding, axis=1) + EPSILON
    normalized = embedding / norms[:, None]
    affinity = np.maximum(normalized @ normalized.T, 0) ** 2
    exemplars = _select_exemplars(affinity, norms, component_count)
    priors = normalize_shares(affinity[exemplars] ** 2 + 0.01)
    return np.repeat(priors, slot_frames, axis=1)[:, :frame_count].astype(np.float32)


def _compute_signatures(directions: Array, weights: Array, slot_frames: int) -> Array:
    """Return (features, slots), centered and of unit norm."""
    mean = directions @ weights.mT / (weights.sum(axis=2, keepdims=True) + EPSILON)
    cells = ((directions - mean) * weights).reshape(-1, directions.shape[2])
    sums = cells[:, ::slot_frames].copy()
    for offset in range(1, slot_frames):
        frames = cells[:, offset::slot_frames]
        sums[:, : frames.shape[1]] += frames
    return sums / (np.linalg.norm(sums, axis=0) + EPSILON)


def _compute_spectral_embedding(signatures: Array, dimension_count: int) -> Array:
    """Return (slots, dimensions). The diagonal is replaced, since it holds each slot's noise."""
    correlations = signatures.T @ signatures
    np.fill_diagonal(correlations, 0)
    correlations *= 1 - 0.5 * (np.eye(len(correlations), k=1) + np.eye(len(correlations), k=-1))
    np.fill_diagonal(correlations, correlations.max(axis=1))
    values, vectors = np.linalg.eigh(correlations)
    return vectors[:, -dimension_count:] * np.sqrt(np.maximum(values[-dimension_count:], 0))


def _select_exemplars(affinity: Array, weights: Array, count: int) -> list[int]:
    """Greedy facility location: each slot covers the most that earlier ones do not."""
    coverage, exemplars = np.zeros(len(affinity)), []
    for _ in range(count):
        exemplars.append(int((np.maximum(affinity - coverage, 0) @ weights * weights).argmax()))
        coverage = np.maximum(coverage, affinity[exemplars[-1]])
    return exemplars
