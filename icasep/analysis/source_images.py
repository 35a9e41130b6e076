"""Source images: each source as the channels receive it, restored by projection back."""

from dataclasses import replace

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.fir import split_into_windows
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.stft import compute_stft, get_hann_window
from icasep.model import DemixingModel, SeparationModel, SpatialCovarianceModel
from icasep.render.filters import OutputSpec, build_filter
from icasep.threads import ordered_map
lazy from icasep.bss.fullrank.hermitian import unpack

RESIDUAL_BLOCK_COUNT = 64


def is_instantaneous(model: SeparationModel) -> bool:
    """Return whether `model` is one real demixing matrix."""
    return isinstance(model, DemixingModel) and len(model.unmixing) == 1


def render_excerpts(
    model: SeparationModel, excerpts: Excerpts, spec: OutputSpec | None = None
) -> Excerpts:
    """Return the outputs of `model`. Each piece is filtered with zeros around it."""
    max_length = max(piece.shape[1] for piece in excerpts.signals)
    filter = build_filter(model, excerpts.rate, max_length, spec or OutputSpec())

    def render_piece(index: int) -> Array:
        piece, offset = excerpts.signals[index], excerpts.starts[index]
        windows = split_into_windows(
            piece, filter.lookbehind_samples, filter.block_samples, filter.lookahead_samples
        )
        return np.hstack(
            [filter.apply(window, offset + start) for start, window in windows.items()]
        )

    # A matrix product costs less than starting threads.
    map_pieces = map if is_instantaneous(model) else ordered_map
    return replace(excerpts, signals=list(map_pieces(render_piece, range(len(excerpts.signals)))))


def compute_demixed_energies(unmixing: Array, mixing: Array, excerpts: Excerpts) -> Array:
    """Return each source's energy in each channel, (sources, channels).

    `unmixing` is (bins, sources, channels), and `mixing` is (bins, channels, sources).
    """
    if len(unmixing) == 1:
        power = sum(np.vecdot(y, y) for y in excerpts.apply_matrix(unmixing[0].real).signals)
        return (mixing[0].real.T ** 2 * np.asarray(power)[:, None]).astype(float)
    size = 2 * (len(unmixing) - 1)
    padded = [np.pad(piece, ((0, 0), (size // 4, size * 3 // 4))) for piece in excerpts.signals]
    spectra = compute_stft(padded, get_hann_window(size), size // 2)
    power = np.square(np.abs(unmixing @ spectra)).sum(axis=2)
    return np.einsum("fcs,fs->sc", np.abs(mixing) ** 2, power).astype(float)


def compute_image_energies(model: SeparationModel, excerpts: Excerpts) -> Array:
    """Return each output's energy in each channel, (outputs, channels), at an arbitrary scale."""
    if isinstance(model, DemixingModel):
        return compute_demixed_energies(model.unmixing, model.mixing, excerpts)
    return _get_routing_matrix(model) @ model.spatial.energies


def compute_steering_vectors(model: SeparationModel, frequencies_hz: Array, rate: int) -> Array:
    """Return (frequencies, channels, outputs); of a spatial covariance, its principal axis."""
    if isinstance(model, DemixingModel):
        bins = np.minimum(2 * frequencies_hz / rate, 1) * (len(model.mixing) - 1)
        return model.mixing[bins.astype(int)]
    spatial = model.spatial
    bins = np.minimum(frequencies_hz * spatial.frame_seconds, len(spatial.whitening) - 1).astype(
        int
    )
    dewhitening = np.linalg.pinv(spatial.whitening[bins].astype(complex))[:, None]
    covariances = dewhitening @ unpack(spatial.covariances[bins]) @ dewhitening.conj().mT
    return np.linalg.eigh(covariances)[1][..., -1].mT @ _get_routing_matrix(model).T


def compute_relative_gains(model: SeparationModel, energies: Array) -> Array:
    """Return (outputs, channels) gains over the reference channel: RMS, or signed if instant."""
    if is_instantaneous(model):
        gains = compute_steering_vectors(model, np.zeros(1), 1)[0].T
    else:
        gains = np.sqrt(energies)
    reference_gains = gains[range(len(gains)), model.references]
    return gains / np.where(reference_gains == 0, 1, reference_gains)[:, None]


def measure_residual_ratio(model: SeparationModel, excerpts: Excerpts) -> float:
    """Return the fraction of a channel's power, above the noise floor, that is in no output."""
    if not isinstance(model, DemixingModel) or len(model.references) >= model.channel_count:
        return 0.0
    extended = add_residual_outputs(model, len(model.references) + 1)
    residual = render_excerpts(extended, excerpts).concatenate_signals()[-1]
    energies = np.array([block @ block for block in np.array_split(residual, RESIDUAL_BLOCK_COUNT)])
    channel = excerpts.concatenate_signals()[extended.references[-1]]
    excess = energies.sum() - RESIDUAL_BLOCK_COUNT * estimate_noise_floor(energies)
    return float(excess / (channel @ channel + 1e-30))


def add_residual_outputs(
    model: DemixingModel, output_count: int, use_own_channels: bool = False
) -> DemixingModel:
    """Route the residual to silent outputs, and to new ones up to `output_count`."""
    occupied = np.flatnonzero(model.unmixing.any(axis=(0, 2)))
    unused = np.setdiff1d(np.arange(output_count), occupied)[: model.channel_count - len(occupied)]
    if not len(unused):
        return model
    extended = model.route_sources(
        occupied, occupied, output_count, np.array(model.references)[occupied]
    )
    residual = np.eye(model.channel_count, dtype=np.float32) - extended.mixing @ extended.unmixing
    channels = unused
    if not use_own_channels:
        channels = np.sort(np.argsort(-np.einsum("fcc->c", residual).real)[: len(unused)])
    extended.unmixing[:, unused] = residual[:, channels]
    extended.mixing[:, :, unused] = residual @ np.linalg.pinv(residual[:, channels])
    references = np.array(extended.references)
    references[unused] = channels
    return replace(
        extended, references=tuple(references.tolist()), bypassed_outputs=model.bypassed_outputs
    )


def _get_routing_matrix(model: SpatialCovarianceModel) -> Array:
    """Return boolean (outputs, components)."""
    return (
        np.arange(len(model.references))[:, None]
        == model.destinations[: model.spatial.source_count]
    )
