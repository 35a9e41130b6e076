"""Count and locate sources that differ between channels only in gain.

Where one source dominates a time-frequency patch, the patch's covariance has rank 1 and its
principal axis is that source's gains. Such axes form clusters (Arberet, Gribonval and Bimbot 2010).
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.activity import SourceActivity
from icasep.bss.fullrank.cells import compute_cell_power, compute_excerpt_spectra
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.bss.fullrank.model import MAX_SOURCES
from icasep.bss.interface import Excerpts

FRAME_SECONDS = (0.08, 0.16)  # for speech, and for sustained notes
MAX_FREQUENCY_HZ = 8000  # above it, a recording may hold only its noise floor
PATCH_SIZE = 3  # in bins and in frames
MAX_PATCH_COUNT = 2000  # all pairs are compared
PEAK_WIDTH_RADIANS = np.radians(1.0)  # the scatter of the purest patches' axes
MIN_PEAK_PROMINENCE = 10  # patches over the surrounding ring; spurious peaks have none


def estimate_panned_activities(excerpts: Excerpts, requested_count: int) -> list[SourceActivity]:
    """Return the activity at the detected count, and at `requested_count` if that is larger."""
    spectra, times = compute_excerpt_spectra(
        excerpts, FRAME_SECONDS[0], max_frequency_hz=MAX_FREQUENCY_HZ
    )
    covariances, frames = _compute_loud_patch_covariances(spectra)
    dewhitening = _compute_dewhitening(covariances)
    whitening = np.linalg.inv(dewhitening)
    covariances = whitening @ covariances @ whitening.T
    pure_patches = _select_rank_one_patches(covariances)
    axes = np.linalg.eigh(covariances[pure_patches])[1][..., -1]
    peaks, is_prominent = _find_density_peaks(axes)
    peaks, detected_count = peaks[np.argsort(~is_prominent, kind="stable")], int(is_prominent.sum())

    def build_activity(count: int) -> SourceActivity:
        cosines = np.abs(peaks[:count] @ axes.T)
        members = (cosines == cosines.max(axis=0)) & (cosines > np.cos(2.5 * PEAK_WIDTH_RADIANS))
        cells = [np.bincount(frames[pure_patches], row, len(times)) for row in members]
        return SourceActivity(times, np.array(cells, np.float32), peaks[:count] @ dewhitening.T)

    counts = sorted({detected_count, max(detected_count, requested_count)})
    return [build_activity(count) for count in counts]


def select_sparsest_frame_size(excerpts: Excerpts) -> float:
    """Return the frame length in seconds at which the sources overlap in the fewest cells."""

    def measure_density(frame_seconds: float) -> float:
        spectra = compute_excerpt_spectra(
            excerpts.subsample_signals(10 * excerpts.rate), frame_seconds
        )[0]
        power = compute_cell_power(spectra)
        return float(np.sqrt(power).mean() / np.sqrt(power.mean() + EPSILON))

    return min(FRAME_SECONDS, key=measure_density)


def _compute_loud_patch_covariances(spectra: Array) -> tuple[Array, Array]:
    """Return real (patches, channels, channels) of unit trace for the louder half, and frames."""
    bin_count, channel_count, frame_count = spectra.shape
    padded = np.pad(spectra, ((0, -bin_count % PATCH_SIZE), (0, 0), (0, -frame_count % PATCH_SIZE)))
    grid = padded.reshape(len(padded) // PATCH_SIZE, PATCH_SIZE, channel_count, -1, PATCH_SIZE)
    grid = np.ascontiguousarray(grid.transpose(0, 3, 2, 1, 4))
    patches = grid.reshape(-1, channel_count, PATCH_SIZE**2).view(np.float32)
    power = np.einsum("pci,pci->p", patches, patches)
    loud = np.flatnonzero(power >= np.median(power))
    patches = patches[loud] / np.sqrt(power[loud] + EPSILON)[:, None, None]
    return patches @ patches.mT, loud % grid.shape[1] * PATCH_SIZE


def _compute_dewhitening(covariances: Array) -> Array:
    """Its inverse spreads close directions apart, and does not amplify a spare dimension."""
    values, vectors = np.linalg.eigh(covariances.mean(axis=0))
    return vectors * np.sqrt(np.maximum(values, 0.03 * values[-1]) + EPSILON)


def _select_rank_one_patches(covariances: Array) -> Array:
    """Return a sample of the fifth of the patches that is nearest to rank 1."""
    traces = np.trace(covariances, axis1=1, axis2=2)
    purity = (covariances**2).sum(axis=(1, 2)) / (traces**2 + EPSILON)
    indices = np.argsort(-purity, kind="stable")[: max(len(purity) // 5, 1)]
    return indices[:: -(-len(indices) // MAX_PATCH_COUNT)]


def _find_density_peaks(axes: Array) -> tuple[Array, Array]:
    """Return the (MAX_SOURCES, channels) modes of (patches, channels) `axes`, and a mask."""
    distances = np.arccos(np.minimum(np.abs(axes @ axes.T), 1)) / np.float32(PEAK_WIDTH_RADIANS)
    kernel = np.exp(-0.5 * np.minimum(distances, 10) ** 2)
    unassigned, peaks, is_prominent = np.ones(len(axes), np.float32), list[Array](), []
    for _ in range(MAX_SOURCES):
        index = int((kernel @ unassigned * unassigned).argmax())
        background = 0.6 * ((distances[index] > 2.5) & (distances[index] < 5)).sum()
        prominence = kernel[index] @ unassigned - background
        is_prominent.append(not peaks or prominence > MIN_PEAK_PROMINENCE)
        peaks.append((kernel[index] * (axes @ axes[index])) @ axes)
        unassigned *= distances[index] > 5
    return peaks / np.linalg.norm(peaks, axis=1, keepdims=True), np.array(is_prominent)
