"""The Bayes floor and cumulant use, from an experiment's file."""

from pathlib import Path

import pytest
from scipy import stats

import hermfast as hf
from tests.experiments.test_custom import _in_a_folder, command  # noqa: F401 (a fixture)

FILE = """
kind = "custom"
replicas = 2
let = { shift = 1.0 }
network = { width = 3 }
learner = { type = "train", steps = 40, lr = 0.1, test_size = 9 }
measurements = [{ type = "measure.cumulant_use" }]

[task]
type = "Classification"
negative = { type = "Gaussian", dim = 1 }
positive = { type = "Gaussian", dim = 1, mean = "= shift" }

[variants]
near = {}
far = { let.shift = 3.0 }
"""


def floor_heights(metric):
    axes = hf.plot(hf.load("out/result.npz"), metric=metric).axes[0]
    return [line.get_ydata()[0] for line in axes.get_lines() if "Bayes" in line.get_label()]


def test_a_finished_run_is_given_the_floor_of_each_variant(capsys):
    assert command(FILE) == 0
    assert floor_heights("error") == []
    assert "cumulant_use: kurtosis" in capsys.readouterr().out
    assert command(FILE, "figure.bayes=true") == 0
    assert floor_heights("error") == pytest.approx(stats.norm.cdf([-0.5, -1.5]), abs=0.004)
    assert "Bayes error on test" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["figure.bayes=['tset']"], "did you mean 'test'"),
        (["figure.bayes=true", "task.negative.cov=0"], "figure.bayes, for the test 'test'"),
        (["figure.bayes=true", "learner.loss='correlation'"], "no least value"),
    ],
)
def test_a_floor_that_cannot_be_had_is_refused_before_training(changes, message, capsys):
    assert command(FILE, *changes) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().glob("out/**/*.npz"))


DENOISING = """
kind = "custom"
network = { width = 3, outputs = 4 }
learner = { type = "train", steps = 40, lr = 0.1, test_size = 9 }
measurements = [{ type = "loss_along", n = 9 }, { type = "excess_loss", floor = "bayes", n = 9 }]
figure = { metric = ["loss", "loss_along", "excess_loss"], linear = true, bayes = true }
task = { type = "Denoising", noise = 1, inputs = { type = "SpikedCumulant", dim = 4, snr = 15 } }
"""


@pytest.mark.release
def test_a_denoiser_is_given_both_floors_and_those_along_its_directions(capsys):
    assert command(DENOISING) == 0
    printed = capsys.readouterr().out
    assert "best linear loss on test" in printed
    assert "excess_loss.bayes" in printed
    figure = hf.plot(hf.load("out/result.npz"), metric=["loss", "loss_along"])
    heights = {line.get_label(): line.get_ydata()[0] for a in figure.axes for line in a.lines}
    assert heights["best linear loss"] == pytest.approx(2)
    assert heights["best linear along spike"] == pytest.approx(0.5)
    assert 0.4 < heights["Bayes along spike"] < 0.49


def test_the_linear_floor_is_refused_for_another_loss(capsys):
    assert command(FILE, "figure.linear=true", "learner.loss='hinge'") == 2
    assert "linear floor is for loss='squared'" in capsys.readouterr().err
