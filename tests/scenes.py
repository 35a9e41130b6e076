"""Scenes with turn-taking or a changing mixing, and the segment that a fit receives."""

from functools import cache

import numpy as np
import synth
from support import RATE, add_white_noise, compute_sdr, make_voices

from icasep import Settings
from icasep.analysis.segment import AnalysisSegment
from icasep.preprocess.reader import ArrayReader
from icasep.preprocess.statistics import compute_signal_statistics
from icasep.progress import ignore_progress

TURN_SECONDS = 3
GAINS_BEFORE, GAINS_AFTER = np.array([[1, 0.3], [0.4, 1]]), np.array([[0.8, -0.7], [1, 0.6]])


@cache
def make_conversation(speaker_count=3, seconds=27, rate=RATE):
    """Speakers who take turns in a room with two microphones: the mixture and the images."""
    turns = np.arange(seconds * rate) // (TURN_SECONDS * rate) % speaker_count
    sources = make_voices(speaker_count, seconds, rate) * (turns == np.c_[:speaker_count])
    mix, images = synth.mix_images(synth.simulate_room(sources, 0, rate, channels=2))
    return add_white_noise(mix, 35), images


def make_turns(speaker_count, turn_seconds, turn_count):
    """Return (speakers, samples), with one speaker active at a time."""
    seconds = turn_seconds * turn_count
    turns = np.arange(int(seconds * RATE)) // int(turn_seconds * RATE) % speaker_count
    return make_voices(speaker_count, seconds) * (turns == np.c_[:speaker_count])


def make_panned_turns(seconds, turn_seconds, seed=0):
    """Return the images of two panned speakers who take turns, and the time of each sample."""
    time = np.arange(seconds * RATE) / RATE
    sources = make_voices(2, seconds, seed=seed) * (time // turn_seconds % 2 == np.c_[:2])
    return sources[..., None] * np.array([[[0.9, 0.35]], [[0.4, 0.85]]]), time


def make_pan_change(seconds=16, change_seconds=7.3):
    """Two speakers, panned by GAINS_BEFORE and then by GAINS_AFTER."""
    sources = make_voices(2, seconds)[:, :, None]
    is_early = (np.arange(sources.shape[1]) < change_seconds * RATE)[:, None]
    gains = np.where(is_early, GAINS_BEFORE[:, None], GAINS_AFTER[:, None])
    return synth.mix_images(sources * gains)


def make_drifting_bleed(max_delay_seconds):
    """Two tracks, (2, samples), whose bleed has a delay that rises to `max_delay_seconds`."""
    time = np.arange(8 * RATE) / RATE
    voices = make_voices(2, 8) * (time // 2 % 2 == np.c_[:2])
    delayed_time = time - max_delay_seconds * time / 8
    return voices + [0.2 * np.interp(delayed_time, time, voice) for voice in voices[::-1]]


def mix_close_microphones(sources, seed=0):
    """Each speaker is 14 dB louder on their own track."""
    gains = np.where(np.eye(len(sources)), 1, 0.2)[:, None]
    return synth.mix_images(synth.simulate_room(sources, seed) * gains)


def compute_min_sdr(outputs, images, start, stop):
    """The minimum SDR from `start` to `stop` seconds, where source k must be on output k."""
    span = slice(int(start * RATE), int(stop * RATE))
    return min(compute_sdr(outputs[span, [k]], images[[k], span])[0] for k in range(len(images)))


def build_segment(mix, rate=RATE):
    reader = ArrayReader(np.float32(mix), rate)
    statistics = compute_signal_statistics(reader, ignore_progress)
    return AnalysisSegment(reader, statistics, tuple(range(reader.channel_count)), Settings())
