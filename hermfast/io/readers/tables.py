"""Reading a table from text. Workbooks and ARFF files are turned into text, and come here too."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from hermfast.io.readers import cells
from hermfast.io.readers.choices import ReadOptions, Samples, check_limit
from hermfast.io.readers.columns import (
    FIRST_ROWS,
    LAST_ROWS,
    choose_columns,
    refuse_totals,
    row_labels_error,
)
from hermfast.io.readers.layout import find_layout
from hermfast.io.readers.rows import COMMENT, Row, find_delimiter, lines_from_end, split_rows
from hermfast_kernels.types import Array

_BLOCK_LETTERS = 1 << 20  # converted at once, which bounds the memory beside the text
_MISSING = cells.MISSING | cells.MISSING_WORDS | {"None"}
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def read_table(text: str, options: ReadOptions) -> Samples:
    """The numbers, (rows, columns) in float64, of a text whose lines end in line feeds."""
    if options.words:
        return Samples(_list_of_labels(text), [""])
    if options.skip_rows:  # blank lines keep the numbers of the rest
        text = re.sub(r".+\n?|\n", "\n", text, count=options.skip_rows)
    if options.skip_footer:
        footer = next(islice(lines_from_end(text), options.skip_footer - 1, None), slice(0, 0))
        text = text[: footer.start]
    table = _Table(text, options)
    if options.skip_footer is None:
        table.refuse_totals()
    usual, other = (",", ".") if table.delimiter == ";" else (".", ",")
    try:
        return table.read(options.decimal or usual)
    except cells.DecimalMarkError:
        if options.decimal or not table.has_decimal_mark(other):
            raise
    return table.read(other)


class _Table:
    def __init__(self, text: str, options: ReadOptions) -> None:
        self.text = text
        self.options = options
        self.delimiter = options.delimiter or find_delimiter(text, r"\D*\d", options.decimal)
        filled = (row for row in split_rows(text, self.delimiter) if row.cells)
        sample = list(islice(filled, FIRST_ROWS))
        self.layout = layout = find_layout(sample, self.delimiter, options)
        names = layout.names
        self.width = len(names)
        unnamed = [j for j, name in enumerate(names) if not name]
        self.empty = [j for j in unnamed if not any(row.cell(j) for row in layout.body)]
        # Positions count neither empty columns nor unnamed row labels.
        hidden = {0, *self.empty} if any(names) and not names[0] else set(self.empty)
        shown = [j for j in range(self.width) if j not in hidden]
        # R writes row numbers with no header too, and calls them X once it has read them back.
        no_header = not any(names) and options.labels != 0 and layout.quotes_row_labels()
        read_back = names[:2] == ["", "X"] and layout.column(1) == layout.column(0)
        numbered = "".join(layout.column(0)).isdecimal()
        if options.columns is None and numbered and (no_header or read_back):
            raise row_labels_error(1 + read_back)
        chosen, label = choose_columns(
            [names[j] for j in shown], options, lambda j: layout.column(shown[j])
        )
        self.columns = [shown[j] for j in chosen]
        self.label = None if label is None else shown[label]

    def refuse_totals(self) -> None:
        last: dict[int, Row] = {}
        for count, line in enumerate(islice(lines_from_end(self.text), LAST_ROWS), 1):
            with suppress(ValueError):  # the line is part of a quoted cell
                row = next(split_rows(self.text[line], self.delimiter))
                # Notes under a total have no numbers, and would be dropped as missing.
                in_body = line.start >= self.layout.body[0].start and not row.comment
                if in_body and (last or any(map(row.cell, self.columns))):
                    last[count] = row
        for j in sorted(set(range(self.width)) - set(self.columns)):
            words = {count: row.cell(j) for count, row in last.items()}
            refuse_totals(self.layout.column(j), words, names_rows=j == 0 and self.label != 0)

    def has_decimal_mark(self, mark: str) -> bool:
        """The first number decides that has a mark, unless this mark could part thousands in it."""
        first = self.layout.body[0]
        for row in split_rows(self.text, self.delimiter, first.start, first.number):
            for cell in filter(cells.NUMBER.fullmatch, map(row.cell, self.columns)):
                in_doubt = mark in cell and _COULD_BE_THOUSANDS.fullmatch(cell)
                if ("." in cell or "," in cell) and not in_doubt and not row.comment:
                    return mark in cell
        return False

    def read(self, decimal: str) -> Samples:
        packed = bytearray()  # which grows in place, so the numbers are never held twice
        labels = []
        for values, words in self._blocks(decimal):
            packed += np.ascontiguousarray(values, float).data
            labels += words
            check_limit("its first rows of numbers take", len(packed), self.options.max_bytes)
        return Samples(
            np.frombuffer(packed).reshape(-1, len(self.columns)),
            [self.layout.names[j] for j in self.columns],
            None if self.label is None else np.array(labels, object),
        )

    def _blocks(self, decimal: str) -> Iterator[tuple[Array | list[float], list[str]]]:
        """Numbers and labels. A block that pandas cannot take is read by row, to name any fault."""
        text = self.text
        row = self.layout.body[0]  # the last whose number is known
        start = row.start
        stop = next(lines_from_end(text)).stop
        size = _BLOCK_LETTERS * (1 + self.width // 200)  # pandas has a fixed cost for each column
        while start < stop:
            end = text.find("\n", start + size, stop) + 1 or stop
            try:
                yield self._plain_block(text[start:end], decimal)
            except ValueError:
                number = row.number + text.count("\n", row.start, start)
                for row in split_rows(text, self.delimiter, start, number):
                    if row.start >= end:
                        end = row.start  # a quoted cell may have gone past the block
                        break
                    yield self._row(row, decimal)
                else:
                    return
            start = end

    def _plain_block(self, block: str, decimal: str) -> tuple[Array, list[str]]:
        """Raises ValueError unless all rows are equally long and all their numbers are valid."""
        import pandas

        may_lack = self.options.drop_missing
        block = COMMENT.sub("", block) if "#" in block else block
        is_exact = np.lib.NumpyVersion(pandas.__version__) >= "3.1.0"  # without being asked to be
        frame = pandas.read_csv(
            io.BytesIO(block.encode(errors="replace" if self.label is None else "strict")),
            sep=r"\s+" if self.delimiter == " " else self.delimiter,
            decimal=decimal,
            header=None,
            dtype=None if self.label is None else {self.label: object},
            skipinitialspace=True,
            na_filter=may_lack,
            na_values=dict.fromkeys(self.columns, _MISSING) if may_lack else None,
            keep_default_na=False,
            low_memory=False,
            **({} if is_exact else {"float_precision": "round_trip"}),
        )
        slots = frame.shape[1]
        unused = [*self.empty, *range(self.width, slots)]
        if slots < self.width or any((frame[j] != "").any() for j in unused):
            raise ValueError
        # pandas fills up a short row with empty cells, so only a count tells it from those.
        if frame[slots - 1].hasnans or (frame[slots - 1] == "").any():
            bare = re.sub(r'"[^"]*"', "0", block)
            if self.delimiter == " " or bare.count(self.delimiter) + len(frame) != frame.size:
                raise ValueError
        is_whole = self.columns == list(range(slots))  # choosing columns takes time
        values = (frame if is_whole else frame[self.columns]).to_numpy()
        if values.dtype.kind not in "iuf":  # perhaps only because of rows of empty cells
            filled = re.sub(rf"\n[{self.delimiter}]+(?=\n)", "", block)
            if filled == block:
                raise ValueError
            return self._plain_block(filled, decimal)
        if np.isinf(values).any() if may_lack else not np.isfinite(values).all():
            raise ValueError
        return values, [] if self.label is None else frame[self.label].tolist()

    def _row(self, row: Row, decimal: str) -> tuple[list[float], list[str]]:
        """A row of empty cells is blank, unless missing values are counted."""
        may_lack = self.options.drop_missing
        if row.comment or not (row.cells or (may_lack and row.slots >= self.width > 1)):
            return [], []
        stray = [j for j in self.empty if row.cell(j)]
        if stray or len(row.cells) > self.width or row.slots < self.width:
            column = stray[0] if stray else min(len(row.cells), self.width)
            raise ValueError(
                f"{cells.place(row.number, column)}: the row has {len(row.cells)} cells where "
                f"others have {self.width - len(self.empty)}; if it is no part of the table, leave "
                "it out with skip_rows= or skip_footer=, or else see delimiter= and decimal="
            )
        values = [
            cells.checked_value(row.cell(j), row.number, j, decimal, may_lack) for j in self.columns
        ]
        return values, [] if self.label is None else [row.cell(self.label)]


def _list_of_labels(text: str) -> Array:
    """The entries of one row, or of a column that may have row labels beside it."""
    delimiter = find_delimiter(text, r"\s*\S")
    last_line = text[next(lines_from_end(text), slice(0))]
    if delimiter == " " and '" "' not in text and any(map(cells.is_word, last_line.split())):
        delimiter = "\t"  # a label may be several words
    listed = [row.cells for row in split_rows(text, delimiter) if row.cells and not row.comment]
    if listed and listed[0] == ["", "0"]:  # pandas' header for a column with no name
        del listed[0]
    if len(listed) == 1:
        return np.array(listed[0], object)
    width = max(map(len, listed), default=0)
    if width > 2 or (width == 2 and len({row[0] for row in listed}) < len(listed)):
        raise ValueError("it must list one label for each row, but has several columns")
    return np.array([row[-1] if len(row) == width else "" for row in listed], object)
