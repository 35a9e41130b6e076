"""Take the measurements that `checks.diagnose` needs."""

from dataclasses import dataclass, replace

import numpy as np

from icasep.analysis.excerpts import read_long_excerpts
from icasep.analysis.segment import AnalysisSegment
from icasep.analysis.source_images import (
    compute_relative_gains,
    is_instantaneous,
    render_excerpts,
)
from icasep.arrays import Array
from icasep.assignment.speaker_features import detect_speech
from icasep.bss.interface import Excerpts
from icasep.dsp.gcc_phat import estimate_pairwise_delays
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.spatial import compute_power
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window
from icasep.errors import InputError
from icasep.model import SpatialCovarianceModel
from icasep.preprocess.channels import check_separable
from icasep.preprocess.request import accepts_mono
from icasep.quality.candidate import Candidate
from icasep.separators.solution import get_longest_section
lazy from icasep.quality.room_independence import measure_room_independence
lazy from icasep.selection.reverberation import measure_reverberation

MAX_ACOUSTIC_DELAY_SECONDS = 0.05  # 17 m between two microphones
MIN_REPETITION_SECONDS = 2 * MAX_ACOUSTIC_DELAY_SECONDS  # more than two acoustic delays add up to
MAX_UNMIXED_GAIN = 0.15  # in any second channel: the instantaneous fit found no crosstalk
# In longer excerpts, each speaker's delay masks the others.
DELAY_SECONDS, DELAY_SLOT_SECONDS, MAX_DELAY_CHANNELS = 24, 6, 6
REVERBERATION_SECONDS = 16
PROFILE_SECONDS, PROFILE_FRAME_SECONDS = 8, 0.25
RUMBLE_HZ, PEAK_BANDWIDTH_HZ, MAX_PEAK_HZ = 60, 80, 8000
STEADY_QUANTILE, MAX_STEADY_POWER_RATIO = 0.1, 3  # steady noise stays under 3 times that quantile
CLOSE_MICROPHONE_ENERGY_RATIO = 2.5
MIN_TURN_TAKING_SDR_DB = 12  # a note in the wrong output leaves the other under 7 dB

type PairDelays = dict[tuple[int, int], float]  # in seconds, by pair of channels


@dataclass(frozen=True)
class SpectralProfile:
    """Fractions of the power."""

    rumble: float = 0
    noise: float = 0
    peaks: float = 0
    gusts: float = 0  # the part of `rumble` that is neither steady nor coherent between channels


@dataclass(frozen=True)
class Measurements:
    segment: AnalysisSegment  # the whole recording, or what a stream retains
    sections: list[Candidate]  # with their `metrics`; of a stream, only the latest
    change_count: int
    inseparable_cause: str | None
    misalignment: tuple[int, int, float] | None  # two outputs, and their delay in seconds
    input_profile: SpectralProfile
    output_peak_fraction: float  # the largest of a source that has no close microphone
    is_speech: tuple[bool, ...]  # per output
    is_reverberant: bool  # false with --dereverb


def measure_separation(
    segment: AnalysisSegment, sections: list[Candidate], change_count: int
) -> Measurements:
    sections = [_add_room_metrics(section) for section in sections]
    longest, inseparable_cause = get_longest_section(sections), None
    if not (longest.details.is_saved or accepts_mono(segment.settings)):
        try:
            check_separable(longest.segment.channel_analysis, segment.channel_indices)
        except InputError as error:
            inseparable_cause = str(error)
    is_speech = detect_speech(longest.estimate.outputs)
    return Measurements(
        segment,
        sections,
        change_count,
        inseparable_cause,
        _find_misalignment(longest),
        # The evaluation excerpts are selected for speech, and can miss every gust of wind.
        _measure_spectral_profile(
            longest.segment.excerpts if segment.settings.tracks else longest.excerpts
        ),
        _measure_output_peaks(longest),
        is_speech,
        any(is_speech) and _is_reverberant(longest),
    )


def _is_reverberant(section: Candidate) -> bool:
    """Whether --dereverb would be worth suggesting. Only rooms pay for the measurement."""
    settings, excerpts = section.segment.settings, section.excerpts
    if settings.dereverb or section.mixing != "room":
        return False
    excerpts = excerpts.subsample_signals(REVERBERATION_SECONDS * excerpts.rate)
    reverberation = measure_reverberation(excerpts, settings.tracks)
    return bool((reverberation.strengths == 1).any())


def _add_room_metrics(section: Candidate) -> Candidate:
    is_room_filter = section.filter == "fixed" and not is_instantaneous(section.model)
    is_tonal = any(diagnostic.code == "stationary_tones" for diagnostic in section.diagnostics)
    if is_tonal or not is_room_filter or not len(section.segment.statistics.starts):
        return section
    outputs, has_source = section.estimate.outputs, section.energies.any(axis=1)
    if not has_source.any():
        return section
    sources = outputs.apply_matrix(np.eye(len(has_source))[has_source])
    metrics = measure_room_independence(sources) | {"unexplained": 0.0}
    if section.source_count < section.segment.independent_channel_count:
        energies = section.energies[has_source]
        output_power = np.square(sources.concatenate_signals()).mean(axis=1, dtype=float)
        image_power = output_power @ (energies.sum(axis=1) / energies.max(axis=1))
        input_power = (
            np.square(section.excerpts.concatenate_signals()).mean(axis=1, dtype=float).sum()
        )
        metrics["unexplained"] = max(1 - float(image_power / (input_power + 1e-300)), 0.0)
    return replace(section, metrics=metrics)


def _find_misalignment(section: Candidate) -> tuple[int, int, float] | None:
    """Find outputs that share sound at a delay no room has, or though no crosstalk was found."""
    segment, is_room = section.segment, section.mixing == "room"
    if segment.reader.channel_count == 1:
        return None
    gains = np.sort(np.abs(compute_relative_gains(section.model, section.energies)), axis=1)
    is_unmixed = not is_room and gains[:, -2].max() < MAX_UNMIXED_GAIN
    if not len(segment.statistics.starts) or not (is_room or is_unmixed):
        return None

    def select_delays(slots: list[PairDelays]) -> list[tuple[int, int, float]]:
        return [
            (*pair, abs(delay))
            for slot in slots
            for pair, delay in slot.items()
            if is_unmixed or abs(delay) > MAX_ACOUSTIC_DELAY_SECONDS
        ]

    excerpts = read_long_excerpts(
        segment.reader, segment.statistics, DELAY_SECONDS, DELAY_SLOT_SECONDS
    )
    slots = _estimate_slot_delays(excerpts)
    slots = _remove_repetition_delays(slots) if is_room else slots
    if not (input_delays := np.array([delay for *_, delay in select_delays(slots)])).size:
        return None
    # Nearly silent outputs correlate by chance, but not at a delay that the channels have.
    outputs = render_excerpts(section.model, excerpts)
    for first, second, delay in select_delays(_estimate_slot_delays(outputs)):
        if np.abs(input_delays - delay).min() < MAX_ACOUSTIC_DELAY_SECONDS:
            return first, second, delay
    return None


def _estimate_slot_delays(signals: Excerpts) -> list[PairDelays]:
    size = DELAY_SLOT_SECONDS * signals.rate
    return [
        estimate_pairwise_delays(piece[:MAX_DELAY_CHANNELS, start : start + size], signals.rate)
        for piece in signals.signals
        for start in range(0, piece.shape[1], size)
    ]


def _remove_repetition_delays(slots: list[PairDelays]) -> list[PairDelays]:
    """Sequenced sounds also match some beats apart, which is no misalignment.

    That shows as a long delay between two channels that are aligned through a third. In such audio,
    channels that are aligned in any slot count as aligned.
    """

    def find_aligned_pairs(selected: list[PairDelays]) -> Array:
        adjacency = np.eye(MAX_DELAY_CHANNELS)
        for (i, j), delay in (item for slot in selected for item in slot.items()):
            if abs(delay) <= MAX_ACOUSTIC_DELAY_SECONDS:
                adjacency[i, j] = adjacency[j, i] = 1
        return np.linalg.matrix_power(adjacency, MAX_DELAY_CHANNELS) > 0

    is_repetitive = any(
        abs(delay) > MIN_REPETITION_SECONDS and find_aligned_pairs([slot])[pair]
        for slot in slots
        for pair, delay in slot.items()
    )
    if not is_repetitive:
        return slots
    is_aligned = find_aligned_pairs(slots)
    return [{pair: delay for pair, delay in slot.items() if not is_aligned[pair]} for slot in slots]


def _measure_output_peaks(section: Candidate) -> float:
    model, estimate = section.model, section.estimate
    # A high voice can be as tonal as an instrument, but between turns it is active alone.
    takes_turns = isinstance(model, SpatialCovarianceModel) and model.spatial.takes_turns
    is_clean = not (estimate.sdr_db < MIN_TURN_TAKING_SDR_DB).any()
    if section.mixing != "room" or section.source_count < 2 or (takes_turns and is_clean):
        return 0.0
    *_, second, loudest = np.sort(section.energies).T
    is_distant = (loudest > 0) & (loudest < CLOSE_MICROPHONE_ENERGY_RATIO * second)
    selectors = np.eye(len(loudest))[is_distant, None]
    profiles = (_measure_spectral_profile(estimate.outputs.apply_matrix(row)) for row in selectors)
    return max((profile.peaks for profile in profiles), default=0.0)


def _measure_spectral_profile(excerpts: Excerpts) -> SpectralProfile:
    excerpts = excerpts.subsample_signals(PROFILE_SECONDS * excerpts.rate).downsample_for_analysis()
    max_length = max(piece.shape[1] for piece in excerpts.signals)
    size = min(
        get_frame_size(excerpts.rate, PROFILE_FRAME_SECONDS), get_frame_size(max_length, 1 / 4)
    )
    spectra = compute_stft(excerpts.signals, get_hann_window(size), size)
    if not spectra.shape[-1]:
        return SpectralProfile()
    power = compute_power(spectra).sum(axis=1) + 1e-30
    total, bins_per_hz = power.sum(), size / excerpts.rate
    bands = np.add.reduceat(power, np.arange(0, len(power), 8))
    peak_bin_count = 1 + round(PEAK_BANDWIDTH_HZ * bins_per_hz)
    peaks = np.sort(power[: round(MAX_PEAK_HZ * bins_per_hz)], axis=0)[-peak_bin_count:]
    rumble_bin_count = round(RUMBLE_HZ * bins_per_hz)
    return SpectralProfile(
        rumble=float(power[:rumble_bin_count].sum() / total),
        noise=float(estimate_noise_floor(bands).sum() * power.shape[1] / total),
        peaks=float(peaks.sum() / total),
        gusts=float(_measure_gust_energy(spectra[:rumble_bin_count]) / total),
    )


def _measure_gust_energy(spectra: Array) -> float:
    """Sound this low is coherent across a room, but turbulence is local to each microphone."""
    frames = spectra.transpose(2, 1, 0).astype(complex)
    covariances = frames @ frames.conj().mT
    power = np.einsum("tcc->tc", covariances).real + 1e-30
    coherence = np.abs(covariances) ** 2 / (power[:, :, None] * power[:, None])
    coherence *= 1 - np.eye(power.shape[1])
    incoherent = (power * (1 - coherence.max(axis=2))).sum(axis=1)
    steady = MAX_STEADY_POWER_RATIO * np.quantile(incoherent, STEADY_QUANTILE)
    return float(np.maximum(incoherent - steady, 0).sum())
