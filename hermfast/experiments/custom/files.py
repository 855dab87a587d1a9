"""A table that names a file: something that hermfast saved, or the user's own numbers."""

import zipfile
from typing import Any

from hermfast.experiments.settings.file_reading import FileReading
from hermfast.io.readers.labelled import read_samples
from hermfast.store import load


class FileTable(FileReading):
    """``label_column`` is left out of the numbers, and is all that an argument ``y`` gets."""

    file: str
    label_column: str | int | None = None


def is_file_table(node: Any) -> bool:
    return isinstance(node, dict) and "type" not in node and isinstance(node.get("file"), str)


def read_file(table: FileTable, argument: str) -> Any:
    """Samples come as rows, and a single row or column as a vector unless they are samples."""
    if _is_saved(table.file):
        if extra := sorted(table.model_fields_set - {"file"}):
            raise ValueError(f"{table.file} was saved by hermfast, so {extra[0]} has no effect")
        return load(table.file)
    options = table.read_options()._replace(labels=table.label_column)
    values, _, classes = read_samples(table.file, options)
    if argument == "y" and classes is not None:
        return classes
    rows = values.reshape(len(values), -1)
    is_matrix = argument in ("x", "task", "inputs", "F", "W", "basis") or min(rows.shape) > 1
    return rows if is_matrix else rows.reshape(-1)


def _is_saved(path: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return "header.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False  # the reader says what is wrong with it
