"""Reduce the input files to one channel for each microphone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from icasep.io.dual_mono import is_dual_mono
from icasep.io.file_identity import get_input_stem
from icasep.io.inputs import Input
from icasep.io.split_files import group_split_files
from icasep.preprocess.reader import AudioReader, ChannelStack, ChannelSubset, Concatenation
from icasep.preprocess.safety_copies import DeclippedReader, find_safety_copies


@dataclass(frozen=True)
class TrackFile:
    """A file, or a recorder's consecutive files, and the channels of it that are tracks."""

    inputs: Sequence[Input]  # in time order
    paths: Sequence[Path]
    reader: AudioReader  # of `channels`
    channels: Sequence[int]  # from 0
    is_dual_mono: bool = False
    safety_copies: dict[int, dict[str, Any]] = field(
        default_factory=dict
    )  # by channel, as reported


def build_track_files(
    inputs: Sequence[Input], paths: Sequence[Path], fold: bool
) -> list[TrackFile]:
    """With `fold`, a dual-mono file is one track."""
    return [
        _build_track_file([source], [path], fold)
        for source, path in zip(inputs, paths, strict=True)
    ]


def join_split_files(files: Sequence[TrackFile]) -> list[TrackFile]:
    """Replace a recorder's consecutive files with their concatenation."""
    inputs, paths = [file.inputs[0] for file in files], [file.paths[0] for file in files]
    return [
        _build_track_file([inputs[k] for k in group], [paths[k] for k in group], fold=True)
        if len(group) > 1
        else files[group[0]]
        for group in group_split_files(inputs, [get_input_stem(path) for path in paths])
    ]


def _build_track_file(inputs: Sequence[Input], paths: Sequence[Path], fold: bool) -> TrackFile:
    readers = [source.recording for source in inputs]
    reader = Concatenation(readers) if len(readers) > 1 else readers[0]
    if is_folded := fold and is_dual_mono(reader, any(source.lossy for source in inputs)):
        reader = ChannelSubset(reader, [0])
    return TrackFile(inputs, paths, reader, range(reader.channel_count), is_folded)


def merge_safety_copies(files: Sequence[TrackFile]) -> list[TrackFile]:
    """Merge each safety copy into its main channel, which may be in another sample-locked file."""
    groups: dict[tuple[int, int], list[int]] = {}
    for index, file in enumerate(files):
        groups.setdefault((file.reader.rate, file.reader.sample_count), []).append(index)
    merged = list(files)
    for group in groups.values():
        recording = ChannelStack([files[index].reader for index in group])
        if not (copies := find_safety_copies(recording)):
            continue
        origins = [(index, channel) for index in group for channel in files[index].channels]
        descriptions = {
            copy.main_channel: {
                "file": str(files[origins[copy.channel][0]].paths[0]),
                "channel": origins[copy.channel][1] + 1,
                "gain_db": round(float(20 * np.log10(copy.gain)), 1),
            }
            for copy in copies
        }
        copy_columns = {copy.channel for copy in copies}
        for index in group:
            channels = {
                column: channel
                for column, (file_index, channel) in enumerate(origins)
                if file_index == index and column not in copy_columns
            }
            merged[index] = replace(
                files[index],
                reader=DeclippedReader(recording, list(channels), copies),
                channels=list(channels.values()),
                safety_copies={
                    channel: descriptions[column]
                    for column, channel in channels.items()
                    if column in descriptions
                },
            )
    return [file for file in merged if file.channels]
