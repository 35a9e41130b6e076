"""A safety copy records one microphone again at a lower gain, in case the main channel clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples
from icasep.preprocess.sampling import read_spaced_blocks

MIN_GAIN, MAX_GAIN = 10 ** (-30 / 20), 10 ** (-2 / 20)
# Of the copy's power. Bleed has a delay and reverberation, so no gain explains it this well.
MAX_ERROR_RATIO = 10 ** (-25 / 10)
MIN_CORRELATION = 0.8  # screens the pairs, and allows for heavy clipping
CLIPPED_FRACTION = 0.98  # of the main channel's peak


@dataclass(frozen=True)
class SafetyCopy:
    main_channel: int
    channel: int
    gain: float  # of the copy, against the main channel
    clip_level: float  # of the main channel; infinite if it does not clip


class DeclippedReader(AudioReader):
    """The `channels` of `source`, with their clipped samples taken from their safety copies."""

    def __init__(
        self, source: AudioReader, channels: Sequence[int], copies: Sequence[SafetyCopy]
    ) -> None:
        super().__init__(source.rate, len(channels), source.sample_count)
        self._source, self._channels = source, list(channels)
        self._copies = [copy for copy in copies if copy.main_channel in channels]

    def read_in_bounds(self, start: int, stop: int) -> Array:
        block = self._source.read(start, stop)
        for copy in self._copies:
            is_clipped = np.abs(block[:, copy.main_channel]) >= copy.clip_level
            block[is_clipped, copy.main_channel] = block[is_clipped, copy.channel] / copy.gain
        return block.take(self._channels, axis=1)


def find_safety_copies(recording: AudioReader) -> list[SafetyCopy]:
    if recording.channel_count < 2 or not recording.sample_count:
        return []
    samples = read_spaced_blocks(recording).reshape(-1, recording.channel_count).astype(float)
    products = samples.T @ samples
    norms = np.sqrt(np.diag(products))
    copies: list[SafetyCopy] = []
    for main, channel in permutations(np.argsort(-norms).tolist(), 2):
        is_correlated = products[main, channel] > MIN_CORRELATION * norms[main] * norms[channel]
        if not is_correlated or {main, channel} & {copy.channel for copy in copies}:
            continue
        pair = samples[:, [main, channel]]
        unclipped = pair[np.abs(pair[:, 0]) < CLIPPED_FRACTION * np.abs(pair[:, 0]).max()]
        gain = unclipped[:, 0] @ unclipped[:, 1] / (unclipped[:, 0] @ unclipped[:, 0] + 1e-300)
        if MIN_GAIN < gain < MAX_GAIN and (
            copy := _verify_copy(recording, main, channel, float(gain), pair[:, 1].var())
        ):
            copies.append(copy)
    return copies


def _verify_copy(
    recording: AudioReader, main: int, channel: int, gain: float, typical_power: float
) -> SafetyCopy | None:
    """Test every second, so that a speaker who says only one word is not discarded."""
    main_peak = copy_peak = 0.0
    for start in range(0, recording.sample_count, recording.rate):
        block = recording.read(start, start + recording.rate)
        zero_nonfinite_samples(block)
        signal, copy = block[:, main].astype(float), block[:, channel].astype(float)
        peak = np.abs(signal).max()
        error = (copy - gain * signal) * (np.abs(signal) <= CLIPPED_FRACTION * peak)
        if error.var() > MAX_ERROR_RATIO * max(typical_power, copy.var()):
            return None
        main_peak, copy_peak = max(main_peak, peak), max(copy_peak, np.abs(copy).max())
    is_clipped = CLIPPED_FRACTION * copy_peak > gain * main_peak
    return SafetyCopy(main, channel, gain, CLIPPED_FRACTION * main_peak if is_clipped else np.inf)
