"""Mixtures with known sources, from a directory of speech or from synthesised voices."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
import synth
from motion import simulate_moving_speakers
from rooms import HALL, MEETING_ROOM, generate_layout, simulate_still_speakers

from icasep.arrays import Array

LOOP_SECONDS = 60  # a longer recording repeats, and so is timed but never scored
ROOM_NOISE_DB, OFFICE_NOISE_DB = -45, -28  # the latter for moving speakers at a distance
TURN_SECONDS, GAP_SECONDS = (2, 5), (-0.8, 0.4)  # ranges; a negative gap is an interruption
START_OFFSET_SECONDS, CLOCK_DRIFT = 1.7, 60e-6  # of each recorder, relative to the previous
WALKER_COUNTS = {"seated": 0, "walking": 1}


@dataclass(frozen=True)
class Scene:
    """One loop of a mixture, and its ground truth."""

    mix: Array  # (samples, channels)
    images: Array  # (speakers, samples, channels); in a hall, without late reverberation
    dry: Array  # (speakers, samples)
    activity: Array  # (speakers, samples), true during a speaker's turns


@dataclass(frozen=True)
class Mixture:
    """Speakers are simultaneous if `panned` or in a `room`, and otherwise take turns.

    `tracks` have a close microphone each, and `recorders` also an offset and clock drift.
    A `hall` is a conversation between distant speakers in a reverberant room.
    """

    scene_type: str  # panned, room, conversation, hall, tracks or recorders
    speaker_count: int
    channel_count: int
    seconds: float
    rate: int = 16000
    suffix: str = "wav"
    motion: str | None = None  # seated or walking; None if the speakers are still

    @property
    def name(self) -> str:
        speakers = "1 speaker" if self.speaker_count == 1 else f"{self.speaker_count} speakers"
        shape = f"{speakers}, {self.channel_count} ch, {self.seconds:g} s"
        format_label = "" if self.suffix == "wav" else f", {self.suffix.upper()}"
        scene_label = f"{self.motion} {self.scene_type}" if self.motion else self.scene_type
        return f"{scene_label}, {shape}, {self.rate / 1000:g} kHz{format_label}"

    @property
    def has_close_microphones(self) -> bool:
        return self.scene_type in ("tracks", "recorders")

    @property
    def arguments(self) -> str:
        """The input arguments of `icasep separate`."""
        return "--tracks track_*.wav" if self.has_close_microphones else f"mix.{self.suffix}"

    def write_files(self, directory: Path, scene: Scene) -> None:
        write_guide(directory / "guide.txt", scene.activity, self.rate)
        mix, sample_count = scene.mix, round(self.seconds * self.rate)
        loops = [mix[: sample_count - start] for start in range(0, sample_count, len(mix))]
        write_audio(directory / f"mix.{self.suffix}", loops, self.rate)
        for k in range(self.channel_count if self.has_close_microphones else 0):
            track = np.concatenate([loop[:, [k]] for loop in loops])
            if self.scene_type == "recorders" and k:
                offset = round(k * START_OFFSET_SECONDS * self.rate)
                track = soxr.resample(track[offset:], self.rate, self.rate * (1 + k * CLOCK_DRIFT))
            write_audio(directory / f"track_{k + 1:02}.wav", [track], self.rate)


def generate_scene(
    mixture: Mixture, speech_directory: Path | None, seed: int, scored: bool
) -> Scene:
    assert mixture.seconds <= LOOP_SECONDS or not scored
    rng, rate = np.random.default_rng(seed), mixture.rate
    sample_count = round(min(mixture.seconds, LOOP_SECONDS) * rate)
    activity = np.ones((mixture.speaker_count, sample_count), bool)
    if mixture.scene_type not in ("panned", "room") and mixture.speaker_count > 1:
        activity = generate_turns(mixture.speaker_count, sample_count, rate, rng)
    if mixture.scene_type == "recorders":  # silence until the last recorder starts
        activity[:, : round(mixture.channel_count * START_OFFSET_SECONDS * rate)] = False
    dry = np.zeros(activity.shape, np.float32)
    dry[activity] = np.concatenate(
        load_speech(speech_directory, activity.sum(axis=1), rate, rng, scored)
    )
    mix, images = mix_speakers(mixture, dry, rng)
    gain = float(0.7 / np.abs(mix).max())
    return Scene(mix * gain, (images * gain).astype(np.float32), dry, activity)


def mix_speakers(mixture: Mixture, dry: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The mixture of the `dry` signals, and the images that outputs are scored against."""
    shape = mixture.speaker_count, mixture.channel_count
    if mixture.scene_type == "panned":
        images = dry[..., None] * generate_gains(*shape, rng)[:, None]
        return images.sum(axis=0), images
    room = HALL if mixture.scene_type == "hall" else MEETING_ROOM
    layout = generate_layout(room, *shape, mixture.has_close_microphones, rng)
    if mixture.motion:
        assert room is not HALL, "moving speakers have no early images"
        walker_count = WALKER_COUNTS[mixture.motion]
        images = references = simulate_moving_speakers(dry, layout, mixture.rate, walker_count, rng)
    else:
        images, early_images = simulate_still_speakers(dry, layout, mixture.rate)
        references = early_images if room is HALL else images
    mix = images.sum(axis=0)
    in_office = mixture.motion and not mixture.has_close_microphones
    noise_db = OFFICE_NOISE_DB if in_office else ROOM_NOISE_DB
    mix += rng.standard_normal(mix.shape) * mix.std() * 10 ** (noise_db / 20)
    return mix, references


def write_guide(path: Path, activity: Array, rate: int) -> None:
    """Write each speaker's first turn as an Audacity label."""
    with path.open("w") as file:
        for number, mask in enumerate(activity, 1):
            start, stop = np.flatnonzero(np.diff(mask, prepend=False, append=False))[:2] / rate
            file.write(f"{start:.3f}\t{stop:.3f}\tspeaker_{number}\n")


def write_audio(path: Path, blocks: list[Array], rate: int) -> None:
    """At 16 bits, or as MP3 at the highest bit rate."""
    lossy = path.suffix == ".mp3"
    options = {"compression_level": 0, "bitrate_mode": "CONSTANT"} if lossy else {}
    with soundfile.SoundFile(path, "w", rate, blocks[0].shape[1], **options) as file:
        for block in blocks:
            # libsndfile floors floats for PCM, and corrupts integers for MP3.
            file.write(block if lossy else np.rint(block * 32768).astype(np.int16))


def generate_turns(
    speaker_count: int, sample_count: int, rate: int, rng: np.random.Generator
) -> Array:
    """A (speakers, samples) activity mask. Each speaker has one turn per round."""
    speaking, position = np.zeros((speaker_count, sample_count), bool), 0
    while position < sample_count:
        for speaker in rng.permutation(speaker_count):
            end = position + round(rate * rng.uniform(*TURN_SECONDS))
            speaking[speaker, position:end] = True
            position = end + round(rate * rng.uniform(*GAP_SECONDS))
    return speaking


def load_speech(
    speech_directory: Path | None, lengths: Array, rate: int, rng: np.random.Generator, scored: bool
) -> list[Array]:
    """One signal per speaker, of `lengths` samples. If `scored`, no audio is repeated."""
    if speech_directory is None:
        seconds = max(lengths) / rate + 1
        return [
            synth.make_voice(rng.integers(1 << 30), seconds, rate)[:length] for length in lengths
        ]
    entries, signals = sorted(speech_directory.iterdir()), []
    for index, length in zip(
        np.resize(rng.permutation(len(entries)), len(lengths)), lengths, strict=True
    ):
        entry = entries[index]
        files = sorted(entry.rglob("*.*")) if entry.is_dir() else [entry]
        clips = [soundfile.read(files[k], always_2d=True) for k in rng.permutation(len(files))]
        speed = 1 + 0.07 * (len(signals) // len(entries))  # pitch-shifts a reused speaker
        signal = np.concatenate(
            [soxr.resample(clip[:, 0], clip_rate * speed, rate) for clip, clip_rate in clips]
        )
        if scored and (len(signal) < length or speed > 1):
            raise SystemExit(
                f"{speech_directory} needs {len(lengths)} speakers of {max(lengths) / rate:.0f} s"
            )
        signals.append(np.resize(signal / signal.std(), length))
    return signals


def generate_gains(speaker_count: int, channel_count: int, rng: np.random.Generator) -> Array:
    """(speakers, channels): a random matrix, or stereo panning if underdetermined."""
    if speaker_count <= channel_count:
        impulses = np.ones((speaker_count, 1))
        return synth.pan_sources(impulses, rng.integers(1 << 30), channel_count)[:, 0]
    positions = np.arange(speaker_count) + rng.uniform(0.25, 0.75, speaker_count)
    angles = np.pi / 2 * positions / speaker_count
    return np.column_stack([np.cos(angles), np.sin(angles)])
