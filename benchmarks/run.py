"""Compare icasep with its peers in SDR, word error rate, time and memory. Prints Markdown."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import quality
import speed
from cache import open_cache
from cases import LONG_CASES, QUALITY_CASES, SPEED_CASES, TRANSCRIPTION_CASES
from mixtures import Mixture
from trial import TrialFactory
lazy import transcription  # needs the `wer` extra

type RowGenerator = Callable[[Mixture, list[str]], Iterator[list[str]]]


def print_table(
    headings: list[str],
    cases: dict[Mixture, list[str]],
    generate_rows: RowGenerator,
    name_filter: str,
) -> None:
    print("|", " | ".join(headings), "|")
    print("|---|---|" + "--:|" * (len(headings) - 2))
    for mixture, names in cases.items():
        for index, row in enumerate(
            generate_rows(mixture, names) if name_filter in mixture.name else []
        ):
            print("|", " | ".join(["" if index else mixture.name, *row]), "|", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "speech_directory",
        type=Path,
        nargs="?",
        help="a directory with a file or subdirectory per speaker (default: synthesised speech)",
    )
    parser.add_argument("--all", action="store_true", help="also time recordings of up to 2 h")
    parser.add_argument("--only", default="", help="only recordings whose name contains this")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=4, help="seeds per quality case; 0 skips them")
    parser.add_argument("--repeats", type=int, default=3, help="runs per speed case; 0 skips them")
    parser.add_argument(
        "--wer-seeds", type=int, default=0, help="seeds per word error rate case (`wer` extra)"
    )
    parser.add_argument(
        "--cache", type=Path, help="a directory for scenes, peers' outputs and transcripts"
    )
    args = parser.parse_args()
    if args.wer_seeds and not args.speech_directory:
        parser.error("--wer-seeds needs speech_directory: synthesised speech has no words")
    if args.wer_seeds and not all(map(find_spec, ["jiwer", "torch", "transformers"])):
        parser.error("--wer-seeds needs the `wer` extra: pip install -e '.[wer]'")
    factory = TrialFactory(args.speech_directory, open_cache(args.cache))
    if args.seeds:
        seeds = range(args.seed, args.seed + args.seeds)
        quality_rows = partial(quality.generate_rows, factory=factory, seeds=seeds)
        print_table(quality.HEADINGS, QUALITY_CASES, quality_rows, args.only)
    if args.wer_seeds:
        seeds = range(args.seed, args.seed + args.wer_seeds)
        transcription_rows = partial(transcription.generate_rows, factory=factory, seeds=seeds)
        print_table(transcription.HEADINGS, TRANSCRIPTION_CASES, transcription_rows, args.only)
    if args.repeats:
        speed_rows = partial(
            speed.generate_rows, factory=factory, seed=args.seed, repeat_count=args.repeats
        )
        print_table(
            speed.HEADINGS,
            SPEED_CASES | LONG_CASES if args.all else SPEED_CASES,
            speed_rows,
            args.only,
        )


if __name__ == "__main__":
    main()
