"""Helpers of the decoding and metadata tests."""

import struct
from contextlib import ExitStack

from support import RATE, make_panned_scene, write_audio

from icasep.io.opening import Opener
from icasep.io.wav_writing import pack_chunk

VIDEO_INPUT = ("-f", "lavfi", "-i", "color=s=32x32:d=6")


def read_input(path, streams=None):
    """Return the (samples, channels) audio and the codes of the warnings."""
    with ExitStack() as stack:
        (source,) = Opener(stack, streams=streams).open([path], "")
        codes = [warning.code for warning in source.warnings]
        return source.recording.read(0, source.recording.sample_count), codes


def write_stereo_wav(directory, rate=RATE):
    """Write 4 s of two panned voices as 16-bit PCM."""
    return write_audio(directory / "stereo.wav", make_panned_scene(rate=rate)[0], rate, "PCM_16")


def write_pcm_tagged_wav(path, samples, bits, extension=b""):
    """Write stereo `samples` under a header that declares integer PCM, whatever their dtype."""
    stride = 2 * samples.itemsize
    format_body = struct.pack("<HHIIHH", 1, 2, RATE, RATE * stride, stride, bits) + extension
    chunks = pack_chunk(b"fmt ", format_body) + pack_chunk(b"data", samples.tobytes())
    path.write_bytes(pack_chunk(b"RIFF", b"WAVE" + chunks))
    return path


def append_chunks(path, *chunks):
    path.write_bytes(path.read_bytes() + b"".join(pack_chunk(*chunk) for chunk in chunks))
    return path


def build_bext(time_reference):
    return b"bext", struct.pack("<338xQ256x", time_reference)
