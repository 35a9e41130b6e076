"""A downward expander that mutes what the Wiener filter's long frames leave around a phrase.

A frame that holds an onset also passes the noise before it (pre-echo). While a source is silent,
a few cells of noise or of another voice are assigned to it, which sounds tonal (musical noise).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.arrays import Array
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.bss.fullrank.model import SpatialModel
from icasep.bss.fullrank.variances import compute_noise_spectra
from icasep.dsp.smoothing import apply_moving_average

FRAME_SECONDS = 0.01
EMPHASIS_HZ = 4000  # a second level is measured around here, so that a weak fricative is kept
MIN_INPUT_RATIO = 10 ** (-22 / 10)  # of the channel's power: a weaker output is bleed
# Pre-echo is this far below the peak of the next ONSET_FRAMES, and is no louder than the noise.
ONSET_RATIO, ONSET_FRAMES = 10 ** (-15 / 10), 25
MIN_NOISE_RATIO, MAX_NOISE_RATIO = 0.2, 1.5  # bounds of the threshold, relative to the noise
MAX_SOURCE_RATIO = 0.02  # of a source's mean power; lowers the first bound in loud noise
ATTACK_FRAMES, HOLD_FRAMES, RELEASE_FRAMES = 4, 10, 15


class Expander:
    """Outputs are at the channels `references`, and `destinations` has each source's output."""

    def __init__(
        self, model: SpatialModel, rate: int, references: Array, destinations: Array
    ) -> None:
        self._references = references
        self._frame_samples = size = max(round(FRAME_SECONDS * rate), 2)
        self._lag = max(round(rate / EMPHASIS_HZ / 2), 1)
        self._ramp = np.arange(size, dtype=np.float32) / size
        frame_size = model.frame_seconds * rate
        spectra = compute_noise_spectra(model)[:, : int(frame_size / 2) + 1]
        emphasis = 2 - 2 * np.cos(2 * np.pi * self._lag * np.arange(spectra.shape[1]) / frame_size)
        # (outputs, 2, 1). A real FFT omits half of the bins, and the window halves the power.
        noise = 4 / frame_size * np.c_[spectra.sum(axis=1), spectra @ emphasis][references, :, None]
        routing = np.arange(len(references))[:, None] == destinations
        powers = (routing * model.energies.T[references]).sum(axis=1)[:, None, None]
        min_ratios = np.minimum(
            MAX_SOURCE_RATIO * powers / (noise[:, :1] + EPSILON), MIN_NOISE_RATIO
        )
        self._min_thresholds = size * min_ratios * noise
        self._max_thresholds = size * MAX_NOISE_RATIO * noise
        # A frame's gain from an earlier, the same or a later frame that is above the threshold.
        self._envelope = np.r_[
            np.linspace(0, 1, RELEASE_FRAMES, endpoint=False) ** 2,
            np.ones(HOLD_FRAMES + 1),
            np.linspace(1, 0, ATTACK_FRAMES, endpoint=False),
        ].astype(np.float32)

    def apply(self, signals: Array, outputs: Array, inputs: Array, start: int) -> None:
        """Scale the `signals` of `outputs` in place. `inputs` is (channels, samples).

        Both begin at sample `start`. Gains within 0.3 s of either end lack some of their context.
        """
        size, offset = self._frame_samples, -start % self._frame_samples
        stop = offset + (signals.shape[1] - offset - self._lag) // size * size
        channels = self._references[outputs].tolist()
        input_energies = {
            channel: self._measure_energies(inputs[channel], offset, stop)
            for channel in set(channels)
        }
        for signal, output, channel in zip(signals, outputs, channels, strict=True):
            energies = self._measure_energies(signal, offset, stop)
            gains = self._compute_gains(output, energies, input_energies[channel])
            frames, previous = signal[offset:stop].reshape(-1, size), np.r_[gains[0], gains[:-1]]
            frames[previous + gains == 0] = 0
            is_partial = (previous + gains > 0) & (previous + gains < 2)
            first, last = previous[is_partial, None], gains[is_partial, None]
            frames[is_partial] *= first + (last - first) * self._ramp

    def _measure_energies(self, signal: Array, start: int, stop: int) -> Array:
        """Return (2, frames): the energy of `signal`, and of its difference at the lag."""
        frames = signal[start:stop].reshape(-1, self._frame_samples)
        differences = signal[start + self._lag : stop + self._lag].reshape(frames.shape) - frames
        energies = np.array([np.vecdot(frames, frames), np.vecdot(differences, differences)])
        return apply_moving_average(energies, -1)

    def _compute_gains(self, output: int, energies: Array, input_energies: Array) -> Array:
        frame_count = energies.shape[1]
        padded = np.concatenate([energies, np.zeros((2, ONSET_FRAMES), np.float32)], axis=1)
        peaks = sliding_window_view(padded, frame_count, axis=1).max(axis=1)
        thresholds = np.maximum(ONSET_RATIO * peaks, self._min_thresholds[output])
        thresholds = np.minimum(thresholds, self._max_thresholds[output])
        ratios = energies / (thresholds + MIN_INPUT_RATIO * input_energies + EPSILON)
        activity = np.zeros(frame_count + len(self._envelope) - 1, np.float32)
        activity[-ATTACK_FRAMES - frame_count : -ATTACK_FRAMES] = ratios.max(axis=0).clip(1, 2) - 1
        neighborhoods = sliding_window_view(activity, frame_count)
        return np.asarray((neighborhoods * self._envelope[:, None]).max(axis=0))
