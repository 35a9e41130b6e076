"""The log odds, in nats, that two clusters of segments are one speaker.

They are a sum of four terms: voice, position, continuity and simultaneous activity.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from icasep.arrays import Array
from icasep.assignment.speaker_segments import Segments
from icasep.bss.fullrank.bands import dewhiten_covariances
from icasep.bss.fullrank.model import SpatialModel


class FeatureModel(NamedTuple):
    """A two-covariance model (isotropic PLDA) with Student's t tails. Variances are per dimension.

    The mean of n frames varies about its speaker's by `session_variance + frame_variance / n`.
    """

    speaker_variance: float
    session_variance: float  # position and speaking style, which more frames do not average out
    frame_variance: float
    degrees_of_freedom: float


# Voice. Measured on read speech in simulated rooms; the speaker variance is rounded down.
MFCC_MODEL = FeatureModel(0.2, 0.025, 7, 30)
PITCH_MODEL = FeatureModel(0.18, 0.005, 0.6, 5)  # in octaves squared
MAX_VOICE_LOG_ODDS = 8  # different people can have the same voice
# The limit of the evidence against, because a laugh or an overlap makes a short cluster an outlier.
OUTLIER_LOG_ODDS, OUTLIER_LOG_ODDS_PER_FRAME = -1.5, -0.075

# Position. Divergences between one seated speaker's components were mostly under the first value,
# and those between seats over the geometric mean of the two.
NEAR_DIVERGENCE, FAR_DIVERGENCE = 0.3, 1.3
IDENTICAL_DIVERGENCE = 0.08  # components under this have a distance of 0, and count as one
MIN_DISTANCE = 0.01  # between all others
# Seats that mirror each other across the axis of two microphones have the same direct path. If
# there is no other direction, one speaker who turns their head is more probable.
MIN_STEREO_DISTANCE = 0.5
DIVERGENCE_RANGE_HZ, DIVERGENCE_BAND_COUNT = (300, 4000), 20
SAME_POSITION_LOG_ODDS = 7.0
MOVING_SPEAKER_LOG_ODDS = 4.0  # for another position of a cluster that already has several
MOVING_SPREAD = 0.3  # the mean distance within a cluster at which it counts as moving
# A long recording has laughter and imitation. So a cluster at another's position with under this
# share of all speech is more probably that speaker, by up to these log odds.
RARE_SHARE, RARE_VOICE_LOG_ODDS = 0.02, 10.0

# Continuity. Each term is (constant, additional at a gap of 0 s), and the latter decays.
SAME_COMPONENT_LOG_ODDS = 3.5, 3.0  # for consecutive segments of one component
JUMP_LOG_ODDS = -1.0, -1.0  # for consecutive segments at distant components
GAP_DECAY_SECONDS = 3.0
RELIABLE_SECONDS = 0.8  # a shorter segment may be crosstalk, so its jumps count in proportion
# Returning to a position after a long absence is plausible, such as to a seat from a lectern.
RETURN_SECONDS, LATE_RETURN_WEIGHT = (25, 40), 0.1

# Simultaneous activity. A brief overlap also occurs when a speaker walks between two components.
OVERLAP_LOG_ODDS_PER_SECOND, MIN_OVERLAP_SECONDS = -6.0, 0.2


@dataclass(frozen=True)
class Edges:
    """Log odds that apply if two segments have the same speaker. Each array is (edges,)."""

    earlier: Array
    later: Array  # ascending
    log_odds: Array
    stationary_log_odds: Array  # in addition, unless the speaker is known to move


def compute_component_distances(spatial: SpatialModel) -> Array:
    """Return (components, components), from 0 for the same seat to 1 for different seats.

    Averaging the covariances over wide bands keeps the direct path, and removes the reflections,
    which a head turn changes entirely. The divergence is invariant to the microphones' gains.
    """
    start, stop = (round(hz * spatial.frame_seconds) for hz in DIVERGENCE_RANGE_HZ)
    bins = slice(min(start, len(spatial.whitening) // 2), stop)
    matrices = dewhiten_covariances(spatial.covariances[bins], spatial.whitening[bins])
    band_count = min(DIVERGENCE_BAND_COUNT, len(matrices))
    gains = np.sqrt(np.einsum("fkcc->c", matrices).real) + 1e-30
    matrices /= np.outer(gains, gains)
    matrices /= np.einsum("fkcc->fk", matrices).real[..., None, None] + 1e-30
    bands = np.array([band.mean(axis=0) for band in np.array_split(matrices, band_count)])
    bands += 1e-3 / spatial.channel_count * np.eye(spatial.channel_count)
    traces = np.einsum("fkij,flji->fkl", np.linalg.inv(bands), bands).real / spatial.channel_count
    divergences = np.log(traces * traces.mT).mean(axis=0).clip(min=1e-9)
    distances = np.log(divergences / NEAR_DIVERGENCE) / np.log(FAR_DIVERGENCE / NEAR_DIVERGENCE)
    if spatial.channel_count == 2 and distances.max() > 0:
        return np.asarray(distances.clip(MIN_STEREO_DISTANCE, 1) * (1 - np.eye(len(distances))))
    return np.where(divergences < IDENTICAL_DIVERGENCE, 0, distances.clip(MIN_DISTANCE, 1))


def build_edges(segments: Segments, distances: Array) -> Edges:
    """Connect each segment to the latest earlier one of every component."""
    indices, components = np.arange(len(segments)), distances.argmin(axis=1)[segments.components]
    own_indices = np.where(components[:, None] == np.arange(len(distances)), indices[:, None], -1)
    latest = np.vstack([np.full(len(distances), -1), np.maximum.accumulate(own_indices)[:-1]])
    later, earlier_components = np.nonzero(latest >= 0)
    earlier = latest[later, earlier_components]
    gaps = segments.starts[later] - segments.stops[earlier]
    recency = np.exp(-np.maximum(gaps, 0) / GAP_DECAY_SECONDS)
    durations = segments.stops - segments.starts
    reliability = np.minimum(np.minimum(durations[earlier], durations[later]) / RELIABLE_SECONDS, 1)
    previous_visit = latest[later, components[later]]
    absences = (segments.starts[later] - segments.stops[previous_visit]) * (previous_visit >= 0)
    jumps = (earlier > previous_visit) * distances[earlier_components, components[later]]
    jumps *= reliability * np.interp(absences, RETURN_SECONDS, (1, LATE_RETURN_WEIGHT))
    overlaps = np.maximum(np.minimum(-gaps, durations[later]) - MIN_OVERLAP_SECONDS, 0)
    log_odds = np.where(
        earlier_components == components[later],
        SAME_COMPONENT_LOG_ODDS[0] + SAME_COMPONENT_LOG_ODDS[1] * recency,
        JUMP_LOG_ODDS[1] * jumps * recency,
    )
    log_odds += OVERLAP_LOG_ODDS_PER_SECOND * overlaps
    keep = np.flatnonzero(log_odds + jumps * JUMP_LOG_ODDS[0])
    return Edges(earlier[keep], later[keep], log_odds[keep], JUMP_LOG_ODDS[0] * jumps[keep])


def compute_voice_statistics(segments: Segments) -> Array:
    """Return additive rows (segments, 3 + MFCC_COUNT): each feature's weight, then its sums."""
    pitch_weights = segments.pitch_weights + 1e-3
    return np.column_stack(
        [
            pitch_weights,
            pitch_weights * segments.log_pitches,
            segments.weights,
            segments.weights[:, None] * segments.embeddings,
        ]
    )


def compute_voice_log_odds(first: Array, second: Array) -> Array:
    """Compare summed voice statistics (..., 3 + MFCC_COUNT), which broadcast."""
    log_odds = _compare_means(first[..., :2], second[..., :2], PITCH_MODEL)
    log_odds += _compare_means(first[..., 2:], second[..., 2:], MFCC_MODEL)
    frame_counts = np.minimum(first[..., 2], second[..., 2])
    log_odds = np.logaddexp(log_odds, OUTLIER_LOG_ODDS + OUTLIER_LOG_ODDS_PER_FRAME * frame_counts)
    return np.asarray(-np.logaddexp(-log_odds, -MAX_VOICE_LOG_ODDS))


def compare_positions(occupancies: Array, index: int, distances: Array) -> tuple[Array, Array]:
    """Return the proximity of cluster `index` to each cluster, and whether either moves: 0 to 1.

    `occupancies` (clusters, components) has each cluster's weight at each component.
    """
    fractions = occupancies / occupancies.sum(axis=1, keepdims=True)
    mobility = np.minimum(np.vecdot(fractions @ distances, fractions) / MOVING_SPREAD, 1)
    relative = occupancies / occupancies.max(axis=1, keepdims=True)
    proximity = (relative * ((1 - distances) * relative[index]).max(axis=1)).max(axis=1)
    return proximity, np.maximum(mobility, mobility[index])


def _compare_means(first: Array, second: Array, model: FeatureModel) -> Array:
    """Return the log-likelihood ratio of the difference of two means, given as [weight, *sums]."""
    differences = first[..., 1:] / first[..., :1] - second[..., 1:] / second[..., :1]
    squared_distance, dimension_count = np.vecdot(differences, differences), differences.shape[-1]
    within = 2 * model.session_variance + model.frame_variance * (
        1 / first[..., 0] + 1 / second[..., 0]
    )
    between, dof = within + 2 * model.speaker_variance, model.degrees_of_freedom
    tails = np.log((dof + squared_distance / between) / (dof + squared_distance / within))
    return np.asarray(
        (dimension_count * np.log(between / within) + (dof + dimension_count) * tails) / 2
    )
