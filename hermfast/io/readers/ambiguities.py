"""Tables that could be read another way. Each warning names the option that settles it."""

import re
from collections.abc import Iterator
from itertools import dropwhile, islice, takewhile

import numpy as np

from hermfast.io.readers import rows
from hermfast.io.readers.cells import NUMBER, is_word, value_of
from hermfast.io.readers.choices import ReadOptions
from hermfast.io.readers.layout import Layout, counts_up
from hermfast_kernels.types import Array

_WHOLE = re.compile(r"[-+]?\d+")
_SUMMARY = re.compile(
    r"(?i:(grand |sub-?|column )?(total[se]?|sums?|means?|averages?|avg|median|overall|std(ev)?"
    r"|summe|gesamt\w*|mittelwert|somme|moyenne|suma|promedio|Σ)\b[\s:.]*(\(.*\))?|.+ total)|All"
)
_STATISTIC = re.compile(r"(?i)(min|max)(imum)?|count|n|sd|sem?|var(iance)?|\d+%")
_INDEX_NAME = re.compile(r"(?i)(\w+[_ ])?(id|idx|index)|row|sample|obs")
_SUMS = "a row at the end was read as data, but holds the sums or means of those above"
_FIRST_COLUMNS = 100  # searched for a header of numbers
_LONG_COUNT = 10  # whole numbers that do not rise evenly by chance
_LAST_ROWS = 20  # searched for summaries
_UNLIKELY = 0.01  # the chance of a row of data that reads 0, 1, 2, …, below which we warn
_TELLING_DIGITS = 5  # a row with fewer can equal the sums above it by chance


def about_the_top(layout: Layout, options: ReadOptions) -> Iterator[str]:
    """A header of numbers passes for data."""
    top, *rest = layout.body
    if not rest or options.header is False:
        return
    if not any(layout.names) and _names_the_columns(layout):
        yield (
            f"row {top.number} was read as data, but does not fit the rows below and could name "
            "the columns; set header to true or false (--header, --no-header)"
        )
    elif any(layout.names) and _is_second_header(layout, options):
        yield (
            f"row {top.number} was read as data, but could be a second row of names; if so, set "
            f"skip_rows to {top.number - 1} and set header, and if not, set header alone"
        )


def _names_the_columns(layout: Layout) -> bool:
    top, *rest = layout.body
    # Past the first columns, only one that is not headed by a whole number can tell us more.
    telling = (
        j
        for j in range(len(layout.names))
        if j < _FIRST_COLUMNS or not _WHOLE.fullmatch(top.cell(j))
    )
    numeric = [j for j in telling if all(NUMBER.fullmatch(row.cell(j)) for row in rest)]
    quoted = ([f'"{row.cell(j)}"' in row.line for j in numeric] for row in layout.body)
    if numeric and all(next(quoted)) and not any(map(any, quoted)):
        return True  # R quotes names, and not numbers
    if len(rest) > 1 and any(is_word(top.cell(j)) for j in numeric):
        return True
    numeric = [j for j in numeric if NUMBER.fullmatch(top.cell(j))]
    if not numeric or not all(_WHOLE.fullmatch(top.cell(j)) for j in numeric):
        return False
    written = [layout.column(j) for j in numeric]
    table = np.array([list(map(value_of, column)) for column in written]).T
    if not np.isfinite(table).all() or np.abs(table).max() > 1e150:
        return False
    if np.array_equal(table[0], np.arange(len(numeric))):
        above_all = len(numeric) > 2 and table[0, -1] > table[1:].max() >= 0
        pairs = zip(table.T, written, strict=True)
        chances = [_chance_of_first(column, cells, len(numeric)) for column, cells in pairs]
        return bool(above_all or np.prod(chances) < _UNLIKELY)
    if _stands_apart(table, written):
        return True
    steps = np.unique(np.diff(table[0]))  # years and wavelengths go up evenly
    if len(steps) != 1 or steps[0] <= 0 or len(rest) < 2:
        return False
    if len(numeric) >= _LONG_COUNT and np.diff(table[1], n=2).any():
        return True  # a long even count, which the next row is not
    return table[0, 0] >= 100 and all(map(_first_is_far_out, table.T))


def _stands_apart(table: Array, written: list[list[str]]) -> bool:
    """Whole numbers over decimals that do not follow on from them."""
    below = [cell for cells in written for cell in cells[1:]]
    if len(table) < 5 or sum(map(bool, map(_WHOLE.fullmatch, below))) > 0.02 * len(below):
        return False
    gaps = np.abs(np.diff(table, axis=0))
    jumps = gaps[0] > 3 * gaps[1:].max(axis=0)
    is_series = np.median(gaps[1:], axis=0) < 0.5 * table[1:].std(axis=0)
    rises = table.shape[1] > 1 and bool((np.diff(table[0]) > 0).all())
    return bool(jumps.mean() >= 0.5 or (rises and not is_series.any()))


def _chance_of_first(column: Array, cells: list[str], width: int) -> float:
    """Roughly, that a row of data has this value, given the values below it."""
    gaps = np.diff(column)
    by_chance = len(gaps) == 2 and not np.isclose(*gaps)
    if (gaps >= 0).all() and gaps[0] <= 1.001 * max(gaps[1:], default=width) and not by_chance:
        return 1  # it starts a rising series
    if column[0] in column[1:] and any(map(_WHOLE.fullmatch, cells[1:])):
        return float(np.mean(column[1:] == column[0]))
    if _first_is_far_out(column) or not any(map(_WHOLE.fullmatch, cells[1:])):
        return 0
    return 1 / max(len(column), np.ptp(column) + 1)


def _first_is_far_out(column: Array) -> bool:
    return bool(np.abs(column[1:] - column[0]).min() > 3 * (np.ptp(column[1:]) + 1))


def _is_second_header(layout: Layout, options: ReadOptions) -> bool:
    """As pandas writes two levels of columns, if the lower one is numbers."""
    top, *rest = layout.body
    if options.header:
        return False
    if layout.has_row_labels:
        return not top.cell(0) and all(row.cell(0) for row in rest)
    if len(set(layout.names)) == len(layout.names) or not all(map(_WHOLE.fullmatch, top.cells)):
        return False
    columns = (layout.column(j)[1:] for j in range(len(layout.names)))
    return any(not any(map(_WHOLE.fullmatch, cells)) for cells in columns)


def about_decimal_commas(layout: Layout, decimal: str, options: ReadOptions) -> Iterator[str]:
    """Two columns of whole numbers with a short row look like one column with decimal commas."""
    guessed = options.delimiter is None and options.decimal is None
    if not guessed or decimal != "," or layout.delimiter != " " or len(layout.names) > 1:
        return
    has_one_name = bool(layout.names[0]) and "," not in layout.names[0]
    if not has_one_name and not any('"' in row.line for row in layout.body):
        short = next((row for row in layout.body if "," not in row.line), layout.body[-1])
        yield (
            "it was read as one column with decimal commas, but could be two columns with row "
            f"{short.number} cut short; set decimal to ',' for one, or delimiter to ',' for two, "
            "with skip_footer if the short row is the last"
        )


def about_leftovers(layout: Layout, columns: list[int]) -> Iterator[str]:
    """Columns that only number the rows."""
    header = layout.above[-1].line if layout.above else ""
    for j in columns:
        name = layout.names[j]
        if j > 0 and not name and not layout.has_row_labels:
            continue
        cells = layout.column(j)
        if not all(map(_WHOLE.fullmatch, cells)):
            continue
        index_level = layout.has_row_labels and not any(layout.names[: j + 1])
        # R calls a column of row names X when it reads it back.
        from_r = name == "X" and '"X"' in header and '"Y"' not in header and counts_up(cells)
        bare_row_names = j == 0 and not name and layout.quotes_only_row_names()
        named_index = (
            j == 0 and _INDEX_NAME.fullmatch(name) and cells[0] == "0" and counts_up(cells)
        )
        if index_level or named_index or from_r or bare_row_names or is_leftover(name, cells):
            yield leftover_warning(j, name)


def is_leftover(name: str, values: list[str] | list[float]) -> bool:
    """Whether pandas or readr made this column of whole numbers out of an index."""
    if name == "index":
        return len(set(values)) == len(values)
    return bool(re.fullmatch(r"Unnamed: [01](\.\d+)*|level_\d|\.\.\.1|__index_level_\d__", name))


def leftover_warning(column: int, name: str) -> str:
    called = f" ({name!r})" if name else ""
    return (
        f"column {column + 1}{called} was read as data, but could be an index of the rows; "
        "list the columns you want in columns"
    )


def about_the_end(text: str, layout: Layout, columns: list[int], values: Array) -> Iterator[str]:
    """Totals pass for data, and so does a number that was cut off."""
    ending = islice(rows.lines_from_end(text), _LAST_ROWS)
    # These rows are numbered from the end, as skip_footer counts them.
    numbered = enumerate((line for _, line in ending), 1)
    split = (rows.split(count, line, iter(()), layout.delimiter) for count, line in numbered)
    last_rows = [row for row in split if row.cells and not row.comment][: len(values)]
    if not last_rows or last_rows[0].slots < len(layout.names):  # part of a quoted cell
        return
    last = last_rows[0]
    unread = sorted(set(range(len(layout.names))) - set(columns))
    lost_its_label = any(
        not last.cell(j) and all(layout.column(j)[: len(values) - 1]) for j in unread
    )
    # Notes under a total have no numbers, and are dropped as missing.
    numeric_rows = list(dropwhile(lambda row: not any(map(row.cell, columns)), last_rows))
    if summaries := _summary_rows(numeric_rows, layout, unread):
        count, word = summaries
        yield _footer_warning(f"the row {word!r} was read as data, but could be a summary", count)
    elif count := _rows_that_sum_up(values, lost_its_label):
        yield _footer_warning(_SUMS, last_rows[:count][-1].number)
    elif text.endswith(last.cells[-1]) and _is_cut_off(last, layout, columns):
        problem = f"the last number, {last.cells[-1]}, is shorter than the rest and may be cut off"
        yield _footer_warning(problem, 1)


def _footer_warning(problem: str, count: int) -> str:
    return f"{problem}; set skip_footer to {count} to end before it, or to 0 to keep it"


def _summary_rows(
    last_rows: list[rows.Row], layout: Layout, unread: list[int]
) -> tuple[int, str] | None:
    """How many lines from the end they start, and the first one's label."""
    for j in unread:
        labels = [row.cell(j) for row in last_rows]
        block = list(takewhile(lambda x: _SUMMARY.fullmatch(x) or _STATISTIC.fullmatch(x), labels))
        # A word that comes again is a category.
        unique = (x for x in block if max(labels.count(x), layout.column(j).count(x)) == 1)
        if any(map(_SUMMARY.fullmatch, unique)):
            return last_rows[len(block) - 1].number, block[-1]
    return None


def about_the_last_values(values: Array) -> Iterator[str]:
    """For a table that has no lines."""
    if count := _rows_that_sum_up(values, lost_its_label=False):
        yield _footer_warning(_SUMS, count)


def _rows_that_sum_up(values: Array, lost_its_label: bool) -> int:
    """How many rows from the end the sums or means are; 0 if there are none."""
    for count in (3, 2, 1):
        if _sums_up(values[: max(1, len(values) + 1 - count)], lost_its_label and count == 1):
            return count
    return 0


def _sums_up(values: Array, lost_its_label: bool) -> bool:
    above = values[:-1]
    last = values[-1]
    if len(above) < (2 if lost_its_label else 3):
        return False
    sample = above[: rows.SAMPLE_ROWS]
    with np.errstate(all="ignore"):
        tolerance = 1e-6 * np.ptp(sample, axis=0)
        sums = above.sum(axis=0)
        if not any((np.abs(last - c) <= tolerance).all() for c in (sums, sums / len(above))):
            return False
        # A value that only repeats one above, as in a constant column, proves nothing.
        telling = last[(np.abs(sample - last) > tolerance).all(axis=0)]
    digits = "".join(f"{x:e}".split("e")[0].replace(".", "").strip("-0") for x in telling)
    return len(digits) >= (1 if lost_its_label else _TELLING_DIGITS)


def _is_cut_off(last: rows.Row, layout: Layout, columns: list[int]) -> bool:
    """Whether it falls short of a fixed format, with three decimals or more, of those above."""
    column = len(layout.names) - 1
    above = layout.column(column)[:-1]
    endings = {_ending(cell) for cell in above}
    if column not in columns or len(above) < 3 or len(endings) > 1:
        return False
    usual = endings.pop()
    ending = _ending(last.cells[-1])
    return len(usual) > 3 and ending != usual and usual.startswith(ending)


def _ending(number: str) -> str:
    """The pattern after the whole part: "-12.50e+03" gives ".00e00"."""
    pattern = re.sub(r"\d", "0", re.sub(r"^[-+−]?\d*|[-+−]", "", number.lower()))
    return pattern.replace("e000", "e00")
