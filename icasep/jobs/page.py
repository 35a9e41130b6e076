"""Add report.html, and the input audio that it plays, to a result."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from icasep.arrays import Array
from icasep.jobs.job import Job
from icasep.jobs.manifest import INPUT_AUDIO_DIRECTORY, PAGE_NAME
from icasep.preprocess.reader import AudioReader
from icasep.progress import Progress
from icasep.report import Report
from icasep.separation import SeparationPlan
lazy from icasep.html.command import build_guide_command
lazy from icasep.html.frame_sampler import FrameSampler
lazy from icasep.html.input_audio import write_input_audio
lazy from icasep.html.page import write_page

PROGRESS_STAGE = "making the page"


class PageWriter:
    def __init__(self, job: Job, plan: SeparationPlan, recording: AudioReader) -> None:
        """`recording` is the input, with every channel and no preprocessing."""
        self._job, self._plan, self._recording = job, plan, recording
        self._output_frames = FrameSampler(
            plan.model.sources, recording.rate, recording.sample_count
        )

    def sample_blocks(self, blocks: Iterable[Array]) -> Iterator[Array]:
        return self._output_frames.sample_blocks(blocks)

    def write_files(self, directory: Path, report: Report, progress: Progress) -> list[str]:
        """Call this after `sample_blocks` is exhausted. Returns the relative paths written."""
        job = self._job
        input_audio = write_input_audio(
            directory / INPUT_AUDIO_DIRECTORY,
            report,
            self._recording,
            lambda fraction: progress(PROGRESS_STAGE, fraction),
        )
        write_page(
            directory / PAGE_NAME,
            [Path(job.title)] if job.origin else job.inputs,
            report,
            self._plan.turns,
            input_audio,
            self._output_frames,
            is_saved_model=job.options.model is not None,
            command=build_guide_command(
                [job.origin] if job.origin else job.inputs,
                job.output_directory,
                job.title,
                # The command omits --model, which may have implied --dereverb.
                replace(job.settings, dereverb=self._plan.model.preprocessing.dereverberates),
                job.options,
            ),
        )
        progress(PROGRESS_STAGE, 1)
        return [*input_audio.relative_paths.values(), PAGE_NAME]
