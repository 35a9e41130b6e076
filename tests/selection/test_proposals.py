"""Which models are proposed for a room."""

from dataclasses import replace

import numpy as np
import pytest
from scenes import build_segment, make_conversation

from icasep.bss.fullrank.activity import SourceActivity
from icasep.selection import proposals


@pytest.mark.parametrize("is_dereverberated, expected_counts", [(False, [3, 2]), (True, [3])])
def test_successive_positions_suggest_a_fixed_filter_unless_dereverberated(
    monkeypatch, is_dereverberated, expected_counts
):
    times = np.arange(90) / 10
    activity = SourceActivity(times, 100.0 * (times // 3 == np.c_[:3]))
    monkeypatch.setattr(proposals, "estimate_activities", lambda *_, **__: [activity])
    segment = build_segment(np.float32(make_conversation(3, 9)[0]))
    segment = replace(segment, is_dereverberated=is_dereverberated)
    _, candidates = proposals.propose_room_models(segment, "auto", None)
    assert [candidate.source_count for candidate in candidates] == expected_counts
