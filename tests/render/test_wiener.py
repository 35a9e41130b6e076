"""The multichannel Wiener filter: level, alignment, and independence of the block size."""

from functools import cache

import numpy as np
import pytest
import synth
from scipy.signal import butter, resample_poly, sosfilt
from support import RATE, compute_error_db, make_voices

from icasep.bss.fullrank.count import count_room_components
from icasep.bss.fullrank.fit import fit_spatial_covariances
from icasep.bss.fullrank.tracks import estimate_track_activity
from icasep.bss.interface import Excerpts
from icasep.render.wiener import WienerFilter

TURN_SECONDS, OVERLAP_SECONDS = 3.0, 0.5


def fit_three_speakers(excerpts):
    return fit_spatial_covariances(excerpts, count_room_components(excerpts, 3).activities[3])[0]


@cache
def make_conversation(rate=RATE, channels=2, noise=1e-3):
    """A mixture of three speakers, their images, and a model with its sources in their order."""
    sources = make_voices(3, 6 * TURN_SECONDS, rate)
    time = np.arange(sources.shape[1]) / rate
    sources = sources * (
        (time - TURN_SECONDS * np.c_[:3]) % (3 * TURN_SECONDS) < TURN_SECONDS + OVERLAP_SECONDS
    )
    images = 0.05 * synth.simulate_room(sources, 0, rate, channels)
    mixture = images.sum(axis=0) + 0.05 * noise * np.random.default_rng(0).normal(
        size=images[0].shape
    )
    excerpts = Excerpts([mixture.T.astype(np.float32)], [0], rate)
    model = fit_three_speakers(excerpts)
    outputs = render_outputs(WienerFilter(model, rate, [0, 0, 0]), mixture)
    return mixture, images, model.select_sources((images[..., 0] @ outputs.T).argmax(axis=1))


def render_outputs(wiener, mixture, block=None):
    block = block or wiener.block_samples
    padded = np.pad(
        mixture, ((wiener.lookbehind_samples, wiener.lookahead_samples), (0, 0))
    ).astype(np.float32)
    size = wiener.lookbehind_samples + block + wiener.lookahead_samples
    return np.hstack(
        [
            wiener.apply(padded[start : start + size], start)
            for start in range(0, len(mixture), block)
        ]
    )


def compute_max_error_db(outputs, images, references=(0, 0, 0)):
    return max(map(compute_error_db, outputs, images[range(3), :, references], strict=False))


@pytest.mark.parametrize(("rate", "channels"), [(8000, 2), (16000, 3), (8000, 8), (44100, 2)])
def test_outputs_match_images_at_reference_channels(rate, channels):
    mixture, images, model = make_conversation(rate, channels)
    references = [1, 0, channels - 1]
    outputs = render_outputs(WienerFilter(model, rate, references), mixture)
    assert outputs.dtype == np.float32
    assert compute_max_error_db(outputs, images, references) < -15


def test_high_band_is_separated():
    mixture, images, model = make_conversation(44100, 2)
    outputs = render_outputs(WienerFilter(model, 44100, [0, 0, 0]), mixture)
    is_high_band = np.fft.rfftfreq(len(mixture), 1 / 44100) > 9000
    actual, expected = (
        np.fft.rfft(outputs)[:, is_high_band],
        np.fft.rfft(images[..., 0])[:, is_high_band],
    )
    assert (
        np.linalg.norm(actual - expected, axis=1) < 0.2 * np.linalg.norm(expected, axis=1)
    ).all()


def test_model_applies_at_another_rate():
    mixture, images, model = make_conversation()
    outputs = render_outputs(WienerFilter(model, 3 * RATE, [0, 0, 0]), resample_poly(mixture, 3, 1))
    assert compute_max_error_db(outputs, resample_poly(images, 3, 1, axis=1)) < -15


def test_output_of_short_blocks_is_independent_of_block_size():
    mixture, _, model = make_conversation()
    wiener = WienerFilter(model, RATE, [0, 1, 0])
    outputs = [render_outputs(wiener, mixture, block) for block in (7001, 12_000)]
    assert compute_error_db(*outputs) < -60


def test_adapted_blocks_join_without_a_discontinuity():
    mixture, _, model = make_conversation()
    wiener, block = WienerFilter(model, RATE, [0, 1, 0]), 3 * RATE + RATE // 5
    adapted, unadapted = (render_outputs(wiener, mixture, size) for size in (block, 7001))
    joins = np.arange(block, len(mixture), block)[:, None] + np.arange(-20, 20)
    assert compute_error_db(adapted[:, joins], unadapted[:, joins]) < -60
    assert -50 < compute_error_db(adapted, unadapted) < -20


def test_long_blocks_adapt_to_displaced_speakers():
    _, images, model = make_conversation()
    spectra = np.fft.rfft(images, axis=1)
    spectra[..., 1] *= np.exp(-2j * np.pi * np.fft.rfftfreq(images.shape[1]))  # 1 sample later
    images = np.fft.irfft(spectra, axis=1)
    wiener = WienerFilter(model, RATE, [0, 0, 0])
    adapted_db, unadapted_db = (
        compute_error_db(render_outputs(wiener, images.sum(axis=0), block), images[..., 0])
        for block in (wiener.block_samples, 7001)
    )
    assert adapted_db < unadapted_db - 0.5


@pytest.mark.parametrize("lead", [0.23, 0.1])
def test_short_lookahead_keeps_error_low(lead):
    mixture, images, model = make_conversation()
    one_round = slice(int((3 * TURN_SECONDS + OVERLAP_SECONDS) * RATE))
    mixture, images = mixture[one_round], images[:, one_round]
    wiener = WienerFilter(model, RATE, [0, 0, 0], max_lead=int(lead * RATE))
    assert wiener.lookahead_samples == int(lead * RATE)
    assert compute_max_error_db(render_outputs(wiener, mixture, RATE // 16), images) < -14


@pytest.mark.parametrize(
    ("destinations", "row"), [((0, 1, 2), 1), ((0, -1, 2), 3), ((0, 0, 2), 0), ((0, -1, 2, 1), 1)]
)
def test_sources_and_residual_sum_to_channel(destinations, row):
    mixture, images, model = make_conversation()
    outputs = render_outputs(
        WienerFilter(model, RATE, [1, 1, 1], destinations, residual_channels=[1]), mixture
    )
    assert compute_error_db(outputs.sum(axis=0), mixture[:, 1]) < -120
    is_routed = np.array(destinations[:3]) == destinations[1]
    assert compute_error_db(outputs[row], images[is_routed, :, 1].sum(axis=0)) < -15


def test_noise_goes_to_the_residual():
    mixture, images, model = make_conversation(noise=0.3)
    outputs = render_outputs(
        WienerFilter(model, RATE, [0, 0, 0], residual_channels=[0, 1]), mixture
    )
    assert compute_error_db(outputs[3:], (mixture - images.sum(axis=0)).T) < -6


def test_wind_goes_to_the_residual():
    mixture = make_conversation()[0]
    rng, time = np.random.default_rng(2), np.arange(len(mixture)) / RATE
    wind = sosfilt(butter(2, 60, fs=RATE, output="sos"), rng.standard_normal((2, len(mixture))))
    wind *= np.exp(np.interp(time, np.arange(19), rng.standard_normal(19)))
    noisy_mixture = mixture + (2 * mixture.std() / wind.std() * wind).T
    excerpts = Excerpts([noisy_mixture.T.astype(np.float32)], [0], RATE)
    model = fit_three_speakers(excerpts)
    outputs = render_outputs(WienerFilter(model, RATE, [0, 0, 0]), noisy_mixture)
    assert compute_error_db(outputs.sum(axis=0), mixture[:, 0]) < -10


def make_close_images(takes_turns, seed, count=3, bleed=0.2):
    is_active = np.arange(12 * RATE) // (2 * RATE) % count == np.c_[:count]
    sources = make_voices(count, 12.0, seed=seed) * (is_active | (not takes_turns))
    images = bleed * synth.simulate_room(sources, seed)
    images[range(count), :, range(count)] = sources
    return 0.1 * images


def separate_tracks(mixture):
    excerpts = Excerpts([mixture.T.astype(np.float32)], [0], RATE)
    model = fit_spatial_covariances(excerpts, estimate_track_activity(excerpts))[0]
    return model, render_outputs(WienerFilter(model, RATE, range(model.source_count)), mixture)


@pytest.mark.parametrize("gains", [(1, 0.5, 1.5), (1, 0.05, 0.2)])
@pytest.mark.parametrize("takes_turns", [False, True])
def test_bleed_is_removed_from_each_track(takes_turns, gains):
    images = make_close_images(takes_turns, seed=0) * gains
    mixture, targets = images.sum(axis=0), images[range(3), :, range(3)]
    for output, track, source in zip(separate_tracks(mixture)[1], mixture.T, targets, strict=True):
        assert compute_error_db(output, source) < compute_error_db(track, source) - 8


def test_strong_bleed_is_not_classified_as_overlap():
    assert separate_tracks(make_close_images(True, seed=1, bleed=0.6).sum(axis=0))[0].takes_turns


@pytest.mark.parametrize("takes_turns", [False, True])
def test_track_without_source_stays_silent(takes_turns):
    images = make_close_images(takes_turns, seed=2)[:2]
    mixture, targets = images.sum(axis=0), images[range(2), :, range(2)]
    outputs = separate_tracks(mixture)[1]
    assert np.square(outputs[2:]).sum() < 0.01 * np.square(mixture[:, 2]).sum()
    for output, track, source in zip(outputs, mixture.T, targets, strict=False):
        assert compute_error_db(output, source) < compute_error_db(track, source) - 8


def test_pause_is_silent():
    mixture, _, model = make_conversation()
    pause = slice(int((TURN_SECONDS + 1.5) * RATE), int((3 * TURN_SECONDS - 1) * RATE))
    outputs = render_outputs(WienerFilter(model, RATE, [0, 0, 0]), mixture)
    assert np.std(outputs[0, pause]) < 0.01 * np.std(mixture[pause, 0])


@pytest.mark.parametrize("channels", [2, 3])
def test_digital_silence_stays_silent(channels):
    mixture, _, model = make_conversation(RATE, channels)
    gapped = mixture * (np.abs(np.arange(len(mixture)) / RATE - 9) > 7)[:, None]
    outputs = render_outputs(WienerFilter(model, RATE, [0, 0, 0], residual_channels=[0]), gapped)
    assert np.isfinite(outputs).all() and not outputs[:, 3 * RATE : 15 * RATE].any()
