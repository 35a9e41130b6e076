"""Guides as people and programs save them."""

import pytest

from icasep import InputError
from icasep.guide import fill_default_labels
from icasep.io.guides import read_guide_turns, write_labels
from icasep.render.activity import convert_to_turns, join_uninterrupted_turns

LABELS = "1.500000\t3.000000\tAnn Lée\n64.000000\t65.000000\tbob\n"
RTTM = (
    "SPEAKER talk 1 1.5 1.5 <NA> <NA> Ann Lée <NA> <NA>\n"
    "SPEAKER talk 1 64 1 <NA> <NA> bob 0.9 <NA>\n"
)
EXPECTED_TURNS = [(1.5, 3.0, "Ann Lée"), (64.0, 65.0, "bob")]


def parse_guide(tmp_path, data):
    (path := tmp_path / "guide.txt").write_bytes(data)
    (turns,) = read_guide_turns(path).values()
    return [turn[:3] for turn in turns]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        LABELS,
        RTTM,
        LABELS.replace("\n", "\r\n"),
        LABELS.replace("\n", "\r"),
        LABELS.replace(".", ","),
        RTTM.replace(".", ","),
        LABELS.replace("\n", "\n\\\t100.0\t2000.0\n"),
        LABELS.replace("65", "64"),
        '# typed\n\n "1.5"  3 "Ann Lée" \n1:04 0:01:05 bob',
        ";; comment\nSPKR-INFO talk 1 <NA> <NA> <NA> unknown bob <NA>\n" + RTTM,
    ],
)
def test_variants_give_the_same_turns(tmp_path, text, encoding):
    assert parse_guide(tmp_path, text.encode(encoding)) == EXPECTED_TURNS


@pytest.mark.parametrize(
    "line",
    [
        b"3 2 ann",
        b"-1 2 ann",
        b"1 2",
        b"ann",
        b"#VALUE! 2 ann",
        b"nan 2 a",
        b"1 1e999 a",
        b"SPEAKER a 1",
        b"1 2 \xe9",
    ],
)
def test_an_error_names_the_line(tmp_path, line):
    with pytest.raises(InputError, match=r"guide\.txt, line 2: "):
        parse_guide(tmp_path, b"0 1 bob\n" + line)


def test_written_labels_are_a_guide(tmp_path):
    write_labels(tmp_path / "labels.txt", ["bob", "Ann Lée"], [[(64, 1)], [(1.5, 1.5)]])
    assert (tmp_path / "labels.txt").read_bytes() == LABELS.encode()


def test_default_labels_avoid_those_of_the_guide():
    labels = fill_default_labels((None, "source_1", None), [1, 2, 3])
    assert labels == ["source_2", "source_1", "source_3"]


def test_a_short_pause_does_not_end_a_turn():
    assert convert_to_turns([[(0, 1), (1.25, 1), (3, 1), (4.25, 0.02)]]) == [[(0, 2.25), (3, 1)]]


def test_only_another_source_or_a_long_pause_ends_a_label():
    turns = [[(0, 1), (2, 1), (4, 1), (8, 1)], [(3, 1)]]
    assert join_uninterrupted_turns(turns) == [[(0, 3), (4, 1), (8, 1)], [(3, 1)]]
