"""Select a model for each interval in which a track is missing, from the tracks that remain."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.messages.diagnostic import Diagnostic
from icasep.model import DemixingModel, SeparationModel
from icasep.preprocess.availability import Availability
from icasep.quality.candidate import Candidate
from icasep.render.marginalization import marginalize_model
from icasep.selection.tracks import fit_tracks
from icasep.separators.solution import get_longest_section

# A set of tracks gets a fit of its own if it lasts this long, and the main fit is insufficient.
MIN_REFIT_SECONDS, MAX_REFIT_COUNT = 10, 3
SUFFICIENT_FIT_SECONDS = 60
MIN_REPORTED_SECONDS = 1.0
# A track that is missing for this long, and for this fraction, makes the verdict `partial`.
MIN_PARTIAL_SECONDS, MIN_PARTIAL_FRACTION = 15, 0.1
MIN_COMPLETE_FIT_FRACTION = 0.8  # a fit on less may lack a source that is active elsewhere


@dataclass(frozen=True)
class GapPlan:
    sections: list[SeparationModel]  # to render, in time order
    candidates: list[Candidate]  # of the main fit, with the diagnostics that affect the verdict
    warnings: list[Diagnostic]
    is_fit_partial: bool


def plan_track_gaps(
    segment: AnalysisSegment, candidates: list[Candidate], availability: Availability
) -> GapPlan | None:
    """Return None if no filtered track has a gap."""
    all_tracks, first = np.arange(segment.reader.channel_count), candidates[0].model
    has_all_outputs = first.references == tuple(all_tracks)
    tracks = np.setdiff1d(all_tracks, first.passthrough_tracks)
    if not has_all_outputs:
        tracks = np.array(segment.channel_analysis.usable_channels)
    availability = availability.select_tracks(tracks)
    if availability.is_valid.all():
        return None
    longest = get_longest_section(candidates)
    may_refit = has_all_outputs and not longest.details.is_saved
    fits = _refit_subsets(segment, longest, availability) if may_refit else {}

    @cache
    def restrict_candidate(candidate: Candidate, is_valid: tuple[bool, ...]) -> SeparationModel:
        if all(is_valid):
            return candidate.model
        if not has_all_outputs:
            return _restrict_outputs(candidate.model, np.array(is_valid))
        # A track without a source in the fit may have one here, which must not be removed.
        return marginalize_model(candidate.model, is_valid & candidate.energies.any(axis=1))

    sections = []
    for (start, stop), row in zip(
        pairwise(availability.bounds.tolist()), availability.is_valid.tolist(), strict=True
    ):
        is_valid = tuple(row)
        fit = fits.get(is_valid, candidates)
        starts = [0, *(candidate.model.start for candidate in fit[1:]), stop]
        for candidate, (first_sample, last_sample) in zip(fit, pairwise(starts), strict=True):
            if first_sample < stop and last_sample > start:
                is_refit = is_valid in fits
                model = candidate.model if is_refit else restrict_candidate(candidate, is_valid)
                sections.append(replace(model, start=max(start, first_sample)))
    diagnostics = _describe_gaps(segment, availability, longest.details.is_saved)
    problems = [each for each in diagnostics if each.severity != "warning"]
    common_fraction = availability.count_common_samples(tracks) / segment.reader.sample_count
    return GapPlan(
        sections,
        [each.add_diagnostics(*problems) if each is longest else each for each in candidates],
        [each for each in diagnostics if each.severity == "warning"],
        common_fraction < MIN_COMPLETE_FIT_FRACTION,
    )


def _restrict_outputs(model: SeparationModel, is_valid: Array) -> SeparationModel:
    """`marginalize_model` for a model in which output k need not be track k."""
    references, outputs = np.array(model.references), np.arange(len(model.references))
    marginal = marginalize_model(model, is_valid)
    if isinstance(marginal, DemixingModel):
        marginal = marginal.route_sources(references, outputs, len(outputs), references)
        return replace(marginal, bypassed_outputs=tuple(outputs.tolist()))
    bypassed = {*model.bypassed_outputs, *outputs[~is_valid[references]].tolist()}
    return replace(marginal, bypassed_outputs=tuple(sorted(bypassed)))


def _refit_subsets(
    segment: AnalysisSegment, main: Candidate, availability: Availability
) -> dict[tuple[bool, ...], list[Candidate]]:
    """Fit each set of valid tracks for which the marginal of the `main` fit is insufficient."""
    rate, all_tracks = segment.reader.rate, np.arange(segment.reader.channel_count)
    is_fitted = ~np.isin(all_tracks, main.model.passthrough_tracks)
    fitted_seconds = availability.count_common_samples(all_tracks) / rate
    subsets, indices = np.unique(availability.is_valid, axis=0, return_inverse=True)
    durations = np.bincount(indices.ravel(), np.diff(availability.bounds)) / rate
    fits: dict[tuple[bool, ...], list[Candidate]] = {}
    for index in np.argsort(-durations):
        is_valid, seconds = subsets[index], durations[index]
        tracks = np.flatnonzero(is_valid & is_fitted)
        if is_valid.all() or len(tracks) < 2 or seconds < MIN_REFIT_SECONDS:
            continue
        is_sufficient = (
            main.filter == "adaptive"
            and main.energies[tracks].any(axis=1).all()
            and fitted_seconds >= min(seconds / 2, SUFFICIENT_FIT_SECONDS)
        )
        if not is_sufficient and len(fits) < MAX_REFIT_COUNT:
            fits[tuple(is_valid.tolist())] = fit_tracks(segment, tracks, availability)[0].sections
    return fits


def _describe_gaps(
    segment: AnalysisSegment, availability: Availability, is_saved: bool
) -> list[Diagnostic]:
    rate, diagnostics = segment.reader.rate, []
    duration = segment.reader.sample_count / rate
    for track, channel in enumerate(segment.channel_indices):
        gaps: Array = availability.get_gaps(np.array([track])) / rate
        if (seconds := float(np.diff(gaps).sum())) < MIN_REPORTED_SECONDS:
            continue
        is_long = seconds >= max(MIN_PARTIAL_SECONDS, MIN_PARTIAL_FRACTION * duration)
        diagnostics.append(
            Diagnostic(
                "track_missing",
                severity="partial" if is_long and not is_saved else "warning",
                track=channel + 1,
                missing_seconds=round(seconds, 2),
                seconds=round(float(gaps[0, 0]), 2),
            )
        )
    return diagnostics
