"""The separator for the adaptive filter: a full-rank spatial covariance for each source."""

import numpy as np

from icasep.analysis.excerpts import downsample_excerpts, read_excerpts, read_long_excerpts
from icasep.analysis.segment import AnalysisSegment
from icasep.bss.fullrank.activity import SourceActivity
from icasep.bss.fullrank.covariances import MAX_DIMENSIONS
from icasep.bss.fullrank.fit import fit_spatial_covariances
from icasep.bss.interface import Excerpts
from icasep.catalog import MixingType
from icasep.dsp.reference_channel import select_reference_channels
from icasep.model import SpatialCovarianceModel
from icasep.progress import report_step
from icasep.separators.solution import FitDetails, Solution

METHOD_NAME = "spatial-mixture"
SLOT_SECONDS, MIN_SECONDS, MAX_SECONDS, MAX_VALUES = 4, 24, 96, 10 << 20
EVALUATION_SLOT_SECONDS, MIN_SLOTS_PER_SOURCE, MIN_EVALUATION_SLOTS = 2, 2, 6
# What is left of the reverberation outweighs the crosstalk, so more would only double the cost.
DEREVERBERATED_DIMENSIONS = 3


def read_adaptive_excerpts(segment: AnalysisSegment) -> Excerpts:
    reader = segment.reader
    seconds = min(
        max(MAX_VALUES / (segment.budget_rate * reader.channel_count), MIN_SECONDS), MAX_SECONDS
    )
    return read_long_excerpts(reader, segment.statistics, seconds, SLOT_SECONDS)


def fit_adaptive(
    segment: AnalysisSegment,
    excerpts: Excerpts,
    activity: SourceActivity,
    max_rate: int | None = None,
) -> Solution:
    """Fit a covariance for each source of `activity`, and give each its own output.

    There is no warm start, so that a wrong count early in a stream does not persist. With
    `max_rate` in Hz, the solution applies only to its own resampled excerpts.
    """
    max_dimensions = MAX_DIMENSIONS
    if segment.is_dereverberated and activity.takes_turns and not segment.settings.tracks:
        max_dimensions = DEREVERBERATED_DIMENSIONS
    spatial, convergence = fit_spatial_covariances(
        downsample_excerpts(excerpts, max_rate), activity, max_dimensions
    )
    report_step()
    energies = spatial.energies * segment.usable_channel_mask + 1e-300
    is_distinct = segment.settings.tracks  # a source is evaluated on its own track, at any gain
    references = tuple(select_reference_channels(energies, is_distinct=is_distinct).tolist())
    model = SpatialCovarianceModel(spatial, tuple(range(spatial.source_count)), references)
    mixing: MixingType = "instant" if activity.is_panned else "room"
    evaluation_excerpts = downsample_excerpts(read_evaluation_excerpts(segment, activity), max_rate)
    details = FitDetails(METHOD_NAME, convergence)
    return Solution(segment, mixing, model, energies, evaluation_excerpts, details)


def read_evaluation_excerpts(segment: AnalysisSegment, activity: SourceActivity) -> Excerpts:
    """Read a sample of each source's slots, stratified by overlap; rendering all would be slow."""
    slots, cell_counts = activity.sum_time_slots(EVALUATION_SLOT_SECONDS)
    slots_per_source = max(MIN_SLOTS_PER_SOURCE, MIN_EVALUATION_SLOTS // activity.source_count)
    totals = cell_counts.sum(axis=0) + 1e-9
    quantiles = (np.arange(slots_per_source) + 0.8) / slots_per_source
    indices = []
    for counts in cell_counts:
        order = np.argsort(-counts / totals)
        cumulative = np.cumsum(counts[order])
        indices.append(order[np.searchsorted(cumulative, quantiles * cumulative[-1])])
    selected = np.unique(slots[np.concatenate(indices)])
    slot_size = EVALUATION_SLOT_SECONDS * segment.reader.rate
    return read_excerpts(segment.reader, selected * slot_size, slot_size)
