"""Track names and track lists in iXML."""

from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from icasep import Layout
from icasep.io.metadata import build_output_metadata, read_track_names

MONO = Layout("s24le", 48000, 1)


def build_document(*tracks, encoding="UTF-8"):
    track_list = "".join(f"<TRACK>{track}</TRACK>" for track in tracks)
    return (
        f'<?xml version="1.0" encoding="{encoding}"?>\n'
        f"<BWFXML><SCENE>12A</SCENE><TRACK_LIST>{track_list}</TRACK_LIST></BWFXML>"
    )


def build_output_root(body, channels):
    """The standard library's parser is strict, so this also checks well-formedness."""
    ((_, output),) = build_output_metadata([(b"iXML", body)], channels, MONO)
    return ElementTree.fromstring(output)


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        ("<NAME><![CDATA[Q&A <1>]]></NAME>", "Q&A <1>"),
        ("<NAME>Q&amp;A &#233;</NAME>", "Q&A é"),
        ("<NAME>Q&A < 2</NAME>", "Q&A < 2"),
        ('<!-- <NAME>old</NAME> --><NAME lang="en"> Boom </NAME>', "Boom"),
    ],
)
def test_track_name_is_parsed_and_copied(element, expected):
    body = build_document(f"<INTERLEAVE_INDEX>1</INTERLEAVE_INDEX>{element}").encode()
    assert read_track_names([(b"iXML", body)]) == {0: expected}
    assert build_output_root(body, [0]).findtext(".//NAME").strip() == expected


@pytest.mark.parametrize(
    ("declared", "actual", "name"),
    [
        ("UTF-16", "utf-16", "Zoë"),
        ("UTF-16", "utf-16-le", "Zoë"),
        ("UTF-16", "utf-16-be", "Zoë"),
        ("UTF-8", "utf-8-sig", "Zoë"),
        ("UTF-8", "cp1252", "Zoë"),
        ("Shift_JIS", "shift_jis", "山田"),
        ("unknown", "cp1252", "Zoë"),
    ],
)
def test_encoding_is_detected(declared, actual, name):
    body = build_document(f"<NAME>{name}</NAME>", encoding=declared).encode(actual) + bytes(9)
    assert read_track_names([(b"iXML", body)]) == {0: name}
    root = build_output_root(body, [0])
    assert (root.findtext("SCENE"), root.findtext(".//NAME")) == ("12A", name)


@pytest.mark.parametrize("has_interleave_index", [True, False])
def test_output_keeps_channel_index_and_renumbers_interleave_index(has_interleave_index):
    tracks = [
        f"<CHANNEL_INDEX>{number + 2}</CHANNEL_INDEX><NAME>{name}</NAME>"
        + (f"<INTERLEAVE_INDEX>{number}</INTERLEAVE_INDEX>" if has_interleave_index else "")
        for number, name in ((2, "Lav"), (1, "Boom"))
    ]
    body = build_document(*tracks).encode()
    assert read_track_names([(b"iXML", body)]) == {0: "Boom", 1: "Lav"}
    root = build_output_root(body, [1, -1])
    assert root.findtext("TRACK_LIST/TRACK_COUNT") == "2"
    assert [{child.tag: child.text for child in track} for track in root.iter("TRACK")] == [
        {"CHANNEL_INDEX": "4", "INTERLEAVE_INDEX": "1", "NAME": "Lav"},
        {"INTERLEAVE_INDEX": "2"},
    ]


def test_entities_are_not_expanded(tmp_path):
    (path := tmp_path / "other.txt").write_text("content")
    doctype = f'<!DOCTYPE BWFXML [<!ENTITY e SYSTEM "{path.as_uri()}">]>'
    body = f"{doctype}<BWFXML><TRACK><NAME>&e;</NAME></TRACK></BWFXML>".encode()
    assert read_track_names([(b"iXML", body)]) == {0: "&e;"}


FRAGMENTS = [
    *(b"<BWFXML>", b"</BWFXML>", b"<TRACK_LIST>", b"</TRACK_LIST>", b"<TRACK>", b"</TRACK>"),
    *(b"<NAME>", b"<![CDATA[", b"]]>", b"<!--", b"<?", b"&", b"&#0;", b"<", b"<a:b", b">", b'"'),
    *(b"\0", b"\xff\xfe", b"\x1b", b"<FILE_SET>", b'<?xml encoding="hex"?>', b"<!DOCTYPE "),
]


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=3), min_size=1, max_size=10))
def test_malformed_document_does_not_raise(fragments):
    chunks = [(b"iXML", b"".join(fragments))]
    assert all(read_track_names(chunks).values())
    assert b"<BWFXML" in build_output_metadata(chunks, [0], MONO)[0][1]
