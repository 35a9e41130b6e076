"""FFDIAG (Ziehe and others 2004): nonorthogonal joint diagonalization by W <- (I + V) W."""

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.second_order import fit_joint_diagonalization
from icasep.bss.interface import Convergence, Excerpts, Fit, iterate_until_converged
from icasep.settings import Settings

MAX_UPDATE_NORM = 0.5  # under 1, so that I + V stays invertible


def diagonalize(matrices: Array) -> tuple[Array, Convergence]:
    """Return the W that jointly diagonalizes (count, n, n) `matrices`.

    Each pair's (v_ij, v_ji) minimizes the sum of (c_ij + v_ij c_jj + v_ji c_ii)^2.
    """
    w = np.eye(matrices.shape[1])

    def run_iteration() -> float:
        nonlocal w
        c = w @ matrices @ w.T
        d = np.diagonal(c, axis1=1, axis2=2)
        z, y = d.T @ d, np.einsum("kj,kij->ij", d, c)
        # Regularized, because two sources with the same spectrum make z singular.
        z_diagonal = np.diag(z) * (1 + 1e-9) + 1e-30
        v = (z * y.T - z_diagonal[:, None] * y) / (np.outer(z_diagonal, z_diagonal) - z * z)
        np.fill_diagonal(v, 0)
        v *= MAX_UPDATE_NORM / max(float(np.linalg.norm(v, 2)), MAX_UPDATE_NORM)
        w = w + v @ w
        w /= np.linalg.norm(w, axis=1, keepdims=True)
        return float(np.abs(v).max())

    convergence = iterate_until_converged(run_iteration, 1e-5, 500)
    return w, convergence


def fit(excerpts: Excerpts, settings: Settings) -> Fit:
    return fit_joint_diagonalization(diagonalize, excerpts, settings)
