"""Parse, query and serialise iXML chunks."""

import codecs
import re
from itertools import count

lazy from lxml import etree

type Element = etree._Element

ROOT_TAG = "BWFXML"
PROLOG = re.compile(r"<\?xml[^>]*>|<!DOCTYPE[^>\[]*(\[[^\]]*\])?\s*>")
DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"']([\w.-]+)")
INVALID_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# A CDATA section, or an "&" or "<" that starts neither a reference nor a tag.
CDATA_OR_UNESCAPED = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)|&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)|<(?![^\W\d]|[/!?])",
    re.DOTALL,
)
ESCAPES = {"&": "&amp;", "<": "&lt;"}


def parse_ixml(body: bytes) -> Element:
    """Return the root element. Recorders write malformed XML, so this accepts any input."""
    text = INVALID_CHARACTER.sub("_", PROLOG.sub("", _decode_document(body), count=2))
    text = CDATA_OR_UNESCAPED.sub(lambda match: ESCAPES.get(match[0], match[0]), text)
    parser = etree.XMLParser(recover=True, resolve_entities=False)
    wrapper = etree.fromstring(f"<{ROOT_TAG}>{text}</{ROOT_TAG}>", parser)
    root = wrapper.find(f"{{*}}{ROOT_TAG}")
    return wrapper if root is None else root


def serialize_ixml(root: Element) -> bytes:
    document: bytes = etree.tostring(root, encoding="UTF-8", with_tail=False)
    return b'<?xml version="1.0" encoding="UTF-8"?>\n' + document


def _decode_document(body: bytes) -> str:
    """Return the text up to the first NUL. A declaration of UTF-8 is often wrong."""
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif 0 in body[:2]:
        encodings = ["utf-16-le" if body[0] else "utf-16-be"]
    else:
        body, declaration = body.partition(b"\0")[0], DECLARED_ENCODING.match(body)
        encodings = ["utf-8-sig"]
        if declaration and not declaration[1].lower().startswith(b"utf"):
            encodings.append(declaration[1].decode())
        encodings.append("cp1252")
    for encoding in encodings[:-1]:
        try:
            return body.decode(encoding)
        except LookupError, ValueError:
            continue
    return body.decode(encodings[-1], "replace").partition("\0")[0]


def find_elements(parent: Element, tag: str) -> list[Element]:
    """Return the descendants named `tag`, in any namespace."""
    return list(parent.iterdescendants(f"{{*}}{tag}"))


def get_child_text(parent: Element, tag: str) -> str:
    child = parent.find(f"{{*}}{tag}")
    return "" if child is None else "".join(child.xpath("text()")).strip()


def get_integer(parent: Element, tag: str) -> int:
    """Return the value of the first descendant named `tag`, or 0 if it is missing or invalid."""
    text = (parent.findtext(f".//{{*}}{tag}") or "").strip()
    return int(text) if re.fullmatch(r"[0-9]{1,20}", text) else 0


def replace_text(parent: Element, tag: str, value: int | str) -> None:
    """Set the text of every existing descendant named `tag`."""
    for element in find_elements(parent, tag):
        element.text = str(value)


def get_or_create_child(parent: Element, tag: str) -> Element:
    child = parent.find(f"{{*}}{tag}")
    return etree.SubElement(parent, tag) if child is None else child


def remove_elements(parent: Element, tag: str) -> None:
    for element in find_elements(parent, tag):
        element.getparent().remove(element)


def index_tracks(root: Element) -> dict[int, Element]:
    """Map each channel of the file, from 0, to its TRACK element.

    Tracks with no INTERLEAVE_INDEX take the unassigned channels in order of CHANNEL_INDEX, which
    numbers the recorder's inputs.
    """
    tracks, unindexed = {}, []
    for track in find_elements(root, "TRACK"):
        if number := get_integer(track, "INTERLEAVE_INDEX"):
            tracks[number - 1] = track
        else:
            unindexed.append(track)
    unindexed.sort(key=lambda track: get_integer(track, "CHANNEL_INDEX"))
    unassigned = (channel for channel in count() if channel not in tracks)
    return tracks | dict(zip(unassigned, unindexed, strict=False))
