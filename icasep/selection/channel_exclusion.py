"""Exclude the channels that would degrade a fit: noisy, processed or LFE channels."""

from collections.abc import Collection

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.messages.diagnostic import Diagnostic
from icasep.preprocess.bad_channels import find_bad_channels
from icasep.selection.mixing_type import measure_channel_delays


def exclude_bad_channels(
    segment: AnalysisSegment, lfe_channels: Collection[int]
) -> tuple[AnalysisSegment, list[Diagnostic]]:
    """Return the remaining channels, and a warning for each excluded one.

    `lfe_channels` are input channels, from 0. The level test applies only to rooms, because a
    channel of a panned mix may hold a stationary source.
    """
    settings, indices = segment.settings, segment.channel_indices
    if settings.channels or settings.tracks:
        return segment, []
    faults = find_bad_channels(segment.statistics)
    if faults and not _is_convolutive(_remove_channels(segment, faults)):
        faults = {}
    faults |= {k: "lfe" for k, channel in enumerate(indices) if channel in lfe_channels}
    faults = {k: fault for k, fault in faults.items() if indices[k] + 1 != settings.reference}
    if not faults or len(indices) - len(faults) < max(settings.sources or 0, 2):
        return segment, []
    return _remove_channels(segment, faults), [
        Diagnostic("channel_excluded", channel=indices[k] + 1, fault=fault)
        for k, fault in faults.items()
    ]


def _remove_channels(segment: AnalysisSegment, channels: Collection[int]) -> AnalysisSegment:
    return segment.select_channels(
        np.setdiff1d(np.arange(len(segment.channel_indices)), list(channels))
    )


def _is_convolutive(segment: AnalysisSegment) -> bool:
    if segment.settings.mixing_type:
        return segment.settings.mixing_type == "room"
    return measure_channel_delays(segment).is_significant
