"""Weighted prediction error (WPE; Nakatani and others 2010), block-online.

The late reverberation of each bin is predicted from earlier frames of several channels. A speaker
who turns their head changes that filter, so it is fitted again every few seconds.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from icasep.arrays import Array
from icasep.dsp.incremental_stft import HOPS_PER_FRAME, IncrementalStft
from icasep.dsp.smoothing import apply_moving_average
from icasep.dsp.spatial import compute_power
from icasep.threads import ordered_map

HOP_SECONDS = 0.016
DELAY_FRAMES = 4  # earlier reflections are kept, and so is the correlation of speech itself
MAX_TAPS, MAX_REGRESSORS = 18, 40  # regressors are taps times channels
MAX_GROUP_CHANNELS = 8
# (upper edge in Hz, fraction of the taps). Treble has less power, and decays faster.
BANDS = (1000, 1), (2000, 1), (4000, 0.6), (8000, 0.35)
UPDATE_FRAMES, MIN_UPDATE_FRAMES = 160, 32
# Correlations are summed over a short and a long memory, in frames. The short one follows the
# current speaker, and the long one keeps the fit from overfitting.
SHORT_MEMORY_FRAMES, LONG_MEMORY_FRAMES, LONG_MEMORY_WEIGHT = 160, 4000, 0.02
# Weights are power ** -0.5, a Laplacian prior (Jukic and others 2015). The Gaussian exponent of -1
# fits the quiet frames at the expense of the audible ones.
WEIGHT_EXPONENT, RELATIVE_POWER_FLOOR = -0.5, 1e-3
DIAGONAL_LOADING = 3e-5
MAX_OUTPUT_POWER_RATIO = 1.5  # of a frame, to the input
EPSILON = 1e-20


def get_hop_size(rate: int) -> int:
    """Return the hop nearest to HOP_SECONDS whose frame has a fast FFT."""
    sizes = [2**a * 3**b * 5**c for a in range(13) for b in range(4) for c in range(3)]
    return min(sizes, key=lambda size: abs(size - HOP_SECONDS * rate))


def group_channels(channels: Array, is_tracks: bool) -> list[list[int]]:
    """Return the groups that predict jointly. Tracks do not, because that could add bleed."""
    group_count = len(channels) if is_tracks else -(-len(channels) // MAX_GROUP_CHANNELS)
    return [group.tolist() for group in np.array_split(channels, group_count or 1) if len(group)]


def stack_delayed_frames(spectra: Array, tap_count: int, delay: int) -> Array:
    """(bins, channels, history + frames) -> (bins, (taps + 1) * channels, frames).

    The history has `delay + tap_count - 1` frames. The last rows are the undelayed frames.
    """
    frame_count = spectra.shape[2] - (delay + tap_count - 1)
    delayed = [spectra[..., tap : tap + frame_count] for tap in range(tap_count)]
    return np.concatenate([*delayed, spectra[..., delay + tap_count - 1 :]], axis=1)


def compute_correlations(stacked: Array, weights: Array, channel_count: int) -> Array:
    """Return (bins, regressors, regressors + channels), for `weights` of shape (bins, frames)."""
    weighted = stacked[:, :-channel_count].conj()
    weighted *= weights[:, None]
    return np.asarray(weighted @ stacked.mT)


def solve_prediction_filter(correlations: Array, loading: float) -> Array:
    """Solve the normal equations for (bins, channels, regressors)."""
    count = correlations.shape[1]
    covariance = correlations[..., :count].copy()
    diagonal = np.einsum("fii->fi", covariance)
    diagonal += loading * diagonal.real.mean(axis=1, keepdims=True) + EPSILON
    return np.ascontiguousarray(np.linalg.solve(covariance, correlations[..., count:]).mT)


class _BandPredictor:
    """The filter of some bins of one group of channels."""

    def __init__(self, bins: slice, channels: Sequence[int], tap_count: int) -> None:
        self.bins, self.channels, self._tap_count = bins, list(channels), tap_count
        bin_count, count = bins.stop - bins.start, tap_count * len(channels)
        self._filter: Array = np.zeros((bin_count, len(channels), count), np.complex64)
        shape = bin_count, count, count + len(channels)
        self._short_sum, self._long_sum = np.zeros((2, *shape), np.complex64)

    def stack_frames(self, spectra: Array) -> Array:
        """`spectra` has all bins and channels, and the history of MAX_TAPS."""
        band = spectra[self.bins, self.channels, MAX_TAPS - self._tap_count :]
        return stack_delayed_frames(band, self._tap_count, DELAY_FRAMES)

    def predict_frames(self, stacked: Array) -> Array:
        return np.asarray(self._filter @ stacked[:, : -len(self.channels)])

    def update_filter(self, stacked: Array) -> None:
        """The weights come from the previous filter, so only the first update iterates."""
        channel_count, frame_count = len(self.channels), stacked.shape[2]
        self._short_sum *= np.float32(np.exp(-frame_count / SHORT_MEMORY_FRAMES))
        self._long_sum *= np.float32(np.exp(-frame_count / LONG_MEMORY_FRAMES))
        for _ in range(1 if self._filter.any() else 2):
            error = stacked[:, -channel_count:] - self.predict_frames(stacked)
            power = apply_moving_average(compute_power(error).mean(axis=1), 1)
            power += RELATIVE_POWER_FLOOR * power.mean(axis=1, keepdims=True) + EPSILON
            new = compute_correlations(stacked, power**WEIGHT_EXPONENT, channel_count)
            total = self._short_sum + new + LONG_MEMORY_WEIGHT * self._long_sum
            self._filter = solve_prediction_filter(total, DIAGONAL_LOADING)
        self._short_sum += new
        self._long_sum += new


class LateReverberationPredictor:
    """Takes consecutive blocks of audio, and returns their late reverberation with a delay."""

    def __init__(self, rate: int, channel_count: int, max_delay_seconds: float = np.inf) -> None:
        hop = get_hop_size(rate)
        self._stft, self._bands = IncrementalStft(channel_count, hop), list[_BandPredictor]()
        frame_size, self._gain = HOPS_PER_FRAME * hop, np.float32(1)
        self._edges = [0, *(min(hz * frame_size // rate, frame_size // 2 + 1) for hz, _ in BANDS)]
        # Each filter is fitted on the frames that it applies to, and on some that follow them.
        # With too short a delay for that, it is fitted on past frames only, and gains less.
        max_frames = int(min(max_delay_seconds * rate / hop - HOPS_PER_FRAME, 2 * UPDATE_FRAMES))
        self._is_causal = max_frames < MIN_UPDATE_FRAMES
        self._update_frames = min(max(2 * max_frames // 3, MIN_UPDATE_FRAMES), UPDATE_FRAMES)
        self._lookahead_frames = min(max(max_frames - self._update_frames, 0), UPDATE_FRAMES // 2)
        held_frames = 0 if self._is_causal else self._update_frames + self._lookahead_frames
        self.delay_samples = frame_size + held_frames * hop
        self._history_frames = DELAY_FRAMES + MAX_TAPS - 1
        self._spectra: Array = np.zeros(
            (self._edges[-1], channel_count, self._history_frames), np.complex64
        )
        self._predicted_count = self._fitted_count = 0  # of the frames after the history

    def set_groups(self, groups: Sequence[Sequence[int]], level_exponent: int = 0) -> None:
        """Start new filters. The channels of a group predict one another, and others get zeros.

        The fit sees the audio times `2 ** level_exponent`.
        """
        self._bands, self._gain = [], np.float32(2.0**level_exponent)
        for channels in groups:
            tap_count = min(MAX_TAPS, MAX_REGRESSORS // len(channels))
            self._bands += [
                _BandPredictor(slice(low, high), channels, round(fraction * tap_count))
                for (low, high), (_, fraction) in zip(pairwise(self._edges), BANDS, strict=True)
                if low < high
            ]

    def process_block(self, block: Array, is_final: bool = False) -> Array:
        """(samples, channels) -> (samples, channels). `is_final` returns all that was held."""
        new = self._stft.analyze_block(block.T, is_final)[: len(self._spectra)]
        self._spectra = np.concatenate([self._spectra, new], axis=2)
        frame_count, predictions = self._spectra.shape[2] - self._history_frames, [new[..., :0]]
        while (stop := self._fitted_count + self._update_frames) <= frame_count:
            predictions.append(self._predict_frames(stop - self._lookahead_frames, stop))
        if is_final or self._is_causal:
            is_fitted = is_final and not self._is_causal
            predictions.append(self._predict_frames(frame_count, frame_count if is_fitted else 0))
        used_count = min(self._predicted_count, self._fitted_count)
        self._spectra = self._spectra[..., used_count:]
        self._predicted_count -= used_count
        self._fitted_count -= used_count
        return self._stft.synthesize_block(np.concatenate(predictions, axis=2)).T

    def _predict_frames(self, stop: int, fit_stop: int) -> Array:
        """Update the filters with the frames before `fit_stop`, and predict those before `stop`."""
        first = min(self._predicted_count, self._fitted_count if fit_stop else stop)
        spectra = (
            self._spectra[..., first : max(stop, fit_stop) + self._history_frames] * self._gain
        )
        fitted = slice(self._fitted_count - first, fit_stop - first)
        predicted = slice(self._predicted_count - first, stop - first)
        observed = spectra[..., self._history_frames :][..., predicted]
        prediction = np.zeros_like(observed)

        def process_band(band: _BandPredictor) -> None:
            stacked = band.stack_frames(spectra)
            if fit_stop > self._fitted_count:
                band.update_filter(stacked[..., fitted])
            prediction[band.bins, band.channels] = band.predict_frames(stacked[..., predicted])

        list((map if self._is_causal else ordered_map)(process_band, self._bands))
        self._predicted_count, self._fitted_count = stop, max(fit_stop, self._fitted_count)
        return _limit_prediction(observed, prediction) / self._gain


def _limit_prediction(observed: Array, prediction: Array) -> Array:
    """After an edit, a dropout or a click, the predicted tail is absent and must not be added."""
    error = observed - prediction
    input_power, output_power = (compute_power(each).sum(axis=0) for each in (observed, error))
    is_excessive = output_power > MAX_OUTPUT_POWER_RATIO * input_power
    return np.asarray(prediction * ~is_excessive)
