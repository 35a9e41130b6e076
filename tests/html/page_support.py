"""Drive report.html in a browser."""

import numpy as np
from support import write_audio

RATE_HZ = 8000


def open_page(browser, result_directory, width=1280):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    page.errors, page.request_urls = [], []
    page.on("console", lambda message: page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(error))
    page.on("request", lambda request: page.request_urls.append(request.url))
    page.goto((result_directory / "report.html").as_uri())
    # A playback rate of 0 keeps the positions independent of the machine's speed.
    page.locator("audio").evaluate("p => { p.playbackRate = p.defaultPlaybackRate = 0 }")
    return page


def click_lane(page, index, fraction):
    """Click at `fraction` of the viewport's width."""
    page.locator("#viewport").scroll_into_view_if_needed()
    viewport = page.locator("#viewport").bounding_box()
    lane = page.locator(".lane .seek-area").nth(index).bounding_box()
    page.mouse.click(viewport["x"] + fraction * viewport["width"], lane["y"] + lane["height"] / 2)


def get_playback_state(page):
    """Wait for playback, then return the file name, its duration and the position."""
    player = page.locator("audio")
    for _ in range(6000):  # the page's CSP forbids the eval that wait_for_function uses
        if player.evaluate("p => p.error || p.readyState > 2 && !p.seeking && !p.paused"):
            break
        page.wait_for_timeout(10)
    file, *times = player.evaluate("p => [p.src, p.duration, p.paused ? null : p.currentTime]")
    return file.rpartition("/")[2], *times


def wait_for_render(page):
    """Scroll and resize handlers run before the next frame."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def write_conversation(path, turn_count):
    """Write two panned voices that alternate, with a turn of 2 s every 3 s."""
    voices = np.random.default_rng(0).laplace(size=(2, 3 * turn_count * RATE_HZ))
    time = np.arange(voices.shape[1]) / RATE_HZ
    voices *= [(time % 6 > start) & (time % 6 < start + 2) for start in (0.5, 3.5)]
    return write_audio(path, 0.04 * voices.T @ [[1, 0.4], [0.5, 1]], RATE_HZ)
