"""The log-likelihood of a fitted model on a segment, block by block."""

import numpy as np

from icasep.analysis.excerpts import read_excerpts
from icasep.analysis.segment import AnalysisSegment
from icasep.analysis.source_images import add_residual_outputs, is_instantaneous, render_excerpts
from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.cells import FRAME_SECONDS
from icasep.dsp.moments import complete_basis
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window
from icasep.model import DemixingModel, SeparationModel, SpatialCovarianceModel
lazy from icasep.bss.fullrank import likelihood as fullrank_likelihood

# Fractions of the power that a good fit still leaves in the wrong output.
INSTANT_LOADING, ROOM_LOADING = 5e-5, 3e-3
SPEECH_BAND_HZ = 150, 4000
# One second of an unknown source has -0.4 to -1.3 times the typical log-likelihood. A known
# speaker who moves their head stays above -0.35 times in 99% of seconds.
OUTLIER_LIKELIHOOD_RATIO = -0.35
MIN_SIGNAL_PRESENCE = 0.1  # fraction of cells above the noise; with less, a second is ignored
FRAME_STRIDE = 4


def compute_log_likelihood(model: SeparationModel, segment: AnalysisSegment) -> Array:
    """Return (blocks,) in nats per band, for the blocks of `segment.statistics`.

    Values compare between models of one filter type only.
    """
    statistics = segment.statistics
    if isinstance(model, DemixingModel) and is_instantaneous(model):
        rows = model.unmixing[0].real
        rows = rows[rows.any(axis=1)]
        basis = complete_basis(rows / np.linalg.norm(rows, axis=1, keepdims=True))
        covariances = basis @ statistics.covariances[:, None] @ basis.T
        return -_compute_mutual_information(covariances, INSTANT_LOADING)
    excerpts = read_excerpts(segment.reader, statistics.starts, statistics.block_size)
    if isinstance(model, DemixingModel):
        covariances = _compute_output_covariances(model, excerpts, statistics.block_size)
        return -_compute_mutual_information(covariances, ROOM_LOADING)
    centers = (statistics.starts + statistics.block_size / 2) / excerpts.rate
    return compute_windowed_likelihood(model, excerpts, centers)[0]


def compute_windowed_likelihood(
    model: SpatialCovarianceModel, excerpts: Excerpts, centers: Array | None = None
) -> tuple[Array, Array]:
    """Return the log-likelihood and the signal presence in 1 s windows at `centers` seconds."""
    frames = fullrank_likelihood.compute_log_likelihood(model.spatial, excerpts)
    centers = frames.times[::FRAME_STRIDE] if centers is None else centers
    first, stop = np.searchsorted(frames.times, centers + np.array([[-0.5], [0.5]]))
    sums = np.cumsum([frames.values * frames.weights, frames.weights], axis=1, dtype=float)
    sums = np.pad(sums, ((0, 0), (1, 0)))
    total, presence = sums[:, stop] - sums[:, first]
    return total / (presence + 1e-9), presence / np.maximum(stop - first, 1)


def find_outlier_windows(log_likelihoods: Array, presence: Array) -> Array:
    """Return a mask of the windows that contain a source which the model lacks."""
    has_signal = presence > MIN_SIGNAL_PRESENCE
    if not has_signal.any():
        return has_signal
    typical = max(np.quantile(log_likelihoods[has_signal], 0.75), 0.1)
    return has_signal & (log_likelihoods < OUTLIER_LIKELIHOOD_RATIO * typical)


def get_speech_bins(frame_size: int, rate: int) -> slice:
    low, high = (int(frequency_hz * frame_size / rate) for frequency_hz in SPEECH_BAND_HZ)
    return slice(min(low, frame_size // 8), high)


def _compute_output_covariances(model: DemixingModel, excerpts: Excerpts, block_size: int) -> Array:
    """Return (blocks, bins, outputs, outputs). A new source appears in the residual output."""
    outputs = render_excerpts(add_residual_outputs(model, len(model.references) + 1), excerpts)
    signal = outputs.concatenate_signals()[:, : outputs.sample_count // block_size * block_size]
    size = min(get_frame_size(excerpts.rate, FRAME_SECONDS), get_frame_size(block_size, 1 / 4))
    blocks = signal.reshape(len(signal), -1, block_size)
    spectra = compute_stft(blocks, get_hann_window(size), size // 2)
    spectra = spectra[get_speech_bins(size, excerpts.rate)].transpose(2, 0, 1, 3)
    return spectra @ spectra.conj().mT


def _compute_mutual_information(covariances: Array, loading: float) -> Array:
    """(blocks, bands, outputs, outputs) -> (blocks,): sum_k log C_kk - log det C, per band.

    This is the negative log-likelihood ratio of independent Gaussian sources (Pham and Cardoso
    2001). Diagonal `loading` discounts the noise and reverberation that outputs always share.
    """
    power = np.einsum("sbkk->sb", covariances).real
    diagonal = loading * (power + power.mean(axis=0)) + 1e-30
    loaded = covariances + diagonal[..., None, None] * np.eye(covariances.shape[-1])
    marginal = np.log(np.einsum("sbkk->sbk", loaded).real).sum(axis=-1)
    return (marginal - np.linalg.slogdet(loaded)[1]).mean(axis=1)
