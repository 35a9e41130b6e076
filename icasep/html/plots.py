"""Build the page's charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.scores import Score
from icasep.dsp.moments import standardize_rows
from icasep.html.chart import Axis, Chart

HISTOGRAM_LIMIT_STD, HISTOGRAM_BIN_COUNT = 6.0, 61
MIN_DENSITY = 2e-5  # about one sample per bin
RATIO_LIMIT_STD = 3.0  # beyond this, the density ratio would dominate the axis
SCATTER_POINT_COUNT = 4000


def plot_histogram(name: str, samples: Array, score: Score | None, prior_name: str) -> Chart:
    """The density axis is logarithmic, so that the tails are visible."""
    counts, edges = np.histogram(
        _standardize_samples(samples),
        HISTOGRAM_BIN_COUNT,
        (-HISTOGRAM_LIMIT_STD, HISTOGRAM_LIMIT_STD),
    )
    density = counts / (len(samples) * (edges[1] - edges[0]))
    chart = Chart(
        f"Histogram of {name}",
        Axis("standard deviations", -HISTOGRAM_LIMIT_STD, HISTOGRAM_LIMIT_STD),
        Axis("density", MIN_DENSITY, max(2, 1.5 * density.max()), log=True),
    )
    chart.add_line("bars", edges.repeat(2), np.pad(density.repeat(2), 1), "output")
    y = np.linspace(-HISTOGRAM_LIMIT_STD, HISTOGRAM_LIMIT_STD, 121)
    if score:
        chart.add_line("model", y, compute_prior_density(score, y), prior_name)
    chart.add_line("gaussian", y, _compute_gaussian_density(y), "Gaussian")
    return chart


def plot_density_ratio(score: Score, prior_name: str) -> Chart:
    """Plot a ratio, because the extended priors are within a few percent of the Gaussian."""
    y = np.linspace(-RATIO_LIMIT_STD, RATIO_LIMIT_STD, 121)
    excess = 100 * (compute_prior_density(score, y) / _compute_gaussian_density(y) - 1)
    limit = 1.1 * float(np.abs(excess).max())
    chart = Chart(
        f"The {prior_name} against the Gaussian",
        Axis("standard deviations", -RATIO_LIMIT_STD, RATIO_LIMIT_STD),
        Axis("% more likely than Gaussian", -limit, limit),
    )
    chart.add_line("excess", [-RATIO_LIMIT_STD, *y, RATIO_LIMIT_STD], np.pad(excess, 1))
    chart.add_line("model", y, excess, prior_name)
    chart.add_line("gaussian", [-RATIO_LIMIT_STD, RATIO_LIMIT_STD], [0, 0], "Gaussian")
    return chart


def compute_prior_density(score: Score, y: Array) -> Array:
    """Return exp(-integral of phi) at `y`, normalised and scaled to unit variance."""
    grid, spacing = np.linspace(-30, 30, 3001, retstep=True)
    phi = score(grid[None])[0][0]
    energy = (np.cumsum(phi) - phi / 2) * spacing
    density = np.exp(energy.min() - energy)
    density /= density.sum() * spacing
    deviation = np.sqrt(density @ grid**2 * spacing)
    return np.asarray(deviation * np.interp(deviation * y, grid, density))


def plot_scatter(label: str, names: Sequence[str], signals: Array) -> Chart:
    """`signals` is (2, samples). Each row is standardised."""
    x, y = (
        _standardize_samples(row)[:: max(len(row) // SCATTER_POINT_COUNT, 1) | 1] for row in signals
    )
    limit = max(float(np.quantile(np.abs([x, y]), 0.998)), 2.0)
    x_axis, y_axis = (Axis(name, -limit, limit) for name in names)
    chart = Chart(label, x_axis, y_axis, height=Chart.width)
    chart.add_points("scatter", x, y)
    return chart


def plot_history(name: str, source: dict[str, Any]) -> Chart:
    """Both axes are centred on zero, because the sign determines the decision."""
    history, switches = source["history"], source["switches"]
    end = max([*history["time"], *(switch["time"] for switch in switches), 0.01])
    left_axis, right_axis = (
        _build_symmetric_axis(key, history[key]) for key in ("kurtosis", "criterion")
    )
    chart = Chart(
        f"Kurtosis and criterion of {name}", Axis("seconds", 0, end), left_axis, right_axis
    )
    chart.add_line("zero", [0, end], [0, 0])
    chart.add_line("primary", history["time"], history["kurtosis"], "kurtosis")
    chart.add_line(
        "secondary", history["time"], history["criterion"], "criterion", y_axis=right_axis
    )
    for switch in switches:
        times, decision = [switch["time"]] * 2, switch["to"]
        chart.add_line(
            f"to-{decision}", times, [left_axis.low, left_axis.high], f"switch to {decision}"
        )
    return chart


def plot_convergence(step_sizes: Sequence[float | None]) -> Chart:
    sizes = np.maximum(np.array(step_sizes, float), 1e-9)
    low, high = np.floor(np.log10([np.nanmin(sizes), np.nanmax(sizes)]))
    chart = Chart(
        "The size of each step",
        Axis("step", 0, max(len(sizes) + 1, 6)),
        Axis("size of the step", 10**low, 10 ** (high + 1), log=True),
    )
    steps = np.arange(len(sizes)) + 1
    chart.add_line("primary", steps, sizes)
    if len(sizes) < 40:
        chart.add_points("primary points", steps, sizes)
    return chart


def _standardize_samples(samples: Array) -> Array:
    return np.asarray(standardize_rows(samples[None] - samples.mean())[0])


def _compute_gaussian_density(y: Array) -> Array:
    return np.asarray(np.exp(-y * y / 2) / np.sqrt(2 * np.pi))


def _build_symmetric_axis(title: str, values: Sequence[float | None]) -> Axis:
    limit = 1.1 * max([0.01, *(abs(value or 0) for value in values)])
    return Axis(title, -limit, limit)
