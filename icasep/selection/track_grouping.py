"""Assign spatial components to tracks. A source has a component for each delay or gain."""

from dataclasses import replace

import numpy as np

from icasep.analysis.source_images import compute_image_energies
from icasep.arrays import Array
from icasep.bss.fullrank.activity import SourceActivity
from icasep.bss.fullrank.bands import dewhiten_covariances
from icasep.bss.fullrank.model import SpatialModel
from icasep.dsp.assignment import solve_assignment
from icasep.dsp.gcc_phat import apply_phat
from icasep.dsp.reference_channel import select_reference_channels
from icasep.messages.diagnostic import Diagnostic
from icasep.model import SpatialCovarianceModel
from icasep.quality.candidate import Candidate, evaluate_solution
from icasep.separators.solution import Solution

SIMILARITY_RANGE_HZ = 300, 2500
# Measured in rooms: 0.86 or more for two components of one speaker, and up to 0.66 otherwise.
MIN_SAME_POSITION_SIMILARITY = 0.8
MAX_SAME_LEVEL_DB = 1.5  # speakers who are each 1 dB louder on their own track differ by 2 dB


def group_by_track(solution: Solution, activity: SourceActivity) -> Candidate:
    """Give each track at most one output. `activity` has a row for each component of `solution`."""
    model, (component_count, track_count) = solution.model, solution.energies.shape
    assert isinstance(model, SpatialCovarianceModel)
    if component_count <= track_count and (activity.is_panned or activity.levels is not None):
        return evaluate_solution(solution)
    sets = activity.find_concurrent_sets()
    differs_by_gain, differs_by_delay = compare_positions(model.spatial)
    # Components that never sound together, and differ only by a delay, are one source.
    is_same_source = differs_by_delay & ~(sets.T @ sets) | np.eye(component_count, dtype=bool)
    sources = np.unique(is_same_source.argmax(axis=1), return_inverse=True)[1]
    membership = sources == np.arange(sources.max() + 1)[:, None]
    if len(membership) == component_count <= track_count:
        return evaluate_solution(solution)
    if len(membership) <= track_count:
        tracks = select_reference_channels(membership @ solution.energies, is_distinct=True)
    else:
        tracks = assign_tracks(membership @ solution.energies, sets @ membership.T)
    references, destinations = np.unique(tracks[sources], return_inverse=True)
    model = replace(
        model, destinations=tuple(destinations.tolist()), references=tuple(references.tolist())
    )
    energies = compute_image_energies(model, solution.excerpts)
    candidate = evaluate_solution(replace(solution, model=model, energies=energies))
    # Automatic gain control gives a source a component for each gain.
    is_duplicate = np.triu(differs_by_gain & (destinations[:, None] == destinations), 1)
    if (sets & ~(sets @ is_duplicate)).sum(axis=1).max() <= track_count:
        return candidate
    return candidate.add_diagnostics(Diagnostic("source_without_track"))


def compare_positions(spatial: SpatialModel) -> tuple[Array, Array]:
    """Return two (components, components) masks: those that differ only by gains, and by delays.

    The phase between two tracks has a fine structure over frequency that identifies a position.
    """
    first, last = (round(each * spatial.frame_seconds) for each in SIMILARITY_RANGE_HZ)
    bins = slice(min(first, len(spatial.whitening) // 2), last)
    covariances = dewhiten_covariances(spatial.covariances[bins], spatial.whitening[bins])
    levels_db = 10 * np.log10(spatial.energies + 1e-9 * spatial.energies.max() + 1e-300)
    differences_db = levels_db[:, None] - levels_db
    is_similar = np.zeros((2, spatial.source_count, spatial.source_count), bool)
    for component, track in enumerate(spatial.energies.argmax(axis=1)):
        phases = apply_phat(np.delete(covariances[:, :, track], track, axis=2))
        products = phases * phases[:, component, None].conj()
        correlations = np.abs(np.fft.fft(products, 4 * len(phases), axis=0)) / len(phases)
        similarities = np.array([correlations[0], correlations.max(axis=0)]).mean(axis=2)
        is_similar[:, component] = similarities > MIN_SAME_POSITION_SIMILARITY
    return is_similar[0], is_similar[1] & (np.ptp(differences_db, axis=2) < MAX_SAME_LEVEL_DB)


def assign_tracks(energies: Array, concurrent_sets: Array) -> Array:
    """Return each component's track, from (components, tracks) `energies`.

    Only concurrent components are different sources, so only those in a row of the
    (sets, components) mask `concurrent_sets` compete for tracks. The fullest row decides first.
    """
    component_count, track_count = energies.shape
    sets = np.vstack([np.unique(concurrent_sets, axis=0), np.eye(component_count, dtype=bool)])
    tracks = np.full(component_count, -1)
    for index in np.lexsort((-(sets @ energies.sum(axis=1)), -sets.sum(axis=1))):
        components = np.flatnonzero(sets[index])
        if (is_new := tracks[components] < 0).any():
            assigned = _assign_concurrent_components(energies[components])
            tracks[components[is_new]] = assigned[is_new]
            if len(components) == track_count:
                # A smaller set can be assigned only once the tracks' gains are removed.
                energies = energies / _estimate_gains(energies[components[np.argsort(assigned)]])
    return tracks


def _assign_concurrent_components(energies: Array) -> Array:
    """A surplus component joins the track that it contributes most to."""
    component_count, track_count = energies.shape
    if component_count <= track_count:
        return select_reference_channels(energies, is_distinct=True)
    fractions = energies / energies.sum(axis=0)
    tracks: Array = fractions.argmax(axis=1)
    tracks[solve_assignment(fractions.T)] = np.arange(track_count)
    return tracks


def _estimate_gains(energies: Array) -> Array:
    """Return the power gains that make the bleed symmetric. Row k is the source of track k."""
    levels = np.log(energies + 1e-12 * energies.max())
    bleed = levels - np.diag(levels)[:, None]
    return np.asarray(np.exp((bleed - bleed.T).mean(axis=0) / 2))
