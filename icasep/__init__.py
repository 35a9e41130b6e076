"""Separate the sources in a multichannel recording, with no trained model."""

# The imports are lazy so that `icasep --help` does not load numpy.
from icasep.errors import IcasepError, InputError, OutputError, UsageError
lazy from icasep.api import (
    Batch,
    Separation,
    apply,
    fit,
    separate,
    separate_file,
    separate_to_stream,
)
lazy from icasep.bss.ica.gamma_table import GammaTable
lazy from icasep.io.models import load_model, save_model
lazy from icasep.jobs.job import Options, Outcome
lazy from icasep.jobs.scoring import Scores
lazy from icasep.model import Model
lazy from icasep.progress import ProgressBar
lazy from icasep.settings import Layout, Settings
lazy from icasep.streaming.stream import Stream
lazy from icasep.tools import gamma_table, mix_files, score, score_files

__all__ = [
    "Batch",
    "GammaTable",
    "IcasepError",
    "InputError",
    "Layout",
    "Model",
    "Options",
    "Outcome",
    "OutputError",
    "ProgressBar",
    "Scores",
    "Separation",
    "Settings",
    "Stream",
    "UsageError",
    "apply",
    "fit",
    "gamma_table",
    "load_model",
    "mix_files",
    "save_model",
    "score",
    "score_files",
    "separate",
    "separate_file",
    "separate_to_stream",
]
