"""What every reader is given, what it returns, and how it refuses a file."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.checks import flag, integer, one_of
from hermfast_kernels.types import Array

MAX_BYTES = 1 << 31
# An option as a message names it, with the value that it advises.
NAMED_OPTION = re.compile(
    r"(?<= )(columns|name|delimiter|decimal|header|skip_rows|skip_footer|drop_missing|encoding"
    r'|max_bytes)=(\w+|"[^"]*")?'
)


class ReadOptions(NamedTuple):
    """Those of ``read_array`` in its order, and three for reading classes."""

    columns: Sequence[str | int] | None = None
    name: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    encoding: str | None = None
    max_bytes: int = MAX_BYTES
    skip_footer: int | None = None
    drop_missing: bool = False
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


class Samples(NamedTuple):
    values: Array  # along the first axis, in their own shape
    names: list[str] | None = None  # None for an array; an unnamed column of a table has ""
    classes: Array | None = None  # (rows,): numbers, or text


class ReadError(ValueError):
    """An error whose message already says what is wrong with the file."""


@contextmanager
def reading(form: str) -> Iterator[None]:
    """Libraries raise errors of every type on a damaged file. This makes them one ValueError."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about cell styles and the like
            yield
    except ReadError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise ReadError(f"its {form} data are damaged: {reason}") from None


def check_limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise ReadError(
            f"{what} {size:,} bytes, above the limit of {limit:,}; raise it with max_bytes="
        )


def choose_part(what: str, name: str | None, known: Collection[str]) -> str:
    """The name of the array or sheet to read, in a file that may have several."""
    if not known:
        raise ReadError(f"it holds no {what} with data")
    if name not in known and (name is not None or len(known) > 1):
        raise ReadError(f"its {what} are {', '.join(known)}; choose one of them with name=")
    return next(iter(known)) if name is None else name
