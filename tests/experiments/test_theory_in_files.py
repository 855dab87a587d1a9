"""The minimiser, ``figure.theory`` and ``figure.fit`` in a custom file."""

from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from hermfast.experiments.runs.context import Context
from tests.experiments.test_custom import FEATURES, KEY, assert_same, command, outcome, parsed
from tests.test_plot_theory import is_drawn_as_theory

RIDGE = """
kind = "custom"
replicas = 2
let = { d = 4, slope = 1 }
task = { type = "Teacher", dim = "= d", links = [[0, 1]], noise = 0.5 }
learner = { type = "minimise", n = [20, 40, 80, 160, 320], ridge = 0.001, test_size = 50 }
variants = { small = {}, "$large" = { let = { d = 8, slope = 2 } } }
figure.theory = true
figure.bayes = true
figure.fit = { first = 20, last = "= 80 * d", floor = 0.1, predicted = "= slope / 2" }
"""
SGD = """
kind = "custom"
replicas = 2
let = { d = 10 }
network = { width = 2, activation = "scaled-erf", parametrization = "committee" }
learner = { type = "train", steps = 100, lr.W = "= 0.1 / d", at = [10, 100], test_size = 20 }
measurements = [{ type = "measure.ipr" }]
variants = { small = {}, large = { let.d = 20 } }
figure.theory = true

[task]
type = "Labelled"
inputs = { type = "HermiteModel.from_moments", dim = "= d", skewness = 1, kurtosis = 2 }
teacher = { type = "MultiIndex.random", link = "scaled-erf" }
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def theory_in(figure):
    return [line.get_ydata() for line in figure.axes[0].get_lines() if is_drawn_as_theory(line)]


def test_a_network_gives_the_features():
    task = hf.Teacher(10, [[0, 1]], noise=0.3, rng=0)
    nets = [hf.TwoLayerNet(10, 40, rng=KEY.for_replica(r)) for r in range(3)]
    n = [5, 10, 20, 40, 80, 160]
    expected = hf.minimise(task, n, ridge=1e-4, features=nets, test_size=500, rng=KEY)
    assert_same(outcome(FEATURES).result.select(variant="wide"), expected)


def test_ridge_theory_and_exponents_from_a_saved_run(capsys):
    assert command(RIDGE) == 0
    printed = capsys.readouterr().out
    result = hf.load("out/result.npz")
    figure = parsed(RIDGE).draw(result)
    tasks = [hf.Teacher(d, [[0, 1]], noise=0.5, rng=0) for d in (4, 8)]
    expected = [hf.theory.ridge(task, result.samples, ridge=0.001).loss for task in tasks]
    np.testing.assert_allclose(theory_in(figure), expected)
    law = result.select(variant="$large").fit_power_law(20, 640, floor=0.1)
    exponent = f"{law.exponent:.3f} ± {law.se:.2g}"
    assert f"$large: {exponent}, predicted 1" in figure.axes[0].artists[0].txt.get_text()
    assert exponent in printed
    assert "Bayes loss on test" in printed
    assert command(RIDGE, "figure.fit.floor=9") == 0  # which only draws it again
    assert "must be positive" in capsys.readouterr().out
    assert command(RIDGE, "learner.n=[20, 40, 80, 160, 320, 640]") != 0
    assert "other settings" in capsys.readouterr().err


def test_a_sweep_of_the_minimiser_gains_replicas(capsys):
    Path("mine.toml").write_text(FEATURES)
    words = ["sweep", "mine.toml", "--out", "out", "--workers", "1", "--grid", "learner.ridge=1,2"]
    for replicas in (1, 2):
        assert main([*words, "--set", f"replicas={replicas}"]) == 0, capsys.readouterr().err
    found = hf.load_sweep("out").loss.sel({"learner.ridge": 2, "variant": "wide", "replica": 1})
    expected = outcome(FEATURES, "learner.ridge=2").result.select(variant="wide").loss["test"][1]
    np.testing.assert_allclose(np.ravel(found), expected)
    assert parsed(FEATURES).shortened(40).run(Context()).result.samples.tolist() == [5, 10, 20]


def test_the_ode_of_the_gaussian_equivalent_lies_over_each_size():
    expected = []
    for d in (10, 20):
        inputs = hf.HermiteModel.from_moments(dim=d, skewness=1, kurtosis=2)
        task = hf.Labelled(inputs, hf.MultiIndex.random(d, "scaled-erf", rng=0))
        form = {"activation": "scaled-erf", "parametrization": "committee"}
        nets = [hf.TwoLayerNet(d, 2, rng=KEY.for_replica(r), **form) for r in range(2)]
        options = {"steps": 100, "lr": {"W": 0.1 / d}, "at": [10, 100], "engine": "ode"}
        expected.append(hf.train(nets, task.gaussian_equivalent(), **options).loss["test"].mean(0))
    np.testing.assert_allclose(theory_in(parsed(SGD).draw(outcome(SGD).result)), expected, 1e-6)


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        (FEATURES, "figure.theory=true", "figure.theory: .* no .network."),
        (RIDGE, "train_on={type='Teacher', dim=4, links=[[0, 2]]}", "a fit and a test on the task"),
        (RIDGE, "figure.fit.test='tset'", "did you mean 'test'"),
        (RIDGE, "figure.fit.last=3", "above first"),
        (RIDGE, "figure.metric='error'", "drawn on the loss"),
        (RIDGE, "measurements=[{type='ipr'}]", "no effect with minimise"),
        (RIDGE, "variants.small.learner.n=[3]", "differ in learner.n"),
        (SGD, "learner.optimizer='Adam'", "figure.theory: "),
    ],
)
def test_refusals(text, change, message):
    with pytest.raises(ValueError, match=message):
        outcome(text, change)
