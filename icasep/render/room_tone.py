"""Room tone: the stationary noise that a filter removes from a channel, without the voices."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.arrays import Array
from icasep.bss.fullrank.covariances import CONTINUOUS_NOISE_SCALE
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.bss.fullrank.model import SpatialModel
from icasep.bss.fullrank.variances import compute_noise_spectra
from icasep.dsp.smoothing import apply_moving_average
from icasep.dsp.stft import compute_inverse_stft, compute_stft, get_hann_window

HOP_SECONDS = 0.032  # half of a frame
FIRST_BIN = 2  # lower bins hold a DC offset, and nothing audible
BAND_BINS = 16  # 250 Hz. A band's power in three frames of noise varies by 20%
SPEECH_BANDS = slice(1, 24)
HISTORY_FRAMES = 64  # long enough for most bands to have a gap between words
MINIMUM_BIAS = 1.7  # the mean power of noise in a band, over its minimum in HISTORY_FRAMES
# Power over the noise at which the recorded noise starts to be replaced, and is fully replaced.
BAND_SNR_RANGE, FRAME_SNR_RANGE = (1.7, 2.5), (1.3, 1.7)
CONTEXT_FRAMES = 3  # of the smoothing, in each direction
BLOCK_FRAMES = 256


class RoomToneFilter:
    """Renders the noise of each of `channels`, at the same level whoever speaks.

    It is the channel itself in the pauses. Noise under a voice cannot be recovered without a trace
    of that voice, so there it is replaced by comfort noise with the model's noise spectrum.
    `gains` are the amplitudes of the recorded and of the synthesized noise.
    """

    def __init__(
        self,
        model: SpatialModel,
        rate: int,
        channels: Sequence[int],
        gains: tuple[float, float] = (1.0, 1.0),
        max_lookahead_samples: int | None = None,
    ) -> None:
        self._channels, self._gains = list(channels), gains
        self._hop = hop = BAND_BINS * max(round(HOP_SECONDS * rate / BAND_BINS), 1)
        self._window = np.sqrt(get_hann_window(2 * hop))
        self.block_samples = BLOCK_FRAMES * hop
        self.lookbehind_samples = (HISTORY_FRAMES + CONTEXT_FRAMES + 2) * hop
        self.lookahead_samples = (CONTEXT_FRAMES + 2) * hop
        if max_lookahead_samples is not None:
            self.lookahead_samples = min(self.lookahead_samples, max_lookahead_samples)
        self._noise = _pool_noise_spectra(model, rate / (2 * hop), hop)[self._channels, None]
        # The model omits the noise of the dimensions that it dropped.
        self._max_level = np.count_nonzero(model.whitening.any(axis=(0, 1))) / min(
            model.whitening.shape[1:]
        )
        if model.has_pauses:
            self._max_level /= CONTINUOUS_NOISE_SCALE

    def apply(self, window: Array, start: int, /) -> Array:
        """(lookbehind + samples + lookahead, channels) -> (`channels`, samples)."""
        hop, length = self._hop, len(window) - self.lookbehind_samples - self.lookahead_samples
        # The frame grid is fixed to the recording, so the output is independent of the block size.
        frame_count = (start % hop + length - 1) // hop + 2
        signals = np.zeros(
            (len(self._channels), (HISTORY_FRAMES + frame_count + 2 * CONTEXT_FRAMES + 1) * hop),
            np.float32,
        )
        available = window[hop - start % hop :][: signals.shape[1], self._channels]
        signals[:, : len(available)] = available.T
        spectra = np.moveaxis(compute_stft(signals, self._window, hop), 0, -1)
        spectra = spectra[..., : self._noise.shape[-1]]
        spectra[..., :FIRST_BIN] = 0
        presence, level = self._estimate_presence(spectra)
        frames = slice(CONTEXT_FRAMES, CONTEXT_FRAMES + frame_count)
        presence = np.repeat(presence[:, frames], BAND_BINS, axis=-1)
        tone = spectra[:, HISTORY_FRAMES:][:, frames] * (self._gains[0] * np.sqrt(1 - presence))
        amplitudes = self._gains[1] * np.sqrt(presence * level[:, frames] * self._noise)
        for row, channel in enumerate(self._channels):
            white = _generate_white_spectra(channel, start // hop, *tone.shape[1:])
            tone[row, :, FIRST_BIN:] += (amplitudes[row] * white)[:, FIRST_BIN:]
        output = compute_inverse_stft(np.moveaxis(tone, -1, 0), self._window, hop)
        return output[:, hop + start % hop :][:, :length]

    def _estimate_presence(self, spectra: Array) -> tuple[Array, Array]:
        """Return the signal presence per band, and the noise power relative to the model's.

        `spectra` is (channels, frames, bins). The results start after its HISTORY_FRAMES frames.
        """
        snr = (np.square(spectra.real) + np.square(spectra.imag)) / self._noise
        snr = snr.reshape(*snr.shape[:2], -1, BAND_BINS).mean(axis=-1)
        # Digital silence, as before the first sample, tells nothing about the noise.
        is_silent = (~snr.any(axis=-1, keepdims=True)).astype(np.float32)
        is_silent = apply_moving_average(is_silent, 1, (1,) * 5) > 0
        snr = apply_moving_average(snr, 1)
        # Minimum statistics (Martin 2001) follow a recording that is quieter than the fitted one.
        speech_bands = SPEECH_BANDS if snr.shape[-1] > 1 else slice(None)
        history = np.where(is_silent, np.inf, snr[..., speech_bands])[:, :-1]
        minima = sliding_window_view(history, HISTORY_FRAMES, axis=1).min(axis=-1)
        median = np.sort(minima)[..., [minima.shape[-1] // 2]]
        level = np.minimum(MINIMUM_BIAS * median, np.float32(self._max_level))
        snr = snr[:, HISTORY_FRAMES:] / (level + 1e-6)
        frame_snr = snr[..., speech_bands].mean(axis=-1, keepdims=True)
        presence = np.maximum(_ramp(snr, *BAND_SNR_RANGE), _ramp(frame_snr, *FRAME_SNR_RANGE))
        # A voice's weak onset and decay are next to the cells in which it is detected.
        return np.minimum(3 * apply_moving_average(presence, 1), 1), level


def _ramp(values: Array, low: float, high: float) -> Array:
    return np.asarray(np.clip((values - low) / (high - low), 0, 1))


def _pool_noise_spectra(model: SpatialModel, bin_hz: float, max_bin_count: int) -> Array:
    """Return the model's noise power (channels, bins), averaged over bins `bin_hz` wide."""
    powers = compute_noise_spectra(model)
    width = bin_hz * model.frame_seconds
    band_count = max(round(powers.shape[1] / width / BAND_BINS), 1)
    centers = width * np.arange(min(band_count * BAND_BINS, max_bin_count))
    starts = np.clip(np.rint(centers - width / 2), 0, powers.shape[1] - 1).astype(int)
    counts = np.maximum(np.diff(starts, append=powers.shape[1]), 1)
    return np.asarray(np.add.reduceat(powers, starts, axis=1) / counts + EPSILON, np.float32)


def _generate_white_spectra(seed: int, first_frame: int, frame_count: int, bin_count: int) -> Array:
    """Return (frames, bins) of one endless random sequence, from `first_frame` on.

    The variance is 2, because independent frames add in power and not in amplitude.
    """
    generator = np.random.Generator(np.random.PCG64(seed).advance(2 * first_frame * bin_count))
    parts = (generator.random((frame_count, 2 * bin_count)) - 0.5) * 12**0.5
    return parts.astype(np.float32).view(np.complex64)
