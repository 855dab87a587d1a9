"""Each kind of network in an experiment file gives the numbers of the same program in Python."""

import tomllib

import numpy as np
import pytest

import hermfast as hf
from hermfast.experiments import kinds
from hermfast.experiments.runs.context import Context
from hermfast.experiments.sweeps.times import times_of

KEY = hf.Key.from_rng(0)
DENOISING = """
task = { type = "Denoising", noise = 0.5, inputs = { type = "SpikedCumulant", dim = 6, snr = 9 } }
"""
LEARNER = 'learner = { type = "train", steps = 30, lr = 0.01, test_size = 20, engine = "%s" }'


def run(*lines, engine="full"):
    document = tomllib.loads("\n".join(['kind = "custom"', LEARNER % engine, *lines]))
    return kinds.parse(document).run(Context())


def check_same(outcome, net, task, engine="full"):
    expected = hf.train(net, task, steps=30, lr=0.01, test_size=20, engine=engine, rng=KEY)
    np.testing.assert_array_equal(outcome.result.loss["test"], expected.loss["test"])


def test_an_autoencoder_whole_and_by_overlaps():
    task = hf.Denoising(hf.SpikedCumulant(6, 9, rng=0), noise=0.5)
    form = {"activation": "relu", "skip": 0.5, "rng": KEY}
    keys = 'width = 2, activation = "relu", skip = 0.5'
    whole = run(DENOISING, f'network = {{ type = "Autoencoder", dtype = "float64", {keys} }}')
    check_same(whole, hf.Autoencoder(6, 2, dtype=float, **form), task)
    with pytest.raises(ValueError, match="no error"):
        hf.plot(whole.result, metric="error")
    table = f'network = {{ type = "OverlapNet", of = "Autoencoder", {keys} }}'
    reduced = hf.OverlapNet.of(hf.Autoencoder, 6, 2, **form)
    check_same(run(DENOISING, table, engine="overlap"), reduced, task, "overlap")


def test_an_mlp_as_teacher_and_student_with_a_layer_drawn_again():
    outcome = run(
        'task.type = "Labelled"',
        'task.inputs = { type = "Gaussian", dim = 5 }',
        'task.teacher = { type = "MLP", widths = [2, 3, 2], init.b2 = 1 }',
        'network = { type = "MLP", widths = [4, 3, 2], dtype = "float64" }',
        "phases = [{ init.W2.fresh = true, learner.steps = 0 }]",
    )
    teacher = hf.MLP(5, [2, 3, 2], rng=KEY.substream(1))
    teacher.b2 = 1
    net = hf.MLP(5, [4, 3, 2], dtype=float, rng=KEY)
    hf.train(net, hf.Labelled(hf.Gaussian(dim=5), teacher), steps=30, lr=0.01, rng=KEY)
    net.W2 = hf.MLP(5, [4, 3, 2], dtype=float, rng=hf.Key.from_rng([0, 1])).W2
    np.testing.assert_equal(dict(outcome.networks[0].parameters), dict(net.parameters))


def test_a_head_uses_the_names_of_let():
    outcome = run(
        "let = { gain = 2, width = 1 }",
        'task.type = "Labelled"',
        'task.inputs = { type = "Gaussian", dim = 10 }',
        'task.teacher = { type = "IndexNet", width = 1, tokens = 2, head = """',
        "    scores = gain * h @ h.T  # on several lines",
        '    softmax(scores)""" }',
        'network = { type = "IndexNet", width = "= width", tokens = 2, head = "attention" }',
        "phases = [{ init.W.fresh = true, learner.steps = 0 }]",
    )
    teacher = hf.IndexNet(5, 1, "softmax(2 * h @ h.T)", tokens=2, rng=KEY.substream(1))
    net = hf.IndexNet(5, 1, "attention", tokens=2, rng=KEY)
    task = hf.Labelled(hf.Gaussian(dim=10), teacher)
    expected = hf.train(net, task, steps=30, lr=0.01, test_size=20, rng=KEY)
    assert outcome.result.loss["test"][0, 0] == expected.loss["test"][0, 0]
    fresh = hf.IndexNet(5, 1, "attention", tokens=2, rng=hf.Key.from_rng([0, 1]))
    np.testing.assert_array_equal(outcome.networks[0].W, fresh.W)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (['network = { type = "OverlapNet", of = "Autoencodre", width = 2 }'], "'Autoencoder'"),
        (['network = { type = "Autoencoder", width = 2, dim = 5 }'], "6 from the task, 5 from"),
        (["network = { width = 2 }"], r"\(rows, 6\).*\(rows,\)"),
        (['network = { type = "Autoencoder", width = 2 }', "init.a = 1"], "init.a"),
        (
            ['network = { type = "Autoencoder", width = 2 }', "phases = [{init.skip.fresh=true}]"],
            "give this parameter a value",
        ),
    ],
)
def test_a_network_that_does_not_fit_is_refused(lines, cause):
    with pytest.raises(ValueError, match=cause):
        run(DENOISING, *lines)


def test_a_sweep_times_the_first_step_that_is_clearly_below_the_linear_floor():
    excess = [[0.3, -0.02, -0.04], [0.3, 0.1, -0.01]]

    def measure(net, step, row):
        return {"excess_loss.linear": excess[row][step], "excess_loss_se.linear": 0.01}

    nets = [hf.TwoLayerNet(2, 9), hf.TwoLayerNet(2, 9)]
    options = {"steps": 2, "at": [0, 1, 2], "lr": 0.01, "callback": measure}
    result = hf.train(nets, hf.Teacher(2, [[0, 1]]), **options)
    assert times_of(result, None, None)["floor_time"].tolist() == [2, np.inf]


@pytest.mark.slow
@pytest.mark.release
def test_only_correlated_latents_take_a_denoiser_below_the_linear_floor(preset):
    _, result = preset("denoiser-stairs")
    correlated, gaussian, independent = (
        result.select(variant=name).measured["excess_loss.linear"]
        for name in ("correlated latents", "their Gaussian equivalent", "independent latents")
    )
    assert -0.11 < correlated[:, -1].min() <= correlated[:, -1].max() < -0.04
    assert 0 < gaussian.min() <= gaussian[:, -1].max() < 0.05
    assert 0 < independent[:, -1].mean() < 0.05
