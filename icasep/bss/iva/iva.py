"""Independent vector analysis (IVA) by iterative projection, at one window size.

`powers` and weights are (bins, sources, frames). Unmixing matrices are (bins, sources, channels).
"""

from collections.abc import Callable

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Excerpts, Fit, iterate_until_converged
from icasep.bss.iva.band import FINE_GRID_RIDGE, BandLimitedSignal
from icasep.dsp.permutation_alignment import align_permutations, apply_permutations
from icasep.dsp.smoothing import TRIANGULAR_KERNEL, apply_moving_average
from icasep.dsp.spatial import Spectra, estimate_mixing, interpolate_bins, project_back_to_loudest
from icasep.progress import report_step
from icasep.settings import Settings

VARIANCE_FLOOR = 1e-3  # of an output's mean power; bounds the weight of a silent frame
# A variance shared by a wide band keeps its bins aligned. A narrow band fits more precisely.
WIDE_BAND_HZ, NARROW_BAND_HZ = 125.0, 31.0
COLD_START_SWEEPS, WARM_START_SWEEPS = 10, 3  # half as many lose 1 dB
DEFAULT_WINDOW_SECONDS, MAX_SWEEPS, TOLERANCE = 0.5, 90, 0.002  # for `fit_single_window`


def compute_broadband_weights(powers: Array) -> Array:
    """Return (1, sources, frames) inverse variances, shared by all bins."""
    return np.asarray(1 / (powers.mean(axis=0, keepdims=True) + VARIANCE_FLOOR))


def compute_subband_weights(powers: Array, width: int) -> Array:
    """Return inverse variances that are shared by bands of `width` bins, and smoothed."""
    bin_count = len(powers)
    width = min(max(width, 1), bin_count)
    bands = powers[: bin_count // width * width].reshape(-1, width, *powers.shape[1:]).mean(axis=1)
    weights = 1 / (apply_moving_average(bands, 0, TRIANGULAR_KERNEL) + VARIANCE_FLOOR)
    return np.asarray(weights[np.minimum(np.arange(bin_count) // width, len(bands) - 1)])


def run_iterative_projection(
    spectra: Spectra, unmixing: Array, sweep_count: int, width: float | None = None
) -> Array:
    """Update `unmixing`, with one variance per `width` bins, or by default one for all bins."""
    for _ in range(sweep_count):
        powers = spectra.compute_output_powers(unmixing)
        if width is None:
            weights = compute_broadband_weights(powers)
        else:
            weights = compute_subband_weights(powers, round(width))
        unmixing = spectra.update_unmixing(unmixing, weights)
        report_step()
    return unmixing


def _align_unmixing(spectra: Spectra, unmixing: Array) -> Array:
    return apply_permutations(unmixing, align_permutations(spectra.compute_output_powers(unmixing)))


def _refine_in_narrow_bands(spectra: Spectra, unmixing: Array, bin_spacing_hz: float) -> Array:
    """Align permutations, fit narrowband variances, align again, and project back."""
    width = NARROW_BAND_HZ / bin_spacing_hz
    unmixing = _align_unmixing(spectra, unmixing)
    unmixing = run_iterative_projection(spectra, unmixing, WARM_START_SWEEPS, width)
    return project_back_to_loudest(_align_unmixing(spectra, unmixing), spectra.covariance)


def fit_iva_cold_start(spectra: Spectra, source_count: int, bin_spacing_hz: float) -> Array:
    initial = spectra.initialize_unmixing(source_count)
    unmixing = run_iterative_projection(spectra, initial, COLD_START_SWEEPS)
    return _refine_in_narrow_bands(spectra, unmixing, bin_spacing_hz)


def fit_iva_warm_start(spectra: Spectra, initial: Array, bin_spacing_hz: float) -> Array:
    width = WIDE_BAND_HZ / bin_spacing_hz
    unmixing = run_iterative_projection(spectra, initial, WARM_START_SWEEPS, width)
    return _refine_in_narrow_bands(spectra, unmixing, bin_spacing_hz)


def fit_first_stage(
    band: BandLimitedSignal, spectra: Spectra, source_count: int, initial: Array | None
) -> Array:
    """Fit IVA to `spectra` of `band`. Any `initial` unmixing is at the recording's sample rate."""
    size = 2 * (len(spectra.x) - 1)
    bin_spacing_hz = band.bin_spacing_hz * band.size / size
    if initial is None:
        return fit_iva_cold_start(spectra, source_count, bin_spacing_hz)
    initial = interpolate_bins(initial, size * band.full_size // band.size)[: len(spectra.x)]
    return fit_iva_warm_start(spectra, initial, bin_spacing_hz)


def fit_single_window(
    excerpts: Excerpts,
    settings: Settings,
    initial: Array | None,
    compute_weights: Callable[[Array], Array],
) -> Fit:
    """Iterate until convergence. `compute_weights` maps output powers to inverse variances."""
    band = BandLimitedSignal.from_excerpts(excerpts, settings.window, DEFAULT_WINDOW_SECONDS)
    spectra = Spectra.from_signal(band.signal, band.size)
    # A source model cannot correct a block permutation, so it starts from aligned bins.
    unmixing = fit_first_stage(band, spectra, settings.sources or excerpts.channel_count, initial)
    powers = spectra.compute_output_powers(unmixing)

    def run_sweep() -> float:
        nonlocal unmixing, powers
        previous_powers = powers
        unmixing = spectra.update_unmixing(unmixing, compute_weights(powers))
        powers = spectra.compute_output_powers(unmixing)
        return float(np.abs(powers - previous_powers).mean())

    convergence = iterate_until_converged(run_sweep, TOLERANCE, MAX_SWEEPS)
    # The mixing filters are longer than the window, so they are estimated on a finer grid.
    unmixing = interpolate_bins(
        project_back_to_loudest(unmixing, spectra.covariance), 2 * band.size
    )
    covariance = Spectra.from_signal(band.signal, 2 * band.size).covariance
    mixing = estimate_mixing(unmixing, covariance, FINE_GRID_RIDGE)
    return band.build_full_band_fit(unmixing, mixing, covariance, convergence)
