"""Measure loudness and true peak (ITU-R BS.1770) with libavfilter's `ebur128`."""

import math
from array import array
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from av.filter import Graph

from icasep.arrays import Array
from icasep.io.encoding import create_mono_frame

STEP_SECONDS, WINDOW_SECONDS = 0.1, 0.4  # of the momentary loudness
ABSOLUTE_GATE_LUFS, RELATIVE_GATE_LU = -70.0, -10.0
MIN_RATE_HZ = 8000  # the K-weighting filter is unstable at much lower rates


@dataclass(frozen=True)
class Loudness:
    integrated_lufs: float  # -inf for silence
    true_peak_dbtp: float  # -inf if it was not measured


class LoudnessMeter:
    """Measures one channel."""

    def __init__(self, rate: int, measure_peak: bool = False) -> None:
        self._rate, self._sample_count = rate, 0
        self._momentary_lufs, self._metadata = array("f"), dict[str, str]()
        self._graph = graph = Graph()
        graph.threads = 1
        graph.link_nodes(
            graph.add_abuffer(
                sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
            ),
            graph.add("aresample", str(max(rate, MIN_RATE_HZ))),
            graph.add("ebur128", metadata="1", peak="true" if measure_peak else "none"),
            graph.add("abuffersink"),
        ).configure()

    def add_samples(self, samples: Array) -> None:
        self._graph.push(create_mono_frame(samples, self._rate, self._sample_count))
        self._sample_count += len(samples)
        with suppress(BlockingIOError):
            while True:
                self._metadata = self._graph.pull().metadata
                self._momentary_lufs.append(float(self._metadata["lavfi.r128.M"]))

    def get_momentary_power(self) -> Array:
        """Return 10^(LUFS / 10) for each step. Window k ends with step k."""
        return np.asarray(
            10 ** (np.nan_to_num(np.array(self._momentary_lufs, float), nan=-np.inf) / 10)
        )

    def finish(self) -> Loudness:
        """Silence completes the first window, and then flushes the last samples for the peak."""
        if (missing_count := math.ceil(WINDOW_SECONDS * self._rate) - self._sample_count) > 0:
            self.add_samples(np.zeros(missing_count, np.float32))
        lufs = float(self._metadata.get("lavfi.r128.I", ABSOLUTE_GATE_LUFS))
        self.add_samples(np.zeros(round(2 * STEP_SECONDS * self._rate), np.float32))
        peak = float(self._metadata.get("lavfi.r128.true_peak", 0))
        return Loudness(
            lufs if lufs > ABSOLUTE_GATE_LUFS else -math.inf,
            20 * math.log10(peak) if peak else -math.inf,
        )


def measure_loudness(blocks: Iterable[Array], rate: int, measure_peak: bool = False) -> Loudness:
    meter = LoudnessMeter(rate, measure_peak)
    for block in blocks:
        meter.add_samples(block)
    return meter.finish()


def compute_gated_power(momentary_power: Array) -> float:
    """Return the mean of the windows that pass the relative gate, or 0 if there are none."""
    if not momentary_power.any():
        return 0.0
    threshold = momentary_power.mean() * 10 ** (RELATIVE_GATE_LU / 10)
    return float(momentary_power[momentary_power >= threshold].mean())
