"""``read_array``: telling formats apart by their content."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hermfast._checks import integer, one_of
from hermfast._files import PathLike
from hermfast.data import binary
from hermfast.data.tables import TableOptions, chosen_columns, read_table
from hermfast_kernels.types import Array

MAX_BYTES = 1 << 31
_FOREIGN = {
    rb"\x80[\x02-\x05]": "a Python pickle, which hermfast never loads",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"\x89HDF": "an HDF5 file",
    rb"%PDF": "a PDF document",
    rb"PAR1": "a Parquet file",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    rb"BZh\d|\xfd7zXZ": "a bzip2 or xz archive; unpack it first",
    rb"(?s).{257}ustar": "a tar archive; unpack it first",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": "an HTML or XML page",
}


def read_array(
    path: PathLike,
    *,
    columns: Sequence[str | int] | None = None,
    name: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    max_bytes: int = MAX_BYTES,
) -> Array:
    """Read IDX, .npy, .npz, a CIFAR-10 binary batch or a text table, gzipped or not.

    The content decides the format, not the file's name. Binary arrays keep their shape and dtype;
    a table is (rows, columns) in float64. Whatever is damaged, missing or ambiguous raises
    ValueError, with the row and column in a table. Nothing is unpickled.

    Args:
        columns: names, or positions from 0, of the columns to keep.
        name: which array of an .npz; "images" (the default) or "labels" for CIFAR-10.
        delimiter, decimal, header, skip_rows, encoding: settle what a table leaves open. A space
            as delimiter stands for any run of blanks; ``header`` says whether the table has one.
        max_bytes: the most that the file, its unpacked content or its array may take; 2 GiB.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "t.csv").write_text("a;b\\n1,5;2\\n")
    ...     read_array(f"{folder}/t.csv", columns=["a"])
    array([[1.5]])
    """
    options = TableOptions(columns, delimiter, decimal, header, skip_rows)
    return read_with_names(path, options, name, encoding, max_bytes)[0]


def read_with_names(
    path: PathLike, options: TableOptions, name: str | None, encoding: str | None, max_bytes: int
) -> tuple[Array, list[str] | None]:
    """``read_array``, and the names of a table's columns."""
    limit, options = integer("max_bytes", max_bytes, 1), _checked(options)
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            binary.check_limit("it has", size, limit)
            content = binary.read_exactly(file, size)
        if content.startswith(b"\x1f\x8b"):
            content = binary.gunzipped(content, limit)
        array = _binary_array(content, name, limit)
        if array is None:
            return read_table(_text(content, encoding), options, limit)
        if options.columns is not None:
            if array.ndim != 2:
                raise ValueError(f"columns needs a table, but its array has shape {array.shape}")
            array = array[:, chosen_columns(options.columns, [""] * array.shape[1])]
        return array, None
    except EOFError:
        raise ValueError(f"{path}: it is not a regular file, or changed while being read") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _checked(options: TableOptions) -> TableOptions:
    columns: Any = options.columns
    if columns is not None:
        columns = (
            list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]
        )
        if not columns:
            raise ValueError("columns must name at least one column, got none")
    if options.decimal is not None:
        one_of("decimal", options.decimal, (".", ","))
    if options.delimiter is not None:
        one_of("delimiter", options.delimiter, (",", ";", "\t", " ", "|", ":"))
    if options.header not in (None, True, False):
        raise TypeError(f"header must be True, False or None, got {options.header!r}")
    header = None if options.header is None else bool(options.header)
    return options._replace(
        columns=columns, header=header, skip_rows=integer("skip_rows", options.skip_rows)
    )


def _binary_array(content: bytearray, name: str | None, limit: int) -> Array | None:
    if content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return binary.npz(content, name, limit)
    if binary.is_cifar(content):
        return binary.cifar(content, name)
    if name is not None:
        raise ValueError(f"name is for .npz and CIFAR-10 files, and this is neither; got {name!r}")
    if content.startswith(b"\x93NUMPY"):
        return binary.npy(content)
    return binary.idx(content) if binary.is_idx(content) else None


def _text(content: bytearray, encoding: str | None) -> str:
    for pattern, what in _FOREIGN.items():
        if re.match(pattern, content[:1024]):
            raise ValueError(f"it is {what}")
    try:
        # JSON's rule tells UTF-8, -16 and -32 apart. In other encodings only names can suffer.
        text = content.decode(encoding or json.detect_encoding(bytes(content[:4])), "replace")
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    if re.search(r"[\x00-\x08]", text):
        raise ValueError("it is not text, nor a whole IDX, .npy, .npz or CIFAR-10 file")
    return text
