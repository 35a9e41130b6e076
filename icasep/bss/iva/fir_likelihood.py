"""Maximum-likelihood estimation of long FIR unmixing filters, with a short-frame source model.

The narrowband approximation needs frames longer than the reverberation, in which sources overlap
and are nearly Gaussian. Here the outputs y = w * x are exact convolutions, so the frames of the
source model can be short enough for sources to be sparse. With v the local variance of y,

    cost(w) = sum_k mean_tf log v_k(t, f) - mean_f log det(W C W^H).

Each output may be any filtered version of its source, so the fit also dereverberates it, which
increases its sparsity. The mixing matrices restore the reverberation.
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Convergence
from icasep.dsp.fft import irfft, rfft
from icasep.dsp.fir import compute_frequency_response, compute_impulse_responses
from icasep.dsp.lbfgs import LBFGS
from icasep.dsp.smoothing import TRIANGULAR_KERNEL, apply_moving_average
from icasep.dsp.spatial import (
    compute_determinant,
    compute_power,
    compute_weighted_covariances,
    find_nearest_bins,
    invert_matrices,
    load_diagonal,
    solve_linear_systems,
)
from icasep.dsp.stft import compute_centered_stft
from icasep.dsp.subbands import SubbandFilter
from icasep.progress import report_step
from icasep.threads import ordered_map, run_concurrently

NONCAUSAL_FRACTION = 0.45  # of the taps
VARIANCE_FLOOR = 3e-3  # of an output's mean power in a bin; prevents fitting the noise in pauses
PRECONDITIONER_LOADING = 1e-5  # bounds the step in directions with little power
MAX_ITERATIONS = 30
# Decreases of the cost, in nats per source and iteration.
EARLY_STOP_TOLERANCE, CONVERGENCE_TOLERANCE = 2e-4, 0.04
PRECONDITIONER_UPDATE_ITERATIONS = (0, 3, 9)
CHUNK_VALUES = 1 << 20


class NegativeLogLikelihood:
    """The cost of (sources, channels, size) taps for a (channels, samples) `signal`.

    `covariance` has shape (size + 1, channels, channels): it is from an FFT of 2 * size. A gain per
    bin of `covariance` only adds a constant to the cost.
    """

    def __init__(self, signal: Array, covariance: Array, frame_size: int) -> None:
        self.size = size = len(covariance) - 1
        self.lead = int(NONCAUSAL_FRACTION * size)
        self._covariance, self._frame_size = covariance, frame_size
        self._subbands = SubbandFilter(signal, size, self.lead, frame_size)
        self._x = compute_centered_stft(signal, size)
        lags = np.arange(size) - self.lead
        relative_lags = np.where(lags < 0, -lags / self.lead, lags / (size - self.lead))
        self._taper = np.sin(np.pi / 2 * np.minimum(2 - 2 * relative_lags, 1)).astype(np.float32)
        self._weights: tuple[Array, ...] = ()  # per source, (frames, bands)
        self._inverse_hessians = np.zeros(0)  # (sources, channels, channels, bins)

    def __call__(self, taps: Array) -> tuple[float, Array]:
        """Return the cost in nats, and its gradient with respect to `taps`."""
        w = compute_frequency_response(taps, 2 * self.size)
        determinant_term, source_terms = run_concurrently(
            lambda: self._compute_log_determinant(w),
            lambda: list(ordered_map(self._compute_contrast, w)),
        )
        log_determinant, mixing = determinant_term
        contrasts, gradients, self._weights = zip(*source_terms, strict=True)
        gradient = irfft(np.array(gradients) - mixing, 2 * self.size)[..., : self.size]
        return sum(contrasts) - log_determinant, gradient * np.float32(np.sqrt(2 / self.size))

    def _compute_log_determinant(self, w: Array) -> tuple[float, Array]:
        """Return mean log det(W C W^H) and its gradient A^H, for (sources, channels, bins) `w`."""
        unmixing = w.transpose(2, 0, 1)
        if w.shape[0] == w.shape[1]:
            return 2 * _average_log_determinants(unmixing), invert_matrices(unmixing).conj().T
        unmixing = np.ascontiguousarray(unmixing)
        cross_covariance = unmixing @ self._covariance
        output_covariance = cross_covariance @ unmixing.conj().mT
        gradient = solve_linear_systems(output_covariance, cross_covariance)
        return _average_log_determinants(output_covariance), gradient.transpose(1, 2, 0)

    def _compute_contrast(self, row: Array) -> tuple[float, Array, Array]:
        """Return one output's mean log v, and its gradients by `row` and by each cell's power."""
        cells = self._subbands.apply_filters(row)
        variance = apply_moving_average(compute_power(cells), 1, TRIANGULAR_KERNEL)
        variance += VARIANCE_FLOOR * variance.mean(axis=0) + 1e-12
        contrast = float(np.log(variance).mean(axis=0).mean(dtype=float))
        weights = np.reciprocal(variance, out=variance)
        weights += VARIANCE_FLOOR * weights.mean(axis=0)
        weights = apply_moving_average(weights, 1, TRIANGULAR_KERNEL)  # it is its own adjoint
        cells *= weights
        gradient = self._subbands.apply_adjoint(cells) * np.float32(self.size / cells.size)
        return contrast, gradient, weights

    def update_preconditioner(self) -> None:
        """Approximate each row's Hessian by V_k = E[x x^H / v_k], in filter-length frames."""
        bin_count, channel_count, frame_count = self._x.shape
        hop = self.size // self._frame_size
        pooled = [_pool_frames(weights, hop, frame_count) for weights in self._weights]
        weights = np.array(pooled).transpose(2, 0, 1)
        nearest_bins = find_nearest_bins(bin_count, self._frame_size)
        chunk_size = max(1, CHUNK_VALUES // (len(self._weights) * channel_count * frame_count))

        def invert_chunk(start: int) -> Array:
            bins = slice(start, start + chunk_size)
            v = compute_weighted_covariances(self._x[bins], weights[nearest_bins[bins]])
            return invert_matrices(load_diagonal(v, PRECONDITIONER_LOADING)).transpose(1, 2, 3, 0)

        chunks = list(ordered_map(invert_chunk, range(0, bin_count, chunk_size)))
        self._inverse_hessians = np.ascontiguousarray(np.concatenate(chunks, axis=3))

    def precondition_gradient(self, gradient: Array) -> Array:
        """Multiply by the inverse Hessians. The taper damps the outer taps, which overfit most."""
        g = rfft(gradient * self._taper, self.size)
        direction = sum(g[:, c, None] * self._inverse_hessians[:, c] for c in range(g.shape[1]))
        return np.asarray(irfft(np.asarray(direction), self.size) * (self._taper / 2))


def _pool_frames(weights: Array, hop: int, frame_count: int) -> Array:
    """Average (short frames, bins) over `frame_count` long frames, `hop` short frames apart."""
    rising, falling = (
        np.sin(np.pi / 2 * np.arange(2 * hop, dtype=np.float32) / hop).reshape(2, -1) ** 4
    )

    def sum_under_window(rows: Array) -> Array:
        padded = np.pad(rows, ((hop, frame_count * hop), (0, 0)))[: (frame_count + 1) * hop]
        halves = padded.reshape(frame_count + 1, hop, -1)
        return np.asarray(rising @ halves[:-1] + falling @ halves[1:])

    window_sums = sum_under_window(np.ones_like(weights[:, :1])) + 1e-3
    return sum_under_window(weights) * (8 / 3) / window_sums  # a Hann window's power is 3 / 8


def _average_log_determinants(matrices: Array) -> float:
    return float(np.log(np.abs(compute_determinant(matrices)) + 1e-300).mean())


def maximize_likelihood(
    signal: Array,
    covariance: Array,
    initial: Array,
    frame_size: int,
    max_iterations: int = MAX_ITERATIONS,
) -> tuple[Array, Convergence]:
    """Extend short (bins, sources, channels) filters `initial` to the bins of `covariance`."""
    cost = NegativeLogLikelihood(signal, covariance, frame_size)
    size, lead = cost.size, cost.lead
    initial_taps, initial_lead = compute_impulse_responses(initial, lead)
    taps = np.pad(initial_taps, ((0, 0), (0, 0), (lead - initial_lead, size)))[..., :size]
    optimizer = LBFGS(cost, taps)
    convergence = run_lbfgs(optimizer, cost, len(taps), max_iterations)
    circular = np.roll(np.pad(optimizer.point, ((0, 0), (0, 0), (0, size))), -lead, axis=2)
    unmixing = compute_frequency_response(circular, 2 * size).transpose(2, 0, 1)
    return np.ascontiguousarray(unmixing), convergence


def run_lbfgs(
    optimizer: LBFGS,
    cost: NegativeLogLikelihood,
    source_count: int,
    max_iterations: int = MAX_ITERATIONS,
) -> Convergence:
    """Step until the cost stops decreasing. Ending on a failed line search is not convergence."""
    decreases: list[float] = []  # nats per source, of the line searches that did not fail
    failed = False
    for iteration in range(max_iterations):
        if iteration in PRECONDITIONER_UPDATE_ITERATIONS:
            cost.update_preconditioner()
        decrease = optimizer.step(cost.precondition_gradient)
        report_step()
        if decrease is None and failed:  # even with the history cleared
            break
        failed = decrease is None
        if decrease is not None:
            decreases.append(decrease / source_count)
            if len(decreases) >= 2 and sum(decreases[-2:]) <= 2 * EARLY_STOP_TOLERANCE:
                break
    return Convergence(not failed and decreases[-1] < CONVERGENCE_TOLERANCE, tuple(decreases))
