"""--dereverb removes the late reverberation of speech, and changes nothing else."""

from functools import cache

import numpy as np
import pytest
import soxr
import synth
from nara_wpe.wpe import wpe_v8
from scipy.signal import fftconvolve
from support import (
    RATE,
    add_white_noise,
    compute_error_db,
    get_diagnostic_codes,
    make_panned_scene,
    make_voices,
    run_stream,
)

import icasep
from icasep import Settings, Stream
from icasep.dsp.incremental_stft import IncrementalStft
from icasep.dsp.stft import compute_centered_stft
from icasep.messages.diagnostic import Diagnostic
from icasep.preprocess.wpe import (
    compute_correlations,
    solve_prediction_filter,
    stack_delayed_frames,
)

DEREVERB = Settings(dereverb=True)
T60_SECONDS, EARLY_SECONDS = 0.9, 0.05


@cache
def make_reverberant_voice(channel_count=1, seconds=12):
    """Return the (samples, channels) recording, and its part from the first EARLY_SECONDS."""
    time = np.arange(round(T60_SECONDS * RATE)) / RATE
    noise = np.random.default_rng(0).standard_normal((channel_count, len(time)))
    responses = 0.05 * noise * 10 ** (-3 * time / T60_SECONDS)
    responses[range(channel_count), 3 * np.arange(channel_count)] = 1
    voice = 0.03 * make_voices(1, seconds)
    whole, early = (
        fftconvolve(voice, each, axes=1)[:, : voice.shape[1]].T
        for each in (responses, responses * (time < EARLY_SECONDS))
    )
    return np.float32(add_white_noise(whole, 40)), early


def compute_gain_db(output, recording, early):
    """The decrease of the error against `early`. A wrong level, polarity or delay is an error."""
    return compute_error_db(recording, early) - compute_error_db(output, early)


def test_wpe_matches_nara_wpe():
    tap_count, delay, channel_count = 8, 3, 2
    recording = make_reverberant_voice(channel_count)[0][: 4 * RATE]
    spectra = compute_centered_stft(recording.T, 512, 128)[8:72].astype(complex)
    padded = np.pad(spectra, ((0, 0), (0, 0), (delay + tap_count - 1, 0)))
    stacked, actual = stack_delayed_frames(padded, tap_count, delay), spectra
    for _ in range(3):
        power = (np.abs(actual) ** 2).mean(axis=1)
        weights = 1 / np.maximum(power, 1e-10 * power.max(axis=1, keepdims=True))
        taps = solve_prediction_filter(compute_correlations(stacked, weights, channel_count), 0)
        actual = spectra - taps @ stacked[:, :-channel_count]
    expected = wpe_v8(spectra, taps=tap_count, delay=delay, iterations=3)
    assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(spectra - expected)


@pytest.mark.parametrize("sample_count", [1, 64, 1000])
def test_incremental_stft_reconstructs_blocks_of_any_size(sample_count):
    signal = np.random.default_rng(0).standard_normal((2, sample_count), np.float32)
    stft, blocks = IncrementalStft(2, 16), np.split(signal, [0, 5, 70, 300], axis=1)
    outputs = [
        stft.synthesize_block(stft.analyze_block(block, is_final=block is blocks[-1]))
        for block in blocks
    ]
    np.testing.assert_allclose(np.hstack(outputs), signal, atol=1e-5)


@pytest.mark.parametrize(("rate", "copy_count"), [(RATE, 1), (RATE, 2), (44100, 1), (48000, 1)])
def test_mono_is_dereverberated_and_the_residual_has_the_rest(rate, copy_count):
    recording, early = (soxr.resample(each, RATE, rate) for each in make_reverberant_voice())
    settings = Settings(dereverb=True, reference=1)
    result = icasep.separate(np.tile(recording, copy_count), rate, settings)
    assert compute_gain_db(result.sources, recording, early) > 3
    np.testing.assert_allclose(result.sources + result.residual, recording, atol=1e-6)
    assert result.report["verdict"] == "good"
    assert "dereverberated" in get_diagnostic_codes(result.report)
    assert result.report["dereverberation"]["strength"] == [1] * copy_count
    assert not result.report["sources"][0]["unchanged"]


def test_one_speaker_on_two_channels_is_one_source_and_its_model_repeats_it(tmp_path):
    recording, early = make_reverberant_voice(2)
    result = icasep.separate(recording, RATE, Settings(dereverb=True, reference=1))
    assert result.sources.shape == (len(recording), 1)
    assert compute_gain_db(result.sources, recording[:, :1], early[:, :1]) > 5
    np.testing.assert_allclose(result.sources + result.residual, recording[:, :1], atol=1e-6)
    icasep.save_model(result.model, tmp_path / "room.model")
    model = icasep.load_model(tmp_path / "room.model")
    repeated = icasep.apply(model, recording, RATE, reference=1)
    np.testing.assert_allclose(repeated.sources, result.sources, atol=1e-6)


def test_report_suggests_the_option_only_if_it_was_not_given():
    report = icasep.separate(make_reverberant_voice(2)[0], RATE).report
    assert "--dereverb" in " ".join(report["reasons"])
    assert report["dereverberation"] is None
    assert "--dereverb" in Diagnostic("cause_reverberation").format_message()
    assert "--dereverb" not in Diagnostic("cause_reverberation").format_message({"dereverb"})


@pytest.mark.parametrize(
    "make_audio",
    [
        lambda: make_panned_scene(2, 6)[0],
        lambda: (
            0.1 * synth.pan_sources(np.array([synth.make_drums(0, 4), *make_voices(1)]), 0).sum(0)
        ),
        lambda: (
            0.1
            * synth.pan_sources(np.array([synth.make_plucked_melody(k, 4) for k in (0, 1)]), 0).sum(
                0
            )
        ),
    ],
    ids=["speech", "drums", "music"],
)
def test_dry_recording_is_separated_as_without_the_option(make_audio):
    audio = make_audio()
    result = icasep.separate(audio, RATE, DEREVERB)
    np.testing.assert_array_equal(result.sources, icasep.separate(audio, RATE).sources)
    assert "no_reverberation" in get_diagnostic_codes(result.report)


def test_only_the_reverberant_track_changes():
    recording, early = make_reverberant_voice()
    dry = np.float32(0.03 * make_voices(2, 12, seed=1)[1])
    result = icasep.separate(np.c_[recording, dry], RATE, Settings(dereverb=True, tracks=True))
    assert compute_gain_db(result.sources[:, :1], recording, early) > 3
    np.testing.assert_array_equal(result.sources[:, 1], dry)


def test_no_tail_is_added_to_digital_silence():
    recording = make_reverberant_voice()[0].copy()
    cut = 4 * RATE + int(np.abs(recording[4 * RATE : 6 * RATE]).argmax())
    recording[cut : cut + RATE] = 0
    output = icasep.separate(recording, RATE, DEREVERB).sources
    assert not output[cut + RATE // 7 : cut + RATE - RATE // 7].any()


@pytest.mark.parametrize(
    ("options", "first_second"), [({}, 0), ({"lookahead": 2}, 7), ({"live": True}, 7)]
)
def test_stream_is_dereverberated_for_any_block_size(options, first_second):
    recording, early = make_reverberant_voice()
    stream, blocks, max_held_count = Stream(RATE, 1, DEREVERB, **options), [], 0
    for start in range(0, len(recording), 400):
        blocks.append(stream.process(recording[start : start + 400]))
        max_held_count = max(max_held_count, start + 400 - sum(map(len, blocks)))
    output, span = np.vstack([*blocks, stream.flush()]), slice(first_second * RATE, None)
    assert max_held_count <= stream.delay * RATE
    assert compute_gain_db(output[span], recording[span], early[span]) > 2.5
    report, model = stream.summary()
    assert "dereverberated" in get_diagnostic_codes(report) and model.preprocessing.dereverberates
    np.testing.assert_array_equal(
        output, run_stream(Stream(RATE, 1, DEREVERB, **options), recording)
    )


def test_mono_is_refused_if_it_would_have_to_be_separated():
    recording = make_reverberant_voice()[0]
    with pytest.raises(icasep.InputError, match=r"is mono.*--dereverb"):
        icasep.separate(recording, RATE)
    with pytest.raises(icasep.InputError, match="is mono"):
        icasep.separate(recording, RATE, Settings(dereverb=True, sources=2))
