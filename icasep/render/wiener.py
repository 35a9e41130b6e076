"""The multichannel Wiener filter of a spatial covariance model, applied to a window of audio.

It is stateless: source variances are estimated within each window, on a frame grid that is fixed
to the recording. Windows may therefore be rendered in any order, and in parallel. Long blocks adapt
the covariances to their own audio, so the output depends slightly on the block size.
"""

from collections.abc import Sequence

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.bands import Band, get_band_layout
from icasep.bss.fullrank.cells import HOPS_PER_FRAME, get_hop_size, get_window
from icasep.bss.fullrank.model import SpatialModel
from icasep.bss.fullrank.priors import (
    compute_frequency_weights,
    estimate_frame_priors,
    select_informative_bins,
)
from icasep.bss.fullrank.wind import normalize_gusts
from icasep.dsp.stft import compute_inverse_stft, compute_stft
from icasep.render.expander import Expander
from icasep.render.wiener_bands import (
    BandFilter,
    BlockRequest,
    MaskFilter,
    whiten_bins,
)

# Hops per frame. When speakers take turns, 2 is within 0.2 dB of 4, at half the cost.
TURN_TAKING_OVERLAP = 2
# The fit's gate would mute a loud word that dominates few cells. The expander mutes what this adds.
TURN_TAKING_GATE_SCALE = 0.25
# In frame lengths, in each direction. More distant audio barely affects priors, or variances.
PRIOR_CONTEXT, VARIANCE_CONTEXT = 3, 1.5
# A block's frames times their values, so that memory grows with neither the channels nor the rate.
MAX_BLOCK_VALUES, MIN_BLOCK_FRAMES, MAX_BLOCK_FRAMES = 8 << 20, 16, 64
# Higher frequencies hold too little power to justify the full filter's cost, and are masked.
MIN_MASK_FREQUENCY_HZ = 8000


class WienerFilter:
    """Renders each output's image at its reference channel, followed by the residual's channels.

    A channel's residual is that channel minus the images of all outputs. `destinations` has the
    output of each source, or -1. A further entry names an output that takes the residual of its
    reference channel. `max_lead` limits the look-ahead, in samples.
    """

    def __init__(
        self,
        model: SpatialModel,
        rate: int,
        references: Sequence[int],
        destinations: Sequence[int] | None = None,
        residual_channels: Sequence[int] = (),
        max_lead: int | None = None,
    ) -> None:
        self._model, self._rate, self._references = model, rate, np.array(references)
        self._window = get_window(get_hop_size(model.frame_seconds, rate))
        self._overlap = TURN_TAKING_OVERLAP if model.takes_turns else HOPS_PER_FRAME
        self._hop = len(self._window) // self._overlap
        destinations = destinations or range(model.source_count)
        self._destinations = np.array(destinations[: model.source_count])
        self._row_count = len(references) + len(residual_channels)
        # By channel, the row that receives its residual.
        self._residual_rows = {
            channel: row for row, channel in enumerate(residual_channels, len(references))
        } | {references[output]: output for output in destinations[model.source_count :]}
        self.lookbehind_samples = (1 + PRIOR_CONTEXT) * len(self._window)
        self.lookahead_samples = (
            self.lookbehind_samples if max_lead is None else min(self.lookbehind_samples, max_lead)
        )
        frame_values = len(self._window) * (model.channel_count + self._row_count)
        frame_count = min(max(MAX_BLOCK_VALUES // frame_values, MIN_BLOCK_FRAMES), MAX_BLOCK_FRAMES)
        self.block_samples = frame_count * self._hop
        bin_count = min(len(model.whitening), len(self._window) // 2 + 1)
        self._prior_bins = select_informative_bins(bin_count, model.frame_seconds)
        self._prior_band = Band.from_model(model, self._prior_bins, 1, model.takes_turns)
        self._frequency_weights = compute_frequency_weights(model, self._prior_bins)
        self._band_filters = _build_band_filters(model, bin_count)
        self._expander = None
        if model.takes_turns:  # in dense overlap, a source far below the others is not silent
            self._expander = Expander(model, rate, self._references, self._destinations)

    def apply(self, audio: Array, start: int) -> Array:
        """(tail + samples + lead, channels) -> (outputs + residuals, samples), from `start` on."""
        hop, length = self._hop, len(audio) - self.lookbehind_samples - self.lookahead_samples
        grid_offset = (self.lookbehind_samples - start) % hop
        context = self.lookbehind_samples - grid_offset
        margin = int(VARIANCE_CONTEXT * self._overlap)
        frames = slice(
            context // hop - self._overlap + 1 - margin, (context + length - 1) // hop + 1 + margin
        )
        signals = np.ascontiguousarray(audio[grid_offset:].T, np.float32)
        if (padding := (frames.stop + self._overlap - 1) * hop - signals.shape[1]) > 0:
            signals = np.pad(signals, ((0, 0), (0, padding)))
        block = slice(context - frames.start * hop, context - frames.start * hop + length)
        sounding, images = self._render_images(signals, start - context, frames)
        signals = signals[:, frames.start * hop :][:, : images.shape[1]]
        outputs = np.zeros((self._row_count, length), np.float32)
        if self._expander:
            self._expander.apply(images[: len(sounding)], sounding, signals, start - block.start)
        outputs[sounding] = images[: len(sounding), block]
        remote_images = iter(images[len(sounding) :, block])
        for channel, row in self._residual_rows.items():
            residual = signals[channel, block].copy()
            for output in sounding[is_local := self._references[sounding] == channel]:
                residual -= outputs[output]
            if not is_local.all():
                residual -= next(remote_images)
            outputs[row] += residual
        return outputs

    def _render_images(self, signals: Array, start: int, frames: slice) -> tuple[Array, Array]:
        """Return the outputs that sound in `frames`, and the (rows, samples) of `_build_request`.

        `signals` is (channels, samples) from sample `start` on.
        """
        model, hop = self._model, self._hop
        spectra = compute_stft(signals, self._window, hop)
        wind_gains = normalize_gusts(spectra, model.wind, model.frame_seconds)
        centers = start + len(self._window) // 2 + hop * np.arange(spectra.shape[2])
        priors, gates = estimate_frame_priors(
            self._prior_band,
            whiten_bins(model, spectra, self._prior_bins),
            model.gate * (TURN_TAKING_GATE_SCALE if model.takes_turns else 1),
            self._frequency_weights,
            model.schedule.get_enabled(centers / self._rate) if model.schedule else None,
        )
        sounding, request = self._build_request(priors[:, frames], gates[:, frames])
        images = np.empty(
            (len(request.channels), frames.stop - frames.start, len(spectra)), np.complex64
        )
        if len(sounding):
            for band_filter in self._band_filters:
                band_filter.apply(spectra[..., frames], request, images)
        images[..., : len(wind_gains)] *= wind_gains[:, 0, frames].T
        return sounding, compute_inverse_stft(images.transpose(2, 0, 1), self._window, hop)

    def _build_request(self, priors: Array, gates: Array) -> tuple[Array, BlockRequest]:
        """Return the outputs that sound, and a request with a row for each.

        Then comes a row for each residual channel that is not the reference of all of them. It sums
        the images of the others at that channel.
        """
        sources = np.flatnonzero(gates.any(axis=1))
        destinations = self._destinations[sources]
        sounding = np.array(sorted(set(destinations.tolist()) - {-1}), int)
        channels = self._references[sounding].tolist()
        routing = [destinations == output for output in sounding]
        for channel in self._residual_rows:
            is_remote = (destinations >= 0) & (self._references[destinations] != channel)
            if is_remote.any():
                channels.append(channel)
                routing.append(is_remote)
        shared_count = int(VARIANCE_CONTEXT * self._overlap) + self._overlap
        return sounding, BlockRequest(
            sources,
            priors[sources],
            gates[sources],
            np.array(channels, int),
            np.array(routing, np.float32),
            slice(shared_count, gates.shape[1] - shared_count),
        )


def _build_band_filters(model: SpatialModel, bin_count: int) -> list[BandFilter | MaskFilter]:
    layout = [
        (bins, group_size)
        for bins, group_size in get_band_layout(bin_count)
        if bins.start < MIN_MASK_FREQUENCY_HZ * model.frame_seconds
    ]
    band_filters = [BandFilter(model, bins, group_size) for bins, group_size in layout]
    return [*band_filters, MaskFilter(model, layout[-1][0].stop, bin_count)]
