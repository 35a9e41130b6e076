"""The second stage for a conversation on close microphones, which wraps its Wiener filter."""

from typing import TYPE_CHECKING

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.bands import compute_channel_gains
from icasep.bss.fullrank.bleed_paths import (
    CONTEXT_SLOTS,
    FRAME_SECONDS,
    HOPS_PER_FRAME,
    PASS_FREQUENCIES_HZ,
    SLOT_FRAMES,
    refine_track_estimates,
)
from icasep.dsp.fir import get_fast_fft_size
from icasep.dsp.stft import compute_inverse_stft, compute_stft, get_hann_window
from icasep.model import SpatialCovarianceModel

if TYPE_CHECKING:
    from icasep.render.filters import Filter

# Samples per block, summed over the tracks. The context of a block is rendered twice.
MAX_BLOCK_VALUES, MIN_BLOCK_SLOTS, MAX_BLOCK_SLOTS = 4 << 20, 6, 40
MIN_NOISE_RATIO = 1e-8  # of a track's mean power; bounds the weight of digital silence


def add_bleed_canceller(inner: Filter, section: SpatialCovarianceModel, rate: int) -> Filter:
    """Wrap `inner` if the sources take turns, and each is rendered at a track of its own."""
    spatial = section.spatial
    destinations = np.array(section.destinations[: spatial.source_count])
    outputs = np.unique(destinations)
    tracks = {section.references[output] for output in outputs} - set(section.passthrough_tracks)
    if not spatial.takes_turns or outputs[0] < 0 or len(tracks) < max(len(outputs), 2):
        return inner
    return BleedCanceller(inner, section, outputs, rate)


class BleedCanceller:
    """Refines `outputs` of `inner` with `refine_track_estimates`. Stateless."""

    def __init__(
        self, inner: Filter, section: SpatialCovarianceModel, outputs: Array, rate: int
    ) -> None:
        spatial = section.spatial
        self._inner, self._outputs = inner, outputs
        self._tracks = np.array(section.references)[outputs]
        size = get_fast_fft_size(max(round(0.9 * FRAME_SECONDS * rate), 16))
        self._window, self._hop = np.sqrt(get_hann_window(size)), size // HOPS_PER_FRAME
        self._frame_seconds, self._slot = size / rate, SLOT_FRAMES * self._hop
        self._bin_count = min(round(PASS_FREQUENCIES_HZ[-1] * size / rate), size // 2 + 1)
        routing = outputs[:, None] == section.destinations[: spatial.source_count]
        self._energies = (routing @ spatial.energies)[:, self._tracks]
        bins = np.round(np.arange(self._bin_count) * spatial.frame_seconds / self._frame_seconds)
        bins = np.minimum(bins.astype(int), len(spatial.noise) - 1)
        noise = compute_channel_gains(spatial.noise[bins], spatial.whitening[bins])[:, 0]
        noise = noise[:, self._tracks] + MIN_NOISE_RATIO * self._energies.sum(axis=0)
        self._noise = noise[..., None].astype(np.float32)
        self._context = CONTEXT_SLOTS * self._slot
        self.lookbehind_samples = inner.lookbehind_samples + self._context
        self.lookahead_samples = inner.lookahead_samples + self._context
        slot_count = MAX_BLOCK_VALUES // (len(outputs) * self._slot)
        self.block_samples = min(max(slot_count, MIN_BLOCK_SLOTS), MAX_BLOCK_SLOTS) * self._slot

    def apply(self, window: Array, start: int, /) -> Array:
        """(tail + samples + lead, channels) -> (outputs, samples), from sample `start` on."""
        length = len(window) - self.lookbehind_samples - self.lookahead_samples
        context, hop = self._context, self._hop
        if length < 2 * hop:
            return self._inner.apply(window[context:-context], start)
        rendered = self._apply_inner(window, start - context)
        mixture = window[self._inner.lookbehind_samples :][: rendered.shape[1]].T
        corrections = refine_track_estimates(
            self._compute_spectra(mixture, self._tracks),
            self._compute_spectra(rendered, self._outputs),
            self._noise,
            self._energies,
            self._frame_seconds,
        )
        block = rendered[:, context:-context]
        for index in np.flatnonzero(corrections.any(axis=(0, 2))):
            spectra = np.pad(corrections[:, index], ((0, hop + 1 - self._bin_count), (0, 0)))
            correction = compute_inverse_stft(spectra, self._window, hop)[context:][:length]
            # Adjacent blocks fit different paths, and join without a discontinuity at zero.
            correction[:hop] *= self._window[:hop]
            correction[-hop:] *= self._window[hop:]
            block[self._outputs[index]] += correction
        return block

    def _apply_inner(self, window: Array, start: int) -> Array:
        """Render `window` in equal blocks of at most `block_samples` of the inner filter."""
        margin = self._inner.lookbehind_samples + self._inner.lookahead_samples
        length = len(window) - margin
        size = -(-length // -(-length // self._inner.block_samples))
        rendered = np.empty((0, length), np.float32)
        for offset in range(0, length, size):
            block = self._inner.apply(window[offset : offset + size + margin], start + offset)
            if not offset:  # concatenating the blocks would double the memory
                rendered = np.empty((len(block), length), np.float32)
            rendered[:, offset : offset + size] = block
        return rendered

    def _compute_spectra(self, signals: Array, rows: Array) -> Array:
        """Return (bins, rows, frames), padded to whole slots."""
        padding = -signals.shape[1] % self._slot + self._hop
        spectra = [
            compute_stft(np.pad(signals[row], (0, padding)), self._window, self._hop)
            for row in rows
        ]
        return np.stack([each[: self._bin_count] for each in spectra], axis=1)
