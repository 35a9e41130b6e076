"""The linear assignment problem."""

import math
from itertools import permutations

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from icasep.arrays import Array

MAX_ENUMERATED_PERMUTATIONS = 1000


def solve_assignment(scores: Array) -> Array:
    """Return a distinct column index for each row, maximizing the total of the `scores`.

    `scores` has shape (rows, columns), with rows <= columns.
    """
    best_columns: Array = scores.argmax(axis=1)
    if len(set(best_columns.tolist())) == len(scores):
        return best_columns
    row_count, column_count = scores.shape
    if math.perm(column_count, row_count) <= MAX_ENUMERATED_PERMUTATIONS:
        candidates = np.array(list(permutations(range(column_count), row_count)))
        return np.asarray(candidates[scores[range(row_count), candidates].sum(axis=1).argmax()])
    # Only large problems import scipy, which takes longer than most runs.
    return np.asarray(linear_sum_assignment(scores, maximize=True)[1])
