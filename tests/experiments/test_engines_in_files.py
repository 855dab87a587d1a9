"""The overlap engine and the ODE, from an experiment file."""

from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from tests.learners.committee import FORM

COMMITTEE = """
kind = "custom"
let = { d = 1e9 }
measurements = [{ type = "order_parameters" }]

[task]
type = "Padded"
dim = "= d"
task.type = "Labelled"
task.inputs = { type = "Gaussian", dim = 2 }
task.teacher = { type = "MultiIndex", basis = [[1, 0], [0, 1]], link = "scaled-erf" }

[network]
type = "OverlapNet"
width = 4
activation = "scaled-erf"
parametrization = "committee"

[learner]
type = "train"
engine = "ode"
steps = "= 2000 * d"
lr = { W = "= 0.2 / d" }
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("committee.toml").write_text(COMMITTEE)


def command(*changes):
    words = [word for change in changes for word in ("--set", change)]
    return main(["run", "committee.toml", "--out", "out", *words])


def test_variants_give_the_numbers_of_each_engine():
    variants = "variants={theory={}, simulation={learner={engine='overlap'}}}"
    assert command("learner.steps=1000", "learner.at=[1000]", variants) == 0
    result = hf.load("out/result.npz")
    target = hf.MultiIndex(np.eye(2), "scaled-erf")
    task = hf.Padded(hf.Labelled(hf.Gaussian(dim=2), target), 10**9)
    for row, engine in enumerate(["ode", "overlap"]):
        net = hf.OverlapNet(10**9, 4, rng=0, **FORM)
        hf.train(net, task, steps=1000, lr={"W": 0.2 / 1e9}, engine=engine, at=[], rng=0)
        np.testing.assert_array_equal(result.measured["Q"][row, 0], net.Q)
        assert result.settings["replicas"][row]["engine"] == engine


def test_a_sweep_over_the_dimension_finds_a_longer_plateau():
    fixed = {"learner.steps": "= 500 * d"}
    hf.sweep("committee.toml", {"let.d": [1e3, 1e9]}, out="swept", overrides=fixed, workers=1)
    loss = hf.load_sweep("swept").loss
    small, large = (loss.isel({"let.d": i}).dropna("step").values.ravel()[-1] for i in range(2))
    assert large == pytest.approx(0.048, abs=0.001)  # still on the plateau
    assert small < large / 2


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("learner.engine='full'", "holds only overlaps"),
        ("measurements=[{type='ipr'}]", "need the weights"),
        ("init.W=0", "no init.W"),
        ("init.W=0; network={file='saved.npz'}", "no init.W"),
        ("phases=[{init.W.times=2}]", "in phases.0: an OverlapNet has no init.W"),
        ("phases=[{readout={ridge=1, samples=1}}]", "in phases.0: a readout needs a TwoLayerNet"),
    ],
)
def test_a_refusal_writes_nothing(change, reason, capsys):
    hf.save("saved.npz", hf.OverlapNet(10**9, 4, rng=0))
    assert command(*change.split("; ")) == 2
    assert reason in capsys.readouterr().err
    assert not Path("out").exists()
