"""A reduced engine leaves a W that can be used again, as the full engine does."""

from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from tests.learners.committee import FORM, committee, labelled, student

ENGINES = ["overlap", "ode"]

DIM = 400
FIRST, SECOND = (hf.Padded(labelled([row]), DIM) for row in ([1, 0], [0, 1]))
QUIET = {"tests": {}, "at": [], "threads": 1}


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


def loss_on_return(net, engine, steps):
    """On the first task, once it was learned and the second was trained on for some steps."""
    options = {"lr": {"W": 0.2 / DIM}, "engine": engine, "test_size": 2000, "rng": 0}
    result = hf.train(net, FIRST, steps=100 * DIM, at=[], **options)
    result = hf.train(net, SECOND, steps=steps, after=result, **options)
    return hf.train(net, FIRST, steps=0, after=result, **options).loss["test"][0, -1]


@pytest.mark.parametrize("kind", [hf.TwoLayerNet, hf.OverlapNet])
def test_a_task_is_forgotten_at_the_full_engines_pace(engine, kind):
    def loss(kind, engine, steps):
        return loss_on_return(kind(DIM, 1, rng=0, **FORM), engine, steps)

    assert max(loss(kind, engine, 1), loss(hf.TwoLayerNet, "full", 1)) < 1e-3
    half, whole = (loss(hf.TwoLayerNet, "full", n * DIM) for n in (4, 100))
    assert 0.1 * whole < half < 0.7 * whole  # so neither an unchanged W nor a random one passes
    assert loss(kind, engine, 4 * DIM) == pytest.approx(half, rel=0.2)


def test_the_phases_of_a_file_keep_a_task(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (
        'task = { type = "Labelled", inputs = { type = "Gaussian", dim = 200 }, '
        f'teacher = {{ type = "MultiIndex", basis = [{row}], link = "scaled-erf" }} }}'
        for row in np.eye(2, 200).tolist()
    )
    Path("return.toml").write_text(f"""
        kind = "custom"
        {first}
        network = {{ width = 1, activation = "scaled-erf", parametrization = "committee" }}
        learner = {{ type = "train", engine = "{engine}", steps = 20000, lr = {{ W = 0.001 }} }}

        [[phases]]
        {second}
        learner.steps = 1

        [[phases]]
        {first}
        learner.steps = 1
    """)
    assert main(["run", "return.toml", "--out", "out"]) == 0
    result = hf.load("out/result.npz")
    assert result.steps[-1] == 20_002
    assert result.loss["test"][0, -1] < 0.005 < 0.3 < result.loss["test"][0, 0]


def test_a_short_run_leaves_the_predictions_nearly_alone(engine, dtype):
    net = hf.TwoLayerNet(DIM, 20, dtype=dtype, rng=0, **FORM)
    x, _ = SECOND.sample(50, rng=0)
    before = net.predict(x)
    hf.train(net, SECOND, steps=70, lr={"W": 1e-4 / DIM}, engine=engine, rng=0, **QUIET)
    assert 0 < np.abs(net.predict(x) - before).max() < 0.01 * before.std()


ROWS = student(60).W
RUNS = {
    "plain": (ROWS, {}),
    "equal units": (ROWS[[0, 0, 1]], {}),
    "a unit at 0": (ROWS * [[0], [1], [1]], {}),
    "decay and batches": (ROWS, {"optimizer": hf.SGD(weight_decay=0.3), "batch_size": 5}),
    "spherical rows": (ROWS, {"optimizer": hf.SGD(spherical=True)}),
    "momentum": (ROWS, {"optimizer": hf.SGD(0.6, True, 0.1), "batch_size": 2}),
}


@pytest.mark.parametrize("case", RUNS)
@pytest.mark.release
def test_as_much_of_the_start_is_left_as_by_the_full_engine(engine, case):
    start, options = RUNS[case]
    if engine == "ode" and case == "momentum":
        pytest.skip("the ODE has no momentum")

    def overlaps_with_start(engine, runs):
        nets = [student(60, W=start) for _ in range(runs)]
        task = committee(60, noise=0.5)
        hf.train(nets, task, steps=200, lr={"W": 0.005}, engine=engine, rng=0, **QUIET, **options)
        return np.mean([net.W[:, 2:] @ start[:, 2:].T for net in nets], axis=0)

    full = overlaps_with_start("full", 100)
    np.testing.assert_allclose(overlaps_with_start(engine, 30), full, atol=0.03)
    for control in (0, start[:, 2:] @ start[:, 2:].T):  # all is forgotten, or nothing
        assert np.abs(full - control).max() > 0.15


def test_what_is_new_in_w_has_no_direction(engine):
    nets = [student(12, 1, W=0) for _ in range(200)]
    hf.train(nets, committee(12), steps=3, lr={"W": 0.005}, engine=engine, rng=0, **QUIET)
    new = np.array([net.W[0, 2:] / np.linalg.norm(net.W[0, 2:]) for net in nets])
    np.testing.assert_allclose(new.T @ new / len(new), np.eye(10) / 10, atol=0.04)
    np.testing.assert_allclose(new.mean(axis=0), 0, atol=0.09)


def test_a_second_call_with_the_same_key_adds_new_noise(engine):
    net = student(DIM, 1)
    task = hf.Padded(labelled([[1]], noise=1), DIM)
    ends = []
    for _ in range(2):  # each long enough to forget its start
        hf.train(net, task, steps=100 * DIM, lr={"W": 0.2 / DIM}, engine=engine, rng=0, **QUIET)
        ends.append(net.W[0, 1:] / np.linalg.norm(net.W[0, 1:]))
    assert abs(ends[0] @ ends[1]) < 0.2


def test_resuming_changes_no_bit_of_w(engine, tmp_path):
    options = {"lr": {"W": 0.005}, "engine": engine, "rng": 0, **QUIET}
    whole, left = student(60), student(60)
    hf.train(whole, committee(60), steps=90, **options)
    options["checkpoint"] = tmp_path / "run.npz"
    hf.train(left, committee(60), steps=33, **options)
    for net in (left, student(60)):
        hf.train(net, committee(60), steps=90, **options)
        np.testing.assert_array_equal(net.W, whole.W)
