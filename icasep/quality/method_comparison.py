"""Measure a non-default ICA method against the default method, on the same audio.

In isolation, weak crosstalk looks like an extra source, and an unstable score function leaves
mixtures whose gammas differ from the sources'. The default's outputs separate the faults of the
recording from those of the method.
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.scores import FIXED_SCORES
from icasep.bss.ica.stability import analyze_stability
from icasep.dsp.assignment import solve_assignment
from icasep.dsp.moments import standardize_rows, subsample_columns

MAX_SAMPLE_COUNT = 1 << 16
AUDIBLE_CROSSTALK_DB = -20.0


def compute_max_crosstalk_db(global_matrix: Array) -> float:
    """Return the worst interference-to-signal ratio of (outputs, unit-power sources) gains."""
    power = global_matrix**2
    fractions = power / (power.sum(axis=1, keepdims=True) + 1e-300)
    matched = fractions[np.arange(len(fractions)), solve_assignment(fractions)].min()
    return float(10 * np.log10(max(1 - matched, 1e-12) / max(matched, 1e-12)))


def compute_min_gamma_product(score_name: str, sources: Array) -> float:
    """Return the smallest product over pairs of (sources, samples). Under 1 is unstable."""
    samples = standardize_rows(subsample_columns(sources, MAX_SAMPLE_COUNT))
    stability = analyze_stability(FIXED_SCORES[score_name], samples)
    return stability.compute_gamma_product(stability.weakest_pair)
