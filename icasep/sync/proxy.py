"""A downsampled mono proxy of a track, on which its timing is measured."""

from contextlib import ExitStack

import numpy as np

from icasep.arrays import Array
from icasep.dsp.gcc_phat import apply_phat
from icasep.dsp.stft import compute_inverse_stft, compute_stft, get_hann_window
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples
from icasep.sync.spool import Spool
from icasep.threads import ordered_map

PROXY_RATE_HZ = 4000  # Hz; below 2 kHz, crosstalk is strongest and least affected by head movement
MIN_FREQUENCY_HZ = 100  # rumble and mains hum lie below it
RAW_CHANNEL, WHITENED_CHANNEL = 0, 1  # the channels of a proxy
WINDOW = np.sqrt(get_hann_window(512))
DITHER_AMPLITUDE = 3e-5  # of the peak: far above FFT rounding error, and below any crosstalk
BLOCK_SECONDS = 14  # plus 1 s of context on each side


class Proxy(AudioReader):
    """A track in mono at `RATE`, as two channels: raw and whitened.

    Correlating two whitened proxies is GCC-PHAT with time-varying weights, so it is insensitive to
    gain, compression and loud notes. Dither fills digital silence, so that the null distribution
    of the correlation is uniform over time. Each track needs a different `seed`.
    """

    def __init__(self, track: AudioReader, seed: int) -> None:
        super().__init__(PROXY_RATE_HZ, 2, track.sample_count * PROXY_RATE_HZ // track.rate)
        self._track, self._seed = track, seed
        # A boxcar decimation is a cheap first low-pass filter, which shortens the FFT.
        factors = range(1, max(track.rate // (2 * PROXY_RATE_HZ), 1) + 1)
        self._decimation = max(factor for factor in factors if track.rate % factor == 0)
        # Unequal, so that two channels of opposite polarity do not cancel.
        self._weights = np.tile(
            np.linspace(1, 0.5, track.channel_count, dtype=np.float32), self._decimation
        )

    def read_in_bounds(self, start: int, stop: int) -> Array:
        first, last = (
            start // PROXY_RATE_HZ - 1,
            -(-stop // PROXY_RATE_HZ) + 1,
        )  # whole seconds suit any two rates
        block = self._track.read(first * self._track.rate, last * self._track.rate)
        zero_nonfinite_samples(block)
        mono = np.dot(block.reshape(-1, len(self._weights)), self._weights)
        size = (last - first) * PROXY_RATE_HZ
        downsampled = np.fft.irfft(np.fft.rfft(mono, norm="ortho")[: size // 2], size, norm="ortho")
        noise = np.random.default_rng([self._seed, start]).random(size, np.float32) - 0.5
        downsampled += noise * (DITHER_AMPLITUDE * np.abs(downsampled).max() + 1e-10)
        requested = slice(start - first * PROXY_RATE_HZ, stop - first * PROXY_RATE_HZ)
        return np.stack([downsampled[requested], _whiten_signal(downsampled)[requested]], axis=1)

    def spool_to_file(self, stack: ExitStack) -> AudioReader:
        size = BLOCK_SECONDS * PROXY_RATE_HZ
        spans = [
            (start, min(start + size, self.sample_count))
            for start in range(0, self.sample_count, size)
        ]
        return Spool(PROXY_RATE_HZ, 2, ordered_map(lambda span: self.read(*span), spans), stack)


def _whiten_signal(signal: Array) -> Array:
    hop = len(WINDOW) // 2
    spectra = compute_stft(signal, WINDOW, hop)
    spectra[: MIN_FREQUENCY_HZ * len(WINDOW) // PROXY_RATE_HZ] = 0
    # Without clipping, any two clicks would correlate significantly.
    return np.clip(compute_inverse_stft(apply_phat(spectra), WINDOW, hop), -1.5, 1.5)
