"""``read_array``: telling formats apart by their content."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Sequence
from io import BytesIO, TextIOWrapper
from zipfile import ZipFile

import numpy as np

from hermfast.io.files import PathLike
from hermfast.io.readers import binary, foreign, formats
from hermfast.io.readers.cells import DROP_ADVICE
from hermfast.io.readers.choices import MAX_BYTES, ReadOptions, Samples, check_limit, reading
from hermfast.io.readers.columns import choose_columns
from hermfast.io.readers.tables import read_table
from hermfast_kernels.types import Array

# Version 5 ends its free text with a version and a byte order. Version 4 starts with five integers.
_MATLAB = re.compile(
    rb"(?s).{124}(\0\x01IM|\x01\0MI)|[\0-4]\0{3}.{8}[\0\1]\0{3}[\2-@]\0{3}[A-Za-z]"
    rb"|\0\0[\3\4].{9}\0{3}[\0\1]\0{3}[\2-@][A-Za-z]"
)
_PARQUET = re.compile(rb"PAR1[\0-\x08\x0e-\x1f]")
_ARFF = re.compile(r"\s*+(%.*\s*+)*+@relation\s", re.IGNORECASE)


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
    skip_footer: int | None = None,
    drop_missing: bool = False,
) -> Array:
    """Read an array (IDX, .npy, .npz, CIFAR-10, MATLAB) or a table (text, ARFF, xlsx, Parquet).

    The content decides the format, not the file's name, and it may be gzipped. Arrays keep their
    shape and dtype; a table is (rows, columns) in float64. Whatever is damaged or missing raises
    ValueError, with the row and column in a table. What could be read two ways is refused too,
    with the option that settles it. Nothing is unpickled.

    Args:
        columns: names, or positions from 0, of the columns to keep.
        name: which array of an .npz, MATLAB variable or Excel sheet; "images" (the default) or
            "labels" for CIFAR-10.
        delimiter, decimal, header, skip_rows, encoding: settle what a table leaves open. A space
            as delimiter stands for any run of blanks; ``header`` says whether the table has one.
        max_bytes: the most that the file, its unpacked content or its array may take; 2 GiB.
        skip_footer: how many lines to leave out at the end, not counting blank ones. 0 says that
            the last rows are data, whatever they look like.
        drop_missing: leave out the rows in which a chosen column has no value, and count them in
            a UserWarning.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "t.csv").write_text("a;b\\n1,5;2\\n")
    ...     read_array(f"{folder}/t.csv", columns=["a"])
    array([[1.5]])
    """
    layout = delimiter, decimal, header, skip_rows
    options = ReadOptions(columns, name, *layout, encoding, max_bytes, skip_footer, drop_missing)
    samples = read_contents(path, options)
    return (complete_rows(samples, path, drop=True) if drop_missing else samples).values


def complete_rows(samples: Samples, path: PathLike, drop: bool) -> Samples:
    """A row that lacks a value or its class is refused, or else dropped with a warning."""
    values, names, classes = samples
    missing = unusable = _has_nan(values)
    if classes is not None:
        unusable = missing | (classes == "" if classes.dtype == object else _has_nan(classes))
    if not unusable.any():
        return samples
    if not drop:
        row = unusable.argmax()
        what = "a value" if missing[row] else "the label"
        raise ValueError(f"{path}: {what} is missing in sample {row + 1:,}; {DROP_ADVICE}")
    if unusable.all():
        raise ValueError(f"{path}: every row has a missing value; choose others with columns=")
    count = f"{unusable.sum():,} of {len(unusable):,}"
    warnings.warn(f"{path}: dropped {count} rows for missing values", stacklevel=3)
    return Samples(values[~unusable], names, None if classes is None else classes[~unusable])


def _has_nan(values: Array) -> Array:
    if values.dtype.kind != "f" or values.ndim == 0:
        return np.zeros(values.shape[:1], bool)
    return np.asarray(np.isnan(values).any(axis=tuple(range(1, values.ndim))))


def read_contents(path: PathLike, options: ReadOptions) -> Samples:
    """Rows with a missing value are still here, as NaN, so that they line up with other files."""
    options = options.checked()
    try:
        return _read(_load(path, options.max_bytes), options)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _load(path: PathLike, limit: int) -> BytesIO:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        check_limit("it has", size, limit)
        content = file.read(size + 1)
    if len(content) != size:
        raise ValueError("it is not a regular file, or changed while being read")
    return (
        binary.gunzip(BytesIO(content), limit) if content[:2] == b"\x1f\x8b" else BytesIO(content)
    )


def _read(file: BytesIO, options: ReadOptions) -> Samples:
    head = file.getvalue()[:1024]
    if binary.is_cifar(file.getvalue()):
        return _from_array(binary.cifar(file, options), options)
    foreign.refuse_known(head, foreign.BY_FIRST_BYTES)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with reading("zip"):
            archive = ZipFile(file)
        if "xl/workbook.xml" not in archive.namelist():
            return _from_array(binary.npz(archive, options), options)
        text = formats.excel_as_text(file, archive, options)
        return read_table(text, options._replace(delimiter="\t"))
    is_npy = head.startswith(b"\x93NUMPY")
    if _MATLAB.match(head) and not (is_npy or binary.is_idx(head)):
        array = formats.matlab(file, options)
        if not options.drop_missing and (missing := _has_nan(array)).any():
            raise ValueError(f"a value is missing in row {missing.argmax() + 1:,}; {DROP_ADVICE}")
        return _from_array(array, options)
    if options.name is not None:
        raise ValueError(
            f"only .npz, MATLAB, Excel and CIFAR-10 files have a part to choose with name=, got "
            f"{options.name!r}"
        )
    if is_npy:
        return _from_array(binary.npy(file, options), options)
    if binary.is_idx(head):
        return _from_array(binary.idx(file), options)
    if _PARQUET.match(head):
        return formats.parquet(file, options)
    text = _decode(file, options.encoding or json.detect_encoding(head))  # UTF-8, -16 or -32
    if not options.skip_rows and _ARFF.match(text):
        return formats.arff(text, options)
    try:
        return read_table(text, options)
    except ValueError:
        foreign.refuse_known(head, foreign.BY_FIRST_LINES)
        raise


def _from_array(array: Array, options: ReadOptions) -> Samples:
    """Labels given by a name are another array of the file, and left to the caller."""
    if options.skip_footer and array.ndim:
        array = array[: -options.skip_footer]
    if isinstance(options.labels, str):
        options = options._replace(labels=None)
    if options.columns is None and options.labels is None:
        return Samples(array)
    if array.ndim != 2:
        raise ValueError(f"its array has shape {array.shape}, and only a table has columns")
    numbers, label = choose_columns([""] * array.shape[1], options)
    return Samples(array[:, numbers], classes=None if label is None else array[:, label])


def _decode(file: BytesIO, encoding: str) -> str:
    """With line feeds for all line ends. Bytes that are not text are refused only if needed."""
    try:
        with TextIOWrapper(file, encoding, "surrogateescape") as source:
            text = source.read()
    except (LookupError, UnicodeError):
        raise ValueError(f"it cannot be read as {encoding!r} text; see encoding=") from None
    if "\0" in text or re.search(r"[\x01-\x08]", text[: 1 << 16]):
        raise ValueError("it is not text, nor a whole IDX, .npy, .npz or CIFAR-10 file")
    return text.removeprefix("\ufeff").removesuffix("\x1a")
