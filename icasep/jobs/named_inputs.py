"""Open the inputs of `mix`, `score` and `stability`. Every error names its file."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from icasep.arrays import Array
from icasep.errors import InputError, OutputError, prefix_input_errors
from icasep.io.checksums import monitor_inputs
from icasep.io.opening import Opener
from icasep.preprocess.reader import MAX_SAMPLE_VALUE, AudioReader
from icasep.sync.resampling import resample_track
from icasep.sync.spool import Spool


class NamedReader(AudioReader):
    """A reader with a name. It is ground truth, so non-finite samples are an error."""

    def __init__(self, name: str, reader: AudioReader) -> None:
        super().__init__(reader.rate, reader.channel_count, reader.sample_count)
        self.name, self._reader = name, reader
        self.warnings = [warning.attach_file(name) for warning in reader.warnings]
        if not reader.sample_count:
            raise InputError(f"{name}: the audio is empty")

    def read_in_bounds(self, start: int, stop: int) -> Array:
        with prefix_input_errors(f"{self.name}: "):
            block = self._reader.read_in_bounds(start, stop)
            if not np.abs(block).max() < MAX_SAMPLE_VALUE:
                raise InputError("it contains NaN or Inf samples")
        return block

    def get_channel_names(self) -> list[str]:
        if self.channel_count == 1:
            return [self.name]
        return [f"{self.name}:{number}" for number in range(1, self.channel_count + 1)]


@contextmanager
def open_named_inputs(paths: Sequence[Path]) -> Iterator[list[NamedReader]]:
    """Raises on exit if a file was rewritten in the meantime."""
    with monitor_inputs(paths) as monitor, ExitStack() as stack:
        files = Opener(stack).open(paths, "{}: ")
        yield [
            NamedReader(str(path), file.recording) for path, file in zip(paths, files, strict=True)
        ]
        monitor.check_unchanged()


def resample_input(
    file: NamedReader, rate: int, stack: ExitStack, margin_samples: int = 0
) -> AudioReader:
    """Resample `file` to `rate`, padded at each end. Readable until `stack` is closed."""
    ratio = file.rate / rate
    sample_count = max(round(file.sample_count / ratio), 1) + 2 * margin_samples
    blocks = resample_track(
        file, lambda index: (index - margin_samples) * ratio, sample_count, lambda fraction: None
    )
    try:
        return Spool(rate, file.channel_count, blocks, stack)
    except OutputError as error:
        raise OutputError(
            f"cannot write a temporary file to resample {file.name}; "
            "set TMPDIR to a directory with free space"
        ) from error


def get_common_length(files: Sequence[NamedReader]) -> tuple[int, list[str]]:
    """Return the longest file's sample count, and all warnings, including those for padding."""
    for file in files:
        if file.rate != files[0].rate:
            raise InputError(
                f"{files[0].name} is at {files[0].rate} Hz and {file.name} at {file.rate} Hz; "
                "resample one first"
            )
    sample_count = max(file.sample_count for file in files)
    messages = [warning.format_message() for file in files for warning in file.warnings]
    return sample_count, messages + [
        f"{file.name} was padded with "
        f"{(sample_count - file.sample_count) / file.rate:.3g} s of silence."
        for file in files
        if file.sample_count < sample_count
    ]
