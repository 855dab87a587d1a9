"""Finding a table's header, its row labels and its first row of data, in its first rows."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hermfast.io.readers.cells import MISSING_WORDS, NUMBER, cell_error, is_missing, is_word
from hermfast.io.readers.choices import ReadOptions
from hermfast.io.readers.rows import Row

_UNIT_OR_RULE = re.compile(r"|[\[(].*[\])]|[-=_]+")
_NAME_OR_DATE = re.compile(r"[^\W\d]|\d{4}-\d\d-")
_SPOILT_NUMBER = re.compile(r"[-+−$€£<>]?\.?\d|[-+]?inf$|#.*[!?#]$", re.IGNORECASE)
_ONE_OR_TWO_COLUMNS = (
    "this could be two columns or one with decimal commas; set delimiter or decimal to ','"
)


class Layout(NamedTuple):
    delimiter: str
    above: list[Row]  # titles, comments and the header
    body: list[Row]  # the first rows of data
    names: list[str]  # one for each column of the file, empty if it has none
    ambiguities: tuple[str, ...] = ()

    @property
    def has_row_labels(self) -> bool:
        """As pandas and R write them: a first column that the header does not name."""
        return any(self.names) and not self.names[0]

    def column(self, j: int) -> list[str]:
        return [row.cell(j) for row in self.body]

    def quotes_only_row_names(self) -> bool:
        """As R does: the first cell of each row, but not the numbers beside it."""
        some_are_bare = self.body[0].line.count('"') < 2 * len(self.names)
        return some_are_bare and all(row.line.startswith('"') for row in self.body)

    def empty_columns(self) -> list[int]:
        """As spreadsheets leave them."""
        unnamed = (j for j, name in enumerate(self.names) if not name)
        return [j for j in unnamed if not any(row.cell(j) for row in self.body)]


def find_layout(sample: list[Row], delimiter: str, options: ReadOptions) -> Layout:
    layout = _likeliest(sample, delimiter, options)
    if not any(layout.names) and _could_be_one_column(layout, options):
        raise cell_error(layout.body[0].number, 0, _ONE_OR_TWO_COLUMNS)
    return layout


def _likeliest(sample: list[Row], delimiter: str, options: ReadOptions) -> Layout:
    def starting_at(start: int, names: list[str]) -> Layout:
        body = [row for row in sample[start:] if not row.comment]
        if not body:
            raise ValueError("it has a header and no rows")
        return Layout(delimiter, sample[:start], body, names)

    first, width = _first_row_and_width(sample, options.drop_missing)
    if options.header is False:
        return starting_at(next(i for i, row in enumerate(sample) if not row.comment), [""] * width)
    top = sample[first]
    names = _names(sample[:first], range(width, top.slots + 1), options.header)
    if names is not None:
        return starting_at(first, names)
    unnamed = starting_at(first, [""] * width)
    if with_row_names := _under_short_header(unnamed, options):
        return with_row_names
    if options.header or (not top.cells[0] and counts_up(unnamed.column(0)[1:])):
        named = starting_at(first + 1, top.cells)
        return named._replace(ambiguities=tuple(_against_header_of_numbers(unnamed, options)))
    _refuse_column_numbers(unnamed, options)
    _refuse_misfit_header(unnamed)
    return unnamed._replace(ambiguities=tuple(_against_title(unnamed)))


def counts_up(cells: list[str]) -> bool:
    """Whether these are row numbers, from 0 or from 1."""
    if len(cells) < 2 or cells[0] not in ("0", "1"):
        return False
    return cells == [str(number) for number, _ in enumerate(cells, int(cells[0]))]


def _are_distinct_counts(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _first_row_and_width(sample: list[Row], drop_missing: bool) -> tuple[int, int]:
    numeric = [row for row in sample if not row.comment and any(map(NUMBER.fullmatch, row.cells))]
    if not numeric:
        problem = "it holds no table of numbers; set delimiter or skip_rows if it should"
        if sample:
            problem += f" (row {sample[-1].number}, column 1 is {sample[-1].cells[0][:40]!r})"
        raise ValueError(problem)
    later = numeric[len(numeric) // 2 :] if len(numeric) > 2 else numeric
    width = Counter(len(row.cells) for row in later).most_common(1)[0][0]
    first = next(i for i, row in enumerate(sample) if _is_data(row, width, later[-1].slots))
    while drop_missing and first and _lacks_its_numbers(sample[first - 1], later[-1]):
        first -= 1
    return first, width


def _is_data(row: Row, width: int, slots: int) -> bool:
    """In doubt a row is data, so that a fault in it is reported and not dropped as a title."""
    if row.comment:
        return False
    if not any(map(is_word, row.cells)):
        return True
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in row.cells)
    if numbers and (len(row.cells) == width or row.slots == slots):
        return True
    return 2 * numbers > len(row.cells) or all(map(_SPOILT_NUMBER.match, row.cells))


def _lacks_its_numbers(row: Row, typical: Row) -> bool:
    """Whether this is a row of data with only its words left, and no header."""
    places = (j for j, cell in enumerate(typical.cells) if NUMBER.fullmatch(cell))
    whole = len(row.cells) == len(typical.cells) and all(row.cells)
    return whole and all(row.cell(j) in MISSING_WORDS for j in places)


def _names(above: list[Row], widths: range, header: bool | None) -> list[str] | None:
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


def _row_just_above(layout: Layout) -> Row | None:
    if layout.above and not layout.above[-1].comment:
        row = layout.above[-1]
        return row if row.number == layout.body[0].number - 1 else None
    return None


def _under_short_header(unnamed: Layout, options: ReadOptions) -> Layout | None:
    """R's write.table gives the row names no place in the header, which may pass for a title."""
    header = _row_just_above(unnamed)
    firsts = unnamed.column(0)
    width = len(unnamed.names)
    if header is None or not len(header.cells) == header.slots == width - 1:
        return None
    worded = all(_NAME_OR_DATE.match(name) and is_word(name) for name in firsts)
    quoted = header.line.startswith('"') and unnamed.quotes_only_row_names()
    certain = (worded or quoted) and len(set(firsts)) == len(firsts)
    one_word_each = not any(" " in name.replace("Unnamed: ", "") for name in header.cells)
    numbered = counts_up(firsts) or (width > 2 and _are_distinct_counts(firsts))
    if not (certain or (numbered and one_word_each)):
        return None
    could_be_split = _could_be_one_column(unnamed, options) or _could_be_thousands(unnamed)
    if width == 2 and could_be_split and not certain:
        return None
    named = unnamed._replace(names=["", *header.cells])
    columns = options.columns or []
    positions = [column for column in columns if not isinstance(column, str)]
    if width - 1 in positions and not options.header:  # they can only count the row names too
        return None
    by_name = len(positions) < len(columns) or options.labels in header.cells
    # Positions without 0 may have been chosen to step over the row names.
    either_count = bool(positions) and 0 not in positions and unnamed.delimiter != " "
    if options.header or by_name or (certain and not either_count):
        return named
    ambiguity = (
        f"row {header.number} was taken for a title, and column 1 counted as data, but it could be "
        "a header over rows that start with their names, as R writes them; set header if so, and "
        f"skip_rows to {header.number} if not"
    )
    return None if unnamed.delimiter == " " else unnamed._replace(ambiguities=(ambiguity,))


def _against_header_of_numbers(unnamed: Layout, options: ReadOptions) -> Iterator[str]:
    """``header`` made a row of numbers the names, though it may have meant the line above."""
    top = unnamed.body[0]
    width = len(unnamed.names)
    if _could_be_one_column(unnamed, options):
        yield _ONE_OR_TWO_COLUMNS
    wholes = [int(cell) for cell in top.cells if cell.isdecimal()]
    like_names = len(wholes) == width > 1 and wholes == sorted(set(wholes))
    if not like_names and any(row.comment and len(row.cells) == width for row in unnamed.above):
        yield (
            f"row {top.number} was taken for the header, but a comment above could be; leave "
            f"header unset if it is, and set skip_rows to {top.number - 1} if not"
        )


def _refuse_column_numbers(unnamed: Layout, options: ReadOptions) -> None:
    top, *rest = unnamed.body
    numbers = [cell for cell in top.cells if cell]
    if not rest or numbers != list(map(str, range(len(numbers)))):
        return
    over_decimals = any(re.search("[.,]", cell) for row in rest for cell in row.cells)
    over_index = (
        options.columns is None
        and top.cells == ["", *numbers]
        and not any(is_missing(row.cells[0]) for row in rest)
    )
    if over_index or (len(numbers) > 1 and over_decimals):
        raise cell_error(top.number, 0, "this row could be column numbers or data; set header")


def _refuse_misfit_header(unnamed: Layout) -> None:
    """What passes for a title may be the header of rows that were split in the wrong places."""
    title = _row_just_above(unnamed)
    width = len(unnamed.names)
    if title is None:
        return
    near_miss = unnamed.delimiter == " " and abs(len(title.cells) - width) == 1
    if near_miss or (len(title.cells) == 1 and _could_be_thousands(unnamed)):
        problem = (
            f"{len(title.cells)} names stand over {width} columns; set skip_rows if this is a "
            "title, or header if rows start with their numbers, or else save without row labels "
            "and thousands separators"
        )
        raise cell_error(title.number, 0, problem)


def _against_title(unnamed: Layout) -> Iterator[str]:
    """pandas can leave several levels of an index without a place in the header."""
    title = _row_just_above(unnamed)
    if title is None or not 1 < len(title.cells) == title.slots < len(unnamed.names) - 1:
        return
    levels = len(unnamed.names) - len(title.cells)
    whole = all(cell.isdecimal() for row in unnamed.body for cell in row.cells[:levels])
    in_order = unnamed.column(0) == sorted(unnamed.column(0), key=lambda cell: (len(cell), cell))
    distinct = len({tuple(row.cells[:levels]) for row in unnamed.body}) == len(unnamed.body) > 3
    is_prose = any(" " in cell for cell in title.cells)
    if whole and in_order and distinct and not is_prose:
        yield (
            f"row {title.number} was taken for a title, but could name the last "
            f"{len(title.cells)} columns; set skip_rows to {title.number}, and choose columns if "
            "the first are an index"
        )


def _could_be_thousands(layout: Layout) -> bool:
    later_cells = (cell for row in layout.body for cell in row.cells[1:])
    return all(re.fullmatch(r"\d{3}(\.\d*)?", cell) for cell in later_cells)


def _could_be_one_column(unnamed: Layout, options: ReadOptions) -> bool:
    """One column with decimal commas looks like two columns of whole numbers."""
    above = unnamed.above
    body = unnamed.body
    if options.delimiter is not None or unnamed.delimiter != ",":
        return False
    if not all(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", ",".join(row.cells)) for row in body):
        return False
    one_name = bool(above) and len(above[-1].cells) == 1 and not above[-1].comment
    return one_name or any(re.match(r"0\d", row.cell(1)) for row in body)
