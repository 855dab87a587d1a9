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
import zipfile
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from hermfast.io.readers import margins
from hermfast.io.readers.binary import check_limit, the_one
from hermfast.io.readers.cells import checked_value, place
from hermfast.io.readers.choices import Contents, ReadOptions, choose
from hermfast.io.readers.rows import SAMPLE_ROWS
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
    # SciPy ignores what a row has too many, which is right only for a weight in braces.
    too_long = re.compile(rf"^([^,\n'\"%]*,){{{len(names)}}} *[^\s%{{]", re.MULTILINE)
    if row := too_long.search(text, start.end()):
        number = text.count("\n", 0, row.start()) + 1
        raise ValueError(f"{place(number, len(names))}: the row has more than {len(names)} values")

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
    name = the_one("variables", options.name, variables)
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


def excel(content: bytearray, archive: zipfile.ZipFile, options: ReadOptions) -> Contents:
    """One sheet, read as text with tabs, since sheets are laid out as freely as text tables are."""
    openpyxl = _library("openpyxl", "an Excel workbook")
    unpacked = sum(part.file_size for part in archive.infolist())
    check_limit("it unpacks to", unpacked, options.max_bytes)

    def sheets(stored_values: bool) -> dict[str, Any]:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=stored_values)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state them wrongly
        return {sheet.title: sheet for sheet in book.worksheets}

    with _reading("Excel"):
        written = sheets(False)
        filled = [title for title, sheet in written.items() if any(map(_is_filled, sheet.values))]
    title = the_one("sheets", options.name, written if options.name else filled)
    rows = []
    has_formulas = False
    width = 1
    with _reading("Excel"):
        for row in written[title].rows:
            rows.append([cell.value for cell in row])
            has_formulas |= any(cell.data_type == "f" for cell in row)
            width = max(width, len(row))
            if 8 * len(rows) * width > options.max_bytes:
                break
    check_limit(f"its first {len(rows):,} rows take", 8 * len(rows) * width, options.max_bytes)
    # A number that overflows stands for a formula with no value, so its row stays data, but fails.
    uncomputed: dict[str, str] = {}
    if has_formulas:
        with _reading("Excel"):
            stored = list(sheets(True)[title].rows)
        # Programs that compute nothing store no value, or else 0 and a request to compute.
        stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
        for values, cells in zip(rows, stored, strict=True):
            for j, cell in enumerate(cells):
                absent = (cell.value is None and cell.data_type == "n") or (
                    stale and cell.value == 0
                )
                if absent and cell.value != values[j]:
                    values[j] = f"{len(uncomputed) + 1}e999"
                    uncomputed[values[j]] = cell.coordinate
                else:
                    values[j] = cell.value
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [*map(_cell_text, row), *[""] * (width - len(row))] if width > 1 or _is_filled(row) else []
        for row in rows
    )
    return _read_sheet(text.getvalue(), options._replace(delimiter="\t"), uncomputed)


def _read_sheet(text: str, options: ReadOptions, uncomputed: dict[str, str]) -> Contents:
    """``uncomputed`` gives the cell of each stand-in for a formula. Only needed ones refuse."""

    def refusal(stand_in: str) -> str:
        return (
            f"it has formulas with no stored value, as in {uncomputed[stand_in]}; open it in a "
            "spreadsheet, recalculate it and save it"
        )

    try:
        contents = read_table(text, options)
    except ValueError as error:
        if not uncomputed:
            raise
        words = re.findall(r"\w+", str(error))
        if uncomputed.keys().isdisjoint(words):
            raise ValueError(f"{error}. Also, {refusal(next(iter(uncomputed)))}") from None
    else:
        listed = contents.values if options.words else contents.labels
        words = [*(contents.names or ()), *(() if listed is None else listed)]
    if needed := next((word for word in words if word in uncomputed), None):
        raise ValueError(refusal(needed))
    return contents


def _is_filled(row: Any) -> bool:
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
            raise ValueError(f"its column {names[j]!r} holds {kind}; leave it out with columns=")
        with _reading("Parquet"):
            if types.is_integer(kind) and not values.null_count:
                return values.to_numpy()  # as floats, two long labels could become one
            if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
                return values.cast(arrow.float64(), safe=False).to_numpy()
            return values.cast(arrow.string()).fill_null("").to_numpy()

    return _from_columns(names, column, table.num_rows, options, index)


def _from_columns(
    names: list[str],
    column: Callable[[int], Array],
    count: int,
    options: ReadOptions,
    index: Collection[object] = (),
) -> Contents:
    """``column(j)`` gives numbers, with NaN for missing ones, or text. ``index`` has names."""
    count -= options.skip_footer or 0
    if count < 1:
        raise ValueError("it has no rows")

    def first_cells(j: int) -> list[str]:
        return [str(cell).removesuffix(".0") for cell in column(j)[:SAMPLE_ROWS]]

    chosen, label = choose(names, options, first_cells, index)
    if options.words and len(chosen) == 1:
        return Contents(column(chosen[0]))
    if options.skip_footer is None:
        for j in (j for j, name in enumerate(names) if name in index or j == label):
            last = map(str, column(j)[::-1][: margins.LAST_ROWS])
            margins.refuse_summaries(dict(enumerate(last, 1)), first_cells(j))
    check_limit("its numbers take", 8 * count * len(chosen), options.max_bytes)
    decimal = options.decimal or "."
    values = np.empty((count, len(chosen)))
    for target, j in zip(values.T, chosen, strict=True):
        cells = column(j)[:count]
        target[:] = cells if cells.dtype.kind in "iuf" else np.nan
        for i in np.flatnonzero(~np.isfinite(target)).tolist():
            target[i] = checked_value(
                str(cells[i]).strip(), i + 1, j, decimal, options.drop_missing
            )
    labels = None if label is None else column(label)[:count]
    return Contents(values, [names[j] for j in chosen], labels)


def _library(module: str, what: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(
            f"it is {what}, which needs {module}; "
            'run pip install ".[formats]" in the hermfast folder'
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
