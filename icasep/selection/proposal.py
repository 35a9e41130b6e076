"""A candidate that has not been fitted yet."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from icasep.quality.candidate import Candidate
from icasep.selection.score import CountPrior, compute_mean_gain, limit_count

# A pilot fit uses only the band that has most of the energy, at about a third of the cost.
PILOT_RATE_HZ = 6000

type Sections = list[Candidate]  # one for each time-invariant mixing, in time order


@dataclass(frozen=True)
class Proposal:
    source_count: int
    fit: Callable[[bool], Sections]  # the argument asks for a pilot fit
    expected_gain_db: float  # a candidate with as many sources and this gain is not challenged
    has_pilot: bool = True  # False if it is so likely to win that a pilot would waste time

    def can_improve(self, sections: Sections, prior: CountPrior) -> bool:
        if not sections:
            return True
        probabilities = [
            section.estimate.source_probability[section.energies.any(axis=1)]
            for section in sections
        ]
        if np.concatenate(probabilities).min() < 0.5:
            return True
        if prior.is_requested and self.source_count == prior.count != len(probabilities[0]):
            return True
        count = limit_count(max(map(len, probabilities)), prior)
        surplus = limit_count(self.source_count, prior) - count
        return surplus > 0 or (surplus == 0 and compute_mean_gain(sections) < self.expected_gain_db)
