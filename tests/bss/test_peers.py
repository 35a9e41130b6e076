"""On the same input, icasep's methods reach the same solutions as scikit-learn and MNE."""

from functools import cache

import numpy as np
import pytest
from support import RATE, compute_sdr
lazy from mne.preprocessing import infomax
lazy from sklearn.decomposition import FastICA

import icasep


@cache
def make_mixture(include_uniform):
    """Return a short mixture, for which sampling error far exceeds the allowed disagreement."""
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(3, 8000))
    if include_uniform:
        sources[2] = rng.uniform(-2, 2, 8000)
    mixture = 0.05 * sources.T @ np.array([[1, 0.5, 0.3], [0.6, 1, -0.4], [-0.2, 0.7, 1]])
    return mixture - mixture.mean(axis=0)


def compute_agreement_db(mixture, expected, **options):
    actual = icasep.separate(mixture, RATE, icasep.Settings(refine=False, **options)).sources
    return compute_sdr(actual, expected.T[:, :, None]).min()


@pytest.mark.parametrize(
    ("contrast", "fun"), [("logcosh", "logcosh"), ("gaussian", "exp"), ("cubic", "cube")]
)
def test_symmetric_fastica_agrees_with_scikit_learn(contrast, fun):
    expected = FastICA(fun=fun, tol=1e-10, random_state=0).fit_transform(
        make_mixture(include_uniform=True)
    )
    assert (
        compute_agreement_db(
            make_mixture(include_uniform=True), expected, method="fastica", contrast=contrast
        )
        > 65
    )


def test_deflating_fastica_agrees_with_scikit_learn_in_some_order():
    # The result depends on the order in which the sources are extracted, and so on the seed.
    mixture = make_mixture(include_uniform=True)
    runs = (FastICA(algorithm="deflation", tol=1e-10, random_state=seed) for seed in range(40))
    options = {"method": "fastica", "extraction": "deflating"}
    assert any(
        compute_agreement_db(mixture, run.fit_transform(mixture), **options) > 65 for run in runs
    )


@pytest.mark.parametrize(
    ("extended", "options"),
    [
        (False, {"method": "infomax"}),
        (False, {"method": "infomax", "learning": "batch"}),
        (False, {"method": "infomax", "learning": "batch", "step": 0.3}),
        (True, {"learning": "batch", "step": 0.2}),
        (True, {}),
    ],
)
def test_infomax_agrees_with_mne(extended, options):
    assert (
        compute_agreement_db(
            make_mixture(include_uniform=extended), run_mne_infomax(extended), **options
        )
        > 48
    )


@cache
def run_mne_infomax(extended):
    mixture = make_mixture(include_uniform=extended)
    powers, axes = np.linalg.eigh(np.cov(mixture.T))
    whitened = mixture @ (axes / np.sqrt(powers))
    return whitened @ infomax(whitened, extended=extended, random_state=0, verbose=False).T
