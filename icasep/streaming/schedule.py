"""The timing of a stream. It counts samples, so no clock or pipe can change the output."""

from dataclasses import dataclass

from icasep.analysis.segment import StreamBudget
from icasep.catalog import MixingType
from icasep.errors import UsageError

DEFAULT_LOOKAHEAD, MIN_LOOKAHEAD, MAX_LOOKAHEAD = 20.0, 1.0, 300.0  # seconds
LIVE_ROOM_LOOKAHEAD = 0.23  # seconds
MAX_BLOCK_SECONDS = 5.0  # long enough for efficient room filters, with four updates in 20 s
# A fit on this much audio is within about 1 dB of the best that the history allows.
FAST_FIT_CONVERGED_SECONDS, SLOW_FIT_CONVERGED_SECONDS = 16.0, 32.0
CONVERSATION_CONVERGED_SECONDS = 70.0  # each speaker has several postures
CONVERGED_REFIT_SECONDS = 600.0  # a slow drift raises no alarm
MAX_REFIT_SECONDS = 120.0  # for any other fit
LIVE_INSTANT_SAMPLES, LIVE_ROOM_SECONDS, LIVE_WINDOW_SECONDS = 1 << 17, 16, 0.5


@dataclass(frozen=True)
class Schedule:
    """All times are in seconds."""

    is_live: bool
    delay: float  # for which audio is held, in addition to one block
    block_seconds: float  # of rendering

    @classmethod
    def from_options(
        cls, live: bool, lookahead: float | None, mixing: MixingType | None
    ) -> Schedule:
        if live and lookahead is not None:
            raise UsageError("--live and --lookahead contradict each other")
        if live or lookahead == 0:
            if mixing == "instant":
                return cls(True, 0, 1 / 40)
            return cls(True, LIVE_ROOM_LOOKAHEAD, 1 / 16)
        lookahead = DEFAULT_LOOKAHEAD if lookahead is None else lookahead
        if not MIN_LOOKAHEAD <= lookahead <= MAX_LOOKAHEAD:
            raise UsageError(
                f"--lookahead takes {MIN_LOOKAHEAD:g} to {MAX_LOOKAHEAD:g} seconds, "
                f"not {lookahead:g}; for less delay use --live"
            )
        block_seconds = min(lookahead / 4, MAX_BLOCK_SECONDS)
        return cls(False, lookahead - block_seconds, block_seconds)

    def get_budget(self, rate: int) -> StreamBudget:
        # No fit is larger than the first, so a long stream needs no more memory.
        sample_count = round(DEFAULT_LOOKAHEAD * rate)
        if not self.is_live:
            return StreamBudget(sample_count, online_stride=20)
        sample_count = min(sample_count, LIVE_INSTANT_SAMPLES)
        return StreamBudget(sample_count, 2, LIVE_ROOM_SECONDS, LIVE_WINDOW_SECONDS)

    @property
    def revisable_seconds(self) -> float:
        """How far back a new fit can still change the output."""
        return 0 if self.is_live else self.delay + self.block_seconds

    @property
    def first_update(self) -> float:
        """With a look-ahead, this is just before the first output is due."""
        return 0 if self.is_live else self.revisable_seconds - self.block_seconds / 2

    @property
    def min_slow_fit_blocks(self) -> int:
        return 8 if self.is_live else 1

    @property
    def max_refit_delay(self) -> float:
        """How long a refit can wait for more audio after a change, and still cover it."""
        return 0.7 * self.revisable_seconds

    @property
    def drift_half_life(self) -> float:
        """The shortest mean interval between refits of a conversation. Live, speed matters less."""
        return 15 if self.is_live else 300

    @property
    def drift_refit_delay(self) -> float:
        """Live, a fit suspends the provisional components, so it waits for the turn to end."""
        return 8 if self.is_live else self.max_refit_delay

    def get_update_interval(self, is_slow_fit: bool) -> float:
        if self.is_live:
            return 0.75 if is_slow_fit else 0.5
        return self.block_seconds

    def get_refit_interval(
        self, is_slow_fit: bool, is_conversation: bool, age: float, has_failed: bool
    ) -> float:
        """`age` is the amount of audio since the latest change."""
        converged_age = SLOW_FIT_CONVERGED_SECONDS if is_slow_fit else FAST_FIT_CONVERGED_SECONDS
        if is_conversation:
            converged_age = CONVERSATION_CONVERGED_SECONDS
        if not (self.is_live or has_failed) and age >= converged_age:
            return CONVERGED_REFIT_SECONDS
        if is_conversation and not (self.is_live or has_failed):
            return min(
                age, DEFAULT_LOOKAHEAD
            )  # so that each fit includes the audio that it renders
        growth = 0.7 if self.is_live and not is_slow_fit else 1
        return min(max(growth * age, self.max_refit_delay), MAX_REFIT_SECONDS)

    def get_update_deadline(
        self, slow_fit_seconds: float | None, channel_count: int, rate: int
    ) -> float:
        """Return the time allowed for a live update, with a slow fit on that much audio or none."""
        if slow_fit_seconds is None:
            return 0.4 * max(channel_count / 8, 1)
        cost = (channel_count / 2) ** 1.5 * max(rate / 48000, 1)
        return float((2 + 0.2 * min(slow_fit_seconds, LIVE_ROOM_SECONDS)) * cost)
