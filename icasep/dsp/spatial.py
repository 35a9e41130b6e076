"""Linear algebra on one matrix per frequency bin, for frequency-domain source separation.

STFTs are (bins, channels, frames), unmixing matrices W are (bins, sources, channels), mixing
matrices A are (bins, channels, sources), and spatial covariances C are (bins, channels, channels).
"""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.dsp.fir import compute_frequency_response, compute_impulse_responses
from icasep.dsp.reference_channel import select_reference_channels
from icasep.dsp.smoothing import TRIANGULAR_KERNEL, apply_moving_average
from icasep.dsp.stft import compute_centered_stft
from icasep.threads import ordered_map

DIAGONAL_LOADING = 1e-6  # relative to the trace: the resolution of float32
CHUNK_VALUES = 1 << 21
COFACTOR_SIZES = (2, 3)  # at these sizes LAPACK's overhead per matrix far exceeds the arithmetic


def compute_power(values: Array) -> Array:
    magnitudes = np.abs(values)
    return np.asarray(np.square(magnitudes, out=magnitudes))


def find_nearest_bins(bin_count: int, frame_size: int) -> Array:
    """Map each of `bin_count` bins to the nearest bin of an FFT of `frame_size`."""
    return np.rint(np.linspace(0, frame_size // 2, bin_count)).astype(int)


def compute_spectral_overlap(magnitudes: Array) -> Array:
    """Return sum_t sum_{i < j} |y_i| |y_j| of (bins, sources, frames), smoothed over the bins."""
    products = np.triu(magnitudes @ magnitudes.mT, 1).sum(axis=(1, 2))
    return apply_moving_average(products, 0, TRIANGULAR_KERNEL)


def load_diagonal(covariances: Array, loading: float = DIAGONAL_LOADING) -> Array:
    """Return V + `loading` tr(V) I for (..., n, n) covariances V, which is invertible."""
    floor = loading * np.einsum("...ii->...", covariances).real + 1e-12
    identity = np.eye(covariances.shape[-1], dtype=np.float32)
    return np.asarray(covariances + floor[..., None, None] * identity)


def compute_determinant(matrices: Array) -> Array:
    """Return the complex128 determinants of (..., n, n) `matrices`."""
    if matrices.shape[-1] not in COFACTOR_SIZES:
        return np.asarray(np.linalg.det(matrices.astype(np.complex128)))
    m = _move_matrix_axes_first(matrices)
    return np.asarray(sum(m[0, j] * _compute_cofactor(m, 0, j) for j in range(len(m))))


def invert_matrices(matrices: Array) -> Array:
    if matrices.shape[-1] not in COFACTOR_SIZES:
        return np.asarray(np.linalg.inv(matrices))
    m, inverses = _move_matrix_axes_first(matrices), np.empty_like(matrices)
    cofactors = {(i, j): _compute_cofactor(m, i, j) for i, j in np.ndindex(m.shape[:2])}
    scale = 1 / (sum(m[0, j] * cofactors[0, j] for j in range(len(m))) + 1e-60)
    for (i, j), cofactor in cofactors.items():
        inverses[..., j, i] = cofactor * scale
    return inverses


def _move_matrix_axes_first(matrices: Array) -> Array:
    """Return complex128 (rows, columns, ...), in which each matrix entry is a contiguous array."""
    return np.ascontiguousarray(np.moveaxis(matrices, (-2, -1), (0, 1)), np.complex128)


def _compute_cofactor(m: Array, i: int, j: int) -> Array:
    if len(m) == 2:
        return np.asarray(m[1 - i, 1 - j] if i == j else -m[1 - i, 1 - j])
    return np.asarray(m[i - 2, j - 2] * m[i - 1, j - 1] - m[i - 2, j - 1] * m[i - 1, j - 2])


def solve_linear_systems(matrices: Array, right_hand_sides: Array) -> Array:
    if matrices.shape[-1] not in COFACTOR_SIZES:
        return np.asarray(np.linalg.solve(matrices, right_hand_sides))
    return np.asarray(invert_matrices(matrices) @ right_hand_sides)


def compute_spatial_covariance(x: Array) -> Array:
    """Return C = E[x x^H] of the STFT `x`, with diagonal loading."""
    return load_diagonal(np.vecdot(x[:, None], x[:, :, None]) / x.shape[2])


def compute_weighted_covariances(x: Array, weights: Array) -> Array:
    """Return V_k = E[weights_k x x^H] as (bins, sources, channels, channels).

    `weights` has shape (bins or 1, sources, frames).
    """
    bin_count, channel_count, frame_count = x.shape
    weights = (weights / frame_count).astype(np.complex64)  # one cast, instead of one per row
    v = np.empty((bin_count, weights.shape[1], channel_count, channel_count), np.complex64)
    for row in range(channel_count):
        upper = np.vecdot(x[:, None, row:], (x[:, None, row] * weights)[:, :, None])
        v[:, :, row:, row], v[:, :, row, row:] = upper.conj(), upper
    return v


def estimate_mixing(unmixing: Array, covariance: Array, ridge: float = DIAGONAL_LOADING) -> Array:
    """Return the least-squares mixing A = C W^H (W C W^H)^-1, which is W^-1 for a square W.

    `ridge` keeps two nearly collinear outputs from getting large images that cancel each other.
    """
    cross_covariance = covariance @ unmixing.conj().mT
    identity = np.eye(unmixing.shape[1], dtype=np.float32)
    shrinkage = 1 - ridge * (1 - identity)
    output_covariance = unmixing @ cross_covariance * shrinkage + identity * 1e-20
    return np.asarray(cross_covariance @ invert_matrices(output_covariance))


def find_loudest_channels(unmixing: Array, mixing: Array, covariance: Array) -> Array:
    """Return (sources,) indices of the channel in which each source's image has most power."""
    output_power = np.vecdot(unmixing, unmixing @ covariance).real
    return select_reference_channels(np.einsum("fcs,fs->sc", compute_power(mixing), output_power))


def project_back(unmixing: Array, mixing: Array, references: Array) -> Array:
    """Scale each row of W to give the source's image at its reference channel.

    This is projection back (Murata, Ikeda and Ziehe 2001), which resolves the scale ambiguity.
    """
    return np.asarray(unmixing * mixing[:, references, np.arange(len(references)), None])


def project_back_to_loudest(
    unmixing: Array, covariance: Array, ridge: float = DIAGONAL_LOADING
) -> Array:
    """Project each source back to the channel in which it is loudest."""
    mixing = estimate_mixing(unmixing, covariance, ridge)
    return project_back(unmixing, mixing, find_loudest_channels(unmixing, mixing, covariance))


def interpolate_bins(unmixing: Array, size: int) -> Array:
    """Return the same filters on the bins of an FFT of `size`. Project them back first."""
    taps, lead = compute_impulse_responses(unmixing, size // 2)
    taps = taps[..., : lead + size // 2]
    circular = np.roll(np.pad(taps, ((0, 0), (0, 0), (0, size - taps.shape[2]))), -lead, axis=2)
    return np.ascontiguousarray(compute_frequency_response(circular, size).transpose(2, 0, 1))


@dataclass(frozen=True)
class Spectra:
    """A multichannel STFT and its spatial covariance."""

    x: Array  # (bins, channels, frames)
    covariance: Array  # (bins, channels, channels)

    @classmethod
    def from_signal(cls, signal: Array, size: int, hop: int | None = None) -> Spectra:
        x = compute_centered_stft(signal, size, hop)
        return cls(x, compute_spatial_covariance(x))

    def initialize_unmixing(self, source_count: int) -> Array:
        """Return the identity, or each bin's principal components if overdetermined."""
        bin_count, channel_count, _ = self.x.shape
        if source_count == channel_count:
            return np.tile(np.eye(channel_count, dtype=np.complex64), (bin_count, 1, 1))
        eigenvectors = np.linalg.eigh(self.covariance)[1]
        return np.asarray(eigenvectors[..., : -source_count - 1 : -1].conj().mT)

    def compute_output_powers(self, unmixing: Array) -> Array:
        """Return |W x|^2 as (bins, sources, frames), normalized to a mean of 1 over the frames."""
        y = unmixing @ self.x
        powers = compute_power(y)
        powers *= y.shape[2] / (np.vecdot(y, y).real[..., None] + 1e-20)
        return powers

    def update_unmixing(self, unmixing: Array, weights: Array) -> Array:
        """Run one sweep of iterative projection (Ono 2011).

        `weights` are the inverse source variances, (bins or 1, sources, frames).
        """
        chunk_count = 2 * -(-self.x.size // CHUNK_VALUES)  # even, to balance two cores
        chunk_size = -(-len(self.x) // chunk_count)

        def update_chunk(start: int) -> Array:
            bins = slice(start, start + chunk_size)
            chunk_weights = weights[bins] if len(weights) > 1 else weights
            v = load_diagonal(compute_weighted_covariances(self.x[bins], chunk_weights))
            return _update_rows(unmixing[bins], v, self.covariance[bins])

        return np.concatenate(list(ordered_map(update_chunk, range(0, len(self.x), chunk_size))))


def _update_rows(unmixing: Array, weighted_covariances: Array, covariance: Array) -> Array:
    """For each source in turn, set w_k = V_k^-1 a_k and scale it to w_k^H V_k w_k = 1.

    With more channels than sources, the residual is stationary Gaussian noise, as in OverIVA.
    """
    w, a = np.empty_like(unmixing), estimate_mixing(unmixing, covariance)
    for k in range(w.shape[1]):
        steering_vector = a[:, :, k, None].copy()
        row = solve_linear_systems(weighted_covariances[:, k], steering_vector).conj().mT
        responses = row @ a
        gain = np.abs(responses[:, :, k, None]) + 1e-30
        w[:, k] = (row / np.sqrt(gain))[:, 0]
        a -= steering_vector * (responses / gain)  # Sherman-Morrison update of the inverse
    return w
