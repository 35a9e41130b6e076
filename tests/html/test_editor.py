"""The page's guide editor, in a real browser."""

import os
import shutil
import subprocess
import sysconfig

import pytest
from support import read_result, require_program, run_icasep

from .page_support import click_lane, get_playback_state, open_page, write_conversation

DURATION_SECONDS = 12
TITLE = "it's  $HOME & `x`"


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("editor")
    write_conversation(directory / f"{TITLE}.wav", DURATION_SECONDS // 3)
    arguments = [f"{TITLE}.wav", "-o", "my results", "--channels", "1,2", "--html"]
    assert run_icasep("separate", *arguments, cwd=directory).returncode == 0
    return directory


@pytest.fixture
def page(browser, run_directory):
    with open_page(browser, run_directory / "my results" / TITLE) as page:
        yield page
        assert not page.errors


def name_lanes(page, first_name, second_name):
    """Name the lanes in the order of their first turns, and return their indices in that order."""
    page.keyboard.press("ArrowRight")
    first_index = int(page.get_attribute(".lane.selected", "data-source"))
    indices = first_index, 1 - first_index
    for index, name in zip(indices, (first_name, second_name), strict=True):
        page.locator(".lane input").nth(index).fill(name)
    page.keyboard.press("Enter")
    return indices


def download_guide(page):
    with page.expect_download() as event:
        page.click("#download")
    return event.value


def download_labels(page):
    lines = download_guide(page).path().read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines]


def download_names(page):
    return [name for _, _, name in download_labels(page)]


def test_guide_has_turn_times_and_default_names(page):
    first_index, _ = name_lanes(page, "  ", "bob")
    starts, ends, names = zip(*download_labels(page), strict=True)
    assert list(map(float, starts)) == pytest.approx([0.5, 3.5, 6.5, 9.5], abs=0.1)
    assert list(map(float, ends)) == pytest.approx([2.5, 5.5, 8.5, 11.5], abs=0.1)
    assert names == (f"source_{first_index + 1}", "bob") * 2


def test_names_stay_text(page):
    name_lanes(page, "<img src=x>\tZoë\u2028\x85'$(x)", "bob")
    assert download_names(page)[0] == "<img src=x> Zoë '$(x)"
    assert "<img src=x>" in page.inner_text("#move-buttons")


def test_typing_triggers_no_shortcut(page):
    page.locator(".lane input").first.press_sequentially("Bob 2")
    assert page.locator(".lane input").first.input_value() == "Bob 2"
    assert page.is_checked("#after") and page.locator("audio").evaluate("p => p.paused")


@pytest.mark.parametrize("method", ["keyboard", "button", "drag"])
def test_turn_is_reassigned(page, method):
    ann_index, bob_index = name_lanes(page, "ann", "bob")
    fraction = 7.5 / DURATION_SECONDS
    if method == "keyboard":
        page.keyboard.press("Shift+ArrowRight")
        page.keyboard.press(str(bob_index + 1))
    elif method == "button":
        click_lane(page, ann_index, fraction)
        page.click("#move-buttons >> text=bob")
    else:
        source, target = (page.locator(".lane svg").nth(index) for index in (ann_index, bob_index))
        position = {"x": fraction * source.bounding_box()["width"], "y": 10}
        source.drag_to(target, source_position=position, target_position=position)
    assert download_names(page) == ["ann", "bob", "bob", "bob"]
    assert page.locator(".lane .moved").nth(bob_index).get_attribute("d").count("M") == 1
    click_lane(page, bob_index, fraction)
    assert get_playback_state(page)[0] == f"source_{ann_index + 1}.wav"


def test_turn_moves_to_added_lane(page):
    name_lanes(page, "ann", "bob")
    page.click("#add-lane")
    page.keyboard.type("cy\n3")
    assert download_names(page) == ["cy", "bob", "ann", "bob"]


@pytest.mark.skipif(os.name != "posix", reason="runs the command in a POSIX shell")
def test_command_runs_with_downloaded_guide(browser, page, run_directory, tmp_path):
    shutil.copytree(run_directory, tmp_path, dirs_exist_ok=True)
    names = ["Zoë O'Neil", "<b>bob"]
    name_lanes(page, *names)
    download = download_guide(page)
    download.save_as(tmp_path / download.suggested_filename)
    command = page.inner_text("#command")
    assert "--channels 1,2" in command
    search_path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    subprocess.run(
        [require_program("sh"), "-c", command],
        cwd=tmp_path,
        env=os.environ | {"PATH": search_path},
        check=True,
    )
    result_directory = tmp_path / "my results" / TITLE
    labels = [source["label"] for source in read_result(result_directory)[1]["sources"]]
    assert sorted(labels) == sorted(names)
    with open_page(browser, result_directory) as guided_page:
        assert [field.input_value() for field in guided_page.locator(".lane input").all()] == labels
        assert download_names(guided_page) == names * 2
        assert guided_page.inner_text("#command") == command
