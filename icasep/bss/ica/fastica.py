"""FastICA (Hyvärinen 1999): the fixed point w <- E[x g(w^T x)] - E[g'(w^T x)] w on white data."""

from collections.abc import Callable
from functools import partial

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.orthogonal import (
    compute_max_rotation,
    orthogonalize_by_deflation,
    orthogonalize_symmetrically,
)
from icasep.bss.ica.scores import Score, compute_cubic_score, compute_tanh_score
from icasep.bss.interface import Convergence, Excerpts, Fit, iterate_until_converged
from icasep.dsp.moments import subsample_columns
from icasep.settings import Settings

TOLERANCE, MAX_ITERATIONS = 2e-4, 200
INITIALIZATION_SAMPLES = 1 << 14
MAX_UNDAMPED_ITERATIONS = 30  # then the step is halved, to stop oscillation


def compute_gaussian_score(y: Array) -> tuple[Array, Array]:
    square = y * y
    exponential = np.exp(-np.minimum(square, 100) / 2)  # the limit avoids slow subnormal values
    return y * exponential, (1 - square) * exponential


CONTRAST_DERIVATIVES: dict[str, Score] = {
    "logcosh": compute_tanh_score,
    "gaussian": compute_gaussian_score,
    "cubic": compute_cubic_score,
}


def run_fixed_point(
    whitened_signals: Array, rows: Array, derivative: Score, constrain: Callable[[Array], Array]
) -> tuple[Array, Convergence]:
    """Iterate (outputs, channels) `rows`, which `constrain` makes orthonormal."""
    if whitened_signals.shape[1] > 4 * INITIALIZATION_SAMPLES:  # initialize on a subsample
        rows, _ = run_fixed_point(
            subsample_columns(whitened_signals, INITIALIZATION_SAMPLES), rows, derivative, constrain
        )
    iteration_count = 0

    def run_iteration() -> float:
        nonlocal rows, iteration_count
        g, slope = derivative(rows.astype(np.float32) @ whitened_signals)
        updated = constrain(
            g @ whitened_signals.T / whitened_signals.shape[1] - slope.mean(axis=1)[:, None] * rows
        )
        change, iteration_count = compute_max_rotation(rows, updated), iteration_count + 1
        if iteration_count > MAX_UNDAMPED_ITERATIONS:
            updated = constrain(updated + np.sign(np.vecdot(rows, updated))[:, None] * rows)
        rows = updated
        return change

    convergence = iterate_until_converged(run_iteration, TOLERANCE, MAX_ITERATIONS)
    return rows, convergence


def _orthogonalize_against(extracted: Array, row: Array) -> Array:
    return orthogonalize_by_deflation(np.vstack([extracted, row]))[-1:]


def fit(excerpts: Excerpts, settings: Settings) -> Fit:
    whitened_signals, derivative = (
        excerpts.concatenate_signals(),
        CONTRAST_DERIVATIVES[settings.contrast or "logcosh"],
    )
    # The principal axes of an even mixture are a saddle point, so the start is random.
    initial = orthogonalize_symmetrically(
        np.random.default_rng(0).standard_normal((len(whitened_signals), len(whitened_signals)))
    )
    if settings.extraction != "deflating":
        rows, convergence = run_fixed_point(
            whitened_signals, initial, derivative, orthogonalize_symmetrically
        )
        return Fit(rows[None], convergence)
    extracted, runs = initial[:0], []
    for row in initial:
        constrain = partial(_orthogonalize_against, extracted)
        row, convergence = run_fixed_point(whitened_signals, constrain(row), derivative, constrain)
        extracted = np.vstack([extracted, row])
        runs.append(convergence)
    changes = tuple(change for run in runs for change in run.changes)
    return Fit(extracted[None], Convergence(all(run.converged for run in runs), changes))
