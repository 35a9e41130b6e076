"""Speakers around a table in a simulated room. Images are (speakers, samples, channels)."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import fftconvolve
lazy import pyroomacoustics

from icasep.arrays import Array

EARLY_SECONDS = 0.05  # after the direct sound; later reflections are late reverberation
RING_RADIUS_M, CLOSE_DISTANCE_M = 0.08, 0.3


@dataclass(frozen=True)
class Room:
    size_m: tuple[float, float, float]
    center_m: tuple[float, float, float]  # of the table, at mouth height
    seat_radius_m: float
    t60_range_seconds: tuple[float, float]


MEETING_ROOM = Room((6.0, 5.0, 2.8), (2.9, 2.4, 1.2), 1.2, (0.25, 0.45))
HALL = Room((9.0, 7.0, 3.5), (4.3, 3.3, 1.2), 2.0, (0.6, 0.8))


@dataclass(frozen=True)
class Layout:
    room: Room
    t60_seconds: float
    seats: Array  # (speakers, 3), in metres
    microphones: Array  # (channels, 3)

    def create_shoebox(self, rate: int) -> pyroomacoustics.ShoeBox:
        """A room with a source at each seat."""
        absorption, order = pyroomacoustics.inverse_sabine(self.t60_seconds, self.room.size_m)
        walls = pyroomacoustics.Material(absorption)
        shoebox = pyroomacoustics.ShoeBox(self.room.size_m, rate, materials=walls, max_order=order)
        for seat in self.seats:
            shoebox.add_source(seat)
        shoebox.add_microphone_array(self.microphones.T)
        return shoebox


def compute_horizontal_vectors(azimuths: Array) -> Array:
    """(count, 3) unit vectors, from azimuths in radians."""
    return np.column_stack([np.cos(azimuths), np.sin(azimuths), np.zeros(len(azimuths))])


def generate_layout(
    room: Room, speaker_count: int, channel_count: int, close: bool, rng: np.random.Generator
) -> Layout:
    """The microphones are a ring at the centre, or if `close`, one in front of each seat."""
    t60_seconds = rng.uniform(*room.t60_range_seconds)
    revolutions = (np.arange(speaker_count) + rng.uniform(0, 0.4, speaker_count)) / speaker_count
    directions = compute_horizontal_vectors(2 * np.pi * (revolutions + rng.random()))
    if close:
        offsets = (room.seat_radius_m - CLOSE_DISTANCE_M) * directions
    else:
        azimuths = 2 * np.pi * np.arange(channel_count) / channel_count
        offsets = RING_RADIUS_M * compute_horizontal_vectors(azimuths)
    seats = room.center_m + room.seat_radius_m * directions
    return Layout(room, t60_seconds, seats, room.center_m + offsets)


def simulate_still_speakers(dry: Array, layout: Layout, rate: int) -> tuple[Array, Array]:
    """The images of omnidirectional speakers, and the same without late reverberation."""
    shoebox = layout.create_shoebox(rate)
    shoebox.compute_rir()
    filter_delay = pyroomacoustics.constants.get("frac_delay_length") // 2
    images = np.zeros((2, *dry.shape, len(layout.microphones)), np.float32)
    for channel, speaker in np.ndindex(len(layout.microphones), len(dry)):
        response = shoebox.rir[channel][speaker]
        distance_m = np.linalg.norm(layout.seats[speaker] - layout.microphones[channel])
        early_length = filter_delay + round((distance_m / shoebox.c + EARLY_SECONDS) * rate)
        for index, taps in enumerate([response, response[:early_length]]):
            images[index, speaker, :, channel] = fftconvolve(dry[speaker], taps)[: dry.shape[1]]
    return images[0], images[1]
