"""`icasep mix` and `icasep score`, and the recipe in docs/tools.md."""

import json
import re
import tracemalloc

import numpy as np
import pytest
import soundfile
from scipy.signal import fftconvolve
from support import (
    RATE,
    ROOT,
    compute_error_db,
    invoke_icasep,
    make_voices,
    read_result,
    requires_programs,
    run_icasep,
    run_shell,
    write_audio,
)

import icasep
from icasep.jobs import mixing, scoring


@pytest.fixture
def source_paths(tmp_path):
    return [
        write_audio(tmp_path / f"{k}.wav", 0.05 * voice) for k, voice in enumerate(make_voices(3))
    ]


def read_audio(path):
    return soundfile.read(path, always_2d=True)[0]


def test_explicit_matrix_mixes_exactly_and_images_sum_to_mixture(tmp_path, source_paths):
    process = run_icasep("mix", *source_paths[:2], "--matrix", "1,0.6; -0.4 1; 0,2", cwd=tmp_path)
    directory, matrix = tmp_path / "mixed", np.array([[1, 0.6], [-0.4, 1], [0, 2]])
    assert process.returncode == 0
    assert (
        compute_error_db(read_audio(directory / "mix.wav"), 0.05 * make_voices(3)[:2].T @ matrix.T)
        < -130
    )
    truths = read_audio(directory / "truth_1.wav") + read_audio(directory / "truth_2.wav")
    assert compute_error_db(truths, read_audio(directory / "mix.wav")) < -130
    assert json.loads((directory / "truth.json").read_text())["matrix"] == matrix.tolist()


def test_random_matrix_is_seeded_and_well_conditioned(tmp_path, source_paths):
    first, repeated, other = (
        icasep.mix_files(source_paths, tmp_path / name, channels=4, seed=seed)["matrix"]
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert first == repeated != other and np.linalg.cond(first) < 5
    assert (
        compute_error_db(read_audio(tmp_path / "a/mix.wav"), 0.05 * (first @ make_voices(3)).T)
        < -130
    )


def test_convolution_is_exact_across_blocks(tmp_path, source_paths, monkeypatch):
    monkeypatch.setattr(mixing, "BLOCK_VALUES", 20000)
    rng = np.random.default_rng(0)
    responses = [0.02 * rng.standard_normal((taps, 2)) for taps in (700, 1200)]
    paths = [write_audio(tmp_path / f"ir{k}.wav", response) for k, response in enumerate(responses)]
    icasep.mix_files(source_paths[:2], tmp_path / "room", responses=paths)
    for k, response in enumerate(responses):
        expected = fftconvolve(read_audio(source_paths[k]), response, axes=0)[
            : make_voices(3).shape[1]
        ]
        assert compute_error_db(read_audio(tmp_path / f"room/truth_{k + 1}.wav"), expected) < -100


def make_tone(frequency_hz, rate, delay=0.0):
    time = np.arange(10 * rate) / rate - delay
    return 0.3 * np.sin(2 * np.pi * frequency_hz * time) * np.sin(np.pi * time / 10) ** 2


def test_sources_are_resampled_to_highest_rate(tmp_path):
    rates = {440: 8000, 15000: 48000, 3000: 44100}
    paths = [
        write_audio(tmp_path / f"{rate}.wav", make_tone(f, rate), rate) for f, rate in rates.items()
    ]
    record = icasep.mix_files(paths, tmp_path / "out", matrix=np.eye(3))
    assert record["rate"] == soundfile.info(tmp_path / "out/mix.wav").samplerate == 48000
    expected = np.column_stack([make_tone(frequency_hz, 48000) for frequency_hz in rates])
    assert compute_error_db(read_audio(tmp_path / "out/mix.wav"), expected) < -80
    assert record["warnings"][0].endswith("8000.wav was resampled from 8000 to 48000 Hz.")


@pytest.mark.parametrize("rate", [8000, 44100])
def test_resampled_response_keeps_gain_and_delay(tmp_path, rate):
    paths = [
        write_audio(tmp_path / f"{frequency_hz}.wav", make_tone(frequency_hz, RATE))
        for frequency_hz in (440, 1000)
    ]
    responses = [
        write_audio(tmp_path / f"ir{k}.wav", 0.5 * np.eye(8)[:, [0, 7]], response_rate)
        for k, response_rate in enumerate((rate, RATE))
    ]
    icasep.mix_files(paths, tmp_path / "out", responses=responses)
    for number, frequency_hz, delay in ((1, 440, 7 / rate), (2, 1000, 7 / RATE)):
        expected = 0.5 * np.c_[make_tone(frequency_hz, RATE), make_tone(frequency_hz, RATE, delay)]
        assert compute_error_db(read_audio(tmp_path / f"out/truth_{number}.wav"), expected) < -60


def test_score_shows_original_source_names(tmp_path, source_paths):
    invoke_icasep("mix", *source_paths[:2], cwd=tmp_path)
    arguments = ["score", *source_paths[:2], "--truth", "mixed"]
    table = invoke_icasep(*arguments, cwd=tmp_path).stdout.decode()
    assert [line.split()[0] for line in table.splitlines()[1:3]] == ["0.wav", "1.wav"]
    first = json.loads(invoke_icasep(*arguments, "--json", cwd=tmp_path).stdout)["sources"][0]
    assert first["name"] == "0.wav" and first["reference"].endswith("truth_1.wav")
    (tmp_path / "mixed/truth.json").write_text("{")
    assert b"truth_1.wav" in invoke_icasep(*arguments, cwd=tmp_path).stdout


def test_duplicate_source_names_use_full_paths(tmp_path):
    paths = [
        write_audio(tmp_path / f"{k}/take.wav", 0.05 * voice)
        for k, voice in enumerate(make_voices(2))
    ]
    icasep.mix_files(paths, tmp_path / "mixed")
    assert icasep.score_files(paths, tmp_path / "mixed").names == list(map(str, paths))


def test_sources_are_padded_and_downmixed_with_warnings(tmp_path, source_paths):
    short = write_audio(tmp_path / "short.wav", np.full((1000, 2), [0.1, 0.3]))
    record = icasep.mix_files([source_paths[0], short], tmp_path / "out", matrix=np.eye(2))
    assert read_audio(tmp_path / "out/mix.wav")[999:1001, 1] == pytest.approx([0.2, 0])
    assert ["padded" in record["warnings"][0], "mono" in record["warnings"][1]] == [True, True]


def test_mixture_replacement_needs_force_and_removes_stale_files(tmp_path, source_paths):
    directory = tmp_path / "out"
    icasep.mix_files(source_paths, directory)
    (directory / "notes.txt").write_text("mine")
    with pytest.raises(icasep.OutputError, match="--force"):
        icasep.mix_files(source_paths[:2], directory)
    with pytest.raises(icasep.OutputError, match="is an input"):
        icasep.mix_files([directory / "truth_3.wav", source_paths[0]], directory, force=True)
    record = icasep.mix_files(source_paths[:2], directory, force=True)
    assert {path.name for path in directory.iterdir()} == {*record["files"], "notes.txt"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("mix 0.wav 1.wav --matrix 1,2;3", 2, "one length"),
        ("mix 0.wav 1.wav --matrix 1,2,3", 2, "each of the 2 sources"),
        ("mix 0.wav 1.wav --matrix 1,x", 2, "--matrix takes"),
        ("mix 0.wav 1.wav --matrix 1,nan", 2, "finite"),
        ("mix 0.wav 1.wav --matrix 1,2 --seed 3", 2, "random matrix"),
        ("mix 0.wav 1.wav --response 2.wav", 2, "--response each"),
        ("mix 0.wav absent.wav", 1, "absent.wav: cannot read"),
        ("score 0.wav -t slow.wav", 1, "8000 Hz"),
        ("mix fast.wav broken.wav", 1, "broken.wav: it contains NaN"),
        ("mix 0.wav broken.wav", 1, "broken.wav: it contains NaN"),
        ("score 0.wav -t 1.wav -t silent.wav", 1, "silent.wav: it is silent"),
        ("score . -t 1.wav", 1, "no source_1.wav"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    tmp_path, source_paths, arguments, status, message
):
    write_audio(tmp_path / "slow.wav", np.ones(100), 8000)
    write_audio(tmp_path / "fast.wav", np.ones(100), 48000)
    write_audio(tmp_path / "broken.wav", np.array([0, np.nan]))
    write_audio(tmp_path / "silent.wav", np.zeros(100))
    original_paths = set(tmp_path.iterdir())
    process = invoke_icasep(*arguments.split(), cwd=tmp_path)
    assert (process.returncode, process.stderr.count("\n")) == (
        status,
        1,
    ) and message in process.stderr
    assert set(tmp_path.iterdir()) == original_paths


def test_scores_match_fast_bss_eval(monkeypatch):
    from fast_bss_eval.numpy import si_bss_eval_sources, si_sdr

    monkeypatch.setattr(scoring, "BLOCK_VALUES", 50000)
    rng, truths = np.random.default_rng(0), make_voices(3) + 0.2
    crosstalk = np.eye(3)[[2, 0, 1]] * [1, -2, 0.5] + 0.05 * rng.standard_normal((3, 3))
    outputs = crosstalk @ truths + 0.03 * rng.standard_normal(truths.shape)
    mixture = rng.uniform(0.3, 1, (2, 3)) @ truths
    sdr, sir, _, order = si_bss_eval_sources(truths, outputs, zero_mean=True)
    input_sdr = [max(si_sdr(t[None], x[None], zero_mean=True)[0] for x in mixture) for t in truths]
    scores = icasep.score(outputs.T, truths.T, mixture.T).sources
    assert [score.output for score in scores] == [f"output:{index + 1}" for index in order]
    assert [score.sdr for score in scores] == pytest.approx(sdr, abs=1e-3)
    assert [score.sir for score in scores] == pytest.approx(sir, abs=1e-3)
    assert [score.sdr_improvement for score in scores] == pytest.approx(sdr - input_sdr, abs=1e-3)


def test_output_is_scored_at_best_matching_channel(tmp_path, source_paths):
    responses = [write_audio(tmp_path / f"ir{k}.wav", np.eye(40)[:, [k, 39 - k]]) for k in range(2)]
    icasep.mix_files(source_paths[:2], tmp_path / "room", responses=responses)
    output_path = write_audio(
        tmp_path / "output.wav", read_audio(tmp_path / "room/truth_2.wav")[:, 1]
    )
    process = invoke_icasep("score", output_path, "--truth", tmp_path / "room", "--json")
    unmatched, matched = json.loads(process.stdout)["sources"]
    assert unmatched["output"] is None and unmatched["sdr"] is None
    assert matched["channel"] == 2 and matched["sdr_improvement"] > 100
    assert "output count is 1" in process.stderr


def test_silent_output_has_finite_score():
    scores = icasep.score(np.c_[make_voices(2)[0], np.zeros(64000)], make_voices(2).T)
    assert scores.sources[1].sdr == pytest.approx(-150) and scores.mean["sdr_improvement"] is None


@pytest.mark.usefixtures("two_threads")
def test_peak_memory_is_independent_of_duration(tmp_path):
    peaks = []
    for seconds in (40, 160):
        noise = np.random.default_rng(0).uniform(-0.5, 0.5, (2, seconds * RATE))
        paths = [
            write_audio(tmp_path / f"{seconds}-{k}.wav", row, RATE >> k)
            for k, row in enumerate(noise)
        ]
        tracemalloc.start()
        icasep.mix_files(paths, tmp_path / str(seconds))
        icasep.score_files(paths[0], tmp_path / str(seconds))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@requires_programs("sox")
def test_documented_recipe_gives_documented_results(tmp_path):
    recipe = (ROOT / "docs/tools.md").read_text("utf-8").partition("## Recipe")[2]
    script = "\n".join(re.findall(r"```sh\n(.*?)```", recipe, re.DOTALL))
    process = run_shell(script, tmp_path)
    assert process.returncode == 0, process.stderr
    assert re.search(rb"hum.wav \+ noise.wav +unstable \S+ +unstable \S+ +stable", process.stdout)
    assert process.stdout.count(b"mean, dB") == 3
    for directory, should_separate in (("tanh", False), ("cube", True), ("extended", True)):
        sdr = icasep.score_files(tmp_path / directory / "mix", tmp_path / "mixed").mean["sdr"]
        assert sdr > 30 if should_separate else sdr < 3
        assert read_result(tmp_path / directory / "mix")[1]["verdict"] == (
            "good" if should_separate else "poor"
        )
