"""Find the channels of a microphone array that hold noise or a processed signal.

The short-term levels of adjacent microphones vary together. Automatic gain control or
self-noise reduces a channel's regression slope against the array's median level.
"""

import numpy as np

from icasep.preprocess.statistics import SignalStatistics

MIN_SEGMENT_COUNT = 16
MIN_LEVEL_STD_DB = 1.8  # of the median level; below it the slopes are unreliable
MIN_NORMAL_SLOPE = 0.72  # an unprocessed microphone has 0.85 or more
MAX_NOISE_SLOPE = 0.25
MAX_RESIDUAL_DB = 2.0  # the regression residual of a microphone that belongs to the array
MAX_AGC_RESIDUAL_RATIO = 0.45  # that of gain control, relative to the median level's deviation
MIN_ARRAY_CORRELATION, MAX_DELAYED_CORRELATION = 0.5, 0.05  # with the most similar channel


def find_bad_channels(statistics: SignalStatistics) -> dict[int, str]:
    """Map each bad channel, from 0, to its fault, "noise" or "processed". Most must be normal."""
    powers = np.einsum("kcc->ck", statistics.drop_pauses().covariances)  # (channels, segments)
    active_channels = np.flatnonzero((powers > 0).all(axis=1))
    if len(active_channels) < 3 or powers.shape[1] < MIN_SEGMENT_COUNT:
        return {}
    levels_db = 10 * np.log10(powers[active_channels])
    levels_db -= levels_db.mean(axis=1, keepdims=True)
    median_db = np.median(levels_db, axis=0)
    if median_db.std() < MIN_LEVEL_STD_DB:
        return {}
    slopes = levels_db @ median_db / (median_db @ median_db)
    is_bad = slopes < MIN_NORMAL_SLOPE
    # A large residual means an independent signal, such as a remote guest, and so no array.
    max_residuals_db = np.maximum(
        MAX_RESIDUAL_DB, MAX_AGC_RESIDUAL_RATIO * median_db.std() * is_bad
    )
    residuals_db = (levels_db - slopes[:, None] * median_db).std(axis=1)
    # A delayed copy, such as a device's processed output, follows the level but not the waveform.
    covariance = statistics.covariances.sum(axis=0)[np.ix_(active_channels, active_channels)]
    deviations = np.sqrt(covariance.diagonal())
    correlations = np.sort(abs(covariance) / np.outer(deviations, deviations))[:, -2]
    if np.median(correlations) > MIN_ARRAY_CORRELATION:
        is_delayed = (correlations < MAX_DELAYED_CORRELATION) & ~is_bad
        is_bad |= is_delayed
        max_residuals_db[is_delayed] = median_db.std()
    if not (residuals_db < max_residuals_db).all() or 2 * is_bad.sum() >= len(active_channels):
        return {}
    faults = np.where(slopes < MAX_NOISE_SLOPE, "noise", "processed")
    return dict(zip(active_channels[is_bad].tolist(), faults[is_bad].tolist(), strict=True))
