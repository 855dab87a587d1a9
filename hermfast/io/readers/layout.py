"""Finding a table's header and its first row of data, among its first rows."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from hermfast.io.readers.cells import (
    MISSING_WORDS,
    NUMBER,
    WHOLE,
    has_decimals,
    is_word,
    place,
    value_of,
)
from hermfast.io.readers.choices import ReadOptions
from hermfast.io.readers.rows import Row

_UNIT_OR_RULE = re.compile(r"|[\[(].*[\])]|[-=_]+")
_SPOILT_NUMBER = re.compile(r"[-+−$€£<>]?\.?\d|[-+]?inf(inity)?$|#", re.IGNORECASE)
_ONE_NUMBER = re.compile(r"\s*[-+]?\d+(,\d+|(,\d{3})+\.?\d*)?([eE][-+]?\d+)?\s*")
_NAME_OR_DATE = re.compile(r"[^\W\d]|\d{4}-\d\d-")
_JUDGED_COLUMNS = 100  # for a header of numbers
_LONG_COUNT = 6  # so many numbers do not rise evenly by chance


class Layout(NamedTuple):
    names: list[str]  # one for each column of the file, empty if it has none
    body: list[Row]  # the first rows of data

    def column(self, j: int) -> list[str]:
        return [row.cell(j) for row in self.body]

    def quotes_row_names(self) -> bool:
        """As R does: the first cell of each row, but not the numbers beside it."""
        some_are_bare = self.body[0].line.count('"') < 2 * len(self.names)
        return some_are_bare and all(row.line.startswith('"') for row in self.body)


def find_layout(sample: list[Row], delimiter: str, options: ReadOptions) -> Layout:
    first, width = _first_row_and_width(sample)
    above = [row for row in sample[:first] if not all(map(_UNIT_OR_RULE.fullmatch, row.cells))]
    titles = [row for row in above if not row.comment]
    bare = Layout([""] * width, [row for row in sample[first:] if not row.comment])
    top, *rest = bare.body
    if delimiter in ", " and options.delimiter is None and options.decimal is None:
        _refuse_decimal_commas(above, bare.body)

    spanning = [row for row in above if width <= len(row.cells) <= max(width, top.slots)]
    if spanning and _is_sentence(spanning[-1], top, delimiter) and _does_not_fit(bare):
        spanning = []
    headers = [row for row in spanning if not row.comment]
    if options.header is False:  # a row as wide as the table is then data, whatever it holds
        start = sample.index(headers[0]) if headers else first
        return bare._replace(body=[row for row in sample[start:] if not row.comment])
    if headers:
        return _under_header(headers, titles, bare, options)
    if titles and not spanning:
        title = titles[-1]
        no_blank_between = top.number - title.number == first - sample.index(title)
        if no_blank_between and (named := _under_short_header(title, bare, delimiter, options)):
            return named
    if _is_header(bare, bool(spanning), options):
        if not rest:
            raise ValueError("it has a header and no rows")
        return Layout(top.cells + [""] * (width - len(top.cells)), rest)
    return bare._replace(names=spanning[-1].cells) if spanning else bare


def _first_row_and_width(sample: list[Row]) -> tuple[int, int]:
    numeric = [row for row in sample if not row.comment and any(map(NUMBER.fullmatch, row.cells))]
    if not numeric:
        seen = f" ({place(sample[-1].number)} is {sample[-1].cells[0][:40]!r})" if sample else ""
        raise ValueError(f"it holds no table of numbers{seen}; see delimiter= and skip_rows=")
    later = numeric[len(numeric) // 2 :] if len(numeric) > 2 else numeric
    width = Counter(len(row.cells) for row in later).most_common(1)[0][0]
    typical = next(row for row in reversed(later) if len(row.cells) == width)
    # Above a header, a short row of words and numbers is a note, such as "Samples,12".
    start = next(i for i, row in enumerate(sample) if len(row.cells) >= width and not row.comment)
    if _is_data(sample[start], typical) or not all(
        any(map(is_word, r.cells)) for r in sample[:start]
    ):
        start = 0
    return next(i for i in range(start, len(sample)) if _is_data(sample[i], typical)), width


def _is_data(row: Row, typical: Row) -> bool:
    """In doubt a row is data, so that a fault in it is reported and not dropped as a title."""
    if row.comment:
        return False
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in row.cells)
    spans = len(row.cells) == len(typical.cells) or row.slots == typical.slots
    if (numbers and spans) or 2 * numbers > len(row.cells) or not any(map(is_word, row.cells)):
        return True
    over_numbers = {row.cell(j) for j, cell in enumerate(typical.cells) if NUMBER.fullmatch(cell)}
    return over_numbers <= MISSING_WORDS - {""} or all(map(_SPOILT_NUMBER.match, row.cells))


def _is_sentence(row: Row, data: Row, delimiter: str) -> bool:
    """A space follows its commas, unlike those of the data."""
    return delimiter in ",;" and f"{delimiter} " in row.line and f"{delimiter} " not in data.line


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


def _under_header(
    headers: list[Row], titles: list[Row], bare: Layout, options: ReadOptions
) -> Layout:
    """The header is the first of the last rows that span the table."""
    by_number = {row.number: row for row in headers}
    header = next(row for row in reversed(headers) if row.number - 1 not in by_number)
    named = bare._replace(names=header.cells)
    if options.header:
        return named
    if second := next((row for row in titles if row.number > header.number), None):
        raise ValueError(
            f"{place(second.number)}: {second.cells[0][:40]!r} starts a row under the header with "
            f"no number; set header=True if such rows are units, or skip_rows={header.number} if "
            "the row above is a title"
        )
    # pandas repeats the upper of two levels of names, and gives the lower one no row label.
    top, *rest = bare.body
    unlabelled = not header.cells[0] and not top.cells[0] and all(row.cells[0] for row in rest)
    names = list(filter(None, header.cells))
    if (unlabelled and rest) or (len(set(names)) < len(names) and _does_not_fit(bare)):
        raise ValueError(
            f"row {top.number} could be data or a second row of names; set header=True, and also "
            f"skip_rows={top.number - 1} if it holds names"
        )
    return named


def _under_short_header(
    title: Row, bare: Layout, delimiter: str, options: ReadOptions
) -> Layout | None:
    """R gives its row names no place in the header. None if the line above the data is a title."""
    count = len(title.cells)
    width = len(bare.names)
    firsts = bare.column(0)
    one_short = count == title.slots == width - 1 and len(set(firsts)) == len(firsts)
    one_short &= not has_decimals(firsts)
    worded = all(is_word(cell) and _NAME_OR_DATE.match(cell) for cell in firsts)
    labelled = one_short and (worded or bare.quotes_row_names())
    if count == 1:
        is_title = not one_short or " " in title.cells[0]
    elif delimiter == " ":
        is_apart = bare.body[0].number > title.number + 1
        is_title = abs(count - width) > 1 or (is_apart and not one_short)
    else:
        is_title = _is_sentence(title, bare.body[0], delimiter)
    # Positions may count the labels: surely if they reach the last column, and perhaps if not 0.
    positions = [column for column in options.columns or () if not isinstance(column, str)]
    if (is_title and not labelled) or (width - 1 in positions and not options.header):
        return None
    if (one_short and options.header) or (labelled and min(positions, default=0) == 0):
        return bare._replace(names=["", *title.cells])
    other = ", or header=True if each row starts with its label, as R writes them" * one_short
    raise ValueError(
        f"{place(title.number)}: {count} names stand over {width} columns; give each column a "
        f"name, or set skip_rows={title.number} if this is a title{other}"
    )


def _is_header(bare: Layout, has_comment_header: bool, options: ReadOptions) -> bool:
    """Whether the first row, which holds a number, names the columns."""
    top, *rest = bare.body
    if any(name in top.cells for name in (*(options.columns or ()), options.labels)):
        return True
    numbers = list(filter(NUMBER.fullmatch, top.cells))
    words = [j for j, cell in enumerate(top.cells) if is_word(cell)]
    over_numbers = (j for j in words if rest and NUMBER.fullmatch(rest[0].cell(j)))
    names = [j for j in over_numbers if not _SPOILT_NUMBER.match(top.cells[j])]
    misfit = _does_not_fit(bare)
    if names and (len(names) > len(numbers) or misfit):
        return True
    if rest and not top.cells[0] and bare.column(0)[1:3] in (["0", "1"], ["1", "2"]):
        return True  # it stands over row numbers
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


def _does_not_fit(bare: Layout) -> bool:
    """Whether the first row is of whole numbers that are unlike the rows below."""
    top, *rest = bare.body
    columns = [j for j, cell in enumerate(top.cells) if NUMBER.fullmatch(cell)][:_JUDGED_COLUMNS]
    if not rest or not columns:
        return False
    if all(f'"{top.cells[j]}"' in top.line for j in columns) and '"' not in rest[0].line:
        return True  # R quotes names, and not numbers
    if has_decimals(top.cells):
        return False
    written = [[row.cell(j) for j in columns] for row in bare.body]
    table = np.array([list(map(value_of, cells)) for cells in written]).clip(-1e100, 1e100)
    first = table[0]
    below = table[1:]
    whole_share = np.mean([bool(WHOLE.fullmatch(cell)) for cells in written[1:] for cell in cells])
    from_zero = np.array_equal(first, np.arange(len(first)))
    if from_zero and len(first) > 1 and any(map(has_decimals, written)):
        return True
    span = np.fmax.reduce(below) - np.fmin.reduce(below)
    series = table if len(below) > 1 else table.reshape(-1, 1)
    largest_step = np.abs(np.diff(series, axis=0)).max(axis=0)
    if (largest_step <= 1.001 * np.ptp(series, axis=0) / min(len(series) - 1, 3)).all():
        return False  # the rows below go on from it smoothly
    steps = np.diff(first)
    rises = (steps > 0).all()
    is_count = from_zero or (rises and len(first) >= _LONG_COUNT and np.ptp(steps) == 0)
    is_rare = np.prod((below == first).mean(axis=0)) < 0.01
    is_far = len(below) > 1 and (np.fmin.reduce(np.abs(below - first)) > 3 * (span + 1)).all()
    over_decimals = whole_share <= 0.02 and (len(below) > 3 or from_zero)
    return bool((is_count and is_rare) or is_far or (rises and over_decimals))
