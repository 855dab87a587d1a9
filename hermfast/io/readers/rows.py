"""Cutting a text into lines and rows. Rows are numbered as lines of the file, from 1."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from hermfast.io.readers.choices import ReadOptions

SAMPLE_ROWS = 200  # the layout is judged from these, and then enforced on all
_PIECE = 1 << 16
_COMMENT = re.compile(r"\s*(#+\s|#$)")  # with no space, it may be a label or a spreadsheet's error
_FILLED = re.compile(r"[^\s,;|]")

Lines = Iterator[tuple[int, str]]


class Row(NamedTuple):
    number: int
    line: str
    cells: list[str]  # without trailing empty ones
    slots: int  # with them
    comment: bool

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def lines(text: str, skip: int) -> Lines:
    """Each line and its number, after the first ``skip``. Only a few are held at a time."""
    pieces = (block.split("\n") for block in blocks(text, 0, _PIECE))
    return islice(enumerate(chain.from_iterable(pieces), 1), skip, None)


def blocks(text: str, start: int, size: int) -> Iterator[str]:
    """Whole lines from ``start`` on, about ``size`` letters at a time."""
    while (end := text.find("\n", start + size, -1)) >= 0:
        yield text[start:end]
        start = end + 1
    yield text[start:]


def offset(text: str, skip: int) -> int:
    """Where the line after the first ``skip`` begins."""
    return sum(len(line) + 1 for _, line in islice(lines(text, 0), skip))


def lines_from_end(text: str) -> Iterator[tuple[int, str]]:
    """The offset and text of each line that has more than delimiters, the last one first."""
    end = len(text)
    while end > 0:
        start = text.rfind("\n", 0, end) + 1
        if _FILLED.search(text, start, end):
            yield start, text[start:end]
        end = start - 1


def without_footer(text: str, count: int) -> str:
    start, _ = next(islice(lines_from_end(text), count - 1, None), (0, ""))
    return text[:start]


def guess_delimiter(text: str, options: ReadOptions) -> str:
    """The first candidate that most lines with a digit have, outside quotes."""
    numeric = (
        line
        for _, line in lines(text, options.skip_rows)
        if not line.lstrip().startswith("#") and re.search(r"\d", line)
    )
    sample = list(islice(numeric, SAMPLE_ROWS))
    # Titles come first, so the later half speaks for the data.
    bare = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in sample[len(sample) // 2 :]]
    for delimiter in ";\t|,":
        divides_most = sum(delimiter in line for line in bare) > len(bare) / 2
        beside_commas = delimiter == "\t" and any(",\t" in line for line in bare)
        if divides_most and not beside_commas and delimiter != options.decimal:
            return delimiter
    return " "


def rows(source: Lines, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank."""
    for number, line in source:
        row = split(number, line, source, delimiter)
        if row.cells:
            yield row


def split(number: int, line: str, following: Lines, delimiter: str) -> Row:
    """The row that starts with this line. An open quote takes more lines from ``following``."""
    whole = chain([line], (later for _, later in following))
    tidied = (_tidy(part, delimiter) for part in whole)
    try:
        raw = next(csv.reader(tidied, delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"row {number}: {error}; is a quote left open?") from None
    cells = list(map(str.strip, raw))
    while cells and not cells[-1]:
        cells.pop()
    comment = bool(cells) and bool(_COMMENT.match(cells[0]))
    if comment:  # it may be a header, as NumPy writes one
        cells[0] = cells[0].lstrip("# ")
        if delimiter == " " and not cells[0]:
            del cells[0]
    return Row(number, line, cells, len(raw), comment)


def _tidy(line: str, delimiter: str) -> str:
    if _COMMENT.match(line):
        line = line.replace('"', "")  # or a quote could swallow the rows after it
    elif line.strip() == '""':  # how pandas writes a lone missing value
        line = "NA"
    return line.replace("\t", " ").strip() if delimiter == " " else f"{line}\n"
