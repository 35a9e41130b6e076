"""The inputs and results of a separation method.

A method is a module with `fit(excerpts: Excerpts, settings: Settings) -> Fit`, which is named as in
scikit-learn. An instantaneous method receives whitened excerpts with one channel per source. A
convolutive method receives the microphone signals at unit power, and a third argument `initial`:
the (bins, sources, channels) unmixing matrices of an earlier fit, or None.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Literal

import numpy as np
lazy import soxr  # type: ignore[import-untyped, unused-ignore]

from icasep.arrays import Array
from icasep.catalog import Method
from icasep.dsp.bandwidth import select_analysis_rate
from icasep.progress import report_step
from icasep.settings import Settings

Decision = Literal["super", "sub"]
type Variant = dict[str, Any]  # {field of Settings: the value that was used}


@dataclass(frozen=True)
class Excerpts:
    """Segments of a recording in time order, without DC. They are not contiguous."""

    signals: list[Array]  # float32 (channels, samples)
    starts: list[int]  # the position of each in the recording, in samples at `rate`
    rate: int

    @property
    def channel_count(self) -> int:
        return len(self.signals[0])

    @property
    def sample_count(self) -> int:
        return sum(piece.shape[1] for piece in self.signals)

    def concatenate_signals(self) -> Array:
        """Concatenate the excerpts to (channels, samples)."""
        return self.signals[0] if len(self.signals) == 1 else np.concatenate(self.signals, axis=1)

    def convert_to_seconds(self, index: Array | int) -> Array:
        """Convert sample indices of the concatenated excerpts to seconds in the recording."""
        edges = np.cumsum([0, *(piece.shape[1] for piece in self.signals[:-1])])
        excerpt = np.searchsorted(edges, index, side="right") - 1
        return np.asarray((np.array(self.starts)[excerpt] + index - edges[excerpt]) / self.rate)

    def subsample_signals(self, sample_count: int) -> Excerpts:
        """Keep every n-th excerpt, for a total of about `sample_count` samples."""
        stride = max(1, round(self.sample_count / sample_count))
        return replace(self, signals=self.signals[::stride], starts=self.starts[::stride])

    def apply_matrix(self, matrix: Array) -> Excerpts:
        """Apply a real (outputs, channels) `matrix`."""
        matrix = matrix.astype(np.float32)
        return replace(self, signals=[matrix @ piece for piece in self.signals])

    def downsample_for_analysis(self) -> Excerpts:
        """Resample to a rate that depends on the signal's bandwidth, and not on the file's rate.

        Use this before a measurement that averages over bins or has a budget in samples.
        """
        return self.resample(select_analysis_rate(self.concatenate_signals(), self.rate))

    def resample(self, rate: int) -> Excerpts:
        if rate == self.rate:
            return self
        pieces = [np.ascontiguousarray(soxr.resample(x.T, self.rate, rate).T) for x in self.signals]
        return Excerpts(pieces, [start * rate // self.rate for start in self.starts], rate)


@dataclass(frozen=True)
class Switch:
    """One change of an output's sub/super-Gaussian decision."""

    time: float  # seconds
    to: Decision
    kurtosis: float
    criterion: float


@dataclass
class SwitchLog:
    """The sub/super-Gaussian decisions about one output."""

    decision: Decision = "super"
    count: int = 0  # of all switches
    switches: list[Switch] = field(default_factory=list)  # the most recent ones
    # (seconds, kurtosis, criterion)
    history: list[tuple[float, float, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Convergence:
    converged: bool
    changes: tuple[float, ...]  # the size of each iteration's update


@dataclass(frozen=True)
class Fit:
    unmixing: Array  # (bins, sources, channels); instantaneous mixing has one real bin
    convergence: Convergence
    mixing: Array | None = None  # (bins, channels, sources), if not the inverse of `unmixing`
    logs: list[SwitchLog] | None = None  # per output, for extended Infomax
    variant: Variant = field(default_factory=dict)  # the settings that the method chose


def iterate_until_converged(
    step: Callable[[], float], tolerance: float, max_iterations: int
) -> Convergence:
    """Call `step` until the change that it returns is below `tolerance`."""
    changes: list[float] = []
    while len(changes) < max_iterations:
        changes.append(float(step()))
        report_step()
        if changes[-1] < tolerance:
            return Convergence(True, tuple(changes))
    return Convergence(False, tuple(changes))


def run_method(
    method: Method, excerpts: Excerpts, settings: Settings, *initial: Array | None
) -> Fit:
    fit: Fit = import_module(f"icasep.bss.{method.module}").fit(excerpts, settings, *initial)
    return fit
