"""Residual echo suppression: attenuate the echo that a linear filter cannot predict.

The echo's power in each band is a nonnegative regression on the far end's recent power, fitted
on the frames without near-end speech. It needs no phase, so the delay may wander by some frames.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.dsp.smoothing import TRIANGULAR_KERNEL, apply_moving_average
from icasep.dsp.stft import compute_inverse_stft
from icasep.preprocess import echo_envelope as envelope
from icasep.preprocess.reader import AudioReader
from icasep.sync.link import MAX_ECHO_DELAY_SECONDS

BLOCK_FRAMES, CONTEXT_FRAMES = 512, 256  # about 8 s, fitted with 4 s more on each side
MIN_PEAK_Z_SCORE = 5
MAX_DELAY_DEVIATION_SECONDS = 0.25  # from the median delay
SPEECH_BAND_COUNT = 56  # of 2 bins each. Higher bands are wider
DECAY_FACTORS = (0.5, 0.8)  # of power per frame: reverberation times of 0.3 s and 1 s
SELECTION_ITERATIONS, UPDATE_ITERATIONS = 5, 4
MAX_POWER_RATIO = 5  # limits the influence of a near-end cell on the fit
SINGLE_TALK_PERCENTILE, SINGLE_TALK_MARGIN = 20, 4
# Observed over predicted power, between which a frame changes from single talk to double talk.
DOUBLE_TALK_RATIOS = (3, 8)
OVERSUBTRACTION_FACTORS = (12, 1)  # in single talk and in double talk
MIN_GAIN = 0.03
MAX_CELL_RATIO = 30  # so that one mispredicted partial does not count as double talk


def suppress_echo(
    far_end: AudioReader, microphone: AudioReader, delay_seconds: float
) -> Iterator[Array]:
    """Yield (samples, 1) blocks of `microphone`. Blocks with no detectable echo are unchanged."""
    hop, window = envelope.get_hop(microphone.rate), envelope.get_window(microphone.rate)
    overlap = np.zeros(hop, np.float32)
    for start in range(0, microphone.sample_count, BLOCK_FRAMES * hop):
        first, stop = start - CONTEXT_FRAMES * hop, start + BLOCK_FRAMES * hop
        last = stop + CONTEXT_FRAMES * hop
        block = microphone.read(start, stop)
        block[:hop, 0] -= overlap
        overlap = np.zeros(hop, np.float32)
        if lag := estimate_lag(far_end, microphone, first, last, delay_seconds):
            spectra = envelope.compute_spectra(microphone, first, last)
            delayed = envelope.compute_spectra(far_end, first - lag * hop, last - lag * hop)
            gains = _compute_gains(np.abs(delayed) ** 2, np.abs(spectra) ** 2)
            frames = slice(CONTEXT_FRAMES, CONTEXT_FRAMES + BLOCK_FRAMES)
            echo = compute_inverse_stft(((1 - gains) * spectra)[:, frames], window, hop)
            block[:, 0] -= echo[:-hop]
            overlap = echo[-hop:]
        yield block[: microphone.sample_count - start]


def estimate_lag(
    far_end: AudioReader, microphone: AudioReader, start: int, stop: int, delay_seconds: float
) -> int:
    """Return the echo's delay in frames, or 0 if there is no peak near `delay_seconds`."""
    frame_rate = microphone.rate / envelope.get_hop(microphone.rate)
    spectra = (envelope.compute_spectra(track, start, stop) for track in (far_end, microphone))
    source, target = (
        envelope.transform_flux(envelope.compute_spectral_flux(np.abs(values) ** 2))
        for values in spectra
    )
    scores = envelope.compute_z_scores(source, target, int(2 * MAX_ECHO_DELAY_SECONDS * frame_rate))
    deviations = np.abs(np.arange(len(scores)) / frame_rate - delay_seconds)
    scores[deviations > MAX_DELAY_DEVIATION_SECONDS] = 0
    lag = int(scores.argmax())
    return lag if lag > 1 and scores[lag] > MIN_PEAK_Z_SCORE else 0


def _compute_gains(far_power: Array, power: Array) -> Array:
    suppressor = fit_suppressor(far_power, power)
    return suppressor.compute_gains(far_power, power) if suppressor else np.ones_like(power)


@dataclass(frozen=True)
class Suppressor:
    """A regression of the echo's band powers on those of the delayed far end."""

    far_mean: float  # the powers that each signal is divided by
    mean: float
    far_noise: Array  # (bands, 1)
    noise: Array  # (bands, 1)
    max_far_level: float
    weights: Array  # (bands, regressors)

    def compute_gains(self, far_power: Array, power: Array) -> Array:
        """Return (bins, frames) Wiener gains, which stop at the microphone's noise floor."""
        far_bands = np.maximum(_sum_bands(far_power, self.far_mean) - 2 * self.far_noise, 0)
        bands = _sum_bands(power, self.mean)
        echo = np.vecmat(self.weights, _build_regressors(far_bands, self.max_far_level))
        ratios = _compute_frame_ratios(bands, echo + self.noise)
        factors = np.interp(ratios, DOUBLE_TALK_RATIOS, OVERSUBTRACTION_FACTORS)
        near_end = np.maximum(bands - factors * echo, self.noise)
        gains = np.maximum(near_end / (near_end + factors * echo), MIN_GAIN).astype(np.float32)
        widths = np.diff(_get_band_edges(len(power)), append=len(power))
        return np.repeat(gains, widths, axis=0)


def fit_suppressor(far_power: Array, power: Array) -> Suppressor | None:
    """Fit to (bins, frames) powers. Return None if the microphone is silent."""
    far_mean, mean = float(far_power.mean()) + 1e-30, float(power.mean()) + 1e-30
    far_bands, bands = _sum_bands(far_power, far_mean), _sum_bands(power, mean)
    is_present = bands.any(axis=0)
    if not is_present.any():
        return None
    far_noise, noise = _estimate_noise(far_bands), _estimate_noise(bands[:, is_present])
    far_bands = np.maximum(far_bands - 2 * far_noise, 0)
    max_far_level = float(far_bands.mean(axis=0).max()) + 1e-20
    regressors = _build_regressors(far_bands, max_far_level)
    weights = _fit_weights(regressors, bands, noise, is_present)
    return Suppressor(far_mean, mean, far_noise, noise, max_far_level, weights)


def _get_band_edges(bin_count: int) -> Array:
    edges = np.r_[0 : 2 * SPEECH_BAND_COUNT : 2, np.geomspace(2 * SPEECH_BAND_COUNT, 1e4, 40)]
    return np.asarray(edges[edges < bin_count], int)


def _sum_bands(power: Array, mean: float) -> Array:
    return np.asarray(np.add.reduceat(power / mean, _get_band_edges(len(power))))


def _estimate_noise(bands: Array) -> Array:
    smoothed = apply_moving_average(bands, 1, (1,) * 5)
    return np.asarray(np.percentile(smoothed, 5, axis=1, keepdims=True) + 1e-7, np.float32)


def _compute_frame_ratios(bands: Array, predicted: Array) -> Array:
    """Return (frames,) observed over predicted power, which near-end speech raises."""
    ratios = np.minimum(bands / predicted, MAX_CELL_RATIO)[:SPEECH_BAND_COUNT].mean(axis=0)
    return apply_moving_average(ratios, 0, (1,) * 7)


def _build_regressors(far_bands: Array, max_level: float) -> Array:
    """Return (bands, regressors, frames): direct, wandering, reverberant and distorted power."""
    level = far_bands.mean(axis=0)
    broadband = np.broadcast_to(level, far_bands.shape)
    drive = np.minimum(level / max_level, 1)  # distortion grows faster than the signal
    regressors = [far_bands]
    for power in (far_bands, broadband, drive * far_bands, drive * broadband):
        regressors.append(apply_moving_average(power, 1, TRIANGULAR_KERNEL))
        for decay in DECAY_FACTORS:
            tail = power * (1 - decay)
            for shift in (1, 2, 4, 8, 16):  # a one-pole filter, truncated at 32 frames
                tail[:, shift:] += decay**shift * tail[:, :-shift]
            regressors.append(tail)
    return np.stack(regressors, axis=1)


def _fit_weights(regressors: Array, bands: Array, noise: Array, is_present: Array) -> Array:
    """Minimize the Itakura-Saito divergence on the frames with the least unexplained power."""
    far_level = regressors[:, 0].sum(axis=0) * is_present
    is_active = far_level >= 0.01 * np.percentile(far_level, 98)
    is_active &= is_present
    if not is_active.any():
        return np.zeros_like(regressors[..., 0])
    weights = bands.mean(axis=1)[:, None] / (regressors.mean(axis=2) + 1e-9) / regressors.shape[1]
    weights[:, 2 + len(DECAY_FACTORS) :] *= 0.1  # start with little distortion
    is_selected = is_active
    for _ in range(SELECTION_ITERATIONS):
        inputs, observed = regressors[..., is_selected], bands[:, is_selected]
        for _ in range(UPDATE_ITERATIONS):
            inverse = 1 / (np.vecmat(weights, inputs) + noise)
            ratios = np.minimum(observed * inverse, MAX_POWER_RATIO)
            weights *= np.matvec(inputs, ratios * inverse) / (np.matvec(inputs, inverse) + 1e-20)
        echo = np.vecmat(weights, regressors)
        ratios = _compute_frame_ratios(bands, echo + noise)
        threshold = SINGLE_TALK_MARGIN * np.percentile(ratios[is_active], SINGLE_TALK_PERCENTILE)
        is_selected = is_active & (ratios <= threshold)
    return np.asarray(weights)
