"""Enroll the voices of named outputs, and recognize them in another recording."""

from collections.abc import Sequence

import numpy as np

from icasep.analysis.source_images import render_excerpts
from icasep.arrays import Array
from icasep.assignment.speaker_features import (
    ANALYSIS_RATE_HZ,
    FRAME_SIZE,
    LOUD_RANGE_DB,
    MFCC_COUNT,
    compute_mfccs,
    compute_voice_frames,
)
from icasep.assignment.speaker_model import compute_voice_log_odds
from icasep.dsp.assignment import solve_assignment
from icasep.guide import DEFAULT_LABEL_PATTERN, Labels
from icasep.model import VOICE_STATISTIC_COUNT, VoiceProfiles
from icasep.quality.candidate import Candidate
from icasep.separators.adaptive import read_adaptive_excerpts

MIN_VOICE_FRAMES = 20  # 0.5 s
ACTIVE_LEVEL_QUANTILE = 0.995
MAX_BLEED_DB = -10  # a frame this far under the loudest output may hold only bleed
MIN_RECOGNITION_LOG_ODDS = 0.0


def enroll_voices(section: Candidate, labels: Sequence[str]) -> VoiceProfiles | None:
    """Return the voices of the outputs that have a label other than `source_N`."""
    named = [i for i, label in enumerate(labels) if not DEFAULT_LABEL_PATTERN.fullmatch(label)]
    if not named:
        return None
    statistics, covariance = _measure_voices(section)
    named = [output for output in named if statistics[output, 2] >= MIN_VOICE_FRAMES]
    if not named:
        return None
    return VoiceProfiles(tuple(labels[output] for output in named), statistics[named], covariance)


def recognize_voices(section: Candidate, profiles: VoiceProfiles) -> Labels:
    """Give each enrolled label to at most one output, and none to an unknown voice."""
    return select_labels(compute_recognition_scores(section, profiles), profiles)


def compute_recognition_scores(section: Candidate, profiles: VoiceProfiles) -> Array:
    """Return log odds (outputs, profiles), which are 0 for an output with too little speech."""
    statistics, covariance = _measure_voices(section)
    variances, axes = np.linalg.eigh((covariance + profiles.covariance) / 2)
    transform = np.eye(VOICE_STATISTIC_COUNT)
    transform[-MFCC_COUNT:, -MFCC_COUNT:] = axes / np.sqrt(
        abs(variances) + 1e-3 * abs(variances).mean() + 1e-9
    )
    log_odds = compute_voice_log_odds(
        (statistics @ transform)[:, None], profiles.statistics @ transform
    )
    return np.asarray(
        (log_odds - MIN_RECOGNITION_LOG_ODDS) * (statistics[:, [2]] >= MIN_VOICE_FRAMES)
    )


def select_labels(scores: Array, profiles: VoiceProfiles) -> Labels:
    scores = np.pad(np.maximum(scores, 0), ((0, 0), (0, max(len(scores) - scores.shape[1], 0))))
    return tuple(
        profiles.labels[index] if scores[output, index] > 0 else None
        for output, index in enumerate(solve_assignment(scores).tolist())
    )


def _measure_voices(section: Candidate) -> tuple[Array, Array]:
    """Return the statistics and the covariance of VoiceProfiles, for every output."""
    statistics = np.zeros((len(section.energies), VOICE_STATISTIC_COUNT))
    statistics[:, [0, 2]] = 1e-3
    scatter = np.zeros((MFCC_COUNT, MFCC_COUNT))
    if not len(section.segment.statistics.starts):
        return statistics, scatter
    outputs = render_excerpts(section.model, read_adaptive_excerpts(section.segment))
    signals = outputs.resample(ANALYSIS_RATE_HZ).concatenate_signals()
    if signals.shape[1] < FRAME_SIZE:
        return statistics, scatter
    signals /= abs(signals).max() + 1e-30
    voices = [compute_voice_frames(signal[None]) for signal in signals]
    levels = np.array([voice.mel_powers.sum(axis=1) for voice in voices])
    is_active = levels > levels.max(axis=0) * 10 ** (MAX_BLEED_DB / 10)
    active_levels = np.quantile(levels, ACTIVE_LEVEL_QUANTILE, axis=1, keepdims=True)
    is_active &= levels > active_levels * 10 ** (-2 * LOUD_RANGE_DB / 10)
    for row, voice, is_own in zip(statistics, voices, is_active, strict=True):
        mfccs = compute_mfccs(voice.mel_powers[is_own & voice.is_loud])
        log_pitches = voice.log_pitches[is_own & voice.is_loud & voice.is_voiced]
        if len(log_pitches):
            row[:2] = len(log_pitches), len(log_pitches) * np.median(log_pitches)
        if len(mfccs):
            row[2], row[3:] = len(mfccs), mfccs.sum(axis=0)
            deviations = mfccs - mfccs.mean(axis=0)
            scatter += deviations.T @ deviations
    return statistics, scatter / statistics[:, 2].sum()
