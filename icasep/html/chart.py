"""Map data to chart coordinates. The template renders the result as SVG.

A plotting library takes longer to import than most separations take to run.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from icasep.arrays import Array

MAX_TICK_INTERVALS = 6


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    log: bool = False

    def normalize_values(self, values: ArrayLike) -> Array:
        """Map [low, high] to [0, 1]. Outliers are clamped to [-1, 2], and the SVG clips them."""
        scaled = np.array([self.low, self.high, *np.ravel(values)], float)
        scaled = np.log10(np.maximum(scaled, 1e-300)) if self.log else scaled
        return np.asarray(np.clip((scaled[2:] - scaled[0]) / (scaled[1] - scaled[0]), -1, 2))

    def compute_ticks(self) -> list[tuple[float, str]]:
        """Return the normalised position and the label of each tick."""
        low, high = np.log10([self.low, self.high]) if self.log else (self.low, self.high)
        min_step = max((high - low) / MAX_TICK_INTERVALS, 1 if self.log else 0)
        decade = 10 ** math.floor(math.log10(min_step))
        step = next(decade * digit for digit in (1, 2, 5, 10) if decade * digit >= min_step)
        values = step * np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        values = 10.0**values if self.log else values
        labels = (f"{value:g}" for value in values)
        return list(zip(self.normalize_values(values).tolist(), labels, strict=True))


@dataclass
class Chart:
    label: str  # for screen readers
    x_axis: Axis
    y_axis: Axis
    right_axis: Axis | None = None
    width: int = 320  # of the plot area, in SVG units
    height: int = 150
    paths: list[tuple[str, str]] = field(default_factory=list)  # (CSS classes, SVG path data)
    legend: dict[str, str] = field(default_factory=dict)  # CSS classes by series name

    def add_line(
        self, css_class: str, x: ArrayLike, y: ArrayLike, name: str = "", y_axis: Axis | None = None
    ) -> None:
        points = self._format_points(x, y, y_axis or self.y_axis)
        self._add_path(css_class, f"M{'L'.join(points)}h0" if points else "", name)

    def add_points(self, css_class: str, x: ArrayLike, y: ArrayLike, name: str = "") -> None:
        """Each point is a zero-length line with round caps."""
        points = dict.fromkeys(self._format_points(x, y, self.y_axis))
        self._add_path(css_class, "".join(f"M{point}h0" for point in points), name)

    def _add_path(self, css_class: str, path: str, name: str) -> None:
        self.paths.append((css_class, path))
        if name:
            self.legend[name] = css_class

    def _format_points(self, x: ArrayLike, y: ArrayLike, y_axis: Axis) -> list[str]:
        """Return SVG coordinates, without the non-finite points."""
        svg_x = self.x_axis.normalize_values(x) * self.width
        svg_y = (1 - y_axis.normalize_values(y)) * self.height
        points = np.column_stack([svg_x, svg_y])
        finite_points = points[np.isfinite(points).all(axis=1)].round(1).tolist()
        return [f"{left:.4g} {top:.4g}" for left, top in finite_points]
