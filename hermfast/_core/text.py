"""Text for people to read: tables for the terminal, and users' names in them."""

import math
import re
import zlib
from collections.abc import Sequence
from typing import Any

_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_LONGEST = 100  # characters of a setting that is shown whole


def printable(text: str) -> str:
    """With control characters escaped, as \\r, since they break a terminal's line or an SVG."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str) -> str:
    """A long text's start, and a checksum that tells it from others."""
    if len(text) <= _LONGEST:
        return text
    return f"{text[: _LONGEST // 3]}… #{zlib.crc32(text.encode(errors='replace')):08x}"


def file_name(text: str) -> str:
    """The text as a safe file name, which cannot point to another folder."""
    return re.sub(r"^\.+|[^\w.+=, -]", "_", text)[:100]


def aligned(lines: Sequence[Sequence[Any]]) -> str:
    """Columns padded with spaces. Floats get three significant digits."""
    cells = [list(map(_cell, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def _cell(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else printable(str(value)).replace("\n", " ")


def step_text(step: float) -> str:
    return f"{step:,.0f}" if math.isfinite(step) else "never"
