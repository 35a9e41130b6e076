"""The page's keyboard shortcuts and viewport, in a real browser."""

import pytest

import icasep
from icasep import Options, Settings

from .page_support import (
    click_lane,
    get_playback_state,
    open_page,
    wait_for_render,
    write_conversation,
)

DURATION_SECONDS = 48


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("playback")
    mixture_path = write_conversation(root / "talk.wav", DURATION_SECONDS // 3)
    icasep.separate_file(mixture_path, root / "out", Settings(mixing="instant"), Options(html=True))
    return root / "out"


@pytest.fixture
def page(browser, result_directory):
    with open_page(browser, result_directory) as page:
        yield page
        assert not page.errors


def get_scroll_position(page):
    wait_for_render(page)
    return page.evaluate("[document.getElementById('viewport').scrollLeft, scrollY]")


def scroll_timeline(page, fraction):
    page.locator("#viewport").evaluate("(v, f) => { v.scrollLeft = f * v.scrollWidth }", fraction)
    wait_for_render(page)


@pytest.mark.parametrize("key", ["b", "B"])
def test_b_works_after_native_play_button(page, key):
    page.locator("audio").click(position={"x": 24, "y": 18})
    assert get_playback_state(page) == ("source_1.wav", DURATION_SECONDS, 0)
    wait_for_render(page)
    page.keyboard.press(key)
    assert get_playback_state(page)[0].startswith("channel_")


@pytest.mark.parametrize("selector", [".lane .seek-area", "#zoom-in", "label[for=before]"])
def test_space_toggles_playback_without_scrolling(page, selector):
    click_lane(page, 0, 0.5)
    page.locator(selector).first.click()
    get_playback_state(page)
    expected_position = get_scroll_position(page)
    for expected_paused in (True, False):
        page.keyboard.press("Space")
        assert page.locator("audio").evaluate("p => p.paused") == expected_paused
    assert get_scroll_position(page) == expected_position


def test_arrow_keys_go_to_turns(page):
    files = []
    for key, expected_time in [
        ("ArrowRight", 0.5),
        ("ArrowRight", 3.5),
        ("Shift+ArrowRight", 9.5),
        ("ArrowLeft", 6.5),
    ]:
        page.keyboard.press(key)
        file, _, time = get_playback_state(page)
        files.append(file)
        assert time == pytest.approx(expected_time, abs=0.05)
    assert files[0] == files[3] != files[1] == files[2]
    assert page.inner_text("#turn-description") == "Turn 3 of 16, 0:06.5 to 0:08.5."


@pytest.mark.parametrize("width", [500, 1280])
def test_resize_keeps_time_axis(page, width):
    page.set_viewport_size({"width": 800, "height": 800})
    page.click("#zoom-in")
    scroll_timeline(page, 0.625)
    page.set_viewport_size({"width": width, "height": 800})
    wait_for_render(page)
    assert page.locator("#ruler span").nth(2).inner_text() == "0:36.0"
    click_lane(page, 0, 0.5)
    assert get_playback_state(page)[2] == pytest.approx(36, abs=0.1)


def test_mode_switch_keeps_speed_and_scroll_position(page):
    click_lane(page, 0, 0.05)
    get_playback_state(page)
    player = page.locator("audio")
    player.evaluate("p => { p.playbackRate = 0.25 }")
    page.click("#zoom-in")
    scroll_timeline(page, 0.625)
    page.evaluate("scrollTo(0, 400)")
    expected_position = get_scroll_position(page)
    label = page.locator("label[for=before]").bounding_box()
    page.mouse.click(label["x"] + 10, label["y"] + 10)
    assert get_playback_state(page)[0].startswith("channel_")
    assert get_scroll_position(page) == expected_position
    assert player.evaluate("p => p.playbackRate") == 0.25
