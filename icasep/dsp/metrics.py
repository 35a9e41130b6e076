"""Scale-invariant SDR and SIR (SI-SDR; Le Roux and others 2019), accumulated block by block."""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.dsp.assignment import solve_assignment

MIN_ENERGY_RATIO = 1e-15  # the resolution of float64


@dataclass(frozen=True)
class SourceScore:
    """Ratios in dB. Improvements are relative to the best mixture channel for this source."""

    reference: str
    output: str | None = None  # None if there were too few outputs
    channel: int | None = None  # the reference's channel with the highest SDR, counted from 1
    sdr: float | None = None
    sir: float | None = None
    sdr_improvement: float | None = None
    sir_improvement: float | None = None


class InnerProducts:
    """Accumulates the inner products of multichannel references and single-channel signals."""

    def __init__(self, channel_count: int, reference_count: int, signal_count: int) -> None:
        self._gram = np.zeros((channel_count, reference_count, reference_count + signal_count))
        self._energies = np.zeros(signal_count)
        self._sums = np.zeros((channel_count, reference_count + signal_count))
        self._sample_count = 0

    def add_block(self, references: Array, signals: Array) -> None:
        """Accumulate one block: (channels, references, samples) and (signals, samples)."""
        targets, others = references.astype(np.float64), signals.astype(np.float64)
        count = targets.shape[1]
        self._gram[..., :count] += targets @ targets.mT
        self._gram[..., count:] += targets @ others.T
        self._sums[:, :count] += targets.sum(axis=2)
        self._sums[:, count:] += others.sum(axis=1)
        self._energies += np.vecdot(others, others)
        self._sample_count += others.shape[1]

    def _center_products(self) -> tuple[Array, Array, Array]:
        count, means = self._gram.shape[1], self._sums / max(self._sample_count, 1)
        gram = self._gram - self._sums[:, :count, None] * means[:, None]
        energies = self._energies - (self._sums * means)[0, count:]
        return gram[..., :count], gram[..., count:], energies

    def find_silent_references(self) -> Array:
        """Return the indices of the references that are constant."""
        energy = np.einsum("crr->r", self._center_products()[0])
        with_offset = np.einsum("crr->r", self._gram[..., : len(energy)])
        return np.flatnonzero(energy <= 1e-12 * with_offset)

    def compute_ratios(self) -> tuple[Array, Array, Array]:
        """Return (references, signals) SDR and SIR in dB at the best channel, and its index."""
        gram, cross, energies = self._center_products()
        # Normalizing keeps a quiet reference above the pseudoinverse's rank tolerance.
        norms = np.sqrt(np.maximum(np.einsum("crr->cr", gram), 1e-300))[..., None]
        gram, cross = gram / norms / norms.mT, cross / norms
        target_energy = cross**2
        projected_energy = (cross * (np.linalg.pinv(gram, hermitian=True) @ cross)).sum(axis=1)
        sdr, sir = (
            _compute_ratio_db(target_energy, energies),
            _compute_ratio_db(target_energy, projected_energy[:, None]),
        )
        best_channels = sdr.argmax(axis=0)
        return (
            sdr.max(axis=0),
            np.take_along_axis(sir, best_channels[None], axis=0)[0],
            best_channels,
        )


def _compute_ratio_db(target_energy: Array, total: Array) -> Array:
    fraction = np.clip(
        target_energy / np.maximum(total, 1e-300), MIN_ENERGY_RATIO, 1 - MIN_ENERGY_RATIO
    )
    return np.asarray(10 * np.log10(fraction / (1 - fraction)))


def compute_matched_scores(
    products: InnerProducts, references: list[str], outputs: list[str]
) -> list[SourceScore]:
    """Match outputs to references by SDR. `products` has the outputs, then any mixture channels."""
    sdr, sir, channels = products.compute_ratios()
    count = len(outputs)
    if len(references) <= count:
        matches = dict(enumerate(solve_assignment(sdr[:, :count]).tolist()))
    else:
        matches = {
            row: column for column, row in enumerate(solve_assignment(sdr[:, :count].T).tolist())
        }
    scores = []
    for row, name in enumerate(references):
        if (column := matches.get(row)) is None:
            scores.append(SourceScore(name))
            continue
        ratios_db = [float(ratio[row, column]) for ratio in (sdr, sir)]
        improvements = [
            float(ratio[row, column] - ratio[row, count:].max())
            for ratio in (sdr, sir)
            if ratio.shape[1] > count
        ]
        channel = int(channels[row, column]) + 1
        scores.append(SourceScore(name, outputs[column], channel, *ratios_db, *improvements))
    return scores
