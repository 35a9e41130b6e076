"""Names in RTTM files."""

import csv

import pytest

from icasep.io.rttm import write_rttm


def write_and_parse(path, file_id, names):
    """Parse with CSV quoting, as pyannote does through pandas."""
    write_rttm(path, file_id, names, [[(float(index), 1.0)] for index in range(len(names))])
    return list(csv.reader(path.read_text("utf-8").splitlines(), delimiter=" "))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Zoë O'Neil", "Zoë_O'Neil"),
        ('"Ann', "_Ann"),
        ("NA", "NA_"),
        ("null", "null_"),
        ("", "_"),
        ("a\x1b\nb", "a\\x1b_b"),
        ("caf\udce9", "caf\\xe9"),
    ],
)
def test_name_is_one_printable_field(name, expected, tmp_path):
    rows = write_and_parse(tmp_path / "a.rttm", name, [name, "other"])
    assert [(row[1], row[7]) for row in rows] == [(expected, expected), (expected, "other")]


def test_distinct_names_stay_distinct(tmp_path):
    rows = write_and_parse(tmp_path / "a.rttm", "talk", ["a b", "a_b", "a\tb"])
    assert [row[7] for row in rows] == ["a_b_", "a_b", "a_b__"]
