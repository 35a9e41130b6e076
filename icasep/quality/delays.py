"""A test for convolutive mixing: inter-channel delays, which instantaneous mixtures lack.

Sources mixed by real gains have real cross-spectra, under any real matrix and any sensor noise. A
delay or a reflection adds an imaginary part. Sampling error adds one too, but a different one in
each half of the audio. Looped audio repeats the sampling error, so time-shifted signals provide
the null distribution.

Close microphones move with their speakers, or record drum hits that repeat, so the halves disagree
or the null does not hold. Each track has patches with one source, whose phase is tested instead.
"""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.smoothing import apply_moving_average
from icasep.dsp.spatial import compute_power
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window

NULL_SHIFT_FRAMES = 1.766  # longer than a frame, and no multiple of a mains period
MAX_SIGNAL_COUNT = 16
MIN_Z_SCORE, MIN_LEVEL_DB = 5.0, -45.0
SEPARATED_NULL_MARGIN = 2.5  # separated signals have more sampling error than mixed ones
# Panned sources rarely exceed either. Above one of them, the next resolution is tested.
INCONCLUSIVE_LEVEL_DB, INCONCLUSIVE_Z_SCORE = -20.0, 1.5
PATCH_FRAMES, MIN_PATCH_COHERENCE, MAX_PATCH_VALUES = 12, 0.75, 1 << 20
# A coherent patch has a mean sin^2 of its phase of 0.5 in a room, and near 0 under real gains.
# Patches that are coherent by chance have 0.5 too, so diffuse bleed also counts as a room.
MAX_INSTANT_SINE_SQUARED = 0.15


@dataclass(frozen=True)
class Resolution:
    frame_seconds: float = 0.064
    variance_floor: float = 1e-3  # relative to a bin's mean power
    max_values: int = 1 << 18
    max_bin_count: int | None = None  # use only the strongest bins


RESOLUTIONS = (
    Resolution(),
    # In loud noise no cell is quiet, and only the loud cells show crosstalk.
    Resolution(variance_floor=100, max_values=1 << 20),
    # Low-passed audio occupies too few bins of a short frame.
    Resolution(frame_seconds=0.256, max_values=1 << 20, max_bin_count=160),
)


@dataclass(frozen=True, order=True)
class DelayEvidence:
    z_score: float  # of the agreement between the halves
    level_db: float  # of the delayed part, relative to the signal that contains it

    @property
    def is_significant(self) -> bool:
        return self.z_score > MIN_Z_SCORE and self.level_db > MIN_LEVEL_DB


NO_DELAYS = DelayEvidence(0.0, -200.0)


def measure_delays(signals: Excerpts, is_separated: bool = True) -> DelayEvidence:
    """Test whitened `signals`. The better they are separated, the weaker the delays it detects."""
    signals = signals.downsample_for_analysis()
    evidence = _measure_at_resolution(signals, is_separated, RESOLUTIONS[0])
    for resolution in RESOLUTIONS[1:]:
        is_absent = (
            evidence.level_db < INCONCLUSIVE_LEVEL_DB and evidence.z_score < INCONCLUSIVE_Z_SCORE
        )
        if evidence.is_significant or is_absent:
            break
        evidence = max(evidence, _measure_at_resolution(signals, is_separated, resolution))
    return evidence


def measure_patch_delays(channels: Excerpts) -> DelayEvidence:
    """Test the phase between `channels` in patches of one bin that one source dominates."""
    channels = channels.downsample_for_analysis()
    size = get_frame_size(channels.rate, RESOLUTIONS[0].frame_seconds)
    pieces = [piece[:MAX_SIGNAL_COUNT] for piece in channels.signals]
    spectra = compute_stft(pieces, get_hann_window(size), size // 2)[1:-1]
    bin_count, channel_count, frame_count = spectra.shape
    if channel_count < 2 or frame_count < PATCH_FRAMES:
        return NO_DELAYS
    patches = spectra[..., : frame_count - frame_count % PATCH_FRAMES]
    patches = patches.reshape(bin_count, channel_count, -1, PATCH_FRAMES).swapaxes(1, 2)
    patches = np.ascontiguousarray(patches[:, :: 1 + patches.size // MAX_PATCH_VALUES])
    # With equal weights for the frames, one loud frame cannot make a patch coherent.
    patches /= np.abs(patches) + 1e-20
    rows, columns = np.triu_indices(channel_count, 1)
    cross = (patches @ patches.conj().mT)[..., rows, columns] / PATCH_FRAMES
    is_coherent = np.abs(cross) > MIN_PATCH_COHERENCE
    counts = is_coherent.sum(axis=(1, 2))
    sines = (is_coherent * cross.imag**2 / (compute_power(cross) + 1e-20)).sum(axis=(1, 2))
    # Each bin is one observation, which bounds the effect of a tone that two sources share.
    excess = (sines - MAX_INSTANT_SINE_SQUARED * counts) / np.maximum(counts, 1)
    z_score = excess.sum() / np.sqrt(2 * excess @ excess + 1e-30)  # adjacent bins are correlated
    level = 2 * sines.sum() / is_coherent.size
    return DelayEvidence(float(z_score), float(10 * np.log10(max(level, 1e-20))))


def _measure_at_resolution(
    signals: Excerpts, is_separated: bool, resolution: Resolution
) -> DelayEvidence:
    rate, max_length = signals.rate, max(piece.shape[1] for piece in signals.signals)
    size = min(get_frame_size(rate, resolution.frame_seconds), get_frame_size(max_length, 1 / 4))
    shift = min(round(NULL_SHIFT_FRAMES * resolution.frame_seconds * rate), max_length // 2)
    pieces = [piece[:MAX_SIGNAL_COUNT] for piece in signals.signals]
    signal_count = len(pieces[0])
    hop = max(size // 2, round(size * signals.sample_count * signal_count / resolution.max_values))
    if signal_count < 2 or signals.sample_count < 8 * size:
        return NO_DELAYS
    spectra, shifted = (
        compute_stft([piece[:, part] for piece in pieces], get_hann_window(size), hop)[1:-1]
        for part in (slice(-shift), slice(shift, None))
    )
    if spectra.shape[-1] < 2:
        return NO_DELAYS
    if resolution.max_bin_count:
        bins = np.sort(np.argsort(-np.abs(spectra).sum(axis=(1, 2)))[: resolution.max_bin_count])
        spectra, shifted = spectra[bins], shifted[bins]
    halves, shifted_halves = (_split_halves(each, rate / hop) for each in (spectra, shifted))
    gains, scores, null_scores, powers = zip(
        *(
            _compute_imaginary_crosstalk(*pair, resolution.variance_floor)
            for pair in zip(halves, shifted_halves, strict=True)
        ),
        strict=True,
    )
    agreement, null_agreement = scores[0] * scores[1], null_scores[0] * null_scores[1]
    margin = SEPARATED_NULL_MARGIN if is_separated else 1
    z_score = min(
        _compute_z_score(agreement), _compute_z_score(agreement - margin * null_agreement)
    )
    power = powers[0] + powers[1] + 1e-30
    crosstalk = np.einsum("fij,fj->i", gains[0] * gains[1], power) / power.sum(axis=0)
    # The real part of delayed crosstalk has as much power as the imaginary part.
    return DelayEvidence(z_score, float(10 * np.log10(max(2 * crosstalk.max(), 1e-20))))


def _compute_imaginary_crosstalk(
    spectra: Array, shifted: Array, variance_floor: float
) -> tuple[Array, Array, Array, Array]:
    """Estimate Im E[y_i y_j* / v_i] from (bins, signals, frames) `spectra`.

    Return it as a gain, as a z-score, and as a z-score against `shifted`, each (bins, i, j), and
    the (bins, signals) mean power.
    """
    power = compute_power(spectra)
    mean_power = power.mean(axis=2)
    variance = 3 * apply_moving_average(power, 0) + variance_floor * mean_power[..., None]
    weights = 1 / (variance + 1e-12)
    weighted, error_weights = spectra * weights, weights * weights * power
    off_diagonal = 1 - np.eye(spectra.shape[1], dtype=np.float32)
    cross, null_cross = ((weighted @ y.conj().mT).imag * off_diagonal for y in (spectra, shifted))
    return (
        cross / (weights @ power.mT + 1e-30),
        cross / np.sqrt(error_weights @ power.mT + 1e-30),
        null_cross / np.sqrt(error_weights @ compute_power(shifted).mT + 1e-30),
        mean_power,
    )


def _split_halves(spectra: Array, frames_per_second: float) -> list[Array]:
    """Alternate runs of 1 s between the halves, so that both contain a speaker who later moves."""
    frame_count = spectra.shape[-1]
    run_length = max(1, min(round(frames_per_second), frame_count // 6))
    is_first = np.arange(frame_count) // run_length % 2 == 0
    return [np.ascontiguousarray(spectra.compress(mask, axis=2)) for mask in (is_first, ~is_first)]


def _compute_z_score(agreement: Array) -> float:
    """Test whether (bins, i, j) `agreement` is positive. tanh bounds the effect of one tone."""
    # Both orders of a pair are correlated, and so are adjacent bins.
    per_bin = np.tanh((agreement + agreement.mT) / 4).sum(axis=(1, 2))
    per_pair = per_bin[: len(per_bin) // 2 * 2].reshape(-1, 2).sum(axis=1)
    return float(per_pair.sum() / np.sqrt(per_pair @ per_pair + 1e-30))
