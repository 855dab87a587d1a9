"""Turning a table's cells into numbers, and deciding what its points and commas mean."""

import math
import re

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "-", "--", "?", "."}
_ADVICE = "leave text out by naming the columns you want, or see delimiter, decimal and skip_rows"
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def cell_error(row: int, column: int, problem: str) -> ValueError:
    """``column`` counts from 0, and the message from 1, as an editor does."""
    return ValueError(f"row {row}, column {column + 1}: {problem}")


class Numbers:
    """Reads rows of cells, and remembers enough to refuse a table that could be read two ways."""

    def __init__(self, delimiter: str, decimal: str | None) -> None:
        self._decimal = decimal
        self._usual = "," if delimiter == ";" else "."
        self._first: dict[str, tuple[int, int, str]] = {}  # where each mark was first seen
        self._certain = decimal is not None

    def read(self, row: int, cells: list[str], columns: list[int]) -> list[float]:
        chosen = [cells[j] for j in columns]
        joined = "".join(chosen)
        for mark in ".,":
            if mark in joined and not (self._certain and mark in self._first):
                self._note(mark, row, chosen, columns)
        if "," in joined or not joined.isascii():
            chosen = [cell.replace(",", ".").replace("−", "-") for cell in chosen]
        try:
            values = list(map(float, chosen))
            if "_" not in joined and all(map(math.isfinite, values)):
                return values
        except ValueError:
            pass
        column = next(j for j in columns if _problem(cells[j]))
        raise cell_error(row, column, _problem(cells[column]))

    def finish(self) -> None:
        for mark, (row, column, cell) in self._first.items():
            if not self._certain and mark != self._usual:
                raise cell_error(
                    row, column, f"{mark!r} in {cell!r} could mark decimals or thousands; if it "
                    f"marks decimals, set decimal to {mark!r}, and otherwise save without it",
                )  # fmt: skip

    def _note(self, mark: str, row: int, chosen: list[str], columns: list[int]) -> None:
        for cell, column in zip(chosen, columns, strict=True):
            if mark not in cell or _problem(cell):
                continue
            expected = self._decimal or next(iter(self._first), mark)
            if mark != expected:
                problem = f"{cell!r} does not use this table's decimal mark, {expected!r}"
                raise cell_error(row, column, problem)
            self._first.setdefault(mark, (row, column, cell))
            self._certain |= not _COULD_BE_THOUSANDS.fullmatch(cell)


def _problem(cell: str) -> str:
    if cell.lower() in MISSING:
        return f"the value is missing ({cell!r})"
    if NUMBER.fullmatch(cell) and math.isfinite(float(cell.replace(",", ".").replace("−", "-"))):
        return ""
    return f"{cell[:40]!r} is not a finite number; {_ADVICE}"
