"""What a cell may hold, and the words for one that holds something else."""

import math
import re
from collections.abc import Iterable

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
WHOLE = re.compile(r"[-+−]?\d+")
MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "<na>", "null", "none", "-", "--", "?", "."}
# Among words, "none", "-" and "Na" can be meant.
MISSING_WORDS = {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"}
DROP_ADVICE = "drop_missing=True leaves such rows out"


class DecimalMarkError(ValueError):
    """A number has a point where commas were expected, or the reverse."""


def place(row: int, column: int = 0) -> str:
    """``column`` counts from 0, and the message from 1, as an editor does."""
    return f"row {row}, column {column + 1}"


def is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not NUMBER.fullmatch(cell)


def has_decimals(cells: Iterable[str]) -> bool:
    return any(NUMBER.fullmatch(cell) and not WHOLE.fullmatch(cell) for cell in cells)


def value_of(cell: str) -> float:
    """With either decimal mark. NaN if it is no number."""
    return float(cell.replace(",", ".").replace("−", "-")) if NUMBER.fullmatch(cell) else math.nan


def checked_value(cell: str, row: int, column: int, decimal: str, may_be_missing: bool) -> float:
    value = value_of(cell)
    if math.isfinite(value):
        if ("," if decimal == "." else ".") not in cell:
            return value
        raise DecimalMarkError(
            f"{place(row, column)}: {cell!r} does not use this table's decimal mark, {decimal!r}; "
            "see decimal="
        )
    if cell.lower() not in MISSING:
        raise ValueError(
            f"{place(row, column)}: {cell[:40]!r} is not a finite number; leave out a column of "
            "text by listing the others in columns=, and rows of text with skip_rows= or "
            "skip_footer=, or see header=, delimiter= and decimal="
        )
    if not may_be_missing:
        raise ValueError(f"{place(row, column)}: the value is missing ({cell!r}); {DROP_ADVICE}")
    return value


def refuse_undecoded(words: Iterable[str], file: object = "it") -> None:
    """Bytes that are no text in the file's encoding were kept, as lone surrogates."""
    if re.search("[\udc80-\udcff]", "".join(words)):
        raise ValueError(f'{file} has words in another encoding; name it, as in encoding="cp1252"')
