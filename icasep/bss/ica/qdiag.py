"""QDIAG (Vollgraf and Obermayer 2006): nonorthogonal joint diagonalization, row by row."""

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica import sobi
from icasep.bss.ica.orthogonal import compute_max_rotation
from icasep.bss.ica.second_order import fit_joint_diagonalization
from icasep.bss.interface import Convergence, Excerpts, Fit, iterate_until_converged
from icasep.settings import Settings


def diagonalize(matrices: Array) -> tuple[Array, Convergence]:
    """Minimize the cost w^T M w of each unit row w in turn, for (count, n, n) `matrices`.

    M sums (C_k w_j)(C_k w_j)^T over the matrices and the other rows, so the best w is its minor
    eigenvector. Convergence is slow far from the optimum, so SOBI initializes it.
    """
    w, _ = sobi.diagonalize(matrices)

    def compute_quadratic_form(row: Array) -> Array:
        products = matrices @ row
        return np.asarray(products.T @ products)

    def run_sweep() -> float:
        previous = w.copy()
        m = np.sum([compute_quadratic_form(row) for row in w], axis=0)
        for row in w:
            m -= compute_quadratic_form(row)
            row[:] = np.linalg.eigh(m)[1][:, 0]
            m += compute_quadratic_form(row)
        return compute_max_rotation(previous, w)

    return w, iterate_until_converged(run_sweep, 2e-5, 500)


def fit(excerpts: Excerpts, settings: Settings) -> Fit:
    return fit_joint_diagonalization(diagonalize, excerpts, settings)
