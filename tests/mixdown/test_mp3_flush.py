"""FFmpeg flushes the frames that LAME delays into a buffer of a fixed size."""

import av
import numpy as np
import pytest

from icasep.io.encoding import create_mono_frame
from icasep.io.mixdown_formats import MP3

FRAME_SAMPLES, FLUSH_BUFFER_BYTES = 1152, 21584
FLUSH_PADDING_FRAMES = 3


@pytest.mark.parametrize("rate", MP3.rates_hz)
def test_delayed_frames_fit_the_flush_buffer_at_every_length(rate):
    encoder = av.CodecContext.create(MP3.name, "w")
    encoder.rate, encoder.layout, encoder.format = rate, "mono", "fltp"
    encoder.options = dict(MP3.options)
    generator, packets, delays = np.random.default_rng(0), [], []
    amplitudes = np.r_[np.repeat([0.3, 0, 1e-4], 70), generator.random(90) ** 8]
    for index, amplitude in enumerate(amplitudes):
        samples = np.float32(amplitude * generator.uniform(-1, 1, FRAME_SAMPLES))
        packets += encoder.encode(create_mono_frame(samples, rate, index * FRAME_SAMPLES))
        delays.append(index + 1 - len(packets))
    packets += encoder.encode(None)
    frame_bytes = max(packet.size for packet in packets)
    assert (max(delays) + FLUSH_PADDING_FRAMES) * frame_bytes < 0.9 * FLUSH_BUFFER_BYTES
