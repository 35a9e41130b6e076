"""Write the sample mixtures beside this script, and the README's outputs in docs/demo/."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy.signal import lfilter
from synth import (
    make_drums,
    make_hum,
    make_plucked_melody,
    make_uniform_noise,
    make_voice,
    mix_images,
    pan_sources,
    simulate_room,
    standardize,
)

import icasep
from icasep.arrays import Array

RATE_HZ = 16000
SAMPLES_DIRECTORY = Path(__file__).parent
INTERVIEW_SECONDS = 18
# For each espeak-ng voice, the start time in seconds and the text of each utterance.
INTERVIEW = {
    "en-us": {
        0.2: "Welcome back. Today we are talking about bread.",
        6.2: "So how long does it take to make a good one?",
        12.6: "Please, one at a time. Nobody can hear a word of this.",
    },
    "en-us+f3": {
        3.0: "Thank you. I have been a baker for twenty years.",
        10.9: "That is not true. You need a whole day, and a very hot oven.",
    },
    "en-gb+m3": {
        8.2: "About three hours, if the kitchen is warm.",
        13.4: "My mother never waited that long, and we all loved her bread.",
    },
}
RAW_SECONDS, RAW_T60_SECONDS = 14, 0.7
RAW_SPEAKER_GAINS_DB, RAW_NOISE_DB = np.array([0, -10]), -30  # the noise is relative to the mix
RAW_DIALOGUE = {
    "en-us": {
        1.0: "We recorded this in the town hall.",
        6.9: "And nobody turned off the ventilation.",
    },
    "en-us+f3": {
        3.7: "I sat too far from the microphone.",
        10.0: "Can we still publish it on Friday?",
    },
}


def synthesise_speech(name: str, utterances: dict[float, str], seconds: int) -> Array:
    track = np.zeros(seconds * RATE_HZ)
    for start, text in utterances.items():
        command = ["espeak-ng", "--stdout", "-v", name, "-s", "160", text]
        wav = subprocess.run(command, check=True, capture_output=True).stdout
        speech = soxr.resample(*soundfile.read(io.BytesIO(wav)), RATE_HZ)
        offset = round(start * RATE_HZ)
        track[offset : offset + len(speech)] += speech[: len(track) - offset]
    return standardize(track)


def write_mixture(name: str, images: Array, bits: int = 16, peak: float = 0.7) -> None:
    samples = np.rint(mix_images(images, peak)[0] * 2 ** (bits - 1)).astype(np.int16) << (16 - bits)
    soundfile.write(SAMPLES_DIRECTORY / name, samples, RATE_HZ)


def write_interview() -> None:
    """Three speakers on two microphones, and the separated outputs."""
    speakers = np.array([synthesise_speech(*item, INTERVIEW_SECONDS) for item in INTERVIEW.items()])
    images = simulate_room(speakers, seed=5, channels=2, t60=0.25)
    write_mixture("interview.flac", images, bits=12)  # keeps the file small
    separation = icasep.separate(*soundfile.read(SAMPLES_DIRECTORY / "interview.flac"))
    for number, source in enumerate(separation.sources.T, 1):
        soundfile.write(
            SAMPLES_DIRECTORY.parent / f"docs/demo/source_{number}.mp3", source, RATE_HZ
        )


def write_raw_recording() -> None:
    """Two distant speakers at unequal levels in a noisy hall, and the finished mixdown."""
    speakers = np.array([synthesise_speech(*item, RAW_SECONDS) for item in RAW_DIALOGUE.items()])
    speakers *= 10 ** (RAW_SPEAKER_GAINS_DB[:, None] / 20)
    images = simulate_room(speakers, seed=6, t60=RAW_T60_SECONDS, tail_gain=1)
    white_noise = np.random.default_rng(6).standard_normal(images.shape[1:])
    noise = standardize(lfilter([1], [1, -0.9], white_noise, axis=0))
    noise *= images.sum(axis=0).std() * 10 ** (RAW_NOISE_DB / 20)
    write_mixture("raw.flac", np.array([*images, noise]), bits=12, peak=0.25)
    with tempfile.TemporaryDirectory() as directory:
        mixdown = Path(directory, "finished.mp3")
        command = [sys.executable, "-m", "icasep", "separate", SAMPLES_DIRECTORY / "raw.flac"]
        subprocess.run([*command, "-o", directory, "--dereverb", "--mixdown", mixdown], check=True)
        shutil.copy(mixdown, SAMPLES_DIRECTORY.parent / "docs/demo")


def main() -> None:
    def make_speakers(seconds: float) -> list[np.ndarray]:
        return [make_voice(1, seconds, pitch=110), make_voice(2, seconds, pitch=205)]

    band = [
        make_plucked_melody(1, 6),
        make_plucked_melody(2, 6, key=65.5, beat=0.5),
        make_drums(3, 6),
    ]
    scenes = {
        "two_voices": pan_sources(np.array(make_speakers(6)), seed=1),
        "voices_hum_noise": pan_sources(
            np.array([*make_speakers(6), make_hum(6), make_uniform_noise(3, 6)]), seed=2
        ),
        "band": pan_sources(np.array(band), seed=3),
        "room": simulate_room(np.array(make_speakers(12)), seed=4, t60=0.25),
    }
    for name, images in scenes.items():
        write_mixture(f"{name}.wav", images)
    if shutil.which("espeak-ng"):
        write_interview()
        write_raw_recording()
    else:
        print("interview.flac and raw.flac were skipped, because espeak-ng is not installed.")


if __name__ == "__main__":
    main()
