"""Render the outputs without the room tone of `--noise-reduction`, which a sum would multiply."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

from icasep.arrays import Array
from icasep.progress import Progress
from icasep.separation import SeparationPlan


def render_without_room_tone(plan: SeparationPlan, progress: Progress) -> Iterator[Array]:
    """Yield (samples, outputs) blocks, and leave `plan` and its report unchanged."""
    spec = replace(plan.output_spec, noise_reduction_db=None)
    plan = replace(plan, output_spec=spec, report=deepcopy(plan.report))
    for block in plan.render_blocks(lambda _, fraction: progress("mixing", fraction)):
        yield block.T
