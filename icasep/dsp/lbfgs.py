"""Preconditioned limited-memory BFGS. scipy's takes no preconditioner, and is slow to import."""

from collections import deque
from collections.abc import Callable

import numpy as np

from icasep.arrays import Array

HISTORY_SIZE = 8
MAX_LINE_SEARCH_TRIALS, BACKTRACKING_FACTOR = 5, 0.3
COST_PRECISION = float(np.finfo(np.float32).eps)  # relative

type Preconditioner = Callable[[Array], Array]  # multiplies by an approximate inverse Hessian


class LBFGS:
    """Minimizes `cost`, which returns its value and its gradient, one step at a time."""

    def __init__(self, cost: Callable[[Array], tuple[float, Array]], initial: Array) -> None:
        self._cost, self.point = cost, initial
        self.value, self._gradient = cost(initial)
        # (s, y, s^T y): the change of the point, the change of the gradient, and the curvature.
        self._history: deque[tuple[Array, Array, float]] = deque(maxlen=HISTORY_SIZE)

    def step(self, precondition: Preconditioner) -> float | None:
        """Run one backtracking line search. Return the decrease in cost, or None if it failed.

        A search that finds no decrease clears the history. It returns 0 only at a stationary
        point, where the gradient predicts less decrease than a float32 cost can resolve.
        """
        update = -self._apply_inverse_hessian(precondition)
        for _ in range(MAX_LINE_SEARCH_TRIALS):
            value, gradient = self._cost(self.point + update)
            if value < self.value:
                gradient_change = gradient - self._gradient
                if (curvature := float(np.vdot(update, gradient_change))) > 0:
                    self._history.append((update, gradient_change, curvature))
                decrease = self.value - value
                self.point, self.value, self._gradient = self.point + update, value, gradient
                return decrease
            update *= BACKTRACKING_FACTOR
        self._history.clear()
        slope = abs(float(np.vdot(self._gradient, precondition(self._gradient))))
        min_step_size = BACKTRACKING_FACTOR ** (MAX_LINE_SEARCH_TRIALS - 1)
        resolution = COST_PRECISION * max(abs(self.value), 1)
        return 0.0 if min_step_size * slope <= resolution < np.inf else None

    def _apply_inverse_hessian(self, precondition: Preconditioner) -> Array:
        """Multiply the gradient by the inverse Hessian estimate, with the two-loop recursion."""
        q, alphas = self._gradient.copy(), []
        for s, y, curvature in reversed(self._history):
            alphas.append(float(np.vdot(s, q)) / curvature)
            q -= alphas[-1] * y
        q = precondition(q)
        if self._history:
            _, y, curvature = self._history[-1]
            q *= curvature / float(np.vdot(y, precondition(y)))
        for (s, y, curvature), alpha in zip(self._history, reversed(alphas), strict=True):
            q += (alpha - float(np.vdot(y, q)) / curvature) * s
        return q
