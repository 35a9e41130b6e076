"""Find the gain and the limiter's ceiling at which the encoded file meets its targets."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from icasep.arrays import Array
from icasep.io.mixdown_formats import Codec
from icasep.mixdown.loudness import Loudness, measure_loudness
from icasep.mixdown.peak_limiter import PeakLimiter
from icasep.preprocess.reader import AudioReader

MAX_TRUE_PEAK_DBTP = -1.1  # -1, with a margin for the differences between meters
CEILING_STEP_DB = 0.2
SEARCH_TOLERANCE_LU, FILE_TOLERANCE_LU = 0.1, 0.3
MAX_SEARCH_STEPS, MAX_LOUDNESS_ATTEMPTS = 12, 5
# The drive is the gain that makes up for the loudness lost to limiting. A slow limiter cannot
# reduce the crest factor much, so its time constants halve with each step of drive.
MAX_DRIVE_DB, DRIVE_DB_PER_HALVING = 30.0, 4.0
MIN_SLOPE = 0.1  # LU per dB of drive


@dataclass(frozen=True)
class MasteringResult:
    loudness: Loudness  # of the decoded file
    gain_db: float
    limiting_db: float  # at the highest peak


def master_mix(
    mix: AudioReader,
    target_lufs: float,
    codec: Codec,
    encode: Callable[[Iterable[Array]], Loudness],
) -> MasteringResult:
    """`encode` writes the blocks, and measures the decoded file. Its last call is the result.

    A lossy codec changes the peaks unpredictably, so a file that misses a target is encoded again.
    """
    with ExitStack() as stack:
        limiter = PeakLimiter(mix, stack)
        mix_lufs = measure_loudness(limiter.render_blocks(0, math.inf, 1), mix.rate).integrated_lufs
        if mix_lufs == -math.inf:
            return MasteringResult(encode(limiter.render_blocks(0, math.inf, 1)), 0, 0)
        ceiling_dbtp = MAX_TRUE_PEAK_DBTP - codec.headroom_db
        input_lufs, drive_db, attempt_count = target_lufs - codec.gain_db, 0.0, 0

        def render_blocks(drive_db: float) -> Iterator[Array]:
            time_scale = 2 ** (-max(drive_db, 0) / DRIVE_DB_PER_HALVING)
            return limiter.render_blocks(input_lufs - mix_lufs + drive_db, ceiling_dbtp, time_scale)

        def measure_error(drive_db: float) -> float:
            return measure_loudness(render_blocks(drive_db), mix.rate).integrated_lufs - input_lufs

        while True:
            drive_db, predicted_error = _search_drive(measure_error, drive_db)
            loudness, attempt_count = encode(render_blocks(drive_db)), attempt_count + 1
            gain_db = input_lufs - mix_lufs + drive_db
            error = loudness.integrated_lufs - target_lufs
            is_loudness_final = (
                abs(error) <= FILE_TOLERANCE_LU
                or drive_db == MAX_DRIVE_DB
                or attempt_count >= MAX_LOUDNESS_ATTEMPTS
            )
            overshoot_db = loudness.true_peak_dbtp - MAX_TRUE_PEAK_DBTP
            if overshoot_db <= 0 and is_loudness_final:
                limiting_db = max(limiter.peak_dbtp + gain_db - ceiling_dbtp, 0)
                return MasteringResult(loudness, gain_db, limiting_db)
            if overshoot_db > 0:
                ceiling_dbtp = min(ceiling_dbtp, limiter.peak_dbtp + gain_db)
                ceiling_dbtp -= overshoot_db + CEILING_STEP_DB * attempt_count
            if math.isfinite(error):
                input_lufs -= error - predicted_error


def _search_drive(measure_error: Callable[[float], float], drive_db: float) -> tuple[float, float]:
    """Return the drive and its loudness error, by the secant method."""
    error, slope = measure_error(drive_db), 0.8
    for _ in range(MAX_SEARCH_STEPS):
        step_db = min(drive_db - error / slope, MAX_DRIVE_DB) - drive_db
        if abs(error) <= SEARCH_TOLERANCE_LU or not step_db:
            break
        drive_db = min(drive_db - error / slope, MAX_DRIVE_DB)
        previous_error, error = error, measure_error(drive_db)
        slope = max((error - previous_error) / step_db, MIN_SLOPE)
    return drive_db, error
