"""What a cell may hold, and the errors for one that holds something else."""

import math
import re
from collections.abc import Iterable

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "<na>", "null", "none", "-", "--", "?", "."}
# Among words, "none", "-" and "Na" can be meant.
MISSING_WORDS = {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"}
DROP_ADVICE = "drop_missing=True leaves such rows out"
FORMULA = "#FORMULA!"  # with a cell's address, it stands for a formula that has no stored value


class DecimalMarkError(ValueError):
    """A number has a point where commas were expected, or the reverse."""


def place(row: int, column: int = 0) -> str:
    """``column`` counts from 0, and the message from 1, as an editor does."""
    return f"row {row}, column {column + 1}"


def is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not NUMBER.fullmatch(cell)


def has_decimals(cells: Iterable[str]) -> bool:
    return any(NUMBER.fullmatch(cell) and not cell.lstrip("-+−").isdecimal() for cell in cells)


def value_of(cell: str) -> float:
    """With either decimal mark. NaN if it is no number."""
    return float(cell.replace(",", ".").replace("−", "-")) if NUMBER.fullmatch(cell) else math.nan


def checked_value(cell: str, row: int, column: int, decimal: str, may_be_missing: bool) -> float:
    value = value_of(cell)
    other = "," if decimal == "." else "."
    if math.isfinite(value):
        if other not in cell:
            return value
        raise DecimalMarkError(
            f"{place(row, column)}: {other!r} in {cell!r} could mark decimals or thousands; set "
            f'decimal="{other}" if it is the decimal mark of all numbers, or else save the table '
            "without thousands separators"
        )
    if cell.lower() not in MISSING:
        refuse_unreadable([cell])
        raise ValueError(
            f"{place(row, column)}: {cell[:40]!r} is not a finite number; leave out a column of "
            "text by listing the others in columns=, and rows of text with skip_rows= or "
            "skip_footer=, or see header=, delimiter= and decimal="
        )
    if not may_be_missing:
        raise ValueError(f"{place(row, column)}: the value is missing ({cell!r}); {DROP_ADVICE}")
    return value


def refuse_unreadable(words: Iterable[str], file: object = "it") -> None:
    """For cells that are needed. Bytes that could not be decoded were kept as lone surrogates."""
    text = " ".join(words)
    if re.search("[\udc80-\udcff]", text):
        raise ValueError(f'{file} has words in another encoding; name it, as in encoding="cp1252"')
    if formula := re.search(rf"{FORMULA}(\w+)", text):
        raise ValueError(
            f"{file} has formulas with no stored value, as in {formula[1]}; open it in a "
            "spreadsheet, recalculate it and save it"
        )
