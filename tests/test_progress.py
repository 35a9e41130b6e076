"""The tqdm progress bar."""

import io
import re

import icasep


def get_visible_line(stream):
    """The last line as a terminal shows it, after carriage returns."""
    line = ""
    for text in stream.getvalue().split("\r"):
        line = text + line[len(text) :]
    return line.strip()


def test_the_bar_shows_each_stage_and_is_erased_on_exit():
    stream = io.StringIO()
    with icasep.ProgressBar(delay=0, file=stream, mininterval=0) as bar:
        for stage, fraction in [("fitting", 0.25), ("fitting", 0.3), ("writing", 0.5)]:
            bar(stage, fraction)
            assert re.match(rf"{stage}: +{fraction:.0%}\|", get_visible_line(stream))
    assert get_visible_line(stream) == "" and "\n" not in stream.getvalue()


def test_a_cleared_bar_is_redrawn_by_the_next_call():
    stream = io.StringIO()
    with icasep.ProgressBar(delay=0, file=stream, mininterval=3600) as bar:
        bar("separating", 0.25)
        bar.clear()
        assert get_visible_line(stream) == ""
        bar("separating", 0.5)
        assert "50%" in get_visible_line(stream)


def test_nothing_is_drawn_before_the_delay():
    stream = io.StringIO()
    with icasep.ProgressBar(delay=3600, file=stream) as bar:
        bar("fitting", 0.5)
    assert stream.getvalue() == ""
