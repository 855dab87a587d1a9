import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

tables = arrays(
    float, st.tuples(st.integers(3, 6), st.integers(2, 4)), elements=st.floats(-1e20, 1e20)
)
dialects = st.sampled_from(
    [(",", "."), (", ", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("   ", ".")]
)


def lines_of(table, dialect):
    return [dialect[0].join(f"{v:.17e}".replace(".", dialect[1]) for v in row) for row in table]


@settings(max_examples=300)
@given(
    tables,
    dialects,
    st.sets(st.sampled_from(["header", "title", "blank", "gzip"])),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
)
def test_tables_as_people_save_them(read, table, dialect, extras, line_end, encoding):
    lines = lines_of(table, dialect)
    if "header" in extras:
        lines.insert(0, dialect[0].join(f"é{j}" for j in range(table.shape[1])))
    if "title" in extras:
        lines[:0] = ["Measurements of run 7, as exported by the lab; draft", ""]
    if "blank" in extras:
        lines[-1:] = ["", dialect[0] * (table.shape[1] - 1), lines[-1], "", ""]
    content = line_end.join(lines).encode(encoding)
    np.testing.assert_array_equal(
        read(gzip.compress(content) if "gzip" in extras else content), table
    )


@settings(max_examples=300)
@given(
    tables,
    dialects,
    st.sampled_from(["abc", "NA", "nan", "inf", "1e999", "1_0", "1.2.3", "#DIV/0!"]),
    st.data(),
)
def test_a_bad_cell_is_named_wherever_it_is(read, table, dialect, bad, data):
    row, column = (data.draw(st.integers(0, size - 1)) for size in table.shape)
    lines = [line.split(dialect[0]) for line in lines_of(table, dialect)]
    lines[row][column] = bad
    with pytest.raises(ValueError, match=f"row {row + 1}, column {column + 1}: "):
        read("\n".join(map(dialect[0].join, lines)))


@settings(max_examples=500)
@given(st.text('0123456789,;.\t \n\r"#-eax', max_size=40))
def test_any_text_gives_our_error_or_a_finite_table(read, text):
    try:
        outcome = read(text)
    except ValueError as error:
        outcome = str(error)
    assert (
        "data.bin: " in outcome
        if isinstance(outcome, str)
        else outcome.size and np.isfinite(outcome).all()
    )


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("\ufeff1,2", {}, [[1, 2]]),
        ("1\n2\n", {}, [[1], [2]]),
        ('"a","b"\n"1,5","−2"\n', {}, [[1.5, -2]]),
        ("a,b,\n1,2,\n", {}, [[1, 2]]),
        (",a,b\n0,5,6\n1,7,8\n", {}, [[5, 6], [7, 8]]),
        ("# a b\n1 2\n# note\n3 4\n", {"columns": "b"}, [[2], [4]]),
        ("t;v\n[s];[m]\n1;2,500\n", {"columns": ["v", 0]}, [[2.5, 1]]),
        ('city,n\n"Rome, IT",3\nOslo,4\n', {"columns": ["n"]}, [[3], [4]]),
        ("0,1\n0.5,2\n", {"header": True}, [[0.5, 2]]),
        ("0,1\n0.5,2\n", {"header": False}, [[0, 1], [0.5, 2]]),
        ("x\n1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        (",a,b\n7,5,6\n2,7,8\n", {}, [[5, 6], [7, 8]]),
        ("1,2\n3.5,4\n", {}, [[1, 2], [3.5, 4]]),
        ("d,v,note\nMon,1,\nTue,2,x\nWed,3,y\n", {"columns": "v"}, [[1], [2], [3]]),
        ("d,v,note\nMon,1,x\nTue,2,\nWed,3,\n", {"columns": "v"}, [[1], [2], [3]]),
        ("c,v\nred,2\n#ff0000,3\n", {"columns": "v"}, [[2], [3]]),
        ("t,a\ns,V\n1,2\n", {"columns": "a", "header": True}, [[2]]),
        ("# made today\n400 500\n1 2\n4 3\n", {"header": True}, [[1, 2], [4, 3]]),
        ('# a,"b,c\n1,2\n# end"\n5,6\n', {}, [[1, 2], [5, 6]]),
        ("My results\n1.5,2\n3,4\n", {}, [[1.5, 2], [3, 4]]),
        ('"a"\t"b"\n"1"\t1.5\t2.5\n"2"\t3.5\t4.5\n', {}, [[1.5, 2.5], [3.5, 4.5]]),
        ('"a"\t"b"\n"1"\t1.5\t2.5\n"2"\t3.5\t4.5\n', {"header": True}, [[1.5, 2.5], [3.5, 4.5]]),
        ('"a"\t"b"\n"1"\t1.5\t2.5\n', {"columns": [1, 2]}, [[1.5, 2.5]]),
        ('"a" "b"\n"7" 1.5 2.5\n"3" 3.5 4.5\n', {"columns": "b"}, [[2.5], [4.5]]),
        ('"x"\n"1" 5\n"2" 7\n', {}, [[5], [7]]),
        ("a b\n1 1.5 2.5\n2 3.5 4.5\n", {"header": True}, [[1.5, 2.5], [3.5, 4.5]]),
        ("mpg,hp\nFiat 128,32.4,66\nValiant,18.1,105\n", {}, [[32.4, 66], [18.1, 105]]),
        (",0\n0,100.5\n1,101.2\n", {}, [[100.5], [101.2]]),
        (",,a\nx,p,1\nx,q,2\n", {}, [[1], [2]]),
        ('t,v\n"two\nlines",1\n"5"" disk",2\n', {"columns": "v"}, [[1], [2]]),
        ("1;2\n" * 300 + "1,5;2\n", {}, [[1, 2]] * 300 + [[1.5, 2]]),
        ("a,b\n1,2\n3,4\nTotal,6\n,\n", {"skip_footer": 1}, [[1, 2], [3, 4]]),
        ("１２,3\n", {}, [[12, 3]]),
        ("Run 12\n1 2\n", {"skip_rows": 1}, [[1, 2]]),
    ],
)
def test_known_tables(read, text, options, expected):
    assert read(text, **options).tolist() == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n3\n4,5\n6,7\n", {}, "row 3, column 2: the row has 1 cells"),
        ("1,2\n" * 300 + "1,2,3\n", {}, "row 301, column 3: the row has 3 cells"),
        ("1\n1,2\n3,4\n5,6\n", {"delimiter": ","}, "row 1, column 2"),
        ("a,b\n\n1,\n3,4\n", {}, "row 3, column 2: the value is missing"),
        ("NA,NA\n1,2\n", {}, "row 1, column 1: the value is missing"),
        ("x\n1,5\n2,25\n", {}, "two columns or one with decimal commas"),
        ("1,05\n2,25\n", {}, "two columns or one with decimal commas"),
        ("1,234\t5\n", {}, "row 1, column 1: .* decimals or thousands"),
        ("a;b\n1.234;5\n", {}, "row 2, column 1: .* decimals or thousands"),
        ("1,5;2\n1.234;5\n", {}, "row 2, column 1: .* decimal mark"),
        ("0,1\n0.5,2\n", {}, "names or data"),
        ("a,b\n1,2\n3,4\nTotal,6\n", {}, "row 4, column 1: 'Total'"),
        ("d,v\nMon,NA\nTue,2\n", {"columns": "v"}, "row 2, column 2: the value is missing"),
        ("a;b\n1;2\n#NV;3\n4;5\n", {}, "row 3, column 1: '#NV'"),
        ("a b\n1 1.5 2.5\n2 3.5 4.5\n", {}, "2 names stand over 3 columns"),
        ("x\n1,5\n2,25\n", {"columns": "x"}, "two columns or one with decimal commas"),
        ("a,b\n1,?\n", {}, "row 2, column 2: the value is missing .* drop_missing"),
        ("a,b\n1,2\n3\n4,5\n6,7\n", {"drop_missing": True}, "row 3, column 2: the row has 1 cells"),
        ("a,b\n1,?\n3,inf\n", {"drop_missing": True}, "row 3, column 2: 'inf'"),
        ("a,b\n1,?\n3,_\n", {"drop_missing": True}, "row 3, column 2: '_'"),
        ("a,b\n1,?\n?,2\n", {"drop_missing": True}, "every row has a missing value"),
        ('a,b,c\n1,2,3\n"4,5",6\n7,8,9\n', {}, "row 3, column 3: the row has 2 cells"),
        ('a,b\n1,2\n3"4",5\n', {}, "row 3, column 1"),
        ("1.5;2\n" + "1;2\n" * 300 + "1,5;2\n", {}, "row 302, column 1: .* decimal mark"),
        ("v\n1,234.50\n2,345.60\n", {}, "thousands separators"),
        ('v\n1.5\n""\n2.5\n', {}, "row 3, column 1: the value is missing"),
        (",0,1\n0,5.5,7\n", {}, "names or data"),
        ("a,b\n", {}, "no table of numbers"),
        ("mass,b\n1,2\n", {"columns": ["Mas"]}, "did you mean 'mass'"),
        ("a,a\n1,2\n", {"columns": ["a"]}, "several columns"),
        ("1,2\n", {"columns": ["a"]}, "no header"),
        ("1 2\n" * 100, {"max_bytes": 500}, "limit of 500"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_nothing_is_misread_silently(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


CLEAN = "a,b\n1.5,-2\n3,4.25\n"
PROMISED = {
    "no header": CLEAN[4:],
    "title rows": "Trees\nMeasured in 2024, by Ann, with care\n\n" + CLEAN,
    "a padded title": "Trees,\n,\n" + CLEAN,
    "a title and no header": "My trees\n" + CLEAN[4:],
    "notes above the header": "Samples,2,\n\n,a,b\n0,1.5,-2\n1,3,4.25\n",
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "comments": "# made today\n" + CLEAN.replace("\n", "\n# so, 1\n"),
    "a header in a comment": "# " + CLEAN,
    "units": CLEAN.replace("b\n", "b\n[kg],(m)\n"),
    "empty unnamed columns": ",a,,b,\n,1.5,,-2,\n,3,,4.25,\n",
    "quotes": '"a","b"\n"1.5","-2"\n"3","4.25"\n',
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "names in another encoding": CLEAN.replace("a", "é").encode("cp1252"),
    "CR LF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas and semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "pandas' row labels": ",a,b\n0,1.5,-2\n1,3,4.25\n",
    "R's row labels": '"a" "b"\n"1" 1.5 -2\n"2" 3 4.25\n',
    "R's row names without quotes": "a b\noak 1.5 -2\nash 3 4.25\n",
}


@pytest.mark.parametrize("form", PROMISED)
def test_what_the_docs_say_reads_as_the_clean_table(read, form):
    assert read(PROMISED[form]).tolist() == [[1.5, -2], [3, 4.25]]
    if "no header" not in form:
        assert read(PROMISED[form], columns="b").tolist() == [[-2], [4.25]]


@pytest.mark.parametrize("letters", [1, 20, 70])
def test_blocks_change_nothing(read, monkeypatch, letters):
    monkeypatch.setattr("hermfast.io.readers.tables._BLOCK_LETTERS", letters)
    forms = ['"two\nlines",{}\n', "# a note,9\nx,{}\n", ",\n\nx,{},\n", '5" disk,{}\n"6",0\n']
    for form in forms:
        text = "t,v\n" + "".join(map(form.format, range(1, 9)))
        assert [v for v in read(text, columns="v").ravel() if v] == list(range(1, 9))
        row = text.count("\n") + 1
        with pytest.raises(ValueError, match=f"row {row}, column 2: 'True'"):
            read(text + "x,True\n", columns="v")


@pytest.mark.parametrize(
    ("last", "message"), [("7\n8,y\n", "row 302, column 2"), ('7,"x\n8,y\n', "row 302.* quote")]
)
def test_a_fault_in_a_column_that_is_not_read(read, last, message):
    with pytest.raises(ValueError, match=message):
        read("v,t\n" + "1,x\n2,\n" * 150 + last, columns="v")


def test_values_are_correctly_rounded(read):
    """Among them exact halves between two floats, and what lies just beyond one."""
    rng = np.random.default_rng(0)
    cells = [f"{v:.25e}" for v in rng.normal(size=2000) * 10.0 ** rng.integers(-320, 300, 2000)]
    cells += ["9007199254740993", "9007199254740993." + "0" * 40 + "1", "2.4703282292062328e-324"]
    assert read("\n".join(cells) + "\n").ravel().tolist() == list(map(float, cells))


@pytest.mark.parametrize(
    ("text", "options", "expected", "count"),
    [
        ("a,b\n1,?\n3,4\nNA,6\n,\n7,8\n,\n", {}, [[3, 4], [7, 8]], "3 of 5"),
        ("a;b\n1,5;.\n3,5;4\n5;\n", {}, [[3.5, 4]], "2 of 3"),
        ("a b\n1 nan\n3 4\n", {}, [[3, 4]], "1 of 2"),
        ("k,a,b\nx,?,?\ny,2,?\nz,3,4\n", {"columns": "a"}, [[2], [3]], "1 of 3"),
    ],
)
def test_rows_with_missing_values_are_dropped_and_counted(read, text, options, expected, count):
    with pytest.warns(UserWarning, match=f"dropped {count} rows"):
        assert read(text, drop_missing=True, **options).tolist() == expected
