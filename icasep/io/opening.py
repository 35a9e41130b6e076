"""Open files and pipes of any format as raw PCM."""

import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from icasep.errors import InputError, UsageError, prefix_input_errors
from icasep.io.containers import (
    SIGNATURE_BYTES,
    W64_SIGNATURE,
    check_headerless,
    read_container_header,
)
from icasep.io.extent import UNFINISHED_WARNING, locate_samples
from icasep.io.file_identity import STDIN
from icasep.io.inputs import Input, StreamNumbers, check_layout, check_streams
from icasep.io.pcm import PcmFile, detect_pcm_quirk
from icasep.io.spooling import (
    needs_spool,
    open_binary_input,
    open_temporary_file,
    start_spooling,
    translate_read_errors,
)
from icasep.io.wav_reading import Header, is_wav, read_header
from icasep.messages.diagnostic import Diagnostic
from icasep.settings import Layout
from icasep.signals import iterate_completed
from icasep.time_range import WHOLE_RECORDING, TimeRange
lazy from icasep.io.decoding import decode_file

SCAN_BYTES = 1 << 22


@contextmanager
def open_input(path: Path) -> Iterator[Input]:
    with ExitStack() as stack:
        yield Opener(stack).open([path], "")[0]


@dataclass
class Opener:
    stack: ExitStack  # closes the files and the spools
    raw_layout: Layout | None = None
    streams: StreamNumbers = None
    check_format: Callable[[int, int], object] | None = None  # of (rate, channel count); may raise
    time_range: TimeRange = WHOLE_RECORDING  # audio outside it may be zeroed or missing

    def open(self, paths: Sequence[Path], error_prefix: str) -> list[Input]:
        """`error_prefix` is formatted with the path of the input that failed."""
        spools, paths_by_future, inputs = {}, {}, []
        for path in filter(needs_spool, paths):
            if path in spools and (path == STDIN or path.is_fifo()):
                raise UsageError(f"{path} is named twice, and a pipe can be read only once")
            spools[path] = self._create_spool()
            paths_by_future[start_spooling(path, spools[path], self._check_first_bytes)] = path
        for future in iterate_completed(paths_by_future):
            with prefix_input_errors(error_prefix.format(paths_by_future[future])):
                future.result()
        for path in paths:
            with prefix_input_errors(error_prefix.format(path)), translate_read_errors():
                file = spools.get(path) or self.stack.enter_context(open_binary_input(path))
                inputs.append(self._read_input(file, path in spools))
        return inputs

    def _create_spool(self) -> IO[bytes]:
        return self.stack.enter_context(open_temporary_file())

    def _check_layout(self, layout: Layout) -> None:
        check_layout(layout)
        if self.check_format:
            self.check_format(layout.rate, layout.channels)

    def _check_first_bytes(self, data: bytes) -> float:
        """Return a byte count that covers `time_range`, or infinity if the layout is unknown."""
        if layout := self.raw_layout:
            check_headerless(data)
        with suppress(InputError):
            layout = layout or read_header(io.BytesIO(data).read).layout
        if not layout:
            return math.inf
        self._check_layout(layout)
        return len(data) + (self.time_range.stop * layout.rate + 2) * layout.bytes_per_frame

    def _read_input(self, file: IO[bytes], is_piped: bool) -> Input:
        if not (file_size := file.seek(0, os.SEEK_END)):
            raise InputError("no audio arrived" if is_piped else "the file is empty")
        file.seek(0)
        signature, size, warning = file.read(SIGNATURE_BYTES), 0, None
        file.seek(0)
        self._check_first_bytes(signature)
        raw = self.raw_layout
        header = Header(raw, file_size) if raw else read_container_header(file, signature)
        if header and (start := file.tell()) <= file_size:
            size, warning = locate_samples(file, header, file_size)
        is_native = raw or is_wav(signature) or signature == W64_SIGNATURE
        # FFmpeg stops at a stale size in AIFF and CAF, and rejects an AIFF saved from a pipe.
        if header and header.layout and (is_native or size != header.size):
            self._check_layout(header.layout)
            check_streams(self.streams)
            file.seek(start)
            offsets = range(0, size, SCAN_BYTES)
            blocks = (file.read(min(SCAN_BYTES, size - offset)) for offset in offsets)
            source = Input(PcmFile(file, detect_pcm_quirk(header.layout, blocks), start, size))
            if (
                is_piped
                and source.recording.sample_count > self.time_range.stop * source.layout.rate
            ):
                warning = None  # the spool was cut short on purpose
        else:
            ignore_length = warning is UNFINISHED_WARNING and is_wav(signature)
            source = decode_file(
                file,
                self._create_spool,
                self.streams,
                self._check_layout,
                ignore_length,
                self.time_range,
            )
            if warning is UNFINISHED_WARNING and signature.startswith((b"FORM", b"caff", b"riff")):
                warning = Diagnostic("unfinished_file_partly_read")
        if header and header.chunks:
            source.parts[0].metadata = header.chunks
        if header and warning and not (is_piped and header.size == 0):
            source.warnings[:] = [warning]
        return source
