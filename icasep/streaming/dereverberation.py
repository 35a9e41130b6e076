"""Remove the predictable late reverberation of a stream, before it is buffered."""

from collections import deque
from dataclasses import replace

import numpy as np

from icasep.arrays import Array
from icasep.assignment.speaker_features import ANALYSIS_RATE_HZ
from icasep.bss.interface import Excerpts
from icasep.preprocess.level import compute_mean_square, select_exponent
from icasep.preprocess.wpe import LateReverberationPredictor, group_channels
from icasep.render.tail import TailSuppressor
from icasep.selection.reverberation import Reverberation, measure_reverberation
from icasep.streaming.schedule import Schedule

MAX_STEP_SECONDS = 0.25
MAX_DELAY_FRACTION = 0.5  # of the schedule's delay, which the separation needs too
SLOT_SECONDS, MIN_SLOT_COUNT, MAX_SLOT_COUNT = 2, 3, 16
PAUSE_POWER_RATIO = 0.01  # of the median slot


class StreamDereverberator:
    """Takes (samples, channels) blocks, and returns them up to `delay_samples` later.

    It works in steps of fixed size, so the output does not depend on the size of the blocks.
    """

    def __init__(self, rate: int, channel_count: int, is_tracks: bool, schedule: Schedule) -> None:
        self._is_tracks = is_tracks
        self._step_samples = round(rate * min(schedule.block_seconds, MAX_STEP_SECONDS))
        max_delay_seconds = MAX_DELAY_FRACTION * schedule.delay
        self._predictor = LateReverberationPredictor(rate, channel_count, max_delay_seconds)
        self._monitor = _ReverberationMonitor(rate, channel_count, is_tracks)
        self.tail_suppressor = TailSuppressor(rate, self._get_strengths)
        self.delay_samples = (
            self._predictor.delay_samples + self.tail_suppressor.delay_samples + self._step_samples
        )
        self.remaining_schedule = schedule  # live, the delay is added to that of the separation
        if not schedule.is_live:
            delay = schedule.delay - self.delay_samples / rate
            self.remaining_schedule = replace(schedule, delay=delay)
        # No output is due before then, so the first measurement can apply from the start.
        self._initial_samples = (
            0
            if schedule.is_live
            else round(rate * schedule.delay) - self.tail_suppressor.delay_samples
        )
        self._unprocessed: list[Array] = []
        self._held: Array = np.zeros((0, channel_count), np.float32)  # awaits its prediction
        self._unprocessed_count = self._output_count = 0
        self._strengths = deque([(0, self._monitor.latest.strengths)])  # each with its first sample

    @property
    def reverberation(self) -> Reverberation:
        """The latest falls, and the highest strengths so far."""
        return Reverberation(self._monitor.max_strengths, self._monitor.latest.falls_db)

    def process_block(self, block: Array) -> Array:
        self._unprocessed.append(block.copy())
        self._unprocessed_count += len(block)
        if self._unprocessed_count < max(self._step_samples, self._initial_samples):
            return block[:0]
        audio, outputs = np.concatenate(self._unprocessed), []
        while len(audio) >= (count := max(self._step_samples, self._initial_samples)):
            outputs.append(self._process_step(audio[:count], False))
            audio = audio[count:]
        self._unprocessed, self._unprocessed_count = [audio.copy()], len(audio)
        return np.concatenate(outputs)

    def flush_blocks(self) -> Array:
        """Return all that was held."""
        return self._process_step(np.concatenate([self._held[:0], *self._unprocessed]), True)

    def _process_step(self, audio: Array, is_final: bool) -> Array:
        previous = self._monitor.latest.strengths
        self._monitor.ingest_block(audio, is_due=self._initial_samples > 0)
        self._initial_samples, strengths = 0, self._monitor.latest.strengths
        if not np.array_equal(strengths, previous):
            self._strengths.append((self._output_count, strengths))
        if not np.array_equal(strengths > 0, previous > 0):
            groups = group_channels(np.flatnonzero(strengths), self._is_tracks)
            self._predictor.set_groups(groups, self._monitor.level_exponent)
        late = self._predictor.process_block(audio, is_final)
        held = np.concatenate([self._held, audio])
        output, self._held = held[: len(late)], held[len(late) :]
        self._output_count += len(late)
        return np.asarray(output - late * strengths)

    def _get_strengths(self, sample: int) -> Array:
        """`sample` must not decrease between calls."""
        while len(self._strengths) > 1 and self._strengths[1][0] <= sample:
            self._strengths.popleft()
        return self._strengths[0][1]


class _ReverberationMonitor:
    """Measures the latest slots that are not pauses, at intervals that grow with their count."""

    def __init__(self, rate: int, channel_count: int, is_tracks: bool) -> None:
        self._rate, self._is_tracks = rate, is_tracks
        self._blocks: list[Array] = []  # of the incomplete slot
        self._slots: list[tuple[float, Array]] = []  # power, and audio at ANALYSIS_RATE_HZ
        self._new_count = 0  # of the slots, since the latest measurement
        self.latest = Reverberation.create_unmeasured(channel_count)
        self.max_strengths, self.level_exponent = self.latest.strengths, 0

    def ingest_block(self, block: Array, is_due: bool) -> None:
        """With `is_due`, measure however little audio there is."""
        self._blocks.append(block.copy())
        slot_samples = SLOT_SECONDS * self._rate
        if sum(map(len, self._blocks)) < slot_samples and not is_due:
            return
        audio, self._blocks = np.concatenate(self._blocks), []
        for part in np.array_split(audio, max(len(audio) // slot_samples, 1)):
            if len(part):
                self._add_slot(part.T)
        count = len(self._slots)
        is_due |= count >= MIN_SLOT_COUNT and 4 * self._new_count >= count
        if is_due and count:
            self._measure_slots()

    def _add_slot(self, signals: Array) -> None:
        power = float(compute_mean_square(signals).mean())
        is_full = len(self._slots) == MAX_SLOT_COUNT
        typical_power = np.median([each for each, _ in self._slots]) if is_full else 0
        if power <= PAUSE_POWER_RATIO * typical_power:
            return
        (resampled,) = Excerpts([signals], [0], self._rate).resample(ANALYSIS_RATE_HZ).signals
        self._slots = [*self._slots[1 - MAX_SLOT_COUNT :], (power, resampled)]
        self._new_count += 1

    def _measure_slots(self) -> None:
        self.level_exponent = select_exponent(max(power for power, _ in self._slots) ** 0.5)
        signals = [audio * np.float32(2.0**self.level_exponent) for _, audio in self._slots]
        excerpts = Excerpts(signals, [0] * len(signals), ANALYSIS_RATE_HZ)
        self.latest, self._new_count = measure_reverberation(excerpts, self._is_tracks), 0
        self.max_strengths = np.maximum(self.max_strengths, self.latest.strengths)
