"""Remove mains hum from a stream, by tracking it in the latest audio and extrapolating."""

from typing import override

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.messages.diagnostic import Diagnostic
from icasep.preprocess.hum import Hum, find_hum
from icasep.preprocess.reader import ArrayReader, AudioReader
from icasep.preprocess.request import Request
from icasep.preprocess.statistics import compute_signal_statistics
from icasep.progress import ignore_progress
from icasep.selection.hum_removal import remove_hum
from icasep.streaming.schedule import Schedule
from icasep.streaming.stage import SubtractingStage

TRACKED_SECONDS = 6  # before the audio that is being processed
MAX_EXTRAPOLATED_SECONDS = 0.5
CROSSFADE_SECONDS = 0.02


class HumStage(SubtractingStage[Array]):
    """The estimate is the harmonics' frequencies in Hz, when the hum was first found."""

    window_seconds, max_interval_seconds, deadline_seconds = 15, 40, 1

    def __init__(
        self,
        rate: int,
        channel_indices: tuple[int, ...],
        request: Request,
        schedule: Schedule,
        step_samples: int,
    ) -> None:
        super().__init__(rate, len(channel_indices), schedule, step_samples)
        self._channel_indices, self._settings = channel_indices, request.settings
        self._policy = request.model.preprocessing.hum if request.model else "auto"
        self._hum: Hum | None = None
        self._origin = 0  # the sample at which `_hum` starts

    @override
    def estimate_component(
        self, window: AudioReader, origin: int, previous: Array | None
    ) -> Array | None:
        """The tracking drops harmonics that vanish, so one detection is enough."""
        if previous is not None or not len(find_hum(window)):
            return previous
        statistics = compute_signal_statistics(window, ignore_progress)
        segment = AnalysisSegment(window, statistics, self._channel_indices, self._settings)
        hum = remove_hum(segment, self._policy, ignore_progress)[1]
        return hum.measure_frequencies() if hum else None

    @override
    def render_component(
        self, estimate: Array, reader: AudioReader, start: int, stop: int
    ) -> Array:
        previous, origin, rate = self._hum, self._origin, reader.rate
        fade_count = round(CROSSFADE_SECONDS * rate)
        if previous and stop + fade_count <= origin + previous.sample_count:
            return previous.read(start - origin, stop - origin)
        self._origin = max(start - TRACKED_SECONDS * rate, 0)
        window = ArrayReader(reader.read(self._origin, reader.sample_count), rate)
        self._hum = Hum(window, previous.measure_frequencies() if previous else estimate)
        self._hum.extrapolate(round(MAX_EXTRAPOLATED_SECONDS * rate))
        hum = self._hum.read(start - self._origin, stop - self._origin)
        if previous:
            count = min(fade_count, stop - start)
            fade = np.linspace(1, 0, count, dtype=np.float32)[:, None]
            hum[:count] += fade * (
                previous.read(start - origin, start - origin + count) - hum[:count]
            )
        return hum

    @override
    def get_diagnostics(self) -> list[Diagnostic]:
        if not self._hum:
            return []
        return [Diagnostic("hum_removed", frequency_hz=round(self._hum.fundamental_hz, 2))]
