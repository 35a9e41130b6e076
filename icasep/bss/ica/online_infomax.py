"""Online extended Infomax, which keeps learning between the refits of a stream."""

from copy import deepcopy

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.extended_infomax import ExtendedInfomax
from icasep.bss.interface import Excerpts, Fit, SwitchLog
from icasep.settings import SwitchRule

HORIZON_SECONDS = 15
BLOCK_SECONDS = 0.5
MAX_FIT_ITERATIONS = 20


class OnlineInfomax:
    def __init__(
        self, excerpts: Excerpts, whitening: Array, rule: SwitchRule, segment_stride: int
    ) -> None:
        """Start on the buffered `excerpts`. Later input is one segment in `segment_stride`."""
        self.output_count, self._whitening, self._time = len(whitening), whitening, 0.0
        self._learner = ExtendedInfomax(
            self.output_count, rule, HORIZON_SECONDS * excerpts.rate / segment_stride
        )
        self.ingest_excerpts(excerpts)

    @property
    def logs(self) -> list[SwitchLog]:
        return deepcopy(self._learner.switches.logs)

    def ingest_excerpts(self, excerpts: Excerpts) -> None:
        whitened_signals = excerpts.apply_matrix(self._whitening).concatenate_signals()
        block_length = round(BLOCK_SECONDS * excerpts.rate)
        for start in range(0, excerpts.sample_count, block_length):
            stop = min(start + block_length, excerpts.sample_count)
            self._time = float(excerpts.convert_to_seconds(stop - 1))
            self._learner.ingest_block(whitened_signals[:, start:stop], self._time)

    def fit(self, whitening: Array) -> Fit:
        """Return the current unmixing matrix, expressed for data with a new `whitening`."""
        convergence = self._learner.run_until_converged(self._time, MAX_FIT_ITERATIONS)
        unmixing = self._learner.unmixing @ self._whitening @ np.linalg.pinv(whitening)
        return Fit(unmixing[None], convergence, logs=self.logs)
