"""The multichannel Wiener filter of one frequency band, in the STFT domain."""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import hermitian
from icasep.bss.fullrank.adaptation import adapt_covariances
from icasep.bss.fullrank.bands import Band, compute_channel_gains, invert_whitening
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.bss.fullrank.model import OPEN_GATE, SpatialModel
from icasep.bss.fullrank.variances import (
    NOISE_MARGIN,
    initialize_source_variances,
    solve_mixture_covariance,
    update_source_variances,
)

# Variance updates. When speakers take turns, more would give silent speakers some of the power.
TURN_TAKING_ITERATIONS, DENSE_OVERLAP_ITERATIONS = 2, 8
# Close microphones on instruments have little of their error above the first band.
UPPER_TRACK_BAND_ITERATIONS = 2
# When speakers take turns, the covariances of the bands that start below this frequency are adapted
# to each block that is long enough. Higher bands gained under 0.1 dB.
MAX_ADAPTED_FREQUENCY_HZ, MIN_ADAPTED_FRAMES = 3000, 12
MAX_ESTIMATED_GROUP_SIZE = 3  # a larger group's variances are estimated from a subset of its bins
# A mask uses the variances of every MASK_BIN_STRIDE-th bin, pooled in groups of MASK_GROUP_SIZE.
MASK_BIN_STRIDE, MASK_GROUP_SIZE = 9, 3
# A floor on a speaker's variance, relative to the noise. The noise between words then passes evenly
# and not as isolated cells, which sound tonal. It is lower where that noise would cost SDR.
FLOOR_PER_SNR, MIN_FLOOR, MAX_FLOOR = 0.002, 0.03, 0.25


@dataclass(frozen=True)
class BlockRequest:
    """The rows to render from one block. Each is the sum of some images at one channel."""

    sources: Array  # (active,): the sources that sound in the block
    priors: Array  # (active, frames)
    gates: Array  # (active, frames)
    channels: Array  # (rows,)
    routing: Array  # float32 (rows, active): 1 for each source in a row
    own_frames: slice  # the frames that no adjacent block renders


def whiten_bins(model: SpatialModel, spectra: Array, bins: slice) -> Array:
    """(all bins, channels, frames) -> (`bins`, n, frames)"""
    return hermitian.multiply_to_planes(model.whitening[bins], np.ascontiguousarray(spectra[bins]))


class BandFilter:
    """Applies v R S^-1 to each cell of `bins`, with variances that are estimated from the block."""

    def __init__(self, model: SpatialModel, bins: slice, group_size: int) -> None:
        self._model, self._bins = model, bins
        self._iterations = TURN_TAKING_ITERATIONS if model.takes_turns else DENSE_OVERLAP_ITERATIONS
        if model.gate < OPEN_GATE and bins.start:
            self._iterations = UPPER_TRACK_BAND_ITERATIONS
        is_divisible = model.takes_turns or model.gate < OPEN_GATE
        is_divisible &= group_size % MAX_ESTIMATED_GROUP_SIZE == 0
        self._stride = group_size // MAX_ESTIMATED_GROUP_SIZE if is_divisible else 1
        self._band = Band.from_model(model, bins, group_size, model.takes_turns)
        self._floors = _compute_variance_floors(model, self._band, bins)
        self._dewhitening = invert_whitening(model.whitening[bins]).astype(np.complex64)
        self._matrices = hermitian.unpack(self._band.covariances).astype(np.complex64)
        max_adapted_bin = MAX_ADAPTED_FREQUENCY_HZ * model.frame_seconds
        self._is_adapted = model.takes_turns and self._stride == 1 and bins.start < max_adapted_bin
        channel_weights = model.energies / (model.energies.mean(axis=1, keepdims=True) + EPSILON)
        self._channel_weights = channel_weights.T.astype(np.float32)  # (channels, sources)

    def apply(self, spectra: Array, request: BlockRequest, output: Array) -> None:
        """Filter (all bins, channels, frames) into this band of `output` (rows, frames, bins)."""
        spectra = np.ascontiguousarray(spectra[self._bins])
        whitened = hermitian.multiply_to_planes(self._model.whitening[self._bins], spectra)
        band = self._band.select_sources(request.sources)
        variances = self._estimate_variances(band, whitened, request)
        floor = ((request.priors * request.gates)[:, None] * self._floors).swapaxes(0, 1)
        matrices, own = self._matrices[:, request.sources], request.own_frames
        if self._is_adapted and own.stop - own.start >= MIN_ADAPTED_FRAMES:
            # Shared frames keep the fitted covariances, so blocks join without a discontinuity.
            shared = np.r_[: own.start, own.stop : spectra.shape[2]]
            cells = (each.take(shared, axis=2) for each in (spectra, whitened, variances + floor))
            shared_images = self._compute_images(band, matrices, request, *cells)
            band, variances = adapt_covariances(band, whitened, variances, request.gates)
            matrices = hermitian.unpack(band.covariances).astype(np.complex64)
            images = self._compute_images(
                band, matrices, request, spectra, whitened, variances + floor
            )
            images[..., shared] = shared_images
        else:
            images = self._compute_images(
                band, matrices, request, spectra, whitened, variances + floor
            )
        output[..., self._bins] = images.transpose(1, 2, 0)

    def _estimate_variances(self, band: Band, whitened: Array, request: BlockRequest) -> Array:
        if self._stride > 1:
            subset = slice(self._stride // 2, None, self._stride)
            band = Band(
                band.covariances[subset], band.noise[subset], MAX_ESTIMATED_GROUP_SIZE, True
            )
            whitened = whitened[subset].copy("K")
        takes_turns, gates = self._model.takes_turns, request.gates
        variances = initialize_source_variances(band, whitened, request.priors, gates, takes_turns)
        for _ in range(self._iterations):
            variances = update_source_variances(band, whitened, variances, gates)
        return variances

    def _compute_images(
        self,
        band: Band,
        matrices: Array,
        request: BlockRequest,
        spectra: Array,
        whitened: Array,
        variances: Array,
    ) -> Array:
        """Return (bins, rows, frames). `matrices` are the unpacked covariances of `band`."""
        solution = solve_mixture_covariance(band, whitened, variances)[1]
        variances = band.expand_groups(variances)
        bin_count, size, frame_count = whitened.shape
        # Each row is linear in the products of a variance and an element of S^-1 x.
        products = np.empty((variances.shape[1], size, bin_count, frame_count), np.complex64)
        complex_variances = variances.swapaxes(0, 1).astype(np.complex64)
        np.multiply(complex_variances[:, None], solution.swapaxes(0, 1), out=products)
        weights = self._dewhitening[:, request.channels] @ matrices.swapaxes(1, 2).reshape(
            bin_count, size, -1
        )
        weights *= np.repeat(request.routing, size, axis=1)
        images = hermitian.multiply_to_planes(
            weights, products.reshape(-1, bin_count, frame_count).swapaxes(0, 1)
        )
        if size < spectra.shape[1]:
            # The subspace that the whitening dropped is divided by each source's channel power.
            remainder = spectra - self._dewhitening @ whitened
            gains = self._channel_weights[:, request.sources]
            remainder *= 1 / (gains @ variances + hermitian.compute_mean_eigenvalue(band.noise))
            shares = (gains[request.channels] * request.routing) @ variances
            images += remainder[:, request.channels] * shares
        return images


def _compute_variance_floors(model: SpatialModel, band: Band, bins: slice) -> Array:
    """Return (groups, 1). The SNR is that of white noise with the bin's power."""
    noise = compute_channel_gains(band.noise, model.whitening[bins]).sum(axis=2)
    snr = model.energies.sum() / (2 * noise + EPSILON)  # the window halves the power of a bin
    ratios = np.clip(FLOOR_PER_SNR * snr, MIN_FLOOR, MAX_FLOOR) * model.takes_turns
    floors = ratios * hermitian.compute_mean_eigenvalue(band.noise)[:, 0]
    return band.pool_groups(floors.astype(np.float32))


class MaskFilter:
    """Masks each channel from `first_bin` up. Bins beyond the model use the frame priors."""

    def __init__(self, model: SpatialModel, first_bin: int, bin_count: int) -> None:
        stop = bin_count - (bin_count - first_bin) % (MASK_BIN_STRIDE * MASK_GROUP_SIZE)
        self._model, self._bins = model, slice(first_bin, stop, MASK_BIN_STRIDE)
        self._band = band = Band.from_model(model, self._bins, MASK_GROUP_SIZE, model.takes_turns)
        covariances = np.concatenate([band.covariances, NOISE_MARGIN * band.noise], axis=2)
        powers = band.pool_groups(compute_channel_gains(covariances, model.whitening[self._bins]))
        # (groups, channels, sources + 1): each source's power at variance 1, then the noise's
        self._unit_powers = (powers.mT + EPSILON).astype(np.float32)

    def apply(self, spectra: Array, request: BlockRequest, output: Array) -> None:
        """Filter (all bins, channels, frames) into this band of `output` (rows, frames, bins)."""
        first_bin, masks = self._bins.start, self._estimate_masks(spectra, request)
        # Real and imaginary parts are scaled as floats, which avoids converting the masks.
        widths = np.full(len(masks), 2 * MASK_BIN_STRIDE * MASK_GROUP_SIZE)
        widths[-1] = 2 * (len(spectra) - self._bins.stop)
        for row, channel in enumerate(request.channels):
            np.multiply(
                spectra[first_bin:, channel].T.view(np.float32),
                np.repeat(masks[:, row].T, widths, axis=1),
                out=output[row, :, first_bin:].view(np.float32),
            )

    def _estimate_masks(self, spectra: Array, request: BlockRequest) -> Array:
        """Return (groups + 1, rows, frames)."""
        prior_masks = (request.routing @ (request.priors * request.gates))[None]
        if not self._unit_powers.size:
            return np.asarray(prior_masks, np.float32)
        variances = initialize_source_variances(
            self._band.select_sources(request.sources),
            whiten_bins(self._model, spectra, self._bins),
            request.priors,
            request.gates,
            self._model.takes_turns,
        )
        unit_powers = self._unit_powers[:, request.channels]
        source_powers = unit_powers[..., request.sources]
        masks = (source_powers * request.routing) @ variances
        masks /= source_powers @ variances + unit_powers[..., -1:]
        return np.concatenate([masks, prior_masks], dtype=np.float32)
