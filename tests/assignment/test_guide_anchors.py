"""Which segments a guide's turn anchors."""

import numpy as np
import pytest

from icasep.assignment.guide_anchors import find_anchors
from icasep.assignment.speaker_clustering import NO_ANCHOR
from icasep.assignment.speaker_segments import Segments
from icasep.guide import Guide, create_turn


@pytest.mark.parametrize(("weight", "expected"), [(50, 0), (15, NO_ANCHOR)])
def test_another_speaker_within_a_turn_is_anchored_only_if_alone(weight, expected):
    starts, stops, clusters = np.array([[0, 3, 5], [3, 5, 8], [0, 1, 0]])
    segments = Segments(starts, stops, clusters, np.array([75, weight, 75]), *np.zeros((4, 3)))
    anchors = find_anchors(Guide((create_turn(0, 8, "ann", ""),)), segments, clusters)
    assert anchors.label_indices.tolist() == [0, expected, 0]
