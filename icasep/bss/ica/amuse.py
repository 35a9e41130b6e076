"""AMUSE (Tong and others 1991): after whitening, the eigenvectors of one lagged covariance.

Without lag 0 it needs two lags, one of them for whitening.
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.second_order import (
    compute_lagged_covariances,
    get_default_lags,
    whiten_covariances,
)
from icasep.bss.interface import Convergence, Excerpts, Fit
from icasep.settings import Settings


def select_max_eigengap(covariances: Array) -> int:
    """Return the index of the matrix with the largest minimum gap between its eigenvalues."""
    return int(np.diff(np.linalg.eigvalsh(covariances)).min(axis=1, initial=np.inf).argmax())


def _select_default_lags(excerpts: Excerpts, lag_zero: bool) -> tuple[int, ...]:
    lags = get_default_lags(excerpts)
    covariances = compute_lagged_covariances(excerpts, lags)
    if lag_zero:
        return (lags[select_max_eigengap(covariances)],)
    first = int(np.linalg.eigvalsh(covariances)[:, 0].argmax())
    whitening = whiten_covariances(covariances[[first]], lag_zero).whitening
    return lags[first], lags[select_max_eigengap(whitening @ covariances @ whitening.T)]


def fit(excerpts: Excerpts, settings: Settings) -> Fit:
    lag_zero = settings.lag_zero is not False
    lags = settings.lags or _select_default_lags(excerpts, lag_zero)
    lagged = whiten_covariances(compute_lagged_covariances(excerpts, lags), lag_zero)
    rotation = np.linalg.eigh(lagged.covariances[select_max_eigengap(lagged.covariances)])[1].T
    variant = {"lags": list(lags), "lag_zero": lag_zero}
    return Fit(
        (rotation @ lagged.whitening)[None],
        Convergence(lagged.is_positive_definite, ()),
        variant=variant,
    )
