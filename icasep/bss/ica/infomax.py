"""Infomax with one fixed score (Bell and Sejnowski 1995; Amari, Cichocki and Yang 1996).

It separates a pair of sources only if their gammas under that score multiply to more than 1.
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.fixed_step import FixedStepInfomax, run_fixed_step
from icasep.bss.ica.learner import NaturalGradientLearner
from icasep.bss.ica.scores import FIXED_SCORES, Score, compute_gain_update
from icasep.bss.interface import Excerpts, Fit
from icasep.settings import Settings


class FixedScoreInfomax(NaturalGradientLearner):
    """Evaluates the score at gain * y + bias, so its equilibrium is that of the published rule."""

    def __init__(self, output_count: int, score: Score, biased: bool) -> None:
        super().__init__(output_count)
        self._score, self._biased = score, biased
        self._gain = np.ones((output_count, 1), np.float32)
        self._bias = np.zeros((output_count, 1), np.float32)
        self._previous_gradient, self._damping = np.zeros(output_count * output_count), 1.0

    def _compute_derivatives(self, y: Array, w: Array, time: float) -> tuple[Array, Array, float]:
        gain, weights = self._gain, np.full(y.shape[1], 1 / y.shape[1], np.float32)
        scaled = gain * y
        phi, slope = self._score(scaled + self._bias)
        factor = np.clip(compute_gain_update(phi, slope, scaled, weights), 0.5, 2)
        self._gain = np.minimum(gain * factor[:, None], 1e3)
        if self._biased:
            self._bias -= np.clip(phi @ weights / (slope @ weights + 1e-3), -1, 1)[:, None]
        gradient, curvature = gain * (phi @ y.T), gain**2 * (slope @ (y * y).T)
        curvature *= self._update_damping(gradient)
        return gradient / y.shape[1], curvature / y.shape[1], float(np.abs(factor - 1).max())

    def _update_damping(self, gradient: Array) -> float:
        """Return a factor for the curvature, which doubles whenever the gradient reverses.

        For speakers who take turns, a saturated score underestimates the curvature.
        """
        off_diagonal = (gradient - np.diag(np.diag(gradient))).ravel()
        overshot = off_diagonal @ self._previous_gradient < -0.7 * (
            self._previous_gradient @ self._previous_gradient
        )
        self._previous_gradient, self._damping = (
            off_diagonal,
            max(self._damping * (2 if overshot else 0.7), 1.0),
        )
        return self._damping


def fit(excerpts: Excerpts, settings: Settings) -> Fit:
    name, output_count = settings.score or "logistic", excerpts.channel_count
    score, biased, natural = FIXED_SCORES[name], name == "logistic", settings.gradient != "ordinary"
    # Only the natural gradient has a curvature that determines its step size.
    if natural and not settings.step:
        learner = FixedScoreInfomax(output_count, score, biased)
        convergence = learner.fit_excerpts(excerpts, settings)
        return Fit(learner.unmixing[None], convergence)
    bias = np.zeros((output_count, 1)) if biased else None
    rule, convergence = run_fixed_step(
        lambda step_size: FixedStepInfomax(np.eye(output_count), score, step_size, natural, bias),
        excerpts,
        settings,
    )
    return Fit(rule.unmixing[None], convergence, variant={"step": rule.step_size})
