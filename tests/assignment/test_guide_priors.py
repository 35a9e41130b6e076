import numpy as np

from icasep.assignment.guide_priors import MIN_COMPONENT_WEIGHT, weight_activity
from icasep.bss.fullrank.activity import SourceActivity
from icasep.guide import Guide, create_turn

TIMES = np.arange(12.0)


def weight_counts(cell_counts, *turns):
    guide = Guide(tuple(create_turn(*turn, "test") for turn in turns))
    return weight_activity(SourceActivity(TIMES, np.array(cell_counts)), guide).cell_counts


def test_a_component_is_attenuated_only_in_the_turns_of_another_label():
    first, second = [10.0] * 4 + [1] * 4 + [5] * 4, [1.0] * 4 + [10] * 4 + [5] * 4
    weights = weight_counts([first, second], (0, 3.5, "a"), (4, 7.5, "b")) / [first, second]
    low = MIN_COMPONENT_WEIGHT
    np.testing.assert_allclose(weights[0], [1] * 4 + [low] * 4 + [1] * 4, rtol=1e-6)
    np.testing.assert_allclose(weights[1], [low] * 4 + [1] * 4 + [1] * 4, rtol=1e-6)


def test_a_position_that_two_speakers_share_keeps_its_counts():
    counts = weight_counts([[10.0] * 12], (0, 5.5, "a"), (6, 11.5, "b"))
    np.testing.assert_allclose(counts, 10, rtol=1e-6)
