"""Each source's direct path: a frequency-independent delay and gain at every microphone.

A source that is weak in some band has too few cells there to estimate its covariance, and its class
would take half of a louder source. The direct path, estimated in a band where all sources are
active, is a prior that prevents this (Duong, Vincent and Gribonval 2013).
"""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import hermitian
from icasep.bss.fullrank.bands import dewhiten_covariances
from icasep.bss.fullrank.hermitian import EPSILON, conjugate_transpose

LAG_COUNT = 1 << 13
MIN_COHERENCE = 0.05
DIFFUSE_SCALE = 0.5  # the other sources inflate the measured diffuse power


@dataclass(frozen=True)
class DirectPaths:
    delays: Array  # (sources, channels) in seconds, relative to the first channel
    gains: Array  # (sources, channels)
    diffuse_ratios: Array  # (sources,): reverberant power over direct power

    @classmethod
    def from_covariances(
        cls, covariances: Array, whitening: Array, frequencies_hz: Array
    ) -> DirectPaths:
        """Estimate by generalized cross-correlation, at evenly spaced `frequencies_hz`."""
        matrices, bin_count = dewhiten_covariances(covariances, whitening), len(frequencies_hz)
        powers = np.einsum("fkcc->fkc", matrices).real + EPSILON
        coherence = matrices[..., 0] / np.sqrt(powers * powers[..., :1])
        lags = np.fft.fftfreq(LAG_COUNT, frequencies_hz[1] - frequencies_hz[0])
        shift = np.exp(2j * np.pi * frequencies_hz[0] * lags)[:, None, None]
        correlations = (shift * np.fft.ifft(coherence, LAG_COUNT, axis=0)).real
        log_powers = np.log(powers / powers.mean(axis=2, keepdims=True))[bin_count // 2 :]
        peaks = correlations.max(axis=0)[:, 1:].mean(axis=1) * LAG_COUNT / bin_count
        diffuse_ratios = DIFFUSE_SCALE * (1 / np.clip(peaks, MIN_COHERENCE, 1 - MIN_COHERENCE) - 1)
        gains = np.exp(log_powers.mean(axis=0) / 2)
        return cls(lags[correlations.argmax(axis=0)], gains, diffuse_ratios)

    def compute_covariances(self, whitening: Array, frequencies_hz: Array) -> Array:
        """Return the whitened, packed covariances (bins, n * n, sources)."""
        steering = self.gains * np.exp(-2j * np.pi * frequencies_hz[:, None, None] * self.delays)
        direct = hermitian.compute_outer_products((whitening @ steering.mT).astype(np.complex64))
        diffuse = hermitian.pack(
            whitening[:, None] * self.gains[:, None] ** 2 @ conjugate_transpose(whitening)[:, None]
        )
        total = direct + self.diffuse_ratios * diffuse
        return hermitian.normalize_trace(total.astype(np.float32), 1e-3)
