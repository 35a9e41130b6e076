"""Online and batch learning, for any update rule on a sample of whitened data."""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.relative_gradient import compute_pairwise_step
from icasep.bss.ica.reservoir import SILENCE_AMPLITUDE, Reservoir
from icasep.bss.interface import Convergence, Excerpts, iterate_until_converged
from icasep.dsp.moments import compute_row_means
from icasep.settings import Settings

ONLINE_BLOCK_COUNT = 40
RESERVOIR_SAMPLES, MINIBATCH_SAMPLES, MIN_SAMPLES = 49152, 3072, 256
ONLINE_TOLERANCE, BATCH_TOLERANCE, MAX_BATCH_ITERATIONS = 2e-3, 2e-4, 300


class Learner(ABC):
    """Learns from blocks of approximately white data. Every `time` is in seconds."""

    def __init__(self, output_count: int, horizon: float = np.inf) -> None:
        self.unmixing: Array = np.eye(output_count)
        self._reservoir = Reservoir(output_count, RESERVOIR_SAMPLES, horizon)

    @abstractmethod
    def _update_unmixing(self, x: Array, time: float) -> float:
        """Update W once on (channels, samples) `x`, and return the size of the update."""

    def _iterate(self, x: Array, time: float, tolerance: float, max_iterations: int) -> Convergence:
        if x.shape[1] < MIN_SAMPLES:
            return Convergence(False, ())
        return iterate_until_converged(
            lambda: self._update_unmixing(x, time), tolerance, max_iterations
        )

    def ingest_block(self, block: Array, time: float) -> None:
        """Add a (channels, samples) `block` that ends at `time`, and update W on a minibatch."""
        self._reservoir.add_block(block)
        if self._reservoir.size >= MIN_SAMPLES:
            self._update_unmixing(self._reservoir.draw_samples(MINIBATCH_SAMPLES), time)

    def run_until_converged(self, time: float, max_iterations: int = 100) -> Convergence:
        """Iterate on the whole reservoir."""
        return self._iterate(self._reservoir.get_samples(), time, ONLINE_TOLERANCE, max_iterations)

    def fit_excerpts(self, excerpts: Excerpts, settings: Settings) -> Convergence:
        """Learn online, in time order, or in batch mode, with every sample in every update."""
        whitened_signals = excerpts.concatenate_signals()
        edges = np.linspace(0, whitened_signals.shape[1], ONLINE_BLOCK_COUNT + 1).astype(int)
        times = excerpts.convert_to_seconds(edges[1:] - 1)
        if settings.learning == "batch":
            active_samples = whitened_signals.compress(
                np.abs(whitened_signals).max(axis=0) > SILENCE_AMPLITUDE, axis=1
            )
            return self._iterate(active_samples, times[-1], BATCH_TOLERANCE, MAX_BATCH_ITERATIONS)
        for (start, stop), time in zip(pairwise(edges), times, strict=True):
            self.ingest_block(whitened_signals[:, start:stop], time)
        return self.run_until_converged(times[-1])


class NaturalGradientLearner(Learner):
    """W <- W + (I - E[phi(y) y^T]) W, with each pair's step scaled by its curvature."""

    @abstractmethod
    def _compute_derivatives(self, y: Array, w: Array, time: float) -> tuple[Array, Array, float]:
        """Return E[phi(y) y^T] and E[phi'(y) (y^2)^T] at unit power, and the score's change."""

    def _update_unmixing(self, x: Array, time: float) -> float:
        y = self.unmixing.astype(np.float32) @ x
        deviation = np.sqrt(compute_row_means(y, y) + np.float32(1e-12))[:, None]
        y /= deviation
        w = self.unmixing / deviation
        gradient, curvature, score_change = self._compute_derivatives(y, w, time)
        # Dividing by E[phi(y) y] replaces the rule's diagonal, which only sets the scale.
        scale = np.maximum(np.diag(gradient), 0.05)[:, None]
        step = compute_pairwise_step(gradient / scale, curvature / scale, floor=0.05, cap=0.5)
        self.unmixing = w - step @ w
        return max(float(np.abs(step).max()), score_change)
