"""report.html, in a real browser."""

import html
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import synth
from support import (
    RATE,
    compute_error_db,
    make_panned_scene,
    make_room_scene,
    make_voices,
    read_result,
    run_icasep,
    write_audio,
)

import icasep
from icasep import Options, Settings
from icasep.bss.ica.scores import build_extended_score
from icasep.html import plots, timeline
from icasep.html.frame_sampler import BAND_COUNT, FrameSampler
from icasep.html.page import describe_fit
from icasep.io.source_summary import format_source_metrics

from .page_support import click_lane, get_playback_state, open_page

MARKUP = (
    '<img src=x onerror=alert(1)>"' if os.name == "posix" else ""
)  # invalid in Windows file names
SPECIAL_NAME = MARKUP + "{{7+7}}&amp;'" + "W" * 80
HTML_OPTIONS = Options(html=True)


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    """The result of a deleted input with markup in its name, in a format browsers cannot play."""
    output_root = tmp_path_factory.mktemp("page")
    sources = np.array([*make_voices(2, rate=20000), synth.make_hum(4, 20000)])
    mixture = synth.mix_images(synth.pan_sources(sources, 0))[0]
    mixture_path = write_audio(output_root / "mix.aiff", mixture, 20000, "PCM_24").rename(
        output_root / f"{SPECIAL_NAME}.aiff"
    )
    assert run_icasep("separate", mixture_path, "-o", output_root, "--html").returncode == 0
    mixture_path.unlink()
    return output_root / SPECIAL_NAME


@pytest.mark.parametrize("width", [1280, 340])
def test_page_loads_offline(browser, result_directory, width):
    page = open_page(browser, result_directory, width)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 2 * 3 and min(widths) > 0
    assert page.locator("figure").count() == 2 + 2 + 2 * 3 + 1
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.inner_text("body").startswith(f"Good {SPECIAL_NAME}.aiff")
    assert not page.errors and all(url.startswith(("file:", "data:")) for url in page.request_urls)


def test_click_seeks_and_toggle_keeps_position(browser, result_directory):
    page, channel = (
        open_page(browser, result_directory),
        read_result(result_directory)[1]["sources"][1]["channel"],
    )
    click_lane(page, 1, 0.25)
    assert get_playback_state(page) == ("source_2.wav", 4, pytest.approx(1, abs=0.02))
    page.click("label[for=before]")
    assert get_playback_state(page) == (f"channel_{channel}.wav", 4, pytest.approx(1, abs=0.02))
    assert page.locator("img.before:visible").count() == 3
    page.keyboard.press("b")
    assert page.inner_text("#playing") == "source_2.wav" and not page.errors


def test_csp_blocks_injected_script(browser, result_directory, tmp_path):
    text = (result_directory / "report.html").read_text("utf-8")
    injected = text.replace("</main>", "</main><script>document.title = 'ran'</script>")
    (tmp_path / "report.html").write_text(injected, "utf-8")
    page = open_page(browser, tmp_path)
    assert page.title() != "ran" and "Content Security Policy" in page.errors[0]


def test_missing_audio_file_is_reported(browser, result_directory, tmp_path):
    shutil.copy(result_directory / "report.html", tmp_path)
    alert = open_page(browser, tmp_path).locator("#missing")
    alert.wait_for()
    assert "Cannot play source_1.wav" in alert.inner_text()


def test_links_match_manifest_and_switch_is_plotted(result_directory):
    text, report = (
        (result_directory / "report.html").read_text("utf-8"),
        read_result(result_directory)[1],
    )
    assert sorted(report["files"]) == sorted(
        path.relative_to(result_directory).as_posix() for path in result_directory.rglob("*.*")
    )
    linked_paths = set(re.findall(r'(?:<a href|data-before)="([^"]+)"', text))
    assert linked_paths == set(report["files"]) - {"report.html"}
    assert "switch to sub" in text and "The sub-Gaussian model against the Gaussian" in text


def test_one_hour_page_is_small_and_seekable(browser, tmp_path):
    images = make_panned_scene(2, rate=4000)[1]
    minutes = [images[0]] * (15 * 40) + [images.sum(axis=0)] * (15 * 20)
    mixture_path = write_audio(tmp_path / "long.wav", np.concatenate(minutes), 4000, "PCM_16")
    options = Options(html=True, format="pcm16")
    icasep.separate_file(mixture_path, tmp_path / "out", Settings(mixing="instant"), options)
    assert (tmp_path / "out/report.html").stat().st_size < 600_000
    page = open_page(browser, tmp_path / "out", 340)
    starts = page.evaluate(
        "[...document.querySelectorAll('.lane path[d]')].map(p => p.getPointAtLength(0.5).x"
        " / p.ownerSVGElement.viewBox.baseVal.width)"
    )
    assert sorted(starts) == pytest.approx([0, 2 / 3], abs=0.002)
    click_lane(page, 0, 0.9)
    assert get_playback_state(page)[1:] == (3600, expected_time := pytest.approx(3240, abs=15))
    while page.is_enabled("#zoom-in"):
        page.click("#zoom-in")
    center_time = page.evaluate("document.querySelector('audio').currentTime")
    click_lane(page, 1, 0.75)
    assert center_time == expected_time and get_playback_state(page)[2] == pytest.approx(
        center_time + 2.5, abs=0.1
    )
    assert re.fullmatch(r"5[34]:\d\d\.\d", page.locator("#ruler span").first.inner_text())


def test_timeline_is_bounded_and_keeps_isolated_turn():
    dense_turns = [(0.4 * turn, 0.1) for turn in range(200_000)]
    cell_count, (first, second) = timeline.build_lanes([dense_turns, [(40_000, 0.1)]], 80_000)
    assert (
        len(first) < 4 * cell_count <= 2 * timeline.MAX_TOTAL_CELLS
        and second == f"M0 0m{cell_count // 2} 0h1"
    )


def test_page_size_is_bounded_with_many_sources(tmp_path):
    sources = np.random.default_rng(0).laplace(size=(24, 5 * RATE))
    mixture_path = write_audio(tmp_path / "many.wav", 0.02 * (np.eye(24) + 0.05).dot(sources).T)
    icasep.separate_file(mixture_path, tmp_path / "out", Settings(mixing="instant"), HTML_OPTIONS)
    assert (tmp_path / "out/report.html").stat().st_size < 1_500_000


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_before_plays_reference_channel_of_piped_input(browser, suffix, tmp_path):
    mixture = make_panned_scene(2, channels=3)[0]
    arguments = [
        "-",
        "--html",
        "--reference",
        3,
        "--format",
        "flac" if suffix == "flac" else "pcm24",
    ]
    run_icasep(
        "separate",
        *arguments,
        stdin=write_audio(tmp_path / "m.wav", mixture).read_bytes(),
        cwd=tmp_path,
    )
    (input_copy,) = tmp_path.glob("separated/*/unseparated/*")
    assert input_copy.name == f"channel_3.{suffix}"
    assert compute_error_db(soundfile.read(input_copy)[0], mixture[:, 2]) < -60
    page = open_page(browser, input_copy.parents[1])
    page.click("label[for=before]")
    click_lane(page, 1, 0.5)
    assert get_playback_state(page) == (input_copy.name, 4, pytest.approx(2, abs=0.02))


def test_frame_sampler_is_independent_of_block_size():
    tone = np.sin(2 * np.pi * 2000 / RATE * np.arange(RATE), dtype=np.float32)[None]
    for blocks in ([tone], np.array_split(tone, 7, axis=1)):
        sampler = FrameSampler(1, RATE, RATE)
        assert np.array_equal(np.hstack(list(sampler.sample_blocks(blocks))), tone)
        assert set(sampler.power[0].argmax(axis=1)) == {BAND_COUNT // 2}


@pytest.mark.parametrize("sign", [1, -1])
def test_prior_density_has_unit_variance_and_expected_kurtosis(sign):
    y = np.linspace(-10, 10, 2001)
    density = plots.compute_prior_density(build_extended_score(sign), y)
    assert [density @ y**power / 100 for power in (0, 2)] == pytest.approx([1, 1], abs=0.01)
    assert sign * (density @ y**4 / 100 - 3) > 0.1


def test_room_and_saved_model_pages(tmp_path):
    mixture_path = write_audio(tmp_path / "room.wav", make_room_scene(seconds=6)[0])
    save_options = Options(html=True, save_model=tmp_path / "model")
    icasep.separate_file(
        mixture_path, tmp_path / "room", Settings(mixing="room", window=0.128), save_options
    )
    page = (tmp_path / "room/report.html").read_text("utf-8")
    assert "saved model" not in page and "RMS gain" in page and "Gaussian model" not in page
    silent_path = write_audio(tmp_path / "silent.wav", np.zeros((300, 2)))
    silent_path = silent_path.rename(tmp_path / "\x7f\x9b\u202e.wav")
    icasep.separate_file(
        silent_path, tmp_path / "again", options=Options(html=True, model=save_options.save_model)
    )
    page = (tmp_path / "again/report.html").read_text("utf-8")
    assert "A saved model was applied" in page and r"<bdi>\x7f\x9b\u202e.wav" in page
    assert not re.search("[\x7f\x9b\u202e]|[ M]nan", page)


@pytest.mark.parametrize(
    ("entries", "is_saved_model", "expected"),
    [
        ({}, False, "closed form"),
        ({"filter": "adaptive"}, False, "fitted to this recording"),
        ({"filter": "adaptive"}, True, "saved model"),
        ({"convergence": [0.0]}, False, "fit converged"),
        ({"convergence": [0.5], "converged": False}, False, "did not converge"),
        ({"method": "none"}, False, "No model was fitted"),
    ],
)
def test_fit_description_matches_model_origin(entries, is_saved_model, expected):
    report = {"method": "amuse", "filter": "fixed", "refined": False}
    report |= {"convergence": [], "converged": True} | entries
    assert expected in describe_fit(report, is_saved_model)


@pytest.mark.parametrize(("improvement_db", "expected"), [(30.0, ">30 dB"), (29.4, "29 dB")])
def test_capped_improvement_is_shown_as_lower_bound(improvement_db, expected, result_directory):
    source = read_result(result_directory)[1]["sources"][0]
    source |= {"improvement_db": improvement_db, "unchanged": False}
    assert format_source_metrics(source)["improved"] == expected


def test_page_shows_terminal_metrics(result_directory):
    page = html.unescape((result_directory / "report.html").read_text("utf-8"))
    for source in read_result(result_directory)[1]["sources"]:
        assert f"<td>{format_source_metrics(source)['improved'] or '-'}</td>" in page
        kurtosis = f"{source['kurtosis']:+.2f}".replace("-", "\N{MINUS SIGN}")
        assert f"<td>{kurtosis}</td><td>{source['decision']}-Gaussian" in page


def test_switch_times_are_listed(result_directory):
    page = (result_directory / "report.html").read_text("utf-8")
    sources = read_result(result_directory)[1]["sources"]
    expected = [f"{switch['time']:.2f}" for source in sources for switch in source["switches"]]
    assert expected and re.findall(r"-Gaussian at <b>(\S+) s", page) == expected


def test_turn_times_do_not_exceed_duration():
    assert timeline.format_turns([(0.1, 0.2), (0.5, 0.4996)], 0.9996) == "[[0.1,0.3],[0.5,0.999]]"


def test_input_audio_is_visible_and_is_no_batch_input(result_directory):
    assert not list(result_directory.rglob(".*")) and list(
        result_directory.glob("unseparated/*.wav")
    )
    assert all(re.match("source_|residual", path.name) for path in result_directory.glob("*.wav"))
    assert len(icasep.Batch(result_directory, result_directory.parent / "out")) == 0


def test_single_source_page(tmp_path):
    mixture_path = write_audio(tmp_path / "mix.wav", make_panned_scene(2)[0])
    icasep.separate_file(mixture_path, tmp_path / "out", Settings(sources=1), HTML_OPTIONS)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert 'aria-label="Before"' in page and 'aria-label="After"' not in page


def test_run_without_html_removes_page_and_imports_no_plotting(tmp_path):
    mixture_path = write_audio(tmp_path / "mix.wav", make_panned_scene(2)[0])
    icasep.separate_file(mixture_path, tmp_path / "mix", Settings(method="amuse"), HTML_OPTIONS)
    arguments = [
        "-X",
        "importtime",
        "-m",
        "icasep",
        "separate",
        mixture_path,
        "-o",
        tmp_path,
        "--force",
    ]
    process = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    )
    assert not re.search("PIL|jinja2|scipy", process.stderr)
    assert sorted(os.listdir(tmp_path / "mix")) == sorted(read_result(tmp_path / "mix")[1]["files"])
    assert not (tmp_path / "mix/report.html").exists()
