"""The calibrated blind estimate of each output's signal-to-distortion ratio (SDR)."""

from dataclasses import dataclass, replace

import numpy as np

from icasep.analysis.source_images import is_instantaneous, render_excerpts
from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.quality.calibration import ERROR_WEIGHTS
from icasep.quality.error_features import (
    EPSILON,
    FEATURE_NAMES,
    ErrorFeatures,
    measure_error_features,
)
from icasep.separators.solution import Solution

MAX_SDR_DB = 30.0  # above it, the features measure only sampling error
MAX_EVALUATION_SECONDS = 24
MIN_SOURCE_FRACTION = 0.05  # of an output that appears to be all noise
# A room filter fitted on this little audio has as much error as signal, which the same audio
# cannot show. The error falls with the fourth power of the duration.
OVERFIT_SECONDS = 1.2
# Outputs that hold a source are mostly above this SDR, and parts or remnants of one below it.
RESOLVED_SDR_DB, RESOLVED_SDR_SCALE_DB = 2.5, 2.0
RESOLVED_SNR_RANGE_DB = 6  # in loud noise, the threshold is this far under the best SNR
CLEAN_SDR_DB = 20
AUDIBLE_GAIN_DB, CLEAR_GAIN_DB, MIN_GAIN_PLUS_SDR_DB = 3, 7, 15


@dataclass(frozen=True)
class SdrEstimate:
    """SDRs are NaN for an output that has no source."""

    outputs: Excerpts  # that were measured
    input_sdr_db: Array  # (outputs, channels): each source in each unprocessed channel
    sdr_db: Array  # (outputs,)
    source_probability: Array  # (outputs,): that the output holds a source of its own

    @property
    def gain_db(self) -> Array:
        """The SDR improvement over the best channel."""
        return self.sdr_db - self.input_sdr_db.max(axis=1)

    @property
    def conservative_gain_db(self) -> Array:
        """The improvement, discounted where the output is mostly error and so tells less."""
        return self.gain_db + np.minimum(self.sdr_db, 0)

    @property
    def is_inadequate(self) -> Array:
        """A mask of the sources that are neither clean nor clearly improved."""
        gain_db = self.gain_db
        is_marginal = (gain_db < CLEAR_GAIN_DB) | (gain_db + self.sdr_db < MIN_GAIN_PLUS_SDR_DB)
        return is_marginal & (self.sdr_db < CLEAN_SDR_DB)

    def map_outputs(self, sources: Array, outputs: Array, output_count: int) -> SdrEstimate:
        """Move `sources` to `outputs`, out of `output_count`."""

        def map_rows(rows: Array, fill_value: float) -> Array:
            mapped = np.full((output_count, *rows.shape[1:]), fill_value, rows.dtype)
            mapped[outputs] = rows[sources]
            return mapped

        return SdrEstimate(
            replace(self.outputs, signals=[map_rows(piece, 0) for piece in self.outputs.signals]),
            map_rows(self.input_sdr_db, np.nan),
            map_rows(self.sdr_db, np.nan),
            map_rows(self.source_probability, 0),
        )


def estimate_sdr(solution: Solution, is_exact: bool = False) -> SdrEstimate:
    """`is_exact` marks an instantaneous solution whose outputs passed the independence tests."""
    inputs, outputs, features = measure_solution(solution, is_exact)
    signal = compute_signal_energy(features)
    errors = features.values * ERROR_WEIGHTS["exact" if is_exact else solution.filter]
    error, noise = errors.sum(axis=1), errors[:, FEATURE_NAMES.index("noise")]
    absent = np.where(solution.energies.any(axis=1), 0, np.nan)
    # Misplaced notes and overfitting degrade a source, but are no evidence against it.
    visible_error = np.delete(errors, FEATURE_NAMES.index("sustain"), axis=1).sum(axis=1)
    max_snr_db = _to_decibels(signal, noise).max()
    threshold_db = min(RESOLVED_SDR_DB, max_snr_db - RESOLVED_SNR_RANGE_DB)
    margin_db = _to_decibels(signal, visible_error) - threshold_db
    probability = np.nan_to_num(0.5 + 0.5 * np.tanh(margin_db / RESOLVED_SDR_SCALE_DB / 2) + absent)
    if not (is_instantaneous(solution.model) or solution.details.is_saved):
        overfit = (OVERFIT_SECONDS / solution.segment.active_seconds) ** 4
        error += overfit * (features.output_energy + features.interference_energy)
    # The input has all of the output's noise, by the same calibration.
    interference = features.interference_energy + np.maximum(noise - features.noise_energy, 0)
    features = features._replace(interference_energy=interference)
    input_sdr_db = _estimate_input_sdr(solution, inputs, features) + absent[:, None]
    return SdrEstimate(outputs, input_sdr_db, _to_decibels(signal, error) + absent, probability)


def measure_solution(
    solution: Solution, is_exact: bool
) -> tuple[Excerpts, Excerpts, ErrorFeatures]:
    """Return a bounded part of the solution's excerpts, its outputs, and their features."""
    inputs = solution.excerpts.subsample_signals(MAX_EVALUATION_SECONDS * solution.excerpts.rate)
    outputs = render_excerpts(replace(solution.model, bypassed_outputs=()), inputs)
    inputs = inputs.downsample_for_analysis()
    outputs = outputs.resample(inputs.rate)
    return inputs, outputs, measure_error_features(solution, inputs, outputs, is_exact)


def compute_signal_energy(features: ErrorFeatures) -> Array:
    energy = features.output_energy
    return np.maximum(energy - features.noise_energy, MIN_SOURCE_FRACTION * energy)


def _estimate_input_sdr(solution: Solution, inputs: Excerpts, features: ErrorFeatures) -> Array:
    """Return (outputs, channels) in dB: measured at the reference, and scaled to the others."""
    x, signal = inputs.concatenate_signals(), compute_signal_energy(features)
    at_reference = range(len(signal)), solution.model.references
    images = solution.energies * (signal / (solution.energies[at_reference] + EPSILON))[:, None]
    interference = np.maximum(np.vecdot(x, x) - images, images.sum(axis=0) - images)
    ratios = images / (np.maximum(interference, features.noise_energy[:, None]) + EPSILON) + EPSILON
    ratios *= (signal / features.interference_energy / ratios[at_reference])[:, None]
    return 10 * np.log10(ratios + EPSILON)


def _to_decibels(signal: Array, error: Array) -> Array:
    return 10 * np.log10(signal / (error + 1e-9 * signal))
