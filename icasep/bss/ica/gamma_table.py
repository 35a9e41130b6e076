"""The stability of every Infomax score, for standard densities or for samples of sources."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import leggauss

from icasep.arrays import Array
from icasep.bss.ica.scores import FIXED_SCORES, build_extended_score
from icasep.bss.ica.stability import Stability, analyze_stability
from icasep.dsp.moments import compute_switching_criterion, standardize_rows

QUADRATURE_NODE_COUNT = 200
# Symmetric, unit-variance densities: (unnormalized density for s >= 0, integration limit).
DENSITIES: dict[str, tuple[Callable[[Array], Array], float]] = {
    "Laplace": (lambda s: np.exp(-np.sqrt(2) * s), 30),
    "logistic": (lambda s: np.cosh(np.pi / np.sqrt(12) * s) ** -2, 25),
    "Gaussian": (lambda s: np.exp(-s * s / 2), 10),
    "uniform": (np.ones_like, np.sqrt(3)),
}


@dataclass(frozen=True)
class GammaTable:
    names: list[str]  # of the sources
    scores: dict[str, Stability]


def tabulate_densities() -> GammaTable:
    """Use Gauss-Legendre quadrature on the half line, where even the Laplace density is smooth."""
    abscissas, base_weights = leggauss(QUADRATURE_NODE_COUNT)
    nodes = np.array([(abscissas + 1) / 2 * end for _, end in DENSITIES.values()])
    weights = base_weights * [
        density(s) for (density, _), s in zip(DENSITIES.values(), nodes, strict=True)
    ]
    weights /= weights.sum(axis=1, keepdims=True)
    branches = {
        "extended, k = +1": build_extended_score(1),
        "extended, k = -1": build_extended_score(-1),
    }
    # The switch picks the branch whose gamma is over 1.
    signs = np.where(analyze_stability(build_extended_score(1), nodes, weights).gammas >= 1, 1, -1)
    scores = FIXED_SCORES | branches | {"extended": build_extended_score(signs)}
    stabilities = {name: analyze_stability(score, nodes, weights) for name, score in scores.items()}
    return GammaTable(list(DENSITIES), stabilities)


def tabulate_samples(names: list[str], sources: Array) -> GammaTable:
    """Tabulate (sources, samples) `sources`. The extended score uses each source's own sign."""
    standardized = standardize_rows(sources - sources.mean(axis=1, keepdims=True))
    signs = np.where(compute_switching_criterion(standardized, np.tanh(standardized)) >= 0, 1, -1)
    scores = FIXED_SCORES | {"extended": build_extended_score(signs)}
    return GammaTable(
        names, {name: analyze_stability(score, standardized) for name, score in scores.items()}
    )
