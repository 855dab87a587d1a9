"""Tables that can be read two ways. Each is refused, with the options that settle it."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest

FRAME = pd.DataFrame({"a": [1.53, -2.71, 3.14, 0.58], "b": [10.25, 31.5, 22.75, 8.125]})
ROWS = FRAME.to_numpy().tolist()
KEEP_END = {"skip_footer": 0}
PLAIN = {"header": False}
NAMED = {"header": True}
BOTH = {"columns": ["a", "b"]}


def with_rows(*statistics):
    return pd.concat([FRAME, FRAME.agg(list(statistics))])


def two_levels_of_names(**options):
    names = pd.MultiIndex.from_product([["A"], [0, 1]])
    return FRAME.set_axis(names, axis=1).to_csv(**options)


# the text; options; the refusal; the options for one reading; those for the other, and it
@pytest.mark.parametrize(
    ("text", "options", "message", "keep", "switch", "other"),
    [
        (
            "1,2\n3,4\n5,6\n7\n", {}, 'delimiter="," .* decimal=","',
            {"decimal": ","}, {"delimiter": ",", "skip_footer": 1}, [[1, 2], [3, 4], [5, 6]],
        ),
        ("0\n100.5\n101.2\n", {}, "header=True", PLAIN, NAMED, [[100.5], [101.2]]),
        ("My run\n0,1\n8.5,2\n", {}, "header=True", PLAIN, NAMED, [[8.5, 2]]),
        ("0\n0.5\n-1.2\n", {}, "header=True", PLAIN, NAMED, [[0.5], [-1.2]]),
        ("0,1\n70,35\n12,91\n", {}, "header=True", PLAIN, NAMED, [[70, 35], [12, 91]]),
        ("0,1,2\n0,1,1\n1,0,1\n", {}, "header=True", PLAIN, NAMED, [[0, 1, 1], [1, 0, 1]]),
        ("2020,2021\n1.5,2\n3,4\n", {}, "header=True", PLAIN, NAMED, [[1.5, 2], [3, 4]]),
        ('"7","3"\n1,2\n', {}, "header=True", PLAIN, NAMED, [[1, 2]]),
        ("k,5\n0,3\n1,4\n", {"columns": 1}, "header=True", PLAIN, NAMED, [[3], [4]]),
        (
            "a\tb\n1\t1.5\t2.5\n2\t3.5\t4.5\n", {}, "skip_rows=1 .* header=True",
            {"skip_rows": 1}, NAMED, [[1.5, 2.5], [3.5, 4.5]],
        ),
        (
            '"a"\t"b"\n"1"\t1.5\t2.5\n', {"columns": 1}, "as R writes them",
            {"skip_rows": 1}, NAMED, [[2.5]],
        ),
        (
            "# a b\n1.5 2\n3 4\n", NAMED, "skip_rows=1 .* leave out header=",
            {"skip_rows": 1}, {"header": None}, [[1.5, 2], [3, 4]],
        ),
        (two_levels_of_names(), {}, "skip_rows=1", NAMED, NAMED | {"skip_rows": 1}, ROWS),
        (
            two_levels_of_names(index=False), {}, "skip_rows=1",
            NAMED, NAMED | {"skip_rows": 1}, ROWS,
        ),
        (
            "name,mass\nA,4.0\nB,6.0\nTotal,10.0\n", {"columns": "mass"}, "'Total' .*footer=1",
            KEEP_END, {"skip_footer": 1}, [[4], [6]],
        ),
        (
            "name,mass\nA,4\nB,6\n,10\n", {"columns": "mass"}, "no label.*footer=1",
            KEEP_END, {"skip_footer": 1}, [[4], [6]],
        ),
        (with_rows("mean", "max").to_csv(), {}, "footer=2", KEEP_END, {"skip_footer": 2}, ROWS),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)  # fmt: skip
def test_a_doubt_is_named_and_its_options_settle_it(
    read, text, options, message, keep, switch, other
):
    with pytest.raises(ValueError, match=message):
        read(text, **options)
    assert read(text, **options | keep).tolist() != other
    assert read(text, **options | switch).tolist() == other


def test_a_short_row_in_the_middle(read):
    text = "1,2\n3,4\n5\n7,8\n9,1\n"
    with pytest.raises(ValueError, match="decimal commas"):
        read(text)
    assert read(text, decimal=",").ravel().tolist() == [1.2, 3.4, 5, 7.8, 9.1]
    with pytest.raises(ValueError, match="row 3, column 2"):
        read(text, delimiter=",")


@pytest.mark.parametrize("header", ["a,b", "a,b,c,d,e", "a b c"])
def test_a_header_of_the_wrong_length(read, header):
    text = f"{header}\n1.5,2,3,4\n5,6,7,8\n".replace(",", header[1])
    with pytest.raises(ValueError, match=r"names stand over 4 columns.* skip_rows=1"):
        read(text)
    assert read(text, skip_rows=1).shape == (2, 4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\n1.500\n2.250\n3.125\n4.625\n5.5", [[1.5], [2.25], [3.125], [4.625], [5.5]]),
        (with_rows("sum").to_csv(index=False), with_rows("sum").to_numpy()),
        (FRAME.rename_axis("id").to_csv(), FRAME.reset_index().to_numpy()),
        ("level_1,x\n0.5,2\n1.5,3\n", [[0.5, 2], [1.5, 3]]),
        ("index\n4\n9\n", [[4], [9]]),
        ("level_1,level_2,y\n1,1,3.5\n1,2,9.1\n", [[1, 1, 3.5], [1, 2, 9.1]]),
        ("a,Unnamed: 1,index\n1.5,4,1.33\n2.5,7,1.52\n", [[1.5, 4, 1.33], [2.5, 7, 1.52]]),
        ("a,b\n# note\n2,9\n4,6\n5,1\n", [[2, 9], [4, 6], [5, 1]]),
        ("My data\n# a note\n5.1 3.2 4.3\n2.1 9.2 2.3\n", [[5.1, 3.2, 4.3], [2.1, 9.2, 2.3]]),
    ],
    ids=[
        "a short last number",
        "a sum",
        "id",
        "measured levels",
        "a lone index",
        "factors",
        "later columns",
        "a note under names",
        "a note under a title",
    ],
)
def test_plain_data(read, text, expected):
    np.testing.assert_allclose(read(text), expected)


@pytest.mark.parametrize("header", ["mass,load,2020", "mass,2019,2020"])
def test_a_header_of_words_and_numbers(read, header):
    assert read(f"{header}\n1.5,2,3\n2.5,4,5\n").tolist() == [[1.5, 2, 3], [2.5, 4, 5]]


def test_a_description_is_no_sample(read):
    with pytest.raises(ValueError, match=r"'count' .* summary"):
        read(FRAME.describe().to_csv())


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize(
    "frame",
    [
        pd.read_csv(io.StringIO(FRAME.to_csv())),
        FRAME.reset_index(),
        FRAME.reset_index().reset_index(),
        pd.read_csv(io.StringIO(FRAME.set_axis([0.5, 1.5, 2.5, 3.5]).to_csv())),
    ],
)
def test_what_pandas_leaves_of_an_index(read, frame, index):
    text = frame.to_csv(index=index)
    assert read(text).tolist() == ROWS
    assert read(text, **BOTH).tolist() == ROWS
    assert read(text, columns=[0]).ravel().tolist() == frame.iloc[:, 0].tolist()
    assert read(frame.to_parquet(index=index)).tolist() == ROWS


def test_an_index_of_two_levels(read):
    text = FRAME.set_axis(pd.MultiIndex.from_product([[0, 1], [0, 1]])).to_csv()
    assert read(text).tolist() == ROWS


@pytest.mark.parametrize(
    "text",
    [
        FRAME.assign(index=[4, 7, 1, 2]).to_csv(index=False),
        FRAME.set_axis([12, 7, 31, 5]).reset_index().to_csv(index=False),
        FRAME.set_axis([0.5, 1.5, 2.5, 3.5]).reset_index().to_csv(index=False),
        FRAME.set_axis(pd.MultiIndex.from_product([[0, 1], [0.1, 0.2]])).to_csv(),
        FRAME.set_axis(pd.MultiIndex.from_product([range(4), [7]])).reset_index().to_csv(),
        FRAME.assign(level_0=[0, 0, 1, 0], level_1=[1, 1, 0, 1]).iloc[:, [2, 3, 0, 1]].to_csv(),
        '"","X","a","b"\n' + "".join(f'"{i}",{i},{a},{b}\n' for i, (a, b) in enumerate(ROWS, 1)),
    ],
)
def test_a_column_that_may_be_an_index(read, text):
    with pytest.raises(ValueError, match=r"data or row labels.* columns="):
        read(text)
    assert read(text, **BOTH).tolist() == ROWS


@pytest.mark.parametrize(
    "table",
    [
        *itertools.permutations([[0, 1], [1, 0], [0, 0], [1, 1]], 4),
        [[0, 1, 1], [1, 0, 1], [1, 1, 0], [0, 0, 0]],
        np.arange(12).reshape(4, 3),
        np.arange(40).reshape(2, 20),
        np.arange(9).reshape(9, 1) ** 2,
        [[1], [2], [3], [6]],
        [[0], [1], [1], [0]],
        [[0], [0.1], [0.2], [0.3]],
        [[1, 2, 3], [9, 4, 7], [5, 8, 2]],
        [[12345, 7]] * 5,
    ],
)
def test_ordinary_tables_are_read(read, table):
    text = "".join(",".join(map(str, row)) + "\n" for row in table)
    np.testing.assert_array_equal(read(text), table)


@pytest.mark.parametrize(
    "text",
    [
        "x,index\n1,1.33\n2,1.52\n",
        "x,who\n1,Ann\n2,Max\n",
        "x,pool\n1,mean\n2,max\n5,mean\n",
        "x,level\n1,0\n2,1\n",
    ],
)
def test_words_that_only_look_like_leftovers_or_totals(read, text):
    assert read(text, columns="x" if text[-2].isalpha() else None)[0, 0] == 1


@pytest.mark.parametrize(
    ("names", "centre"),
    [([1, 2, 3], 100), ([0, 2, 3], 0), ([3], 100), ([0, 1, 0, 1], 100), ([400, 450, 550], 0)],
)
def test_a_header_of_other_whole_numbers(read, names, centre):
    rows = centre + np.random.default_rng(0).normal(size=(50, len(names)))
    text = pd.DataFrame(rows, columns=names).to_csv(index=False)
    with pytest.raises(ValueError, match="names or data"):
        read(text)
    np.testing.assert_array_equal(read(text, header=True), rows)


def test_a_path_from_a_whole_numbered_start_is_no_header(read):
    steps = 0.01 * np.random.default_rng(0).normal(size=(99, 3)) + 0.01
    path = np.array([1, 2, 3]) + np.cumsum(steps, axis=0)
    assert len(read("1,2,3\n" + pd.DataFrame(path).to_csv(index=False, header=False))) == 100


@pytest.mark.parametrize("ending", ["Total,10.0\nSource: lab,\n", "B Total,8.5\n"])
def test_a_total_with_a_prefix_or_above_a_note(read, ending):
    with pytest.raises(ValueError, match="could be a summary"):
        read("name,mass\na,1.5\nb,3.5\nc,5.0\n" + ending, columns=["mass"], drop_missing=True)


def test_a_first_row_that_holds_a_requested_name_is_the_header(read):
    assert read("mass,400,410\n1.5,2,3\n2.5,4,5\n", columns=["mass", "410"]).tolist() == [
        [1.5, 3],
        [2.5, 5],
    ]


@pytest.mark.parametrize("names", [range(784), range(1, 785), range(400, 1184), range(1, 11)])
def test_a_wide_header_of_numbers_over_pixels(read, names):
    rows = np.random.default_rng(0).integers(256, size=(30, len(names)))
    text = pd.DataFrame(rows, columns=names).to_csv(index=False)
    with pytest.raises(ValueError, match="names or data"):
        read(text)
    np.testing.assert_array_equal(read(text, header=True), rows)
