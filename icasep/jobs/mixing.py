"""Mix source files, and write the source images as ground truth."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.signal import oaconvolve

from icasep.arrays import Array
from icasep.errors import InputError, OutputError, UsageError
from icasep.io.atomic_write import check_replaceable, write_json
from icasep.io.outputs import OutputFile, write_output_files
from icasep.io.staging import check_directory_writable
from icasep.jobs.manifest import TRUTH_PATTERN
from icasep.jobs.named_inputs import (
    NamedReader,
    get_common_length,
    open_named_inputs,
    resample_input,
)
from icasep.jobs.results import ResultTransaction, has_result
from icasep.settings import MAX_CHANNELS, Layout

MIX_NAME, TRUTH_MANIFEST_NAME = "mix.wav", "truth.json"
BLOCK_VALUES, MAX_TOTAL_TAPS = 1 << 20, 1 << 23  # over all sources and channels
CANDIDATE_MATRIX_COUNT = 32
RESAMPLER_RINGING_SAMPLES = 100  # at the lower rate, on each side of a tap


@dataclass(frozen=True)
class MixingOptions:
    """How to mix: by a matrix, by impulse responses, or else by a random matrix."""

    matrix: ArrayLike | None = None  # (channels, sources)
    responses: tuple[Path, ...] = ()  # for each source a file, with a channel for each microphone
    channels: int | None = None
    seed: int | None = None

    def validate_options(self, source_count: int) -> None:
        if not 1 <= source_count <= MAX_CHANNELS:
            raise UsageError(
                f"a mixture takes from 1 to {MAX_CHANNELS} sources, not {source_count}"
            )
        mixing_option_count = (self.matrix is not None) + bool(self.responses)
        if mixing_option_count > 1:
            raise UsageError("--matrix and --response are mutually exclusive")
        if mixing_option_count and (self.channels, self.seed) != (None, None):
            raise UsageError("--channels and --seed apply only to a random matrix")
        if self.responses and len(self.responses) != source_count:
            raise UsageError(
                f"{source_count} sources need a --response each, not {len(self.responses)}"
            )
        if self.channels is not None and not 1 <= self.channels <= MAX_CHANNELS:
            raise UsageError(f"--channels must be from 1 to {MAX_CHANNELS}")
        if self.seed is not None and self.seed < 0:
            raise UsageError("--seed must be 0 or more")

    def build_matrix(self, source_count: int) -> Array:
        """Return the (channels, sources) mixing matrix."""
        if self.matrix is None:
            return generate_random_matrix(
                self.channels or max(source_count, 2), source_count, self.seed or 0
            )
        try:
            matrix = np.array(self.matrix, float)
        except TypeError, ValueError:
            raise UsageError("the matrix needs rows of numbers, all of one length") from None
        if (
            matrix.ndim != 2
            or matrix.shape[1] != source_count
            or not 0 < len(matrix) <= MAX_CHANNELS
        ):
            raise UsageError(
                f"the matrix needs a row for each channel, up to {MAX_CHANNELS}, "
                f"and in each a gain for each of the {source_count} sources"
            )
        if not np.abs(matrix).max() <= 1e6:
            raise UsageError("the gains of the matrix must be finite, and at most 1e6")
        return matrix


def generate_random_matrix(channel_count: int, source_count: int, seed: int) -> Array:
    """Return a well-conditioned matrix, scaled so that sources within full scale cannot clip."""
    candidates = np.random.default_rng(seed).uniform(
        -1, 1, (CANDIDATE_MATRIX_COUNT, channel_count, source_count)
    )
    # Condition numbers under 3 tie, because the minimum would be a pure rotation.
    conditions = np.maximum(np.linalg.cond(candidates), 3)
    matrix = candidates[conditions.argmin()]
    return np.asarray(matrix / np.abs(matrix).sum(axis=1).max())


def mix_to_directory(
    paths: Sequence[Path], output_directory: Path, recipe: MixingOptions, force: bool
) -> dict[str, Any]:
    recipe.validate_options(len(paths))
    matrix = None if recipe.responses else recipe.build_matrix(len(paths))
    inputs = [*paths, *recipe.responses]
    transaction = ResultTransaction(output_directory / TRUTH_MANIFEST_NAME, inputs, force)
    _check_destination(output_directory, inputs, force)
    with ExitStack() as draft_stack, open_named_inputs(inputs) as files, ExitStack() as stack:
        # The draft is committed last, after the inputs are verified to be unchanged.
        draft = draft_stack.enter_context(transaction.open_draft())
        rate = max(file.rate for file in files[: len(paths)])
        filters, lead_taps = (
            _load_responses(files[len(paths) :], rate)
            if matrix is None
            else (matrix.T[..., None], 0)
        )
        sources = [_resample_source(file, rate, stack) for file in files[: len(paths)]]
        sample_count, warnings = get_common_length(sources)
        warnings += [
            f"{file.name} was resampled from {file.rate} to {rate} Hz."
            for file in files
            if file.rate != rate
        ]
        warnings += [f"{s.name} was averaged to mono." for s in sources if s.channel_count > 1]
        channels = filters.shape[1]
        names = [MIX_NAME, *(f"truth_{number}.wav" for number in range(1, len(paths) + 1))]
        layout, running_peak = Layout("f32le", rate, channels), [0.0]
        output_files = [
            OutputFile(draft / name, slice(index * channels, (index + 1) * channels), layout, [])
            for index, name in enumerate(names)
        ]
        blocks = _render_blocks(
            sources, filters.astype(np.float32), lead_taps, sample_count, running_peak
        )
        write_output_files(output_files, sample_count, blocks)
        if running_peak[0] > 1:
            warnings.append(
                f"The mixture peaks at {running_peak[0]:.3g}: "
                "the file is intact, but players clip it."
            )
        record = {
            "sources": list(map(str, paths)),
            "matrix": None if matrix is None else matrix.tolist(),
            "responses": list(map(str, recipe.responses)) or None,
            "rate": rate,
            "channels": channels,
            "frames": sample_count,
            "peak": running_peak[0],
            "warnings": warnings,
            "files": [*names, TRUTH_MANIFEST_NAME],
        }
        write_json(draft / TRUTH_MANIFEST_NAME, record)
    return record


def _check_destination(output_directory: Path, inputs: list[Path], force: bool) -> None:
    if has_result(output_directory):
        raise OutputError(f"{output_directory} contains a separation; use another -o")
    check_directory_writable(output_directory)
    for path in sorted(output_directory.glob("*")):
        if path.name in (MIX_NAME, TRUTH_MANIFEST_NAME) or TRUTH_PATTERN.fullmatch(path.name):
            check_replaceable(path, force, inputs)


def _resample_source(file: NamedReader, rate: int, stack: ExitStack) -> NamedReader:
    if file.rate == rate:
        return file
    source = NamedReader(file.name, resample_input(file, rate, stack))
    source.warnings = file.warnings
    return source


def _load_responses(files: list[NamedReader], rate: int) -> tuple[Array, int]:
    """Return (sources, channels, taps) filters at `rate`, and the number of taps before time 0."""
    # Truncating the pre-ringing would reduce the gain of a response that starts at time 0.
    lead_taps = max(
        RESAMPLER_RINGING_SAMPLES * rate // min(file.rate, rate) * (file.rate != rate)
        for file in files
    )
    taps = max(-(-file.sample_count * rate // file.rate) for file in files) + 2 * lead_taps
    channels = files[0].channel_count
    for file in files:
        if file.channel_count != channels:
            raise InputError(
                f"each response needs a channel for each microphone, but {files[0].name} has "
                f"{channels} and {file.name} has {file.channel_count}"
            )
    if taps > (max_taps := MAX_TOTAL_TAPS // (len(files) * channels)):
        raise InputError(f"the responses are too long: {taps} samples, maximum {max_taps}")
    return np.array([_read_taps(file, rate, lead_taps, taps).T for file in files]), lead_taps


def _read_taps(response: NamedReader, rate: int, lead_taps: int, tap_count: int) -> Array:
    if response.rate == rate:
        return response.read(-lead_taps, tap_count - lead_taps)
    with ExitStack() as stack:  # the rate ratio preserves the gain
        return resample_input(response, rate, stack, lead_taps).read(0, tap_count) * (
            response.rate / rate
        )


def _render_blocks(
    sources: list[NamedReader],
    filters: Array,
    lead_taps: int,
    sample_count: int,
    running_peak: list[float],
) -> Iterator[Array]:
    """Yield (rows, samples): the mixture's channels, then each image's. Updates `running_peak`."""
    source_count, channel_count, tap_count = filters.shape
    block_length = max(BLOCK_VALUES // (source_count * channel_count), tap_count)
    for start in range(0, sample_count, block_length):
        stop = min(start + block_length, sample_count)
        input_range = start + lead_taps - tap_count + 1, stop + lead_taps
        dry = np.array([source.read(*input_range).mean(axis=1) for source in sources])
        if tap_count == 1:
            images = filters * dry[:, None]
        else:
            images = np.array(
                [oaconvolve(x[None], h, axes=1) for x, h in zip(dry, filters, strict=True)]
            )[..., tap_count - 1 : dry.shape[1]]
        mixture = images.sum(axis=0)
        running_peak[0] = max(running_peak[0], float(np.abs(mixture).max()))
        yield np.concatenate([mixture, *images])
