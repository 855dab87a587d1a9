"""Finding the header of a table among its first rows.

The table is as wide as most rows of numbers. Its data start at the first row that has a number and
is no title. The header is the row of words above that is as wide as the table, or one cell shorter
over R's row labels; or else the first row, if it is mostly words; or else a comment as wide as the
table. Whatever fits these rules in two ways is refused.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from hermfast.io.readers.cells import (
    FORMULA,
    MISSING_WORDS,
    NUMBER,
    has_decimals,
    is_word,
    place,
    refuse_unreadable,
    value_of,
)
from hermfast.io.readers.choices import ReadOptions
from hermfast.io.readers.rows import Row

_UNIT_OR_RULE = re.compile(r"|[\[(].*[\])]|[-=_]+")
_BAD_NUMBER = re.compile(r"[-+−$€£<>]?\.?\d|[-+]?inf(inity)?$|#[A-Z]", re.IGNORECASE)
_ONE_NUMBER = re.compile(r"\s*[-+]?\d+(,\d+|(,\d{3})+\.?\d*)?([eE][-+]?\d+)?\s*")
_NAME_OR_DATE = re.compile(r"[^\W\d]|\d{4}-\d\d-")
_COMPARED_COLUMNS = 100  # to tell whether a row of numbers is a header


class TableLayout(NamedTuple):
    names: list[str]  # one for each column of the file, empty if it has none
    body: list[Row]  # the first rows of data

    def column(self, j: int) -> list[str]:
        return [row.cell(j) for row in self.body]

    def quotes_row_labels(self) -> bool:
        """As R does: the first cell of each row, but not the numbers beside it."""
        some_are_bare = self.body[0].line.count('"') < 2 * len(self.names)
        return some_are_bare and all(row.line.startswith('"') for row in self.body)


def find_layout(sample: list[Row], delimiter: str, options: ReadOptions) -> TableLayout:
    rows = [row for row in sample if not row.comment]
    first, width = _first_row_and_width(rows)
    table = TableLayout([""] * width, rows[first:])
    top = rows[first]
    above = [row for row in sample if row.number < top.number]
    above = [row for row in above if not all(map(_UNIT_OR_RULE.fullmatch, row.cells))]
    titles = [row for row in above if not row.comment]
    wide = [row for row in above if width <= len(row.cells) <= max(width, top.slots)]
    headers = [row for row in wide if not row.comment]
    if delimiter in ", " and options.delimiter is None and options.decimal is None:
        _refuse_decimal_commas(above, table.body)

    if options.header is False:  # a row as wide as the table is then data, whatever it holds
        return table._replace(body=rows[rows.index(headers[0]) :]) if headers else table
    if headers:
        return table._replace(names=_header(headers, titles, table, options).cells)
    if titles and not wide:
        no_gap = top.number - titles[-1].number == sample.index(top) - sample.index(titles[-1])
        if no_gap and _is_short_header(titles[-1], table, delimiter, options):
            return table._replace(names=["", *titles[-1].cells])
    if _starts_with_header(table, bool(wide), options):
        if len(table.body) == 1:
            raise ValueError("it has a header and no rows")
        return TableLayout(top.cells + [""] * (width - len(top.cells)), table.body[1:])
    return table._replace(names=wide[-1].cells) if wide else table


def _first_row_and_width(rows: list[Row]) -> tuple[int, int]:
    numeric = [row for row in rows if any(map(NUMBER.fullmatch, row.cells))]
    if not numeric:
        seen = f" ({place(rows[-1].number)} is {rows[-1].cells[0][:40]!r})" if rows else ""
        raise ValueError(f"it holds no table of numbers{seen}; see delimiter= and skip_rows=")
    later = numeric[len(numeric) // 2 :] if len(numeric) > 2 else numeric
    width = Counter(len(row.cells) for row in later).most_common(1)[0][0]
    typical = next(row for row in reversed(later) if len(row.cells) == width)
    # Above a header, a short row of words and numbers is a note, such as "Samples,12".
    start = next(i for i, row in enumerate(rows) if len(row.cells) >= width)
    only_notes = all(any(map(is_word, row.cells)) for row in rows[:start])
    if _is_data(rows[start], typical) or not only_notes:
        start = 0
    return next(i for i in range(start, len(rows)) if _is_data(rows[i], typical)), width


def _is_data(row: Row, typical: Row) -> bool:
    """An unclear row counts as data, so that its faults are reported, not dropped as a title."""
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in row.cells)
    spans = len(row.cells) == len(typical.cells) or row.slots == typical.slots
    if (numbers and spans) or 2 * numbers > len(row.cells) or not any(map(is_word, row.cells)):
        return True
    over_numbers = [row.cell(j) for j, cell in enumerate(typical.cells) if NUMBER.fullmatch(cell)]
    no_values = all(cell and (cell in MISSING_WORDS or cell[0] == "#") for cell in over_numbers)
    return no_values or all(map(_BAD_NUMBER.match, row.cells))


def _is_sentence(row: Row, data: Row) -> bool:
    """A space follows its commas, unlike those of the data."""
    return bool(re.search("[,;] ", row.line) and re.search(r"[,;]\S", data.line))


def _refuse_decimal_commas(above: list[Row], body: list[Row]) -> None:
    """One column with decimal commas looks like two columns of whole numbers."""
    with_comma = [row for row in body if "," in row.line]
    if not with_comma or not all(_ONE_NUMBER.fullmatch(row.line) for row in body):
        return
    titles = [row for row in above if not row.comment]
    if any(len(row.cells) > 1 and "," in row.line for row in above[-1:] + titles[-1:]):
        return
    if titles or len(with_comma) < len(body) or any(re.search(r",0\d", row.line) for row in body):
        raise ValueError(
            f"{place(with_comma[0].number)}: {with_comma[0].line!r} could be two columns or one "
            'with decimal commas; set delimiter="," for two or decimal="," for one, or else save '
            "the table without thousands separators"
        )


def _header(headers: list[Row], titles: list[Row], table: TableLayout, options: ReadOptions) -> Row:
    """The first of the last rows of words that span the table."""
    numbers = {row.number for row in headers}
    header = next(row for row in reversed(headers) if row.number - 1 not in numbers)
    top, *rest = table.body
    second = next((row for row in titles if row.number > header.number), top)
    # pandas repeats the upper of two levels of names, and gives the lower one no row label.
    unlabelled = rest and not (header.cells[0] or top.cells[0]) and all(table.column(0)[1:])
    names = list(filter(None, header.cells))
    is_odd = len(set(names)) < len(names) or _is_sentence(header, top)
    if not options.header and (second != top or unlabelled or (is_odd and _does_not_fit(table))):
        raise ValueError(
            f"row {second.number} could be a second row of names; set header=True, and also "
            f"skip_rows={second.number - 1} if its names are the ones to use"
        )
    return header


def _is_short_header(title: Row, table: TableLayout, delimiter: str, options: ReadOptions) -> bool:
    """R gives its row labels no place in the header. False if the line is a title."""
    count = len(title.cells)
    width = len(table.names)
    labels = table.column(0)
    one_short = count == title.slots == width - 1
    one_short &= len(set(labels)) == len(labels) and not has_decimals(labels)
    are_words = all(is_word(cell) and _NAME_OR_DATE.match(cell) for cell in labels)
    labelled = one_short and (are_words or table.quotes_row_labels())
    if count == 1:
        is_title = not one_short or " " in title.cells[0]
    elif delimiter == " ":
        is_apart = table.body[0].number > title.number + 1
        is_title = abs(count - width) > 1 or (is_apart and not one_short)
    else:
        is_title = delimiter in ",;" and _is_sentence(title, table.body[0])
    # Positions may count the labels: surely if they reach the last column, and perhaps if not 0.
    positions = [column for column in options.columns or () if not isinstance(column, str)]
    if (is_title and not labelled) or (width - 1 in positions and not options.header):
        return False
    if (one_short and options.header) or (labelled and min(positions, default=0) == 0):
        return True
    refuse_unreadable(cell for cell in table.body[0].cells[count:] if cell.startswith(FORMULA))
    other = ", or header=True if each row starts with its label, as R writes them" * one_short
    raise ValueError(
        f"{place(title.number)}: {count} names stand over {width} columns; give each column a "
        f"name, or set skip_rows={title.number} if this is a title{other}"
    )


def _starts_with_header(table: TableLayout, has_comment_header: bool, options: ReadOptions) -> bool:
    """Whether the first row, which holds a number, names the columns."""
    top, *rest = table.body
    is_requested = any(name in top.cells for name in (*(options.columns or ()), options.labels))
    over_row_numbers = not top.cells[0] and table.column(0)[1:3] in (["0", "1"], ["1", "2"])
    words = [j for j, cell in enumerate(top.cells) if is_word(cell) and not _BAD_NUMBER.match(cell)]
    names = [j for j in words if rest and NUMBER.fullmatch(rest[0].cell(j))]
    mostly_names = len(names) > len(list(filter(NUMBER.fullmatch, top.cells)))
    misfit = _does_not_fit(table)
    if is_requested or over_row_numbers or (names and (mostly_names or misfit)):
        return True
    if has_comment_header and options.header and not (names or misfit):
        raise ValueError(
            f"the header could be row {top.number} or a comment above it; set "
            f"skip_rows={top.number - 1} for the row, or leave out header= for the comment"
        )
    if options.header is None and (names or (misfit and not has_comment_header)):
        raise ValueError(
            f"{place(top.number, names[0] if names else 0)}: this row does not fit those below, "
            "and could be names or data; set header=True or header=False"
        )
    return bool(options.header)


def _does_not_fit(table: TableLayout) -> bool:
    """Whether the first row is of whole numbers that are unlike the rows below."""
    top, *rest = table.body
    columns = [j for j, cell in enumerate(top.cells) if NUMBER.fullmatch(cell)][:_COMPARED_COLUMNS]
    if not rest or not columns:
        return False
    if all(f'"{top.cells[j]}"' in top.line for j in columns) and '"' not in rest[0].line:
        return True  # R quotes names, and not numbers
    if has_decimals(top.cells):
        return False
    cells = [[row.cell(j) for j in columns] for row in table.body]
    values = np.array([list(map(value_of, row)) for row in cells]).clip(-1e100, 1e100)
    first, below = values[0], values[1:]
    from_zero = np.array_equal(first, np.arange(len(first)))
    if from_zero and len(first) > 1 and any(map(has_decimals, cells)):
        return True
    series = values if len(below) > 1 else values.reshape(-1, 1)
    largest_step = np.abs(np.diff(series, axis=0)).max(axis=0)
    if (largest_step <= 1.001 * np.ptp(series, axis=0) / min(len(series) - 1, 3)).all():
        return False  # the rows below continue from it smoothly
    steps = np.diff(first)
    rises = (steps > 0).all()
    counts = from_zero or (rises and len(first) >= 6 and np.ptp(steps) == 0)  # not by chance
    is_rare = np.prod((below == first).mean(axis=0)) < 0.01
    span = np.fmax.reduce(below) - np.fmin.reduce(below)
    is_far = len(below) > 1 and (np.fmin.reduce(np.abs(below - first)) > 3 * (span + 1)).all()
    whole = np.mean([cell.lstrip("-+−").isdecimal() for row in cells[1:] for cell in row])
    over_decimals = whole <= 0.02 and (len(below) > 3 or from_zero)
    return bool((counts and is_rare) or is_far or (rises and over_decimals))
