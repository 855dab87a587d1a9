"""From a labelled table to the statistics that a network uses, in one command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hermfast as hf
from hermfast.cli import main

SHORT = ["--set", "steps=1500", "--set", "replicas=1", "--set", "measure.points=2"]


@pytest.fixture(autouse=True)
def _table(tmp_path, monkeypatch):
    """Oaks and pines differ only in the sign of a correlation, in columns of unlike scales."""
    monkeypatch.chdir(tmp_path)
    first, noise = np.random.default_rng(0).normal(size=(2, 1500))
    kind = np.resize(["oak", "pine", "ash"], 1500)
    second = np.where(kind == "oak", first, -first) + 0.1 * noise
    pd.DataFrame({"kind": kind, "mass": 1000 * first, "age": second}).to_csv("t.csv", index=False)


def test_only_the_clones_with_the_covariance_teach_the_real_task(capsys):
    words = ["clones", "t.csv", "--labels", "kind", "--classes", "oak,pine", "--out", "out"]
    assert main([*words, *SHORT]) == 0
    result = hf.load("out/result.npz")
    errors = {
        name: result.select(trained_on=name).error["real"][0, -1]
        for name in result.values("trained_on")
    }
    assert max(errors["gaussian"], errors["hermite"], errors["real"]) < 0.12
    assert min(errors["isotropic"], errors["marginal"]) > 0.25
    assert Path("out/figure.png").exists()
    assert "gaussian   its covariance" in capsys.readouterr().out


def test_a_column_comes_before_a_file_of_the_same_name(capsys):
    Path("u.csv").write_text("mass,y\n" + "".join(f"{i / 7},{i % 3}\n" for i in range(30)))
    Path("y").write_text("".join(f"{5 + i % 4}\n" for i in range(30)))
    for labels, classes in ("y", "[0.0, 1.0, 2.0]"), ("./y", "[5.0, 6.0, 7.0, 8.0]"):
        assert main(["clones", "u.csv", "--labels", labels]) == 2
        assert classes in capsys.readouterr().err


def test_more_than_two_classes_need_a_choice(capsys):
    assert main(["clones", "t.csv", "--labels", "0"]) == 2
    assert "two of the classes ['ash', 'oak', 'pine']" in capsys.readouterr().err
    assert not Path("results").exists()


@pytest.mark.parametrize(("shape", "scales_each"), [((4,), True), ((2, 2), False)])
def test_a_tables_columns_are_each_scaled_and_an_images_are_not(preset, shape, scales_each):
    x = np.random.default_rng(0).normal(size=(40, 4)) * [1, 10, 100, 1000]
    np.save("x.npy", x.reshape(40, *shape))
    np.save("y.npy", np.arange(40) % 2)
    changes = "data={file='x.npy', labels.file='y.npy', classes=[0, 1]}", "steps=1", "replicas=1"
    by_default, asked = (
        preset("clones", *changes, "clones=['isotropic']", *more)[1].loss["real"]
        for more in ([], [f"data.scale_columns={str(scales_each).lower()}"])
    )
    np.testing.assert_array_equal(by_default, asked)
