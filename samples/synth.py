"""Synthesised sources and rooms, for the samples and the tests. Sources have unit power."""

import numpy as np
from scipy.signal import fftconvolve, lfilter

from icasep.arrays import Array

# The first three formants, in Hz, of the vowels in "father", "bet", "beet", "bought" and "boot".
VOWEL_FORMANTS_HZ = np.array(
    [[730, 1090, 2440], [530, 1840, 2480], [270, 2290, 3010], [570, 840, 2410], [300, 870, 2240]]
)
PENTATONIC_SEMITONES = np.array([0, 2, 4, 7, 9, 12])


def standardize(signal: Array) -> Array:
    """Scale to zero mean and unit variance."""
    return (signal - signal.mean()) / signal.std()


def _apply_resonator(signal: Array, frequency_hz: float, bandwidth_hz: float, rate: int) -> Array:
    radius = np.exp(-np.pi * bandwidth_hz / rate)
    poles = [1, -2 * radius * np.cos(2 * np.pi * min(frequency_hz / rate, 0.45)), radius**2]
    return lfilter([sum(poles)], poles, signal)


def _make_syllable(rng: np.random.Generator, pitch: float, rate: int) -> Array:
    """A vowel on a gliding pitch, often after a fricative."""
    length = int(rng.uniform(0.12, 0.3) * rate)
    glide = np.geomspace(*pitch * rng.uniform(0.85, 1.25, 2), length)
    pulses = np.diff(np.floor(np.cumsum(glide) / rate), prepend=0)
    vowel = lfilter([1, -1], np.poly([0.96, 0.8]), pulses + 0.02 * rng.standard_normal(length))
    for formant in VOWEL_FORMANTS_HZ[rng.integers(len(VOWEL_FORMANTS_HZ))] * (pitch / 120) ** 0.25:
        vowel = _apply_resonator(vowel, formant, 60 + formant / 25, rate)
    vowel = standardize(vowel) * np.sin(np.linspace(0, np.pi, length)) ** 1.5
    fricative = np.diff(rng.standard_normal(int(0.07 * rate) + 1)) * np.hanning(int(0.07 * rate))
    return np.concatenate([0.15 * fricative * (rng.random() < 0.6), vowel]) * rng.uniform(0.4, 1)


def make_voice(seed: int, seconds: float, rate: int = 16000, pitch: float | None = None) -> Array:
    """Speech-like syllables grouped into words, over a noise floor. `pitch` is in Hz."""
    rng = np.random.default_rng(seed)
    pitch, length = pitch or rng.uniform(95, 230), int(seconds * rate)
    parts = [np.zeros(int(rng.uniform(0, 0.1) * rate))]
    while sum(map(len, parts)) < length:
        parts += [_make_syllable(rng, pitch, rate) for _ in range(rng.integers(1, 5))]
        parts.append(np.zeros(int(rng.uniform(0.05, 0.4) * rate)))
    return standardize(np.concatenate(parts)[:length] + 1e-3 * rng.standard_normal(length))


def make_plucked_melody(
    seed: int, seconds: float, rate: int = 16000, key: float = 262, beat: float = 0.25
) -> Array:
    """A pentatonic melody on a plucked string. `key` is the tonic in Hz; `beat` is in seconds."""
    rng = np.random.default_rng(seed)
    length, time = int(seconds * rate), np.arange(rate) / rate
    melody, step = np.zeros(length + rate), 0
    for start in np.arange(0, length, int(beat * rate)):
        step = np.clip(step + rng.integers(-2, 3), 0, len(PENTATONIC_SEMITONES) - 1)
        frequency_hz = key * 2 ** (PENTATONIC_SEMITONES[step] / 12)
        partials = np.arange(1, min(12, rate / 2 / frequency_hz))[:, None]
        note = np.sin(2 * np.pi * frequency_hz * partials * time) * np.exp(
            -time * (4 + 2 * partials)
        )
        melody[start : start + rate] += (note / partials).sum(axis=0) * (rng.random() < 0.85)
    return standardize(melody[:length])


def make_drums(seed: int, seconds: float, rate: int = 16000, beat: float = 0.25) -> Array:
    rng = np.random.default_rng(seed)
    length, time = int(seconds * rate), np.arange(rate // 2) / rate
    kick = np.sin(2 * np.pi * (50 * time + 3 * (1 - np.exp(-30 * time)))) * np.exp(-14 * time)
    pattern = np.zeros(length + len(time))
    for index, start in enumerate(np.arange(0, length, int(beat * rate))):
        noise = rng.standard_normal(len(time))
        hat, snare = 0.2 * np.gradient(noise) * np.exp(-60 * time), 0.4 * noise * np.exp(-25 * time)
        pattern[start : start + len(time)] += (kick, hat, snare, hat)[index % 4]
    return standardize(pattern[:length])


def make_hum(seconds: float, rate: int = 16000, frequency_hz: float = 100) -> Array:
    """Sub-Gaussian, with a kurtosis of -1.5."""
    return standardize(np.sin(2 * np.pi * frequency_hz * np.arange(int(seconds * rate)) / rate))


def make_uniform_noise(seed: int, seconds: float, rate: int = 16000) -> Array:
    """Sub-Gaussian, with a kurtosis of -1.2."""
    return standardize(np.random.default_rng(seed).uniform(-1, 1, int(seconds * rate)))


def pan_sources(sources: Array, seed: int, channels: int | None = None) -> Array:
    """Images (sources, samples, channels) under a random, well-conditioned matrix."""
    rng = np.random.default_rng(seed)
    while True:
        mixing = rng.uniform(-1, 1, (len(sources), channels or len(sources)))
        if np.linalg.cond(mixing) < 2.5 * len(sources):
            return np.asarray(sources)[:, :, None] * mixing[:, None]


def simulate_room(
    sources: Array,
    seed: int,
    rate: int = 16000,
    channels: int | None = None,
    t60: float = 0.15,
    tail_gain: float = 0.5,
) -> Array:
    """Images (sources, samples, channels): a delayed direct path, then a reverberant tail.

    `tail_gain` is the RMS gain of the tail, relative to the direct path.
    """
    rng = np.random.default_rng(seed)
    source_count, lags = len(sources), np.arange(int(t60 * rate))
    microphone_positions = np.linspace(-1, 1, channels or source_count)
    angles = rng.permutation(np.linspace(-1, 1, source_count)) + rng.uniform(
        -0.1, 0.1, source_count
    )
    delays = (0.002 + 0.0004 * angles[:, None] * microphone_positions) * rate
    tails = rng.standard_normal((source_count, len(microphone_positions), len(lags))) * 10 ** (
        -3 * lags / len(lags)
    )
    tails *= (lags > 0.004 * rate) * tail_gain / np.linalg.norm(tails, axis=2, keepdims=True)
    responses = np.sinc(lags - delays[..., None]) + tails
    images = fftconvolve(np.asarray(sources)[:, None], responses, axes=2)
    return images[..., : len(sources[0])].transpose(0, 2, 1)


def mix_images(images: Array, peak: float = 0.7) -> tuple[Array, Array]:
    """The (samples, channels) sum at the given peak, and the images at the same gain."""
    gain = peak / np.abs(images.sum(axis=0)).max()
    return images.sum(axis=0) * gain, images * gain
