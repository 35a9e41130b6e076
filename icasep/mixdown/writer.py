"""Write the mixdown of a separation's outputs."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import soxr  # type: ignore[import-untyped, unused-ignore]

from icasep.arrays import Array
from icasep.io.encoding import MixdownFile, decode_blocks, write_mixdown_file
from icasep.io.video_copy import VideoCopy
from icasep.messages.diagnostic import Diagnostic, add_diagnostics
from icasep.mixdown.levelling import Levels, compute_levels, detect_stationary
from icasep.mixdown.loudness import Loudness, LoudnessMeter, measure_loudness
from icasep.mixdown.mastering import master_mix
from icasep.mixdown.room_tone import RoomToneReader, estimate_room_tone
from icasep.preprocess.offset_reader import OffsetReader
from icasep.preprocess.reader import AudioReader
from icasep.progress import Progress
from icasep.render.activity import Turns
from icasep.report import Report
from icasep.sync.spool import Spool
from icasep.threads import ordered_map

BLOCK_SAMPLES = 1 << 16
WORKING_LEVEL_DB = -35.0  # the RMS of the loudest output, well inside the meter's range
MAX_LOUDNESS_ERROR_LU = 0.5
MAX_UNREPORTED_LIMITING_DB = 18.0


@dataclass(frozen=True)
class MixdownSources:
    outputs: AudioReader  # the sources, then the channels of the residual
    turns: Turns
    report: Report


class _WeightedReader(AudioReader):
    """`weights` is (source channels, channels), or one gain for all."""

    def __init__(self, source: AudioReader, weights: Array) -> None:
        channel_count = weights.shape[1] if weights.ndim else source.channel_count
        super().__init__(source.rate, channel_count, source.sample_count)
        self._source, self._weights = source, weights.astype(np.float32)

    def read_in_bounds(self, start: int, stop: int) -> Array:
        return np.asarray(np.dot(self._source.read_in_bounds(start, stop), self._weights))


def write_mixdown(
    sources: MixdownSources, file: MixdownFile, target_lufs: float, progress: Progress
) -> dict[str, Any]:
    """Return the report's `mixdown`, without its `file`. Warnings are added to the report."""
    report = sources.report
    levels_db = [each["level_db"] for each in report["sources"] if each["level_db"] is not None]
    working_gain_db = WORKING_LEVEL_DB - max(levels_db, default=WORKING_LEVEL_DB)
    outputs = _WeightedReader(sources.outputs, np.array(10 ** (working_gain_db / 20)))
    levels = _measure_levels(outputs, sources, progress)
    mix = _build_mix(outputs, sources, levels)
    with ExitStack() as stack:
        blocks = _resample_mix(mix, file.rate, file.video, progress)
        mix = Spool(file.rate, 1, blocks, stack)
        if file.video:
            mix = OffsetReader(mix, *file.video.locate_audio(file.rate, mix.sample_count))

        def encode(blocks: Iterable[Array]) -> Loudness:
            write_mixdown_file(file, mix.sample_count, _report_blocks(blocks, mix, progress))
            return measure_loudness(decode_blocks(file.path), file.rate, measure_peak=True)

        result = master_mix(mix, target_lufs, file.format.codec, encode)
    lufs = _round_decibels(result.loudness.integrated_lufs)
    if lufs is not None and abs(lufs - target_lufs) > MAX_LOUDNESS_ERROR_LU:
        add_diagnostics(report, [Diagnostic("loudness_missed", lufs=lufs, target_lufs=target_lufs)])
    elif result.limiting_db > MAX_UNREPORTED_LIMITING_DB:
        limiting_db = round(result.limiting_db, 1)
        add_diagnostics(report, [Diagnostic("mixdown_limited", limiting_db=limiting_db)])
    gain_db = working_gain_db + result.gain_db
    return {
        "rate": file.rate,
        "has_video": file.video is not None,
        "target_lufs": target_lufs,
        "loudness_lufs": lufs,
        "true_peak_dbtp": _round_decibels(result.loudness.true_peak_dbtp),
        "limiting_db": _round_decibels(result.limiting_db),
        "sources": [
            {"role": role, "gain_db": round(gain_db + 20 * math.log10(gain), 2) if gain else None}
            for role, gain in zip(levels.roles, levels.gains, strict=True)
        ],
    }


def _measure_levels(outputs: AudioReader, sources: MixdownSources, progress: Progress) -> Levels:
    meters = [LoudnessMeter(outputs.rate) for _ in sources.turns]
    for block in _report_blocks(_read_blocks(outputs), outputs, progress, "levelling"):
        for meter, samples in zip(meters, block.T, strict=False):
            meter.add_samples(samples)
    power = np.array([meter.get_momentary_power() for meter in meters])
    is_speech = [source["is_speech"] for source in sources.report["sources"]]
    return compute_levels(
        power, sources.turns, is_speech, detect_stationary(outputs)[: len(meters)]
    )


def _build_mix(outputs: AudioReader, sources: MixdownSources, levels: Levels) -> AudioReader:
    report, source_count = sources.report, len(sources.turns)
    residual_count = outputs.channel_count - source_count
    mix = _WeightedReader(outputs, np.pad(levels.gains, (0, residual_count))[:, None])
    if (speaker := levels.loudest_speaker) is None:
        return mix
    reference = report["reference"]
    channels = [reference or source["channel"] for source in report["sources"]]
    channels += ([reference] if reference else report["channels_used"])[:residual_count]
    rows = [
        row
        for row, (channel, role) in enumerate(zip_longest(channels, levels.roles))
        if channel == channels[speaker] or role == "noise"
    ]
    reduction_db = report["noise_reduction_db"]
    tone = estimate_room_tone(outputs, sources.turns, levels, rows, reduction_db)
    return RoomToneReader(mix, tone) if tone else mix


def _resample_mix(
    mix: AudioReader, rate: int, video: VideoCopy | None, progress: Progress
) -> Iterator[Array]:
    """Yield (samples, 1) blocks at `rate`, on the clock of the video's recorder."""
    blocks = _report_blocks(_read_blocks(mix), mix, progress, "mixing")
    if (output_rate := rate * (video.source.clock_ratio if video else 1)) == mix.rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(mix.rate, output_rate, 1)
    for block in blocks:
        yield resampler.resample_chunk(np.ascontiguousarray(block))
    yield resampler.resample_chunk(np.zeros((0, 1), np.float32), last=True)


def _read_blocks(reader: AudioReader) -> Iterator[Array]:
    return ordered_map(
        lambda start: reader.read(start, min(start + BLOCK_SAMPLES, reader.sample_count)),
        range(0, reader.sample_count, BLOCK_SAMPLES),
    )


def _report_blocks(
    blocks: Iterable[Array], reader: AudioReader, progress: Progress, stage: str = "encoding"
) -> Iterator[Array]:
    position = 0
    for block in blocks:
        yield block
        position += len(block)
        progress(stage, position / reader.sample_count)


def _round_decibels(value: float) -> float | None:
    return round(value, 2) if math.isfinite(value) else None
