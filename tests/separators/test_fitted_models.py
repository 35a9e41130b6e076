"""The likelihood of a fitted model, its use as a warm start, and its direct paths."""

from dataclasses import replace

import numpy as np
import pytest
from scenes import build_segment
from support import RATE, compute_sdr, make_panned_scene, make_room_scene

import icasep
from icasep import Settings
from icasep.analysis.likelihood import compute_log_likelihood
from icasep.analysis.segment import StreamBudget
from icasep.analysis.source_images import render_excerpts
from icasep.bss.fullrank.direct_path import DirectPaths
from icasep.separators.convolutive import fit_convolutive
from icasep.separators.instant import fit_instant
from icasep.streaming.change_detector import ChangeDetector

SCENES = {"instant": make_panned_scene, "room": make_room_scene}
SEPARATORS = {"instant": fit_instant, "room": fit_convolutive}


@pytest.mark.parametrize("mixing", SCENES)
def test_another_mixing_lowers_the_likelihood_and_raises_an_alarm(mixing):
    fitted, other = (SCENES[mixing](2, 10.0, seed=seed)[0] for seed in (0, 1))
    solution = SEPARATORS[mixing](build_segment(fitted), 2)
    matched, mismatched = (
        compute_log_likelihood(solution.model, build_segment(mix)) for mix in (fitted, other)
    )
    assert matched.shape == (40,) and 3 * matched.mean() > mismatched.mean()
    for continuation, expects_alarm in (fitted, False), (other, True):
        detector = ChangeDetector()
        segment = build_segment(np.vstack([fitted, continuation[: 2 * RATE]]))
        detector.ingest_blocks(solution, segment, 8)
        assert (detector.alarm_start is not None) == expects_alarm


@pytest.mark.parametrize(("mixing", "min_sdr_db"), [("instant", 55), ("room", 18)])
def test_a_warm_start_from_a_short_fit_separates_well(mixing, min_sdr_db):
    (mix, images), fit = SCENES[mixing](2, 10.0), SEPARATORS[mixing]

    def build_stream_segment(audio):
        return replace(build_segment(audio), budget=StreamBudget(len(mix), online_stride=5))

    solution = fit(build_stream_segment(mix), 2, fit(build_stream_segment(mix[: 4 * RATE]), 2))
    outputs = render_excerpts(solution.model, solution.excerpts).concatenate_signals().T
    assert compute_sdr(outputs, images).min() > min_sdr_db


def test_direct_paths_fitted_on_some_bins_extrapolate_to_the_others():
    delays, frequency_hz = (
        np.array([[0, 3e-4, -2e-4], [0, -1e-3, 5e-4]]),
        np.arange(300, 8000, 10.0),
    )
    expected = DirectPaths(delays, np.array([[1, 0.5, 0.8], [0.7, 1, 1]]), np.full(2, 0.03))
    whitening = np.tile(np.eye(3, dtype=np.complex64), (len(frequency_hz), 1, 1))
    covariances = expected.compute_covariances(whitening, frequency_hz)
    result = DirectPaths.from_covariances(covariances[:300], whitening[:300], frequency_hz[:300])
    assert result.delays == pytest.approx(delays, abs=1e-5)
    assert np.abs(result.compute_covariances(whitening, frequency_hz) - covariances).mean() < 0.1


def test_an_adaptive_fit_reports_measured_convergence():
    reports = [
        icasep.separate(make_room_scene(seed=seed)[0], RATE, Settings(filter="adaptive")).report
        for seed in (0, 1)
    ]
    for report in reports:
        steps = report["convergence"]
        assert report["converged"] and len(steps) > 1 and steps[0] > steps[-1] > 0
    assert reports[0]["convergence"] != reports[1]["convergence"]
