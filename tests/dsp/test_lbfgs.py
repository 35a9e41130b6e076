"""L-BFGS, and the convergence that its caller reports."""

from types import SimpleNamespace

import numpy as np
import pytest

from icasep.bss.iva.fir_likelihood import run_lbfgs
from icasep.dsp.lbfgs import LBFGS

CURVATURES = np.geomspace(0.01, 1, 6)
IDENTITY_PRECONDITIONER = SimpleNamespace(
    update_preconditioner=lambda: None, precondition_gradient=np.copy
)


def compute_quadratic(point):
    return float(CURVATURES @ point**2) / 2, CURVATURES * point


def test_lbfgs_minimizes_an_ill_conditioned_quadratic():
    optimizer = LBFGS(compute_quadratic, np.ones(6))
    for _ in range(40):
        optimizer.step(np.copy)
    assert np.abs(optimizer.point).max() < 1e-3


@pytest.mark.parametrize(
    "cost",
    [
        pytest.param(lambda point: (float(point @ point), -2 * point), id="wrong gradient"),
        pytest.param(lambda point: (np.nan, point), id="NaN cost"),
        pytest.param(lambda point: (np.inf, point), id="infinite cost"),
    ],
)
def test_failed_line_search_is_not_convergence(cost):
    optimizer = LBFGS(cost, np.ones(6))
    assert optimizer.step(np.copy) is None
    assert not run_lbfgs(optimizer, IDENTITY_PRECONDITIONER, 1).converged


def test_vanishing_gradient_at_float32_precision_is_convergence():
    def compute_rounded_cost(point):
        value, gradient = compute_quadratic(point)
        return float(np.float32(10 + value)), gradient

    optimizer = LBFGS(compute_rounded_cost, np.full(6, 1e-4))
    assert optimizer.step(np.copy) == 0
    assert run_lbfgs(optimizer, IDENTITY_PRECONDITIONER, 1).converged
