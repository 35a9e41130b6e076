"""The full-rank spatial covariance model: its algebra, source count, fit and likelihood."""

import numpy as np
import pytest
import synth
from support import RATE, make_voices

from icasep.bss.fullrank import fit, hermitian
from icasep.bss.fullrank.bands import Band
from icasep.bss.fullrank.cells import compute_excerpt_spectra
from icasep.bss.fullrank.count import count_room_components
from icasep.bss.fullrank.fit import fit_spatial_covariances
from icasep.bss.fullrank.likelihood import compute_log_likelihood
from icasep.bss.fullrank.panned import estimate_panned_activities
from icasep.bss.fullrank.priors import (
    compute_frequency_weights,
    estimate_frame_priors,
    select_informative_bins,
)
from icasep.bss.interface import Excerpts

TURN_SECONDS = 3


def make_turns(count, seed, round_count=2):
    sources = make_voices(count, round_count * count * TURN_SECONDS, seed=seed)
    return sources * (np.arange(sources.shape[1]) // (TURN_SECONDS * RATE) % count == np.c_[:count])


def make_excerpts(images, seed=0, noise=1e-3):
    mixture = images.sum(axis=0).T
    mixture = mixture + noise * np.random.default_rng(seed).standard_normal(mixture.shape)
    return Excerpts([mixture.astype(np.float32)], [0], RATE)


def slice_excerpts(excerpts, start_seconds, stop_seconds):
    return Excerpts(
        [excerpts.signals[0][:, start_seconds * RATE : stop_seconds * RATE]],
        [start_seconds * RATE],
        RATE,
    )


def estimate_source_activity(excerpts, min_count=None, panned=False):
    if panned:
        return estimate_panned_activities(excerpts, min_count or 0)[-1]
    path = count_room_components(excerpts, min_count or 0)
    return path.activities[max(path.final_count, min_count or 0)]


def match_speakers(activity, count):
    """Return, for each source, the speaker in whose turns it has the most cells."""
    turn = activity.times // TURN_SECONDS % count
    return [np.bincount(turn.astype(int), cells).argmax() for cells in activity.cell_counts]


@pytest.mark.parametrize("size", [2, 3, 6])
def test_packed_algebra_agrees_with_lapack(size):
    rng = np.random.default_rng(size)
    roots = rng.standard_normal((4, 5, size, 3 * size, 2)) @ [1, 1j]
    matrices = roots @ hermitian.conjugate_transpose(roots)
    vectors = np.ascontiguousarray(roots[..., 0].mT, np.complex64)
    inverses, scales = hermitian.invert_matrices(hermitian.pack(matrices))
    assert np.allclose(hermitian.unpack(inverses), np.linalg.inv(matrices), atol=1e-5)
    assert np.allclose(scales[:, 0], np.linalg.det(matrices).real ** (1 / size), rtol=1e-4)
    solutions = np.linalg.solve(matrices, roots[..., :1])[..., 0].mT
    assert np.allclose(hermitian.multiply_vectors(inverses, vectors), solutions, atol=1e-4)
    outers = roots[..., :1] @ hermitian.conjugate_transpose(roots[..., :1])
    assert np.allclose(
        hermitian.unpack(hermitian.compute_outer_products(vectors)), outers, atol=1e-4
    )


@pytest.mark.parametrize(("count", "channels"), [(1, 2), (2, 2), (4, 2), (3, 8), (9, 3)])
def test_each_speaker_of_a_conversation_has_one_component(count, channels):
    images = synth.simulate_room(make_turns(count, seed=count), count, channels=channels)
    activity = estimate_source_activity(make_excerpts(images))
    assert sorted(match_speakers(activity, count)) == list(range(count))
    assert activity.takes_turns


def test_a_quiet_speaker_and_one_with_a_single_turn_are_counted():
    sources = make_turns(4, seed=1, round_count=3) * np.c_[[1, 1, 0.1, 1]]
    sources[3, 4 * TURN_SECONDS * RATE :] = 0
    activity = estimate_source_activity(make_excerpts(synth.simulate_room(sources, 1, channels=2)))
    assert sorted(match_speakers(activity, 4)) == [0, 1, 2, 3]


@pytest.mark.parametrize(("requested_count", "expected_count"), [(1, 3), (3, 3), (5, 5)])
@pytest.mark.parametrize("panned", [False, True])
def test_a_requested_count_merges_no_distinct_sources(requested_count, expected_count, panned):
    sources = make_turns(3, seed=0)
    images = sources[..., None] * [[[1, 0.2]], [[1, 1]], [[0.2, 1]]]
    excerpts = make_excerpts(images if panned else synth.simulate_room(sources, 0, channels=2))
    activity = estimate_source_activity(excerpts, requested_count, panned)
    assert fit_spatial_covariances(excerpts, activity)[0].source_count == expected_count


def test_pan_positions_and_energies_are_recovered():
    angles = np.radians([10, 40, 75])
    gains = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    images = make_voices(3, 8.0)[:, :, None] * gains[:, None]
    excerpts = make_excerpts(images)
    activity = estimate_source_activity(excerpts, panned=True)
    estimated_angles = np.arctan(activity.gains[:, 1] / activity.gains[:, 0])
    assert np.allclose(np.sort(estimated_angles), angles, atol=np.radians(0.5))
    energies = (
        fit_spatial_covariances(excerpts, activity)[0]
        .select_sources(np.argsort(estimated_angles))
        .energies
    )
    assert np.allclose(10 * np.log10(energies / (images**2).mean(axis=1)), 0, atol=2)


def test_convergence_reports_the_measured_covariance_changes(monkeypatch):
    excerpts = make_excerpts(synth.simulate_room(make_turns(2, seed=3), 3))
    activity = estimate_source_activity(excerpts)
    convergence = fit_spatial_covariances(excerpts, activity)[1]
    assert convergence.converged
    assert 0 < convergence.changes[-1] < convergence.changes[0]
    monkeypatch.setattr(fit, "CONVERGENCE_TOLERANCE", convergence.changes[-1])
    assert not fit_spatial_covariances(excerpts, activity)[1].converged


@pytest.mark.parametrize("panned", [False, True])
def test_two_moved_speakers_are_not_four_concurrent_sources(panned):
    sources = np.zeros((4, 24 * RATE))
    sources[:2, : 12 * RATE], sources[2:, 12 * RATE :] = (
        make_voices(2, 12.0),
        make_voices(2, 12.0, seed=1),
    )
    excerpts = make_excerpts(
        (synth.pan_sources if panned else synth.simulate_room)(sources, 4, channels=2)
    )
    activity = estimate_source_activity(excerpts, panned=panned)
    assert activity.concurrent_source_count == 2


def test_high_frequencies_from_another_position_do_not_dominate_the_priors():
    excerpts = make_excerpts(synth.simulate_room(make_turns(2, seed=6), 6, channels=2))
    model = fit_spatial_covariances(excerpts, estimate_source_activity(excerpts, 2))[0]
    image_spectra = np.fft.rfft(
        synth.simulate_room(np.tile(make_voices(1, 2.0), (2, 1)), 6, channels=2), axis=1
    )
    is_high_frequency = np.fft.rfftfreq(2 * RATE, 1 / RATE)[:, None] > 4000
    shifted = np.fft.irfft(np.where(is_high_frequency, *image_spectra), axis=0)
    spectra = compute_excerpt_spectra(make_excerpts(shifted[None]), model.frame_seconds)[0]
    bins = select_informative_bins(len(spectra), model.frame_seconds)
    whitened = model.whitening[bins] @ spectra[bins]
    priors = estimate_frame_priors(
        Band.from_model(model, bins), whitened, model.gate, compute_frequency_weights(model, bins)
    )[0]
    assert priors.mean(axis=1).max() > 0.8


def test_an_unmodeled_speaker_has_a_low_likelihood():
    excerpts = make_excerpts(synth.simulate_room(make_turns(3, seed=5), 5, channels=2))
    first_turns = slice_excerpts(excerpts, 0, 2 * TURN_SECONDS)
    model = fit_spatial_covariances(first_turns, estimate_source_activity(first_turns))[0]

    def compute_mean_likelihoods(model):
        frames = compute_log_likelihood(model, excerpts)
        speakers = (frames.times // TURN_SECONDS % 3).astype(int)
        totals = np.bincount(speakers, frames.values * frames.weights)
        return totals / np.bincount(speakers, frames.weights)

    assert compute_mean_likelihoods(model)[2] < 0.3 * compute_mean_likelihoods(model)[:2].min()


@pytest.mark.parametrize("panned", [False, True])
@pytest.mark.parametrize(
    "kind", ["silence", "100 samples", "dual mono", "dead channel", "noise", "low level"]
)
def test_degenerate_input_gives_a_finite_model(kind, panned):
    voice = make_voices(1)[0]
    audio = {
        "silence": np.zeros((2, RATE)),
        "100 samples": make_voices(3)[:, 2000:2100],
        "dual mono": np.array([voice, voice]),
        "dead channel": np.array([voice, 0 * voice, 0.5 * voice]),
        "noise": np.random.default_rng(0).standard_normal((4, 3 * RATE)),
        "low level": 1e-6 * np.array([voice, 0.5 * voice]),
    }[kind]
    excerpts = Excerpts([audio.astype(np.float32)], [0], RATE)
    activity = estimate_source_activity(excerpts, panned=panned)
    model = fit_spatial_covariances(excerpts, activity)[0]
    assert model.source_count == 1
    arrays = model.whitening, model.covariances, model.noise, model.energies
    assert all(np.isfinite(array).all() for array in arrays)


def test_speakers_around_a_16_microphone_ring_are_counted():
    spectra = np.fft.rfft(make_voices(3, 10.0))
    frequencies_hz = np.fft.rfftfreq(10 * RATE, 1 / RATE)
    angles = 2 * np.pi * (np.c_[:3] / 3 + 0.07 - np.arange(16) / 16)
    delays = 0.08 / 343 * np.cos(angles)
    images = np.fft.irfft(
        spectra[:, None] * np.exp(2j * np.pi * frequencies_hz * delays[..., None])
    )
    assert estimate_source_activity(make_excerpts(images.mT)).source_count == 3
