"""Infomax as published: a fixed step size, with no reservoir and no scaling by curvature.

natural:   W += mu (I - E[phi(y) y^T]) W
ordinary:  W += mu (W^-T - E[phi(y) x^T])
bias:      b -= mu E[phi(y)], where y = W x + b
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.scores import Score
from icasep.bss.interface import Convergence, Excerpts, iterate_until_converged
from icasep.dsp.moments import subsample_columns
from icasep.settings import Settings

BLOCK_SAMPLES = 512
DEFAULT_STEP_SIZES = {"online": 0.01, "batch": 0.1}
MAX_BATCH_SAMPLES, MAX_BATCH_ITERATIONS = 1 << 16, 2000
# An online run has converged if W changes by less than the tolerance in its final blocks.
FINAL_BLOCK_FRACTION, ONLINE_TOLERANCE = 0.1, 0.05
DIVERGENCE_THRESHOLD = 1e6


@dataclass
class FixedStepInfomax:
    unmixing: Array
    score: Score
    step_size: float  # mu
    natural: bool = True
    bias: Array | None = None  # (outputs, 1), if it is learned

    def compute_score(self, y: Array, time: float) -> Array:
        return self.score(y)[0]

    def step(self, x: Array, time: float = 0.0) -> float:
        """Update W on (channels, samples) `x`. Return the largest entry of I - E[phi(y) y^T]."""
        w, sample_count = self.unmixing, x.shape[1]
        y = w.astype(x.dtype) @ x
        phi = self.compute_score(y if self.bias is None else y + self.bias.astype(x.dtype), time)
        relative_gradient = np.eye(len(w)) - phi @ y.T / sample_count
        # The ordinary gradient is the relative one times W^-T.
        self.unmixing = w + self.step_size * relative_gradient @ (
            w if self.natural else np.linalg.inv(w).T
        )
        if self.bias is not None:
            self.bias = self.bias - self.step_size * phi.mean(axis=1, keepdims=True)
        if not np.abs(self.unmixing).max() < DIVERGENCE_THRESHOLD:
            raise FloatingPointError
        return float(np.abs(relative_gradient).max())


def run_fixed_step[Rule: FixedStepInfomax](
    create_rule: Callable[[float], Rule], excerpts: Excerpts, settings: Settings
) -> tuple[Rule, Convergence]:
    """Run `create_rule(step_size)`. If it diverges, restart with half the step size."""
    batch = settings.learning == "batch"
    step_size = settings.step or DEFAULT_STEP_SIZES["batch" if batch else "online"]
    while True:
        rule = create_rule(step_size)
        try:
            with np.errstate(over="raise", invalid="raise"):
                return rule, (_run_batch if batch else _run_online)(rule, excerpts)
        except FloatingPointError, np.linalg.LinAlgError:
            if step_size < 1e-12:
                raise
            step_size /= 2


def _run_batch(rule: FixedStepInfomax, excerpts: Excerpts) -> Convergence:
    x = subsample_columns(excerpts.concatenate_signals(), MAX_BATCH_SAMPLES)
    end = float(excerpts.convert_to_seconds(excerpts.sample_count - 1))
    return iterate_until_converged(lambda: rule.step(x, end), 2e-4, MAX_BATCH_ITERATIONS)


def _run_online(rule: FixedStepInfomax, excerpts: Excerpts) -> Convergence:
    whitened_signals = excerpts.concatenate_signals()
    stops = np.arange(BLOCK_SAMPLES, whitened_signals.shape[1] + 1, BLOCK_SAMPLES)
    trajectory, changes = [rule.unmixing], []
    for stop, time in zip(stops, excerpts.convert_to_seconds(stops - 1), strict=True):
        changes.append(
            rule.step_size * rule.step(whitened_signals[:, stop - BLOCK_SAMPLES : stop], time)
        )
        trajectory.append(rule.unmixing)
    # The diagonal only changes the scale, so only the off-diagonal entries count.
    relative_change = np.abs(
        trajectory[-1] @ np.linalg.pinv(trajectory[int((1 - FINAL_BLOCK_FRACTION) * len(changes))])
    )
    diagonal = np.diag(relative_change)
    return Convergence(
        bool((relative_change - np.diag(diagonal) < ONLINE_TOLERANCE * diagonal).all()),
        tuple(changes),
    )
