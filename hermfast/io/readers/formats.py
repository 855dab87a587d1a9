"""ARFF, MATLAB, Excel and Parquet files, each of which a library reads."""

import contextlib
import csv
import importlib
import io
import math
import pickle
import re
import subprocess
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from hermfast._core.checks import one_of
from hermfast.io.readers import ambiguities
from hermfast.io.readers.binary import check_limit
from hermfast.io.readers.cells import cell_error, classes_of, fault, is_word
from hermfast.io.readers.choices import Contents, ReadOptions, choose
from hermfast.io.readers.tables import read_table
from hermfast_kernels.types import Array

_ARFF = re.compile(r"\s*+(%.*\s*+)*+@relation\s", re.IGNORECASE)
_ARFF_DATA = re.compile(r"^\s*@data\b.*", re.IGNORECASE | re.MULTILINE)
_BEYOND_SCIPY = re.compile(
    r"^\s*@attribute\s.*(\sstring\s*$|\{.*[^\0-\x7f])", re.IGNORECASE | re.MULTILINE
)
_LOAD_MATLAB = """
import io, pickle, sys, scipy.io
variables = scipy.io.loadmat(io.BytesIO(sys.stdin.buffer.read()), variable_names=sys.argv[1:])
pickle.dump(variables[sys.argv[1]], sys.stdout.buffer)
"""


def is_arff(text: str) -> bool:
    return bool(_ARFF.match(text))


def arff(text: str, options: ReadOptions) -> Contents:
    from scipy.io.arff import loadarff

    start = _ARFF_DATA.search(text)
    if start is None:
        raise ValueError("its ARFF data are damaged: there is no line @data")
    if re.compile(r"^\s*\{", re.MULTILINE).search(text, start.end()):
        raise ValueError("it is a sparse ARFF file; convert it with Weka's SparseToNonSparse")
    header_lines = text.count("\n", 0, start.end()) + 1
    if _BEYOND_SCIPY.search(text, 0, start.start()):  # its rows are still a table
        return read_table(text, options._replace(skip_rows=header_lines, header=False))
    with _reading("ARFF"):
        records, about = loadarff(io.StringIO(text))
    names = about.names()
    # SciPy ignores what a row has too many.
    too_long = re.compile(rf"^([^,\n'\"%]*,){{{len(names)}}} *[^\s%]", re.MULTILINE)
    if row := too_long.search(text, start.end()):
        number = text.count("\n", 0, row.start()) + 1
        raise cell_error(number, len(names), f"the row has more than {len(names)} values")

    def column(j: int) -> Array:
        values = records[names[j]]
        return values if values.dtype.kind == "f" else values.astype(str)

    return _from_columns(names, column, len(records), options)


def matlab(content: bytearray, options: ReadOptions) -> Array:
    """One variable: numbers in their own shape and dtype, or text."""
    from scipy import io as scipy_io
    from scipy import sparse

    with _reading("MATLAB"):
        listed = scipy_io.whosmat(io.BytesIO(content))
    variables = {title: (shape, kind) for title, shape, kind in listed if title[:2] != "__"}
    name = _one("variables", options.name, variables)
    shape, kind = variables[name]
    plain = kind in np.sctypeDict
    size = math.prod(shape) * (np.dtype(kind).itemsize if plain else 8)
    check_limit(f"its variable {name} takes", size, options.max_bytes)
    with _reading("MATLAB"):
        array = _matlab_variable(content, name)
        if sparse.issparse(array):
            array.check_format()
            array = array.toarray()
    array = np.asarray(array)
    if kind == "cell" and all(np.shape(x) == (1,) and x.dtype.kind == "U" for x in array.flat):
        array = np.array([cell[0] for cell in array.flat])
    if array.dtype.kind not in ("biufU" if options.words else "biuf"):
        raise ValueError(
            f"its variable {name} is no matrix of real numbers; make one in MATLAB, as with "
            "table2array, and save that"
        )
    return array.astype(kind, copy=False) if plain else array  # whole doubles are stored narrower


def _matlab_variable(content: bytearray, name: str) -> Any:
    """In a process of its own, since one wrong byte can crash SciPy's reader."""
    command = [sys.executable, "-P", "-W", "ignore", "-c", _LOAD_MATLAB, name]
    child = subprocess.run(command, input=content, capture_output=True, check=False)
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").splitlines()[-1:]
        raise ValueError("".join(last_words) or "SciPy's reader crashed on them")
    return pickle.loads(child.stdout)  # the child's own pickle, never the file's


def excel(content: bytearray, options: ReadOptions) -> str:
    """One sheet as text with tabs, since sheets are laid out as freely as text tables are."""
    openpyxl = _library("openpyxl", "an Excel workbook")
    with _reading("Excel"):
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        for sheet in sheets.values():
            sheet.reset_dimensions()  # some programs state them wrongly
        filled = [title for title, sheet in sheets.items() if any(map(_is_filled, sheet.values))]
    title = _one("sheets", options.name, sheets if options.name else filled)
    rows = []
    width = 1
    with _reading("Excel"):
        for row in sheets[title].values:
            rows.append(row)
            width = max(width, len(row))
            if 8 * len(rows) * width > options.max_bytes:
                break
    check_limit(f"its first {len(rows):,} rows take", 8 * len(rows) * width, options.max_bytes)
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [*map(_cell_text, row), *[""] * (width - len(row))] if width > 1 or _is_filled(row) else []
        for row in rows
    )
    return text.getvalue()


def _is_filled(row: tuple[Any, ...]) -> bool:
    return any(value is not None for value in row)


def _cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(int(value))
    return "" if value is None else " ".join(str(value).splitlines())


def parquet(content: bytearray, options: ReadOptions) -> Contents:
    arrow = _library("pyarrow", "a Parquet file")
    reader = _library("pyarrow.parquet", "a Parquet file")
    with _reading("Parquet"):
        file = reader.ParquetFile(arrow.BufferReader(content), page_checksum_verification=True)
        about = file.metadata
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    size = max(unpacked, 8 * about.num_rows * about.num_columns)
    check_limit("it unpacks to", size, options.max_bytes)
    with _reading("Parquet"):
        table = file.read()
        table.validate(full=True)
        names = table.column_names
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])

    def column(j: int) -> Array:
        values = table.column(j)
        types = arrow.types
        kind = values.type
        if types.is_nested(kind):
            raise ValueError(f"its column {names[j]!r} holds {kind}; leave it out with columns")
        with _reading("Parquet"):
            if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
                return values.cast(arrow.float64(), safe=False).to_numpy()
            return values.cast(arrow.string()).fill_null("").to_numpy()

    row_labels = [j for j, name in enumerate(names) if name in index]
    return _from_columns(names, column, table.num_rows, options, row_labels)


def _from_columns(
    names: list[str],
    column: Callable[[int], Array],
    count: int,
    options: ReadOptions,
    row_labels: Collection[int] = (),
) -> Contents:
    """``column(j)`` gives floats, with NaN for missing ones, or text."""
    count -= options.skip_footer or 0
    if count < 1:
        raise ValueError("it has no rows")
    chosen, label = choose(names, options, row_labels)
    if options.words and len(chosen) == 1:
        return Contents(column(chosen[0]))
    check_limit("its numbers take", 8 * count * len(chosen), options.max_bytes)
    values = np.empty((count, len(chosen)))
    warnings = []
    for place, j in enumerate(chosen):
        cells = column(j)[:count]
        numbers = classes_of(cells)
        if numbers.dtype.kind != "f":
            row = next(i for i, cell in enumerate(cells) if is_word(cell.strip()))
            raise cell_error(row + 1, j, fault(str(cells[row]), "."))
        bad = np.isinf(numbers) if options.drop_missing else ~np.isfinite(numbers)
        if bad.any():
            raise cell_error(int(bad.argmax()) + 1, j, fault(str(numbers[bad.argmax()]), "."))
        values[:, place] = numbers
        whole = np.array_equal(numbers, numbers.round())
        if (
            options.columns is None
            and whole
            and ambiguities.is_leftover(names[j], numbers.tolist())
        ):
            warnings.append(ambiguities.leftover_warning(j, names[j]))
    if options.skip_footer is None:
        warnings += ambiguities.about_the_last_values(values)
    labels = None if label is None else column(label)[:count]
    return Contents(values, [names[j] for j in chosen], labels, warnings)


def _one(what: str, name: str | None, known: Collection[str]) -> str:
    if not known:
        raise ValueError(f"it holds no {what} with data")
    if name is None and len(known) > 1:
        raise ValueError(f"it holds several {what}; choose one with name: {', '.join(known)}")
    return one_of("name", next(iter(known)) if name is None else name, known)


def _library(module: str, what: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(
            f"it is {what}, which needs {module}: pip install 'hermfast[formats]'"
        ) from None


@contextlib.contextmanager
def _reading(form: str) -> Iterator[None]:
    """These libraries raise errors of every type on a damaged file."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and the like
            yield
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise ValueError(f"its {form} data are damaged: {reason}") from None
