import gzip
import io
import re
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

FRAME = pd.DataFrame(
    {"a": [0.1, 2.5, -3e-7, 4.0], "kind": ["oak", "pine", "oak", "oak"], "b": [7, 5, 1, 8]}
)
NUMBERS = FRAME[["a", "b"]].to_numpy(float)


def written(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def arff(frame):
    head = "% trees\n@relation t\n@attribute a real\n@attribute kind {oak,pine}\n"
    rows = frame.to_csv(header=False, index=False, na_rep="?")
    return f"{head}@attribute b integer\n@data\n{rows}".encode()


def matlab(**variables):
    return written(lambda file: scipy.io.savemat(file, variables, do_compression=True))


def opendocument(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")


TABLES = {
    "arff": arff,
    "xlsx": lambda frame: written(frame.to_excel),
    "parquet": lambda frame: written(frame.set_axis([9, 2, 4, 3]).to_parquet),
}
FILES = {form: write(FRAME) for form, write in TABLES.items()} | {"mat": matlab(x=NUMBERS)}


@pytest.mark.parametrize("form", TABLES)
def test_tables_share_columns_and_missing_values(read, form):
    np.testing.assert_array_equal(read(FILES[form], columns=["a", 2]), NUMBERS, strict=True)
    np.testing.assert_array_equal(read(gzip.compress(FILES[form]), columns="b"), NUMBERS[:, 1:])
    with pytest.raises(ValueError, match="'oak' is not a finite number"):
        read(FILES[form])
    holed = TABLES[form](FRAME.assign(a=[0.1, None, -3e-7, 4.0]))
    with pytest.raises(ValueError, match=r"missing .* drop_missing"):
        read(holed, columns=["a", "b"])
    with pytest.warns(UserWarning, match="dropped 1 of 4 rows"):
        kept = read(holed, columns=["a", "b"], drop_missing=True)
    np.testing.assert_array_equal(kept, NUMBERS[[0, 2, 3]])


@pytest.mark.parametrize("form", TABLES)
def test_tables_share_labels(command, tmp_path, form):
    (tmp_path / "t").write_bytes(TABLES[form](FRAME.assign(kind="oak")))
    lines = command("cumulants t --labels kind --label oak").splitlines()
    assert [line.split()[:3] for line in lines[1:]] == [["a", "4", "1.65"], ["b", "4", "5.25"]]


def test_matlab_variables(read, command, tmp_path):
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    kinds = np.array(["oak"] * 4 + ["pine"], object)
    x = np.vstack([NUMBERS, [100, 100]])
    content = matlab(x=x, images=images, y=kinds, s=scipy.sparse.eye(2), z=[1j], n=[[1], [np.nan]])
    np.testing.assert_array_equal(read(content, name="images"), images, strict=True)
    np.testing.assert_array_equal(read(content, name="x", columns=[1]), x[:, 1:])
    np.testing.assert_array_equal(read(content, name="s"), np.eye(2))
    for name, message in {None: "x, images.* name=", "z": "real numbers", "n": "drop_m"}.items():
        with pytest.raises(ValueError, match=message):
            read(content, name=name)
    (tmp_path / "t.mat").write_bytes(content)
    assert "5.25" in command("cumulants t.mat --name x --labels y --label oak")


def test_sheets_are_laid_out_as_text_tables_are(read):
    book = openpyxl.Workbook()
    for row in (["Trees"], [], ["who", "mass"], ["A", 4.5], ["B", 6], ["Total", 10.5]):
        book.active.append(row)
    other = book.create_sheet("Other")
    assert read(written(book.save), columns="mass", skip_footer=1).tolist() == [[4.5], [6]]
    other["C2"] = 1.234
    assert read(written(book.save), name="Other").tolist() == [[1.234]]
    with pytest.raises(ValueError, match=r"Sheet, Other.* name="):
        read(written(book.save))
    with pytest.raises(ValueError, match=r"'Total'.* skip_footer=1"):
        read(written(book.save), name="Sheet", columns="mass")


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return written(book.save)


def with_stored_value(content, value, recalculated):
    """As a spreadsheet saves formulas, or else as XlsxWriter does."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            part = re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % value, source.read(name))
            target.writestr(
                name, part.replace(b'fullCalcOnLoad="1"', b"") if recalculated else part
            )
    return file.getvalue()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([["a", "b"], [1, 2], ["=A2-1", "=B2-2"], [5, 6]], [[1, 2], [0, 0], [5, 6]]),
        ([[1, "=A1-1"], [5, "=A2-5"]], [[1, 0], [5, 0]]),
    ],
)
def test_formulas_need_stored_values(read, rows, expected):
    content = workbook(*rows)
    for uncomputed in (content, with_stored_value(content, 0, recalculated=False)):
        with pytest.raises(ValueError, match="formulas with no stored value"):
            read(uncomputed)
    assert read(with_stored_value(content, 0, recalculated=True)).tolist() == expected


@pytest.mark.parametrize(
    ("rows", "options", "cell"),
    [
        ([["a", "b", "c"], [1, 2, "=A2"], [5, 6, "=A3"]], {"columns": ["a", "b"]}, "C2"),
        ([["=A2", "=B2"], [1, 2], [5, 6]], {"skip_rows": 1}, "A1"),
        ([["a", "b"], [1, 2], [5, 6], ["=A2+A3", "=B2+B3"]], {"skip_footer": 1}, "A4"),
    ],
)
def test_formulas_that_are_left_out_need_no_values(read, rows, options, cell):
    assert read(workbook(*rows), **options).tolist() == [[1, 2], [5, 6]]
    for other in ({}, {"drop_missing": True}):
        with pytest.raises(ValueError, match=f"formulas with no stored value, as in {cell}"):
            read(workbook(*rows), **other)


def test_a_column_of_formulas_with_no_name(read):
    with pytest.raises(ValueError, match="formulas with no stored value, as in C2"):
        read(workbook(["a", "b"], [1, 2, "=A2"], [3, 4, "=A3"]))


def test_a_formula_as_a_title_a_name_or_a_class(read, command, tmp_path):
    assert read(workbook(["=TODAY()"], [], ["a", "b"], [1, 2])).tolist() == [[1, 2]]
    (tmp_path / "t").write_bytes(workbook(["a", "=B2"], [1, 2], [3, 4]))
    assert "no stored value, as in B1" in command("cumulants t", 2)
    (tmp_path / "t").write_bytes(workbook(["a", "k"], [1, "oak"], [3, "=B2"]))
    assert "no stored value, as in B3" in command("cumulants t --labels k --label oak", 2)


def test_whatever_scipy_reads(read):
    other_header = b"Written by another program".ljust(116) + FILES["mat"][116:]
    version_4 = written(lambda file: scipy.io.savemat(file, {"x": NUMBERS}, format="4"))
    for content in (other_header, version_4):
        np.testing.assert_array_equal(read(content), NUMBERS)
    weighted = FILES["arff"].replace(b",7\n", b",7,{0.5}\n").replace(b",5\n", b",5, {2}\n")
    np.testing.assert_array_equal(read(weighted, columns=["a", "b"]), NUMBERS)


def test_a_total_in_a_parquet_index(read):
    content = FRAME[["a", "b"]].set_axis(["x", "y", "z", "Total"]).to_parquet()
    with pytest.raises(ValueError, match=r"'Total'.* skip_footer=1"):
        read(content)
    np.testing.assert_array_equal(read(content, skip_footer=1), NUMBERS[:3])


def test_arff_beyond_plain_rows(read):
    with_strings = FILES["arff"].replace(b"{oak,pine}", b"string")
    np.testing.assert_array_equal(read(with_strings, columns=["a", "b"]), NUMBERS)
    quoted = (
        "@RELATION t\n@ATTRIBUTE 'who, or what' {'l\\'été, 5%',b}\n@ATTRIBUTE 2020 REAL\n@DATA\n"
        "'l\\'été, 5%', 1.5 % a note\n% b,7\n\"b\",2\n"
    )
    assert read(quoted, columns="2020").tolist() == [[1.5], [2]]
    with pytest.raises(ValueError, match="row 11, column 4: the row has 4"):
        read(FILES["arff"] + b"1,oak,2,3\n", columns="a")


def test_sizes_are_checked_before_unpacking(read):
    book = openpyxl.Workbook()
    book.active["XFD5000"] = 1
    zeros = np.zeros((200_000, 1))
    parquet = written(pd.DataFrame(zeros, columns=["a"]).to_parquet)
    for content in (written(book.save), parquet, matlab(x=zeros)):
        with pytest.raises(ValueError, match="above the limit of 1,000,000"):
            read(content, max_bytes=1_000_000)


@pytest.mark.parametrize("form", FILES)
def test_a_cut_off_file_is_one_line(read, form):
    with pytest.raises(ValueError, match=r"^[^\n]* (damaged|the row has)[^\n]*$"):
        read(FILES[form][:-6], columns=0)


def test_a_matlab_file_that_crashes_scipy(read):
    content = bytearray(written(lambda file: scipy.io.savemat(file, {"x": NUMBERS})))
    content[-NUMBERS.nbytes - 8] = 0  # the type of its numbers
    with pytest.raises(ValueError, match="MATLAB data are damaged"):
        read(content)


@pytest.mark.parametrize(("form", "module"), [("xlsx", "openpyxl"), ("parquet", "pyarrow")])
def test_a_missing_library_is_named(read, monkeypatch, form, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf'needs {module}.* pip install "\.\[formats\]"'):
        read(FILES[form])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x89HDF\r\n\x1a\n\0", "HDF5 .* h5py"),
        (b"MATLAB 7.3 MAT-file, Platform: GLNXA64", "MATLAB 7.3 .* '-v7'"),
        (written(FRAME.to_feather), "Feather .* to_csv"),
        (b"<stata_dta><header>", "Stata"),
        (b"+1 1:0.5 3:2\n-1 2:1e-3\n", "LIBSVM.*load_svmlight_file"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", r"\.xls.* save it as"),
        (written(opendocument), "OpenDocument .* save it as"),
        (gzip.compress(b"X\n\0\0\0\3"), "RDS .* write.csv"),
        (b"@relation t\n@attribute a real\n@data\n{0 1.5}\n", "sparse ARFF"),
        (FRAME.to_json().encode(), "JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)
