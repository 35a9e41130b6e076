"""Detect electrical clicks, which a room's long filters would smear over every output."""

from typing import NamedTuple

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples

CLICK_RADIUS_SECONDS, CONTEXT_RADIUS_SECONDS = 0.0015, 0.05
MIN_PEAK_RATIO = 8  # to the context's peak; the decay of a clap or a drum is far above that
MAX_CLICKS_PER_BLOCK = 32


class Click(NamedTuple):
    peak: float
    start: int  # samples
    stop: int


def remove_clicks(recording: AudioReader, start: int, block: Array) -> list[Click]:
    """Zero the highest peaks of `block`, which begins at sample `start`, while they are clicks."""
    clicks: list[Click] = []
    while len(clicks) < MAX_CLICKS_PER_BLOCK:
        peak_index = max(block.argmax(), block.argmin(), key=lambda index: abs(block.flat[index]))
        click = _detect_click(recording, start + int(peak_index) // block.shape[1])
        if not click or click in clicks:
            break
        block[max(click.start - start, 0) : click.stop - start] = 0
        clicks.append(click)
    return clicks


def _detect_click(recording: AudioReader, sample: int) -> Click | None:
    radius = round(CLICK_RADIUS_SECONDS * recording.rate)
    centre = round(CONTEXT_RADIUS_SECONDS * recording.rate)
    audio = recording.read(sample - centre, sample + centre + 1)
    zero_nonfinite_samples(audio)
    before, inside, after = np.split(np.abs(audio), [centre - radius, centre + radius + 1])
    context_peak, amplitudes = max(before.max(), after.max()), inside.max(axis=1)
    if amplitudes[radius] <= MIN_PEAK_RATIO * context_peak:
        return None
    samples = sample - radius + np.flatnonzero(amplitudes > context_peak)
    return Click(float(amplitudes.max()), int(samples[0]), int(samples[-1]) + 1)
