"""Local stability analysis of Infomax at the separating solution.

With each source scaled so that E[phi(s) s] = 1, gamma = E[phi'(s)] E[s^2]. A pair is stable when
its gammas multiply to more than 1. The other conditions hold for any increasing score.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.relative_gradient import compute_min_pair_eigenvalues
from icasep.bss.ica.scores import FIXED_SCORES, Score, build_extended_score, find_equilibrium_gains
from icasep.dsp.moments import standardize_rows, subsample_columns

MAX_SAMPLES = 1 << 14
GAMMA_TOLERANCE = 0.02  # a product of gammas within this of 1 is inconclusive


@dataclass(frozen=True)
class Stability:
    gammas: Array  # (sources,)
    rates: Array  # (sources, sources): decay rate of each pair's crosstalk, per unit of step size

    @property
    def weakest_pair(self) -> tuple[int, int]:
        """The pair with the smallest product of gammas."""
        first, second = sorted(np.argsort(self.gammas)[:2].tolist())
        return first, second

    def compute_gamma_product(self, pair: tuple[int, int]) -> float:
        return float(self.gammas[pair[0]] * self.gammas[pair[1]])


def analyze_stability(score: Score, standardized: Array, weights: Array | None = None) -> Stability:
    """Analyze unit-power rows: samples, or the nodes of a quadrature with these `weights`."""
    gain, slope = (
        values.astype(np.float64) for values in find_equilibrium_gains(score, standardized, weights)
    )
    return Stability(slope * gain**2, compute_min_pair_eigenvalues(np.outer(slope, gain**2)))


def get_infomax_score(
    method: str, variant: Mapping[str, Any], decisions: list[str]
) -> Score | None:
    """Return the score function of a run, or None if it was not Infomax or fitted nothing."""
    if method == "extended-infomax" and variant:
        return _build_switched_score(decisions)
    return FIXED_SCORES.get(variant.get("score", ""))


def _build_switched_score(decisions: list[str]) -> Score:
    return build_extended_score(np.where(np.array(decisions) == "super", 1, -1))


def describe_stability(
    score: Score | None, outputs: Array
) -> tuple[list[float | None], dict[str, Any] | None]:
    """Return the report's gamma for each of (sources, samples) `outputs`, and its `stability`."""
    if score is None:
        return [None] * len(outputs), None
    stability = analyze_stability(score, standardize_rows(subsample_columns(outputs, MAX_SAMPLES)))
    if len(outputs) < 2:
        return stability.gammas.tolist(), None
    pair = stability.weakest_pair
    return stability.gammas.tolist(), {
        "weakest_pair": [index + 1 for index in pair],
        "gamma_product": stability.compute_gamma_product(pair),
        "rate": stability.rates[pair],
        "stable": stability.compute_gamma_product(pair) > 1,
    }
