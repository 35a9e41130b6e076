"""Estimate clock drift (sampling rate offset) from coherence drift, independently of the speaker.

Each speaker has a different time difference of arrival, so the slope of successive correlation
peaks is not the drift. But a lag error rotates every speaker's cross-spectrum by the same phase, so
the correct lag is the one at which they sum coherently over time (Schmalenstroeer, Heymann, Drude,
Boeddecker and Haeb-Umbach 2017). Cross-spectra are (frames, bins). Times and lags are in seconds.
"""

from collections.abc import Sequence

import numpy as np

from icasep.arrays import Array
from icasep.dsp.gcc_phat import apply_phat, compute_gcc
from icasep.dsp.stft import compute_stft, get_hann_window
from icasep.preprocess.reader import AudioReader
from icasep.sync.proxy import MIN_FREQUENCY_HZ, PROXY_RATE_HZ, RAW_CHANNEL
from icasep.sync.search import MAX_ACOUSTIC_DELAY_SECONDS, MAX_DRIFT

WINDOW = get_hann_window(2048)  # 0.5 s covers most of a room's reverberation
FREQUENCIES_HZ = np.fft.rfftfreq(len(WINDOW), 1 / PROXY_RATE_HZ).astype(np.float32)
MAX_FRAME_COUNT = 4096  # longer tracks use a larger hop, which bounds memory
CONSTANT_DRIFT_FRAMES = 512  # over which the drift is assumed constant
WANDER_BLOCK_FRAMES = 32  # summed for each lag estimate
WANDER_SMOOTHING_SECONDS = 60  # long enough to average out head movement


def compute_cross_spectra(
    track: AudioReader, other: AudioReader, times: Array, lags: Array
) -> tuple[Array, Array]:
    """Return PHAT cross-spectra compensated for `lags`, and (frames, 2, bins) magnitudes."""
    cross_spectrum = np.empty((len(times), len(FREQUENCIES_HZ)), np.complex64)
    magnitudes = np.empty((len(times), 2, len(FREQUENCIES_HZ)), np.float32)
    positions = np.round(np.column_stack([times, times + lags]) * PROXY_RATE_HZ).astype(int)
    for frame, starts in enumerate(positions - len(WINDOW) // 2):
        pair = [
            proxy.read(start, start + len(WINDOW))[:, RAW_CHANNEL]
            for proxy, start in zip((track, other), starts, strict=True)
        ]
        spectra = compute_stft(np.array(pair), WINDOW, len(WINDOW))[..., 0].T
        spectra *= FREQUENCIES_HZ > MIN_FREQUENCY_HZ
        magnitudes[frame] = np.abs(spectra)
        cross_spectrum[frame] = apply_phat(spectra[1]) * apply_phat(spectra[0]).conj()
    compensate_lags(cross_spectrum, lags - (positions[:, 1] - positions[:, 0]) / PROXY_RATE_HZ)
    return cross_spectrum, magnitudes


def compensate_lags(cross_spectrum: Array, lags: Array) -> None:
    """Rotate each frame's phase in place, as if it had been measured at `lags` more lag."""
    for start in range(0, len(cross_spectrum), 256):
        angles = (2 * np.pi * lags[start : start + 256, None]).astype(np.float32) * FREQUENCIES_HZ
        cross_spectrum[start : start + 256] *= np.cos(angles) + 1j * np.sin(angles)


def compute_lag_correlation(
    cross_spectrum: Array, max_lag: float, upsampling: int = 4
) -> tuple[Array, Array]:
    """Return the lags within `max_lag` seconds, and the (..., lags) cross-correlation."""
    max_index = round(max_lag * PROXY_RATE_HZ * upsampling)
    indices = np.arange(-max_index, max_index + 1)
    return indices / (PROXY_RATE_HZ * upsampling), compute_gcc(cross_spectrum, indices, upsampling)


def estimate_relative_lag(
    cross_spectrum: Array, template: Array, max_lag: float
) -> tuple[float, float]:
    """Return the lag of a (bins,) cross-spectrum after `template`, and their cosine similarity."""
    lags, gcc = compute_lag_correlation(cross_spectrum * template.conj(), max_lag, 8)
    norms = np.linalg.norm(cross_spectrum) * np.linalg.norm(template) + 1e-20
    return _interpolate_peak(lags, gcc), float(gcc.max() / norms)


def estimate_drift(
    cross_spectrum: Array, hop: float, slope: float, cuts: Sequence[int] = ()
) -> float:
    """Return the residual drift of frames `hop` seconds apart, already compensated for `slope`.

    The lag may jump by any amount at the frames `cuts`.
    """
    segments = np.split(cross_spectrum, sorted(cuts))
    parts = [
        segment[start : start + CONSTANT_DRIFT_FRAMES]
        for segment in segments
        for start in range(0, len(segment), CONSTANT_DRIFT_FRAMES)
    ]
    parts = sorted(parts, key=len)[-4:]
    size = 8 << (len(parts[-1]) - 1).bit_length()
    step = 0.05 / (len(parts[-1]) * hop * FREQUENCIES_HZ[-1])  # a twentieth of a cycle
    # The longer the segment, the less a speaker's acoustic delay can bias the coarse slope.
    max_error = MAX_ACOUSTIC_DELAY_SECONDS / (max(map(len, segments)) * hop) + 10e-6
    errors = np.arange(
        max(-max_error, -MAX_DRIFT - slope), min(max_error, MAX_DRIFT - slope) + step, step
    )
    score = np.zeros(len(errors))
    for low in range(0, len(FREQUENCIES_HZ), 64):
        bins = slice(low, low + 64)
        modulation_spectra = (np.fft.fft(part[:, bins].T, size, norm="ortho") for part in parts)
        powers = np.sum([np.abs(spectrum) ** 2 for spectrum in modulation_spectra], axis=0)
        for frequency_hz, power in zip(FREQUENCIES_HZ[bins], powers, strict=True):
            modulation_bins = -frequency_hz * hop * size * errors
            score += np.interp(
                modulation_bins % size, np.arange(size + 1), np.append(power, power[0]) ** 2
            )
    # That score was interpolated between FFT bins, so evaluate it exactly near its maximum.
    candidates = errors[score.argmax()] + step / 2 * np.arange(-6, 7)
    sharpness = [
        sum(_compute_sharpness(part, hop * error) for part in parts if len(part))
        for error in candidates
    ]
    return _interpolate_peak(candidates, np.array(sharpness))


def _compute_sharpness(cross_spectrum: Array, step: float) -> float:
    """Return the coherence between pairs of blocks if the lag grows by `step` per frame.

    Head movement also changes the lag. The most coherent pairs have one speaker at one position,
    so they get the most weight.
    """
    compensated = cross_spectrum.copy()
    compensate_lags(compensated, step * np.arange(len(cross_spectrum)))
    blocks = np.add.reduceat(compensated, np.arange(0, len(cross_spectrum), 2))
    gcc = np.triu((blocks @ blocks.conj().T).real, 2).astype(float)
    # On 18 pairs of tracks, powers of 2, 4 and 8 left errors of 0.12, 0.10 and 0.08 ppm rms.
    return float(np.sum(np.maximum(gcc, 0) ** 8))


def remove_wander(cross_spectrum: Array, times: Array) -> Array:
    """Compensate in place for slow, thermal changes of drift. Return the (frames,) lag removed."""
    total = np.zeros(len(times))
    if times[-1] - times[0] < 3 * WANDER_SMOOTHING_SECONDS:
        return total
    starts = np.arange(0, len(times) - WANDER_BLOCK_FRAMES // 2, WANDER_BLOCK_FRAMES)
    centers = np.add.reduceat(times, starts) / np.diff(starts, append=len(times))
    for estimate_lags in (
        _track_block_lags,
        _estimate_leave_one_out_lags,
        _estimate_leave_one_out_lags,
    ):
        values, weights = estimate_lags(np.add.reduceat(cross_spectrum, starts)).T
        smoothed = _apply_whittaker_smoother(
            values, weights, WANDER_SMOOTHING_SECONDS / (centers[1] - centers[0])
        )
        lags = interpolate_with_extrapolation(
            times, centers, smoothed, np.polyfit(centers, smoothed, 1)[0]
        )
        compensate_lags(cross_spectrum, lags)
        total += lags
    return total


def interpolate_with_extrapolation(
    query: Array, times: Array, values: Array, slope: float
) -> Array:
    """Interpolate linearly, and extrapolate with `slope`."""
    return np.asarray(np.interp(query, times, values - slope * times) + slope * query)


def _track_block_lags(blocks: Array) -> Array:
    """Return each block's (lag, weight), searching near the lag of the preceding blocks."""
    estimates, template, lag = np.zeros((len(blocks), 2)), np.zeros_like(blocks[0]), 0.0
    for block, estimate in zip(blocks, estimates, strict=True):
        compensate_lags(block[None], np.array([lag]))
        step, similarity = estimate_relative_lag(block, template, 1e-3)
        step *= similarity > 0.15  # unrelated signals stay below 0.1
        compensate_lags(block[None], np.array([step]))
        lag += step
        estimate[:] = lag, max(similarity, 0) ** 2
        template += block
    return estimates


def _estimate_leave_one_out_lags(blocks: Array) -> Array:
    total = blocks.sum(axis=0)
    estimates = np.array([estimate_relative_lag(block, total - block, 0.5e-3) for block in blocks])
    return np.column_stack([estimates[:, 0], np.maximum(estimates[:, 1], 0) ** 2])


def _apply_whittaker_smoother(values: Array, weights: Array, width: float) -> Array:
    """Fit by weighted least squares with a penalty on curvature (Whittaker 1923)."""
    weights = weights / (weights.mean() + 1e-20) + 1e-6
    second_difference = np.diff(np.eye(len(values)), 2, axis=0) * width**2
    return np.linalg.solve(
        np.diag(weights) + second_difference.T @ second_difference, weights * values
    )


def _interpolate_peak(positions: Array, values: Array) -> float:
    """Return the position of the maximum, by parabolic interpolation."""
    top = int(values.argmax())
    if not 0 < top < len(values) - 1:
        return float(positions[top])
    before, peak, after = values[top - 1 : top + 2]
    return float(
        positions[top]
        + (positions[1] - positions[0]) * (after - before) / (4 * peak - 2 * (before + after))
    )
