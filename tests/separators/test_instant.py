"""Instantaneous mixtures through the API: quality, the output contract and the count."""

import numpy as np
import pytest
import synth
from scipy.signal import butter, lfilter, sawtooth, sosfilt, square
from support import (
    RATE,
    compute_error_db,
    compute_sdr,
    get_diagnostic_codes,
    get_diagnostic_values,
    make_panned_scene,
    make_voices,
)

import icasep
from icasep import Settings
from icasep.bss.ica.refine import refine_unmixing
from icasep.bss.interface import Excerpts


def mix_panned(sources, seed=0, channels=None):
    return synth.mix_images(synth.pan_sources(np.array(sources), seed, channels))


def make_gaussian_noise(seed, seconds=4):
    return np.random.default_rng(seed).standard_normal(int(seconds * RATE))


@pytest.mark.parametrize("count", [2, 4, 8])
def test_voices_are_separated(count):
    mix, images = make_panned_scene(count)
    result = icasep.separate(mix, RATE)
    assert result.sources.shape == (len(mix), count)
    assert compute_sdr(result.sources, images).min() > 55
    assert (result.report["mixing"], result.report["verdict"]) == ("instant", "good")


def test_infomax_separates_and_refinement_improves_it():
    mix, images = make_panned_scene(3)
    unrefined = icasep.separate(mix, RATE, Settings(refine=False))
    refined = icasep.separate(mix, RATE)
    assert not unrefined.report["refined"]
    assert (
        30
        < compute_sdr(unrefined.sources, images).mean()
        < compute_sdr(refined.sources, images).mean() - 15
    )


@pytest.mark.parametrize("seed", range(3))
def test_outputs_have_the_level_polarity_and_order_of_their_loudest_channels(seed):
    mix, images = make_panned_scene(3, seed=seed)
    result = icasep.separate(mix, RATE)
    energies = (images**2).sum(axis=1)
    order = np.lexsort((-energies.sum(axis=1), energies.argmax(axis=1)))
    for output, source in enumerate(order):
        reference = energies[source].argmax()
        assert result.report["sources"][output]["channel"] == reference + 1
        assert compute_error_db(result.sources[:, output], images[source, :, reference]) < -50
        gains = images[source].T @ images[source, :, reference] / energies[source, reference]
        assert result.report["sources"][output]["gains"] == pytest.approx(gains, abs=0.01)


@pytest.mark.parametrize("settings", [Settings(reference=2), Settings(reference=2, sources=1)])
def test_sources_and_residual_sum_to_the_reference(settings):
    mix, _ = make_panned_scene(3)
    result = icasep.separate(mix, RATE, settings)
    residual = result.residual[:, 0] if settings.sources else 0
    assert compute_error_db(result.sources.sum(axis=1) + residual, mix[:, 1]) < -100


def test_separation_is_deterministic():
    mix, _ = make_panned_scene(3)
    first, second = (icasep.separate(mix, RATE) for _ in range(2))
    assert np.array_equal(first.sources, second.sources)
    assert first.report == second.report


@pytest.mark.parametrize("rule", ["stability", "kurtosis"])
def test_sub_gaussian_sources_switch_without_oscillation(rule):
    mix, images = mix_panned(
        [*make_voices(2, 6), synth.make_hum(6), synth.make_uniform_noise(0, 6)]
    )
    result = icasep.separate(mix, RATE, Settings(switch=rule))
    by_kurtosis = sorted(result.report["sources"], key=lambda source: source["kurtosis"])
    assert [source["decision"] for source in by_kurtosis] == ["sub", "sub", "super", "super"]
    assert [source["kurtosis"] for source in by_kurtosis[:2]] == pytest.approx(
        [-1.5, -1.2], abs=0.03
    )
    for source in by_kurtosis[:2]:
        last = source["switches"][-1]
        assert (last["from"], last["to"]) == ("super", "sub")
        assert 0 < last["time"] < 6
        assert last["criterion" if rule == "stability" else "kurtosis"] < 0
    assert max(source["switch_count"] for source in by_kurtosis) <= 3
    assert compute_sdr(result.sources, images).min() > 45


def test_disagreement_of_the_switching_rules_is_reported():
    rng = np.random.default_rng(0)
    bimodal = rng.choice([-1.0, 1.0], 4 * RATE) * np.where(rng.random(4 * RATE) < 0.001, 9, 1)
    mix, images = mix_panned([synth.standardize(bimodal), make_voices(1)[0]])
    result = icasep.separate(mix, RATE)
    (outlier,) = (source for source in result.report["sources"] if source["rules_disagree"])
    assert outlier["kurtosis"] > 0 > outlier["criterion"]
    assert outlier["decision"] == "sub"
    assert compute_sdr(result.sources, images).min() > 30


def test_a_gaussian_source_is_reported_as_near_gaussian():
    report = icasep.separate(
        mix_panned([make_voices(1)[0], make_gaussian_noise(0)])[0], RATE
    ).report
    assert sorted(source["near_gaussian"] for source in report["sources"]) == [False, True]
    assert report["verdict"] == "good"


def test_bounded_support_separates_uniform_noise_beyond_the_variance_limit():
    mix, images = mix_panned([synth.make_uniform_noise(seed, 8) for seed in range(3)])
    assert compute_sdr(icasep.separate(mix, RATE).sources, images).min() > 60


@pytest.mark.parametrize("seed", range(3))
def test_refinement_does_not_degrade_white_laplace_sources(seed):
    mix, images = mix_panned(np.random.default_rng(seed).laplace(size=(3, 4 * RATE)), seed)
    result = icasep.separate(mix, RATE)
    assert compute_sdr(result.sources, images).min() > 33
    assert result.report["verdict"] == "good"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("poles", [(0.9, -0.5), (0.95, 0.6, -0.3), (0.5, 0.2)])
def test_coloured_gaussian_sources_are_separated(poles, seed):
    noises = [
        lfilter([1], [1, -pole], make_gaussian_noise(10 * seed + k, 8))
        for k, pole in enumerate(poles)
    ]
    mix, images = mix_panned(list(map(synth.standardize, noises)), seed)
    result = icasep.separate(mix, RATE)
    assert compute_sdr(result.sources, images).min() > 27
    assert result.report["verdict"] == "good"


def test_refinement_escapes_the_saddle_point_of_an_equal_mixture():
    time = np.arange(6 * RATE) / RATE
    notes = [
        sawtooth(2 * np.pi * frequency_hz * (time + 0.002 * np.sin(5 * time)))
        for frequency_hz in (131, 207)
    ]
    sources = np.array(list(map(synth.standardize, notes)), np.float32)
    unmixing, _ = refine_unmixing(
        Excerpts([sources], [0], RATE), np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    )
    gains = np.sort(np.abs(unmixing), axis=1)
    assert (gains[:, 0] / gains[:, 1]).max() < 0.01


def test_sine_square_and_sawtooth_are_an_instantaneous_mixture():
    phase = 2 * np.pi * np.arange(4 * RATE) / RATE
    waves = [np.sin(200 * phase), square(310 * phase), sawtooth(130 * phase)]
    mix, images = mix_panned(list(map(synth.standardize, waves)))
    result = icasep.separate(mix, RATE)
    assert result.report["mixing"] == "instant"
    assert compute_sdr(result.sources, images).min() > 25


class TestCount:
    @pytest.mark.parametrize("floor_db", [-25, -45, -70])
    @pytest.mark.parametrize("count", [1, 3])
    def test_sensor_noise_goes_to_the_residual(self, count, floor_db):
        mix, _ = make_panned_scene(count, channels=count + 2)
        noise = np.random.default_rng(0).standard_normal(mix.shape) * mix.std()
        noise *= 10 ** (floor_db / 20) * np.linspace(0.7, 1.4, count + 2)
        result = icasep.separate(mix + noise, RATE)
        assert result.sources.shape[1] == count
        assert 0.3 < result.residual.std() / noise.std() < 1

    def test_spare_channels_with_no_noise_leave_no_residual(self):
        result = icasep.separate(make_panned_scene(2, channels=4)[0], RATE)
        assert result.sources.shape[1] == 2
        assert result.residual is None

    @pytest.mark.parametrize("kind", ["voice", "hum", "noise"])
    def test_a_quiet_source_is_kept(self, kind):
        quiet = {
            "voice": make_voices(3)[2],
            "hum": synth.make_hum(4),
            "noise": make_gaussian_noise(0),
        }[kind]
        mix, images = mix_panned([*make_voices(3)[:2], 0.01 * quiet], channels=4)
        result = icasep.separate(np.round(mix * 32768) / 32768, RATE)
        assert result.sources.shape[1] == 3
        assert compute_sdr(result.sources, images)[2] > 20

    def test_a_speaker_who_starts_at_the_end_is_kept(self):
        steady = np.tile(make_voices(2, 8, 8000), 150)
        late = np.zeros(steady.shape[1])
        late[-4 * 8000 :] = 0.3 * synth.make_voice(7, 4, 8000)
        mix, images = mix_panned([*steady, late])
        result = icasep.separate(mix.astype(np.float32), 8000)
        tail = slice(-4 * 8000, None)
        assert compute_sdr(result.sources[tail], images[:, tail]).min() > 45

    def test_a_fixed_filter_rejects_more_sources_than_channels(self):
        with pytest.raises(icasep.InputError, match="3 sources need as many channels"):
            icasep.separate(make_panned_scene(2)[0], RATE, Settings(sources=3, filter="fixed"))


class TestInputFaults:
    """No fault degrades the separation."""

    @pytest.mark.parametrize("gain_db", [15, -125, -250])
    def test_any_level(self, gain_db):
        mix, images = make_panned_scene()
        result = icasep.separate(mix * 10 ** (gain_db / 20), RATE)
        assert compute_sdr(result.sources, images).min() > 55
        assert result.report["warnings"] == []

    def test_a_dc_offset(self):
        mix, _ = make_panned_scene()
        result = icasep.separate(mix + np.array([0.2, -0.1]), RATE)
        assert compute_error_db(result.sources, icasep.separate(mix, RATE).sources) < -35
        assert get_diagnostic_codes(result.report, "warning")[0] == "dc_offset_removed"

    def test_a_click(self):
        mix, images = make_panned_scene()
        mix = mix.copy()
        mix[RATE, 0] = 70
        result = icasep.separate(mix, RATE)
        assert (
            compute_sdr(np.delete(result.sources, RATE, 0), np.delete(images, RATE, 1)).min() > 55
        )
        assert result.report["verdict"] == "good"

    def test_minutes_of_digital_silence(self):
        mix, images = make_panned_scene()
        silence = np.zeros((120 * RATE, 2))
        result = icasep.separate(np.vstack([silence, mix, silence]), RATE)
        assert compute_sdr(result.sources[len(silence) : -len(silence)], images).min() > 55
        assert not result.sources[: len(silence)].any()

    def test_low_passed_audio(self):
        low = sosfilt(butter(12, 1200, fs=48000, output="sos"), make_voices(2, 4, 48000))
        mix, images = mix_panned(low)
        result = icasep.separate(np.round(mix * 32768) / 32768, 48000)
        assert compute_sdr(result.sources, images).min() > 50

    def test_clipping_is_reported(self):
        report = icasep.separate(np.clip(3 * make_panned_scene()[0], -1, 1), RATE).report
        assert "input_clipped" in get_diagnostic_codes(report)

    def test_attenuated_clipping_is_reported(self):
        report = icasep.separate(np.clip(3 * make_panned_scene()[0], -1, 1) / 2, RATE).report
        assert "input_clipped" in get_diagnostic_codes(report)

    def test_a_dead_channel_cannot_be_the_reference(self):
        mix = np.pad(make_panned_scene()[0], ((0, 0), (1, 0)))
        with pytest.raises(icasep.InputError, match="--reference 1 is a dead channel"):
            icasep.separate(mix, RATE, Settings(reference=1))

    @pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
    def test_nonfinite_samples(self, value):
        mix, images = make_panned_scene()
        mix = mix.copy()
        mix[3 * RATE // 2, 1] = value
        result = icasep.separate(mix, RATE)
        assert np.isfinite(result.sources).all()
        assert get_diagnostic_values(result.report, "nonfinite_samples") == {
            "sample_count": 1,
            "channel": 2,
            "seconds": 1.5,
        }
        assert compute_sdr(result.sources[:RATE], images[:, :RATE]).min() > 55

    @pytest.mark.parametrize(
        ("weights", "code", "values"),
        [
            ((0, 0), "channel_dead", {}),
            ((0, 1), "channel_duplicate", {"original": 2}),
            ((0.4, -0.3), "channel_dependent", {}),
        ],
    )
    def test_a_redundant_channel_is_reported(self, weights, code, values):
        mix, images = make_panned_scene()
        mix = np.round(mix * 32768)
        result = icasep.separate(np.column_stack([mix, np.round(mix @ weights)]) / 32768, RATE)
        assert get_diagnostic_values(result.report, code) == {"channel": 3, **values}
        assert result.sources.shape[1] == 2
        assert compute_sdr(result.sources, images).min() > 55

    def test_channels_are_selected_explicitly(self):
        mix, images = make_panned_scene()
        wide = np.column_stack(
            [make_gaussian_noise(0), mix[:, 0], np.full(len(mix), np.nan), mix[:, 1]]
        )
        result = icasep.separate(wide, RATE, Settings(channels=(2, 4)))
        assert compute_sdr(result.sources, images).min() > 55
        assert {source["channel"] for source in result.report["sources"]} <= {2, 4}

    def test_sixty_four_channels(self):
        mix, images = make_panned_scene(4, 2, channels=64)
        result = icasep.separate(np.round(mix * 32768) / 32768, RATE)
        assert result.sources.shape[1] == 4
        assert compute_sdr(result.sources, images[..., :1]).min() > 50


class TestVerdict:
    @pytest.mark.parametrize("seed", range(3))
    def test_two_white_gaussian_sources_are_poor(self, seed):
        report = icasep.separate(
            mix_panned([make_gaussian_noise(seed), make_gaussian_noise(seed + 9)], seed)[0], RATE
        ).report
        assert report["verdict"] == "poor"
        assert get_diagnostic_codes(report)[0] == "gaussian_sources"

    @pytest.mark.parametrize("seed", range(4))
    @pytest.mark.parametrize("channels", [2, 4])
    def test_more_sources_than_channels_are_not_good(self, channels, seed):
        mix, _ = make_panned_scene(channels + 1, 6, channels, seed)
        assert icasep.separate(mix, RATE, Settings(filter="fixed")).report["verdict"] != "good"

    @pytest.mark.parametrize("gains", [np.eye(3), np.eye(3) + 0.4])
    def test_sources_that_take_turns_in_digital_silence_are_clean_and_good(self, gains):
        turns = np.arange(6 * RATE) // (2 * RATE) == np.arange(3)[:, None]
        sources = np.array([*make_voices(2, 6), synth.make_hum(6, frequency_hz=60)]) * turns
        mix, images = synth.mix_images(sources[..., None] * gains[:, None])
        result = icasep.separate(mix, RATE)
        assert compute_sdr(result.sources, images).min() > 60
        assert result.report["verdict"] == "good"

    def test_too_little_audio_is_not_good(self):
        report = icasep.separate(make_panned_scene()[0][: RATE // 2], RATE).report
        assert report["verdict"] == "partial"
        assert "too_short" in get_diagnostic_codes(report)


class TestArrays:
    def test_a_transposed_array_is_rejected(self):
        with pytest.raises(icasep.InputError, match="looks transposed"):
            icasep.separate(make_panned_scene()[0].T, RATE)

    def test_integers_are_full_scale_pcm(self):
        integers = np.round(make_panned_scene()[0] * 32768).astype(np.int16)
        as_floats = icasep.separate(integers / 32768, RATE).sources
        assert np.array_equal(icasep.separate(integers, RATE).sources, as_floats)

    def test_the_input_array_is_not_modified(self):
        mix = (make_panned_scene()[0] + 0.3).astype(np.float32)
        before = mix.copy()
        icasep.separate(mix, RATE)
        assert np.array_equal(mix, before)
