"""Measure a mixdown with the ffmpeg program, independently of icasep's meter."""

import re
import subprocess


def measure_with_ffmpeg(path):
    """Return the integrated loudness in LUFS, and the true peak in dBTP."""
    command = [
        "ffmpeg",
        "-nostats",
        "-i",
        path,
        "-vn",
        "-af",
        "ebur128=peak=true",
        "-f",
        "null",
        "-",
    ]
    log = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stderr
    summary = log[log.rindex("Summary:") :]
    return tuple(float(re.search(rf"{key}: +(\S+)", summary)[1]) for key in ("I", "Peak"))
