"""Compute the weights in icasep/quality/calibration.py from generated scenes.

Each separator is fitted to scenes whose sources are known, with the right count and with one
output too many. The weights minimize a robust error between the estimated and the true SDR.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "samples"))

import numpy as np
from calibration_scenes import RATE, make_panned_scene, make_room_scene
from scipy.optimize import least_squares

from icasep import Settings
from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.bss.fullrank.count import count_room_components
from icasep.bss.fullrank.panned import estimate_panned_activities
from icasep.preprocess.reader import ArrayReader
from icasep.preprocess.statistics import compute_signal_statistics
from icasep.progress import ignore_progress
from icasep.quality.calibration import ERROR_WEIGHTS
from icasep.quality.error_features import FEATURE_NAMES
from icasep.quality.sdr_estimate import MAX_SDR_DB, compute_signal_energy, measure_solution
from icasep.separators.adaptive import fit_adaptive, read_adaptive_excerpts
from icasep.separators.convolutive import fit_convolutive
from icasep.separators.instant import fit_instant
from icasep.separators.solution import Solution

MIN_SDR_DB = -5  # every output below it is equally useless
OUTLIER_SCALE_DB = 3
MAX_CHECK_DIFFERENCE_DB = 0.5  # RMS; fits differ slightly between processors

type Examples = tuple[Array, Array]  # (outputs, features) over the signal energy; true SDRs in dB


def collect_examples(seeds: range) -> dict[str, Examples]:
    """Return the examples for each key of ERROR_WEIGHTS."""
    groups = defaultdict(list)
    for seed in seeds:
        for group, solution, images in fit_scenes(np.random.default_rng(seed)):
            groups[group].append(measure_example(solution, images, group == "exact"))
    return {
        group: (np.vstack([x for x, _ in examples]), np.concatenate([y for _, y in examples]))
        for group, examples in groups.items()
    }


def fit_scenes(rng: np.random.Generator) -> Iterator[tuple[str, Solution, Array]]:
    mixture, images = make_room_scene(rng)
    segment, source_count = build_segment(mixture), len(images)
    if source_count <= mixture.shape[1]:
        yield "fixed", fit_convolutive(segment, mixture.shape[1]), images
    excerpts = read_adaptive_excerpts(segment)
    path = count_room_components(excerpts)
    for count in source_count, source_count + 1:
        if count in path.activities and (count == source_count or rng.random() < 0.3):
            yield "adaptive", fit_adaptive(segment, excerpts, path.activities[count]), images
    is_underdetermined = rng.random() < 0.2
    mixture, images = make_panned_scene(rng, is_underdetermined)
    segment = build_segment(mixture)
    if is_underdetermined:
        excerpts = read_adaptive_excerpts(segment)
        activity = estimate_panned_activities(excerpts, len(images))[-1]
        yield "adaptive", fit_adaptive(segment, excerpts, activity), images
    else:  # with the crosstalk of an inexact method, or of a model from another take
        solution = fit_instant(segment, 2)
        crosstalk = np.eye(2) + (1 - np.eye(2)) * 10 ** rng.uniform(-1.6, -0.5, (2, 2))
        model = replace(solution.model, unmixing=crosstalk @ solution.model.unmixing)
        yield "exact", replace(solution, model=model), images


def build_segment(mixture: Array) -> AnalysisSegment:
    reader = ArrayReader(mixture, RATE)
    statistics = compute_signal_statistics(reader, ignore_progress)
    return AnalysisSegment(reader, statistics, tuple(range(reader.channel_count)), Settings())


def measure_example(solution: Solution, images: Array, is_exact: bool) -> Examples:
    _, outputs, features = measure_solution(solution, is_exact)
    padded = np.pad(images.reshape(-1, images.shape[-1]), ((0, 0), (0, 4 * RATE)))
    ranges = zip(outputs.starts, outputs.signals, strict=True)
    truth = np.hstack([padded[:, start : start + piece.shape[1]] for start, piece in ranges])
    y = outputs.concatenate_signals().astype(float)
    norms = np.outer(np.vecdot(truth, truth), np.vecdot(y, y)) + 1e-300
    explained = ((truth @ y.T) ** 2 / norms).max(axis=0).clip(1e-9, 1 - 1e-9)
    sdr_db = 10 * np.log10(explained / (1 - explained))
    return features.values / compute_signal_energy(features)[:, None], sdr_db


def predict_sdr(features: Array, weights: Array) -> Array:
    return -10 * np.log10(features @ weights + 1e-9)


def compute_errors(weights: Array, examples: Examples) -> Array:
    """Return errors in dB. Outside the useful range, any estimate on the same side is right."""
    predicted, actual = predict_sdr(examples[0], weights), examples[1].clip(MIN_SDR_DB, MAX_SDR_DB)
    errors = predicted - actual
    errors[(actual == MIN_SDR_DB) & (errors < 0)] = 0
    errors[(actual == MAX_SDR_DB) & (errors > 0)] = 0
    return errors


def fit_weights(examples: Examples) -> Array:
    is_used = examples[0].any(axis=0)
    result = least_squares(
        lambda logs: compute_errors(np.exp(logs), examples),
        np.zeros(len(FEATURE_NAMES)),
        bounds=(np.log(1e-4), np.log(1e6)),
        loss="soft_l1",
        f_scale=OUTLIER_SCALE_DB,
    )
    return np.array([float(f"{weight:.2g}") for weight in np.exp(result.x) * is_used])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=80, help="the number of seeds")
    parser.add_argument("--check", action="store_true", help="fail if the stored weights differ")
    arguments = parser.parse_args()
    differences_db = []
    for group, examples in sorted(collect_examples(range(arguments.scenes)).items()):
        weights = fit_weights(examples)
        errors = compute_errors(weights, examples)
        difference = errors - compute_errors(np.array(ERROR_WEIGHTS[group]), examples)
        differences_db.append(np.sqrt(np.mean(difference**2)))
        print(
            f'"{group}": {tuple(weights.tolist())},  # {len(errors)} outputs, '
            f"bias {errors.mean():+.1f} dB, RMS error {np.sqrt(np.mean(errors**2)):.1f} dB"
        )
    if arguments.check and max(differences_db) > MAX_CHECK_DIFFERENCE_DB:
        sys.exit(f"the stored weights differ by {max(differences_db):.1f} dB RMS")


if __name__ == "__main__":
    main()
