"""Restrict a model of close microphones to the tracks that are present. Output k is track k."""

from dataclasses import replace

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import hermitian
from icasep.bss.fullrank.model import SpatialModel
from icasep.model import DemixingModel, SeparationModel

MIN_EIGENVALUE_RATIO = 1e-9  # bounds the whitening of a rank-deficient bin


def marginalize_model(model: SeparationModel, is_present: Array) -> SeparationModel:
    """Return a model that reads only the tracks in `is_present`, and copies the others.

    The source of a missing track stays in the model, so that it is still removed from the others.
    A demixing matrix needs all of its channels, so it is replaced by the identity.
    """
    track_count = model.channel_count
    is_filtered = is_present & ~np.isin(np.arange(track_count), model.passthrough_tracks)
    tracks = np.flatnonzero(is_filtered)
    if len(tracks) < 2 or isinstance(model, DemixingModel):
        identity = DemixingModel.create_identity(track_count)
        return replace(identity, start=model.start, passthrough_tracks=tuple(range(track_count)))
    model = replace(model, passthrough_tracks=tuple(np.flatnonzero(~is_filtered).tolist()))
    return replace(model, spatial=_marginalize_covariances(model.spatial, tracks))


def _marginalize_covariances(spatial: SpatialModel, tracks: Array) -> SpatialModel:
    """A Gaussian's marginal has a submatrix of its covariance, which is then whitened again."""
    dewhitening = np.linalg.pinv(spatial.whitening.astype(complex))[:, tracks]
    axes, scales, transform = np.linalg.svd(dewhitening, full_matrices=False)
    scales = np.maximum(scales, np.sqrt(MIN_EIGENVALUE_RATIO) * scales[:, :1] + 1e-20)
    whitening = np.zeros((*scales.shape, spatial.channel_count), np.complex64)
    whitening[..., tracks] = axes.conj().mT / scales[..., None]

    def project_covariances(packed: Array) -> Array:
        matrices = transform[:, None] @ hermitian.unpack(packed) @ transform[:, None].conj().mT
        return hermitian.pack(matrices)

    return replace(
        spatial,
        whitening=whitening,
        covariances=hermitian.normalize_trace(project_covariances(spatial.covariances), 0),
        noise=project_covariances(spatial.noise),
        energies=spatial.energies * np.isin(np.arange(spatial.channel_count), tracks),
    )
