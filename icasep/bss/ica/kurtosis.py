"""Gradient ascent of |kurtosis| on white data u, with deflation.

b += eps sign(kurt(b^T u)) E[u (b^T u)^3]; then b is normalized, and made orthogonal to the rows
before it. No row depends on a later one, so all are updated at once, as online learning needs.
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.learner import Learner
from icasep.bss.ica.orthogonal import compute_max_rotation, orthogonalize_by_deflation
from icasep.bss.interface import Excerpts, Fit
from icasep.dsp.moments import compute_kurtosis, compute_row_means
from icasep.settings import Settings

STEP_SIZE = 0.3  # above 1/3 it overshoots a sub-Gaussian source


class KurtosisAscent(Learner):
    def _update_unmixing(self, x: Array, time: float) -> float:
        rows = self.unmixing
        y = rows.astype(np.float32) @ x
        # With silence removed, the data is still white but its power is not 1.
        deviation = np.sqrt(compute_row_means(y, y) + np.float32(1e-12))[:, None]
        y /= deviation
        gradient = (y * y * y) @ x.T / (x.shape[1] * deviation)
        self.unmixing = orthogonalize_by_deflation(
            rows + STEP_SIZE * np.sign(compute_kurtosis(y))[:, None] * gradient
        )
        return compute_max_rotation(rows, self.unmixing)


def fit(excerpts: Excerpts, settings: Settings) -> Fit:
    learner = KurtosisAscent(excerpts.channel_count)
    # The principal axes of an even mixture are a saddle point, so the start is random.
    learner.unmixing = orthogonalize_by_deflation(
        np.random.default_rng(0).standard_normal(learner.unmixing.shape)
    )
    convergence = learner.fit_excerpts(excerpts, settings)
    return Fit(learner.unmixing[None], convergence)
