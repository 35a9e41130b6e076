"""Find redundant channels: silent, duplicated or linearly dependent ones."""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.dsp.moments import FLOAT_ROUNDING, ROUNDING_MARGIN
from icasep.errors import InputError
from icasep.messages.diagnostic import Diagnostic


@dataclass(frozen=True)
class ChannelAnalysis:
    usable_channels: list[int]  # neither dead nor a copy
    independent_channels: list[int]  # the linearly independent subset of `live`
    quantization_noise: float  # the quantization noise power
    warnings: list[Diagnostic]
    dead_channels: list[int]
    has_copies: bool


def estimate_quantization_noise(samples: Array) -> float:
    """Return step^2 / 12 for the smallest step between the values of (channels, samples).

    The step is measured, because a float file often holds 16-bit audio.
    """
    steps = np.diff(np.sort(samples[:, :: max(1, samples.shape[1] // 8192)].astype(np.float64)))
    # Silence stays at zero when the mean is removed, so it is off the quantization grid.
    steps = np.sort(steps[steps > 0])
    return float(steps[len(steps) // 100] ** 2 / 12) if len(steps) > 100 else 0.0


def analyze_channels(
    samples: Array, covariance: Array, channel_numbers: list[int]
) -> ChannelAnalysis:
    """`samples` is (channels, samples). `channel_numbers` count from 1, for the warnings."""
    power = np.diag(covariance)
    rounding = estimate_quantization_noise(samples)
    live: list[int] = []
    independent: list[int] = []
    warnings, dead, copies = [], [], False
    for channel, number in enumerate(channel_numbers):
        tolerance = FLOAT_ROUNDING * power[channel]
        distances = power[channel] + power[live] - 2 * covariance[channel, live]
        if power[channel] <= FLOAT_ROUNDING * power.max():
            dead.append(channel)
            warnings.append(Diagnostic("channel_dead", channel=number))
        elif (distances <= tolerance).any():
            copies = True
            original = channel_numbers[live[int(distances.argmin())]]
            warnings.append(Diagnostic("channel_duplicate", channel=number, original=original))
        else:
            live.append(channel)
            cross_covariance = covariance[independent, channel]
            weights = np.linalg.solve(
                covariance[np.ix_(independent, independent)], cross_covariance
            )
            noise = (tolerance + ROUNDING_MARGIN * rounding) * (1 + weights @ weights)
            residual_power = power[channel] - weights @ cross_covariance
            if not independent or residual_power > min(noise, power[channel] / 100):
                independent.append(channel)
            else:
                warnings.append(Diagnostic("channel_dependent", channel=number))
    return ChannelAnalysis(live, independent, rounding, warnings, dead, copies)


def check_separable(channels: ChannelAnalysis, picked: tuple[int, ...]) -> None:
    if not channels.usable_channels:
        raise InputError("the audio is silent")
    if len(channels.usable_channels) == 1 and channels.has_copies:
        raise InputError("the channels are identical, so the audio is effectively mono")
    if len(channels.usable_channels) == 1:
        number = picked[channels.usable_channels[0]] + 1
        raise InputError(f"only channel {number} holds any signal, so the audio is mono")
