"""Add a mixdown to a result."""

from contextlib import ExitStack
from pathlib import Path

from icasep.errors import InputError
from icasep.io.checksums import compute_file_checksum
from icasep.io.encoding import MixdownFile, translate_encoding_errors
from icasep.io.inputs import Input
from icasep.io.mixdown_formats import get_mixdown_format
from icasep.io.opening import Opener
from icasep.io.retiming import resample_metadata
from icasep.io.video_copy import VideoCopy
from icasep.io.wav_writing import get_output_layout
from icasep.jobs.job import Job
from icasep.jobs.manifest import MIXDOWN_KEY
from icasep.jobs.resume import get_relative_path
from icasep.mixdown.toneless_render import render_without_room_tone
from icasep.mixdown.writer import MixdownSources, write_mixdown
from icasep.preprocess.reader import AudioReader, ChannelStack
from icasep.progress import Progress
from icasep.separation import SeparationPlan
from icasep.settings import Layout
from icasep.sync.spool import Spool


class MixdownWriter:
    def __init__(self, job: Job, target: Path, source: Input) -> None:
        """Create it before the fit, because it raises if the input does not suit the format."""
        self._job, self._target, self._source = job, target, source
        self._format, self._video = get_mixdown_format(target), None
        if not self._format.has_video:
            return
        if source.video is None:
            raise InputError(
                f"it has no video, in one file and with a continuous clock, to copy into {target}; "
                "for audio alone, use .wav, .flac, .mp3, .opus or .m4a"
            )
        self._video = VideoCopy(source.video, job.options.time_range, self._format)

    def write_file(
        self, path: Path, draft_directory: Path, plan: SeparationPlan, progress: Progress
    ) -> None:
        """Mix the outputs in `draft_directory` into `path`, and add the mixdown to the report."""
        job, input_rate = self._job, self._source.layout.rate
        rate = self._format.codec.select_rate(input_rate)
        is_16_bit = job.options.format == "pcm16" and self._format.muxer == "wav"
        layout = get_output_layout("pcm16" if is_16_bit else "pcm24", Layout("f32le", rate, 1), 1)
        metadata = resample_metadata(self._source.build_metadata([-1], layout), input_rate, rate)
        file = MixdownFile(path, self._format, layout, metadata, self._video)
        with ExitStack() as stack, translate_encoding_errors(self._target):
            outputs = _open_outputs(plan, draft_directory, stack, progress)
            sources = MixdownSources(outputs, plan.turns, plan.report)
            entry = write_mixdown(sources, file, job.options.target_lufs, progress)
            plan.report[MIXDOWN_KEY] = {
                "file": get_relative_path(self._target, job.output_directory),
                "checksum": compute_file_checksum(path),
                **entry,
            }


def _open_outputs(
    plan: SeparationPlan, directory: Path, stack: ExitStack, progress: Progress
) -> AudioReader:
    if plan.output_spec.adds_room_tone:
        row_count = plan.model.sources + plan.residual_channel_count
        return Spool(plan.model.rate, row_count, render_without_room_tone(plan, progress), stack)
    entries = filter(None, [*plan.report["sources"], plan.report["residual"]])
    inputs = Opener(stack).open([directory / entry["file"] for entry in entries], "")
    return ChannelStack([each.recording for each in inputs])
