"""Measure bleed: the level of an output while its source pauses and another source is active."""

from typing import Any

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.statistics import SignalStatistics
from icasep.render.activity import Activity, Turns, drop_short_intervals

MARGIN_SECONDS = 0.5  # around a turn, where its own reverberation and breath would count as bleed
MIN_PAUSE_SECONDS = 1.0  # in total: less may hold only the quiet end of a word
MIN_INTERVAL_SECONDS = 0.03  # a lip smack is too short for a turn, but is not bleed
MIN_BLEED_DB = -60.0


def report_bleed(
    report: dict[str, Any], intervals: Turns, output_levels: Activity, statistics: SignalStatistics
) -> None:
    """Set each source's active duration, and the bleed in its channel and in its output.

    `intervals` are the sources' active intervals. `output_levels` has received the written outputs.
    """
    intervals = drop_short_intervals(intervals, MIN_INTERVAL_SECONDS)
    if not (turns := drop_short_intervals(intervals)):
        return
    frame_seconds = output_levels.frame_samples / report["rate"]
    frame_count = len(output_levels.get_frame_power(0))

    def build_mask(spans: list[tuple[float, float]], margin_seconds: float = 0) -> Array:
        mask = np.zeros(frame_count, bool)
        for start, seconds in spans:
            first = max(round((start - margin_seconds) / frame_seconds), 0)
            mask[first : round((start + seconds + margin_seconds) / frame_seconds)] = True
        return mask

    is_any_active = build_mask([*source_turns for source_turns in turns])
    # `statistics` has each channel's power per segment, and a segment is many frames long.
    bounds = statistics.starts + np.array([[0], [statistics.block_size]])
    bounds = np.minimum(bounds // output_levels.frame_samples, frame_count)
    for index, (source, source_turns) in enumerate(zip(report["sources"], turns, strict=False)):
        source["sounding_seconds"] = round(sum(seconds for _, seconds in source_turns), 2)
        is_paused = is_any_active & ~build_mask(intervals[index], MARGIN_SECONDS)
        if source_turns and is_paused.sum() * frame_seconds > MIN_PAUSE_SECONDS:
            masks = is_paused, build_mask(source_turns)
            weights = (np.diff(np.r_[0, mask.cumsum()][bounds], axis=0)[0] for mask in masks)
            channel = report["channels_used"].index(report["reference"] or source["channel"])
            input_power = statistics.covariances[:, channel, channel]
            output_power = output_levels.get_frame_power(index)
            source["bleed_before_db"] = _compute_bleed_db(input_power, *weights)
            source["bleed_after_db"] = _compute_bleed_db(output_power, *masks)


def _compute_bleed_db(power: Array, pause_weights: Array, active_weights: Array) -> float | None:
    """Return the ratio of two weighted means of `power`."""
    if not (pause_weights.any() and active_weights.any()):
        return None
    bleed_power, active_power = (
        np.average(power, weights=weights) + 1e-100 for weights in (pause_weights, active_weights)
    )
    return round(max(float(10 * np.log10(bleed_power / active_power)), MIN_BLEED_DB), 1)
