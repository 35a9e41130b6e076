"""The part of a long room recording that is fitted."""

import numpy as np
import pytest
import synth
from scenes import build_segment
from support import LOW_RATE, make_voices

from icasep.analysis.excerpts import read_long_excerpts


@pytest.mark.parametrize("start_seconds", [21.5, 58.0, 97.2, 134.5])
def test_one_short_utterance_between_louder_speakers_is_included(start_seconds):
    sources = np.tile(make_voices(3, 10.0, LOW_RATE), 16)
    time = np.arange(sources.shape[1]) / LOW_RATE
    utterance = (time > start_seconds) & (time < start_seconds + 2)
    first = time % 14 < 7
    sources *= [first & ~utterance, ~first & ~utterance, 0.5 * utterance]
    mix, _ = synth.mix_images(synth.simulate_room(sources, 0, LOW_RATE, 3, 0.15))
    segment = build_segment(mix, LOW_RATE)

    excerpts = read_long_excerpts(segment.reader, segment.statistics, 32, 4)

    spans = zip(excerpts.starts, excerpts.signals, strict=True)
    assert (
        sum(utterance[start : start + piece.shape[1]].sum() for start, piece in spans) >= LOW_RATE
    )
    assert excerpts.sample_count == 32 * LOW_RATE
