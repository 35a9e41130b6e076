"""Remove the predictable late reverberation of a file before the fit."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from weakref import finalize

import numpy as np

from icasep.analysis.excerpts import read_long_excerpts
from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader, DifferenceReader
from icasep.preprocess.statistics import compute_signal_statistics
from icasep.preprocess.wpe import LateReverberationPredictor, group_channels
from icasep.progress import Progress
from icasep.selection.reverberation import Reverberation, measure_reverberation
from icasep.sync.spool import Spool

MAX_MEASURED_SECONDS, MAX_MEASURED_VALUES, SLOT_SECONDS = 64, 10 << 20, 2
BLOCK_SECONDS = 3


@dataclass(frozen=True)
class Dereverberation:
    reverberation: Reverberation
    late: AudioReader | None  # what was subtracted; None if the recording is dry


def remove_reverberation(
    segment: AnalysisSegment, is_tracks: bool, progress: Progress
) -> tuple[AnalysisSegment, Dereverberation]:
    """Return the segment without its late reverberation, which is kept in a temporary file."""
    reader = segment.reader
    if not len(segment.statistics.starts):
        return segment, Dereverberation(Reverberation.create_unmeasured(reader.channel_count), None)
    seconds = min(MAX_MEASURED_SECONDS, MAX_MEASURED_VALUES / (reader.rate * reader.channel_count))
    excerpts = read_long_excerpts(reader, segment.statistics, seconds, SLOT_SECONDS)
    reverberation = measure_reverberation(excerpts, is_tracks)
    if not (strengths := reverberation.strengths).any():
        return segment, Dereverberation(reverberation, None)
    predictor = LateReverberationPredictor(reader.rate, reader.channel_count)
    predictor.set_groups(group_channels(np.flatnonzero(strengths), is_tracks))

    def predict_blocks() -> Iterator[Array]:
        for start in range(0, reader.sample_count, BLOCK_SECONDS * reader.rate):
            stop = min(start + BLOCK_SECONDS * reader.rate, reader.sample_count)
            is_final = stop == reader.sample_count
            yield predictor.process_block(reader.read(start, stop), is_final) * strengths
            progress("dereverberating", stop / reader.sample_count)

    spools = ExitStack()
    late = Spool(reader.rate, reader.channel_count, predict_blocks(), spools)
    finalize(late, spools.close)
    dry = DifferenceReader(reader, late)
    updated = compute_signal_statistics(dry, progress)
    statistics = replace(segment.statistics, starts=updated.starts, covariances=updated.covariances)
    is_complete = bool((strengths == 1).all())
    segment = replace(segment, reader=dry, statistics=statistics, is_dereverberated=is_complete)
    return segment, Dereverberation(reverberation, late)
