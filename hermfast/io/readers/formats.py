"""MATLAB, Excel, Parquet and ARFF files."""

import csv
import importlib
import math
import pickle
import re
import subprocess
import sys
from io import BytesIO, StringIO
from typing import Any
from zipfile import ZipFile

import numpy as np

from hermfast.io.readers.cells import FORMULA, checked_value
from hermfast.io.readers.choices import (
    ReadError,
    ReadOptions,
    Samples,
    check_limit,
    choose_part,
    reading,
)
from hermfast.io.readers.columns import FIRST_ROWS, LAST_ROWS, choose_columns, refuse_totals
from hermfast.io.readers.tables import read_table
from hermfast_kernels.types import Array

_LOAD_MATLAB = """
import io, pickle, sys, scipy.io
variables = scipy.io.loadmat(io.BytesIO(sys.stdin.buffer.read()), variable_names=sys.argv[1:])
pickle.dump(variables[sys.argv[1]], sys.stdout.buffer)
"""
_ARFF_QUOTE = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""


@reading("MATLAB")
def matlab(file: BytesIO, options: ReadOptions) -> Array:
    """One variable: numbers in their own shape and dtype, or text."""
    import scipy.io
    import scipy.sparse

    listed = {name: about for name, *about in scipy.io.whosmat(file) if name[:2] != "__"}
    name = choose_part("variables", options.name, listed)
    shape, kind = listed[name]
    dtype = np.dtype(kind if kind in np.sctypeDict else float)
    check_limit(f"its variable {name} takes", math.prod(shape) * dtype.itemsize, options.max_bytes)
    # One wrong byte can crash SciPy's reader. A process pool cannot start in a pool's worker.
    command = [sys.executable, "-P", "-W", "ignore", "-c", _LOAD_MATLAB, name]
    child = subprocess.run(command, input=file.getvalue(), capture_output=True, check=False)
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(last_line or "SciPy's reader crashed on them")
    array = pickle.loads(child.stdout)  # the child's own pickle, never the file's
    if scipy.sparse.issparse(array):
        array.check_format()
        array = array.toarray()
    if kind == "cell" and all(np.shape(x) == (1,) and x.dtype.kind == "U" for x in array.flat):
        array = np.array([cell[0] for cell in array.flat])
    if array.dtype.kind not in ("biufU" if options.words else "biuf"):
        raise ReadError(
            f"its variable {name} is no matrix of real numbers; make one in MATLAB, as with "
            "table2array, and save that"
        )
    # MATLAB stores whole doubles in a narrower type.
    return array.astype(dtype, copy=False) if kind in np.sctypeDict else array


@reading("Excel")
def excel_as_text(file: BytesIO, archive: ZipFile, options: ReadOptions) -> str:
    """One sheet with tabs between its cells, since sheets are laid out as text tables are."""
    openpyxl = _library("openpyxl", "an Excel workbook")
    check_limit("it unpacks to", sum(m.file_size for m in archive.infolist()), options.max_bytes)
    book = openpyxl.load_workbook(file, read_only=True)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state them wrongly
    filled = [s.title for s in book.worksheets if any(set(row) - {None} for row in s.values)]
    title = choose_part("sheets", options.name, filled)
    rows = []
    width = 1
    for row in book[title].rows:
        rows.append(row)
        width = max(width, len(row))
        check_limit("its first rows take", 8 * len(rows) * width, options.max_bytes)
    stored_rows = rows
    if any(cell.data_type == "f" for row in rows for cell in row):
        sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[title]
        sheet.reset_dimensions()
        stored_rows = sheet.rows
    # Programs that compute nothing store no value, or else 0 and a request to compute.
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))

    def cell_text(cell: Any, stored: Any) -> str:
        value = stored.value
        absent = (value is None and stored.data_type == "n") or (is_stale and value == 0)
        if absent and cell.data_type == "f":
            return FORMULA + cell.coordinate
        if isinstance(value, bool):
            return str(int(value))
        return "" if value is None else " ".join(str(value).splitlines())

    text = StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    for row, stored_row in zip(rows, stored_rows, strict=True):
        cells = list(map(cell_text, row, stored_row)) + [""] * (width - len(row))
        writer.writerow([] if cells == [""] else cells)
    return text.getvalue()


def parquet(file: BytesIO, options: ReadOptions) -> Samples:
    arrow = _library("pyarrow", "a Parquet file")
    reader = _library("pyarrow.parquet", "a Parquet file")
    with reading("Parquet"):
        source = reader.ParquetFile(
            arrow.py_buffer(file.getvalue()), page_checksum_verification=True
        )
        about = source.metadata
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        size = max(unpacked, 8 * about.num_rows * about.num_columns)
        check_limit("it unpacks to", size, options.max_bytes)
        table = source.read()
        table.validate(full=True)
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    names = table.column_names
    table = table.slice(0, max(len(table) - (options.skip_footer or 0), 0))
    if not len(table):
        raise ValueError("it has no rows")

    @reading("Parquet")
    def column(j: int) -> Array:
        """Numbers, with NaN for a missing one, or else text."""
        values = table.column(j)
        types = arrow.types
        kind = values.type
        if types.is_nested(kind):
            raise ReadError(f"its column {names[j]!r} holds {kind}; leave it out with columns=")
        if types.is_integer(kind) and not values.null_count:
            return values.to_numpy()  # as floats, two long labels could become one
        if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
            return values.cast(arrow.float64(), safe=False).to_numpy()
        return values.cast(arrow.string()).fill_null("").to_numpy()

    def first_cells(j: int) -> list[str]:
        return [str(cell).removesuffix(".0") for cell in column(j)[:FIRST_ROWS]]

    chosen, label = choose_columns(names, options, first_cells, index)
    if options.words and len(chosen) == 1:
        return Samples(column(chosen[0]))
    for j, name in enumerate(names):
        if options.skip_footer is None and (name in index or j == label):
            last = map(str, column(j)[::-1][:LAST_ROWS])
            refuse_totals(first_cells(j), dict(enumerate(last, 1)), names_rows=False)
    decimal = options.decimal or "."
    values = np.empty((len(table), len(chosen)))
    for target, j in zip(values.T, chosen, strict=True):
        cells = column(j)
        target[:] = cells if cells.dtype.kind in "iuf" else np.nan
        for i in np.flatnonzero(~np.isfinite(target)).tolist():
            cell = str(cells[i]).strip()
            target[i] = checked_value(cell, i + 1, j, decimal, options.drop_missing)
    return Samples(values, [names[j] for j in chosen], None if label is None else column(label))


def arff(text: str, options: ReadOptions) -> Samples:
    """Its rows are a text table, once they have the attributes' names as a header."""
    start = re.search(r"(?im)^[ \t]*@data\b.*", text)
    if start is None:
        raise ValueError("its ARFF data are damaged: there is no line @data")
    head, body = text[: start.start()], text[start.end() :]
    if re.search(r"(?m)^[ \t]*\{", body):
        raise ValueError("it is a sparse ARFF file; convert it with Weka's SparseToNonSparse")

    def quoted(word: str) -> str:
        bare = re.sub(r"\\(.)", r"\1", word[1:-1]) if word[0] in "'\"" else word
        return '"' + bare.replace('"', '""') + '"'

    names = re.findall(rf"(?im)^[ \t]*@attribute\s+({_ARFF_QUOTE}|[^\s{{]+)", head)
    # Comments and weights go, and quotes become those of CSV.
    marked = rf"(?<![^\s,])({_ARFF_QUOTE})|%.*|, *\{{[^}}\n]*\}}"
    body = re.sub(marked, lambda match: quoted(match[1]) if match[1] else "", body)
    delimiter = "," if "," in body else " "
    table = "\n" * head.count("\n") + delimiter.join(map(quoted, names)) + body
    return read_table(table, options._replace(delimiter=delimiter, header=True))


def _library(module: str, what: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ReadError(
            f"it is {what}, which needs {module}; "
            'run pip install ".[formats]" in the hermfast folder'
        ) from None
