"""Sequenced sounds correlate at long delays, which must not be taken for misaligned channels."""

import numpy as np
import pytest
from support import RATE

from icasep.bss.interface import Excerpts
from icasep.diagnostics.measurements import _estimate_slot_delays, _remove_repetition_delays


@pytest.mark.parametrize("offset_seconds", [0, 0.4])
def test_only_a_real_offset_remains_among_the_delays_of_repeated_samples(offset_seconds):
    first, second, sample = np.random.default_rng(0).standard_normal((3, 6 * RATE))
    # Channels 2 and 3 have bleed from channel 1, and trigger one sample 1 s apart.
    channels = [first + second, first + sample, second + np.roll(sample, RATE)]
    channels.append(np.roll(first, round(offset_seconds * RATE)))
    slots = _estimate_slot_delays(Excerpts([np.float32(channels)], [0], RATE))
    assert abs(slots[0][1, 2]) == pytest.approx(1, abs=0.01)
    expected = {(0, 3), (1, 3)} if offset_seconds else set()
    assert set(_remove_repetition_delays(slots)[0]) == expected
