"""Read PCM from a pipe as it arrives."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Queue
from threading import Thread
from typing import IO
lazy import fcntl

from icasep.arrays import Array
from icasep.errors import InputError
from icasep.io.containers import SIGNATURE_BYTES, check_headerless
from icasep.io.extent import CONCATENATION_WARNING, build_truncation_warning, classify_trailer
from icasep.io.inputs import check_layout
from icasep.io.metadata import build_output_metadata
from icasep.io.pcm import decode_pcm, detect_pcm_quirk
from icasep.io.spooling import HEADER_PEEK_BYTES
from icasep.io.wav_reading import ARECORD_UNKNOWN_SIZE, MAX_CHUNK_BYTES, Chunk, Header, read_header
from icasep.messages.diagnostic import Diagnostic
from icasep.settings import Layout
from icasep.signals import wait_for_item
from icasep.time_range import WHOLE_RECORDING, TimeRange
lazy from icasep.io.retiming import crop_metadata

READ_BYTES, MAX_QUEUED_READS, MAX_PEEK_BYTES = 1 << 19, 64, 1 << 23
PIPE_BYTES = 1 << 20  # Linux's default pipe-max-size


class PcmPipe:
    """A thread drains the pipe, so that a recorder upstream does not overrun during a fit."""

    def __init__(
        self, file: IO[bytes], raw_layout: Layout | None, time_range: TimeRange = WHOLE_RECORDING
    ) -> None:
        self._time_range = time_range
        self.warnings: list[Diagnostic] = []
        self._header, self._queue = Header(), Queue[bytes | OSError](MAX_QUEUED_READS)
        self._buffer, self._is_eof, self._received_bytes = b"", False, 0
        self._batching = 0, 1  # the offset of the audio and the batch size, in bytes
        self._read_bytes = READ_BYTES
        _set_pipe_size(file)
        Thread(target=self._drain_pipe, args=[os.dup(file.fileno())], daemon=True).start()
        self.layout = raw_layout or self._read_wav_header()
        check_layout(self.layout)
        self._data_size = (
            0 if self._header.has_placeholder_size else self._header.size
        )  # 0: until EOF
        self.is_from_arecord = self._header.size == ARECORD_UNKNOWN_SIZE
        if raw_layout:
            check_headerless(self._peek(0, SIGNATURE_BYTES))
        elif not self.is_from_arecord:
            stops = range(
                HEADER_PEEK_BYTES,
                min(self._data_size or MAX_PEEK_BYTES, MAX_PEEK_BYTES),
                HEADER_PEEK_BYTES,
            )
            blocks = (self._peek(stop - HEADER_PEEK_BYTES, stop) for stop in stops)
            self.layout = detect_pcm_quirk(self.layout, blocks)

    def read(self, size: int) -> bytes:
        """Return `size` bytes, or fewer at EOF."""
        data, self._buffer = self._peek(0, size), self._buffer[size:]
        return data

    def set_batch_size(self, sample_count: int) -> None:
        """Wake the consumer only at multiples of `sample_count`, to limit context switches."""
        self._batching = (
            self._received_bytes - len(self._buffer),
            sample_count * self.layout.bytes_per_frame,
        )
        # Batches are small, so the queue needs more of them to cover a slow fit.
        self._read_bytes, self._queue.maxsize = READ_BYTES // 8, 8 * MAX_QUEUED_READS

    def iterate_blocks(self) -> Iterator[Array]:
        """Yield the (samples, channels) blocks of `time_range` as soon as data is available."""
        samples, position = self._time_range.get_sample_range(self.layout.rate), 0
        for block in self._decode_blocks():
            if len(part := block[max(samples.start - position, 0) : samples.stop - position]):
                yield part
            if (position := position + len(block)) >= samples.stop:
                return
        self._time_range.check_start(self.layout.rate, position)

    def _decode_blocks(self) -> Iterator[Array]:
        stride, read_size = self.layout.bytes_per_frame, 0
        while (not self._data_size or read_size + stride <= self._data_size) and self._peek(
            stride - 1, stride
        ):
            size = (
                min(len(self._buffer), self._data_size - read_size)
                if self._data_size
                else len(self._buffer)
            )
            data = self.read(size - size % stride)
            read_size += len(data)
            yield decode_pcm(data, self.layout)
        if self._data_size and read_size + stride <= self._data_size:
            self.warnings.append(build_truncation_warning(read_size, self._data_size))
        elif self._data_size:
            self.read(self._data_size - read_size)
            self._check_trailer()

    def build_metadata(self, channels: Sequence[int], layout: Layout) -> list[Chunk]:
        chunks = build_output_metadata(self._header.chunks, channels, layout)
        if not self._time_range.is_partial:
            return chunks
        return crop_metadata(chunks, layout.rate, self._time_range.get_sample_range(layout.rate))

    def _peek(self, start: int, stop: int) -> bytes:
        while len(self._buffer) < stop and not self._is_eof:
            if isinstance(item := wait_for_item(self._queue), OSError):
                raise InputError(f"cannot read it: {item.strerror}") from item
            self._buffer += item
            self._received_bytes += len(item)
            self._is_eof = not item
        return self._buffer[start:stop]

    def _check_trailer(self) -> None:
        """Inspect at most MAX_CHUNK_BYTES, because the stream may be endless."""
        data = self.read(MAX_CHUNK_BYTES)
        trailer = classify_trailer(io.BytesIO(data), self._header, len(data))
        if trailer == "another file":
            self.warnings.append(CONCATENATION_WARNING)
        elif len(data) == MAX_CHUNK_BYTES or (trailer == "audio" and len(data) > 1):
            self.warnings.append(Diagnostic("trailing_data_ignored"))

    def _read_wav_header(self) -> Layout:
        try:
            self._header = read_header(self.read)
        except InputError as error:
            hint = (
                "a stream must be WAV (ffmpeg -f wav, sox -t wav), or be described by --raw-format"
            )
            raise InputError(f"{error}; {hint}") from error
        if self._header.layout is None:
            raise InputError("a WAV stream must hold PCM, and this one is compressed")
        return self._header.layout

    def _drain_pipe(self, descriptor: int) -> None:
        # Unbuffered, because a thread that blocks in a buffered read prevents interpreter exit.
        try:
            pending, queued_size = b"", 0
            while data := os.read(descriptor, self._read_bytes):
                pending += data
                start, size = self._batching
                if (queued_size - start) % size + len(pending) >= size:
                    self._queue.put(pending)
                    pending, queued_size = b"", queued_size + len(pending)
            self._queue.put(pending)
            self._queue.put(b"")
        except OSError as error:
            self._queue.put(error)
        finally:
            os.close(descriptor)


def _set_pipe_size(pipe: IO[bytes]) -> None:
    """With the default of 64 KiB, context switches dominate the CPU time."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
