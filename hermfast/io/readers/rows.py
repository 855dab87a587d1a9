"""Cutting a text into rows. They are numbered as lines of the file, from 1."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from hermfast.io.readers.cells import place

SAMPLE_ROWS = 200  # the layout is judged from these, and then enforced on all
# With no space after it, a "#" may start a label or a spreadsheet's error.
COMMENT = r'[ \t]*"?(?:#+[ \t].*|#)$'
_LINE = re.compile(r".+\n?|\n")
_FILLED = re.compile(r"[^\s,;|]")

Lines = Iterator[tuple[int, re.Match[str]]]


class Row(NamedTuple):
    number: int
    start: int  # its offset in the text
    line: str
    cells: list[str]  # without trailing empty ones
    slots: int  # with them
    comment: bool

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def lines(text: str, start: int = 0, number: int = 1) -> Lines:
    return enumerate(_LINE.finditer(text, start), number)


def lines_from_end(text: str) -> Iterator[tuple[int, int]]:
    """The span of each line that has more than delimiters, the last one first."""
    end = len(text)
    while end > 0:
        start = text.rfind("\n", 0, end) + 1
        if _FILLED.search(text, start, end):
            yield start, end
        end = start - 1


def guess_delimiter(source: Lines, decimal: str | None) -> str:
    """The first candidate that most lines with a digit have, outside quotes."""
    numeric = (line[0] for _, line in source if re.match(r"(?!\s*#)\D*\d", line[0]))
    sample = list(islice(numeric, SAMPLE_ROWS))
    # Titles come first, so the later half speaks for the data.
    bare = [re.sub(r'"[^"]*"', "0", line).strip(" \n") for line in sample[len(sample) // 2 :]]
    for delimiter in ";\t|,":
        divides_most = sum(delimiter in line for line in bare) > len(bare) / 2
        beside_commas = delimiter == "\t" and any(",\t" in line for line in bare)
        if divides_most and not beside_commas and delimiter != decimal:
            return delimiter
    return " "


def rows(source: Lines, delimiter: str) -> Iterator[Row]:
    """Blank ones too. A comment has cells as well, since NumPy writes its header as one."""
    for number, match in source:
        line = match[0].rstrip("\n")
        comment = bool(re.match(COMMENT, line))
        if comment:  # a quote in it could swallow the rows after it
            line = line.replace('"', "").lstrip("# \t")
        elif line == '""':  # how pandas writes a lone missing value
            line = "NA"
        first = line.replace("\t", " ").strip() if delimiter == " " else line
        parts = chain([first + "\n"], _rest_of_quote(source))
        try:
            raw = next(csv.reader(parts, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            raise ValueError(f"{place(number)}: a quote in this row is never closed") from None
        cells = list(map(str.strip, raw))
        while cells and not cells[-1]:
            cells.pop()
        yield Row(number, match.start(), line, cells, len(raw), comment)


def _rest_of_quote(source: Lines) -> Iterator[str]:
    for _, line in source:
        yield line[0]
    raise csv.Error  # or the reader would close the quote in silence, with all rows inside it
