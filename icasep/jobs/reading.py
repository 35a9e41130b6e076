"""Open a job's input: one file, or the synchronized tracks of a recording."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from icasep.errors import InputError
from icasep.io.inputs import Input
from icasep.io.opening import Opener
from icasep.io.track_files import build_track_files, join_split_files, merge_safety_copies
from icasep.io.tracks import Tracks
from icasep.io.video_source import VideoSource
from icasep.jobs.job import Options
from icasep.preprocess.request import Request
from icasep.progress import Progress
from icasep.time_range import WHOLE_RECORDING
lazy from icasep.io.input_part import InputPart


@contextmanager
def open_recording(
    paths: Sequence[Path],
    request: Request,
    options: Options,
    progress: Progress,
    check_input: Callable[[Input], object] = lambda source: None,
) -> Iterator[Input]:
    """`check_input` may raise to reject the input before it is synchronized."""
    label, check_format = ("track {}: ", None) if paths[1:] else ("", request.select_channels)
    with ExitStack() as stack:
        is_tracks, time_range = bool(paths[1:]) or request.settings.tracks, options.time_range
        # Tracks are compared and aligned in full, so that a part has the whole's timeline.
        decoded_range = WHOLE_RECORDING if is_tracks else time_range
        opener = Opener(stack, options.raw, options.streams, check_format, decoded_range)
        files = opener.open(paths, label)
        source = _build_tracks(files, paths, request, options.align) if is_tracks else None
        check_input(source or files[0])
        if source:
            source.align(stack, progress, options.align)
            source.recording.is_lossy = source.lossy
            source.video = _locate_video(files, paths, source.report_fields["tracks"])
        whole = source or files[0]
        yield InputPart(whole, time_range) if time_range.is_partial else whole


def _locate_video(
    files: list[Input], paths: Sequence[Path], tracks: list[dict[str, Any]]
) -> VideoSource | None:
    """Return the video of the first track that has one, on the timeline of the aligned tracks."""
    videos = {str(path): file.video for path, file in zip(paths, files, strict=True)}
    first_offset = min(track["offset"] for track in tracks)
    for track in tracks:
        if (video := videos[track["file"]]) and not track["joined_files"]:
            return replace(
                video,
                offset_seconds=track["offset"] - first_offset,
                clock_ratio=1 + track["drift_ppm"] / 1e6,
                has_other_tracks=len(files) > 1,
            )
    return None


def _build_tracks(
    files: list[Input], paths: Sequence[Path], request: Request, join: bool
) -> Tracks:
    # Every channel of every file is a track under --channels, or if the model expects that many.
    model, channel_count = request.model, sum(file.layout.channels for file in files)
    keep_all_channels = model.channels == channel_count if model else request.settings.channels
    track_files = build_track_files(files, paths, fold=not keep_all_channels)
    tracks = Tracks(track_files)
    if not keep_all_channels and not (model and model.channels == tracks.layout.channels):
        track_files = join_split_files(track_files) if join else track_files
        tracks = Tracks(merge_safety_copies(track_files))
    if tracks.layout.channels == 1 < channel_count:
        cause = "its channels are identical"
        if track_files[0].paths[1:]:
            cause = "the files are consecutive"
        elif len(track_files) > 1 or not track_files[0].is_dual_mono:
            cause = "one channel is a safety copy of the other"
        raise InputError(f"{cause}, so it is one microphone; --tracks needs two")
    request.select_channels(tracks.layout.rate, tracks.layout.channels)
    return tracks
