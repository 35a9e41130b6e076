"""Apply per-bin matrices to audio as a matrix of FIR filters. One bin means a matrix product."""

import numpy as np

from icasep.arrays import Array
from icasep.dsp.fft import irfft, rfft
from icasep.threads import ordered_map

BLOCK_VALUES, MAX_RESPONSE_VALUES = 1 << 18, 1 << 23
TAPER_FRACTION = 0.5  # of a filter's length, as in a Tukey window


def compute_impulse_responses(responses: Array, lead: int | None = None) -> tuple[Array, int]:
    """Convert (bins, outputs, channels) frequency responses to (outputs, channels, taps).

    Also return the number of noncausal taps, which is half of all taps or at most `lead`.
    """
    if len(responses) == 1:
        return np.real(responses).transpose(1, 2, 0).astype(np.float32), 0
    half = len(responses) - 1
    lead = half if lead is None else min(lead, half)
    circular = irfft(responses.transpose(1, 2, 0), 2 * half)
    lags = np.arange(-lead, half)
    relative_lags = np.where(lags < 0, -lags / max(lead, 1), lags / half)
    ramp = np.minimum((1 - relative_lags) / TAPER_FRACTION, 1)
    taper = np.sin(np.pi / 2 * ramp) ** 2 / np.sqrt(2 * half)
    taps = np.concatenate([circular[..., 2 * half - lead :], circular[..., :half]], axis=-1)
    return taps * taper.astype(np.float32), lead


def get_fast_fft_size(min_size: int) -> int:
    """Return the smallest 2^n or 3 * 2^n that is at least `min_size`."""
    power = 1 << (min_size - 1).bit_length()
    return power * 3 // 4 if power * 3 // 4 >= min_size else power


def compute_frequency_response(taps: Array, size: int) -> Array:
    """Transform float32 (..., taps) to complex64 (..., size // 2 + 1), without normalization."""
    spectra = rfft(taps, size)
    spectra *= np.float32(np.sqrt(size))
    return spectra


class FilterBank:
    """Overlap-save convolution with (bins, outputs, channels) `responses`. Thread-safe.

    Each block of up to `block` samples needs `tail` past samples and `lead` future samples.
    """

    def __init__(self, responses: Array, block: int, lead: int | None = None) -> None:
        taps, self.lookahead_samples = compute_impulse_responses(responses, lead)
        self.outputs = len(taps)
        self.lookbehind_samples = taps.shape[-1] - 1 - self.lookahead_samples
        if taps.shape[-1] == 1:
            self._fft_size, self.block_samples = 1, block
            self._gains = np.ascontiguousarray(taps[..., 0])
        else:
            # The two halves of a long stereo block fill the FFT's four SIMD lanes.
            overlap = self.lookahead_samples + self.lookbehind_samples
            part_count = 2 if taps.shape[1] <= 2 and block > overlap else 1
            self._fft_size = get_fast_fft_size(-(-block // part_count) + overlap)
            self.block_samples = part_count * (self._fft_size - overlap)
            self._gains = compute_frequency_response(taps, self._fft_size)

    @classmethod
    def from_signal_length(cls, responses: Array, sample_count: int) -> FilterBank:
        """Choose a block size that is efficient for `sample_count` samples, in bounded memory."""
        bin_count, output_count, channel_count = responses.shape
        tap_count = 2 * (bin_count - 1)
        max_block = MAX_RESPONSE_VALUES // (output_count * channel_count) - tap_count
        block = max(min(3 * tap_count, max_block), tap_count // 2, BLOCK_VALUES // channel_count)
        return cls(responses, min(block, sample_count))

    def apply(self, window: Array, start: int = 0, /) -> Array:
        """Filter (tail + samples + lead, channels) to (outputs, samples). `start` is ignored."""
        if self._fft_size == 1:
            return np.asarray(self._gains @ window.T)
        size, overlap = self._fft_size, self.lookahead_samples + self.lookbehind_samples
        offsets = range(0, max(len(window) - overlap, 1), size - overlap)
        parts = np.zeros((window.shape[1], len(offsets), size), np.float32)
        for index, offset in enumerate(offsets):
            parts[:, index, : len(window) - offset] = window[offset : offset + size].T
        spectra = rfft(parts, size)
        filtered = self._gains[:, 0, None] * spectra[0]
        for channel in range(1, len(spectra)):
            filtered += self._gains[:, channel, None] * spectra[channel]
        outputs = irfft(filtered, size)[..., overlap:].reshape(self.outputs, -1)
        return outputs[:, : len(window) - overlap]


def split_into_windows(signal: Array, tail: int, block: int, lead: int) -> dict[int, Array]:
    """Split (channels, samples) into {start: zero-padded (tail + block + lead, channels)}."""
    padded = np.pad(signal, ((0, 0), (tail, lead))).T
    starts = range(0, signal.shape[1], block)
    return {start: padded[start : start + tail + block + lead] for start in starts}


def convolve(signal: Array, responses: Array) -> Array:
    """Filter (channels, samples) with (bins, outputs, channels) exactly as rendering does."""
    bank = FilterBank(responses, min(4 * len(responses), signal.shape[1]))
    windows = split_into_windows(
        signal, bank.lookbehind_samples, bank.block_samples, bank.lookahead_samples
    ).values()
    return np.concatenate(list(ordered_map(bank.apply, windows)), axis=1)
