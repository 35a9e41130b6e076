"""Text escaping for the terminal and the HTML report."""

import sys
import unicodedata


def escape_unprintable(text: str) -> str:
    """Escape control characters and undecodable bytes, which file names and tags may contain."""
    return "".join(
        ascii(character)[1:-1].replace("\\udc", "\\x")
        if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(character) in ("RLO", "LRO")
        else character
        for character in text
    )


def print_error(message: str) -> None:
    print(escape_unprintable(message), file=sys.stderr)
