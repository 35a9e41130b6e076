"""Find the consecutive files into which a recorder split one recording."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import permutations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.io.inputs import Input
from icasep.io.timecode import SECONDS_PER_DAY, read_start_time
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples
lazy from icasep.sync.alignment import have_common_sound

MAX_TIMECODE_ERROR_SECONDS = 1e-3
PREDICTOR_ORDER, CONTEXT_SAMPLES = 32, 2048
# The true end of the previous file must predict the next file better than all but this fraction of
# its earlier samples do, and with under this fraction of the error that silence gives.
MAX_JUNCTION_RANK, MAX_JUNCTION_ERROR_RATIO = 0.002, 0.25
MAX_SPLIT_LENGTH_RATIO = 0.85
SPECTRUM_SAMPLES, BAND_EDGES, MAX_SPECTRAL_DISTANCE_DB = 256, (1, 8, 16, 32, 64), 7


def group_split_files(files: Sequence[Input], stems: Sequence[str]) -> list[list[int]]:
    """Return the indices of each recording's files, in time order. `stems` are the file names."""
    readers = [file.recording for file in files]
    pairs = [
        (first, second)
        for first, second in permutations(range(len(files)), 2)
        if readers[first].rate == readers[second].rate
        and readers[first].channel_count == readers[second].channel_count
        and readers[first].sample_count
    ]
    counters = {pair: _find_counter(stems[pair[0]], stems[pair[1]]) for pair in pairs}
    start_times = [read_start_time(file.parts[0].metadata, file.layout.rate) for file in files]

    @cache
    def is_simultaneous(first: int, second: int) -> bool:
        return have_common_sound(readers[first], readers[second])

    def is_split_with_another_track(first: int, second: int) -> bool:
        """A multitrack recorder splits all of its tracks on one sample."""
        lengths = readers[first].sample_count, readers[second].sample_count
        return any(
            counter == counters[first, second]
            and {first, second}.isdisjoint(pair)
            and (readers[pair[0]].sample_count, readers[pair[1]].sample_count) == lengths
            and is_simultaneous(*sorted((first, pair[0])))
            for pair, counter in counters.items()
        )

    def has_split_lengths(first: int, second: int) -> bool:
        """Simultaneous tracks have similar lengths. Of split files, only the last one differs."""
        lengths = readers[first].sample_count, readers[second].sample_count
        if lengths[0] != lengths[1]:
            return min(lengths) < MAX_SPLIT_LENGTH_RATIO * max(lengths)
        successors = [pair for pair, counter in counters.items() if counter and pair[0] == second]
        return any(has_split_lengths(*pair) for pair in successors if pair[1] != first)

    def is_consecutive(first: int, second: int) -> bool:
        if start_times[first] and start_times[second] not in (0, start_times[first]):
            end_time = start_times[first] + readers[first].sample_count / readers[first].rate
            error = (start_times[second] - end_time + MAX_TIMECODE_ERROR_SECONDS) % SECONDS_PER_DAY
            if error < 2 * MAX_TIMECODE_ERROR_SECONDS:
                return True
        if not (counter := counters[first, second]):
            return False
        is_plausible = _is_waveform_continuous(readers[first], readers[second])
        # In a pause the waveform proves nothing, so a recorder's padded counter is required.
        if not is_plausible and counter.startswith("0"):
            is_plausible = is_split_with_another_track(first, second) or (
                has_split_lengths(first, second)
                and _is_spectrum_continuous(readers[first], readers[second])
            )
        return is_plausible and not is_simultaneous(*sorted((first, second)))

    def rank_pair(pair: tuple[int, int]) -> tuple[bool, float]:
        """The timecode of a file continues that of every track, so the names decide."""
        return not counters[pair], -SequenceMatcher(None, stems[pair[0]], stems[pair[1]]).ratio()

    groups = [[index] for index in range(len(files))]
    for first, second in sorted(pairs, key=rank_pair):
        head = next((group for group in groups if group[-1] == first), None)
        tail = next((group for group in groups if group[0] == second), None)
        if head and tail and head is not tail and is_consecutive(first, second):
            groups.remove(tail)
            head += tail
    return sorted(groups, key=min)


def _find_counter(first: str, second: str) -> str | None:
    """Return the number in `second` that is one higher than in `first`, if nothing else differs.

    Some recorders give the first file no number.
    """
    if match := re.fullmatch(re.escape(first) + r"[-_ .](0*[12])", second):
        return match[1]
    first_tokens, second_tokens = (re.split(r"([0-9]+)", stem) for stem in (first, second))
    if len(first_tokens) != len(second_tokens) or first_tokens[::2] != second_tokens[::2]:
        return None
    numbers = zip(first_tokens[1::2], second_tokens[1::2], strict=True)
    changes = [(old, new) for old, new in numbers if old != new]
    is_increment = len(changes) == 1 and int(changes[0][1]) == int(changes[0][0]) + 1
    return changes[0][1] if is_increment else None


def _is_spectrum_continuous(first: AudioReader, second: AudioReader) -> bool:
    """Compare the band levels on the two sides of the junction. Digital silence is no evidence."""
    tail = first.read(first.sample_count - SPECTRUM_SAMPLES, first.sample_count)
    sides = np.nan_to_num([tail, second.read(0, SPECTRUM_SAMPLES)]).astype(float)
    spectra = np.fft.rfft(sides * np.hanning(SPECTRUM_SAMPLES)[:, None], axis=1)
    levels_db = 10 * np.log10(np.add.reduceat(np.abs(spectra) ** 2, BAND_EDGES, axis=1) + 1e-60)
    distance_db = np.abs(levels_db[0] - levels_db[1]).mean()
    return bool(tail.any() and distance_db < MAX_SPECTRAL_DISTANCE_DB)


def _is_waveform_continuous(first: AudioReader, second: AudioReader) -> bool:
    """Test by linear prediction whether the start of `second` continues the end of `first`."""
    if min(first.sample_count, second.sample_count) < CONTEXT_SAMPLES:
        return False
    tails = first.read(first.sample_count - CONTEXT_SAMPLES, first.sample_count)
    heads = second.read(0, CONTEXT_SAMPLES)
    zero_nonfinite_samples(tails)
    zero_nonfinite_samples(heads)
    order = PREDICTOR_ORDER
    log_errors = np.zeros(CONTEXT_SAMPLES - order + 2)  # silence, then each history in time order
    for tail, head in zip(tails.T.astype(float), heads.T.astype(float), strict=True):
        windows = np.concatenate([sliding_window_view(part, order + 1) for part in (tail, head)])
        predictor = np.linalg.lstsq(windows[:, :-1], windows[:, -1])[0]
        histories = np.vstack([np.zeros(order), sliding_window_view(tail, order)])
        junctions = np.hstack([histories, np.tile(head[:order], (len(histories), 1))])
        errors = sliding_window_view(junctions, order + 1, axis=1) @ np.r_[-predictor, 1]
        log_errors += np.log(np.square(errors).sum(axis=1) + 1e-60)
    rank = (log_errors[1:-1] <= log_errors[-1]).mean()
    error_ratio = np.exp((log_errors[-1] - log_errors[0]) / first.channel_count)
    return bool(rank <= MAX_JUNCTION_RANK and error_ratio < MAX_JUNCTION_ERROR_RATIO)
