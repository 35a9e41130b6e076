"""Permutation alignment by envelope correlation (Sawada, Araki and Makino 2007).

Frequency-domain separation orders the sources arbitrarily in each bin. Permutations have the shape
(bins, sources), and give the index of the source that goes to each output.
"""

from itertools import combinations, pairwise

import numpy as np

from icasep.arrays import Array
from icasep.dsp.envelopes import (
    average_top_correlations,
    compute_log_levels,
    compute_onsets,
    correlate_envelopes,
    normalize_envelopes,
)

BAND_COUNT = 64
LINEAR_FRACTION = 1 / 64  # of the bins: bands are linearly spaced below, logarithmically above
MAX_ITERATIONS, MAX_BLOCK_SWAPS = 6, 24  # both loops usually converge well before
# In weighted correlation between bands. The second is higher, since it overrides an aligned order.
MIN_BLOCK_GAIN, MIN_ONSET_BLOCK_GAIN = 1e-5, 0.6
MIN_PARTIAL_POWER = 5e-4  # of the total; weaker bins are not compared with every other bin
MIN_PARTIAL_DISTANCE_HZ = 50  # a nearer bin may hold the same partial, with the same error
ONSET_WEIGHT, ONSET_DECAY_OCTAVES = 0.8, 3.0  # the weight is relative to that of the partials
SWAP_PENALTY = 0.045  # in correlation; keeps the present order on a near tie


def apply_permutations(values: Array, permutations: Array) -> Array:
    """Reorder axis 1 of (bins, sources, ...) `values`."""
    return np.asarray(values[np.arange(len(values))[:, None], permutations])


def find_best_permutations(scores: Array) -> Array:
    """Return each row's column in (bins, n, n) `scores`, by greedy pairwise swaps."""
    bin_count, source_count, _ = scores.shape
    permutations, bins = np.tile(np.arange(source_count), (bin_count, 1)), np.arange(bin_count)
    for _ in range(source_count - 1):
        changed = False
        for i, j in combinations(range(source_count), 2):
            a, b = permutations[:, i].copy(), permutations[:, j].copy()
            current_score = scores[bins, i, a] + scores[bins, j, b]
            swap = scores[bins, i, b] + scores[bins, j, a] > current_score
            permutations[swap, i], permutations[swap, j] = b[swap], a[swap]
            changed |= bool(swap.any())
        if not changed:
            break
    return permutations


def align_permutations(powers: Array) -> Array:
    """Return the permutations that align (bins, sources, frames) `powers` of any scale.

    Each bin is matched to the centroids of nearby bands. That cannot correct a block permutation,
    whose bins agree with each other, so ranges of bands are also swapped as a whole.
    """
    bin_count, source_count, frame_count = powers.shape
    features = _center_features(compute_log_levels(powers))
    permutations = np.tile(np.arange(source_count), (bin_count, 1))
    edges, band_weights = _compute_bands(bin_count)
    bands = [slice(*pair) for pair in pairwise(edges)]
    flat, widths = features.reshape(bin_count, -1), np.diff(edges)
    bin_weights = np.repeat(1 / widths, widths).astype(np.float32)

    def apply_update(update: Array) -> bool:
        changed = np.flatnonzero((update != np.arange(source_count)).any(axis=1))
        for values in (features, permutations):
            values[changed] = apply_permutations(values[changed], update[changed])
        return len(changed) > 0

    def compute_band_means() -> Array:
        means = np.array([bin_weights[band] @ flat[band] for band in bands])
        return means.reshape(-1, source_count, frame_count)

    for _ in range(MAX_ITERATIONS):
        products = _compute_band_products(compute_band_means())
        block_permutations = _align_blocks(products, band_weights, MIN_BLOCK_GAIN)
        apply_update(np.repeat(block_permutations, widths, axis=0))
        centroids = np.tensordot(band_weights, compute_band_means(), 1)
        scores = np.concatenate(
            [
                features[band].reshape(-1, frame_count) @ centroid.T
                for band, centroid in zip(bands, centroids, strict=True)
            ]
        ).reshape(-1, source_count, source_count)
        if not apply_update(find_best_permutations(scores.mT)):
            break
    return permutations


def align_blocks_by_onsets(powers: Array) -> Array:
    """Return permutations that correct block permutations in (bins, sources, frames) `powers`.

    The bands of one instrument hold different notes, so they share onsets but not envelopes.
    """
    onsets = compute_onsets(powers)
    onsets -= onsets.mean(axis=2, keepdims=True)
    onsets /= _compute_bin_norms(onsets - onsets.mean(axis=1, keepdims=True))
    edges, band_weights = _compute_bands(len(powers))
    band_means = np.array([onsets[low:high].mean(axis=0) for low, high in pairwise(edges)])
    # Fricatives anticorrelate with vowels, which is no reason to move them to a spare output.
    products = np.maximum(_compute_band_products(band_means), 0)
    permutations = _align_blocks(products, band_weights, MIN_ONSET_BLOCK_GAIN)
    return np.repeat(permutations, np.diff(edges), axis=0)


def align_by_harmonics(powers: Array, bin_spacing_hz: float) -> Array:
    """Return permutations that give each strong bin to the source with its partials and onsets.

    `powers` are (bins, sources, frames), after projection back. A bin that has neither feature,
    such as one with stationary hum, keeps its order.
    """
    bin_count, source_count, frame_count = powers.shape
    mean_power = powers.mean(axis=2)
    strong = np.flatnonzero(mean_power.sum(axis=1) > MIN_PARTIAL_POWER * mean_power.sum())
    frequencies_hz = np.arange(bin_count) * bin_spacing_hz
    distant = np.abs(frequencies_hz[strong, None] - frequencies_hz) > MIN_PARTIAL_DISTANCE_HZ
    levels = compute_log_levels(powers)
    correlations = correlate_envelopes(
        levels[strong].reshape(-1, frame_count), levels.reshape(-1, frame_count)
    ).reshape(len(strong), source_count, bin_count, source_count)
    partial_scores = average_top_correlations(
        correlations.transpose(0, 3, 1, 2) * distant[:, None, None]
    )
    # Each octave has the same total weight, times a decay with its distance from the strong bin.
    warped_hz = frequencies_hz + MIN_PARTIAL_DISTANCE_HZ
    octaves = np.abs(np.log2(warped_hz[strong, None] / warped_hz))
    bin_weights = (distant * np.exp(-octaves / ONSET_DECAY_OCTAVES) / warped_hz).astype(np.float32)
    onsets = normalize_envelopes(compute_onsets(powers))
    onset_scores = correlate_envelopes(np.tensordot(bin_weights, onsets, 1), onsets[strong])
    amplitudes = np.sqrt(mean_power[strong] / mean_power[strong].sum(axis=1, keepdims=True))
    scores = (partial_scores + ONSET_WEIGHT * onset_scores) * amplitudes[:, None]
    permutations = np.tile(np.arange(source_count), (bin_count, 1))
    permutations[strong] = find_best_permutations(scores + SWAP_PENALTY * np.eye(source_count))
    return permutations


def _compute_bands(bin_count: int) -> tuple[Array, Array]:
    """Return (bands + 1,) edges in bins, and (bands, bands) weights that decay with distance."""
    knee = LINEAR_FRACTION * bin_count
    edges = np.unique(np.rint(np.geomspace(knee, knee + bin_count, BAND_COUNT) - knee).astype(int))
    indices = np.arange(len(edges) - 1)
    distances = np.abs(indices[:, None] - indices)
    return edges, (0.1 + np.exp(-distances / 6) + np.exp(-distances)).astype(np.float32)


def _center_features(features: Array) -> Array:
    """Center (bins, sources, frames) over frames and sources, with unit norm per bin, in place."""
    features -= features.mean(axis=2, keepdims=True)
    features -= features.mean(axis=1, keepdims=True)
    features /= _compute_bin_norms(features)
    return features


def _compute_bin_norms(features: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("fst,fst->f", features, features))[:, None, None] + 1e-3)


def _compute_band_products(band_means: Array) -> Array:
    """Return the (bands, sources, bands, sources) inner products of (bands, sources, frames)."""
    flat = band_means.reshape(-1, band_means.shape[2])
    return np.asarray(flat @ flat.T).reshape(band_means.shape[:2] * 2)


def _align_blocks(products: Array, band_weights: Array, min_gain: float) -> Array:
    """Repeatedly swap two outputs over the range of bands that most increases the similarity."""
    band_count, source_count = products.shape[:2]
    similarity = (
        products.transpose(1, 3, 0, 2) * band_weights * (1 - np.eye(band_count, dtype=np.float32))
    )
    permutations = np.tile(np.arange(source_count), (band_count, 1))
    i, j = np.triu_indices(source_count, 1)
    for _ in range(MAX_BLOCK_SWAPS if source_count > 1 else 0):
        change = similarity[i, j] + similarity[j, i] - similarity[i, i] - similarity[j, j]
        sums = np.pad(change.cumsum(axis=1, dtype=float).cumsum(axis=2), ((0, 0), (1, 0), (1, 0)))
        row_sums, diagonal = sums[:, :, -1], np.einsum("pbb->pb", sums)
        # A range's gain sums over the pairs of bands with one inside it and one outside.
        inside = diagonal[:, None] + diagonal[:, :, None] - 2 * sums
        gains = np.triu(row_sums[:, None] - row_sums[:, :, None] - inside)
        if gains.max() < min_gain:
            break
        pair_index, low, high = np.unravel_index(gains.argmax(), gains.shape)
        pair, swapped = [i[pair_index], j[pair_index]], [j[pair_index], i[pair_index]]
        similarity[pair, :, low:high] = similarity[swapped, :, low:high]
        similarity[:, pair, :, low:high] = similarity[:, swapped, :, low:high]
        permutations[low:high, pair] = permutations[low:high, swapped]
    return permutations
