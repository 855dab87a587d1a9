"""``read_array``: telling formats apart by their content."""

import io
import json
import os
import re
import warnings
from collections.abc import Sequence

import numpy as np

from hermfast.io.files import PathLike
from hermfast.io.readers import binary, foreign, formats
from hermfast.io.readers.cells import DROP_ADVICE
from hermfast.io.readers.choices import MAX_BYTES, Contents, ReadOptions, choose
from hermfast.io.readers.tables import read_table
from hermfast_kernels.types import Array

_ZIP = b"PK\x03\x04", b"PK\x05\x06"
# Version 5 ends its free text with a version and a byte order. Version 4 starts with five integers.
_MATLAB = re.compile(
    rb"(?s).{124}(\0\x01IM|\x01\0MI)|[\0-4]\0{3}.{8}[\0\1]\0{3}[\2-@]\0{3}[A-Za-z]"
    rb"|\0\0[\3\4].{9}\0{3}[\0\1]\0{3}[\2-@][A-Za-z]"
)
_PARQUET = re.compile(rb"PAR1[\0-\x08\x0e-\x1f]")
_HEAD = 1 << 16
_CONTROL = re.compile(r"[\x01-\x08]")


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
    options = ReadOptions(
        columns=columns,
        name=name,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        skip_rows=skip_rows,
        skip_footer=skip_footer,
        drop_missing=drop_missing,
        encoding=encoding,
        max_bytes=max_bytes,
    )
    values = read_contents(path, options).values
    if drop_missing and (missing := missing_rows(values)).any():
        warnings.warn(dropped_rows(path, missing), stacklevel=2)
        return values[~missing]
    return values


def missing_rows(values: Array) -> Array:
    """Which rows have a NaN."""
    if values.dtype.kind != "f" or values.ndim == 0:
        return np.zeros(values.shape[:1], bool)
    return np.asarray(np.isnan(values).any(axis=tuple(range(1, values.ndim))))


def dropped_rows(path: PathLike, missing: Array) -> str:
    if missing.all():
        raise ValueError(f"{path}: every row has a missing value; choose others with columns=")
    return f"{path}: dropped {missing.sum():,} of {len(missing):,} rows for missing values"


def missing_value(missing: Array, what: str) -> str:
    return f"{what} is missing in sample {missing.argmax() + 1:,}; {DROP_ADVICE}"


def read_contents(path: PathLike, options: ReadOptions) -> Contents:
    options = options.checked()
    try:
        content = _unpacked(path, options.max_bytes)
        if (contents := _binary(content, options)) is not None:
            return contents
        text = _text(content, options.encoding)
        del content  # it is as large as the text
        return _textual(text, options)
    except EOFError:
        raise ValueError(f"{path}: it is not a regular file, or changed while being read") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _unpacked(path: PathLike, limit: int) -> bytearray:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        binary.check_limit("it has", size, limit)
        content = binary.read_exactly(file, size)
    return binary.gunzipped(content, limit) if content.startswith(b"\x1f\x8b") else content


def _binary(content: bytearray, options: ReadOptions) -> Contents | None:
    if binary.is_cifar(content):
        return _from_array(binary.cifar(content, options.name), options)
    if _PARQUET.match(content):
        _refuse_name(options)
        return formats.parquet(content, options)
    foreign.refuse_by_bytes(content)
    if content.startswith(_ZIP):
        archive = binary.opened_zip(content)
        if "xl/workbook.xml" in archive.namelist():
            return formats.excel(content, archive, options)
        array = binary.npz(archive, options.name, options.max_bytes, options.words)
        return _from_array(array, options)
    is_npy = content.startswith(b"\x93NUMPY")
    if _MATLAB.match(content) and not (is_npy or binary.is_idx(content)):
        array = formats.matlab(content, options)
        if not options.drop_missing and (missing := missing_rows(array)).any():
            raise ValueError(missing_value(missing, "a value"))
        return _from_array(array, options)
    _refuse_name(options)
    if is_npy:
        return _from_array(binary.npy(content, options.words), options)
    return _from_array(binary.idx(content), options) if binary.is_idx(content) else None


def _refuse_name(options: ReadOptions) -> None:
    if options.name is not None:
        raise ValueError(
            f"only .npz, MATLAB, Excel and CIFAR-10 files have a part to choose with name=, got "
            f"{options.name!r}"
        )


def _from_array(array: Array, options: ReadOptions) -> Contents:
    """Labels given by a name are another array of the file, and left to the caller."""
    if options.skip_footer and array.ndim:
        array = array[: -options.skip_footer]
    if isinstance(options.labels, str):
        options = options._replace(labels=None)
    if options.columns is None and options.labels is None:
        return Contents(array)
    if array.ndim != 2:
        raise ValueError(f"its array has shape {array.shape}, and only a table has columns")
    numbers, label = choose([""] * array.shape[1], options)
    return Contents(array[:, numbers], labels=None if label is None else array[:, label])


def _text(content: bytearray, encoding: str | None) -> str:
    """With line feeds for all line ends."""
    encoding = encoding or json.detect_encoding(bytes(content[:4]))  # UTF-8, -16 or -32
    try:
        # Other bytes are kept as they are, and refused if the words that they spell are needed.
        text = content.decode(encoding, "surrogateescape")
    except (LookupError, UnicodeError):
        raise ValueError(f"it cannot be read as {encoding!r} text; see encoding=") from None
    if "\0" in text or _CONTROL.search(text, 0, _HEAD):
        raise ValueError("it is not text, nor a whole IDX, .npy, .npz or CIFAR-10 file")
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def _textual(text: str, options: ReadOptions) -> Contents:
    if not options.skip_rows and formats.is_arff(text):
        return formats.arff(text, options)
    try:
        return read_table(text, options)
    except ValueError:
        foreign.refuse_by_text(text)
        raise
