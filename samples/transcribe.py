"""Transcribe each speaker turn of a result with Whisper. Requires torch and transformers.

Usage: python transcribe.py RESULT_DIRECTORY [LANGUAGE]
"""

import json
import re
import sys
from pathlib import Path

import soundfile
import soxr
from transformers import pipeline

MODEL, MODEL_RATE_HZ = "openai/whisper-base", 16000


def normalize_name(name: str) -> str:
    """The key shared by a file's stem and its RTTM speaker name, which icasep has escaped."""
    return re.sub(r"""\s|^["']""", "_", name).rstrip("_")


def main(result_directory: Path, language: str = "en") -> None:
    recognise = pipeline("automatic-speech-recognition", model=MODEL)
    report = json.loads((result_directory / "report.json").read_text("utf-8"))
    # RTTM times count from the start of the whole recording, and the files begin at --start.
    sources, offset_seconds = report["sources"], report.get("start_seconds", 0)
    files = {normalize_name(Path(source["file"]).stem): source["file"] for source in sources}
    for line in (result_directory / "activity.rttm").read_text("utf-8").splitlines():
        fields = line.split()
        start, seconds, name = float(fields[3]), float(fields[4]), fields[7]
        with soundfile.SoundFile(result_directory / files[normalize_name(name)]) as file:
            rate = file.samplerate
            file.seek(int(max(start - offset_seconds, 0) * rate))
            turn = soxr.resample(file.read(int(seconds * rate)), rate, MODEL_RATE_HZ)
        # Whisper needs timestamps for input over 30 s, and may misdetect the language of a
        # short turn.
        transcript = recognise(turn, return_timestamps=True, generate_kwargs={"language": language})
        print(f"{start:6.1f} s  {name}: {transcript['text'].strip()}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), *sys.argv[2:])
