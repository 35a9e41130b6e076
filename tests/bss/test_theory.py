"""The published behavior of the Infomax rules, failures included, through icasep's own code."""

from functools import cache

import numpy as np
import pytest

import icasep
from icasep.bss.ica.extended_infomax import FixedStepExtendedInfomax
from icasep.bss.ica.fixed_step import FixedStepInfomax
from icasep.bss.ica.scores import FIXED_SCORES

MIXING = np.array([[1, 0.6], [0.4, 1]])
GAMMAS = {  # Laplace, logistic, Gaussian, uniform
    "tanh": [1.414, 1.134, 1.000, 0.762],
    "logistic": [1.269, 1.097, 1.000, 0.846],
    "cube": [0.500, 0.714, 1.000, 1.667],
    "extended, k = +1": [1.084, 1.034, 1.000, 0.940],
    "extended, k = -1": [0.726, 0.889, 1.000, 1.273],
}
LAPLACE, UNIFORM = 0, 3


@cache
def make_source_pairs():
    rng = np.random.default_rng(0)
    uniform = rng.uniform(-np.sqrt(3), np.sqrt(3), (2, 20000))
    return {"uniform": uniform, "Laplace": rng.laplace(0, np.sqrt(0.5), (2, 20000))}


def compute_interference(global_matrix):
    rows = np.sort(np.abs(global_matrix), axis=1)
    return (rows[:, -2] / rows[:, -1]).max()


def compute_trajectory(rule, mixing, sources, step_count):
    """Return the global matrix W A after each step."""
    mixture, actual = mixing @ sources, []
    for _ in range(step_count):
        rule.step(mixture)
        actual.append(rule.unmixing @ mixing)
    return np.array(actual)


@pytest.mark.parametrize("score", GAMMAS)
def test_gamma_by_quadrature(score):
    assert icasep.gamma_table().scores[score].gammas == pytest.approx(GAMMAS[score], abs=5e-4)


def test_gamma_of_the_cube_follows_from_kurtosis():
    kurtosis = np.array([3, 1.2, 0, -1.2])
    assert icasep.gamma_table().scores["cube"].gammas == pytest.approx(3 / (3 + kurtosis), 1e-4)


def test_rates_under_tanh():
    rates = icasep.gamma_table().scores["tanh"].rates
    actual = [rates[LAPLACE, LAPLACE], rates[LAPLACE, UNIFORM], rates[UNIFORM, UNIFORM]]
    assert actual == pytest.approx([0.414, 0.038, -0.238], abs=5e-4)


@pytest.mark.parametrize(("density", "column"), [("Laplace", LAPLACE), ("uniform", UNIFORM)])
def test_crosstalk_changes_at_the_predicted_rate(density, column):
    sources = make_source_pairs()[density]
    # A sign-flipped copy cancels the sample correlation, which would bias the equilibrium.
    sources = np.hstack([sources, sources * [[1], [-1]]])
    rule = FixedStepInfomax(np.eye(2), FIXED_SCORES["tanh"], 0.1)
    compute_trajectory(rule, np.eye(2), sources, 150)
    rule.unmixing, rule.step_size = np.array([[1, 1e-4], [-1e-4, 1]]) @ rule.unmixing, 0.02
    crosstalk = [
        compute_interference(global_matrix)
        for global_matrix in compute_trajectory(rule, np.eye(2), sources, 100)
    ]
    measured = np.log(crosstalk[49] / crosstalk[99]) / (50 * rule.step_size)
    predicted = icasep.gamma_table().scores["tanh"].rates[column, column]
    assert measured == pytest.approx(predicted, rel=0.1)


@pytest.mark.parametrize(
    ("density", "score", "expected"),
    [
        ("uniform", "tanh", 0.987),
        ("uniform", "cube", 0.010),
        ("uniform", "extended", 0.012),
        ("Laplace", "tanh", 0.004),
        ("Laplace", "cube", 0.943),
        ("Laplace", "extended", 0.005),
    ],
)
def test_interference_after_500_batch_steps(density, score, expected):
    if score == "extended":
        rule = FixedStepExtendedInfomax(2, "stability", 0.1)
    else:
        rule = FixedStepInfomax(np.eye(2), FIXED_SCORES[score], 0.1)
    global_matrix = compute_trajectory(rule, MIXING, make_source_pairs()[density], 500)[-1]
    assert compute_interference(global_matrix) == pytest.approx(expected, abs=5e-4)


def run_from_fixed_global_matrix(condition, natural):
    mixing = np.array([[0.8, -0.6], [0.6, 0.8]]) @ np.diag([1, 1 / condition])
    rule = FixedStepInfomax(MIXING @ np.linalg.inv(mixing), FIXED_SCORES["tanh"], 0.1, natural)
    return compute_trajectory(rule, mixing, make_source_pairs()["Laplace"], 150)


def test_the_natural_gradient_is_equivariant():
    trajectories = [
        run_from_fixed_global_matrix(condition, natural=True) for condition in (1, 10, 100)
    ]
    assert compute_interference(trajectories[0][-1]) < 0.02
    np.testing.assert_allclose(trajectories[1], trajectories[0], atol=1e-9)
    np.testing.assert_allclose(trajectories[2], trajectories[0], atol=1e-9)


def test_the_ordinary_gradient_stalls_on_a_badly_conditioned_mixture():
    assert compute_interference(run_from_fixed_global_matrix(1, natural=False)[-1]) < 0.2
    assert compute_interference(run_from_fixed_global_matrix(10, natural=False)[-1]) > 0.5


def test_bias_centers_an_offset_source():
    rule = FixedStepInfomax(np.eye(2), FIXED_SCORES["logistic"], 0.2, bias=np.zeros((2, 1)))
    sources = make_source_pairs()["Laplace"] + [[1.0], [-0.5]]
    global_matrix = compute_trajectory(rule, MIXING, sources, 400)[-1]
    assert compute_interference(global_matrix) < 0.02
    assert np.abs((global_matrix @ sources + rule.bias).mean(axis=1)).max() < 0.05


def test_the_switch_follows_stability_where_kurtosis_misleads():
    rng = np.random.default_rng(1)
    bimodal = rng.choice([-1.0, 1.0], (2, 40000)) + 0.1 * rng.standard_normal((2, 40000))
    sources = bimodal * np.where(rng.random(bimodal.shape) < 0.002, 7, 1)
    mixture = 0.05 * (MIXING @ sources).T
    runs = {
        rule: icasep.separate(mixture, 16000, icasep.Settings(switch=rule, refine=False))
        for rule in ("stability", "kurtosis")
    }
    crosstalk = {
        rule: compute_interference(r.model.sections[0].unmixing[0] @ MIXING)
        for rule, r in runs.items()
    }
    assert crosstalk["stability"] < 0.03 < 0.2 < crosstalk["kurtosis"]
    for source in runs["stability"].report["sources"]:
        assert source["kurtosis"] > 0 and source["decision"] == "sub" and source["rules_disagree"]
