"""The rows of data under a header. pandas converts them; here they are only tidied for it."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from hermfast.io.readers import rows
from hermfast.io.readers.binary import check_limit
from hermfast.io.readers.cells import MISSING, NUMBER, cell_error, fault, is_missing
from hermfast.io.readers.layout import Layout
from hermfast.io.readers.rows import Row
from hermfast_kernels.types import Array

_BLOCK_LETTERS = 1 << 22  # converted at once, which bounds the memory beside the text
_BLOCK_CELLS = 1 << 19
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


class Body:
    """``columns`` are those to convert. With ``allow_missing``, a missing value is NaN."""

    def __init__(self, text: str, layout: Layout, columns: list[int], allow_missing: bool) -> None:
        self._text = text
        self._skip = layout.body[0].number - 1
        self._delimiter = layout.delimiter
        self._width = len(layout.names)
        self._empty = layout.empty_columns()
        self._columns = columns
        self._allow_missing = allow_missing

    def decimal_mark(self) -> str:
        """The first one in a number. An unusual one is refused if it could always be thousands."""
        usual, unusual = (",", ".") if self._delimiter == ";" else (".", ",")
        if unusual not in self._text or (unusual == self._delimiter and '"' not in self._text):
            return usual
        unsure = None
        for number, cells in self._records():
            if not re.search("[.,]", "".join(map(cells.__getitem__, self._columns))):
                continue
            for column in self._columns:
                cell = cells[column].strip()
                if usual in cell and NUMBER.fullmatch(cell):
                    return unusual if unsure else usual
                if unusual in cell and NUMBER.fullmatch(cell):
                    if not _COULD_BE_THOUSANDS.fullmatch(cell):
                        return unusual
                    unsure = unsure or (number, column, cell)
        if not unsure:
            return usual
        number, column, cell = unsure
        problem = (
            f"{unusual!r} in {cell!r} could mark decimals or thousands; if it marks decimals, set "
            f"decimal to {unusual!r}, and otherwise save without it"
        )
        raise cell_error(number, column, problem)

    def numbers(self, decimal: str, limit: int) -> Array:
        """(rows, columns), in float64."""
        self._name_the_fault(decimal, 1)  # pandas would take a column of True for ones
        try:
            return self._gathered(self._as_written(decimal), limit)
        except _IrregularError:
            pass
        try:
            values = self._gathered(self._tidied(decimal), limit)
        except ValueError:
            self._name_the_fault(decimal, limit // (8 * len(self._columns)))
            raise
        if np.isinf(values).any() if self._allow_missing else not np.isfinite(values).all():
            self._name_the_fault(decimal)
        return values

    def _gathered(self, blocks: Iterator[Array], limit: int) -> Array:
        width = len(self._columns)
        packed = bytearray()  # which grows in place, so the numbers are never held twice
        for block in blocks:
            packed += np.ascontiguousarray(block).data
            count = len(packed) // (8 * width)
            check_limit(f"its first {count:,} rows of numbers take", len(packed), limit)
        return np.frombuffer(packed).reshape(-1, width)

    def _as_written(self, decimal: str) -> Iterator[Array]:
        """Most tables need no tidying. Whatever might is left to ``_tidied``."""
        start = rows.offset(self._text, self._skip)
        if self._empty or decimal == self._delimiter or self._text.find("#", start) >= 0:
            raise _IrregularError
        last = self._width - 1
        for block in rows.blocks(self._text, start, _BLOCK_LETTERS):
            try:
                frame = _parsed(block, self._delimiter, decimal, self._columns)
            except ValueError:
                raise _IrregularError from None
            # pandas fills up a short row, with empty cells.
            if frame.shape[1] != self._width or (frame[last] == "").any():
                raise _IrregularError
            values = frame[self._columns].to_numpy()
            if not np.isfinite(values).all():
                raise _IrregularError
            yield values

    def _tidied(self, decimal: str) -> Iterator[Array]:
        width = len(self._columns)
        lines = map('"{}"'.format, map('","'.join, self._chosen_cells(decimal)))
        while block := list(islice(lines, max(1, _BLOCK_CELLS // width))):
            frame = _parsed("\n".join(block), ",", ".", range(width), self._allow_missing)
            if frame.shape != (len(block), width):
                raise ValueError("its cells hold stray quotes")
            yield frame.to_numpy()

    def words(self, column: int) -> Array:
        """One column as it is written, (rows,)."""
        return np.array([cells[column] for _, cells in self._records()], object)

    def _chosen_cells(self, decimal: str) -> Iterator[list[str]]:
        first = self._columns[0]
        count = len(self._columns)
        adjacent = self._columns == list(range(first, first + count))
        pick = itemgetter(slice(first, first + count)) if adjacent else itemgetter(*self._columns)
        all_ascii = self._text.isascii()
        for _, cells in self._records(decimal):
            chosen = pick(cells)
            if not all_ascii and not "".join(chosen).isascii():
                chosen = list(map(_in_ascii, chosen))
            if self._allow_missing and _may_lack_a_value(chosen):
                chosen = ["nan" if is_missing(cell.strip()) else cell for cell in chosen]
            yield chosen

    def _records(self, decimal: str | None = None) -> Iterator[tuple[int, list[str]]]:
        """Each row's number and all its cells; with ``decimal``, spelt for the conversion."""
        delimiter = self._delimiter
        source = rows.lines(self._text, self._skip)
        may_be_no_data = re.compile(rf'[\s"{re.escape(delimiter)}]*(#|$)').match
        empty_rows: list[tuple[int, list[str]]] = []
        for number, line in source:
            cells = [] if may_be_no_data(line) else self._plain_cells(line, decimal)
            if len(cells) != self._width or (self._empty and any(cells[j] for j in self._empty)):
                row = rows.split(number, line, source, delimiter)
                if not row.cells and self._allow_missing and row.slots >= self._width > 1:
                    empty_rows.append((number, [""] * self._width))
                if row.comment or not row.cells:
                    continue
                self._check_length(row)
                cells = [_respelt(row.cell(j), decimal) for j in range(self._width)]
            if empty_rows:  # they lack every value; at the very end they are only padding
                yield from empty_rows
                empty_rows.clear()
            yield number, cells

    def _plain_cells(self, line: str, decimal: str | None) -> list[str]:
        """A quick split, which gives nothing where only a CSV reader would be right."""
        delimiter = self._delimiter
        if '"' in line:
            parts = line.split('"')
            opening_quotes = line.count(f'{delimiter}"') + line.startswith('"')
            if len(parts) != 2 * opening_quotes + 1 or delimiter in "".join(parts[1::2]):
                return []
            line = "".join(parts)
        if decimal == delimiter or (delimiter == " " and not line.isascii()):
            return []
        return _respelt(line, decimal).split(None if delimiter == " " else delimiter)

    def _check_length(self, row: Row) -> None:
        stray = [j for j in self._empty if row.cell(j)]
        if stray or len(row.cells) > self._width or row.slots < self._width:
            column = stray[0] if stray else min(len(row.cells), self._width)
            usual = self._width - len(self._empty)
            problem = (
                f"the row has {len(row.cells)} cells where others have {usual}; if it ends the "
                "file, skip_footer leaves it out"
            )
            raise cell_error(row.number, column, problem)

    def _name_the_fault(self, decimal: str, count: int | None = None) -> None:
        """Raise the error of the first cell that has one, in the first ``count`` rows or all."""
        for number, cells in islice(self._records(), count):
            for j in self._columns:
                cell = cells[j].strip()
                excused = self._allow_missing and is_missing(cell)
                if not excused and (problem := fault(cell, decimal)):
                    raise cell_error(number, j, problem) from None


class _IrregularError(Exception):
    """The rows cannot go to the library as they are written."""


def _parsed(
    text: str, delimiter: str, decimal: str, numeric: Iterable[int], allow_nan: bool = False
) -> Any:
    """A DataFrame whose ``numeric`` columns are correctly rounded floats."""
    import pandas

    is_exact = np.lib.NumpyVersion(pandas.__version__) >= "3.1.0"  # without being asked to be
    return pandas.read_csv(
        io.BytesIO(text.encode(errors="replace")),
        sep=r"\s+" if delimiter == " " else delimiter,
        decimal=decimal,
        header=None,
        dtype=dict.fromkeys(numeric, float),
        skipinitialspace=True,
        na_filter=allow_nan,
        na_values=["nan"],
        keep_default_na=False,
        low_memory=False,
        **({} if is_exact else {"float_precision": "round_trip"}),
    )


def _respelt(text: str, decimal: str | None) -> str:
    """With decimal points, and without the underscores that Python allows in a number."""
    if decimal is None:
        return text
    text = text.replace("_", "!")
    # No number holds a "?", and alone it means missing, as a point does.
    return text if decimal == "." else text.replace(".", "?").replace(",", ".")


def _in_ascii(cell: str) -> str:
    """For a true minus sign, and the digits of other scripts."""
    bare = cell.strip().replace("−", "-")
    return re.sub(r"\d", lambda digit: str(int(digit[0])), bare) if not bare.isascii() else bare


def _may_lack_a_value(cells: list[str]) -> bool:
    return not MISSING.isdisjoint(map(str.lower, map(str.strip, cells)))
