"""The default convolutive method: IVA with a short window, then a long one, then FIR filters.

Long filters cancel more reverberation, but overfit a band that holds only a few notes, so they are
blended with the short-window filters. The low band, where sources have most of their energy and
the least spatial diversity, is then fitted further from its aligned filters.
"""

from dataclasses import replace

from icasep.arrays import Array
from icasep.bss.interface import Excerpts, Fit
from icasep.bss.iva.band import FINE_GRID_RIDGE, BandLimitedSignal
from icasep.bss.iva.blending import blend_filters, project_to_references
from icasep.bss.iva.fir_likelihood import maximize_likelihood
from icasep.bss.iva.iva import fit_first_stage, fit_iva_warm_start
from icasep.bss.iva.peaks import attenuate_peaks, reassign_peaks
from icasep.dsp.permutation_alignment import (
    align_blocks_by_onsets,
    align_by_harmonics,
    apply_permutations,
)
from icasep.dsp.spatial import (
    Spectra,
    estimate_mixing,
    find_loudest_channels,
    find_nearest_bins,
    interpolate_bins,
)
from icasep.dsp.subbands import SubbandFilter
from icasep.settings import Settings

FILTER_SECONDS, FIRST_WINDOW_SECONDS, FRAME_SECONDS = 1.0, 0.128, 0.064
MAX_LONG_FILTER_FREQUENCY_HZ = 8000  # reverberation above it is shorter than IVA's window
LOW_BAND_HZ = 1000
LOW_BAND_PASSBAND_FRACTION = 0.9  # a real filter has no free phase near its Nyquist frequency
WIDEBAND_ITERATIONS = 14  # further ones gain mostly in the low band, which is cheaper to fit alone
MIN_DISJOINT_FRAMES = 200  # for permutation alignment; with fewer, frames overlap by half
SHORT_FILTER_MARGIN = 1.2  # the ratio of spectral overlaps at which short filters have half weight


def fit(excerpts: Excerpts, settings: Settings, initial: Array | None) -> Fit:
    band = BandLimitedSignal.from_excerpts(excerpts, settings.window, FILTER_SECONDS)
    covariance = Spectra.from_signal(band.signal, 2 * band.size).covariance
    bin_spacing_hz = band.bin_spacing_hz / 2
    # The filters are fitted to the flattened signal, and compared on the original one.
    flattened = replace(band, signal=attenuate_peaks(band.signal, covariance, bin_spacing_hz))
    source_count = settings.sources or excerpts.channel_count
    first_stage, second_stage = _fit_iva_stages(flattened, source_count, initial)
    unmixing = interpolate_bins(second_stage, 2 * band.size)
    wideband = band.limit_bandwidth(MAX_LONG_FILTER_FREQUENCY_HZ)
    flattened = flattened.limit_bandwidth(MAX_LONG_FILTER_FREQUENCY_HZ)
    bins, frame_size = slice(wideband.size + 1), _get_frame_size(wideband)
    initial_filters = second_stage[: wideband.size // 4 + 1]
    filters, convergence = maximize_likelihood(
        flattened.signal, covariance[bins], initial_filters, frame_size, WIDEBAND_ITERATIONS
    )
    mixing = estimate_mixing(filters, covariance[bins], FINE_GRID_RIDGE)
    references = find_loudest_channels(filters, mixing, covariance[bins])
    subbands = _build_subband_filter(wideband)
    short_filters = interpolate_bins(first_stage, 2 * band.size)[bins]
    filters = blend_filters(
        subbands, covariance[bins], references, filters, short_filters, SHORT_FILTER_MARGIN
    )
    filters = _align_outputs(subbands, covariance[bins], references, filters, bin_spacing_hz)
    filters = _refine_low_band(wideband, flattened, covariance[bins], references, filters)
    unmixing[bins] = filters
    mixing = estimate_mixing(unmixing, covariance, FINE_GRID_RIDGE)
    unmixing[bins], mixing[bins] = reassign_peaks(
        wideband.signal, covariance[bins], filters, mixing[bins], bin_spacing_hz, frame_size
    )
    return band.build_full_band_fit(unmixing, mixing, covariance, convergence)


def _fit_iva_stages(
    band: BandLimitedSignal, source_count: int, initial: Array | None
) -> tuple[Array, Array]:
    """Fit a short window, which has enough frames to align permutations, and then a long one."""
    size = min(band.get_window_size(FIRST_WINDOW_SECONDS), band.size // 4)
    hop = size if band.signal.shape[1] > MIN_DISJOINT_FRAMES * size else size // 2
    unmixing = fit_first_stage(
        band, Spectra.from_signal(band.signal, size, hop), source_count, initial
    )
    size = band.size // 2
    return unmixing, fit_iva_warm_start(
        Spectra.from_signal(band.signal, size),
        interpolate_bins(unmixing, size),
        2 * band.bin_spacing_hz,
    )


def _get_frame_size(band: BandLimitedSignal) -> int:
    """Return the frame of the source model, in samples of `band`."""
    return min(band.get_window_size(FRAME_SECONDS), band.size // 4)


def _build_subband_filter(band: BandLimitedSignal) -> SubbandFilter:
    """Analyze at twice the frequency resolution of the source model, which resolves partials."""
    return SubbandFilter(band.signal, band.size, band.size // 2, 2 * _get_frame_size(band))


def _align_outputs(
    subbands: SubbandFilter,
    covariance: Array,
    references: Array,
    unmixing: Array,
    bin_spacing_hz: float,
) -> Array:
    """Align ranges of bins, and then sustained notes, which correlate with no neighboring bin."""
    powers = (
        subbands.compute_magnitudes(project_to_references(unmixing, covariance, references)) ** 2
    )
    bins_per_band = (len(unmixing) - 1) / (len(powers) - 1)
    permutations = align_blocks_by_onsets(powers)
    powers = apply_permutations(powers, permutations)
    permutations = apply_permutations(
        permutations, align_by_harmonics(powers, bin_spacing_hz * bins_per_band)
    )
    nearest_bins = find_nearest_bins(len(unmixing), 2 * len(powers) - 2)
    return apply_permutations(unmixing, permutations[nearest_bins])


def _refine_low_band(
    band: BandLimitedSignal,
    flattened: BandLimitedSignal,
    covariance: Array,
    references: Array,
    unmixing: Array,
) -> Array:
    """Continue the fit of (bins, sources, channels) `unmixing` below `LOW_BAND_HZ`.

    Gradient descent cannot leave a local minimum in which a few bins are permuted or nearly
    singular. So it restarts from the aligned filters, projected back and truncated to a quarter.
    """
    low_band = band.limit_bandwidth(LOW_BAND_HZ)
    size = low_band.size
    filters, covariance = unmixing[: size + 1], covariance[: size + 1]
    refined, _ = maximize_likelihood(
        flattened.limit_bandwidth(LOW_BAND_HZ).signal,
        covariance,
        interpolate_bins(project_to_references(filters, covariance, references), size // 2),
        _get_frame_size(low_band),
    )
    refined = blend_filters(
        _build_subband_filter(low_band), covariance, references, refined, filters
    )
    passband = slice(int(LOW_BAND_PASSBAND_FRACTION * size))
    unmixing = unmixing.copy()
    unmixing[passband] = refined[passband]
    return unmixing
