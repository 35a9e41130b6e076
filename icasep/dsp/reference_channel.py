"""The choice of the channel that a source is projected back to."""

import numpy as np

from icasep.arrays import Array
from icasep.dsp.assignment import solve_assignment


def select_reference_channels(
    energies: Array,
    *,
    is_distinct: bool = False,
    preferred: Array | None = None,
    min_energy_ratio: float = 0.0,
) -> Array:
    """Return each source's loudest channel, (sources,), from (sources, channels) `energies`.

    With `is_distinct`, no two sources share a channel while there are enough channels. A source
    keeps its `preferred` channel if that has over `min_energy_ratio` of its largest energy.
    """
    source_count, channel_count = energies.shape
    if is_distinct and source_count <= channel_count:
        # In the log domain, a microphone's gain does not change the assignment.
        channels = solve_assignment(np.log(energies + 1e-12 * energies.max() + 1e-300))
    else:
        channels = energies.argmax(axis=1)
    if preferred is None:
        return channels
    threshold = min_energy_ratio * energies.max(axis=1)
    return np.where(energies[range(source_count), preferred] > threshold, preferred, channels)
