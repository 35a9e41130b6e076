"""Penalized change-point search on the log-likelihood of spatial covariances.

While the mixing is constant, one matrix per band jointly diagonalizes the covariances of all
blocks. At a change point, two sets of matrices do so far better than one. Bands are fitted
independently, which costs a small fraction of a separation.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.relative_gradient import compute_pairwise_step

MAX_WINDOW_COUNT = 24  # each provides an initial model; a change needs a window on both sides


@dataclass(frozen=True)
class CovarianceSequence:
    covariances: Array  # (bands, channels * channels, blocks), whitened over all blocks
    is_instant: bool  # whether one matrix serves every band

    def __len__(self) -> int:
        return int(self.covariances.shape[-1])

    def slice_blocks(self, start: int, stop: int) -> CovarianceSequence:
        return CovarianceSequence(self.covariances[..., start:stop], self.is_instant)

    def compute_costs(self, unmixing: Array) -> Array:
        """Return (blocks,) in nats per band: sum_i log p_i - log |det W|^2."""
        log_determinant = 2 * np.linalg.slogdet(unmixing)[1].mean()
        return np.log(self._compute_powers(unmixing)).sum(axis=1).mean(axis=0) - log_determinant

    def fit_unmixing(self, initial: Array | None = None, step_count: int = 10) -> Array:
        """Return (bands, outputs, channels) after relative Newton steps on the cost."""
        band_count, entry_count, _ = self.covariances.shape
        identity = np.eye(round(entry_count**0.5), dtype=self.covariances.dtype)
        w = np.tile(identity, (1 if self.is_instant else band_count, 1, 1))
        w = w if initial is None else initial
        for _ in range(step_count):
            powers = self._compute_powers(w)
            weights = 1 / (powers * len(self))
            weighted = (weights @ self.covariances.mT).reshape(band_count, -1, *w.shape[1:])
            gradient = (w[:, :, None] @ weighted)[:, :, 0] @ w.conj().mT
            curvature = weights @ powers.mT
            if self.is_instant:
                gradient, curvature = (a.mean(axis=0, keepdims=True) for a in (gradient, curvature))
            w = w - compute_pairwise_step(gradient, curvature, 0.1, 0.5) @ w
            w /= np.linalg.norm(w, axis=-1, keepdims=True)
        return w

    def _compute_powers(self, w: Array) -> Array:
        """Return (bands, outputs, blocks)."""
        outer_products = (w[..., None] * w.conj()[..., None, :]).reshape(*w.shape[:2], -1)
        return np.maximum((outer_products @ self.covariances).real, 1e-9)


@dataclass(frozen=True)
class ChangePenalty:
    """The log-likelihood, in nats, that a change point must gain."""

    min_block_count: int  # on each side
    constant: float
    per_output_pair: float  # for overfitting
    per_block: float  # of the shorter side, for turn-taking


def find_change_points(sequence: CovarianceSequence, penalty: ChangePenalty) -> list[int]:
    """Return the indices of the blocks at which a new mixing starts."""
    block_count = len(sequence)
    if block_count < 2 * penalty.min_block_count:
        return []
    global_model = sequence.fit_unmixing()
    output_count = global_model.shape[1]
    switch_cost = penalty.constant + penalty.per_output_pair * output_count * (output_count - 1) / 2
    window_count = min(MAX_WINDOW_COUNT, block_count // penalty.min_block_count)
    edges = np.linspace(0, block_count, window_count + 1).astype(int).tolist()
    models = [
        sequence.slice_blocks(*span).fit_unmixing(global_model, 6) for span in pairwise(edges)
    ]
    for _ in range(2):
        states = [global_model, *models]
        costs = np.array([sequence.compute_costs(state) for state in states])
        edges, path = _decode_viterbi(costs, switch_cost)
        if len(path) == 1:
            return []
        models = [
            sequence.slice_blocks(*span).fit_unmixing(states[index], 4)
            for span, index in zip(pairwise(edges), path, strict=True)
        ]
    return _prune_change_points(sequence, edges, models, penalty, switch_cost)


def compute_split_gains(sequence: CovarianceSequence, change_points: list[int]) -> list[float]:
    """Return the log-likelihood gained by splitting at each change point alone."""
    global_model = sequence.fit_unmixing()

    def compute_gain(start: int, stop: int) -> float:
        side = sequence.slice_blocks(start, stop)
        model = side.fit_unmixing(global_model, 6)
        return float((side.compute_costs(global_model) - side.compute_costs(model)).sum())

    return [compute_gain(0, index) + compute_gain(index, len(sequence)) for index in change_points]


def _decode_viterbi(costs: Array, switch_cost: float) -> tuple[list[int], list[int]]:
    """From (states, blocks) `costs`, return the edges of the runs and the state of each."""
    totals = np.zeros(len(costs))
    has_stayed, best_states = [], []
    for column in costs.T:
        best_states.append(int(totals.argmin()))
        switched = totals[best_states[-1]] + switch_cost
        has_stayed.append(totals <= switched)
        totals = np.minimum(totals, switched) + column
    edges, path = [costs.shape[1]], [int(totals.argmin())]
    for block in range(costs.shape[1] - 1, 0, -1):
        if not has_stayed[block][path[-1]]:
            edges.append(block)
            path.append(best_states[block])
    return [0, *edges[::-1]], path[::-1]


def _prune_change_points(
    sequence: CovarianceSequence,
    edges: list[int],
    models: list[Array],
    penalty: ChangePenalty,
    switch_cost: float,
) -> list[int]:
    """Merge adjacent runs, weakest edge first, until every edge gains more than its penalty."""

    def evaluate_merge(index: int) -> tuple[float, Array]:
        start, edge, stop = edges[index : index + 3]
        joined = sequence.slice_blocks(start, stop)
        merged = min(
            (joined.fit_unmixing(model, 6) for model in models[index : index + 2]),
            key=lambda model: joined.compute_costs(model).sum(),
        )
        split_cost = sequence.slice_blocks(start, edge).compute_costs(models[index]).sum()
        split_cost += sequence.slice_blocks(edge, stop).compute_costs(models[index + 1]).sum()
        block_count = min(edge - start, stop - edge)
        gain = joined.compute_costs(merged).sum() - split_cost
        ratio = gain / (switch_cost + penalty.per_block * block_count)
        return ratio if block_count >= penalty.min_block_count else -1 / (1 + abs(ratio)), merged

    merges = [evaluate_merge(index) for index in range(len(models) - 1)]
    while merges:
        weakest = min(range(len(merges)), key=lambda index: merges[index][0])
        if merges[weakest][0] > 1:
            break
        models[weakest : weakest + 2] = [merges.pop(weakest)[1]]
        del edges[weakest + 1]
        for index in (weakest - 1, weakest):
            if 0 <= index < len(merges):
                merges[index] = evaluate_merge(index)
    return edges[1:-1]
