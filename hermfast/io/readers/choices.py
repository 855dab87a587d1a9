"""What a reader is asked for, which columns that means, and what it gives back."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.checks import flag, integer, one_of
from hermfast.io.readers import margins
from hermfast.io.readers.cells import refuse_undecoded
from hermfast_kernels.types import Array

MAX_BYTES = 1 << 31
# An option as a message names it, with the value that it advises.
NAMED_OPTION = re.compile(
    r"(?<= )(columns|name|delimiter|decimal|header|skip_rows|skip_footer|drop_missing|encoding"
    r'|max_bytes)=(\w+|"[^"]*")?'
)


class ReadOptions(NamedTuple):
    """Those of ``read_array``, and three for reading classes."""

    columns: Sequence[str | int] | None = None
    name: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    skip_footer: int | None = None
    drop_missing: bool = False
    encoding: str | None = None
    max_bytes: int = MAX_BYTES
    labels: str | int | None = None  # a column of classes, to be kept apart from the numbers
    labels_may_be_absent: bool = False
    words: bool = False  # the file itself lists classes, so its values may be text

    def checked(self) -> "ReadOptions":
        columns: Any = self.columns
        if columns is not None:
            several = np.iterable(columns) and not isinstance(columns, str)
            columns = list(columns) if several else [columns]
            if not columns:
                raise ValueError("columns must name at least one column, got none")
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        if self.delimiter is not None:
            one_of("delimiter", self.delimiter, (",", ";", "\t", " ", "|", ":"))
        if self.header not in (None, True, False):
            raise TypeError(f"header must be True, False or None, got {self.header!r}")
        footer = self.skip_footer
        return self._replace(
            columns=columns,
            header=None if self.header is None else bool(self.header),
            skip_rows=integer("skip_rows", self.skip_rows),
            skip_footer=None if footer is None else integer("skip_footer", footer),
            drop_missing=flag("drop_missing", self.drop_missing),
            max_bytes=integer("max_bytes", self.max_bytes, 1),
        )


class Contents(NamedTuple):
    """Rows with a missing value are still here, as NaN, so that they line up with other files."""

    values: Array
    names: list[str] | None = None  # None for an array; an unnamed column of a table has ""
    labels: Array | None = None


def choose(
    names: list[str],
    options: ReadOptions,
    column: Callable[[int], list[str]] = lambda _: [],
    index: Collection[object] = (),
) -> tuple[list[int], int | None]:
    """The positions of the numbers, and of the labels. Row labels are read only on request.

    ``column(j)`` gives the first cells of a column, as text. ``index`` names known row labels.
    """
    names = [unicodedata.normalize("NFC", name) for name in names]  # accents have two spellings
    label = None
    absent = options.labels_may_be_absent and options.labels not in names
    if options.labels is not None and not absent:
        label = _position(options.labels, names, "the position of the labels")
    if options.columns is None:
        row_labels = margins.row_labels(names, column)
        wanted = [j for j in range(len(names)) if j not in row_labels and names[j] not in index]
    else:
        wanted = [_position(key, names, "a position in columns") for key in options.columns]
    numbers = [j for j in wanted if j != label]
    if not numbers:
        raise ValueError("it has no column of numbers beside its labels")
    return numbers, label


def _position(column: str | int, names: list[str], what: str) -> int:
    if not isinstance(column, str):
        return integer(what, column, 0, len(names) - 1)
    if not any(names):
        raise ValueError(
            f"it has no header, so column {column!r} must be given by position; "
            "if its first row does hold names, set header=True"
        )
    column = unicodedata.normalize("NFC", column)
    if column not in names:
        refuse_undecoded(names)
    if names.count(one_of("column", column, list(filter(None, names)))) > 1:
        raise ValueError(f"several columns are named {column!r}; choose by position")
    return names.index(column)
