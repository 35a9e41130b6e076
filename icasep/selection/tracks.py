"""Close microphones: every track gets an output, and one without bleed passes through."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from icasep.analysis.excerpts import read_long_excerpts
from icasep.analysis.likelihood import get_speech_bins
from icasep.analysis.segment import AnalysisSegment
from icasep.analysis.source_images import add_residual_outputs
from icasep.arrays import Array
from icasep.assignment.linker import link_sections
from icasep.bss.interface import SwitchLog
from icasep.dsp.gcc_phat import apply_phat, estimate_pairwise_delays
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window
from icasep.model import DemixingModel, SeparationModel
from icasep.preprocess.availability import Availability, MaskedReader
from icasep.preprocess.ltc import find_ltc_channels
from icasep.quality.candidate import Candidate
from icasep.quality.sdr_estimate import estimate_sdr
from icasep.selection.model_selection import Selection, select_model
from icasep.separators.solution import FitDetails, Solution

EXCERPT_SECONDS, SLOT_SECONDS, FRAME_SECONDS = 24, 2, 0.128
# Bleed is coherent with its source in most bins. Between unrelated tracks, the median coherence
# stays under 1.3 times its null value; common hum or a common note affects few bins.
MIN_BLEED_COHERENCE = 2.0
# Speakers who walk have a peak in 2/3 of the slots or more, and unrelated tracks in up to 1/4.
MIN_PEAK_FRACTION, MIN_PEAK_COUNT, MAX_BLEED_DELAY_SECONDS = 0.5, 4, 0.05
MIN_COMMON_SECONDS = 5


def uses_track_model(segment: AnalysisSegment, availability: Availability) -> bool:
    """A requested count needs the general model, unless a track has gaps."""
    return not segment.settings.sources or not availability.is_valid.all()


def select_track_model(
    segment: AnalysisSegment, availability: Availability
) -> tuple[Selection, list[SwitchLog]]:
    """Fit only the tracks that have or cause bleed. The sections are assigned to outputs."""
    track_count = segment.reader.channel_count
    if (segment.settings.sources or track_count) < track_count:
        return _fit_fewer_sources(segment, availability)
    tracks = _find_tracks_with_bleed(segment)
    availability = availability.select_tracks(tracks)
    tracks = _select_concurrent_tracks(tracks, availability, segment.reader.rate)
    return fit_tracks(segment, tracks, availability)


def fit_tracks(
    segment: AnalysisSegment, tracks: Array, availability: Availability
) -> tuple[Selection, list[SwitchLog]]:
    """Fit `tracks` where all of them are valid. The other tracks pass through."""
    track_count = segment.reader.channel_count
    masked = _mask_gaps(segment, availability.get_gaps(tracks))
    if len(tracks) < 2 or not len(masked.statistics.starts):
        model = replace(
            DemixingModel.create_identity(track_count), passthrough_tracks=tuple(range(track_count))
        )
        mixing, energies = (
            segment.settings.mixing_type or "instant",
            np.diag(np.diag(segment.covariance)),
        )
        solution = Solution(segment, mixing, model, energies, segment.excerpts, FitDetails("none"))
        estimate = estimate_sdr(solution, is_exact=True)
        passthrough = Candidate(
            **vars(solution), estimate=estimate, detected_source_count=track_count
        )
        return Selection(mixing, [passthrough], None), []
    # `settings.sources` counts the sources of all tracks, which `tracks` may not contain.
    subset = replace(
        masked.select_channels(tracks), settings=replace(segment.settings, sources=None)
    )
    selection = select_model(subset)
    sections, logs = link_sections(selection.sections)
    log_by_track = dict(zip(tracks.tolist(), logs, strict=False))
    logs = [log_by_track.get(track, SwitchLog()) for track in range(track_count)] if logs else []
    sections = [_expand_to_all_tracks(section, masked, tracks) for section in sections]
    return replace(selection, sections=sections), logs


def _fit_fewer_sources(
    segment: AnalysisSegment, availability: Availability
) -> tuple[Selection, list[SwitchLog]]:
    """Fit the requested count where all tracks are valid. Not every track gets an output."""
    tracks = np.array(segment.channel_analysis.usable_channels)
    availability = availability.select_tracks(tracks)
    if len(_select_concurrent_tracks(tracks, availability, segment.reader.rate)) == len(tracks):
        segment = _mask_gaps(segment, availability.get_gaps(tracks))
    selection = select_model(segment)
    sections, logs = link_sections(selection.sections)
    return replace(selection, sections=sections), logs


def _select_concurrent_tracks(tracks: Array, availability: Availability, rate: int) -> Array:
    """Drop tracks until the remaining ones are valid together for long enough to be fitted."""
    min_samples = min(MIN_COMMON_SECONDS * rate, availability.bounds[-1] / 4)
    while len(tracks) > 1 and availability.count_common_samples(tracks) < min_samples:
        subsets = [np.delete(tracks, index) for index in range(len(tracks))]
        tracks = max(subsets, key=availability.count_common_samples)
    return tracks


def _mask_gaps(segment: AnalysisSegment, gaps: Array) -> AnalysisSegment:
    if not len(gaps):
        return segment
    statistics = segment.statistics
    starts = statistics.starts[:, None]
    overlaps_gap = (starts < gaps[:, 1]) & (starts + statistics.block_size > gaps[:, 0])
    statistics = statistics.select_subset(~overlaps_gap.any(axis=1))
    return replace(segment, reader=MaskedReader(segment.reader, gaps), statistics=statistics)


def _find_tracks_with_bleed(segment: AnalysisSegment) -> Array:
    rate, tracks = segment.reader.rate, np.array(segment.channel_analysis.usable_channels)
    tracks = np.setdiff1d(tracks, np.array(find_ltc_channels(segment.reader), int))
    if len(tracks) < 2:
        return tracks[:0]
    excerpts = read_long_excerpts(segment.reader, segment.statistics, EXCERPT_SECONDS, SLOT_SECONDS)
    size = min(get_frame_size(rate, FRAME_SECONDS), get_frame_size(excerpts.sample_count, 1 / 16))
    spectra = compute_stft(
        [piece[tracks] for piece in excerpts.signals], get_hann_window(size), size
    )
    spectra = spectra[get_speech_bins(size, rate)]
    # Bleed from the first track of a pair shows where that track is loud.
    phases, magnitudes = apply_phat(spectra), np.abs(spectra)
    weights = np.sqrt(magnitudes / (magnitudes.max(axis=(0, 2), keepdims=True) + 1e-30))
    null = np.log(2) * (weights**2 @ np.abs(phases).mT) + 1e-30
    coherence = np.median(np.abs((weights * phases) @ phases.conj().mT) ** 2 / null, axis=0)
    has_bleed = (coherence > MIN_BLEED_COHERENCE) & ~np.eye(len(tracks), dtype=bool)
    if not (has_bleed | has_bleed.T).any(axis=1).all():
        has_bleed |= _detect_moving_bleed([piece[tracks] for piece in excerpts.signals], rate)
    return tracks[(has_bleed | has_bleed.T).any(axis=1)]


def _detect_moving_bleed(signals: Sequence[Array], rate: int) -> Array:
    """Return (tracks, tracks). Movement destroys the coherence, but not a slot's GCC-PHAT peak."""
    size = SLOT_SECONDS * rate
    slots = [
        piece[:, start : start + size]
        for piece in signals
        for start in range(0, piece.shape[1] - size // 2, size)
    ]
    peak_counts = np.zeros((len(signals[0]), len(signals[0])), int)
    for slot in slots:
        for pair, delay in estimate_pairwise_delays(slot, rate).items():
            peak_counts[pair] += abs(delay) < MAX_BLEED_DELAY_SECONDS
    return np.asarray(peak_counts >= max(MIN_PEAK_FRACTION * len(slots), MIN_PEAK_COUNT))


def _expand_to_all_tracks(section: Candidate, segment: AnalysisSegment, tracks: Array) -> Candidate:
    """Extend a `section` that was fitted on `tracks`, so that the other tracks pass through."""
    track_count = segment.reader.channel_count
    selector = np.eye(track_count, dtype=np.float32)[tracks]
    others = np.setdiff1d(np.arange(track_count), tracks)
    model = replace(
        _expand_model(section.model, selector, tracks),
        references=tuple(range(track_count)),
        passthrough_tracks=tuple(others.tolist()),
        bypassed_outputs=tuple(tracks[list(section.model.bypassed_outputs)].tolist()),
    )
    energies = selector.T @ section.energies @ selector
    energies[others, others] = np.diag(segment.covariance)[others]
    ranges = zip(section.excerpts.starts, section.excerpts.signals, strict=True)
    pieces = [segment.reader.read(start, start + piece.shape[1]).T for start, piece in ranges]
    statistics = segment.statistics.select_interval(
        model.start, section.segment.reader.sample_count
    )
    estimate = section.estimate.map_outputs(np.arange(len(tracks)), tracks, track_count)
    input_sdr_db = np.full((track_count, track_count), -np.inf)
    input_sdr_db[:, tracks] = estimate.input_sdr_db
    return replace(
        section,
        segment=replace(segment, statistics=statistics),
        excerpts=replace(section.excerpts, signals=pieces),
        model=model,
        energies=energies,
        detected_source_count=section.detected_source_count + len(others),
        estimate=replace(estimate, input_sdr_db=input_sdr_db),
    )


def _expand_model(model: SeparationModel, selector: Array, tracks: Array) -> SeparationModel:
    """`selector` is (fitted tracks, all tracks)."""
    if isinstance(model, DemixingModel):
        model = add_residual_outputs(model, len(tracks), use_own_channels=True)
        passthrough = np.diag(1 - selector.sum(axis=0))
        unmixing, mixing = (
            selector.T @ matrix @ selector + passthrough
            for matrix in (model.unmixing, model.mixing)
        )
        return replace(model, unmixing=unmixing, mixing=mixing)
    spatial = model.spatial
    spatial = replace(
        spatial, whitening=spatial.whitening @ selector, energies=spatial.energies @ selector
    )
    destinations = tuple(int(tracks[each]) if each >= 0 else -1 for each in model.destinations)
    # A track whose speaker is silent keeps the room tone, and whatever else is unexplained.
    destinations += tuple(sorted(set(tracks.tolist()) - set(destinations))[:1])
    return replace(model, spatial=spatial, destinations=destinations)
