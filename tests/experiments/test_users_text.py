"""Names stay as they were given, and stay text, in tables, figures and file names."""

import csv
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main

SMALL = {
    "steps": 9,
    "lr": 0.1,
    "network": {"width": 2},
    "measure": {"test_size": 4, "points": 2},
    "data": {"dim": 2},
}
NAMES = ["=1+1", "@x", "-a", "+b", "one\rtwo", "bell\x07", "cost $5_$", "_hidden", "plain"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(grid, *panels, **settings):
    report = hf.sweep(SMALL | {"panels": list(panels)} | settings, grid, out="out", workers=1)
    assert report.ok, report.problems


def lines(path="out/curves.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_swept_text_in_the_table_and_in_figures(capsys):
    sweep({"panels.0.name": NAMES, "panels.0.coef.0": [-1, 0.5]}, {"coef": [0, 1]})
    expected = {f"'{name}" for name in NAMES[:4]} | set(NAMES[4:])
    assert {line["panel"] for line in lines()} == {line["panels.0.name"] for line in lines()}
    assert {line["panel"] for line in lines()} == expected
    assert {line["panels.0.coef.0"] for line in lines()} == {"-1", "0.5"}
    assert set(hf.load_sweep("out")["panels.0.name"].values) == set(NAMES)
    fixed = ["--where", "test=non-gaussian", "--where", "panel=cost $5_$"]
    for i, words in enumerate([[], ["--heatmap"], ["--where", "step=9"]]):
        assert main(["plot", "out", *fixed, *words, "--out", f"{i}.svg"]) == 0
        ElementTree.parse(f"{i}.svg")
        assert "cost $5_$" in Path(f"{i}.svg").read_text("utf-8")
    capsys.readouterr()
    assert main(["info", "out"]) == 0
    assert not set("\r\x07") & set(capsys.readouterr().out)


def test_names_of_tests_in_a_figure_and_a_header():
    task = hf.Teacher(2, {"=u": [0, 1]}, rng=0)
    tests = dict.fromkeys([*NAMES, "mean"], task)
    options = {"steps": 9, "lr": 0.1, "test_size": 4, "callback": lambda *_: {"=m": -1}}
    result = hf.train(hf.TwoLayerNet(2, 2, rng=0), task, tests=tests, rng=0, **options)
    figure = hf.plot(result)
    figure.savefig("figure.svg")
    ElementTree.parse("figure.svg")
    shown = {text.get_text() for text in figure.legends[0].get_texts()}
    assert shown == set(tests) - {"one\rtwo", "bell\x07"} | {r"one\rtwo", r"bell\x07"}
    result.to_csv("curves.csv")
    assert lines("curves.csv")[0]["'=m"] == "-1.0"


def test_named_panels_stay_apart_when_a_coefficient_is_swept():
    names = ["Model c2 = 0.3", "Model c2 = 0"]
    panels = [{"name": name, "coef": [0, 1, c]} for name, c in zip(names, [0.3, 0], strict=True)]
    sweep({"panels.0.coef.0": [0, 1]}, *panels)
    data = hf.load_sweep("out")
    assert data.panel.values.tolist() == names
    assert np.isfinite(data.loss).all()
    cell = hf.load(next(Path("out/cells").iterdir()))["result"]
    titles = [axes.get_title().replace("\xa0", " ") for axes in hf.plot(cell).axes]
    assert titles == names


def test_a_metrics_name_leads_to_no_other_folder():
    staircase = {"kind": "teacher-staircase", "data": {"dim": 2, "links": {"a/../b": [0, 1]}}}
    assert hf.sweep(SMALL | staircase, {"lr": [0.01]}, out="out", workers=1).ok
    assert main(["plot", "out", "--metric", "overlap.a/../b"]) == 0
    assert "overlap.a_.._b-curves.png" in os.listdir("out")


def test_a_sweep_cannot_gain_cells_that_its_keys_do_not_tell_apart():
    sweep({"lr.W": [0.1]}, {"coef": [0, 1]}, lr={})
    with pytest.raises(ValueError, match=r"lr was a table, and is now 0\.2"):
        sweep({}, {"coef": [0, 1]}, lr=0.2)
