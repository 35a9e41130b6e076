"""A stream's chain of preprocessing stages, in a file's order: echo, hum, then reverberation."""

from dataclasses import replace

import numpy as np

from icasep.arrays import Array
from icasep.messages.diagnostic import Diagnostic
from icasep.model import Preprocessing
from icasep.preprocess.request import Request
from icasep.streaming.hum_stage import HumStage
from icasep.streaming.schedule import Schedule
from icasep.streaming.stage import Stage
lazy from icasep.streaming.dereverberation import StreamDereverberator
lazy from icasep.streaming.echo_stage import EchoStage

# With a look-ahead, the dereverberator's steps are not aligned with these, which add to the delay.
MAX_UNALIGNED_STEP_SECONDS = 0.25


class StreamPreprocessor:
    def __init__(
        self, rate: int, channel_indices: tuple[int, ...], request: Request, schedule: Schedule
    ) -> None:
        settings, channel_count = request.settings, len(channel_indices)
        saved = request.model.preprocessing if request.model else Preprocessing()
        step_seconds = schedule.block_seconds
        if settings.dereverb:
            step_seconds = min(step_seconds, MAX_UNALIGNED_STEP_SECONDS)
        step_samples = round(rate * step_seconds)
        self._echo = self._hum = self.dereverberator = None
        self.delay_samples = 0  # in addition to the delay of `remaining_schedule`
        if (settings.tracks or saved.cancels_echo) and channel_count > 1:
            self._echo = EchoStage(rate, channel_indices, schedule, step_samples)
            self.delay_samples += self._echo.delay_samples
        if saved.hum != "keep" and not settings.fixed_filter_flag:
            self._hum = HumStage(rate, channel_indices, request, schedule, step_samples)
        if settings.dereverb and not schedule.is_live and (self._echo or self._hum):
            self.delay_samples += step_samples
        schedule = replace(schedule, delay=max(schedule.delay - self.delay_samples / rate, 0))
        if settings.dereverb:
            self.dereverberator = StreamDereverberator(
                rate, channel_count, request.is_tracks, schedule
            )
            schedule = self.dereverberator.remaining_schedule
            self.delay_samples += self.dereverberator.delay_samples
        self.remaining_schedule, self._channel_count = schedule, channel_count
        stages = self._echo, self._hum, self.dereverberator
        self._stages: list[Stage] = [stage for stage in stages if stage]

    def process_block(self, block: Array) -> Array:
        for stage in self._stages:
            block = stage.process_block(block) if len(block) else block
        return block

    def flush_blocks(self) -> Array:
        block = np.zeros((0, self._channel_count), np.float32)
        for stage in self._stages:
            block = np.concatenate([stage.process_block(block), stage.flush_blocks()])
        return block

    def get_diagnostics(self) -> list[Diagnostic]:
        stages = self._echo, self._hum
        return [each for stage in stages if stage for each in stage.get_diagnostics()]

    def describe_steps(self, level_exponent: int) -> Preprocessing:
        """Return the steps that a model of this stream must repeat."""
        has_hum = self._hum and self._hum.get_diagnostics()
        return Preprocessing(
            level_exponent,
            cancels_echo=bool(self._echo),
            hum="remove" if has_hum else "auto" if self._hum else "keep",
            dereverberates=bool(self.dereverberator),
        )
