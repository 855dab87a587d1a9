"""What a cell may hold, and the words for one that holds something else."""

import math
import re

import numpy as np

from hermfast_kernels.types import Array

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "<na>", "null", "none", "-", "--", "?", "."}
# Among words, "none", "-" and "Na" can be meant.
MISSING_WORDS = {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"}
DROP_ADVICE = "drop_missing (--drop-missing) leaves such rows out"
_TEXT_ADVICE = (
    "leave text out by naming the columns you want, or see delimiter, decimal, header, skip_rows "
    "and skip_footer"
)


def cell_error(row: int, column: int, problem: str) -> ValueError:
    """``column`` counts from 0, and the message from 1, as an editor does."""
    return ValueError(f"row {row}, column {column + 1}: {problem}")


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_word(cell: str) -> bool:
    return not is_missing(cell) and not NUMBER.fullmatch(cell)


def value_of(number: str) -> float:
    return float(number.replace(",", ".").replace("−", "-"))


def fault(cell: str, decimal: str) -> str:
    """Why this is no number; empty if it is one."""
    if is_missing(cell):
        return f"the value is missing ({cell!r}); {DROP_ADVICE}"
    if not NUMBER.fullmatch(cell) or not math.isfinite(value_of(cell)):
        return f"{cell[:40]!r} is not a finite number; {_TEXT_ADVICE}"
    if ("," if decimal == "." else ".") in cell:
        return f"{cell!r} does not use this table's decimal mark, {decimal!r}"
    return ""


def classes_of(labels: Array) -> Array:
    """Numbers if all labels are, with NaN for a missing one; or else text, with ""."""
    if labels.dtype.kind in "biuf":
        return labels
    distinct, places = np.unique(
        labels.astype(str if labels.dtype.kind == "S" else object), return_inverse=True
    )
    words = [word.strip() for word in distinct]
    if any(map(is_word, words)):
        return np.array(["" if word in MISSING_WORDS else word for word in words], object)[places]
    return np.array([math.nan if is_missing(word) else value_of(word) for word in words])[places]
