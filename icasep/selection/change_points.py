"""Propose the times at which a recording's mixing changes. Fits of the sections confirm them."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.analysis.band_covariances import compute_band_covariances, get_max_block_count
from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.catalog import MixingType
from icasep.dsp.moments import complete_basis, compute_principal_axes
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.preprocess.reader import AudioReader
from icasep.quality.candidate import Candidate
from icasep.selection.change_search import (
    ChangePenalty,
    CovarianceSequence,
    compute_split_gains,
    find_change_points,
)
from icasep.separators.solution import Solution, get_demixing_model

MIN_CHANGE_GAIN = 1.5  # nats
PENALTIES = {
    "instant": ChangePenalty(4, MIN_CHANGE_GAIN, 0.05, 0.03),
    "room": ChangePenalty(16, MIN_CHANGE_GAIN, 3.5, 0.06),
}
BROADBAND_PENALTY = ChangePenalty(4, 0.5, 0.05, 0.01)  # a weak source's move shows less there
DIAGONAL_LOADING = {"instant": 1e-4, "room": 3e-3}  # of a band's mean power, to discount noise
MAX_ROOM_DIMENSIONS = 4
MIN_EIGENVALUE_RATIO = 1e-5  # a weaker dimension is rounding error, which whitening would amplify
MIN_EIGENVALUE_SNR = 3
LOCALIZATION_SAMPLES, MAX_LOCALIZATION_SECONDS = 16, 30
SILENT_POWER_RATIO = 1e-3  # of an output's mean power; above the crosstalk of a clean fit
MIN_ACTIVE_BLOCKS, MAX_TRANSITION_BLOCKS = 16, 8  # about 4 s to identify a source, and 2 s to move


class ChangeInterval(NamedTuple):
    """The mixing changes between samples `first` and `last`."""

    first: int
    last: int
    gain: float = 0  # in nats, of splitting only here; computed if there is a choice


def find_change_intervals(segment: AnalysisSegment, mixing: MixingType) -> list[ChangeInterval]:
    reader, statistics, penalty = segment.reader, segment.statistics, PENALTIES[mixing]
    statistics = statistics.drop_pauses() if mixing == "room" else statistics.drop_noise_blocks()
    stride = max(-(-len(statistics.starts) // get_max_block_count(reader.channel_count, mixing)), 1)
    starts = statistics.starts[::stride]
    if len(starts) < 2 * penalty.min_block_count:
        return []
    # The broadband covariances are already known, and rule out nearly every instant recording.
    if mixing == "instant" and not _has_broadband_change(statistics.covariances[::stride, None]):
        return []
    covariances = compute_band_covariances(reader, starts, statistics.block_size, mixing)
    sequence = _whiten_covariances(covariances, mixing)
    if not sequence or not (indices := find_change_points(sequence, penalty)):
        return []
    has_choice = mixing == "room" and len(indices) > 1
    gains = compute_split_gains(sequence, indices) if has_choice else [0.0] * len(indices)
    return [
        ChangeInterval(int(starts[index - 1]), int(starts[index]) + statistics.block_size, gain)
        for index, gain in zip(indices, gains, strict=True)
    ]


def find_output_transitions(solution: Solution) -> list[ChangeInterval]:
    """Return where one instantaneous output ends permanently as another starts.

    With spare channels, one matrix holds both positions of a source that moves, so the likelihood
    shows no change.
    """
    statistics, unmixing = solution.segment.statistics, get_demixing_model(solution).unmixing[0]
    powers = np.einsum("kc,scd,kd->ks", unmixing, statistics.covariances, unmixing)
    is_active = powers > SILENT_POWER_RATIO * powers.mean(axis=1, keepdims=True)
    onsets, starts = is_active.argmax(axis=1), statistics.starts
    offsets = len(starts) - 1 - is_active[:, ::-1].argmax(axis=1)
    is_long = offsets - onsets > MIN_ACTIVE_BLOCKS
    transitions = {
        (min(offset, onset), max(offset, onset))
        for offset in offsets[is_long]
        for onset in onsets[is_long]
        if -1 <= onset - offset <= MAX_TRANSITION_BLOCKS
    }
    changes: list[ChangeInterval] = []
    for first, last in sorted(transitions):
        if (
            not changes
            or starts[first] > changes[-1].last + MIN_ACTIVE_BLOCKS * statistics.block_size
        ):
            changes.append(
                ChangeInterval(int(starts[first]), int(starts[last]) + statistics.block_size)
            )
    return changes


def set_section_starts(
    sections: list[Candidate], changes: list[ChangeInterval], reader: AudioReader
) -> list[Candidate]:
    """There is one of `changes` between each two `sections`."""
    started = sections[:1]
    for (before, after), change in zip(pairwise(sections), changes, strict=True):
        matrices = (get_demixing_model(section).unmixing for section in (before, after))
        start = _locate_change(reader, change, *matrices)
        started.append(replace(after, model=replace(after.model, start=start)))
    return started


def _locate_change(reader: AudioReader, change: ChangeInterval, before: Array, after: Array) -> int:
    """Return the most likely sample for a switch between (bins, sources, channels) matrices."""
    first, last, _ = change
    if len(before) > 1 or len(after) > 1 or last - first > MAX_LOCALIZATION_SECONDS * reader.rate:
        return (first + last) // 2
    # Differencing whitens the signal, so a few samples estimate a variance.
    x = np.diff(reader.read(first, last).T.astype(np.float64))
    x = x[:, : x.shape[1] // LOCALIZATION_SAMPLES * LOCALIZATION_SAMPLES]
    costs = []
    for w in (complete_basis(before[0]), complete_basis(after[0])):
        power = np.square(w @ x).reshape(len(w), -1, LOCALIZATION_SAMPLES).mean(axis=2)
        floor = (1e-8 * np.square(x).mean() + 1e-60) * np.square(w).sum(axis=1, keepdims=True)
        costs.append(np.log(power + floor).sum(axis=0) - 2 * np.linalg.slogdet(w)[1])
    return first + LOCALIZATION_SAMPLES * (1 + int(np.cumsum(costs[0] - costs[1]).argmin()))


def _whiten_covariances(covariances: Array, mixing: MixingType) -> CovarianceSequence | None:
    """Take (blocks, bands, channels, channels). Return None if their rank is under 2."""
    mean = covariances.mean(axis=0)
    levels = np.trace(mean, axis1=1, axis2=2).real
    levels = levels + 1e-6 * levels.max() + 1e-300
    covariances, mean = covariances / levels[:, None, None], mean / levels[:, None, None]
    powers, axes = compute_principal_axes(mean.mean(axis=0).real)
    if (rank := int((powers > MIN_EIGENVALUE_RATIO * powers[0]).sum())) < 2:
        return None
    if mixing == "instant":
        whitening = axes[:rank] / np.sqrt(powers[:rank, None])
    else:
        rank = min(rank, MAX_ROOM_DIMENSIONS)
        powers, vectors = np.linalg.eigh(mean)
        whitening = (vectors / np.sqrt(np.maximum(powers, 1e-4))[:, None]).conj().mT[:, -rank:]
    whitened = whitening @ covariances @ whitening.conj().mT
    whitened += DIAGONAL_LOADING[mixing] * np.eye(rank)
    stacked = whitened.reshape(*whitened.shape[:2], -1).transpose(1, 2, 0)
    dtype = np.float64 if mixing == "instant" else np.complex64
    return CovarianceSequence(np.ascontiguousarray(stacked, dtype), mixing == "instant")


def _has_broadband_change(covariances: Array) -> bool:
    """The weakest dimension may be noise or a stationary source, so test with and without it.

    In sensor noise, each speaker's turn is best fitted by a matrix of its own.
    """

    def has_change(values: Array) -> bool:
        sequence = _whiten_covariances(values, "instant")
        return bool(sequence and find_change_points(sequence, BROADBAND_PENALTY))

    return has_change(covariances) and has_change(_subtract_sensor_noise(covariances))


def _subtract_sensor_noise(covariances: Array) -> Array:
    powers, axes = np.linalg.eigh(covariances)
    noise = estimate_noise_floor(powers[..., 0], axis=0)[:, None]
    powers = np.where(powers > MIN_EIGENVALUE_SNR * noise, powers - noise, 0)
    return axes * powers[..., None, :] @ axes.mT
