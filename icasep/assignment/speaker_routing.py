"""Turn each component's sequence of speakers into a model, and reuse it on another recording."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.model import SpatialModel
from icasep.bss.fullrank.schedule import FINGERPRINT_LENGTH, SourceSchedule
from icasep.model import SeparationModel, SpatialCovarianceModel
from icasep.preprocess.reader import AudioReader

PROBE_SECONDS = 0.25
PROBE_FLOOR = 1e-3  # relative to the mean power of the probes
# A copy at another gain, or through a lossy codec, is still the same recording.
MAX_FINGERPRINT_ERROR_DB, MAX_DURATION_ERROR_SECONDS = 1.0, 0.1


class Timeline(NamedTuple):
    """The outputs of one component. Each array is (intervals,)."""

    starts: Array  # seconds, ascending from 0
    outputs: Array  # -1 for the residual
    weights: Array  # proportional to the component's activity in the interval

    @classmethod
    def create_constant(cls, output: int) -> Timeline:
        return cls(np.zeros(1), np.array([output]), np.ones(1))

    def get_outputs(self, times: Array) -> Array:
        return np.asarray(self.outputs[np.searchsorted(self.starts[1:], times, "right")])


def route_components(
    reader: AudioReader, spatial: SpatialModel, timelines: list[Timeline]
) -> tuple[SpatialModel, Array]:
    """Return a model with one source per (component, output) pair, and each source's output."""
    pairs = [
        (component, output, np.average(timeline.outputs == output, weights=timeline.weights))
        for component, timeline in enumerate(timelines)
        for output in np.unique(timeline.outputs)
    ]
    components, destinations, shares = map(np.array, zip(*pairs, strict=True))
    routed = spatial.select_sources(components)
    if len(pairs) == spatial.source_count:
        return routed, destinations
    changes = np.unique(np.concatenate([timeline.starts for timeline in timelines]))
    outputs = np.array([timeline.get_outputs(changes) for timeline in timelines])
    is_enabled = destinations == outputs[components].T
    duration = reader.sample_count / reader.rate
    schedule = SourceSchedule(changes, is_enabled, duration, _compute_fingerprint(reader, duration))
    energies = routed.energies * shares[:, None]
    return replace(routed, energies=energies, schedule=schedule), destinations


def adapt_schedule(model: SeparationModel, reader: AudioReader | None) -> SeparationModel:
    """Keep a saved schedule for its own recording. Elsewhere, use its longest-lasting state.

    `reader` is None for a stream.
    """
    if not isinstance(model, SpatialCovarianceModel) or not (schedule := model.spatial.schedule):
        return model
    duration = schedule.duration_seconds
    if reader and abs(reader.sample_count / reader.rate - duration) < MAX_DURATION_ERROR_SECONDS:
        error_db = abs(_compute_fingerprint(reader, duration) - schedule.fingerprint).mean()
        if error_db < MAX_FINGERPRINT_ERROR_DB:
            return model
    states, indices = np.unique(schedule.is_enabled, axis=0, return_inverse=True)
    durations = np.bincount(indices.ravel(), np.diff(schedule.starts, append=duration))
    schedule = replace(schedule, starts=np.zeros(1), is_enabled=states[[durations.argmax()]])
    return replace(model, spatial=replace(model.spatial, schedule=schedule))


def count_schedule_intervals(model: SeparationModel) -> int:
    schedule = model.spatial.schedule if isinstance(model, SpatialCovarianceModel) else None
    return len(schedule.starts) if schedule else 1


def _compute_fingerprint(reader: AudioReader, duration_seconds: float) -> Array:
    """Return the levels of evenly spaced probes, in dB relative to their mean power."""
    times = np.linspace(0, max(duration_seconds - PROBE_SECONDS, 0), FINGERPRINT_LENGTH)
    starts, length = (times * reader.rate).astype(int).tolist(), round(PROBE_SECONDS * reader.rate)
    probes = (reader.read(start, start + length) for start in starts)
    powers = np.array([probe.var(axis=0, dtype=float).sum() for probe in probes])
    return np.asarray(10 * np.log10(powers / (powers.mean() + 1e-300) + PROBE_FLOOR))
