"""Separation must not depend on the sample rate, nor on bands that resampling has left empty."""

import numpy as np
import pytest
import soxr
from support import RATE, compute_sdr, make_panned_scene, make_room_scene

from icasep import Settings
from icasep.bss.ica.refine import refine_unmixing
from icasep.bss.interface import Excerpts
from icasep.bss.iva import convolutive
from icasep.dsp.fir import convolve
from icasep.dsp.spatial import project_back


def make_excerpts(mixture, rate):
    """Resample a (samples, channels) mixture from RATE to `rate`, at unit power."""
    resampled = soxr.resample(mixture / mixture.std(), RATE, rate)
    return Excerpts([np.ascontiguousarray(resampled.T, np.float32)], [0], rate)


@pytest.mark.parametrize("rate", [44100, 192000])
def test_analysis_rate_follows_the_bandwidth(rate):
    excerpts = make_excerpts(make_panned_scene(2, seconds=2)[0], rate)
    (signal,) = excerpts.signals
    signal += 0.03 * np.random.default_rng(0).standard_normal(signal.shape, np.float32)
    downsampled = excerpts.downsample_for_analysis()
    assert (downsampled.rate, downsampled.sample_count) == (16000, 32000)
    signal[0] += np.sin(2 * np.pi * 12000 * np.arange(signal.shape[1]) / rate)
    assert excerpts.downsample_for_analysis().rate == 32000


def test_refinement_is_unaffected_by_empty_bands():
    mixture, images = make_panned_scene(3, seconds=6)
    mixing = np.array([np.linalg.eigh(image.T @ image)[1][:, -1] for image in images]).T
    noise = 0.05 * mixture.std() * np.random.default_rng(0).standard_normal(mixture.shape)
    initial = (np.eye(3) + 0.02) @ np.linalg.inv(mixing)
    errors = []
    for rate in (RATE, 4 * RATE):
        gains = np.abs(refine_unmixing(make_excerpts(mixture + noise, rate), initial)[0] @ mixing)
        errors.append((gains / np.diag(gains)[:, None] - np.eye(3)).max())
    assert errors[1] < 1.5 * errors[0]


def test_convolutive_fit_is_unaffected_by_empty_bands():
    mixture, images = make_room_scene(2, seconds=6)
    sdrs = []
    for rate in (RATE, 44100):
        excerpts = make_excerpts(mixture, rate)
        fit = convolutive.fit(excerpts, Settings(), None)
        assert fit.convergence.converged
        filters = project_back(fit.unmixing, fit.mixing, np.arange(2))
        outputs = np.ascontiguousarray(convolve(excerpts.concatenate_signals(), filters).T)
        sdrs.append(compute_sdr(soxr.resample(outputs, rate, RATE), images).mean())
    assert sdrs[1] > sdrs[0] - 1.5
