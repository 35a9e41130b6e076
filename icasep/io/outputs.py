"""Write separated audio: a file for each source, or one stream with a channel for each."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from icasep.arrays import Array
from icasep.io.atomic_write import open_durable
from icasep.io.file_identity import is_seekable
from icasep.io.pcm import encode_pcm, get_full_scale
from icasep.io.wav_reading import Chunk
from icasep.io.wav_writing import build_streaming_header, build_wav_header, get_chunk_padding
from icasep.messages.diagnostic import Diagnostic
from icasep.settings import Layout
lazy from icasep.io.flac_writing import open_flac_writer

MAX_FLAC_CHANNELS = 8
MIN_ASYNC_BLOCK_VALUES = 1 << 17  # a smaller block is quicker to write synchronously


@dataclass(frozen=True)
class OutputFile:
    """A file to write, and the rows of each rendered block that go into it."""

    path: Path
    rows: slice
    layout: Layout
    metadata: list[Chunk]


def compute_headroom_gain(blocks: Iterable[Array], layout: Layout) -> float:
    """Return the largest gain, at most 1, that avoids clipping. Float output reads no block."""
    if (full_scale := get_full_scale(layout)) == np.inf:
        return 1.0
    peak = max(max(float(block.max()), -float(block.min()) * full_scale) for block in blocks)
    return full_scale / peak * (1 - 1e-6) if full_scale < peak < np.inf else 1.0


def write_output_files(
    output_files: Sequence[OutputFile], sample_count: int, blocks: Iterable[Array]
) -> float:
    """Write (outputs, samples) blocks, and return the gain that would have avoided clipping."""
    gain = 1.0
    with ExitStack() as stack:
        writers = [
            stack.enter_context(_open_writer(output_file, sample_count))
            for output_file in output_files
        ]
        for block in blocks:
            for write, output_file in zip(writers, output_files, strict=True):
                write(block[output_file.rows].T)
            gain = min(gain, compute_headroom_gain([block], output_files[0].layout))
    return gain


@contextmanager
def _open_writer(output_file: OutputFile, sample_count: int) -> Iterator[Callable[[Array], object]]:
    if output_file.path.suffix == ".flac":
        with open_flac_writer(output_file.path, output_file.layout, output_file.metadata) as write:
            yield write
        return
    with open_durable(output_file.path) as file:
        file.write(build_wav_header(output_file.layout, sample_count, output_file.metadata))
        yield lambda block: file.write(encode_pcm(block, output_file.layout).data)
        file.write(get_chunk_padding(output_file.layout, sample_count))


class WavStream:
    """A WAV-family stream that ffmpeg and sox read with no format flag, at any length."""

    def __init__(
        self,
        file: IO[bytes],
        layout: Layout,
        sample_count: int | None,
        metadata: Sequence[Chunk] = (),
    ) -> None:
        self._file, self._layout, self._metadata = file, layout, metadata
        # sox fails if its first read is short, so the header is written with the first block.
        self._pending_header = build_wav_header(layout, sample_count, metadata)
        self._header_offset = file.tell() if sample_count is None and is_seekable(file) else None
        self._has_known_length = sample_count is not None
        self.sample_count = self._clipped_count = 0
        # File writes overlap with rendering. Pipe writes may block, so they stay interruptible.
        self._executor = ThreadPoolExecutor(1) if is_seekable(file) else None
        self._pending_write: Future[None] | None = None

    def use_aplay_header(self) -> None:
        if not is_seekable(self._file):
            self._pending_header = build_streaming_header(self._layout)

    @property
    def warnings(self) -> list[Diagnostic]:
        """A single pass cannot measure the peak in advance, so integer output may clip."""
        warning = Diagnostic("output_clipped", sample_count=int(self._clipped_count))
        return [warning] if self._clipped_count else []

    def write(self, block: Array) -> None:
        """Write an (outputs, samples) block, which the caller must not modify afterwards."""
        self._wait_for_write()
        self.sample_count += block.shape[1]
        if self._executor and block.size >= MIN_ASYNC_BLOCK_VALUES:
            self._pending_write = self._executor.submit(self._write_block, block)
        elif block.size:
            self._write_block(block)

    def _write_block(self, block: Array) -> None:
        if (full_scale := get_full_scale(self._layout)) < np.inf:
            self._clipped_count += int(np.count_nonzero((block > full_scale) | (block < -1)))
        # Row by row, interleaving is twice as quick as numpy's transposed copy.
        data = encode_pcm(np.stack(list(block), axis=1), self._layout).data
        self._file.write(self._pending_header + data if self._pending_header else data)
        self._file.flush()
        self._pending_header = b""

    def _wait_for_write(self) -> None:
        if self._pending_write:
            self._pending_write.result()

    def finish(self) -> None:
        """Flush the stream. In a seekable file, rewrite the header with the final length."""
        self._wait_for_write()
        self._file.write(self._pending_header)
        if self._has_known_length or self._header_offset is not None:
            self._file.write(get_chunk_padding(self._layout, self.sample_count))
        self._file.flush()
        if self._header_offset is not None:
            end_offset, file_size = self._file.tell(), self._file.seek(0, os.SEEK_END)
            self._file.seek(self._header_offset)
            self._file.write(
                build_wav_header(self._layout, self.sample_count, self._metadata, rf64=True)
            )
            if self._file.seek(0, os.SEEK_END) > file_size:
                self._file.truncate(file_size)  # O_APPEND put the header at the end
            self._file.seek(end_offset)
