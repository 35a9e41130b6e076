"""Second-order separation: time-lagged covariances, and whitening without lag 0.

Independent sources make every W C(lag) W^T diagonal. White sensor noise is in C(0) alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Convergence, Excerpts, Fit
from icasep.errors import InputError
from icasep.settings import Settings

LAG_SECONDS = np.r_[np.geomspace(1 / 16000, 0.001, 12), np.linspace(0.001, 0.02, 52)]
MAX_SEARCH_ITERATIONS = 300
MIN_RELATIVE_EIGENVALUE = 1e-3  # bounds the gain of a direction that is white at every lag


def get_default_lags(excerpts: Excerpts) -> tuple[int, ...]:
    """Return lags in samples: short ones for the formants, and long ones for the pitch."""
    lags = np.clip(np.round(LAG_SECONDS * excerpts.rate), 1, excerpts.sample_count // 8)
    return tuple(sorted({int(lag) for lag in lags}))


def compute_lagged_covariances(excerpts: Excerpts, lags: Sequence[int]) -> Array:
    """Return (lags, channels, channels) symmetrized E[x(t) x(t + lag)^T] within each excerpt."""
    covariances = np.zeros((len(lags), excerpts.channel_count, excerpts.channel_count))
    for total, lag in zip(covariances, lags, strict=True):
        pieces = [piece for piece in excerpts.signals if piece.shape[1] > lag]
        if not pieces:
            raise InputError(
                f"a lag of {lag} samples in --lags is too long: the longest analyzed excerpt has "
                f"{max(piece.shape[1] for piece in excerpts.signals)} samples"
            )
        for piece in pieces:
            total += piece[:, lag:] @ piece[:, :-lag].T
        total /= sum(piece.shape[1] - lag for piece in pieces)
    return np.asarray((covariances + covariances.mT) / 2)


def find_positive_definite_weights(covariances: Array) -> Array:
    """Return unit-norm weights that maximize the smallest eigenvalue of the weighted sum.

    Gilbert's algorithm finds them as the minimum-norm point of the convex hull of (u^T C_k u)_k.
    """
    weights = np.trace(covariances, axis1=1, axis2=2) / covariances.shape[1]
    best_weights, best_eigenvalue = weights, -np.inf
    for _ in range(MAX_SEARCH_ITERATIONS):
        norm = np.linalg.norm(weights) + 1e-300
        eigenvalues, eigenvectors = np.linalg.eigh(np.tensordot(weights / norm, covariances, 1))
        if eigenvalues[0] > best_eigenvalue:
            best_weights, best_eigenvalue = weights / norm, eigenvalues[0]
        if eigenvalues[0] > 0.9 * norm:
            break
        direction = covariances @ eigenvectors[:, 0] @ eigenvectors[:, 0] - weights
        weights = weights + direction * np.clip(
            -weights @ direction / (direction @ direction + 1e-30), 0, 1
        )
    return np.asarray(best_weights)


@dataclass(frozen=True)
class WhitenedCovariances:
    whitening: Array
    covariances: Array  # of the whitened signals
    is_positive_definite: bool = True  # if not, no rotation of them separates the sources


def whiten_covariances(covariances: Array, lag_zero: bool) -> WhitenedCovariances:
    """Whiten by a positive-definite sum of `covariances`. Do nothing if `lag_zero`."""
    if lag_zero:
        return WhitenedCovariances(np.eye(covariances.shape[1]), covariances)
    eigenvalues, eigenvectors = np.linalg.eigh(
        np.tensordot(find_positive_definite_weights(covariances), covariances, 1)
    )
    magnitudes = np.maximum(
        np.abs(eigenvalues), MIN_RELATIVE_EIGENVALUE * np.abs(eigenvalues).max() + 1e-30
    )
    whitening = (eigenvectors / np.sqrt(magnitudes)).T
    return WhitenedCovariances(
        whitening, whitening @ covariances @ whitening.T, bool(eigenvalues[0] > 0)
    )


def fit_joint_diagonalization(
    diagonalize: Callable[[Array], tuple[Array, Convergence]],
    excerpts: Excerpts,
    settings: Settings,
) -> Fit:
    """Fit with `diagonalize`, which returns the joint diagonalizer of (count, n, n) matrices."""
    lags, lag_zero = settings.lags or get_default_lags(excerpts), settings.lag_zero is not False
    lagged = whiten_covariances(compute_lagged_covariances(excerpts, lags), lag_zero)
    matrices = lagged.covariances
    if lag_zero:
        # Lag 0 has the smallest estimation error, so it weighs as much as all other lags.
        lag_zero_covariance = np.sqrt(len(lags)) * np.eye(excerpts.channel_count)
        matrices = np.concatenate([lag_zero_covariance[None], matrices])
    unmixing, convergence = diagonalize(matrices)
    variant = {"lags": list(lags), "lag_zero": lag_zero}
    return Fit((unmixing @ lagged.whitening)[None], convergence, variant=variant)
