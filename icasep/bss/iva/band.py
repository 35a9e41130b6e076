"""Downsample a mixture to its occupied band, choose the window, and extend the result again."""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Convergence, Excerpts, Fit
from icasep.dsp.bandwidth import estimate_occupied_bandwidth, reduce_bandwidth, restore_bandwidth
from icasep.dsp.fir import get_fast_fft_size
from icasep.dsp.spatial import find_loudest_channels

MIN_SAMPLES_PER_TAP = 4  # counting the taps of all filters of one output; fewer overfit
MIN_TAP_COUNT = 64
# Relative to the RMS. IVA weights all bins equally, including those that resampling or a codec has
# emptied. Their covariances are singular, which stalls the line search for every bin.
DITHER_AMPLITUDE = 1e-3
FINE_GRID_RIDGE = 0.01  # for `estimate_mixing`: some bins of a fine grid are nearly singular


@dataclass(frozen=True)
class BandLimitedSignal:
    signal: Array  # (channels, samples), downsampled
    size: int  # the window, in samples of `signal`
    full_size: int  # the same window, in samples of the recording
    bin_spacing_hz: float

    @classmethod
    def from_excerpts(
        cls, excerpts: Excerpts, window_seconds: float | None, default_seconds: float
    ) -> BandLimitedSignal:
        """Use `window_seconds` or else `default_seconds`, shortened if the audio is short."""
        signal, max_size = (
            excerpts.concatenate_signals(),
            excerpts.sample_count / excerpts.channel_count,
        )
        if window_seconds:
            target_size = min(window_seconds * excerpts.rate, max_size)
        else:
            target_size = min(default_seconds * excerpts.rate, max_size / MIN_SAMPLES_PER_TAP)
        # The size is rounded up, so 0.85 centers the result on the target.
        full_size = get_fast_fft_size(max(int(0.85 * target_size), MIN_TAP_COUNT))
        signal, size = reduce_bandwidth(signal, full_size, estimate_occupied_bandwidth(signal))
        dither = np.random.default_rng(0).standard_normal(signal.shape, np.float32)
        signal = signal + DITHER_AMPLITUDE * signal.std() * dither
        return cls(signal, size, full_size, excerpts.rate / full_size)

    def get_window_size(self, seconds: float) -> int:
        """Return the `size` / 2^k whose duration is nearest to `seconds`."""
        halving_count = max(round(-np.log2(seconds * self.bin_spacing_hz)), 0)
        return self.size >> min(halving_count, max(self.size.bit_length() - 5, 0))

    def limit_bandwidth(self, max_frequency_hz: float) -> BandLimitedSignal:
        fraction = 2 * max_frequency_hz / (self.bin_spacing_hz * self.size)
        signal, size = reduce_bandwidth(self.signal, self.size, fraction)
        return BandLimitedSignal(signal, size, self.full_size, self.bin_spacing_hz)

    def build_full_band_fit(
        self, unmixing: Array, mixing: Array, covariance: Array, convergence: Convergence
    ) -> Fit:
        """Extend matrices on any uniform grid over this band to the recording's sample rate."""
        references = find_loudest_channels(unmixing, mixing, covariance)
        size = 2 * (len(unmixing) - 1) * self.full_size // self.size
        unmixing, mixing = restore_bandwidth(unmixing, mixing, references, size)
        return Fit(unmixing, convergence, mixing)
