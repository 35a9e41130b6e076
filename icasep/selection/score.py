"""The one score by which candidates are compared: their estimated SDR improvement."""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.quality.candidate import Candidate
from icasep.quality.sdr_estimate import MAX_SDR_DB

# Two sources in one output leave no trace in its SDR estimate. So each output earns up to this for
# holding a source of its own, and loses as much for holding a part or a remnant of one.
SOURCE_REWARD_DB = 25
SPLIT_SOURCE_PENALTY_DB = 5  # for each further output that a source gets when it moves
DETECTED_COUNT_REWARD_DB, REQUESTED_COUNT_REWARD_DB = 12, 25


@dataclass(frozen=True)
class CountPrior:
    """What is known of the source count before any fit."""

    count: int = 0
    is_requested: bool = False
    max_concurrent_count: int | None = None  # fewer than the components if a source moves
    source_reward_db: float = SOURCE_REWARD_DB


def compute_score(sections: list[Candidate], prior: CountPrior) -> float:
    """Return the sum over sources in dB, averaged over the duration of `sections`."""
    if not sections:
        return -np.inf
    scores = [
        score_outputs(section, np.flatnonzero(section.energies.any(axis=1)), prior)
        for section in sections
    ]
    return _average_over_time(scores, sections)


def score_outputs(candidate: Candidate, outputs: Array, prior: CountPrior) -> float:
    """Return the score that `candidate` would have with only `outputs`."""
    estimate, count = candidate.estimate, len(outputs)
    rewards = prior.source_reward_db * (2 * estimate.source_probability[outputs] - 1)
    source_count = limit_count(count, prior)
    score = (rewards + _compute_gains(candidate)[outputs]).mean() * source_count
    score -= SPLIT_SOURCE_PENALTY_DB * (count - source_count)
    if source_count == limit_count(prior.count, prior):
        score += REQUESTED_COUNT_REWARD_DB if prior.is_requested else DETECTED_COUNT_REWARD_DB
    return float(score)


def compute_mean_gain(sections: list[Candidate]) -> float:
    """Return the mean improvement in dB. A source at MAX_SDR_DB has nothing more to gain."""
    gains = [
        np.nanmean(np.where(each.estimate.sdr_db >= MAX_SDR_DB, MAX_SDR_DB, each.estimate.gain_db))
        for each in sections
    ]
    return _average_over_time(gains, sections)


def limit_count(count: int, prior: CountPrior) -> int:
    return min(count, prior.max_concurrent_count or count)


def _compute_gains(candidate: Candidate) -> Array:
    """Count no gain under an SDR of 0 dB, or a weak remnant would gain the most."""
    estimate = candidate.estimate
    input_sdr_db = np.clip(estimate.input_sdr_db.max(axis=1), 0, MAX_SDR_DB)
    return np.maximum(np.minimum(estimate.sdr_db, MAX_SDR_DB) - input_sdr_db, 0)


def _average_over_time(values: list[float], sections: list[Candidate]) -> float:
    weights = [section.segment.active_seconds + 1e-9 for section in sections]
    return float(np.average(values, weights=weights))
