"""Cancel a delayed copy of one track in another, as when a call is played through a loudspeaker.

This is offline echo cancellation: estimate and track the delay, fit an FIR filter, validate it on
held-out audio, and subtract its output wherever that lowers the level. Then suppress the rest.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from itertools import combinations, pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np

from icasep.arrays import Array
from icasep.dsp.gcc_phat import compute_gcc
from icasep.messages.diagnostic import Diagnostic
from icasep.preprocess.echo_envelope import find_envelope_echoes
from icasep.preprocess.echo_suppressor import suppress_echo
from icasep.preprocess.reader import ArrayReader, AudioReader, ChannelSubset
from icasep.progress import Progress, ignore_progress
from icasep.sync import echo_path
from icasep.sync.link import MAX_ECHO_DELAY_SECONDS, Link, refine_link
from icasep.sync.proxy import PROXY_RATE_HZ, WHITENED_CHANNEL, Proxy
from icasep.sync.resampling import GapFilledReader, resample_track
from icasep.sync.search import MIN_PEAK_Z_SCORE, track_lag
from icasep.sync.spool import Spool

MIN_DELAY_SECONDS = 0.04  # 14 m of air. Anything earlier is bleed, which the separation removes
MAX_EXCERPT_COUNT, EXCERPT_SECONDS = 16, 6
CORRELATION_FFT_SIZE = 1 << 15
MAX_UNTRACKED_DRIFT_SECONDS = 10e-6  # an error of -35 dB at 1 kHz

type _Links = dict[tuple[int, int], Link]  # by (source, target)


class EchoFilter(NamedTuple):
    """A linear echo path as it was last seen: `taps`, applied to the source after a delay."""

    taps: Array
    delay_samples: float  # extrapolated to sample 0
    drift: float  # the increase of the delay per sample


@dataclass(frozen=True)
class Echo:
    source: int  # channel index
    target: int  # channel index
    delay_seconds: float  # the median, if it varies
    level_db: float  # of the signal subtracted from the target, against the source
    filter: EchoFilter | None = None  # None if only the envelopes match


class _CancelledTrack(NamedTuple):
    track: AudioReader
    echoes: list[Echo]
    gain_db: float


class _ChannelOverlay(AudioReader):
    """`recording`, with some of its channels replaced by mono readers."""

    def __init__(self, recording: AudioReader, replacements: dict[int, AudioReader]) -> None:
        super().__init__(recording.rate, recording.channel_count, recording.sample_count)
        self._recording, self._replacements = recording, replacements

    def read_in_bounds(self, start: int, stop: int) -> Array:
        block = self._recording.read_in_bounds(start, stop)
        for channel, replacement in self._replacements.items():
            block[:, channel] = replacement.read(start, stop)[:, 0]
        return block


def cancel_echoes(
    recording: AudioReader, stack: ExitStack, progress: Progress = ignore_progress
) -> tuple[AudioReader, list[Echo]]:
    """Return the recording without its echoes, which is readable until `stack` is closed."""
    cancelled, echoes = cancel_linear_echoes(recording, stack, progress)
    for index, echo in enumerate(echoes):
        progress("suppressing echo", index / len(echoes))
        far_end, track = (ChannelSubset(cancelled, [i]) for i in (echo.source, echo.target))
        blocks = suppress_echo(far_end, track, echo.delay_seconds)
        suppressed = Spool(recording.rate, 1, blocks, stack)
        cancelled = _ChannelOverlay(cancelled, {echo.target: suppressed})
    return cancelled, echoes


def describe_echo(echo: Echo, channel_indices: tuple[int, ...]) -> Diagnostic:
    return Diagnostic(
        "echo_cancelled",
        source=channel_indices[echo.source] + 1,
        target=channel_indices[echo.target] + 1,
        delay_ms=round(1000 * float(echo.delay_seconds), 1),
    )


def cancel_linear_echoes(
    recording: AudioReader, stack: ExitStack, progress: Progress = ignore_progress
) -> tuple[AudioReader, list[Echo]]:
    """Like `cancel_echoes`, but without the suppression. It lists the nonlinear echoes too."""
    tracks: list[AudioReader] = [
        ChannelSubset(recording, [channel]) for channel in range(recording.channel_count)
    ]
    links = _track_delays(tracks, _find_echo_candidates(recording))
    targets = sorted({target for _, target in links})
    results: dict[int, _CancelledTrack] = {}
    for index, target in enumerate(targets):
        progress("removing echo", index / len(targets))
        if (result := _cancel_track(target, tracks, links, stack)).echoes:
            results[target] = result
    # With an echo in each direction, the loudspeaker's signal may or may not hold the other echo.
    for target in results:
        if any(echo.source in results for echo in results[target].echoes):
            cancelled_tracks = [
                results[index].track if index in results and index != target else track
                for index, track in enumerate(tracks)
            ]
            alternative = _cancel_track(target, cancelled_tracks, links, stack)
            results[target] = max(results[target], alternative, key=lambda result: result.gain_db)
    replacements = {target: result.track for target, result in results.items()}
    echoes = [echo for result in results.values() for echo in result.echoes]
    cancelled_pairs = {(echo.source, echo.target) for echo in echoes}
    echoes += [
        Echo(*echo)
        for echo in find_envelope_echoes(_ChannelOverlay(recording, replacements))
        if (echo.source, echo.target) not in cancelled_pairs
    ]
    return _ChannelOverlay(recording, replacements) if replacements else recording, echoes


def _cancel_track(
    target: int, tracks: list[AudioReader], links: _Links, stack: ExitStack
) -> _CancelledTrack:
    track, echoes, gain_db = tracks[target], [], 0.0
    for (source, link_target), link in links.items():
        if link_target != target:
            continue
        first, last = (round(seconds * track.rate) for seconds in link.times[[0, -1]])
        with ExitStack() as scratch:
            far_end = _apply_delay(tracks[source], link, scratch)
            if path := echo_path.fit_echo_path(far_end, track, first, last):
                track = Spool(track.rate, 1, path.subtract_echo(track), stack)
                delay_seconds = -float(np.median(link.compute_lag(link.times)))
                filter = EchoFilter(path.taps, *_extrapolate_delay(link, track.rate))
                echoes.append(Echo(source, target, delay_seconds, path.level_db, filter))
                gain_db += path.gain_db
    return _CancelledTrack(track, echoes, gain_db)


def _find_echo_candidates(recording: AudioReader) -> dict[tuple[int, int], float]:
    """Return {(source, target): delay in seconds} where the median peak is late."""
    if recording.channel_count < 2:
        return {}
    length = min(EXCERPT_SECONDS * recording.rate, recording.sample_count // 2)
    excerpt_count = min(MAX_EXCERPT_COUNT, 2 * recording.sample_count // max(length, 1) - 1)
    delays: dict[tuple[int, int], list[float]] = {}
    for start in np.linspace(0, recording.sample_count - length, max(excerpt_count, 0)).astype(int):
        excerpt = ArrayReader(recording.read(start, start + length), recording.rate)
        for source, target, delay in _find_correlation_peaks(excerpt):
            delays.setdefault((source, target), []).append(delay)
    medians = {pair: median_low(pair_delays) for pair, pair_delays in sorted(delays.items())}
    return {pair: delay for pair, delay in medians.items() if delay > MIN_DELAY_SECONDS}


def _find_correlation_peaks(excerpt: AudioReader) -> Iterator[tuple[int, int, float]]:
    """Yield (source, target, delay in seconds) of each significant peak, of echo or of bleed."""
    proxies = [
        Proxy(ChannelSubset(excerpt, [channel]), channel)
        for channel in range(excerpt.channel_count)
    ]
    whitened = np.array(
        [proxy.read(0, proxy.sample_count)[:, WHITENED_CHANNEL] for proxy in proxies]
    )
    spectra = np.fft.rfft(whitened, CORRELATION_FFT_SIZE, norm="ortho")
    min_lag, max_lag = (
        int(MIN_DELAY_SECONDS * PROXY_RATE_HZ),
        int(MAX_ECHO_DELAY_SECONDS * PROXY_RATE_HZ),
    )
    lags = np.arange(-max_lag, max_lag + 1)
    for i, j in combinations(range(len(spectra)), 2):
        gcc = np.abs(compute_gcc(spectra[j] * spectra[i].conj(), lags))
        for source, target, correlation in ((i, j, gcc), (j, i, gcc[::-1])):
            causal = correlation[max_lag - min_lag :]
            if causal.max() > MIN_PEAK_Z_SCORE * 1.25 * gcc.mean():
                yield source, target, (int(causal.argmax()) - min_lag) / PROXY_RATE_HZ


def _track_delays(tracks: list[AudioReader], candidates: dict[tuple[int, int], float]) -> _Links:
    """Return each delay over time. One lag in both directions is a start offset, not an echo."""
    links = {}
    with ExitStack() as stack:

        @cache
        def get_proxy(channel: int) -> AudioReader:
            return Proxy(tracks[channel], channel).spool_to_file(stack)

        for (source, target), delay in candidates.items():
            pair = get_proxy(target), get_proxy(source)
            slope, runs = track_lag(*pair, -delay, (-MAX_ECHO_DELAY_SECONDS, -MIN_DELAY_SECONDS))
            if runs and (link := refine_link(*pair, slope, runs)).is_echo:
                links[source, target] = link
    return links


def _get_constant_delay(link: Link, rate: int) -> int | None:
    """Return the delay in samples, less the echo path's lead, unless it varies."""
    if link.jumps or np.ptp(link.lags) >= MAX_UNTRACKED_DRIFT_SECONDS:
        return None
    return max(round(float(-link.lags.mean() - echo_path.LEAD_SECONDS) * rate), 0)


def _extrapolate_delay(link: Link, rate: int) -> tuple[float, float]:
    """Return the `delay_samples` and the `drift` of an EchoFilter that continues `link`."""
    if (delay := _get_constant_delay(link, rate)) is not None:
        return delay, 0
    times = link.times[-1] + np.array([0, 1])
    delays = -link.compute_lag(times) - echo_path.LEAD_SECONDS
    drift = float(delays[1] - delays[0])
    return float(delays[0] - drift * times[0]) * rate, drift


def _apply_delay(source: AudioReader, link: Link, stack: ExitStack) -> AudioReader:
    """Return `source` as it reaches the loudspeaker, advanced by the echo path's lead."""
    rate = source.rate
    if (delay := _get_constant_delay(link, rate)) is not None:
        return GapFilledReader(source, [(0, delay)])
    drift = Link(link.times, link.lags + echo_path.LEAD_SECONDS)
    jump_samples = [round(seconds * rate) for seconds, _ in link.jumps]
    bounds = np.clip([0, *jump_samples, source.sample_count], 0, source.sample_count)
    offsets = np.cumsum([0, *(size for _, size in link.jumps)])

    def resample_interval(start: int, stop: int, offset_seconds: float) -> Iterator[Array]:
        def get_source_position(samples: Array) -> Array:
            lag_seconds = drift.compute_lag((start + samples) / rate) + offset_seconds
            return np.asarray(start + samples + lag_seconds * rate)

        return resample_track(source, get_source_position, stop - start, lambda fraction: None)

    intervals = zip(pairwise(bounds), offsets, strict=True)
    blocks = (*resample_interval(start, stop, offset) for (start, stop), offset in intervals)
    return Spool(rate, 1, blocks, stack)
