"""Estimate the size and time of each jump in the lag, which is caused by a dropped buffer."""

from collections.abc import Callable, Collection

import numpy as np

from icasep.arrays import Array
from icasep.dsp.fir import get_fast_fft_size
from icasep.preprocess.reader import AudioReader
from icasep.sync.coherence import (
    WINDOW,
    compensate_lags,
    compute_lag_correlation,
    estimate_relative_lag,
)
from icasep.sync.proxy import PROXY_RATE_HZ, WHITENED_CHANNEL
from icasep.sync.search import MAX_ACOUSTIC_DELAY_SECONDS

BLOCK_FRAMES, CONTEXT_BLOCKS = 8, 20  # the context is compared on each side of a candidate
MIN_JUMP_SECONDS = 1e-3  # below 64 samples at 48 kHz, and above head movement
# The gain in similarity between the two sides that a jump must give. In simulated rooms, 330
# segments of speech without a jump reached 0.09, and 30 true jumps gave 0.39 or more.
MIN_SIMILARITY_GAIN = 0.25
MAX_SMALL_JUMPS = 100


def remove_jump(cross_spectrum: Array, frame: int, cuts: Collection[int] = ()) -> float:
    """Compensate in place for the jump at `frame`, one of `cuts`. Return its size in seconds."""
    stop = min([frame + BLOCK_FRAMES * CONTEXT_BLOCKS, *(cut for cut in cuts if cut > frame)])
    before = cross_spectrum[max(frame - BLOCK_FRAMES * CONTEXT_BLOCKS, 0) : frame].sum(axis=0)
    after = cross_spectrum[frame:stop].sum(axis=0)
    size = estimate_relative_lag(
        _clip_direct_path(after), _clip_direct_path(before), 1.5 * MAX_ACOUSTIC_DELAY_SECONDS
    )[0]
    compensate_lags(after[None], np.array([size]))
    size += estimate_relative_lag(after, before, 0.5 / PROXY_RATE_HZ)[0]  # clipping biased the peak
    compensate_lags(cross_spectrum[frame:], np.full(len(cross_spectrum) - frame, size))
    return size


def remove_small_jumps(cross_spectrum: Array) -> dict[int, float]:
    """Remove jumps as small as a speaker change, by binary segmentation. Return {frame: size}."""
    sizes: dict[int, float] = {}
    while len(cross_spectrum) > 4 * BLOCK_FRAMES and len(sizes) < MAX_SMALL_JUMPS:
        gains = compute_jump_gains(cross_spectrum)
        frame = BLOCK_FRAMES * (int(gains.argmax()) + 1)
        if gains.max() < MIN_SIMILARITY_GAIN or frame in sizes:
            break
        sizes[frame] = remove_jump(cross_spectrum, frame)
    return sizes


def compute_jump_gains(cross_spectrum: Array) -> Array:
    """Return, for each block boundary, the gain in similarity from allowing a jump there."""
    blocks = np.add.reduceat(cross_spectrum, np.arange(0, len(cross_spectrum), BLOCK_FRAMES))
    sums = np.cumsum(np.pad(blocks, ((1, 0), (0, 0))), axis=0)
    cuts = np.arange(1, len(blocks))
    before = _clip_direct_path(sums[cuts] - sums[np.maximum(cuts - CONTEXT_BLOCKS, 0)])
    after = _clip_direct_path(sums[np.minimum(cuts + CONTEXT_BLOCKS, len(blocks))] - sums[cuts])
    norms = np.linalg.norm(before, axis=1) * np.linalg.norm(after, axis=1) + 1e-20
    lags, gcc = compute_lag_correlation(after * before.conj(), 1.5 * MAX_ACOUSTIC_DELAY_SECONDS, 2)
    near_zero = np.abs(lags) < MIN_JUMP_SECONDS
    return np.asarray((gcc[:, ~near_zero].max(axis=1) - gcc[:, near_zero].max(axis=1)) / norms)


def _clip_direct_path(cross_spectrum: Array) -> Array:
    """Clip the correlation's peaks, which match between any two speakers, leaving reflections."""
    gcc = np.fft.irfft(cross_spectrum, norm="ortho")
    limit = 2 * gcc.std(axis=-1, keepdims=True)
    return np.fft.rfft(np.clip(gcc, -limit, limit), norm="ortho")


def locate_jump(
    track: AudioReader,
    other: AudioReader,
    template: Array,
    span: tuple[float, float],
    lag: Callable[[Array], Array],
    size: float,
) -> float:
    """Return the time in `span` at which the lag changes from `lag` to `lag` + `size` seconds.

    `template` (bins,) is the sum of the nearby cross-spectra, and serves as a matched filter.
    """
    starts = np.arange(
        round(span[0] * PROXY_RATE_HZ), span[1] * PROXY_RATE_HZ, PROXY_RATE_HZ
    ).astype(int)
    observed = track.read(starts[0], starts[-1] + PROXY_RATE_HZ)[:, WHITENED_CHANNEL]

    def compute_cumulative_match(extra_lag: float) -> Array:
        other_starts = starts + (lag(starts / PROXY_RATE_HZ + 0.5) + extra_lag) * PROXY_RATE_HZ
        expected = np.concatenate(
            [_predict_track(other, template, start, PROXY_RATE_HZ) for start in other_starts]
        )
        return np.cumsum(observed * expected, dtype=float)

    # The samples that `other` dropped have no match at either lag.
    unmatched = min(max(round(-size * PROXY_RATE_HZ), 0), len(observed) - 1)
    best = (
        compute_cumulative_match(0)[: len(observed) - unmatched]
        - compute_cumulative_match(size)[unmatched:]
    ).argmax()
    return float(starts[0] + best) / PROXY_RATE_HZ


def _predict_track(other: AudioReader, template: Array, start: float, sample_count: int) -> Array:
    """Filter `other` with `template`, from the fractional sample position `start`."""
    half, first = len(WINDOW) // 2, round(start)
    shifted = template[None].copy()
    compensate_lags(shifted, np.array([(first - start) / PROXY_RATE_HZ]))
    taps = np.roll(np.fft.irfft(shifted[0].conj()), half) * WINDOW
    whitened = other.read(first - half, first + sample_count + half)[:, WHITENED_CHANNEL]
    size = get_fast_fft_size(len(whitened))
    return np.fft.irfft(np.fft.rfft(whitened, size) * np.fft.rfft(taps, size))[2 * half :][
        :sample_count
    ]
