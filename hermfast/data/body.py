"""The rows of data under a header. NumPy converts them; here they are only made regular."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from hermfast.data import rows
from hermfast.data.binary import check_limit
from hermfast.data.cells import MISSING, NUMBER, cell_error, fault, is_missing
from hermfast.data.layout import Layout
from hermfast.data.rows import Row
from hermfast_kernels.types import Array

_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_GAP = "\0"  # between cells while a line is rebuilt; no text holds it
_NO_NUMBER = "?"  # replaces what must not pass for part of a number, a delimiter or a quote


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
        usual = "," if self._delimiter == ";" else "."
        unsure = None
        for row in self._rows_with_marks():
            marked = ((j, row.cell(j)) for j in self._columns if re.search("[.,]", row.cell(j)))
            for column, cell in marked:
                if not NUMBER.fullmatch(cell):
                    continue
                mark = "," if "," in cell else "."
                if not unsure and mark == usual:
                    return mark
                unsure = unsure or (row.number, column, cell, mark)
                if mark == usual or not _COULD_BE_THOUSANDS.fullmatch(cell):
                    return unsure[-1]
        if not unsure:
            return "."
        number, column, cell, mark = unsure
        problem = (
            f"{mark!r} in {cell!r} could mark decimals or thousands; if it marks decimals, set "
            f"decimal to {mark!r}, and otherwise save without it"
        )
        raise cell_error(number, column, problem)

    def numbers(self, decimal: str, limit: int) -> Array:
        """(rows, columns), in float64."""
        distinct = sorted(set(self._columns))
        # A field for every column makes NumPy check each row's length. "U0" keeps nothing.
        kinds = dict.fromkeys(range(self._width), "U0") | dict.fromkeys(distinct, "f8")
        row_bytes = 8 * len(self._columns)
        try:
            records = np.loadtxt(
                islice(self._regular_lines(decimal), limit // row_bytes + 1),
                dtype=[("", kind) for kind in kinds.values()],
                delimiter=None if self._delimiter == " " else self._delimiter,
                converters=dict.fromkeys(self._empty, _nothing),
                comments=None,
                quotechar='"',
                ndmin=1,
            )
        except ValueError as error:
            self._name_the_fault(decimal)
            raise ValueError(f"its rows cannot be read: {error}") from None
        size = row_bytes * len(records)
        check_limit(f"its first {len(records):,} rows of numbers take", size, limit)
        values = np.frombuffer(records.data, float).reshape(len(records), -1)
        if np.isinf(values).any() if self._allow_missing else not np.isfinite(values).all():
            self._name_the_fault(decimal)
        if self._columns == distinct:
            return values
        return values.take(np.searchsorted(distinct, self._columns), axis=1)

    def words(self, column: int) -> Array:
        """One column as it is written, (rows,)."""
        return np.array([self._cell(record, column) for _, record in self._records()], object)

    def _cell(self, record: str | Row, column: int) -> str:
        if isinstance(record, Row):
            return record.cell(column)
        if '"' in record or self._delimiter == " ":
            return self._split(0, record).cell(column)
        return record.split(self._delimiter, column + 1)[column]

    def _records(self) -> Iterator[tuple[int, str | Row]]:
        """Each row of data: its line, if NumPy would split that as we do, or else its cells."""
        delimiter = self._delimiter
        source = rows.lines(self._text, self._skip)
        may_be_no_data = re.compile(rf'[\s"{re.escape(delimiter)}]*(#|$)').match
        empty_rows: list[tuple[int, Row]] = []
        for number, line in source:
            line = line.strip(" \t" if delimiter == " " else " ")
            record: str | Row = line
            if may_be_no_data(line) or not _splits_plainly(line, delimiter):
                record = rows.split(number, line, source, delimiter)
                if not record.cells and self._allow_missing and record.slots >= self._width > 1:
                    empty_rows.append((number, record))  # data, unless they only pad the end
                if record.comment or not record.cells:
                    continue
            if empty_rows:
                yield from empty_rows
                empty_rows.clear()
            yield number, record

    def _regular_lines(self, decimal: str) -> Iterator[str]:
        """With decimal points, a delimiter between each two columns, and "nan" if that is asked."""
        commas_do_both = decimal == self._delimiter
        for number, record in self._records():
            if isinstance(record, Row):
                yield self._rebuilt(record, decimal)
            elif commas_do_both or (self._allow_missing and self._may_lack_a_value(record)):
                yield self._rebuilt(self._split(number, record), decimal)
            else:
                yield _with_points(record, decimal)

    def _may_lack_a_value(self, line: str) -> bool:
        cells = (
            line.replace('"', "").lower().split(None if self._delimiter == " " else self._delimiter)
        )
        return '""' in line or not MISSING.isdisjoint(map(str.strip, cells))

    def _rebuilt(self, row: Row, decimal: str) -> str:
        self._check_length(row)
        cells = row.cells + [""] * (self._width - len(row.cells))
        if self._allow_missing:
            for j in self._columns:
                if is_missing(cells[j]):
                    cells[j] = "nan"
        if self._delimiter == " ":
            cells = [_NO_NUMBER.join(cell.split()) or _NO_NUMBER for cell in cells]
        line = _with_points(_GAP.join(cells), decimal)
        for special in (self._delimiter, '"', "\n"):
            line = line.replace(special, _NO_NUMBER)
        if not line.isascii():
            line = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), line.replace("−", "-"))
        return line.replace(_GAP, self._delimiter)

    def _rows_with_marks(self) -> Iterator[Row]:
        commas_divide = self._delimiter == ","
        for number, record in self._records():
            if isinstance(record, Row):
                yield record
            elif "." in record or ("," in record and ('"' in record or not commas_divide)):
                yield self._split(number, record)

    def _split(self, number: int, line: str) -> Row:
        return rows.split(number, line, iter(()), self._delimiter)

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

    def _name_the_fault(self, decimal: str) -> None:
        """Raise the error of the first cell that has one, which NumPy cannot place or explain."""
        for row in rows.rows(rows.lines(self._text, self._skip), self._delimiter):
            if row.comment:
                continue
            self._check_length(row)
            for j in self._columns:
                cell = row.cell(j)
                if problem := not (self._allow_missing and is_missing(cell)) and fault(
                    cell, decimal
                ):
                    raise cell_error(row.number, j, problem)


def _splits_plainly(line: str, delimiter: str) -> bool:
    if not line.isascii() or line.rstrip("\t").endswith(delimiter) or line[-1] == "\t":
        return False
    if '"' not in line:
        return True
    space_before_quote = delimiter != " " and " " in line and ' "' in line
    return line.count('"') % 2 == 0 and not space_before_quote and not line.endswith('""')


def _with_points(line: str, decimal: str) -> str:
    return line if decimal == "." else line.replace(".", _NO_NUMBER).replace(",", ".")


def _nothing(cell: str) -> str:
    if cell.strip() not in ("", _NO_NUMBER):
        raise ValueError("a value in an empty column")
    return ""
