"""Remove a call's echo from a stream, by continuing a canceller fitted to the latest audio."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import override

import numpy as np

from icasep.arrays import Array
from icasep.dsp.fir import get_fast_fft_size
from icasep.dsp.stft import compute_inverse_stft, compute_stft
from icasep.messages.diagnostic import Diagnostic
from icasep.preprocess import echo_envelope as envelope
from icasep.preprocess.echo_canceller import Echo, EchoFilter, cancel_linear_echoes, describe_echo
from icasep.preprocess.echo_suppressor import Suppressor, estimate_lag, fit_suppressor
from icasep.preprocess.reader import AudioReader, ChannelSubset
from icasep.streaming.schedule import Schedule
from icasep.streaming.stage import SubtractingStage
from icasep.sync.resampling import resample_track

CONTEXT_FRAMES = 40  # covers the suppressor's reverberation tail
LOOKAHEAD_FRAMES = 2
# An echo that is no longer found is kept while its source has under this fraction of its power.
QUIET_POWER_RATIO = 0.3


@dataclass(frozen=True)
class _Path:
    echo: Echo  # its filter refers to the samples of the stream
    source_power: float
    suppressor: Suppressor | None
    lag: int  # of the suppressor, in frames


class EchoStage(SubtractingStage[list[_Path]]):
    window_seconds, max_interval_seconds = 20, 10

    def __init__(
        self, rate: int, channel_indices: tuple[int, ...], schedule: Schedule, step_samples: int
    ) -> None:
        delay = min(LOOKAHEAD_FRAMES * envelope.get_hop(rate), round(schedule.delay * rate))
        super().__init__(rate, len(channel_indices), schedule, step_samples, delay)
        self.deadline_seconds = len(channel_indices) * max(rate / 24000, 1)
        self._channel_indices = channel_indices
        self._echoes: dict[tuple[int, int], Echo] = {}  # all that were removed

    @override
    def estimate_component(
        self, window: AudioReader, origin: int, previous: list[_Path] | None
    ) -> list[_Path] | None:
        powers = window.read(0, window.sample_count).var(axis=0)
        with ExitStack() as stack:
            cancelled, echoes = cancel_linear_echoes(window, stack)
            paths = [
                _fit_path(echo, window, cancelled, origin, float(powers[echo.source]))
                for echo in echoes
            ]
        by_pair = {(path.echo.source, path.echo.target): path for path in paths}
        for old in previous or []:
            pair = old.echo.source, old.echo.target
            if new := by_pair.get(pair):  # which is worse if the window is mostly double talk
                by_pair[pair] = min(new, old, key=partial(_measure_residual, window, origin))
            elif powers[old.echo.source] < QUIET_POWER_RATIO * old.source_power:
                by_pair[pair] = old
        return list(by_pair.values()) or None

    @override
    def render_component(
        self, estimate: list[_Path], reader: AudioReader, start: int, stop: int
    ) -> Array:
        hop, window = envelope.get_hop(reader.rate), envelope.get_window(reader.rate)
        first = (start // hop - CONTEXT_FRAMES) * hop
        last = (-(-stop // hop) + 1) * hop
        audio = reader.read(first, last)
        cleaned, received = audio.copy(), slice(reader.sample_count - first)
        for path in estimate:
            echo = self._echoes[path.echo.source, path.echo.target] = path.echo
            far_end, track = ChannelSubset(reader, [echo.source]), cleaned[:, echo.target]
            if echo.filter:
                predicted = _predict_echo(echo.filter, far_end, first, last)[received]
                if 2 * track[received] @ predicted > predicted @ predicted:  # it lowers the level
                    track[received] -= predicted
            if path.suppressor:
                spectra, lag = (
                    compute_stft(np.ascontiguousarray(track), window, hop),
                    path.lag * hop,
                )
                delayed = envelope.compute_spectra(far_end, first - lag, last - lag)
                gains = path.suppressor.compute_gains(abs(delayed) ** 2, abs(spectra) ** 2)
                track -= compute_inverse_stft((1 - gains) * spectra, window, hop)
        return np.asarray((audio - cleaned)[start - first : stop - first])

    @override
    def get_diagnostics(self) -> list[Diagnostic]:
        return [describe_echo(echo, self._channel_indices) for echo in self._echoes.values()]


def _fit_path(
    echo: Echo, window: AudioReader, cancelled: AudioReader, origin: int, source_power: float
) -> _Path:
    far_end, track = ChannelSubset(window, [echo.source]), ChannelSubset(cancelled, [echo.target])
    stop, suppressor = window.sample_count, None
    if lag := estimate_lag(far_end, track, 0, stop, echo.delay_seconds):
        shift = lag * envelope.get_hop(window.rate)
        delayed = envelope.compute_spectra(far_end, -shift, stop - shift)
        spectra = envelope.compute_spectra(track, 0, stop)
        suppressor = fit_suppressor(abs(delayed) ** 2, abs(spectra) ** 2)
    if echo.filter:
        echo = replace(echo, filter=_shift_filter(echo.filter, -origin))
    return _Path(echo, source_power, suppressor, lag)


def _shift_filter(filter: EchoFilter, origin: int) -> EchoFilter:
    """Return `filter` for a reader that starts at sample `origin`."""
    return filter._replace(delay_samples=filter.delay_samples + filter.drift * origin)


def _measure_residual(window: AudioReader, origin: int, path: _Path) -> float:
    """Return the mean log power of the target's frames after the linear filter."""
    echo, stop, hop = path.echo, window.sample_count, envelope.get_hop(window.rate)
    residual = window.read(0, stop)[:, echo.target]
    if echo.filter:
        far_end = ChannelSubset(window, [echo.source])
        residual = residual - _predict_echo(_shift_filter(echo.filter, origin), far_end, 0, stop)
    powers = residual[: stop - stop % hop].reshape(-1, hop).var(axis=1)
    return float(np.log(powers + 1e-6 * powers.mean() + 1e-30).mean())


def _predict_echo(filter: EchoFilter, far_end: AudioReader, start: int, stop: int) -> Array:
    first = start - len(filter.taps)
    if filter.drift or filter.delay_samples % 1:

        def get_position(samples: Array) -> Array:
            return np.asarray((first + samples) * (1 - filter.drift) - filter.delay_samples)

        blocks = resample_track(far_end, get_position, stop - first, lambda fraction: None)
        delayed = np.concatenate(list(blocks))
    else:
        delayed = far_end.read(first - int(filter.delay_samples), stop - int(filter.delay_samples))
    size = get_fast_fft_size(stop - first)
    spectrum = np.fft.rfft(delayed[:, 0], size) * np.fft.rfft(filter.taps, size)
    return np.fft.irfft(spectrum, size)[len(filter.taps) : stop - first].astype(np.float32)
