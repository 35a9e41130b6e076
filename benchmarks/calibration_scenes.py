"""Random scenes with known source images, for the calibration of the SDR estimate."""

import numpy as np
import synth
from scipy.signal import fftconvolve, lfilter

from icasep.arrays import Array

RATE = 8000
SPEED_OF_SOUND = 343.0  # m/s
PLANE_WAVE_COUNT = 24  # that make up a diffuse field
TURN_SECONDS = 2.5


def make_room_scene(rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the (samples, channels) mixture and its (sources, channels, samples) images."""
    source_count = rng.choice([1, 2, 2, 2, 2, 3, 3])
    is_close = source_count > 1 and rng.random() < 0.15
    channel_count = source_count if is_close else rng.choice([2, 2, max(source_count, 2), 3])
    takes_turns = rng.random() < 0.25
    seconds = 24 if takes_turns else 12
    music_probability = 0 if takes_turns else rng.choice([0, 0, 0.5, 1])
    sources = np.array(
        [
            _make_instrument(rng, seconds)
            if rng.random() < music_probability
            else _make_speech(rng, seconds)
            for _ in range(source_count)
        ]
    )
    if takes_turns:
        phases = np.arange(seconds * RATE) / RATE / TURN_SECONDS - np.c_[:source_count]
        sources *= phases % source_count < 1.15  # with interruptions
    microphones = rng.uniform(0.05, 0.2) * _make_directions(
        np.arange(channel_count) / channel_count
    )
    seats = (np.arange(source_count) + rng.uniform(0.2, 0.8, source_count)) / source_count / 2
    t60, sway = rng.uniform(0.15, 0.7), rng.choice([0, 0, 0.03])
    tail_gain = 10 ** rng.uniform(-0.5, 0.1)
    images = np.array(
        [
            10 ** rng.uniform(-0.2, 0.2)
            * _simulate_source(rng, source, microphones, seat, t60, tail_gain, sway)
            for source, seat in zip(sources, seats, strict=True)
        ]
    )
    if is_close:
        images *= np.where(np.eye(source_count), 1, rng.uniform(0.1, 0.4))[..., None]
    noise = _make_diffuse_field(rng, microphones, seconds * RATE)
    noise = lfilter([1], [1, -0.9], noise) + 0.3 * rng.standard_normal(noise.shape)
    return _add_noise(images, noise, rng.choice([8, 15, 25, 35, 45, 60]))


def make_panned_scene(rng: np.random.Generator, is_underdetermined: bool) -> tuple[Array, Array]:
    """Return the same as `make_room_scene`, for stereo pan pots."""
    source_count = rng.integers(3, 5) if is_underdetermined else 2
    make_source = _make_speech if rng.random() < 0.7 else _make_instrument
    sources = np.array([make_source(rng, 8) for _ in range(source_count)])
    turns = (np.arange(source_count) + rng.uniform(0.25, 0.75, source_count)) / source_count / 4
    images = _make_directions(turns)[..., None] * sources[:, None]
    snr_db = 60 if is_underdetermined else rng.choice([3, 6, 60, 60])
    return _add_noise(images, rng.standard_normal(images.shape[1:]), snr_db)


def _make_speech(rng: np.random.Generator, seconds: int) -> Array:
    """Real speech is less sparse than the synthetic voice, so breath noise follows its envelope."""
    voice = synth.make_voice(rng.integers(1 << 30), seconds, RATE)
    envelope = np.sqrt(lfilter([0.005], [1, -0.995], voice**2))
    breath = synth.standardize(lfilter([1], [1, -0.9], rng.standard_normal(len(voice))))
    return synth.standardize(voice + 0.2 * envelope * breath)


def _make_instrument(rng: np.random.Generator, seconds: int) -> Array:
    seed, key_hz = rng.integers(1 << 30), 110 * 2 ** rng.uniform(0, 2.5)
    if (kind := rng.random()) < 0.15:
        return synth.make_drums(seed, seconds, RATE, rng.uniform(0.2, 0.4))
    if kind < 0.4:
        return synth.make_plucked_melody(seed, seconds, RATE, key_hz, rng.uniform(0.2, 0.5))
    notes: list[Array] = []
    while sum(map(len, notes)) < seconds * RATE:
        time = np.arange(int(rng.uniform(0.2, 1.4) * RATE)) / RATE
        pitch_hz = key_hz * 2 ** (rng.integers(13) / 12)
        # A player's pitch and loudness vary, in all partials together.
        jitter, shimmer = lfilter([1e-3], [1, -0.999], 45 * rng.standard_normal((2, len(time))))
        vibrato = rng.uniform(0, 0.015) * np.sin(2 * np.pi * rng.uniform(4.5, 6.5) * time)
        phase = 2 * np.pi * pitch_hz * np.cumsum(1 + vibrato + 0.004 * jitter) / RATE
        partials = np.arange(1, min(10, RATE / 2 / pitch_hz))[:, None]
        note = (rng.uniform(0.3, 1, partials.shape) / partials * np.sin(partials * phase)).sum(0)
        envelope = np.minimum(np.minimum(time, time[::-1]) / 0.06, 1) * rng.uniform(0.4, 1)
        notes.append(
            envelope * np.exp(0.2 * shimmer) * (note + 0.03 * rng.standard_normal(len(time)))
        )
    return synth.standardize(np.concatenate(notes)[: seconds * RATE])


def _make_directions(turns: Array) -> Array:
    return np.column_stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])


def _delay_signals(signals: Array, delays_seconds: Array) -> Array:
    """Broadcast (..., samples) against (...,) delays."""
    length = signals.shape[-1]
    shifts = np.exp(-2j * np.pi * np.fft.rfftfreq(length, 1 / RATE) * delays_seconds[..., None])
    return np.fft.irfft(np.fft.rfft(signals) * shifts, length)


def _make_diffuse_field(rng: np.random.Generator, microphones: Array, length: int) -> Array:
    """Return (channels, length) of unit variance."""
    delays = _make_directions(rng.random(PLANE_WAVE_COUNT)) @ microphones.T / SPEED_OF_SOUND
    waves = rng.standard_normal((PLANE_WAVE_COUNT, 1, length))
    return _delay_signals(waves, delays).sum(axis=0) / np.sqrt(PLANE_WAVE_COUNT)


def _simulate_source(
    rng: np.random.Generator,
    source: Array,
    microphones: Array,
    seat: float,
    t60: float,
    tail_gain: float,
    sway: float,
) -> Array:
    """Return (channels, samples). `seat` and `sway` are angles in turns."""
    lags = np.arange(int(t60 * RATE))
    decay = 10 ** (-3 * lags / len(lags)) * (lags > 0.005 * RATE)
    tail = _make_diffuse_field(rng, microphones, len(lags)) * decay
    tail *= tail_gain / np.linalg.norm(tail[0])
    directions = _make_directions(seat + np.array([-sway, sway]) / 2)
    direct = _delay_signals(lags == 0, 0.002 - directions @ microphones.T / SPEED_OF_SOUND)
    images = fftconvolve(source[None, None], direct + tail, axes=2)[..., : len(source)]
    fade = np.sin(np.arange(len(source)) / RATE * rng.uniform(0.3, 1)) ** 2
    return fade * images[0] + (1 - fade) * images[1]


def _add_noise(images: Array, noise: Array, snr_db: float) -> tuple[Array, Array]:
    images = images * 0.06 / images.sum(axis=0).std()
    mixture = images.sum(axis=0) + noise * 0.06 / noise.std() * 10 ** (-snr_db / 20)
    return np.float32(mixture.T), images
