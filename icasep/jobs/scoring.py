"""Score separated outputs against the true sources, in constant memory."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from icasep.dsp.metrics import InnerProducts, SourceScore, compute_matched_scores
from icasep.errors import InputError, UsageError
from icasep.jobs.manifest import TRUTH_PATTERN, Manifest
from icasep.jobs.mixing import MIX_NAME, TRUTH_MANIFEST_NAME
from icasep.jobs.named_inputs import NamedReader, get_common_length, open_named_inputs

OUTPUT_PATTERN = re.compile(r"source_(\d+)\.(?:wav|flac)")
BLOCK_VALUES = 1 << 20
METRICS = ("sdr", "sir", "sdr_improvement", "sir_improvement")


@dataclass(frozen=True)
class Scores:
    sources: list[SourceScore]  # in the order of the references
    warnings: list[str]
    names: list[str]  # display names of the references

    @property
    def mean(self) -> dict[str, float | None]:
        """The mean of each metric over the references that were matched to an output."""
        matched = [source for source in self.sources if source.output]
        columns = {name: [getattr(source, name) for source in matched] for name in METRICS}
        return {
            name: None if None in values else float(np.mean(values))
            for name, values in columns.items()
        }


def score_paths(outputs: Sequence[Path], truths: Sequence[Path], mixture: Path | None) -> Scores:
    if not (outputs and truths):
        raise UsageError("scoring needs outputs, and the true sources to score them against")
    groups = [
        _expand_directories(outputs, OUTPUT_PATTERN),
        _expand_directories(truths, TRUTH_PATTERN),
    ]
    if mixture is None and len(truths) == 1 and (truths[0] / MIX_NAME).is_file():
        mixture = truths[0] / MIX_NAME
    with (
        open_named_inputs(groups[0]) as output_readers,
        open_named_inputs(groups[1]) as truth_readers,
        open_named_inputs([mixture] if mixture else []) as mixture_readers,
    ):
        scores = score_recordings(
            output_readers,
            truth_readers,
            mixture_readers,
            images=len(truth_readers) > 1 or truths[0].is_dir(),
        )
    return replace(scores, names=_get_display_names(scores.names))


def _get_display_names(references: list[str]) -> list[str]:
    """Name each truth file of `icasep mix` after its source, by full path if names collide."""
    sources = [_get_original_path(Path(reference)) for reference in references]
    file_names = [Path(s).name if s else r for s, r in zip(sources, references, strict=True)]
    full_paths = [s or r for s, r in zip(sources, references, strict=True)]
    return next(
        (names for names in (file_names, full_paths) if len(set(names)) == len(names)), references
    )


def _get_original_path(truth: Path) -> str | None:
    if not (match := TRUTH_PATTERN.fullmatch(truth.name)):
        return None
    source_paths = Manifest(truth.parent, TRUTH_MANIFEST_NAME).get_strings("sources")
    return dict(enumerate(source_paths, 1)).get(int(match[1]))


def _expand_directories(paths: Sequence[Path], pattern: re.Pattern[str]) -> list[Path]:
    """Replace each directory with its output files or truth files, in numeric order."""
    files = []
    for path in paths:
        try:
            if not path.is_dir():
                files.append(path)
                continue
            if pattern is OUTPUT_PATTERN and (listed_names := Manifest(path).source_names):
                files += [path / name for name in listed_names]
                continue
            numbered = [(int(m[1]), p) for p in path.iterdir() if (m := pattern.fullmatch(p.name))]
        except OSError as error:
            raise InputError(f"{path}: cannot read it: {error.strerror}") from error
        if not numbered:
            kind = pattern.pattern.partition("_")[0]
            raise InputError(
                f"{path}: the directory contains no {kind}_1.wav or similar; name the files"
            )
        files += [file for _, file in sorted(numbered)]
    return files


def score_recordings(
    outputs: list[NamedReader], truths: list[NamedReader], mixture: list[NamedReader], images: bool
) -> Scores:
    """With `images`, each truth is a source's spatial image. Otherwise each channel is one."""
    sample_count, warnings = get_common_length([*truths, *outputs, *mixture])
    names = [truth.name for truth in truths] if images else truths[0].get_channel_names()
    output_names = [name for output in outputs for name in output.get_channel_names()]
    channels = max(truth.channel_count for truth in truths) if images else 1
    for truth in truths if images else ():
        if truth.channel_count not in (1, channels):
            raise InputError(
                f"{truth.name} has {truth.channel_count} channels, expected 1 or {channels}"
            )
    signal_count = len(output_names) + sum(reader.channel_count for reader in mixture)
    products = InnerProducts(channels, len(names), signal_count)
    block_length = max(BLOCK_VALUES // (channels * len(names) + signal_count), 256)
    for start in range(0, sample_count, block_length):
        stop = min(start + block_length, sample_count)
        references = [truth.read(start, stop).T for truth in truths]
        if images:
            references = [np.broadcast_to(image, (channels, stop - start)) for image in references]
        signals = np.concatenate([reader.read(start, stop).T for reader in (*outputs, *mixture)])
        products.add_block(np.stack(references, axis=1) if images else references[0][None], signals)
    for index in products.find_silent_references():
        raise InputError(f"{names[index]}: it is silent, so nothing can be scored against it")
    if len(output_names) != len(names):
        warnings.append(f"The output count is {len(output_names)}, expected {len(names)}.")
    return Scores(compute_matched_scores(products, names, output_names), warnings, names)
