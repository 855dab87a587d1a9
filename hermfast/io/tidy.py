"""A tidy table: the one shape in which every experiment's numbers can be joined and exported."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from hermfast.io.files import PathLike, writing
from hermfast_kernels.types import Array

EVENT_COLUMNS = ("diverged_at", "stopped_at")  # steps, with −1 for never


class Tidy(NamedTuple):
    """Columns of equal length. Those named in ``keys`` together identify a line."""

    keys: list[str]
    columns: dict[str, Array]

    @classmethod
    def of(cls, keys: Sequence[str], blocks: Iterable[Mapping[str, Any]]) -> "Tidy":
        """Join blocks of lines. Within a block, the values broadcast against each other."""
        pieces: dict[str, list[Array]] = {}
        for block in blocks:
            for name, values in zip(block, np.broadcast_arrays(*block.values()), strict=True):
                pieces.setdefault(name, []).append(values.reshape(-1))
        return cls(list(keys), {name: np.concatenate(parts) for name, parts in pieces.items()})

    def groups(self, *names: str) -> Iterator[tuple[Any, "Tidy"]]:
        """Each distinct value, or tuple of values, of these columns, in order, with its lines."""
        lines: dict[Any, list[int]] = {}
        for i, value in enumerate(zip(*(self.columns[n].tolist() for n in names), strict=True)):
            lines.setdefault(value if len(names) > 1 else value[0], []).append(i)
        for value, rows in lines.items():
            yield value, Tidy(self.keys, {n: column[rows] for n, column in self.columns.items()})

    def lines(self, header: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        """CSV cells. A column that this table lacks is empty, as is an event that never came."""

        def cells(name: str) -> list[Any]:
            if name not in self.columns:
                return [""] * len(next(iter(self.columns.values())))
            values = self.columns[name].tolist()
            if name in EVENT_COLUMNS:
                return ["" if step < 0 else step for step in values]
            is_numeric = self.columns[name].dtype.kind in "biuf"
            return values if is_numeric else list(map(_escape_formula, values))

        return zip(*map(cells, header), strict=True)

    def to_csv(self, path: PathLike | IO[Any]) -> None:
        write_csv(path, list(self.columns), [self])


def write_csv(path: PathLike | IO[Any], header: Sequence[str], tables: Iterable[Tidy]) -> None:
    """One table after another, holding only one at a time."""
    with writing(path, text=True) as file:
        write_header(file, header)
        writer = csv.writer(_Lines(file))
        for table in tables:
            writer.writerows(table.lines(header))


def write_header(file: IO[Any], names: Sequence[str]) -> None:
    csv.writer(_Lines(file)).writerow(map(_escape_formula, names))


def _escape_formula(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


class _Lines:
    """Ends lines with a line feed. The writer keeps CR LF, so that it quotes a cell with either."""

    def __init__(self, file: IO[Any]) -> None:
        is_binary = isinstance(file, io.RawIOBase | io.BufferedIOBase)
        self._file = codecs.getwriter("utf-8")(file) if is_binary else file

    def write(self, line: str) -> None:
        self._file.write(line.removesuffix("\r\n") + "\n")
