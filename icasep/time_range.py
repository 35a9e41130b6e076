"""The part of a recording that `--start` and `--duration` select."""

import math
import re
from dataclasses import dataclass
from numbers import Real

from icasep.errors import InputError, UsageError

MAX_SECONDS = 1e9
_NUMBER = r"\d+\.?\d*|\.\d+"
CLOCK_PATTERN = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]\d(?:\.\d*)?)")
UNITS_PATTERN = re.compile(
    rf"(?=.)(?:({_NUMBER}) *h *)?(?:({_NUMBER}) *m(?:in)? *)?(?:({_NUMBER}) *(?:s|sec)?)?",
    re.IGNORECASE,
)
# "1h30" may mean minutes or seconds, and the comma of "1,200" a fraction or thousands.
AMBIGUOUS_PATTERN = re.compile(r".*h *[\d.,]+|[1-9]\d{0,2},\d{3} *[a-z]*", re.IGNORECASE)


@dataclass(frozen=True)
class TimeRange:
    start: float = 0.0  # seconds
    duration: float = math.inf

    @classmethod
    def from_options(cls, start: float | str | None, duration: float | str | None) -> TimeRange:
        time_range = cls(
            0.0 if start is None else parse_time("--start", start),
            math.inf if duration is None else parse_time("--duration", duration),
        )
        if not time_range.duration:
            raise UsageError("--duration must be over 0")
        return time_range

    @property
    def stop(self) -> float:
        return self.start + self.duration

    @property
    def is_partial(self) -> bool:
        return self != WHOLE_RECORDING

    @property
    def report_fields(self) -> dict[str, float | None]:
        duration = self.duration if self.duration < math.inf else None
        return {"start_seconds": self.start, "duration_seconds": duration}

    def get_sample_range(self, rate: int) -> range:
        """The stop may be past the end of the recording."""
        first = round(self.start * rate)
        return range(first, first + round(min(self.duration, MAX_SECONDS) * rate))

    def check_start(self, rate: int, sample_count: int) -> None:
        if self.start and self.get_sample_range(rate).start >= sample_count:
            raise InputError(
                f"--start {self.start:.10g} s is past the end of the audio, "
                f"at {sample_count / rate:.2f} s"
            )


WHOLE_RECORDING = TimeRange()


def parse_time(flag: str, value: float | str) -> float:
    """Convert a number of seconds, [h:]m:ss, or a time with units such as 1h2m3s, to seconds."""
    seconds = math.nan
    if isinstance(value, Real) and not isinstance(value, bool):
        seconds = float(value)
    elif isinstance(value, str) and not AMBIGUOUS_PATTERN.fullmatch(value.strip()):
        text = value.strip().replace(",", ".")
        if match := CLOCK_PATTERN.fullmatch(text) or UNITS_PATTERN.fullmatch(text):
            hours, minutes, seconds = (float(part or 0) for part in match.groups())
            seconds += 3600 * hours + 60 * minutes
    if not 0 <= seconds < MAX_SECONDS:
        raise UsageError(
            f"{flag} takes a time from 0 up, such as 83.5, 1:23.5, 1:02:03 or 2m30s, not {value!r}"
        )
    return seconds
