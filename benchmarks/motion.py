"""Directional speakers who lean, turn their heads and walk.

pyroomacoustics finds the image sources once. They then follow the mouth, and each frame of speech
is convolved with the whole impulse response of its own pose.
"""

from collections.abc import Callable

import numpy as np
from rooms import Layout, compute_horizontal_vectors
from scipy.interpolate import CubicSpline
from scipy.signal import butter, fftconvolve, get_window, sosfiltfilt
lazy import pyroomacoustics

from icasep.arrays import Array

HOP_SECONDS = 0.05  # between impulse responses
POSE_INTERVAL_SECONDS = 1.5  # between the random poses that a spline connects
LEAN_RANGE_M = (0.08, 0.08, 0.03)  # either way, along each axis
TURN_RANGE_DEGREES = 60  # either way from the table's centre
MOUTH_OFFSET_M = 0.1  # in front of the head's axis
REAR_GAIN = 0.4  # of a subcardioid mouth: -8 dB
WALK_SPEED_M_PER_SECOND, WALK_RADIUS_M, STANDING_RISE_M = 0.5, 1.8, 0.4
RESPONSE_T60_FRACTION = 0.75  # the length of an impulse response: 45 dB of nominal decay
SINC_LENGTH, SINC_TABLE_RESOLUTION = 21, 20
HIGHPASS_HZ = 10  # removes the image-source method's DC gain, as pyroomacoustics does


def generate_poses(
    layout: Layout, speaker: int, times: Array, walks: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The (times, 3) mouth positions and facing directions. A walker circles the table."""
    knots = np.arange(0, times[-1] + 2 * POSE_INTERVAL_SECONDS, POSE_INTERVAL_SECONDS)
    deviations = CubicSpline(knots, rng.uniform(-1, 1, (len(knots), 4)))(times)
    x, y, _ = layout.seats[speaker] - layout.room.center_m
    azimuths = np.full(len(times), np.arctan2(y, x))
    if walks:
        azimuths += times * WALK_SPEED_M_PER_SECOND / WALK_RADIUS_M
    outward = compute_horizontal_vectors(azimuths)
    radius_m = WALK_RADIUS_M if walks else layout.room.seat_radius_m + MOUTH_OFFSET_M
    heads = layout.room.center_m + radius_m * outward + deviations[:, :3] * LEAN_RANGE_M
    if walks:
        heads[:, 2] += STANDING_RISE_M
    turn_angles = np.radians(TURN_RANGE_DEGREES) * deviations[:, 3]
    directions = -compute_horizontal_vectors(azimuths + turn_angles)
    return heads + MOUTH_OFFSET_M * directions, directions


def create_response_builder(
    shoebox: pyroomacoustics.ShoeBox, layout: Layout
) -> Callable[[Array, Array], Array]:
    """Return a function from a mouth's position and direction to (channels, taps) responses."""
    source, range_m = shoebox.sources[0], shoebox.c * layout.t60_seconds * RESPONSE_T60_FRACTION
    in_range = np.linalg.norm(source.images.T - layout.room.center_m, axis=1) < range_m
    # Each reflection mirrors one axis, so an image is at `origins + signs * position`.
    signs = np.where(source.orders_xyz[:, in_range] % 2, -1, 1)
    origins = source.images[:, in_range] - signs * source.position[:, None]
    # Mirroring the microphones instead makes the paths relative to the real mouth.
    mirrored = np.array(signs * (layout.microphones[..., None] - origins), np.float32, order="C")
    damping = source.damping[0, in_range].astype(np.float32)
    tap_count = round((range_m + sum(layout.room.size_m)) / shoebox.c * shoebox.fs) + SINC_LENGTH

    def build_responses(position: Array, direction: Array) -> Array:
        responses = np.zeros((len(mirrored), tap_count), np.float32)
        for response, microphones in zip(responses, mirrored, strict=True):
            paths = microphones - position.astype(np.float32)[:, None]
            distances = np.sqrt(np.square(paths).sum(axis=0))
            cosines = direction.astype(np.float32) @ paths / distances
            gains = (1 + REAR_GAIN + (1 - REAR_GAIN) * cosines) / 2 * damping / distances
            delays = distances / float(shoebox.c) + SINC_LENGTH // 2 / shoebox.fs
            pyroomacoustics.libroom.rir_builder(
                response, delays, gains, shoebox.fs, SINC_LENGTH, SINC_TABLE_RESOLUTION, 1
            )
        return responses

    return build_responses


def simulate_moving_speakers(
    dry: Array, layout: Layout, rate: int, walker_count: int, rng: np.random.Generator
) -> Array:
    """(speakers, samples, channels) images. The first `walker_count` speakers walk."""
    shoebox = layout.create_shoebox(rate)
    shoebox.image_source_model()
    build_responses = create_response_builder(shoebox, layout)
    hop = round(HOP_SECONDS * rate)
    window, padded = get_window("hann", 2 * hop), np.pad(dry, [(0, 0), (hop, 2 * hop)])
    starts = np.arange(0, dry.shape[1] + hop, hop)
    images = np.zeros((len(dry), padded.shape[1], len(layout.microphones)), np.float32)
    for speaker, signal in enumerate(padded):
        poses = generate_poses(layout, speaker, starts / rate, speaker < walker_count, rng)
        for start, position, direction in zip(starts, *poses, strict=True):
            frame = (signal[start : start + 2 * hop] * window).astype(np.float32)
            if frame.any():
                image = fftconvolve(build_responses(position, direction), frame[None], axes=1).T
                images[speaker, start : start + len(image)] += image[: len(signal) - start]
    highpass = butter(2, HIGHPASS_HZ, "highpass", fs=rate, output="sos")
    return sosfiltfilt(highpass, images[:, hop : -2 * hop], axis=1).astype(np.float32)
