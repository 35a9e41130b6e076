"""Find the gaps in an audio stream from the timestamps of its frames."""

from dataclasses import dataclass

MIN_GAP_SECONDS = 0.1  # smaller deviations are timestamp jitter
MIN_LOSS_SECONDS = 0.002  # the threshold where data is known to be lost
MIN_CLOCK_RESET_SECONDS = 1.0


@dataclass
class Gap:
    """All fields are in seconds."""

    position: float  # the duration of the audio decoded before the gap
    timestamp: float  # of the start of the gap, on the container's clock
    duration: float
    min_duration: float  # the threshold at which the gap was detected


class GapDetector:
    """Track the offset between each frame's timestamp and the duration decoded before it.

    An increase of the offset is a gap only to the extent that it persists, so delayed packets
    that are followed by a burst add no silence.
    """

    def __init__(self, min_gap_seconds: float = MIN_GAP_SECONDS, is_lagged: bool = False) -> None:
        """With `is_lagged`, a timestamp is the end of the previous frame, as in Ogg."""
        self.start_timestamp: float | None = None  # of the first decoded sample
        self.gaps: list[Gap] = []
        self._min_gap_seconds, self._is_lagged = min_gap_seconds, is_lagged
        self._decoded_seconds = self._previous_position = self._previous_timestamp = 0.0
        self._loss_position: float | None = None
        # An epoch is an interval with one continuous clock. Gaps of earlier epochs are final.
        self._epoch_offset: float | None = None
        self._final_gap_count = 0
        self._expected_offset = 0.0  # _epoch_offset plus the gaps of the epoch

    def mark_loss(self) -> None:
        """Record that data is missing here. The next timestamp determines how much."""
        if self._loss_position is None:
            self._loss_position = self._decoded_seconds

    def reset_clock(self) -> None:
        """Record that the next timestamp is unrelated to the previous ones."""
        self._epoch_offset = None

    def add_frame(self, timestamp: float | None, duration: float) -> None:
        """`timestamp` is None if it is missing or unreliable. Both are in seconds."""
        if timestamp is not None:
            self._update_offset(timestamp)
            self._previous_timestamp, self._loss_position = timestamp, None
        self._previous_position = self._decoded_seconds
        self._decoded_seconds += duration

    def _update_offset(self, timestamp: float) -> None:
        offset = timestamp - self._decoded_seconds
        if self.start_timestamp is None:
            self.start_timestamp = offset
        if self._epoch_offset is None or (
            timestamp < self._previous_timestamp - MIN_CLOCK_RESET_SECONDS
            and offset < self._epoch_offset - MIN_GAP_SECONDS
        ):
            self._epoch_offset = self._expected_offset = offset
            self._final_gap_count = len(self.gaps)
        position = self._previous_position if self._is_lagged else self._decoded_seconds
        threshold = self._min_gap_seconds
        if self._loss_position is not None:
            position, threshold = self._loss_position, MIN_LOSS_SECONDS
        if (delay := offset - self._expected_offset) > threshold:
            self.gaps.append(Gap(position, position + self._expected_offset, delay, threshold))
            self._expected_offset = offset
        while offset < self._expected_offset and len(self.gaps) > self._final_gap_count:
            gap = self.gaps[-1]
            gap.duration -= self._expected_offset - offset
            self._expected_offset = offset
            if gap.duration < gap.min_duration:
                self._expected_offset -= self.gaps.pop().duration
