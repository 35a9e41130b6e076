"""Classify the outputs, and choose the gain of each in the mixdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from icasep.arrays import Array
from icasep.dsp.envelopes import correlate_envelopes
from icasep.dsp.spatial import compute_power
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window
from icasep.mixdown.loudness import STEP_SECONDS, WINDOW_SECONDS, compute_gated_power
from icasep.preprocess.reader import AudioReader
from icasep.render.activity import Turns, build_turn_mask

MAX_BOOST_DB = 30.0  # a quieter output is mostly noise and artefacts
# The variance of a bin's power over its squared mean is 0 for a tone and 1 for stationary noise.
# Notes make it higher, even in music of constant loudness.
MAX_STATIONARY_VARIATION = 1.3
SPECTRUM_SECONDS, MAX_SPECTRUM_COUNT = 0.064, 200
# A source of its own is the loudest output in this fraction of its turns. Otherwise it is a
# remnant if its envelope follows that of another output.
MIN_DOMINANT_FRACTION, MAX_ENVELOPE_CORRELATION = 0.25, 0.5
MIN_SOLO_FRACTION = 0.5  # of the turns of a typical speaker in a conversation

type Role = Literal["speaker", "other", "noise"]


@dataclass(frozen=True)
class Levels:
    roles: list[Role]
    gains: Array  # amplitude; 1 for the loudest speaker and for "other", and 0 for "noise"
    powers: Array  # 10^(LUFS / 10) of each output in its own turns, before its gain

    @property
    def loudest_speaker(self) -> int | None:
        speakers = [index for index, role in enumerate(self.roles) if role == "speaker"]
        return max(speakers, key=self.powers.__getitem__, default=None)


def detect_stationary(outputs: AudioReader) -> Array:
    """Return whether each channel is hum or stationary noise."""
    size = get_frame_size(outputs.rate, SPECTRUM_SECONDS)
    step = max(size, outputs.sample_count // MAX_SPECTRUM_COUNT)
    starts = range(0, max(outputs.sample_count - size, 1), step)
    window, total, total_square = get_hann_window(size), 0.0, 0.0
    for start in starts:
        power = compute_power(compute_stft(outputs.read(start, start + size).T, window, size))
        power = power[..., 0].astype(float)
        total, total_square = total + power, total_square + power**2
    mean, mean_square = np.divide([total, total_square], len(starts))
    # Weighted by power, a sustained bass note would hide the rest of the music.
    variation, weights = mean_square / (mean**2 + 1e-100) - 1, np.sqrt(mean)
    return np.asarray(
        (variation * weights).sum(axis=0) < MAX_STATIONARY_VARIATION * weights.sum(axis=0)
    )


def compute_levels(
    momentary_power: Array, turns: Turns, is_speech: Sequence[bool], is_stationary: Array
) -> Levels:
    """`momentary_power` is (outputs, steps). Without a speaker, every gain is 1."""
    centers = np.arange(1, momentary_power.shape[1] + 1) * STEP_SECONDS - WINDOW_SECONDS / 2
    is_active = build_turn_mask(turns, centers)
    powers = np.array(
        [
            compute_gated_power(row[mask])
            for row, mask in zip(momentary_power, is_active, strict=True)
        ]
    )
    roles = _classify_outputs(momentary_power, is_active, powers, is_speech, is_stationary)
    gains = np.array([role != "noise" for role in roles], float)
    if (is_speaker := np.array(roles) == "speaker").any():
        gains[is_speaker] = np.sqrt(powers[is_speaker].max() / powers[is_speaker])
    return Levels(roles, gains, powers)


def _classify_outputs(
    momentary_power: Array,
    is_active: Array,
    powers: Array,
    is_speech: Sequence[bool],
    is_stationary: Array,
) -> list[Role]:
    roles: list[Role] = ["other"] * len(powers)
    varying = np.flatnonzero(~is_stationary)
    min_power = powers[varying].max(initial=0) * 10 ** (-MAX_BOOST_DB / 10)
    sources = [
        index
        for row, index in enumerate(varying)
        if powers[index] > min_power
        and not _is_remnant(momentary_power[varying], is_active[varying], row)
    ]
    speakers = [index for index in sources if is_speech[index]]
    if not speakers or _is_band(is_active[speakers], len(sources) - len(speakers)):
        return roles
    is_noise = is_stationary & ~np.array(is_speech)
    return [
        "speaker" if index in speakers else "noise" if is_noise[index] else "other"
        for index in range(len(powers))
    ]


def _is_band(is_speaker_active: Array, instrument_count: int) -> bool:
    """Singers and toms pass for speech, but are a minority or do not take turns."""
    is_solo = is_speaker_active & (is_speaker_active.sum(axis=0) == 1)
    solo_fraction = np.median(is_solo.sum(axis=1) / is_speaker_active.sum(axis=1))
    takes_turns = solo_fraction >= MIN_SOLO_FRACTION
    return instrument_count > (len(is_speaker_active) if takes_turns else 0)


def _is_remnant(momentary_power: Array, is_active: Array, index: int) -> bool:
    own, others = momentary_power[index], np.delete(momentary_power, index, axis=0)
    total = others.sum(axis=0)
    if (own > total)[is_active[index]].mean() >= MIN_DOMINANT_FRACTION:
        return False
    louder = others[others.mean(axis=1) > own.mean()]
    if not len(louder):
        return False
    # Common pauses would make any two outputs correlate.
    envelopes = np.sqrt(np.vstack([own, total, louder])[:, is_active.any(axis=0)])
    return bool(correlate_envelopes(envelopes[:1], envelopes[1:]).max() > MAX_ENVELOPE_CORRELATION)
