"""What a fitted model remembers of its table. It plays no part in its rows or its identity."""

from typing import NamedTuple

from hermfast.io.archive import NOTES
from hermfast.models.base import Source


class ColumnNotes(NamedTuple):
    names: list[str] | None = None  # "" for a column that had none
    standardized: bool = False


def note_columns(source: Source, notes: ColumnNotes) -> None:
    vars(source)[NOTES] = notes._asdict()


def column_notes(source: Source) -> ColumnNotes:
    saved = vars(source).get(NOTES, {})
    return ColumnNotes(**{name: saved[name] for name in ColumnNotes._fields if name in saved})


def column_names(source: Source) -> list[str]:
    """Those of its table, with x0, x1, … for columns that had none."""
    names = column_notes(source).names or [""] * source.dim
    return [name or f"x{j}" for j, name in enumerate(names)]
