"""Cutting a text into rows of cells. They are numbered as lines of the file, from 1."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from hermfast.io.readers.cells import place
from hermfast.io.readers.columns import FIRST_ROWS

# With no space after it, a "#" may start a label or a spreadsheet's error.
COMMENT = re.compile(r'(?m)^[ \t]*"?(?:#+[ \t].*|#)$')
_LINE = re.compile(r".+\n?|\n")
_FILLED = re.compile(r"[^\s,;|]")


class Row(NamedTuple):
    number: int
    start: int  # its offset in the text
    line: str
    cells: list[str]  # without trailing empty ones
    slots: int  # with them
    comment: bool

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def split_rows(text: str, delimiter: str, start: int = 0, number: int = 1) -> Iterator[Row]:
    """From the offset ``start``. A comment has cells too, since NumPy writes its header as one."""
    lines = enumerate(_LINE.finditer(text, start), number)

    def rest_of_quote() -> Iterator[str]:
        for _, line in lines:
            yield line[0]
        raise csv.Error  # or the reader would close the quote, with all rows inside it

    for number, match in lines:
        line = match[0].rstrip("\n")
        comment = bool(COMMENT.match(line))
        if comment:  # a quote in it could swallow the rows after it
            line = line.replace('"', "").lstrip("# \t")
        elif line == '""':  # how pandas writes a lone missing value
            line = "NA"
        first = line.replace("\t", " ").strip() if delimiter == " " else line
        parts = chain([first + "\n"], rest_of_quote())
        try:
            slots = next(csv.reader(parts, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            raise ValueError(f"{place(number)}: a quote in this row is never closed") from None
        cells = list(map(str.strip, slots))
        while cells and not cells[-1]:
            cells.pop()
        yield Row(number, match.start(), line, cells, len(slots), comment)


def lines_from_end(text: str) -> Iterator[slice]:
    """Those that hold more than delimiters, the last one first."""
    end = len(text)
    while end > 0:
        start = text.rfind("\n", 0, end) + 1
        if _FILLED.search(text, start, end):
            yield slice(start, end)
        end = start - 1


def find_delimiter(text: str, holding: str, decimal: str | None = None) -> str:
    """The first candidate that most lines have outside quotes, of those that match ``holding``."""
    lines = (line[0] for line in _LINE.finditer(text) if re.match(rf"(?!\s*#){holding}", line[0]))
    sample = list(islice(lines, FIRST_ROWS))
    # Titles come first, so the later half speaks for the data.
    bare = [re.sub(r'"[^"]*"', "0", line) for line in sample[len(sample) // 2 :]]
    for delimiter in ";\t|,":
        divides_most = sum(delimiter in line for line in bare) > len(bare) / 2
        beside_commas = delimiter == "\t" and any(",\t" in line for line in bare)
        if divides_most and not beside_commas and delimiter != decimal:
            return delimiter
    return " "
