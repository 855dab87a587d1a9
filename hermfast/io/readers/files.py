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
from hermfast.io.readers.tables import listed_words, read_table
from hermfast_kernels.types import Array

_ZIP = b"PK\x03\x04", b"PK\x05\x06"
_MATLAB = re.compile(rb"MATLAB 5\.0 MAT-file")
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
    ValueError, with the row and column in a table. What could be read two ways gives an error or
    a UserWarning, which names the option that settles it. Nothing is unpickled.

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
    contents = read_contents(path, options)
    for ambiguity in contents.ambiguities:
        warnings.warn(f"{path}: {ambiguity}", stacklevel=2)
    if not drop_missing:
        return contents.values
    missing = missing_rows(contents.values)
    if not missing.any():
        return contents.values
    warnings.warn(dropped_rows(path, missing), stacklevel=2)
    return contents.values[~missing]


def missing_rows(values: Array) -> Array:
    """Which rows have a NaN."""
    if values.dtype.kind != "f" or values.ndim == 0:
        return np.zeros(values.shape[:1], bool)
    return np.asarray(np.isnan(values).any(axis=tuple(range(1, values.ndim))))


def dropped_rows(path: PathLike, missing: Array) -> str:
    if missing.all():
        raise ValueError(f"{path}: every row has a missing value; choose other columns")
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
            binary.check_limit(
                "it unpacks to",
                sum(part.file_size for part in archive.infolist()),
                options.max_bytes,
            )
            return _table(formats.excel(content, options), options._replace(delimiter="\t"))
        array = binary.npz(archive, options.name, options.max_bytes, options.words)
        return _from_array(array, options)
    if _MATLAB.match(content):
        array = formats.matlab(content, options)
        if not options.drop_missing and (missing := missing_rows(array)).any():
            raise ValueError(missing_value(missing, "a value"))
        return _from_array(array, options)
    _refuse_name(options)
    if content.startswith(b"\x93NUMPY"):
        return _from_array(binary.npy(content, options.words), options)
    return _from_array(binary.idx(content), options) if binary.is_idx(content) else None


def _refuse_name(options: ReadOptions) -> None:
    if options.name is not None:
        raise ValueError(
            "name is for .npz, MATLAB, Excel and CIFAR-10 files, and this is none of them; "
            f"got {options.name!r}"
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
        raise ValueError(f"columns needs a table, but its array has shape {array.shape}")
    numbers, label = choose([""] * array.shape[1], options)
    return Contents(array[:, numbers], labels=None if label is None else array[:, label])


def _text(content: bytearray, encoding: str | None) -> str:
    """With line feeds for all line ends."""
    try:
        # JSON's rule tells UTF-8, -16 and -32 apart. In other encodings only names can suffer.
        text = content.decode(encoding or json.detect_encoding(bytes(content[:4])), "replace")
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None
    if "\0" in text or _CONTROL.search(text, 0, _HEAD):
        raise ValueError("it is not text, nor a whole IDX, .npy, .npz or CIFAR-10 file")
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def _textual(text: str, options: ReadOptions) -> Contents:
    if not options.skip_rows and formats.is_arff(text):
        return formats.arff(text, options)
    try:
        return _table(text, options)
    except ValueError:
        foreign.refuse_by_text(text)
        raise


def _table(text: str, options: ReadOptions) -> Contents:
    if options.words and (words := listed_words(text)) is not None:
        return Contents(words, [""])
    return read_table(text, options)
