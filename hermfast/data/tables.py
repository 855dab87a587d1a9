"""Text tables as people save them. Rows are numbered as lines of the file, from 1."""

import array
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from hermfast._checks import integer, one_of
from hermfast.data.binary import check_limit
from hermfast.data.cells import MISSING, NUMBER, Numbers, cell_error
from hermfast_kernels.types import Array

_SAMPLE_ROWS = 200  # the layout is judged from these, and then enforced on all
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_COMMENT = re.compile(r"\s*(#+\s|#$)")  # with no space, it may be a label or a spreadsheet's error
_UNIT_OR_RULE = re.compile(r"|[\[(].*[\])]|[-=_]+")


class TableOptions(NamedTuple):
    """See ``read_array``."""

    columns: Sequence[str | int] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0


class _Row(NamedTuple):
    number: int
    cells: list[str]  # without trailing empty ones
    slots: int  # with them
    comment: bool


def read_table(text: str, options: TableOptions, limit: int) -> tuple[Array, list[str]]:
    """The numbers, (rows, columns), and each column's name, empty if it has none."""
    delimiter = options.delimiter or _guess_delimiter(text, options)
    rows = _rows(text, delimiter, options.skip_rows)
    sample = list(islice(rows, _SAMPLE_ROWS))
    first, width, names = _layout(sample, options.header, delimiter)
    body = [row for row in sample[first:] if not row.comment]
    if options.delimiter is None and delimiter == ",":
        _refuse_split_decimals(sample[:first], body, names)
    # Spreadsheets leave empty columns, and pandas and R an unnamed first one of row labels.
    unused = [j for j in range(width) if not names[j] and not any(_cell(row, j) for row in body)]
    indexed = any(names) and not names[0]
    columns = [j for j in range(indexed, width) if j not in unused]
    if options.columns is not None:
        columns = [columns[i] for i in chosen_columns(options.columns, [names[j] for j in columns])]
    numbers, values = Numbers(delimiter, options.decimal), array.array("d")
    for row in chain(body, (row for row in rows if not row.comment)):
        stray = [j for j in unused if _cell(row, j)]
        if stray or len(row.cells) > width or row.slots < width:
            column = stray[0] if stray else min(len(row.cells), width)
            problem = f"the row has {len(row.cells)} cells where others have {width - len(unused)}"
            raise cell_error(row.number, column, problem)
        values.extend(
            numbers.read(row.number, row.cells + [""] * (width - len(row.cells)), columns)
        )
        check_limit(f"by row {row.number} its numbers take", 8 * len(values), limit)
    numbers.finish()
    return np.frombuffer(values).reshape(-1, len(columns)), [names[j] for j in columns]


def chosen_columns(columns: Sequence[str | int], names: list[str]) -> list[int]:
    """Positions, from 0, for names and positions."""
    positions = []
    for column in columns:
        if not isinstance(column, str):
            positions.append(integer("a position in columns", column, 0, len(names) - 1))
        elif not any(names):
            raise ValueError(f"it has no header, so column {column!r} must be given by position")
        elif names.count(one_of("column", column, list(filter(None, names)))) > 1:
            raise ValueError(f"several columns are named {column!r}; choose by position")
        else:
            positions.append(names.index(column))
    return positions


def _lines(text: str, skip_rows: int) -> Iterator[str]:
    return (match[0] for match in islice(_LINE.finditer(text), skip_rows, None))


def _guess_delimiter(text: str, options: TableOptions) -> str:
    """The first candidate that most lines with a digit have, outside quotes."""
    lines = (line for line in _lines(text, options.skip_rows) if not line.lstrip().startswith("#"))
    sample = islice((line for line in lines if re.search(r"\d", line)), _SAMPLE_ROWS)
    bare = [re.sub(r'"[^"]*"', "0", line).strip(" \r\n") for line in sample]
    # Titles come first, so the later half speaks for the data.
    bare = bare[len(bare) // 2 :]
    for delimiter in ";\t|,":
        found = sum(delimiter in line for line in bare) > len(bare) / 2
        beside_commas = delimiter == "\t" and any(",\t" in line for line in bare)
        if found and not beside_commas and delimiter != options.decimal:
            return delimiter
    return " "


def _rows(text: str, delimiter: str, skip_rows: int) -> Iterator[_Row]:
    """The rows that are not blank."""
    lines: Iterator[str] = map(_tidy, _lines(text, skip_rows))
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            comment = bool(cells) and bool(_COMMENT.match(cells[0]))
            if comment:  # it may be a header, as NumPy writes one
                cells[0] = cells[0].lstrip("# ")
                cells = cells[delimiter == " " and not cells[0] :]
            if cells:
                yield _Row(reader.line_num + skip_rows, cells, len(raw), comment)
    except csv.Error as error:
        raise ValueError(
            f"row {reader.line_num + skip_rows}: {error}; is a quote left open?"
        ) from None


def _tidy(line: str) -> str:
    if _COMMENT.match(line):
        return line.replace('"', "")  # or a quote could swallow the rows after it
    return "NA\n" if line.strip() == '""' else line  # how pandas writes a lone missing value


def _layout(sample: list[_Row], header: bool | None, delimiter: str) -> tuple[int, int, list[str]]:
    """The index of the first row of data, the table's width, and its columns' names."""
    numeric = [row for row in sample if not row.comment and any(map(NUMBER.fullmatch, row.cells))]
    if not numeric:
        raise ValueError(
            "it holds no table of numbers; set delimiter or skip_rows if it should"
            + (
                f" (row {sample[-1].number}, column 1 is {sample[-1].cells[0][:40]!r})"
                if sample
                else ""
            )
        )
    later = numeric[len(numeric) // 2 :] if len(numeric) > 2 else numeric
    width = Counter(len(row.cells) for row in later).most_common(1)[0][0]
    first = next(i for i, row in enumerate(sample) if _is_data(row, width, later[-1].slots))
    if header is False:
        return next(i for i, row in enumerate(sample) if not row.comment), width, [""] * width
    top = sample[first]
    names = _names(sample[:first], range(width, top.slots + 1), header)
    if names is not None:
        return first, len(names), names
    if header:
        if all(row.comment for row in sample[first + 1 :]):
            raise ValueError("it has a header and no rows")
        return first + 1, len(top.cells), top.cells
    rest = (cell for row in sample[first + 1 :] for cell in row.cells)
    numbered = [cell for cell in top.cells if cell]
    counts_up = len(numbered) > 1 and numbered == list(map(str, range(len(numbered))))
    if counts_up and any(re.search("[.,]", cell) for cell in rest):
        raise cell_error(top.number, 0, "this row could be column numbers or data; set header")
    if first and sample[first - 1].number == top.number - 1 and not sample[first - 1].comment:
        _refuse_misfit_header(sample[first - 1], numeric, width, delimiter)
    return first, width, [""] * width


def _names(above: list[_Row], widths: range, header: bool | None) -> list[str] | None:
    """The header among the rows above the data, if one is as wide as the table."""
    rows = [row for row in above if not all(map(_UNIT_OR_RULE.fullmatch, row.cells))]
    fits = {row.number: row for row in rows if len(row.cells) in widths and not row.comment}
    if not fits:
        comments = [row for row in rows if len(row.cells) in widths and not header]
        return comments[-1].cells if comments else None
    number = max(fits)
    while number - 1 in fits:
        number -= 1
    extra = [row for row in rows if row.number > number and not row.comment]
    if extra and not header:
        problem = (
            f"{extra[0].cells[0][:40]!r} starts a row under the header with no number; set header "
            "if such rows are units, or skip_rows if the row above is a title"
        )
        raise cell_error(extra[0].number, 0, problem)
    return fits[number].cells


def _refuse_misfit_header(title: _Row, numeric: list[_Row], width: int, delimiter: str) -> None:
    """What passes for a title may be the header of rows that were split in the wrong places."""
    thousands = all(re.fullmatch(r"\d{3}(\.\d*)?", c) for row in numeric for c in row.cells[1:])
    near_miss = delimiter == " " and abs(len(title.cells) - width) == 1
    if near_miss or (len(title.cells) == 1 and thousands):
        problem = (
            f"{len(title.cells)} names stand over {width} columns; set skip_rows if this is a "
            "title, or else save without row labels and thousands separators"
        )
        raise cell_error(title.number, 0, problem)


def _is_data(row: _Row, width: int, slots: int) -> bool:
    """In doubt a row is data, so that a fault in it is reported and not dropped as a title."""
    if row.comment:
        return False
    numbers = [bool(NUMBER.fullmatch(cell)) for cell in row.cells]
    if all(
        found or cell.lower() in MISSING for found, cell in zip(numbers, row.cells, strict=True)
    ):
        return True
    if any(numbers) and (len(row.cells) == width or row.slots == slots):
        return True
    spoilt = r"[-+−$€£<>]?\.?\d|[-+]?inf$|#.*[!?#]$"
    return 2 * sum(numbers) > len(numbers) or all(re.match(spoilt, c, re.I) for c in row.cells)


def _refuse_split_decimals(above: list[_Row], body: list[_Row], names: list[str]) -> None:
    """One column with decimal commas looks like two columns of whole numbers."""
    if not all(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", ",".join(row.cells)) for row in body):
        return
    one_name = bool(above) and len(above[-1].cells) == 1 and not above[-1].comment
    if not any(names) and (one_name or any(re.match(r"0\d", row.cells[1]) for row in body)):
        problem = (
            "this could be two columns or one with decimal commas; set delimiter or decimal to ','"
        )
        raise cell_error(body[0].number, 0, problem)


def _cell(row: _Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""
