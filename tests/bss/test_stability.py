"""`icasep stability`, the gammas in a report, and the verdict on an unstable score."""

import numpy as np
import pytest
import synth
from support import RATE, compute_sdr, invoke_icasep, make_voices, run_icasep, write_audio

import icasep
from icasep import Settings


def make_source(kind, seed=0):
    rng = np.random.default_rng(seed)
    if kind == "voice":
        return make_voices(2)[seed]
    return (
        synth.make_uniform_noise(seed, 4)
        if kind == "uniform"
        else synth.standardize(rng.laplace(size=64000))
    )


def separate_sources(kinds, **options):
    sources = np.array([make_source(kind, seed) for seed, kind in enumerate(kinds)])
    mixture, images = synth.mix_images(synth.pan_sources(sources, 3))
    actual = icasep.separate(mixture, RATE, Settings(**options))
    return actual.report, compute_sdr(actual.sources, images).min()


def parse_rows(process):
    return [" ".join(line.split()) for line in process.stdout.decode().splitlines()]


def test_the_table_is_printed_to_three_decimals():
    lines = parse_rows(run_icasep("stability"))
    assert lines[0] == "gamma Laplace logistic Gaussian uniform"
    assert "tanh 1.414 1.134 1.000 0.762" in lines
    assert "extended, k = -1 0.726 0.889 1.000 1.273" in lines
    assert "uniform + uniform unstable -0.154 unstable -0.238 stable +0.667 stable +0.273" in lines


def test_files_get_the_gammas_of_their_distributions(tmp_path):
    paths = [
        write_audio(tmp_path / "laplace.wav", 0.05 * make_source("Laplace") + 0.1),
        write_audio(tmp_path / "flat.flac", 0.1 * make_source("uniform")[:40000], 8000, "PCM_16"),
        write_audio(tmp_path / "flat.wav", 0.1 * make_source("uniform", 1)[:, None] * [0, 1]),
    ]
    table = icasep.gamma_table(paths)
    assert table.scores["tanh"].gammas == pytest.approx([1.414, 0.762, 0.762], abs=0.02)
    assert table.scores["extended"].gammas == pytest.approx([1.084, 1.273, 1.273], abs=0.02)
    pair = next(
        row
        for row in parse_rows(invoke_icasep("stability", *paths))
        if "flat.flac + flat.wav" in row
    )
    assert pair.split()[3::2] == ["unstable", "unstable", "stable", "stable"]


def test_channels_of_a_single_file_are_its_sources(tmp_path):
    both = write_audio(
        tmp_path / "both.wav", 0.05 * np.c_[make_source("Laplace"), make_source("uniform")]
    )
    assert icasep.gamma_table(both).scores["cube"].gammas == pytest.approx([0.5, 1.667], abs=0.03)


def test_error_names_a_silent_or_missing_file(tmp_path):
    for path in (write_audio(tmp_path / "silent.wav", np.zeros(4000)), tmp_path / "absent.wav"):
        process = invoke_icasep("stability", path)
        assert (
            process.returncode == 1
            and path.name in process.stderr
            and process.stderr.count("\n") == 1
        )


@pytest.mark.parametrize(
    ("options", "gammas"),
    [
        ({}, [1.084, 1.084, 1.273]),
        ({"method": "infomax", "learning": "batch"}, [0.846, 1.269, 1.269]),
    ],
)
def test_the_report_has_each_gamma_and_the_weakest_pair(options, gammas):
    report, _ = separate_sources(["Laplace", "uniform", "Laplace"], **options)
    actual = [entry["gamma"] for entry in report["sources"]]
    assert sorted(actual) == pytest.approx(gammas, abs=0.03)
    pair = [actual[number - 1] for number in report["stability"]["weakest_pair"]]
    assert sorted(pair) == sorted(actual)[:2]
    assert report["stability"]["gamma_product"] == pytest.approx(np.prod(pair), 1e-5)
    assert report["stability"]["stable"] and report["verdict"] == "good"


def test_other_methods_have_no_gamma():
    report, _ = separate_sources(["voice", "voice"], method="fastica")
    assert report["stability"] is None and report["sources"][0]["gamma"] is None


@pytest.mark.parametrize(
    ("score", "kinds", "stable"),
    [
        ("tanh", ["uniform", "uniform"], False),
        ("logistic", ["voice", "uniform", "uniform"], False),
        ("cube", ["voice", "voice"], False),
        ("cube", ["Laplace", "uniform"], False),
        ("cube", ["uniform", "uniform"], True),
        ("tanh", ["voice", "voice"], True),
        ("tanh", ["voice", "uniform"], True),
    ],
)
def test_the_verdict_names_an_unstable_score_and_its_remedy(score, kinds, stable):
    report, min_sdr = separate_sources(kinds, method="infomax", score=score)
    if stable:
        assert min_sdr > 25 and report["verdict"] == "good"
    else:
        assert min_sdr < 15 and report["verdict"] == "poor"
        assert f"{score} score is unstable" in report["reasons"][0]
        assert "--method extended-infomax" in report["reasons"][0]
