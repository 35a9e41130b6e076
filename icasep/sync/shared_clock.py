"""A fast test, on a few excerpts, for the usual case: tracks that share a clock and a start."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from icasep.arrays import Array
from icasep.dsp.gcc_phat import apply_phat
from icasep.dsp.stft import compute_stft
from icasep.preprocess.reader import AudioReader
from icasep.sync.coherence import (
    FREQUENCIES_HZ,
    WINDOW,
    compute_lag_correlation,
    estimate_relative_lag,
)
from icasep.sync.link import MAX_COMMON_START_SECONDS, get_max_movement_lag
from icasep.sync.proxy import MIN_FREQUENCY_HZ, PROXY_RATE_HZ, RAW_CHANNEL, Proxy

EXCERPT_COUNT, EXCERPT_SAMPLES = 8, 6 * PROXY_RATE_HZ
MIN_SIMILARITY = 0.2  # twice that of unrelated signals


def find_synchronized_pairs(tracks: Sequence[AudioReader]) -> Iterator[tuple[int, int]]:
    """Yield the index pairs that clearly share a clock. The others need a full measurement."""
    proxies = [Proxy(track, index) for index, track in enumerate(tracks)]
    samples = max(proxy.sample_count for proxy in proxies)
    length = min(EXCERPT_SAMPLES, samples // EXCERPT_COUNT)
    if length < len(WINDOW):
        return
    starts = np.linspace(0, samples - length, EXCERPT_COUNT).astype(int)
    spectra = [_compute_phat_spectra(proxy, starts, length) for proxy in proxies]
    tolerance = (
        get_max_movement_lag(samples / PROXY_RATE_HZ) / 2
    )  # two parts are half the duration apart
    for i, j in combinations(range(len(tracks)), 2):
        cross_spectrum = np.einsum("fet,fet->ef", spectra[i], spectra[j].conj())
        if tracks[i].rate == tracks[j].rate and _has_constant_lag(cross_spectrum, tolerance):
            yield i, j


def _compute_phat_spectra(proxy: Proxy, starts: Array, length: int) -> Array:
    """Return unit-magnitude (bins, excerpts, frames) spectra."""
    excerpts = np.array([proxy.read(start, start + length)[:, RAW_CHANNEL] for start in starts])
    spectra = compute_stft(excerpts, WINDOW, len(WINDOW) // 2)
    return apply_phat(spectra) * (FREQUENCIES_HZ > MIN_FREQUENCY_HZ)[:, None, None]


def _has_constant_lag(cross_spectrum: Array, tolerance: float) -> bool:
    """Test that (excerpts, bins) cross-spectra peak near lag 0, and agree across every split."""
    lags, gcc = compute_lag_correlation(cross_spectrum.sum(axis=0), 0.2, 1)
    if abs(lags[np.abs(gcc).argmax()]) > MAX_COMMON_START_SECONDS:
        return False
    for cut in range(1, len(cross_spectrum)):
        lag, similarity = estimate_relative_lag(
            cross_spectrum[cut:].sum(axis=0),
            cross_spectrum[:cut].sum(axis=0),
            MAX_COMMON_START_SECONDS,
        )
        if similarity < MIN_SIMILARITY or abs(lag) > tolerance:
            return False
    return True
