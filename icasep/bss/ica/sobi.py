"""SOBI (Belouchrani and others 1997): after whitening, one rotation for all the lags."""

from itertools import combinations

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.second_order import fit_joint_diagonalization
from icasep.bss.interface import Convergence, Excerpts, Fit, iterate_until_converged
from icasep.settings import Settings


def diagonalize(matrices: Array) -> tuple[Array, Convergence]:
    """Jointly diagonalize (count, n, n) `matrices` by Jacobi sweeps.

    The principal axis of the vectors (c_ii - c_jj, 2 c_ij) is at twice a pair's Givens angle.
    """
    c = matrices.transpose(1, 2, 0).copy()  # (n, n, matrices)
    w = np.eye(len(c))

    def run_sweep() -> float:
        max_sine = 0.0
        for i, j in combinations(range(len(c)), 2):
            difference, cross = c[i, i] - c[j, j], 2 * c[i, j]
            angle = np.arctan2(2 * difference @ cross, difference @ difference - cross @ cross) / 4
            cos, sin = np.cos(angle), np.sin(angle)
            for rows in (w, c, c.swapaxes(0, 1)):
                rows[i], rows[j] = cos * rows[i] + sin * rows[j], cos * rows[j] - sin * rows[i]
            max_sine = max(max_sine, abs(sin))
        return max_sine

    return w, iterate_until_converged(run_sweep, 1e-5, 100)


def fit(excerpts: Excerpts, settings: Settings) -> Fit:
    return fit_joint_diagonalization(diagonalize, excerpts, settings)
