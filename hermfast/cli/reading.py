"""The options with which commands read a user's file."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from hermfast.data.fashion import fashion_mnist
from hermfast.data.files import read_array, read_with_names
from hermfast.data.tables import TableOptions
from hermfast_kernels.types import Array

File = Annotated[
    Path, Argument(help="IDX, .npy, .npz, CIFAR-10, a table, or the word fashion-mnist.")
]
Columns = Annotated[str | None, Option(help="Names, or positions from 0, with commas between.")]
Name = Annotated[str | None, Option(help="Which array of an .npz.")]
Delimiter = Annotated[str | None, Option(help="Of a table: , ; | : tab or space.")]
Decimal = Annotated[str | None, Option(help="A table's decimal mark.")]
Header = Annotated[bool | None, Option(help="Whether a table has a header.")]
SkipRows = Annotated[int, Option(help="Lines to skip at the top of a table.")]
Encoding = Annotated[str | None, Option(help="Of a table that is not in UTF-8 or UTF-16.")]
MaxBytes = Annotated[int, Option(help="The largest file or array to read.")]
Label = Annotated[int | None, Option(help="Keep one class, of fashion-mnist or of --labels.")]
Labels = Annotated[
    Path | None, Option(help="A file with each row's class, or the name of such a column.")
]


def table_options(
    columns: str | None, delimiter: str | None, decimal: str | None, header: bool | None, skip: int
) -> TableOptions:
    words = None if columns is None else [word.strip() for word in columns.split(",")]
    chosen = None if words is None else [int(w) if w.isdecimal() else w for w in words]
    delimiter = delimiter and {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter, delimiter)
    return TableOptions(chosen, delimiter, decimal, header, skip)


def read_samples(
    file: Path, options: TableOptions, name: str | None, encoding: str | None, max_bytes: int,
    label: int | None, labels: Path | None,
) -> tuple[Array, list[str] | None]:  # fmt: skip
    """Samples along the first axis, in their own shape."""
    if str(file) == "fashion-mnist" and not file.is_file():
        if options != TableOptions() or name or labels:
            raise ValueError("fashion-mnist takes --label, but no option for reading a file")
        return fashion_mnist(label=label)[0], None
    if (label is None) != (labels is None):
        raise ValueError("--label and --labels must be given together")
    data, names = read_with_names(file, options, name, encoding, max_bytes)
    if data.ndim == 0 or data.size == 0:
        raise ValueError(f"{file} must hold rows of numbers, got shape {data.shape}")
    if labels is None:
        return data, names
    column = str(labels)
    if names is None or (labels.is_file() and labels != file and column not in names):
        classes = read_array(labels, max_bytes=max_bytes, name="labels" if labels == file else None)
    elif column.isdecimal():
        raise ValueError(f"--labels takes a file, or a column's name in the header, got {column}")
    else:
        one_column = options._replace(columns=[column])
        classes = read_with_names(file, one_column, name, encoding, max_bytes)[0]
        kept = [j for j, title in enumerate(names) if title != column]
        data, names = data[:, kept], [names[j] for j in kept]
    if classes.size != len(data):
        raise ValueError(f"--labels must hold {len(data)} classes, got shape {classes.shape}")
    if label not in classes:
        raise ValueError(f"--label must be one of {np.unique(classes)[:20].tolist()}, got {label}")
    return data[classes.reshape(-1) == label], names
