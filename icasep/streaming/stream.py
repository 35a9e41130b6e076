"""The public streaming interface: blocks in, separated blocks out."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from icasep import threads
from icasep.arrays import Array
from icasep.errors import UsageError
from icasep.messages.diagnostic import Diagnostic, add_diagnostics
from icasep.model import DemixingModel, Model, SeparationModel
from icasep.preprocess.clicks import Click
from icasep.preprocess.level import ScaledReader, StreamNormalizer
from icasep.preprocess.reader import MAX_SAMPLE_VALUE, validate_audio_array, zero_nonfinite_samples
from icasep.preprocess.repair import RepairedReader, describe_repairs
from icasep.preprocess.request import Request
from icasep.preprocess.statistics import SignalStatistics, get_block_size
from icasep.render.activity import Activity
from icasep.render.filters import OutputSpec
from icasep.render.limiter import Limiter
from icasep.render.renderer import Meter, Renderer, Turns
from icasep.report import Report, report_dereverberation, report_output_levels
from icasep.settings import MAX_WINDOW_SECONDS, Settings
from icasep.streaming.buffer import SparseBuffer
from icasep.streaming.preprocessing import StreamPreprocessor
from icasep.streaming.schedule import Schedule
from icasep.streaming.summary import summarize_stream
from icasep.streaming.tracker import MixingTracker

DEFAULT_SETTINGS = Settings()
MAX_CONVERGENCE_FRACTION = 0.25  # of a live stream's length


class Stream:
    """One-pass separation in constant memory. The output is aligned with the input, but delayed.

    The output does not depend on how the input is divided into blocks.
    """

    def __init__(
        self,
        rate: int,
        channels: int,
        settings: Settings = DEFAULT_SETTINGS,
        *,
        live: bool = False,
        lookahead: float | None = None,
        model: Model | None = None,
        activity: bool = False,
        widen: bool = False,
    ) -> None:
        """With `widen`, the first fit may raise the output count above the channel count."""
        self.rate, self.channels, self._saved_model = rate, channels, model
        self._request = request = Request(settings, model)
        self._channel_indices, reference = request.select_channels(rate, channels)
        channel_count = len(self._channel_indices)
        schedule = Schedule.from_options(live, lookahead, request.mixing_type)
        self._preprocessor = StreamPreprocessor(rate, self._channel_indices, request, schedule)
        self._schedule = schedule = self._preprocessor.remaining_schedule
        dereverberator = self._preprocessor.dereverberator
        self.quantum = round(rate * schedule.block_seconds)
        self._delay_samples = round(rate * schedule.delay)
        self._buffer = SparseBuffer(rate, channel_count, get_block_size(rate))
        self._reset_tracker(model.sources if model else settings.sources or channel_count)
        is_count_fixed = settings.sources or settings.tracks or schedule.is_live
        self._tracker.may_add_outputs = widen and not is_count_fixed
        self._normalizer = StreamNormalizer(model.required_exponent if model else None)
        self._input_faults = SignalStatistics.create_empty(self._buffer.block_size, channel_count)
        self._clicks: list[Click] = []
        self._limiter, self._meter, self._activity = Limiter(self._buffer), Meter(), Activity(rate)
        self._spec = OutputSpec(
            reference,
            False,
            settings.reduction,
            self.quantum,
            self._delay_samples,
            settings.noise_reduction,
        )
        self._renderer = Renderer(
            self._spec,
            [self._limiter, self._meter],
            self._activity if activity else None,
            dereverberator.tail_suppressor if dereverberator else None,
        )
        self._schedule_sections(self._sections)
        self._next_update = max(self._buffer.block_size, round(rate * schedule.first_update))
        self._executor = ThreadPoolExecutor(1, initializer=threads.disable_parallelism)
        self._pending: tuple[int, Future[list[SeparationModel]]] | None = None  # with its deadline
        self._input_count, self._is_flushed = 0, False
        self._max_clean_counts: dict[tuple[str, str], int] = {}  # by mixing type and filter
        self._convergence_sample = 0  # at which one of those counts last rose

    @property
    def sources(self) -> int:
        return self._tracker.linker.output_count

    @property
    def activity(self) -> Turns:
        """With `activity=True`: each output's (start, seconds) turns so far."""
        return [
            turns if self._saved_model or output in self._tracker.occupied_outputs else []
            for output, turns in enumerate(self._activity.detect_turns())
        ]

    @property
    def delay(self) -> float:
        """The longest time, in seconds, that a sample is held."""
        return (self._delay_samples + self.quantum + self._preprocessor.delay_samples) / self.rate

    def process(self, block: Array) -> Array:
        """Take (samples, channels), and return the (samples, sources) that are ready."""
        if self._is_flushed:
            raise UsageError("the stream has been flushed; start another")
        block = self._preprocessor.process_block(self._prepare_block(block))
        return self._concatenate_blocks(self._ingest_block(block))

    def _ingest_block(self, block: Array) -> list[Array]:
        rendered: list[Array] = []
        while len(block):
            missing_count = self.quantum - self._buffer.sample_count % self.quantum
            self._buffer.append_samples(block[:missing_count])
            if len(block) >= missing_count:
                self._update_level(self._buffer.sample_count - self.quantum)
                self._update_model()
                rendered += self._renderer.render_blocks(
                    self._buffer.sample_count - self._delay_samples
                )
            block = block[missing_count:]
        return rendered

    def flush(self) -> Array:
        """End the stream, and return all that was held."""
        rendered = [] if self._is_flushed else self._ingest_block(self._preprocessor.flush_blocks())
        self._finish_pending_update()
        self._executor.shutdown()
        buffer = self._buffer
        self._update_level(buffer.sample_count - buffer.sample_count % self.quantum)
        if not self._is_flushed and buffer.sample_count >= buffer.block_size:
            self._apply_update(self._tracker.update_model(self._normalize(buffer), is_final=True))
        rendered += self._renderer.render_blocks(buffer.sample_count, not self._is_flushed)
        self._is_flushed = True
        return self._concatenate_blocks(rendered)

    def summary(self) -> tuple[Report, Model]:
        """Return the report so far, and the model that is in effect."""
        if self._pending:
            self._pending[1].exception()  # waits until the tracker is idle
        tracker, exponent = self._tracker, self._normalizer.exponent
        tracker.collect_switch_logs()
        segment, diagnostics = tracker.get_segment(self._normalize(self._buffer)), []
        is_late = self._convergence_sample > MAX_CONVERGENCE_FRACTION * self._renderer.position
        saved_model = None if tracker.has_left_saved_model else self._saved_model
        if self._schedule.is_live and is_late and not saved_model:
            seconds = self._convergence_sample / self.rate
            diagnostics.append(Diagnostic("late_convergence", seconds=seconds))
        report, model = summarize_stream(
            tracker,
            segment,
            self.channels,
            self._sections,
            self._saved_model,
            self._spec,
            diagnostics,
        )
        faults = replace(segment.statistics)
        faults.merge_counts(self._input_faults)
        repairs = describe_repairs(faults, self._clicks, self._channel_indices, self.rate, exponent)
        repairs += self._preprocessor.get_diagnostics()
        add_diagnostics(
            report, repairs + segment.channel_analysis.warnings if tracker.section else repairs
        )
        report["frames"] = self._renderer.position
        report_output_levels(report, self._meter.power)
        if dereverberator := self._preprocessor.dereverberator:
            report_dereverberation(report, dereverberator.reverberation)
        # The exponent dates from the first sound, and the model must suit the typical level.
        typical_exponent = self._normalizer.typical_exponent
        gain = 2.0 ** (typical_exponent - exponent)
        model = replace(
            model,
            sections=tuple(_rescale_section(section, gain) for section in model.sections),
            preprocessing=self._preprocessor.describe_steps(typical_exponent),
            voices=self._saved_model.voices if self._saved_model else None,
        )
        return report, saved_model or model

    def _reset_tracker(self, output_count: int) -> None:
        """Until the first fit, the channels pass through."""
        indices, block_size = self._channel_indices, self._buffer.block_size
        self._tracker = MixingTracker(
            self._request, indices, output_count, self._schedule, block_size
        )
        self._sections: list[SeparationModel] = [
            DemixingModel.create_identity(len(indices), output_count)
        ]
        if self._saved_model:
            self._sections = list(self._saved_model.sections)

    def _prepare_block(self, block: Array) -> Array:
        """Return the channels in use as finite float32. Most blocks need no copy."""
        block = validate_audio_array(block, self.channels)
        if self._channel_indices != tuple(range(self.channels)):
            block = block.take(self._channel_indices, axis=1)
        with np.errstate(over="ignore"):
            block = block.astype(np.float32, copy=False)
        if not -MAX_SAMPLE_VALUE < block.min(initial=0) <= block.max(initial=0) < MAX_SAMPLE_VALUE:
            block = block.copy()
            self._input_faults.record_nonfinite(self._input_count, zero_nonfinite_samples(block))
        self._input_count += len(block)
        return block

    def _concatenate_blocks(self, blocks: list[Array]) -> Array:
        if len(blocks) == 1:
            return blocks[0].T
        return np.concatenate(blocks or [np.zeros((self.sources, 0), np.float32)], axis=1).T

    def _normalize(self, buffer: SparseBuffer) -> ScaledReader:
        return ScaledReader(buffer, self._normalizer.exponent)

    def _schedule_sections(self, sections: list[SeparationModel]) -> None:
        exponent, statistics = self._normalizer.exponent, self._tracker.history.statistics
        reader = RepairedReader(self._normalize(self._buffer), statistics, self._clicks)
        self._limiter.recording = ScaledReader(reader, -exponent)
        self._renderer.schedule_sections(sections, reader, exponent)

    def _update_level(self, start: int) -> None:
        """Reset the tracker if the exponent changes, because its state is at the old level."""
        has_state = bool(self._pending or self._tracker.history.statistics.nonsilent_count)
        if not self._normalizer.update_exponent(self._buffer, start, has_state):
            return
        if has_state:
            self._finish_pending_update()
            sample_count = self._tracker.history.sample_count
            self._reset_tracker(self.sources)
            self._tracker.history.sample_count = sample_count
        self._schedule_sections(self._sections)

    def _update_model(self) -> None:
        now, tracker, schedule = self._buffer.sample_count, self._tracker, self._schedule
        if self._pending and now >= self._pending[0]:
            self._finish_pending_update()
        stop = now - now % self._buffer.block_size
        if self._pending or now < self._next_update or stop <= tracker.history.sample_count:
            return
        interval = round(schedule.get_update_interval(tracker.is_slow_fit) * self.rate)
        self._next_update = now + interval - self.quantum // 2
        snapshot = self._normalize(self._buffer.take_snapshot(stop))
        if not schedule.is_live:
            self._apply_update(tracker.update_model(snapshot))
            return
        # The fit runs in the background, and takes effect at a sample that is fixed now.
        seconds = len(tracker.history.statistics.starts) * self._buffer.block_size / self.rate
        deadline = schedule.get_update_deadline(
            seconds if tracker.is_slow_fit_due(stop) else None, snapshot.channel_count, self.rate
        )
        future = self._executor.submit(tracker.update_model, snapshot)
        self._pending = now + round(deadline * self.rate), future

    def _finish_pending_update(self) -> None:
        if self._pending:
            (_, future), self._pending = self._pending, None
            self._apply_update(future.result())

    def _apply_update(self, sections: list[SeparationModel]) -> None:
        history = self._tracker.history
        # Live, clicks are detected after they have been written.
        if self._tracker.mixing == "room" and not self._schedule.is_live:
            self._clicks[:] = history.statistics.select_audible_clicks()
        if section := self._tracker.section:
            clean_count = section.source_count - section.estimate.is_inadequate.sum()
            if clean_count > self._max_clean_counts.get(key := (section.mixing, section.filter), 0):
                self._max_clean_counts[key] = clean_count
                self._convergence_sample = self._renderer.position
        self._sections = sections or self._sections
        self._schedule_sections(self._sections if self._saved_model else sections)
        # No filter reaches back further than MAX_WINDOW_SECONDS.
        first_needed = min(
            self._renderer.position - round(MAX_WINDOW_SECONDS * self.rate),
            history.sample_count - self._buffer.block_size,
        )
        self._buffer.discard_before(first_needed, history.statistics.starts.tolist())


def _rescale_section(section: SeparationModel, gain: float) -> SeparationModel:
    """Return the same filter for an input that is `gain` times as large."""
    if isinstance(section, DemixingModel):
        return section
    spatial = section.spatial
    whitening, wind = spatial.whitening / gain, spatial.wind / gain**2
    spatial = replace(spatial, whitening=whitening, wind=wind, energies=spatial.energies * gain**2)
    return replace(section, spatial=spatial)
