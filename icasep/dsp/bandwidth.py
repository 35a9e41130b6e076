"""Find the frequency band that a signal occupies, so that analysis can ignore the empty rest."""

import numpy as np

from icasep.arrays import Array
from icasep.dsp.fft import irfft, rfft
from icasep.dsp.fir import get_fast_fft_size
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.spatial import compute_power, compute_spatial_covariance
from icasep.dsp.stft import compute_stft, get_hann_window

FRAME_SIZE, BAND_COUNT = 512, 32
MIN_FRAME_COUNT, MAX_FRAME_COUNT = 16, 1024
MIN_BAND_POWER = 1e-7  # relative to the total power
MIN_LOG_POWER_SPREAD, MIN_COHERENCE = 0.3, 0.05  # both exceed those of sensor noise
MIN_ANALYSIS_RATE_HZ = 16000
MAX_JOINT_FFT_SIZE = 1 << 21  # longer channels are transformed singly, in a quarter of the memory
MAX_DISCARDED_POWER = 1e-3  # by downsampling, relative to a channel's power above its noise floor


def count_occupied_bins(power: Array, max_discarded_power: float) -> int:
    """Return how many of the lowest bins of (channels, bins) `power` hold every channel's signal.

    The bins above hold at most the fraction `max_discarded_power` of any channel's power.
    """
    power_above = power[:, ::-1].cumsum(axis=1, dtype=float)
    return int((power_above > max_discarded_power * power_above[:, -1:]).any(axis=0).sum())


def select_analysis_rate(signal: Array, rate: int) -> int:
    """Return the lowest rate 16000 * 2^k Hz that holds (channels, samples) `signal`, up to `rate`.

    At those rates a frame of 2^n samples always has the same duration. White noise is ignored.
    """
    if rate <= MIN_ANALYSIS_RATE_HZ:
        return rate
    spectra = _compute_sampled_stft(signal)
    if spectra.shape[2] < MIN_FRAME_COUNT:
        return rate
    power = compute_power(spectra).mean(axis=2).T
    power = np.maximum(power - 2 * estimate_noise_floor(power, keepdims=True), 0)
    required_rate = rate * count_occupied_bins(power, MAX_DISCARDED_POWER) / len(spectra)
    analysis_rate = MIN_ANALYSIS_RATE_HZ
    while analysis_rate < required_rate:
        analysis_rate *= 2
    return min(analysis_rate, rate)


def estimate_occupied_bandwidth(signal: Array) -> float:
    """Return the highest frequency of a mixture's sources, as a fraction of the Nyquist frequency.

    `signal` is (channels, samples). A band that is stationary and incoherent between the channels
    is taken to be sensor noise.
    """
    x = _compute_sampled_stft(signal)
    _, channel_count, frame_count = x.shape
    if frame_count < MIN_FRAME_COUNT:
        return 1.0
    cells = compute_power(x).reshape(BAND_COUNT, -1, *x.shape[1:]).mean(axis=1) + 1e-30
    band_power = cells.mean(axis=2)
    spread = (np.log(band_power) - np.log(cells).mean(axis=2)).max(axis=1)
    covariance = compute_spatial_covariance(np.ascontiguousarray(x)).astype(np.complex128)
    diagonal = np.einsum("fcc->fc", covariance).real
    coherence = compute_power(covariance) / (diagonal[:, None] * diagonal[:, :, None])
    coherence -= np.eye(channel_count)
    max_coherence = coherence.reshape(BAND_COUNT, -1, channel_count**2).mean(axis=1).max(axis=1)
    active = (spread > MIN_LOG_POWER_SPREAD) | (max_coherence > MIN_COHERENCE + 3 / frame_count)
    occupied = np.flatnonzero(active & (band_power.sum(axis=1) > MIN_BAND_POWER * band_power.sum()))
    return float(occupied[-1] + 1) / BAND_COUNT if len(occupied) else 1.0


def _compute_sampled_stft(signal: Array) -> Array:
    """Return (bins, channels, frames) without DC, of evenly spaced frames."""
    hop = max(FRAME_SIZE, signal.shape[1] // MAX_FRAME_COUNT)
    return compute_stft(signal, get_hann_window(FRAME_SIZE), hop)[1:]


def reduce_bandwidth(signal: Array, size: int, fraction: float) -> tuple[Array, int]:
    """Downsample (channels, samples) `signal` to at least the lowest `fraction` of its spectrum.

    Also return the window size that has the same bin spacing as `size` had at the original rate.
    """
    min_size = max(int(size * fraction), 64)
    granularity = 1 << (min_size.bit_length() - 3)  # gives 4, 5, 6 or 7 times a power of two
    reduced_size = -(-min_size // granularity) * granularity
    if reduced_size >= size:
        return signal, size
    block_count = get_fast_fft_size(-(-signal.shape[1] // size))
    parts = np.split(signal, len(signal) if block_count * size > MAX_JOINT_FFT_SIZE else 1)
    downsampled = np.concatenate(
        [irfft(rfft(part, block_count * size), block_count * reduced_size) for part in parts]
    )
    return downsampled[:, : signal.shape[1] * reduced_size // size], reduced_size


def restore_bandwidth(
    unmixing: Array, mixing: Array, references: Array, size: int
) -> tuple[Array, Array]:
    """Extend (bins, sources, channels) `unmixing` and its `mixing` to an FFT of `size`.

    In the added bins, the sources that have the same reference channel share it equally.
    """
    added_bin_count = size // 2 + 1 - len(unmixing)
    selection = np.eye(unmixing.shape[2], dtype=np.complex64)[references]
    shared = selection / np.bincount(references)[references, None].astype(np.float32)
    return (
        np.concatenate([unmixing, np.broadcast_to(shared, (added_bin_count, *shared.shape))]),
        np.concatenate([mixing, np.broadcast_to(selection.T, (added_bin_count, *shared.T.shape))]),
    )
