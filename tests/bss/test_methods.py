"""The contract of every instantaneous method. The cases are generated from the catalog."""

import subprocess
import sys
from dataclasses import fields
from functools import cache
from itertools import product

import numpy as np
import pytest
import synth
from scipy.signal import lfilter
from support import (
    RATE,
    compute_error_db,
    compute_sdr,
    invoke_icasep,
    make_panned_scene,
    read_result,
    run_icasep,
    write_audio,
)

import icasep
from icasep import InputError, Settings, UsageError
from icasep.bss.ica import extended_infomax
from icasep.bss.ica.second_order import compute_lagged_covariances
from icasep.bss.interface import Excerpts
from icasep.catalog import METHODS
from icasep.settings import CHOICES

INSTANTANEOUS_METHODS = [name for name, row in METHODS.items() if row.mixing == "instant"]
SECOND_ORDER_METHODS = [name for name in INSTANTANEOUS_METHODS if "lags" in METHODS[name].options]
EXAMPLE_VALUES = {name: values[-1] for name, values in CHOICES.items()}
EXAMPLE_VALUES |= {"step": 0.1, "lags": (3,), "lag_zero": False}


def generate_variants():
    for name in INSTANTANEOUS_METHODS:
        values = {o: CHOICES.get(o, (True, False)) for o in METHODS[name].options}
        values = {
            option: choices for option, choices in values.items() if option not in ("step", "lags")
        }
        for options in product(*values.values()):
            label = "-".join(map(str, (name, *options)))
            yield pytest.param(name, dict(zip(values, options, strict=True)), id=label)


@cache
def make_stationary_scene(shape):
    """Return lightly filtered i.i.d. sources, mixed, which every method can separate."""
    rng = np.random.default_rng(0)
    innovations = rng.uniform(-1, 1, (3, 32000)) if shape == "sub" else rng.laplace(size=(3, 32000))
    filters = ([1], [1, 0.4], [1, -0.4]) if shape == "sub" else ([1, 0.9], [1, 0, 0.5], [1, -0.9])
    sources = [
        synth.standardize(lfilter(b, 1, s)) for b, s in zip(filters, innovations, strict=True)
    ]
    return synth.mix_images(synth.pan_sources(np.array(sources), 1))


@cache
def make_colored_gaussians():
    rng = np.random.default_rng(0)
    poles = ([1, -0.9], [1, -1.2, 0.8], [1, 0.5, 0.8])
    return np.array(
        [synth.standardize(lfilter([1], a, rng.standard_normal(160000))) for a in poles]
    )


def compute_max_crosstalk_db(separation, images):
    """Return the worst interference-to-signal ratio, excluding sensor noise."""
    unmixing = separation.model.sections[0].unmixing[0]
    power = np.sort(((images @ unmixing.T) ** 2).sum(axis=1), axis=0)
    return 10 * np.log10(power[:-1].sum(axis=0) / power[-1]).max()


@pytest.mark.parametrize(("name", "options"), list(generate_variants()))
def test_every_variant_separates_and_is_named_in_the_report(name, options):
    if name in SECOND_ORDER_METHODS:
        mixture, images = synth.mix_images(synth.pan_sources(make_colored_gaussians(), 1))
    else:
        mixture, images = make_stationary_scene(
            "sub" if options.get("score") == "cube" else "super"
        )
    if options.get("gradient") == "ordinary" and options["learning"] == "online":
        mixture, images = np.tile(mixture, (15, 1)), np.tile(images, (1, 15, 1))  # single pass
        options = options | {"step": 0.05 if options["score"] == "cube" else 0.2}
    result = icasep.separate(mixture, RATE, Settings(method=name, refine=False, **options))
    assert compute_sdr(result.sources, images).min() > 20
    assert result.report["method"] == name
    assert options.items() <= result.report["variant"].items()


@pytest.mark.parametrize("name", INSTANTANEOUS_METHODS)
def test_outputs_match_the_source_images(name):
    mixture, images = make_panned_scene(3, seconds=6)
    settings = Settings(method=name, reference=1)
    result = icasep.separate(mixture, RATE, settings)
    assert compute_sdr(result.sources, images).min() > (10 if name == "amuse" else 20)
    assert compute_error_db(result.sources.sum(axis=1), mixture[:, 0]) < -80
    assert result.report["verdict"] == "good"
    assert result.report["refined"] == (name == INSTANTANEOUS_METHODS[0])
    assert np.array_equal(result.sources, icasep.separate(mixture, RATE, settings).sources)


@pytest.mark.parametrize("name", INSTANTANEOUS_METHODS)
def test_refinement_improves_every_method(name):
    mixture, images = make_panned_scene(2)
    unrefined, refined = (
        compute_sdr(
            icasep.separate(mixture, RATE, Settings(method=name, refine=r)).sources, images
        ).mean()
        for r in (False, True)
    )
    assert refined > unrefined + 5


@pytest.mark.parametrize("name", INSTANTANEOUS_METHODS)
@pytest.mark.parametrize("scene", ["one source", "short", "mostly silent", "white Gaussian"])
def test_degenerate_input_gives_finite_outputs(name, scene):
    voices = make_panned_scene(2)[0]
    mixture = {
        "one source": voices[:, :1] * [1, 0.5],
        "short": voices[3000:4700],
        "mostly silent": np.pad(voices[3000:6000], ((20000, 20000), (0, 0))),
        "white Gaussian": 0.1 * np.random.default_rng(0).standard_normal((8000, 2)),
    }[scene]
    options = {"lag_zero": False} if name in SECOND_ORDER_METHODS else {}
    result = icasep.separate(mixture, RATE, Settings(method=name, **options))
    assert np.isfinite(result.sources).all() and len(result.sources) == len(mixture)
    assert result.report["verdict"] != "good"


@pytest.mark.parametrize("name", METHODS)
def test_option_of_another_method_is_rejected(name):
    for option in {option for other in INSTANTANEOUS_METHODS for option in METHODS[other].options}:
        assert next(field for field in fields(Settings) if field.name == option).default is None
        if option in METHODS[name].options:
            Settings(method=name, **{option: EXAMPLE_VALUES[option]})
            continue
        with pytest.raises(UsageError, match=f"--{option.replace('_', '-')} does not apply"):
            Settings(method=name, **{option: EXAMPLE_VALUES[option]})


@pytest.mark.parametrize(
    "options",
    [
        {"method": "amuse", "lags": (1, 2)},
        {"method": "amuse", "lags": (1, 2, 3), "lag_zero": False},
        {"method": "sobi", "lags": (1,), "lag_zero": False},
        {"method": "sobi", "lags": (0, 1)},
        {"method": "sobi", "lags": (2, 2)},
        {"method": "sobi", "lags": ()},
        {"method": "infomax", "step": 0.0},
        {"method": "infomax", "step": float("nan")},
        {"method": "infomax", "score": "sine"},
    ],
)
def test_invalid_option_values_are_rejected(options):
    with pytest.raises(UsageError):
        Settings(**options)


def test_verdict_reports_fastica_failure_on_colored_gaussians():
    mixture, images = synth.mix_images(synth.pan_sources(make_colored_gaussians(), 1))
    result = icasep.separate(mixture, RATE, Settings(method="fastica"))
    assert compute_sdr(result.sources, images).min() < 15
    assert result.report["verdict"] != "good"


@pytest.mark.parametrize("name", SECOND_ORDER_METHODS)
def test_excluding_lag_zero_removes_white_noise_bias(name):
    mixing = np.array([[1, 0.7, 0.3], [0.5, 1, 0.7], [0.6, 0.2, 1]])
    images = 0.05 * make_colored_gaussians()[:, :, None] * mixing.T[:, None]
    noise = 0.02 * np.random.default_rng(1).standard_normal(images.shape[1:])
    crosstalk_db = [
        compute_max_crosstalk_db(
            icasep.separate(images.sum(axis=0) + noise, RATE, Settings(method=name, lag_zero=z)),
            images,
        )
        for z in (True, False)
    ]
    assert crosstalk_db[1] < min(-25, crosstalk_db[0] - 10)


def test_no_lag_crosses_an_excerpt_boundary():
    pieces = [np.array([[0, 0, 0, 1]], np.float32), np.array([[1, 0, 0, 2, 3]], np.float32)]
    result = compute_lagged_covariances(Excerpts(pieces, [0, 100], RATE), [1, 4])
    assert result.ravel() == pytest.approx([6 / 7, 3])


def test_error_names_a_lag_longer_than_the_audio():
    with pytest.raises(InputError, match="lag of 999999 samples"):
        icasep.fit(make_panned_scene(2)[0], RATE, Settings(method="sobi", lags=(1, 999999)))


def test_diverging_step_size_is_halved_and_reported():
    mixture, images = make_stationary_scene("sub")
    settings = Settings(method="infomax", score="cube", learning="batch", step=1.0)
    report = icasep.separate(make_panned_scene(2)[0], RATE, settings).report
    assert report["variant"]["step"] < 1
    stable_settings = Settings(method="infomax", score="cube", learning="batch", step=0.1)
    result = icasep.separate(mixture, RATE, stable_settings)
    assert (
        result.report["variant"]["step"] == 0.1 and compute_sdr(result.sources, images).min() > 25
    )


@pytest.mark.parametrize("step", [None, 0.1])
def test_a_batch_fit_reports_its_switches_and_a_history(step):
    result = icasep.separate(
        make_stationary_scene("sub")[0], RATE, Settings(learning="batch", step=step)
    )
    assert result.report["decisions"] == "taken by the core"
    for source in result.report["sources"]:
        assert source["switches"][-1]["to"] == source["decision"] == "sub"
        assert len(source["history"]["time"]) > 10


def test_options_reach_the_method_from_the_command_line(tmp_path):
    mix = write_audio(tmp_path / "mix.wav", make_panned_scene(2)[0])
    arguments = ["separate", mix, "-o", tmp_path, "--lags", "1,5,9", "--no-lag-zero", "--method"]
    process = run_icasep(*arguments, "qdiag", "--verbose")
    assert "qdiag [lags 1, 5, 9, no lag 0]" in process.stderr
    assert read_result(tmp_path / "mix")[1]["variant"] == {"lags": [1, 5, 9], "lag_zero": False}
    rejected = invoke_icasep(*arguments, "fastica")
    assert rejected.returncode == 2 and rejected.stderr.count("\n") == 1


def test_methods_command_lists_all_methods_without_importing_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "icasep", "methods"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "numpy" not in process.stderr
    for row in METHODS.values():
        assert all(text in process.stdout for text in (row.name, row.assumptions, row.use_case))


@pytest.mark.parametrize("learning", ["online", "batch"])
def test_too_few_samples_for_an_update_is_not_convergence(learning):
    signal = np.zeros((2, 2000), np.float32)
    signal[:, :100] = np.random.default_rng(0).laplace(size=(2, 100))
    fit = extended_infomax.fit(Excerpts([signal], [0], RATE), Settings(learning=learning))
    assert not fit.convergence.converged
