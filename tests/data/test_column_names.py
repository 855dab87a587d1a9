import csv
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from hermfast.io.descriptions import describe

NAMES = ["mass", 'load, "wet"', "=größe", "kind"]


@pytest.fixture(autouse=True)
def _table(command, monkeypatch):
    monkeypatch.setattr("hermfast.cli.fit.LEAST_ROWS", np.inf)  # which skips a million samples
    values = np.random.default_rng(0).exponential(size=(30, 3))
    with Path("t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([NAMES, *np.column_stack([values, np.arange(30) % 2])])


@pytest.mark.parametrize(
    ("options", "header"),
    [
        ("--labels kind --label 1", ["mass", 'load, "wet"', "'=größe"]),
        ("--columns kind,mass --method gan --latents 2 --epochs 1", ["kind", "mass"]),
    ],
)
def test_samples_have_the_tables_header(command, options, header):
    command(f"fit t.csv {options}")
    hf.save("again.npz", hf.load("t-model.npz"))
    printed = command("sample again.npz -n 2")
    assert next(csv.reader(printed.splitlines())) == header
    command("sample t-model.npz -n 2 --out s.csv")
    assert Path("s.csv").read_text("utf-8") == printed


def test_standard_units_are_said_and_names_are_no_part_of_the_model(command, capsys):
    assert "standard units" in command("fit t.csv --columns mass --standardize")
    assert main(["sample", "t-model.npz"]) == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("mass\n")
    assert "standard units" in printed.err
    named = hf.load("t-model.npz")
    unnamed = hf.HermiteModel(named.coef, F=named.F, dim=1)
    assert describe(named) == describe(unnamed)
    hf.save("unnamed.npz", unnamed)
    assert command("sample unnamed.npz") == printed.out.replace("mass", "x0")
