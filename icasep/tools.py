"""The Python API for experiments: mixing, scoring and stability analysis."""

from typing import Any

from numpy.typing import ArrayLike

from icasep.arrays import Array
from icasep.bss.ica.gamma_table import GammaTable, tabulate_densities
from icasep.jobs.gamma_table import compute_file_gamma_table
from icasep.jobs.job import PathName, Paths, convert_to_path, convert_to_paths
from icasep.jobs.mixing import MixingOptions, mix_to_directory
from icasep.jobs.named_inputs import NamedReader
from icasep.jobs.scoring import Scores, score_paths, score_recordings
from icasep.preprocess.reader import ArrayReader, validate_audio_array


def mix_files(
    sources: Paths,
    output_directory: PathName,
    *,
    matrix: ArrayLike | None = None,
    responses: Paths = (),
    channels: int | None = None,
    seed: int | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Write mix.wav, a truth_K.wav for each source, and truth.json, which is also returned.

    `matrix` is (channels, sources). `responses` has a file for each source, with a channel for
    each microphone. With neither, the matrix is drawn from `seed`. All inputs are resampled to
    the highest rate among the sources.
    """
    recipe = MixingOptions(matrix, convert_to_paths(responses), channels, seed)
    return mix_to_directory(
        convert_to_paths(sources), convert_to_path(output_directory), recipe, force
    )


def score_files(outputs: Paths, truths: Paths, mixture: PathName | None = None) -> Scores:
    """Match outputs to true sources and score them. Accepts files or result directories."""
    mixture_path = None if mixture is None else convert_to_path(mixture)
    return score_paths(convert_to_paths(outputs), convert_to_paths(truths), mixture_path)


def score(outputs: Array, truths: Array, mixture: Array | None = None) -> Scores:
    """Score arrays of shapes (samples, outputs), (samples, sources) and (samples, channels)."""

    def wrap_array(name: str, audio: Array | None) -> list[NamedReader]:
        if audio is None:
            return []
        return [NamedReader(name, ArrayReader(validate_audio_array(audio), rate=16000))]

    return score_recordings(
        wrap_array("output", outputs),
        wrap_array("truth", truths),
        wrap_array("mixture", mixture),
        images=False,
    )


def gamma_table(sources: Paths = ()) -> GammaTable:
    """The stability of each Infomax score for `sources`, or for four textbook densities."""
    paths = convert_to_paths(sources)
    return compute_file_gamma_table(paths) if paths else tabulate_densities()
