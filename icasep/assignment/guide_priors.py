"""Guided source separation (Boeddeker and others 2018): weight the frame priors by a guide.

The guide is a prior and not a gate, because a diarization omits overlaps and short turns. Its
labels do not replace the spatial components, since a speaker who moves needs several.
"""

from dataclasses import replace

from icasep.bss.fullrank.activity import SourceActivity
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.guide import Guide
from icasep.render.activity import build_turn_mask

BOUNDARY_MARGIN_SECONDS = 0.3
MIN_COMPONENT_WEIGHT = 0.05  # in the turns of a label that the component does not belong to


def weight_activity(activity: SourceActivity, guide: Guide) -> SourceActivity:
    """Lower each component's cell counts in other speakers' turns, which purifies its fit."""
    turns = [
        [(turn.start, turn.stop - turn.start) for turn in guide.turns if turn.label == label]
        for label in guide.labels
    ]
    affinities = activity.cell_counts @ build_turn_mask(turns, activity.times).T
    affinities /= affinities.max(axis=1, keepdims=True) + EPSILON
    is_active = build_turn_mask(turns, activity.times, BOUNDARY_MARGIN_SECONDS)
    weights = (affinities[:, :, None] ** 2 * is_active).max(axis=1) + ~is_active.any(axis=0)
    weights = weights.clip(MIN_COMPONENT_WEIGHT, 1)
    return replace(activity, cell_counts=activity.cell_counts * weights)
