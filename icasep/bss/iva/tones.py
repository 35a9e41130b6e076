"""Separate stationary tones, which have no distinguishing envelope, by harmonic series."""

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Convergence, Excerpts, Fit
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.reference_channel import select_reference_channels
from icasep.dsp.spatial import Spectra, compute_power
from icasep.dsp.stft import get_frame_size

WINDOW_SECONDS, LINE_HALF_WIDTH_BINS = 0.5, 3
MIN_LINE_POWER, MAX_RESIDUAL_POWER = 1e-3, 0.05  # fractions of the total power
MAX_LINE_COUNT = 64
MIN_SUSTAINED_POWER = 0.5  # of a line's mean power, in 90% of the frames


def fit_tones(excerpts: Excerpts) -> Fit | None:
    """Return binary frequency masks, or None unless the input is two or more harmonic series."""
    size = get_frame_size(
        excerpts.rate, min(WINDOW_SECONDS, excerpts.sample_count / excerpts.rate / 8)
    )
    spectra = Spectra.from_signal(excerpts.concatenate_signals(), size)
    power = compute_power(spectra.x).sum(axis=1)
    lines = _find_spectral_lines(power.mean(axis=1))
    if (
        not lines
        or (estimate_noise_floor(power[lines]) < MIN_SUSTAINED_POWER * power[lines].mean(1)).any()
    ):
        return None
    source_indices = _group_harmonics(lines)
    if not 1 < (source_count := max(source_indices) + 1) <= excerpts.channel_count:
        return None
    nearest = np.abs(np.arange(len(power))[:, None] - lines).argmin(axis=1)
    mask = np.array(source_indices)[nearest, None] == np.arange(source_count)
    references = select_reference_channels(mask.T @ np.einsum("fcc->fc", spectra.covariance).real)
    cross_spectra = spectra.covariance[:, :, references]
    mixing = cross_spectra / cross_spectra[:, None, references, range(source_count)]
    unmixing = mask[..., None] * np.eye(excerpts.channel_count, dtype=np.complex64)[references]
    return Fit(unmixing, Convergence(True, ()), mixing)


def _find_spectral_lines(spectrum: Array) -> list[int]:
    """Return the ascending peak bins of a power `spectrum`, if they hold nearly all its power."""
    residual, lines = spectrum / spectrum.sum(), list[int]()
    while residual.max() > MIN_LINE_POWER and len(lines) < MAX_LINE_COUNT:
        lines.append(int(residual.argmax()))
        residual[
            max(lines[-1] - LINE_HALF_WIDTH_BINS, 0) : lines[-1] + LINE_HALF_WIDTH_BINS + 1
        ] = 0
    return sorted(lines) if residual.sum() < MAX_RESIDUAL_POWER else []


def _group_harmonics(lines: list[int]) -> list[int]:
    """Return, for each line, the index of the lowest fundamental that it is a multiple of."""
    fundamentals, source_indices = list[int](), []
    for line in lines:
        multiples = [
            (round(line / max(fundamental, 1)), fundamental) for fundamental in fundamentals
        ]
        matches = [
            abs(line - multiple * fundamental) <= (multiple + 1) / 2
            for multiple, fundamental in multiples
        ]
        source_indices.append(matches.index(True) if any(matches) else len(fundamentals))
        if not any(matches):
            fundamentals.append(line)
    return source_indices
