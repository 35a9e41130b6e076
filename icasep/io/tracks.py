"""Input files that are the tracks of one recording: their names and their common timeline."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from icasep.io.file_identity import get_input_stem
from icasep.io.inputs import Input
from icasep.io.metadata import read_track_names
from icasep.io.timecode import read_start_time
from icasep.io.track_files import TrackFile
from icasep.io.wav_reading import Chunk
from icasep.messages.diagnostic import Diagnostic
from icasep.progress import Progress
from icasep.settings import RESERVED_FILENAME_CHARACTERS, Layout
from icasep.text import escape_unprintable
lazy from icasep.io.retiming import TimeMapping, retime_metadata
lazy from icasep.io.track_markers import append_markers
lazy from icasep.sync import Timing, align_tracks

WINDOWS_DEVICE_NAME = re.compile(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?= *(\.|$))")
MAX_NAME_LENGTH = 48
MIN_REPORTED_PADDING_SECONDS = 1e-3


class Tracks(Input):
    """Each of the `channels` of each `TrackFile` is a track."""

    def __init__(self, track_files: Sequence[TrackFile]) -> None:
        inputs = [source for file in track_files for source in file.inputs]
        super().__init__(*(part for source in inputs for part in source.parts))
        self._track_files = track_files
        # The first of consecutive files gives the name, and the metadata other than markers.
        self._files = files = [file.inputs[0] for file in track_files]
        self._paths = [file.paths[0] for file in track_files]
        self._readers = [file.reader for file in track_files]
        self._track_origins = [
            (file_index, channel)
            for file_index, file in enumerate(track_files)
            for channel in file.channels
        ]
        rate = max(file.layout.rate for file in files)
        self.layout = replace(self.layout, rate=rate, channels=len(self._track_origins))
        self.track_names = [self._build_track_name(*origin) for origin in self._track_origins]
        self._time_mappings: list[TimeMapping] = []

    def align(self, stack: ExitStack, progress: Progress, align: bool) -> None:
        """Put the tracks on one timeline. `recording` is then valid until `stack` is closed."""
        aligned = align_tracks(self._readers, stack, progress, move=align)
        self.recording, timings = aligned.recording, aligned.timings
        self.warnings = self.recording.warnings
        duration = self.recording.sample_count / self.recording.rate
        for file, path, timing in zip(self._track_files, self._paths, timings, strict=True):
            is_only_file = len(self._paths) == len(file.paths) == 1
            self.warnings += [
                warning if is_only_file else warning.attach_file(str(part_path))
                for source, part_path in zip(file.inputs, file.paths, strict=True)
                for warning in source.warnings
            ]
            self.warnings += _build_timing_warnings(path, timing)
            padding_seconds = duration - file.reader.sample_count / file.reader.rate
            if not align and padding_seconds > MIN_REPORTED_PADDING_SECONDS:
                self.warnings.append(
                    Diagnostic("track_padded", file=str(path), seconds=round(padding_seconds, 6))
                )
        self._build_time_mappings(timings, aligned.lead, align)
        entries = [
            self._build_report_entry(track, timings) for track in range(len(self.track_names))
        ]
        self.report_fields = {"tracks": entries}

    def build_metadata(self, channels: Sequence[int], layout: Layout) -> list[Chunk]:
        file_index = self._track_origins[max(channels[0], 0)][0]
        file_channels = {
            track: channel
            for track, (index, channel) in enumerate(self._track_origins)
            if index == file_index
        }
        chunks = self._files[file_index].build_metadata(
            [file_channels.get(track, -1) for track in channels], layout
        )
        offset = 0
        for previous, source in pairwise(self._track_files[file_index].inputs):
            offset += previous.recording.sample_count
            chunks = append_markers(chunks, source.parts[0].metadata, offset)
        if not self._time_mappings:
            return chunks
        return retime_metadata(chunks, self._time_mappings[file_index])

    def _build_track_name(self, file_index: int, channel: int) -> str:
        stem = get_input_stem(self._paths[file_index])
        if self._readers[file_index].channel_count == 1:
            return stem
        name = read_track_names(self._files[file_index].parts[0].metadata).get(channel, "")
        return _sanitize_filename(name) or f"{stem}_{channel + 1}"

    def _build_time_mappings(
        self, timings: Sequence[Timing], lead_seconds: float, align: bool
    ) -> None:
        """Aligned tracks start together, so all take the timecode of the first that has one."""
        rates = [file.layout.rate for file in self._files]
        is_aligned = [align and not timing.is_unlinked for timing in timings]
        start_times = {}  # of the outputs, by the index of each file that has a timecode
        for index, file in enumerate(self._files):
            if start_time := read_start_time(file.parts[0].metadata, rates[index]):
                start_times[index] = start_time - lead_seconds - timings[index].offset
        reference = min(start_times, key=lambda index: not is_aligned[index], default=0)
        for index, start_time in start_times.items():
            delay = start_time - start_times[reference]
            if not is_aligned[index] and abs(delay) * self.layout.rate >= 1:
                self.warnings.append(
                    Diagnostic(
                        "timecode_offset",
                        file=str(self._paths[index]),
                        reference_file=str(self._paths[reference]),
                        seconds=round(float(abs(delay)), 6),
                        direction="later" if delay > 0 else "earlier",
                    )
                )
        if len(set(rates)) > 1 or any(t.offset or t.drift_ppm or t.drops for t in timings):
            for index, timing in enumerate(timings):
                keeps_timecode = index in start_times and not is_aligned[index]
                output_start = start_times.get(index if keeps_timecode else reference)
                self._time_mappings.append(
                    TimeMapping(rates[index], self.layout.rate, timing, lead_seconds, output_start)
                )

    def _build_report_entry(self, track: int, timings: Sequence[Timing]) -> dict[str, Any]:
        file_index, channel = self._track_origins[track]
        timing, file = timings[file_index], self._track_files[file_index]
        return {
            "file": str(self._paths[file_index]),
            "channel": channel + 1,
            "name": self.track_names[track],
            "rate": file.reader.rate,
            "dual_mono": file.is_dual_mono,
            "joined_files": [str(path) for path in file.paths[1:]],
            "safety_copy": file.safety_copies.get(channel),
            "offset": round(timing.offset, 6) + 0.0,  # adding 0.0 turns -0.0 into 0.0
            "drift_ppm": round(timing.drift_ppm, 3) + 0.0,
            "drops": [
                {"at": round(time, 3), "seconds": round(seconds, 6)}
                for time, seconds in timing.drops
            ],
            "alone": timing.is_unlinked,
        }


def _build_timing_warnings(path: Path, timing: Timing) -> list[Diagnostic]:
    if timing.is_unlinked:
        return [Diagnostic("track_not_aligned", file=str(path))]
    if not (drops := timing.drops):
        return []
    lost_ms = round(1000 * float(sum(drop.seconds for drop in drops)), 3)
    seconds = round(float(drops[0].at), 3)
    return [
        Diagnostic(
            "track_dropouts",
            file=str(path),
            dropout_count=len(drops),
            lost_ms=lost_ms,
            seconds=seconds,
        )
    ]


def _sanitize_filename(text: str) -> str:
    name = "".join(
        "_" if char in RESERVED_FILENAME_CHARACTERS or escape_unprintable(char) != char else char
        for char in text
    )
    return WINDOWS_DEVICE_NAME.sub(r"\1_", name[:MAX_NAME_LENGTH].lstrip(" .-").rstrip(" ."))
