"""The model's parameters in frequency bands, which are processed independently."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import angular, hermitian
from icasep.bss.fullrank.cells import average_patches
from icasep.bss.fullrank.model import SpatialModel
from icasep.dsp.smoothing import TRIANGULAR_KERNEL, apply_moving_average

BAND_BINS = 324  # fits the CPU cache, and is a multiple of every group size
# Adjacent bins that share a variance, by band. Above the first band a frame no longer resolves
# speech harmonics, and a single bin is often assigned to the wrong source.
GROUP_SIZES = 1, 3, 9
COARSE_BIN_KERNEL = 1, 1, 1, 1, 1


@dataclass(frozen=True)
class Band:
    """The packed covariances of a range of bins."""

    covariances: Array  # (bins, n * n, sources)
    noise: Array  # (bins, n * n, 1)
    group_size: int = 1  # adjacent bins that share their variances
    has_coarse_frames: bool = False  # frames are too far apart to share their statistics

    @classmethod
    def from_model(
        cls, model: SpatialModel, bins: slice, group_size: int = 1, has_coarse_frames: bool = False
    ) -> Band:
        covariances = np.ascontiguousarray(model.covariances[bins])
        return cls(covariances, model.noise[bins], group_size, has_coarse_frames)

    @cached_property
    def precisions(self) -> Array:
        return angular.compute_precisions(self.covariances)

    def compute_likelihoods(self, outers: Array) -> Array:
        """Return the cACG likelihoods: (bins, n * n, frames) -> (bins, sources, frames)."""
        size = hermitian.get_order(outers)
        # Dividing by the trace here costs less than normalizing `outers`. Zero is isotropic.
        traces = size * (hermitian.compute_mean_eigenvalue(outers) + hermitian.EPSILON)
        ratios = hermitian.multiply_to_planes(self.precisions, outers)
        ratios += size * hermitian.EPSILON
        np.divide(traces, ratios, out=ratios)
        likelihoods: Array = ratios * ratios
        for _ in range(size - 2):
            likelihoods *= ratios
        return likelihoods

    def select_sources(self, sources: Array) -> Band:
        """Keep the sources with these ascending indices."""
        if len(sources) == self.covariances.shape[2]:
            return self
        return replace(self, covariances=self.covariances.take(sources, axis=2))

    def pool_groups(self, values: Array) -> Array:
        """Average within each group: (bins, ...) -> (groups, ...)."""
        if self.group_size == 1:
            return values
        total: Array = values[:: self.group_size] + values[1 :: self.group_size]
        for offset in range(2, self.group_size):
            total += values[offset :: self.group_size]
        total *= 1 / self.group_size
        return total

    def expand_groups(self, values: Array) -> Array:
        """Repeat each group's value: (groups, rows, count) -> (bins, rows, count)."""
        if self.group_size == 1:
            return values
        return np.repeat(values.swapaxes(0, 1), self.group_size, axis=1).swapaxes(0, 1)

    def average_statistics(self, values: Array) -> Array:
        """Average (groups, rows, frames) over the adjacent cells that share their statistics."""
        if self.has_coarse_frames:
            return apply_moving_average(values, 0, COARSE_BIN_KERNEL)
        return average_patches(values)

    def smooth_variances(self, variances: Array) -> Array:
        if not self.has_coarse_frames:
            return average_patches(variances)
        # A mean of amplitudes spreads less of a loud cell to its neighbors than a mean of powers.
        amplitudes = apply_moving_average(np.sqrt(variances), 0)
        amplitudes = apply_moving_average(amplitudes, -1, TRIANGULAR_KERNEL)
        return np.asarray(np.square(amplitudes, out=amplitudes))


def invert_whitening(whitening: Array) -> Array:
    """Return the pseudoinverse (bins, channels, n) in double precision. An SVD is much slower."""
    whitening = whitening.astype(complex)
    gram = whitening @ hermitian.conjugate_transpose(whitening)
    rows = range(gram.shape[1])
    gram[:, rows, rows] = gram[:, rows, rows] * (1 + 1e-12) + 1e-100
    return hermitian.conjugate_transpose(np.linalg.solve(gram, whitening))


def dewhiten_covariances(covariances: Array, whitening: Array) -> Array:
    """Packed and whitened (bins, n * n, classes) -> (bins, classes, channels, channels)."""
    dewhitening = invert_whitening(whitening)[:, None]
    return np.asarray(
        dewhitening @ hermitian.unpack(covariances) @ hermitian.conjugate_transpose(dewhitening)
    )


def compute_channel_gains(covariances: Array, whitening: Array) -> Array:
    """Return the diagonals (bins, classes, channels) of the dewhitened `covariances`."""
    dewhitening = invert_whitening(whitening)[:, None]
    rows = dewhitening @ hermitian.unpack(covariances)
    return np.asarray((rows * dewhitening.conj()).sum(axis=3).real)


def get_band_layout(bin_count: int) -> list[tuple[slice, int]]:
    """Return each band's bins and group size. An incomplete last group is a band of its own."""
    layout = []
    for index, start in enumerate(range(0, bin_count, BAND_BINS)):
        group_size = GROUP_SIZES[min(index, len(GROUP_SIZES) - 1)]
        stop = min(start + BAND_BINS, bin_count)
        split = stop - (stop - start) % group_size
        layout += [(slice(start, split), group_size), (slice(split, stop), stop - split)]
    return [(bins, group_size) for bins, group_size in layout if bins.stop > bins.start]
