"""Source activity as SVG paths of bounded size, and as turn times for the page's scripts."""

import json
import math

import numpy as np

from icasep.render.activity import FRAME_SECONDS
from icasep.render.renderer import Turns

MAX_TOTAL_CELLS = 300_000  # over all lanes: 48 ms per cell for an hour of four sources


def build_lanes(turns: Turns, duration_seconds: float) -> tuple[int, list[str]]:
    """Return the cell count of a lane, and for each source a path with a segment per turn."""
    cell_count = max(min(round(duration_seconds / FRAME_SECONDS), MAX_TOTAL_CELLS // len(turns)), 1)
    cells_per_second = cell_count / duration_seconds
    return cell_count, [_build_path(lane, cell_count, cells_per_second) for lane in turns]


def format_turns(turns: list[tuple[float, float]], duration_seconds: float) -> str:
    """Return JSON [start, end] pairs in seconds. Rounding moves no time past the duration."""
    max_end = math.floor(1000 * duration_seconds) / 1000
    pairs = [(round(start, 3), min(round(start + length, 3), max_end)) for start, length in turns]
    return json.dumps([(start, end) for start, end in pairs if start < end], separators=(",", ":"))


def _build_path(turns: list[tuple[float, float]], cell_count: int, cells_per_second: float) -> str:
    is_active = np.zeros(cell_count, bool)
    for start, duration in turns:
        first_cell = round(start * cells_per_second)
        end_cell = max(round((start + duration) * cells_per_second), first_cell + 1)
        is_active[first_cell:end_cell] = True
    edges = np.flatnonzero(np.diff(is_active, prepend=False, append=False))
    runs = np.diff(edges, prepend=0).reshape(-1, 2).tolist()
    return "M0 0" + "".join(f"m{gap} 0h{length}" for gap, length in runs)
