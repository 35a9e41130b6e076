"""The unprocessed input as a candidate for each source."""

from dataclasses import replace

import numpy as np

from icasep.dsp.reference_channel import select_reference_channels
from icasep.quality.candidate import Candidate
from icasep.quality.sdr_estimate import CLEAR_GAIN_DB, MAX_SDR_DB


def bypass_degraded_sources(candidate: Candidate, min_gain_db: float = 0) -> Candidate:
    """Route a source from its best input channel, unless its filter gains over `min_gain_db`."""
    segment, model, estimate = candidate.segment, candidate.model, candidate.estimate
    gain_db = estimate.conservative_gain_db
    is_bypassed = gain_db <= min_gain_db
    # Above MAX_SDR_DB, another channel would change only the source's level.
    is_best_channel = estimate.input_sdr_db.argmax(axis=1) == model.references
    is_bypassed &= (estimate.sdr_db < MAX_SDR_DB) | is_best_channel
    # A fit that failed overall does not identify the best channels, so all are returned.
    has_enough_channels = candidate.source_count <= segment.usable_channel_mask.sum()
    has_failed = is_bypassed.any() and not (gain_db > CLEAR_GAIN_DB).any()
    if has_failed and has_enough_channels and not segment.settings.tracks:
        is_bypassed = ~np.isnan(gain_db)
    is_bypassed[list(model.bypassed_outputs + model.passthrough_tracks)] = False
    outputs, references = np.flatnonzero(is_bypassed), np.array(model.references)
    if not len(outputs):
        return candidate
    if not segment.settings.tracks:
        input_ratios = 10 ** (estimate.input_sdr_db[outputs] / 10) * segment.usable_channel_mask
        is_distinct = len(outputs) <= segment.usable_channel_mask.sum()
        references[outputs] = select_reference_channels(input_ratios, is_distinct=is_distinct)
    unimproved = tuple(sorted((*model.bypassed_outputs, *outputs.tolist())))
    model = replace(model, references=tuple(references.tolist()), bypassed_outputs=unimproved)
    return replace(candidate, model=model)
