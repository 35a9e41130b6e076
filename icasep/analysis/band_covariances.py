"""Spatial covariances in frequency bands, at sampled positions of a recording."""

import numpy as np

from icasep.arrays import Array
from icasep.catalog import MixingType
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window
from icasep.preprocess.reader import AudioReader
from icasep.threads import ordered_map

MIN_BLOCK_COUNT, MAX_BLOCK_COUNT, MAX_VALUES, MAX_BATCH_SIZE = 64, 1000, 1 << 20, 32
INSTANT_BAND_EDGES_HZ = np.geomspace(120, 6000, 11)
ROOM_FREQUENCIES_HZ = np.geomspace(200, 3800, 56)
FRAME_SECONDS = {"instant": 0.032, "room": 0.128}


def get_max_block_count(channel_count: int, mixing: MixingType) -> int:
    """Return the number of blocks whose band covariances fit in bounded memory."""
    band_count = len(INSTANT_BAND_EDGES_HZ if mixing == "instant" else ROOM_FREQUENCIES_HZ)
    block_count = MAX_VALUES // (band_count * channel_count**2)
    return min(max(block_count, MIN_BLOCK_COUNT), MAX_BLOCK_COUNT)


def compute_band_covariances(
    reader: AudioReader, starts: Array, block_size: int, mixing: MixingType
) -> Array:
    """Return (blocks, bands, channels, channels) for blocks of `block_size` samples at `starts`.

    Bands are wide and real for instantaneous mixing, and single complex bins for a room.
    """
    size = min(get_frame_size(reader.rate, FRAME_SECONDS[mixing]), get_frame_size(block_size, 0.45))
    frequencies_hz = INSTANT_BAND_EDGES_HZ if mixing == "instant" else ROOM_FREQUENCIES_HZ
    bins = np.unique(np.clip(frequencies_hz * size / reader.rate, 1, size // 2).astype(int))
    hop = size if mixing == "instant" else (block_size - size) // 2

    def compute_batch(batch: Array) -> Array:
        audio = np.array([reader.read(start, start + block_size).T for start in batch.tolist()])
        spectra = compute_stft(audio, get_hann_window(size), hop)
        if mixing == "room":
            x = spectra[bins].swapaxes(0, 1).astype(np.complex128)
            return x @ x.conj().mT
        bands = np.split(np.moveaxis(spectra, 0, -1).view(np.float32), 2 * bins, axis=-1)[1:-1]
        flattened = (band.reshape(*audio.shape[:2], -1).astype(np.float64) for band in bands)
        return np.stack([x @ x.mT for x in flattened], axis=1)

    batch_size = max(1, min(MAX_BATCH_SIZE, MAX_VALUES // (2 * block_size * reader.channel_count)))
    batches = [starts[first : first + batch_size] for first in range(0, len(starts), batch_size)]
    return np.concatenate(list(ordered_map(compute_batch, batches)))
