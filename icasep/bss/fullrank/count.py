"""Count the spatial components in a room by agglomerative merging of a cACGMM.

The mixture starts with too many components. The least useful one is merged into its nearest
neighbor, until every merge costs as much likelihood as merging two real sources does.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.activity import SourceActivity
from icasep.bss.fullrank.cacgmm import CrossValidatedCACGMM, merge_folds, split_folds
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.bss.fullrank.initialization import initialize_priors
from icasep.bss.fullrank.model import MAX_SOURCES
from icasep.bss.fullrank.onsets import compute_onset_features, sum_adjacent_channels
from icasep.bss.interface import Excerpts
from icasep.threads import ordered_map

INITIAL_COMPONENT_COUNT = 10
SPARE_COMPONENT_COUNT = 3  # with fewer merges, a source may have had no initial component
INITIAL_EM_STEPS, EM_STEPS_PER_MERGE = 10, 3
# A component smaller than both has too few cells to be distinct: about 0.25 s of speech.
MIN_CELL_COUNT, MIN_RELATIVE_SIZE = 400, 0.1
# Merge costs between those of head movement or reverberation and those of real sources, in rooms
# with a T60 of up to 0.9 s. Under dense overlap few cells have one source, so sources differ less.
TURN_TAKING_MERGE_COST, DENSE_OVERLAP_MERGE_COST = 0.48, 0.25
# Adjacent speakers can cost as little as this, and so can two postures of one speaker.
AMBIGUOUS_MERGE_COST = 0.1


class MergePath(NamedTuple):
    """The solutions that merging passed through."""

    activities: dict[int, SourceActivity]  # by component count; one merge past `final_count` too
    final_count: int  # at which merging stopped
    is_ambiguous: bool  # whether the last merge cost more than AMBIGUOUS_MERGE_COST
    unambiguous_count: int  # before the first merge that cost more than AMBIGUOUS_MERGE_COST


def count_room_components(excerpts: Excerpts, min_count: int = 0) -> MergePath:
    """The path includes `min_count` components, even if merging continues past it."""
    directions, weights, times = compute_onset_features(excerpts, sum_adjacent_channels)
    folds, spare_count = (split_folds(directions), split_folds(weights)), SPARE_COMPONENT_COUNT
    first_count = max(INITIAL_COMPONENT_COUNT, min_count + 2 * spare_count)
    for initial_count in sorted({first_count, MAX_SOURCES + 2 * spare_count}):
        priors = split_folds(initialize_priors(directions, weights, initial_count))
        mixture = CrossValidatedCACGMM.initialize(*folds, priors).run_em(INITIAL_EM_STEPS)
        path = _merge_components(mixture, times)
        if path.final_count + spare_count <= initial_count:
            break
    return path


def get_source_activity(mixture: CrossValidatedCACGMM, times: Array) -> SourceActivity:
    return SourceActivity(times, merge_folds(mixture.cell_counts)[:-1, : len(times)])


def _merge_components(mixture: CrossValidatedCACGMM, times: Array) -> MergePath:
    activities, last_cost = {mixture.component_count: get_source_activity(mixture, times)}, 0.0
    unambiguous_count = 0
    while (count := mixture.component_count) > 1:
        for merged, cost in _propose_merges(mixture):
            activity = get_source_activity(merged, times)
            activities.setdefault(count - 1, activity)
            takes_turns = (activity if count > 2 else activities[count]).takes_turns
            max_cost = TURN_TAKING_MERGE_COST if takes_turns else DENSE_OVERLAP_MERGE_COST
            if cost <= max_cost or count > MAX_SOURCES:
                mixture, activities[count - 1], last_cost = merged, activity, cost
                if cost > AMBIGUOUS_MERGE_COST and count <= MAX_SOURCES:
                    unambiguous_count = max(unambiguous_count, count)
                break
        else:
            break
    is_ambiguous = last_cost > AMBIGUOUS_MERGE_COST and count < MAX_SOURCES
    return MergePath(activities, count, is_ambiguous, unambiguous_count or count)


def _propose_merges(mixture: CrossValidatedCACGMM) -> Iterator[tuple[CrossValidatedCACGMM, float]]:
    """Yield the merge and its cost for the least useful, most similar and smallest components."""
    similarities, sizes = mixture.compute_similarities(), mixture.component_sizes
    np.fill_diagonal(similarities, -np.inf)
    targets, similarity = similarities.argmax(axis=1), similarities.max(axis=1)
    losses = np.array(
        list(ordered_map(lambda pair: mixture.bound_merge_loss(*pair), enumerate(targets)))
    )
    indices = [int(np.argmin(losses / (sizes + MIN_CELL_COUNT)))]
    if similarity.max() > similarity[indices[0]] + 0.01:
        indices.append(int(similarity.argmax()))
    is_small = sizes < min(MIN_CELL_COUNT, MIN_RELATIVE_SIZE * sizes.max())
    for removed_index in [*indices, *np.flatnonzero(is_small)]:
        target_index = targets[removed_index]
        merged = mixture.merge(removed_index, target_index).run_em(EM_STEPS_PER_MERGE)
        # Head movement costs as much likelihood as a weak source, but leaves directions similar.
        cost = _compute_merge_cost(mixture, merged, sizes[[removed_index, target_index]])
        cost -= similarity[removed_index] / 2
        yield merged, 0.0 if is_small[[removed_index, target_index]].any() else cost


def _compute_merge_cost(
    mixture: CrossValidatedCACGMM, merged: CrossValidatedCACGMM, pair_sizes: Array
) -> float:
    """Return the log-likelihood lost per cell, relative to the model's gain per cell.

    As in Ward's method, the loss grows with the harmonic sum of the two sizes. Dividing by it
    makes a speaker with one sentence as distinct as any other.
    """
    cell_count = pair_sizes.prod() / (pair_sizes.sum() + EPSILON) + MIN_CELL_COUNT / 2
    gain = max(mixture.log_likelihood / (mixture.component_sizes.sum() + EPSILON), 0.1)
    return float((mixture.log_likelihood - merged.log_likelihood) / cell_count / gain)
