"""Audio that is computed once, and then read by position from an anonymous temporary file."""

import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress

import numpy as np

from icasep.arrays import Array
from icasep.errors import OutputError
from icasep.preprocess.reader import AudioReader


class Spool(AudioReader):
    """Holds `blocks`, each (samples, channels), until `stack` is closed."""

    def __init__(self, rate: int, channels: int, blocks: Iterable[Array], stack: ExitStack) -> None:
        super().__init__(rate, channels, 0)
        self._lock = threading.Lock()
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            stack.callback(self._close_file)
            for block in blocks:
                self._file.write(np.ascontiguousarray(block, np.float32).data)
                self.sample_count += len(block)
            self._file.flush()
        except OSError as error:
            raise OutputError(
                f"cannot write a temporary audio file: {error.strerror}; "
                "set TMPDIR to a directory with free space"
            ) from error

    def _close_file(self) -> None:
        # Closing repeats a failed flush, whose error would replace the OutputError.
        with suppress(OSError):
            self._file.close()

    def read_in_bounds(self, start: int, stop: int) -> Array:
        block = np.empty((stop - start, self.channel_count), np.float32)
        with self._lock:
            self._file.seek(start * block[0].nbytes)
            self._file.readinto(block.data)
        return block
