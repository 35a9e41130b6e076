"""Give the sum of the outputs the steady noise floor of one output.

A fixed filter leaves noise in every output, so the sum has too much, and more for each boosted
speaker. An adaptive filter leaves none in the pauses. So at each frequency, the floor of the sum is
either attenuated to the target or filled up to it with noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.arrays import Array
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.smoothing import apply_moving_average
from icasep.dsp.spatial import compute_power
from icasep.dsp.stft import compute_inverse_stft, compute_stft, get_frame_size, get_hann_window
from icasep.mixdown.levelling import Levels
from icasep.preprocess.reader import AudioReader
from icasep.render.activity import Turns, build_turn_mask

FRAME_SECONDS = 0.032
MIN_PAUSE_FRAMES, MAX_PAUSE_FRAMES = 4, 400
TURN_MARGIN_SECONDS = 0.05
FLOOR_QUANTILE, FLOOR_RANGE_DB = 0.25, 1.0
DEFAULT_REDUCTION_DB = 12.0
MAX_DEFAULT_LEVEL_DB = -40.0  # of the added tone, against speech
MAX_ATTENUATION_DB = 30.0
NOISE_MARGIN = 2.0  # the smoothed power of noise rarely exceeds this multiple of its mean
MEDIAN_BIN_COUNT = 9  # removes tonal peaks from the added tone


@dataclass(frozen=True)
class RoomTone:
    """Power spectra, (bins,), under the analysis window."""

    floor: Array  # of the sum
    target: Array


def estimate_room_tone(
    outputs: AudioReader,
    turns: Turns,
    levels: Levels,
    channel_rows: Sequence[int],
    reduction_db: float | None,
) -> RoomTone | None:
    """Return None without a speaker or a pause.

    `outputs` has the sources, then a residual. Its `channel_rows` add up to the input channel of
    the loudest speaker, as far as they can.
    """
    if (speaker := levels.loudest_speaker) is None:
        return None
    size = get_frame_size(outputs.rate, FRAME_SECONDS)
    is_noise = np.array(levels.roles) == "noise"
    starts = np.arange(0, outputs.sample_count - size, size)
    is_active = build_turn_mask(turns, (starts + size / 2) / outputs.rate, TURN_MARGIN_SECONDS)
    starts = starts[~is_active[~is_noise].any(axis=0)]
    # Rows: the sum, the loudest speaker's output, and that speaker's input channel.
    weights = np.zeros((3, outputs.channel_count), np.float32)
    weights[0, : len(turns)] = levels.gains
    weights[1, speaker] = weights[2, channel_rows] = 1
    starts = starts[:: max(-(-len(starts) // MAX_PAUSE_FRAMES), 1)]
    frames = [weights @ outputs.read(start, start + size).T for start in starts.tolist()]
    frames = [frame for frame in frames if frame[0].any() or frame[2].any()]
    if len(frames) < MIN_PAUSE_FRAMES:
        return None
    power = compute_power(compute_stft(frames, _get_window(size), size))
    # Louder frames hold breaths and reverberation.
    # The mean is over decibels, because the fluctuation of rumble would dominate a sum of powers.
    level_db = 10 * np.log10(power[:, ::2].sum(axis=1) + 1e-30).mean(axis=0)
    power = power[
        ..., level_db <= estimate_noise_floor(level_db, FLOOR_QUANTILE) + FLOOR_RANGE_DB
    ].mean(axis=2)
    floor, speaker_floor, room = apply_moving_average(power, 0).T
    neighbors = sliding_window_view(np.pad(room, MEDIAN_BIN_COUNT // 2, "edge"), MEDIAN_BIN_COUNT)
    room = np.minimum(room, np.median(neighbors, axis=1))
    tone = room * 10 ** (-(DEFAULT_REDUCTION_DB if reduction_db is None else reduction_db) / 10)
    if reduction_db is None and (tone_power := 2 * float(tone.mean())):
        max_power = float(levels.powers[speaker]) * 10 ** (MAX_DEFAULT_LEVEL_DB / 10)
        tone *= min(max_power / tone_power, 1)
    return RoomTone(floor, np.maximum(speaker_floor, tone))


class RoomToneReader(AudioReader):
    """The mono `mix`, with its noise floor at `tone.target`."""

    def __init__(self, mix: AudioReader, tone: RoomTone) -> None:
        super().__init__(mix.rate, 1, mix.sample_count)
        self._mix, self._hop = mix, len(tone.floor) - 1
        self._window = _get_window(2 * self._hop)
        floor, target = tone.floor[:, None], tone.target[:, None]
        self._threshold = NOISE_MARGIN * floor
        self._min_gain = np.clip(target / (floor + 1e-30), 10 ** (-MAX_ATTENUATION_DB / 10), 1)
        # Uniform noise has variance 1/12, and the window halves that.
        self._fill_gain = np.sqrt(24 * np.maximum(target - floor, 0))

    def read_in_bounds(self, start: int, stop: int) -> Array:
        hop, window = self._hop, self._window
        margin = 2 * hop  # one frame's overlap, and one more frame for the smoothing
        first, last = start // hop * hop - margin, -(-stop // hop) * hop + margin
        spectra = compute_stft(self._mix.read(first, last)[:, 0], window, hop)
        power = apply_moving_average(compute_power(spectra), 1)
        power = apply_moving_average(power, 0, (1, 1, 1, 1, 1))
        presence = np.maximum(1 - self._threshold / (power + self._threshold * 1e-3 + 1e-30), 0)
        spectra *= np.sqrt(self._min_gain + (1 - self._min_gain) * presence)
        # The noise depends only on the position, so blocks join in any order.
        generator = np.random.Generator(np.random.PCG64(0).advance(first + margin))
        noise = generator.random(last - first).astype(np.float32) - np.float32(0.5)
        spectra += self._fill_gain * compute_stft(noise, window, hop)
        return compute_inverse_stft(spectra, window, hop)[start - first : stop - first, None]


def _get_window(size: int) -> Array:
    return np.asarray(np.sqrt(get_hann_window(size)))
