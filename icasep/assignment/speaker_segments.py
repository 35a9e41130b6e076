"""Scan a recording for segments: intervals of up to 3 s in which one spatial component is active.

The scan uses mel-band masks from a subset of the bins, so it costs a fraction of rendering. Only
each segment's statistics are kept, about 1 MB per hour.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from icasep.arrays import Array
from icasep.assignment.speaker_features import (
    ANALYSIS_RATE_HZ,
    MFCC_COUNT,
    SPEECH_PRIOR,
    VoiceFrames,
    build_mel_filters,
    compute_mfccs,
    compute_speech_statistics,
    compute_voice_frames,
    read_at_analysis_rate,
)
from icasep.bss.fullrank import angular, hermitian
from icasep.bss.fullrank.bands import Band
from icasep.bss.fullrank.cells import compute_cell_power, get_hop_size, get_window, normalize_shares
from icasep.bss.fullrank.model import SpatialModel
from icasep.bss.fullrank.noise import estimate_signal_presence
from icasep.bss.fullrank.priors import (
    compute_frequency_weights,
    estimate_cell_counts,
    select_informative_bins,
)
from icasep.bss.fullrank.wind import normalize_gusts
from icasep.dsp.smoothing import BOX_KERNEL, apply_moving_average
from icasep.dsp.stft import compute_stft
from icasep.preprocess.reader import AudioReader
from icasep.threads import ordered_map

# A frame here is a frame of the spatial model at 50% overlap: one every 0.1 s.
VOICE_FRAMES_PER_FRAME = 4
BLOCK_FRAMES, CONTEXT_FRAMES = 150, 8
MAX_VOICE_CHANNELS = 3  # averaging over channels reduces the room's coloration
MIN_PRESENCE = 0.1  # fraction of a frame's cells that are above the noise
MIN_SEGMENT_FRAMES, MAX_SEGMENT_FRAMES, MAX_PAUSE_FRAMES = 2, 30, 4
MASK_WIDTH_BANDS, MASK_FLOOR = 3.5, 0.02
# A component other than the dominant one is active if it has this share of the cells, and its band
# envelopes are independent of the dominant one's. Components that divide one source between them
# had correlations of 0.5 to 0.95, and simultaneous speakers under 0.45.
MIN_SECONDARY_SHARE, MAX_INDEPENDENT_CORRELATION = 0.25, 0.55
ENVELOPE_MEL_BANDS, ENVELOPE_BAND_COUNT = slice(2, 32), 5  # 200 Hz to 4 kHz
ENVELOPE_TREND_FRAMES, CORRELATION_FRAMES = 7, 11
# A voice frame's weight rises from the minimum to 1 over this range of its component's share.
PURITY_RANGE, MIN_FRAME_WEIGHT = (0.3, 0.9), 0.05


@dataclass(frozen=True)
class Segments:
    """Sorted by start. Each array has the segments on its first axis."""

    starts: Array  # seconds
    stops: Array  # seconds
    components: Array
    weights: Array  # voice frames, discounted for overlap
    embeddings: Array  # (segments, MFCC_COUNT): mean MFCCs, in within-segment standard deviations
    pitch_weights: Array  # voiced frames, discounted for overlap
    log_pitches: Array  # the median, log2 of Hz
    speech_statistics: Array  # (segments, *SPEECH_PRIOR.shape)

    def __len__(self) -> int:
        return len(self.starts)

    def select(self, selection: Array | slice) -> Segments:
        return Segments(*(values[selection] for values in vars(self).values()))


class Scan(NamedTuple):
    """The segments of some intervals, in a form that later intervals can be added to."""

    segments: Segments  # with embeddings that are not yet whitened
    scatter: Array  # (MFCC_COUNT, MFCC_COUNT): of the MFCCs about their segment's mean
    weight: float  # of the frames in `scatter`

    def compute_whitening(self) -> Array:
        """Directions in which phonemes vary most say least about the speaker."""
        variances, axes = np.linalg.eigh(self.scatter / (self.weight + 1e-9))
        return np.asarray(axes / np.sqrt(variances + 1e-3 * variances.mean() + 1e-9))

    def whiten_segments(self) -> Segments:
        embeddings = self.segments.embeddings @ self.compute_whitening()
        return replace(self.segments, embeddings=embeddings)


def scan_intervals(
    reader: AudioReader, spatial: SpatialModel, intervals: Iterable[tuple[int, int]]
) -> Scan:
    """`intervals` are (start, stop) in samples. Adjacent ones share no frame."""
    frame_samples = 2 * get_hop_size(spatial.frame_seconds, ANALYSIS_RATE_HZ)
    frames_per_sample = ANALYSIS_RATE_HZ / frame_samples / reader.rate
    blocks = []
    for interval in intervals:
        frames = range(*(ceil(sample * frames_per_sample) for sample in interval))
        blocks += [frames[i : i + BLOCK_FRAMES] for i in range(0, len(frames), BLOCK_FRAMES)]
    return merge_scans(ordered_map(partial(_scan_block, reader, spatial), blocks))


def merge_scans(scans: Iterable[Scan]) -> Scan:
    parts = [vars(_stack_segments([])).values()]
    scatter, weight = np.zeros((MFCC_COUNT, MFCC_COUNT)), 0.0
    for scan in scans:
        parts.append(vars(scan.segments).values())
        scatter, weight = scatter + scan.scatter, weight + scan.weight
    segments = Segments(*map(np.concatenate, zip(*parts, strict=True)))
    return Scan(segments.select(np.argsort(segments.starts, kind="stable")), scatter, weight)


def _scan_block(reader: AudioReader, spatial: SpatialModel, block: range) -> Scan:
    step = 2 * get_hop_size(spatial.frame_seconds, ANALYSIS_RATE_HZ)
    step_seconds = step / ANALYSIS_RATE_HZ
    offset, frame_count = block.start - CONTEXT_FRAMES, len(block) + 2 * CONTEXT_FRAMES
    start, stop = (round(t * step_seconds * reader.rate) for t in (offset, offset + frame_count))
    signals = read_at_analysis_rate(reader, start, stop)
    signals = np.pad(signals, ((0, 0), (0, step)))[:, : frame_count * step]
    # A unitary STFT's magnitude is proportional to the square root of the sample rate.
    signals *= np.float32(np.sqrt(reader.rate / ANALYSIS_RATE_HZ))
    presences, masks = _estimate_masks(signals, spatial, step)
    channels = np.argsort(-spatial.energies.sum(axis=0))[:MAX_VOICE_CHANNELS]
    voice = compute_voice_frames(signals[channels], step // VOICE_FRAMES_PER_FRAME)
    voice_frames = np.arange(frame_count * VOICE_FRAMES_PER_FRAME).reshape(frame_count, -1)
    has_signal = (presences.sum(axis=0) > MIN_PRESENCE) & voice.is_loud[voice_frames].any(axis=1)
    has_signal[:CONTEXT_FRAMES] = has_signal[-CONTEXT_FRAMES:] = False
    shares = normalize_shares(apply_moving_average(presences, -1))
    is_active = _detect_activity(shares, masks * voice.mel_powers[voice_frames].mean(axis=1))
    rows, scatter = [], np.zeros((MFCC_COUNT, MFCC_COUNT))
    for component, own_activity in enumerate(is_active):
        for frames in _split_runs(own_activity & has_signal, ~own_activity & has_signal):
            indices = voice_frames[frames].ravel()
            indices = indices[voice.is_loud[indices]]
            *statistics, deviations = _describe_segment(voice, indices, component, shares, masks)
            scatter += deviations.T @ deviations
            times = (offset + frames[[0, -1]] + [0, 1]) * step_seconds
            rows.append((*times, component, *statistics))
    segments = _stack_segments(rows)
    return Scan(segments, scatter, float(segments.weights.sum()))


def _estimate_masks(signals: Array, spatial: SpatialModel, step: int) -> tuple[Array, Array]:
    """Return fractions of the cells (components, frames), and masks (components, frames, bands)."""
    padded = np.pad(signals, ((0, 0), (step // 2, step // 2)))
    spectra = compute_stft(padded, get_window(step // 2), step)
    normalize_gusts(spectra, spatial.wind, spatial.frame_seconds)
    bins = select_informative_bins(min(len(spectra), len(spatial.whitening)), spatial.frame_seconds)
    spectra, band = np.ascontiguousarray(spectra[bins]), Band.from_model(spatial, bins)
    outers = hermitian.compute_outer_products(spatial.whitening[bins] @ spectra)
    likelihoods = band.compute_likelihoods(outers)
    frequency_weights = compute_frequency_weights(spatial, bins)
    weights = estimate_signal_presence(outers, band.noise) * frequency_weights
    counts = estimate_cell_counts(likelihoods, weights, BOX_KERNEL)
    powers = angular.compute_posteriors(
        likelihoods, angular.compute_priors(counts), compute_cell_power(spectra)
    )
    frequencies_hz = np.arange(bins.stop)[bins] / spatial.frame_seconds
    mel_powers = np.tensordot(build_mel_filters(frequencies_hz, MASK_WIDTH_BANDS), powers, 1)
    masks = normalize_shares(mel_powers).transpose(1, 2, 0)
    return counts / frequency_weights.sum(), masks


def _detect_activity(shares: Array, mel_powers: Array) -> Array:
    """From `mel_powers` (components, frames, MEL_BAND_COUNT), booleans (components, frames)."""
    dominant, frames = shares.argmax(axis=0), np.arange(shares.shape[1])
    bands = mel_powers[..., ENVELOPE_MEL_BANDS].reshape(*shares.shape, ENVELOPE_BAND_COUNT, -1)
    envelopes = bands.sum(axis=3).swapaxes(0, 1) ** 0.25
    envelopes -= apply_moving_average(envelopes, 0, (1,) * ENVELOPE_TREND_FRAMES)
    covariances = apply_moving_average(envelopes @ envelopes.mT, 0, (1,) * CORRELATION_FRAMES)
    deviations = np.sqrt(np.einsum("tkk->kt", covariances))
    limits = MAX_INDEPENDENT_CORRELATION * deviations * deviations[dominant, frames]
    is_active: Array = (limits > covariances[frames, dominant].T) & (shares > MIN_SECONDARY_SHARE)
    is_active[dominant, frames] = True
    return is_active


def _split_runs(is_active: Array, is_interrupted: Array) -> Iterator[Array]:
    """Yield each segment's active frames. A long pause, or another component, ends a segment."""
    frames = np.flatnonzero(is_active)
    interruptions = np.diff(np.cumsum(is_interrupted)[frames])
    is_boundary = (interruptions > 0) | (np.diff(frames) > MAX_PAUSE_FRAMES + 1)
    for run in np.split(frames, np.flatnonzero(is_boundary) + 1):
        if len(run) >= MIN_SEGMENT_FRAMES:
            yield from np.array_split(run, -(-len(run) // MAX_SEGMENT_FRAMES))


def _describe_segment(
    voice: VoiceFrames, indices: Array, component: int, shares: Array, masks: Array
) -> tuple[float, Array, float, float, Array, Array]:
    """Return the fields of Segments from `weights` on, then the weighted MFCC deviations."""
    frames = indices // VOICE_FRAMES_PER_FRAME
    mfccs = compute_mfccs(voice.mel_powers[indices] * (masks[component, frames] + MASK_FLOOR))
    weights = np.interp(shares[component, frames], PURITY_RANGE, (MIN_FRAME_WEIGHT, 1))
    mean = weights @ mfccs / weights.sum()
    # The pitch is that of the mixture, so it is valid only where the component dominates.
    is_dominant = shares[:, frames].argmax(axis=0) == component
    is_voiced = voice.is_voiced[indices] & is_dominant
    log_pitch = float(np.median(voice.log_pitches[indices[is_voiced]])) if is_voiced.any() else 0.0
    speech = compute_speech_statistics(voice, indices[is_dominant], mfccs[is_dominant])
    deviations = (mfccs - mean) * np.sqrt(weights)[:, None]
    return weights.sum(), mean, weights[is_voiced].sum(), log_pitch, speech, deviations


def _stack_segments(rows: list[tuple[object, ...]]) -> Segments:
    if rows:
        return Segments(*map(np.array, zip(*rows, strict=True)))
    empty, embeddings = np.zeros(0), np.zeros((0, MFCC_COUNT))
    speech = np.zeros((0, *SPEECH_PRIOR.shape))
    return Segments(empty, empty, empty.astype(int), empty, embeddings, empty, empty, speech)
