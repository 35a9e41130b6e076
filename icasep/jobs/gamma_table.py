"""The gamma table of the sources in audio files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.gamma_table import GammaTable, tabulate_samples
from icasep.errors import InputError
from icasep.jobs.named_inputs import open_named_inputs
from icasep.preprocess.sampling import read_spaced_blocks

SAMPLES_PER_CHANNEL = 1 << 17


def compute_file_gamma_table(paths: Sequence[Path]) -> GammaTable:
    """Use each file's loudest channel as a source, or every channel if there is one file."""
    names: list[str] = []
    sources: list[Array] = []
    with open_named_inputs(paths) as files:
        for file in files:
            channels = (
                read_spaced_blocks(file, SAMPLES_PER_CHANNEL * min(file.channel_count, 16))
                .reshape(-1, file.channel_count)
                .T
            )
            names += file.get_channel_names() if len(files) == 1 else [file.name]
            sources += (
                list(channels) if len(files) == 1 else [channels[channels.var(axis=1).argmax()]]
            )
    for name, source in zip(names, sources, strict=True):
        if source.min() == source.max():
            raise InputError(f"{name}: the audio is silent")
    # Gamma depends only on the marginal distribution, so a shorter source can repeat samples.
    indices = np.arange(max_length := max(map(len, sources)))
    rows = [source[indices * len(source) // max_length] for source in sources]
    return tabulate_samples(names, np.array(rows, np.float64))
