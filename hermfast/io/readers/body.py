"""The rows of data under a header. pandas converts them, a block at a time.

A block that it does not take as a whole is read cell by cell, which also names any fault.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from hermfast.io.readers import rows
from hermfast.io.readers.binary import check_limit
from hermfast.io.readers.cells import (
    MISSING,
    MISSING_WORDS,
    NUMBER,
    DecimalMarkError,
    checked_value,
    place,
)
from hermfast.io.readers.choices import ReadOptions
from hermfast_kernels.types import Array

_BLOCK_LETTERS = 1 << 22  # converted at once, which bounds the memory beside the text
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")

Block = tuple[Array, list[str]]  # its numbers and its labels


@dataclass
class Body:
    text: str
    first: rows.Row
    delimiter: str
    width: int
    empty: list[int]  # the columns that must stay so
    columns: list[int]  # those to convert
    label: int | None
    options: ReadOptions

    def read(self) -> Block:
        """(rows, columns) in float64, with NaN for a missing value if those are to be dropped."""
        usual, other = (",", ".") if self.delimiter == ";" else (".", ",")
        try:
            return self._read(self.options.decimal or usual)
        except DecimalMarkError:
            if self.options.decimal or not self._decimal_is(other):
                raise
        return self._read(other)

    def _decimal_is(self, mark: str) -> bool:
        """Whether it is the first mark in a number. Refused if it could always mark thousands."""
        doubt = ""
        for row in self._rows(rows.lines(self.text, self.first.start, self.first.number)):
            for j in self.columns:
                cell = row.cell(j)
                if ("." in cell or "," in cell) and NUMBER.fullmatch(cell):
                    if mark not in cell or not _COULD_BE_THOUSANDS.fullmatch(cell):
                        return mark in cell
                    doubt = doubt or f"{place(row.number, j)}: {mark!r} in {cell!r}"
        raise ValueError(
            f'{doubt} could mark decimals or thousands; set decimal="{mark}" if it marks decimals, '
            "and otherwise save the table without it"
        )

    def _read(self, decimal: str) -> Block:
        packed = bytearray()  # which grows in place, so the numbers are never held twice
        labels = []
        number = self.first.number
        for block in self._blocks():
            values, words = self._converted(block, number, decimal)
            packed += np.ascontiguousarray(values).data
            labels += words
            check_limit("its first rows of numbers take", len(packed), self.options.max_bytes)
            number += block.count("\n")
        return np.frombuffer(packed).reshape(-1, len(self.columns)), labels

    def _converted(self, block: str, number: int, decimal: str) -> Block:
        # pandas would take a column of True for ones.
        self._by_cell(islice(self._rows(rows.lines(block, 0, number)), 1), decimal)
        for tidy in (False, True):
            with suppress(ValueError):
                return self._at_once(block, decimal, tidy)
        return self._by_cell(self._rows(rows.lines(block, 0, number)), decimal)

    def _blocks(self) -> Iterator[str]:
        """Whole rows, up to the last that holds anything. Each later block starts with "\\n"."""
        text = self.text
        start = self.first.start
        _, last = next(rows.lines_from_end(text))

        def line_end(offset: int) -> int:
            return last if (found := text.find("\n", offset, last)) < 0 else found

        while start < last:
            end = line_end(start + _BLOCK_LETTERS)
            in_quote = text.find('"', start, end) >= 0 and text.count('"', start, end) % 2
            limit = min(last, end + csv.field_size_limit())  # a lone quote may stand for inches
            while in_quote and end < limit:
                previous, end = end, line_end(end + 1)
                in_quote ^= text.count('"', previous, end) % 2
            yield text[start:end]
            start = end

    def _at_once(self, block: str, decimal: str, tidy: bool) -> Block:
        """Raises ValueError unless all rows are equally long, and all numbers sound."""
        import pandas

        delimiter = self.delimiter
        may_lack = self.options.drop_missing
        if "#" in block:
            block = re.sub(rf"(?m)\n{rows.COMMENT}", "", block)
        if tidy and not may_lack:  # of empty cells that only pad a row
            padding = delimiter if self.width - 1 in self.columns else ""
            lines = (line for line in block.split("\n") if line.strip(delimiter))
            block = "\n".join(line.rstrip(padding) for line in lines)
        if tidy and self.label is None:
            block = block.replace("−", "-")
        labelled = [] if self.label is None else [self.label]
        types = dict.fromkeys(self.columns, float) | dict.fromkeys(labelled, object)
        all_numbers = len(set(self.columns)) == self.width == self.first.slots
        missing = [*MISSING, *MISSING_WORDS, "None"]
        is_exact = np.lib.NumpyVersion(pandas.__version__) >= "3.1.0"  # without being asked to be
        frame = pandas.read_csv(
            io.BytesIO(block.encode(errors="strict" if labelled else "replace")),
            sep=r"\s+" if delimiter == " " else delimiter,
            decimal=decimal,
            header=None,
            dtype=float if all_numbers else types,
            skipinitialspace=True,
            na_filter=may_lack,
            na_values=dict.fromkeys(self.columns, missing) if may_lack else None,
            keep_default_na=False,
            low_memory=False,
            **({} if is_exact else {"float_precision": "round_trip"}),
        )
        slots = frame.shape[1]
        if slots < self.width:
            raise ValueError
        if any((frame[j] != "").any() for j in [*self.empty, *range(self.width, slots)]):
            raise ValueError
        # pandas fills up a short row with empty cells, so only a count tells it from those.
        ends = frame[slots - 1]
        if ends.hasnans or (ends == "").any():
            bare = re.sub(r'"[^"]*"', "0", block)
            count = len(bare.split()) if delimiter == " " else bare.count(delimiter) + len(frame)
            if count != frame.size:
                raise ValueError
        values = frame[self.columns].to_numpy()
        if np.isinf(values).any() if may_lack else not np.isfinite(values).all():
            raise ValueError
        return values, frame[self.label].tolist() if labelled else []

    def _by_cell(self, source: Iterator[rows.Row], decimal: str) -> Block:
        may_lack = self.options.drop_missing
        values = []
        labels = []
        for row in source:
            for j in self.columns:
                values.append(checked_value(row.cell(j), row.number, j, decimal, may_lack))
            if self.label is not None:
                labels.append(row.cell(self.label))
        return np.array(values), labels

    def _rows(self, source: rows.Lines) -> Iterator[rows.Row]:
        """Those of data. One of empty cells is blank, unless missing values are counted."""
        for row in rows.rows(source, self.delimiter):
            counted = self.options.drop_missing and row.slots >= self.width > 1
            if row.comment or not (row.cells or counted):
                continue
            stray = [j for j in self.empty if row.cell(j)]
            if stray or len(row.cells) > self.width or row.slots < self.width:
                column = stray[0] if stray else min(len(row.cells), self.width)
                raise ValueError(
                    f"{place(row.number, column)}: the row has {len(row.cells)} cells where others "
                    f"have {self.width - len(self.empty)}; if it is no part of the table, leave it "
                    "out with skip_rows= or skip_footer=, or else see delimiter= and decimal="
                )
            yield row
