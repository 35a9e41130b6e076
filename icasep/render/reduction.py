"""`--reduction` and `--noise-reduction`: mix the input or its room tone back into the outputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.model import DemixingModel, SeparationModel
from icasep.preprocess.level import compute_mean_square
from icasep.preprocess.reader import ArrayReader, AudioReader
from icasep.render.filters import Filter, OutputSpec, build_room_tone_filter, render_range

MEASURED_SECONDS = 10  # of room tone, which is steady


class ReductionMixer:
    """Limits the attenuation in the outputs of `section`. Stateless, so threads may share one."""

    def __init__(self, section: SeparationModel, recording: AudioReader, spec: OutputSpec) -> None:
        self._section, self._recording, self._spec = section, recording, spec
        references = spec.get_reference_channels(section)
        outputs = _get_denoised_outputs(section) if spec.adds_room_tone else []
        channels = sorted({references[output] for output in outputs})
        residual_rows = {
            channel: row
            for row, channel in enumerate(
                spec.get_residual_channels(section.channel_count), len(references)
            )
        }
        # (rows, `channels`). What a source gains, the residual of its channel loses.
        self._routing = np.zeros((len(references) + len(residual_rows), len(channels)), np.float32)
        for output in outputs:
            column = channels.index(references[output])
            self._routing[output, column] = 1
            if residual_rows:
                self._routing[residual_rows[references[output]], column] -= 1
        self._room_tone = None
        if channels:
            self._room_tone = build_room_tone_filter(
                section, recording.rate, recording.sample_count, spec, channels
            )

    def apply(self, wet: Array, start: int) -> Array:
        """Return a limited copy of the separated (outputs, samples) block at sample `start`."""
        stop = start + wet.shape[1]
        if self._spec.dry_gain:
            block = mix_dry_signal(
                wet, self._recording.read(start, stop), self._section, self._spec
            )
        else:
            block = wet.copy()
        if self._room_tone:
            block += self.render_room_tone(start, stop)
        return block

    def render_room_tone(self, start: int, stop: int) -> Array:
        """Return the (outputs, samples) that `noise_reduction_db` adds."""
        if not self._room_tone:
            return np.zeros((len(self._routing), stop - start), np.float32)
        tones = _render_blocks(self._room_tone, self._recording, start, stop)
        return np.asarray(self._routing @ tones)


def _get_denoised_outputs(section: SeparationModel) -> list[int]:
    """An output that is unfiltered, has no source or takes the residual lacks no noise."""
    if isinstance(section, DemixingModel):
        outputs = set(np.flatnonzero(section.unmixing.any(axis=(0, 2))).tolist())
    else:
        source_count = section.spatial.source_count
        outputs = set(section.destinations[:source_count]) - {-1}
        outputs -= set(section.destinations[source_count:])
    return sorted(outputs - {*section.bypassed_outputs, *section.passthrough_tracks})


def mix_dry_signal(wet: Array, dry: Array, section: SeparationModel, spec: OutputSpec) -> Array:
    """Blend (outputs, samples) `wet` with the (samples, channels) input `dry`."""
    references = spec.get_reference_channels(section)
    target = dry[:, references + spec.get_residual_channels(section.channel_count)].T
    # What is added to the sources is subtracted from the residual, which preserves their sum.
    target[len(references) :] *= 1 - len(references)
    return np.asarray(wet + spec.dry_gain * (target - wet))


def measure_room_tone_ratios(
    section: SeparationModel, spec: OutputSpec, inputs: Excerpts, outputs: Excerpts
) -> Array | float:
    """Return the power of each output's room tone, relative to that of its separated `outputs`."""
    if not spec.adds_room_tone:
        return 0.0
    recording = ArrayReader(
        inputs.subsample_signals(MEASURED_SECONDS * inputs.rate).concatenate_signals().T,
        inputs.rate,
    )
    spec = replace(spec, residual=False, block_samples=None, max_lookahead_samples=None)
    tone = ReductionMixer(section, recording, spec).render_room_tone(0, recording.sample_count)
    separated = compute_mean_square(outputs.concatenate_signals())
    return np.asarray(compute_mean_square(tone) / (separated + 1e-30))


def measure_removed_noise_power(section: SeparationModel, inputs: Excerpts) -> float:
    """Return the mean square, summed over channels, of the noise that room tone can restore."""
    recording = ArrayReader(inputs.concatenate_signals().T, inputs.rate)
    spec, channels = OutputSpec(noise_reduction_db=0), list(range(section.channel_count))
    tone = build_room_tone_filter(section, inputs.rate, recording.sample_count, spec, channels)
    return float(compute_mean_square(_render_blocks(tone, recording, 0, inputs.sample_count)).sum())


def _render_blocks(tone: Filter, recording: AudioReader, start: int, stop: int) -> Array:
    size = tone.block_samples
    starts = range(start, stop, size)
    return np.hstack(
        [render_range(tone, recording, each, min(each + size, stop)) for each in starts]
    )


def report_reduced_improvement(
    report: dict[str, Any],
    input_sdr_db: Array,
    output_sdr_db: Array,
    section: SeparationModel,
    spec: OutputSpec,
    room_tone_ratios: Array | float = 0.0,
) -> None:
    """Lower each `improvement_db` to what remains after `ReductionMixer`.

    The estimates are (outputs, channels) and (outputs,). With dry gain g, the error of an output is
    (1 - g) e + g n, for the filter's error e and the other sound n. A least-squares filter has
    E[e n] = E[e e], so the error power is (1 - g^2) E[e e] + g^2 E[n n]. The room tone adds to it.
    """
    dry_power = spec.dry_gain**2
    references = spec.get_reference_channels(section)
    tone_ratios = np.broadcast_to(room_tone_ratios, len(references))
    for source, input_db, output_db, channel, tone_ratio in zip(
        report["sources"], input_sdr_db, output_sdr_db, references, tone_ratios, strict=False
    ):
        if (
            spec.limits_reduction
            and source["improvement_db"] is not None
            and not source["unchanged"]
        ):
            error_power = (1 - dry_power) * 10 ** (-output_db / 10) + tone_ratio
            error_power += dry_power * 10 ** (-input_db[channel] / 10)
            improvement_db = round(float(-10 * np.log10(error_power) - input_db.max()), 1)
            source["improvement_db"] = min(source["improvement_db"], improvement_db)
