"""Extended Infomax (Lee, Girolami and Sejnowski 1999) by the natural gradient.

W <- W + (I - E[phi(y) y^T]) W with phi(y) = y + k tanh(y), where the switch sets k = +1 or -1 for
each output. Each pair's step is scaled by its curvature, so there is no learning rate.
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.fixed_step import FixedStepInfomax, run_fixed_step
from icasep.bss.ica.learner import NaturalGradientLearner
from icasep.bss.ica.scores import build_extended_score
from icasep.bss.ica.switching import DensitySwitch
from icasep.bss.interface import Excerpts, Fit, Variant
from icasep.dsp.moments import (
    compute_kurtosis,
    compute_switching_criterion,
    standardize_rows,
    subsample_columns,
)
from icasep.settings import Settings, SwitchRule

MIN_ACTIVE_POWER = 0.03  # relative to an output's final power; below it, its source has not begun


class ExtendedInfomax(NaturalGradientLearner):
    """The learner for online and batch runs. `horizon` is in samples; see `Reservoir`."""

    def __init__(self, output_count: int, rule: SwitchRule, horizon: float = np.inf) -> None:
        super().__init__(output_count, horizon)
        self.switches = DensitySwitch(output_count, rule)

    def _compute_derivatives(self, y: Array, w: Array, time: float) -> tuple[Array, Array, float]:
        tanh, sample_count = np.tanh(y), y.shape[1]
        switch_pending = self.switches.update(
            y, tanh, (w * w).sum(axis=1) < 1 / MIN_ACTIVE_POWER, time
        )
        k = self.switches.signs[:, None]
        gradient = (y @ y.T + k * (tanh @ y.T)) / sample_count
        curvature = 1 + k * (1 - (tanh * tanh) @ (y * y).T / sample_count)
        return gradient, curvature, float(switch_pending)


class FixedStepExtendedInfomax(FixedStepInfomax):
    """The fixed-step rule, with the sub/super-Gaussian switch updated on each block."""

    def __init__(self, output_count: int, rule: SwitchRule, step_size: float) -> None:
        super().__init__(np.eye(output_count), build_extended_score(1), step_size)
        self.switches = DensitySwitch(output_count, rule)

    def compute_score(self, y: Array, time: float) -> Array:
        standardized = standardize_rows(y)
        self.switches.update(standardized, np.tanh(standardized), np.abs(y).max(axis=1) > 0, time)
        self.score = build_extended_score(self.switches.signs)
        return super().compute_score(y, time)


def fit(excerpts: Excerpts, settings: Settings) -> Fit:
    output_count, rule = excerpts.channel_count, settings.switch or "stability"
    learner: ExtendedInfomax | FixedStepExtendedInfomax
    variant: Variant = {}
    if settings.step:
        learner, convergence = run_fixed_step(
            lambda step_size: FixedStepExtendedInfomax(output_count, rule, step_size),
            excerpts,
            settings,
        )
        variant["step"] = learner.step_size
    else:
        learner = ExtendedInfomax(output_count, rule)
        convergence = learner.fit_excerpts(excerpts, settings)
    if settings.learning == "batch":
        # Every step saw the whole recording, so only the final statistics have a timestamp.
        standardized = standardize_rows(
            learner.unmixing.astype(np.float32)
            @ subsample_columns(excerpts.concatenate_signals(), 1 << 16)
        )
        statistics = zip(
            compute_kurtosis(standardized),
            compute_switching_criterion(standardized, np.tanh(standardized)),
            strict=True,
        )
        for log, (kurtosis, criterion) in zip(learner.switches.logs, statistics, strict=True):
            log.history = [
                (float(excerpts.convert_to_seconds(excerpts.sample_count - 1)), kurtosis, criterion)
            ]
    return Fit(learner.unmixing[None], convergence, logs=learner.switches.logs, variant=variant)
