"""Leverage-score sampling of the segments of a recording, so that every source is represented."""

import numpy as np

from icasep.arrays import Array

SAMPLING_ROUNDS = 24  # each costs one pass over all segments


def select_covering_segments(
    covariances: Array, times: Array, count: int, leverage_exponent: int = 4
) -> Array:
    """Return the sorted indices of `count` of the (segments, bands, channels, channels) matrices.

    Half are stratified over `times`. The rest are drawn with a probability proportional to
    tr(R^-1 C) ** `leverage_exponent`, where C is a segment's covariance and R the sum of those
    selected so far. That leverage is largest for a segment with a source that R lacks.
    """
    segment_count, _, channel_count, _ = covariances.shape
    if segment_count <= count:
        return np.arange(segment_count)
    selected = np.zeros(segment_count, bool)
    stratified_count, rng = max(1, count // 2), np.random.default_rng(0)
    selected[_sample_stratified(times, stratified_count)] = True
    flat = covariances.reshape(segment_count, -1)
    batch_size = -(-stratified_count // SAMPLING_ROUNDS)
    while (missing_count := count - int(selected.sum())) > 0:
        total = covariances[selected].sum(axis=0)
        ridge = 1e-12 * np.trace(total, axis1=1, axis2=2).real + 1e-300
        inverse = np.linalg.inv(total + ridge[:, None, None] * np.eye(channel_count))
        leverage = (flat @ inverse.conj().ravel()).real
        # Gumbel top-k sampling. Ranking by leverage would select each repeat of looped audio.
        keys = np.log(np.maximum(leverage, 1e-300)) * leverage_exponent
        keys = np.where(selected, -np.inf, keys + rng.gumbel(size=segment_count))
        selected[np.argsort(-keys)[: min(missing_count, batch_size)]] = True
    return np.flatnonzero(selected)


def _sample_stratified(times: Array, count: int) -> Array:
    """Return the sorted indices of up to `count` evenly distributed `times`."""
    # Long gaps are silence. Capping them keeps samples from accumulating at their edges.
    gaps = np.diff(times, prepend=times[0])
    positions = np.cumsum(np.minimum(gaps, 8 * np.mean(gaps)))
    # Jitter prevents aliasing with looped audio.
    targets = np.arange(count) + np.random.default_rng(1).random(count)
    return np.unique(np.searchsorted(positions, targets / count * positions[-1]))
