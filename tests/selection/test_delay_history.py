"""The delay test of a stream that has been a room so far."""

import numpy as np
import pytest
from scenes import build_segment, make_drifting_bleed
from support import add_white_noise

from icasep.quality.delays import DelayEvidence
from icasep.selection.mixing_type import measure_channel_delays


@pytest.mark.parametrize("max_delay_seconds", [0, 0.004])
def test_a_room_stays_a_room_only_while_its_moving_delays_remain(max_delay_seconds):
    mix = make_drifting_bleed(max_delay_seconds)
    segment = build_segment(np.float32(add_white_noise(0.05 * mix.T, 40)))
    delays = measure_channel_delays(segment, previous=DelayEvidence(6.0, -14.0))
    assert delays.is_significant == bool(max_delay_seconds)
