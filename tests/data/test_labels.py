"""Classes of rows, in the commands and in the clones experiment."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hermfast as hf
from hermfast.experiments import kinds
from hermfast.experiments.settings import toml_files

KINDS = pd.Series(["oak", "red pine", "oak", "oak", "red pine", "oak", "red pine", "oak"])
TREES = pd.DataFrame({"mass": [1.5, 20, 2.5, 3, 31, 4, 47, 9], "kind": KINDS})


def rows_and_mean(printed):
    (line,) = (line for line in printed.splitlines()[1:] if not line.startswith("warning"))
    return line.split()[1:3]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("marks", [{}, {"sep": ";", "decimal": ","}, {"sep": " ", "quoting": 2}])
def test_a_column_of_text_by_position(command, header, marks):
    TREES.to_csv("t.csv", header=header, index=False, **marks)
    assert rows_and_mean(command("cumulants t.csv --labels 1 --label oak")) == ["5", "4"]
    assert "one of ['oak', 'red pine']" in command("cumulants t.csv --labels 1 --label ash", 2)


def test_a_column_of_numbers_by_position(command):
    table = np.column_stack([np.where(KINDS == "oak", -1, 1), TREES.mass])
    np.savetxt("t.txt", table)
    np.save("t.npy", table)
    for file in ("t.txt", "t.npy"):
        assert rows_and_mean(command(f"cumulants {file} --labels 0 --label -1")) == ["5", "4"]
    assert "at most 1" in command("cumulants t.txt --labels 2 --label 1", 2)


@pytest.mark.parametrize(
    "save",
    [
        lambda: Path("y").write_text("\n".join(KINDS)),
        lambda: Path("y").write_text(",".join(KINDS)),
        lambda: TREES.kind.to_csv("y"),
        lambda: TREES.kind.to_csv("y", index=False),
        lambda: KINDS.to_csv("y", index=False),
        lambda: TREES.kind.set_axis(list("abcdefgh")).to_csv("y", sep=" ", quoting=1),
        lambda: TREES[["kind"]].to_parquet("y"),
        lambda: (np.save("y.npy", KINDS.to_numpy(str)), Path("y.npy").rename("y")),
    ],
)
def test_a_file_of_text_labels(command, save):
    TREES.mass.to_csv("x.csv")
    save()
    assert rows_and_mean(command("cumulants x.csv --labels y --label oak")) == ["5", "4"]


def test_labels_that_do_not_line_up(command):
    TREES.mass.to_csv("x.csv")
    Path("y").write_text("oak\n" * 9)
    assert "must hold 8 labels" in command("cumulants x.csv --labels y --label oak", 2)
    Path("y").write_text("kind\n" + "oak\n" * 7)
    assert "'kind' could be the first" in command("cumulants x.csv --labels y --label oak", 2)


def test_dropped_rows_take_their_labels_along(command):
    Path("x.csv").write_text("a,b\n?,1\n,\n1,1\n100,1\n2,1\n3,1\n100,1\n6,1\n")
    Path("y.csv").write_text("pine\npine\noak\npine\noak\noak\n?\noak\n")
    line = "cumulants x.csv --columns a --labels y.csv --label oak"
    assert "--drop-missing" in command(line, 2)
    printed = command(f"{line} --drop-missing")
    assert "dropped 3 of 8 rows" in printed
    assert rows_and_mean(printed) == ["4", "3"]


def test_a_missing_label_is_no_class(command):
    TREES.assign(kind=KINDS.mask(TREES.mass == 9)).to_csv("t.csv")
    assert "label is missing in sample 8" in command("cumulants t.csv --labels kind --label oak", 2)


def test_accents_after_their_letters(command):
    TREES.replace("oak", "che\u0302ne").rename(columns={"kind": "espe\u0300ce"}).to_csv("t.csv")
    assert rows_and_mean(command("cumulants t.csv --labels espèce --label chêne")) == ["5", "4"]


def test_a_class_spelt_in_two_ways(command):
    TREES.assign(kind=KINDS.mask(TREES.mass == 9, "Oak")).to_csv("t.csv")
    assert "'Oak' and 'oak'" in command("cumulants t.csv --labels kind --label oak", 2)


@pytest.mark.parametrize("labels", ["kind", "y.csv"])
def test_classes_in_another_encoding_never_merge(command, labels):
    table = TREES.replace({"oak": "дуб", "red pine": "ель"})
    table.iloc[:, : 1 + (labels == "kind")].to_csv("t.csv", encoding="cp1251")
    table.kind.to_csv("y.csv", encoding="cp1251")
    line = f"cumulants t.csv --labels {labels} --label дуб"
    assert "--encoding" in command(line, 2)
    assert rows_and_mean(command(f"{line} --encoding cp1251")) == ["5", "4"]


@pytest.mark.parametrize("labels", ["kind", "y.csv"])
@pytest.mark.parametrize("codes", [("1.1", "1.10"), ("7", "007"), (str(2**53), str(2**53 + 1))])
def test_codes_that_are_one_float_never_merge(command, codes, labels):
    table = TREES.replace({"oak": codes[0], "red pine": codes[1]})
    table.to_csv("t.csv")
    table.kind.to_csv("y.csv")
    line = f"cumulants t.csv --columns mass --labels {labels} --label {codes[0]}"
    assert rows_and_mean(command(line)) == ["5", "4"]


@pytest.mark.parametrize(
    "text",
    [
        "1\n0\n1\n1\n0\n1\n0\n1\n",
        "Trees\n\nkind\n1\n0\n1.0\n+1\n0\n1\n0\n1\n",
        "1 0 1 1 0 1 0 1",
        pd.Series([1, 0, 1, 1, 0, 1, 0, 1]).to_csv(),
    ],
)
def test_a_file_of_numbered_labels(command, text):
    TREES.mass.to_csv("x.csv")
    Path("y").write_text(text)
    assert rows_and_mean(command("cumulants x.csv --labels y --label 1")) == ["5", "4"]


def test_classes_are_standardised_by_the_whole_table(command):
    TREES.assign(kind=(KINDS == "oak") * 1).to_csv("t.csv")
    scaled = (TREES.mass - TREES.mass.mean()) / TREES.mass.std(ddof=0)
    for label, name in enumerate(["red pine", "oak"]):
        command(f"fit t.csv --standardize --labels kind --label {label} --out {label}.npz")
        assert hf.load(f"{label}.npz").mean() == pytest.approx([scaled[name == KINDS].mean()])
        report = json.loads(Path(f"{label}.json").read_text())
        assert report["scale"] == pytest.approx([TREES.mass.std(ddof=0)])


CLONES = """
kind = "clones"
steps = 1500
lr = 0.2
batch_size = 4
clones = ["gaussian"]
network.width = 16
measure = { test_size = 10, points = 1 }
data = { file = "t.csv", label_column = "kind", classes = ["oak", "pine"], drop_missing = true }
"""


def test_clones_of_a_table_in_mixed_units(command):
    """Only the small column tells the classes apart."""
    rng = np.random.default_rng(0)
    is_oak = np.arange(300) % 2
    table = pd.DataFrame({"small": 6 * is_oak + rng.normal(size=300)})
    table["large"] = 1000 * rng.normal(size=300)
    table["kind"] = np.where(is_oak, "oak", "pine")
    table.loc[3, "large"] = np.nan
    table.to_csv("t.csv")
    Path("c.toml").write_text(CLONES)

    def run(name, settings=""):
        printed = command(f"run c.toml --out {name} {settings}")
        return printed, hf.load(f"{name}/result.npz").error["real"][:, -1]

    printed, scaled = run("unset")
    assert "dropped 1 of 300 rows" in printed
    _, shared = run("off", "--set data.scale_columns=false")
    assert scaled.max() < 0.05 < 0.3 < shared.min()


def test_numbered_classes_are_recorded_as_floats():
    """Sweeps name their cells by these values."""
    settings = kinds.parse(toml_files.read(toml_files.presets()["clones"]))
    assert repr(settings.data.model_dump(exclude_defaults=True)) == "{'classes': [2.0, 4.0]}"
