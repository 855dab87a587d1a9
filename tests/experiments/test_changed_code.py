"""Cells and checkpoints of one version of the user's code are never taken for another's."""

import importlib
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from hermfast.io import registry
from hermfast.learners.loop import checkpoint
from tests.released.record import FILES

FILE = """
kind = "custom"
network = { width = 2 }
learner = { type = "train", steps = 20, lr = 0.01, test_size = 10 }
"""
TASKS = {
    "Late": 'task = { type = "Late" }',
    "far_out": 'task = { type = "Labelled", inputs = { type = "Gaussian", dim = 2 }, '
    'teacher = { type = "MultiIndex", basis = [1, 0], link = "far_out" } }',
    "saved": 'task = { file = "task.npz" }',
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_users_classes", {})
    monkeypatch.setattr(registry, "_users_functions", {})


def sweep(function, values, **options):
    return hf.sweep(function, {"x": values}, **{"out": "out", "workers": 1} | options)


def times(factor, rng, x):
    return {"y": factor * x}


class Times:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, rng, x):
        return {"y": self.factor * x}


def files():
    return {path: path.read_bytes() for path in Path().rglob("*.npz")}


def register(size):
    """Neither the first rows nor a few values of the link show ``size``."""

    @hf.register
    class Late(hf.Task):
        dim = 2

        def fill(self, x, y, key, start):
            key.fill_normal(x, start)
            y[:] = x[:, 0] + size * (start + np.arange(len(x)) > 17)

    @hf.register
    def far_out(z):
        return z[:, 0] + size * (z[:, 0] > 99)

    return Late


@pytest.mark.parametrize(
    "make",
    [partial(partial, times), Times, lambda factor: lambda rng, x: {"y": factor * x}],
    ids=["partial", "object", "closure"],
)
def test_a_sweep_refuses_another_function_until_told(make):
    sweep(make(1.0), [1])
    assert sweep(make(1.0), [1, 2]).ran == 1
    before = files()
    with pytest.raises(ValueError, match=r"function has changed.*allow_changed_code"):
        sweep(make(10.0), [1, 2, 3])
    assert files() == before
    assert sweep(make(10.0), [1, 2, 3], allow_changed_code=True).ran == 1
    assert sweep(make(10.0), [4]).ran == 1


def test_the_refusal_names_the_number():
    sweep(Times(1), [1])
    with pytest.raises(ValueError, match="factor in Times was 1, and is now 2"):
        sweep(Times(2), [1])


def test_a_function_that_only_failed_can_be_fixed():
    assert not sweep(lambda rng, x: 1 / 0, [1]).ok
    assert sweep(lambda rng, x: {"y": x}, [1]).ok


def test_what_a_function_does_to_its_own_variables_is_no_change():
    def make(config):
        def function(rng, x):
            config["x"] = x
            return {"y": config["x"] * config["gain"]}

        return function

    function = make(config := {"gain": 1})
    sweep(function, [1])
    assert sweep(function, [1, 2]).ran == 1
    assert sweep(make({"gain": 1}), [1, 2, 3]).ran == 1
    config["gain"] = 2
    with pytest.raises(ValueError, match="config in function"):
        sweep(function, [4])


@pytest.mark.parametrize("in_grid", [False, True])
def test_a_link_that_a_function_knows_by_name_counts(in_grid):
    named = (lambda rng, x: {"y": len(x)}) if in_grid else (lambda rng, x: {"y": len("far_out")})
    value = "far_out" if in_grid else 1
    register(1)
    sweep(named, [value])
    register(2)
    with pytest.raises(ValueError, match="size in far_out was 1, and is now 2"):
        sweep(named, [value])


def test_a_folder_of_0_2_knows_what_its_closure_held():
    def scaled(factor):
        return lambda rng, x: {"y": factor * x}

    sweep(scaled(15), [1])
    manifest = hf.load("out/sweep.npz")
    del manifest["code"]
    hf.save("out/sweep.npz", manifest | {"closed_over": {"factor": 15.0}})
    with pytest.raises(ValueError, match=r"was 15\.0, and is now 1\b"):
        sweep(scaled(1), [1, 2])
    assert sweep(scaled(np.float64(15)), [1, 2]).ran == 1


def test_a_folder_of_0_2_learns_its_functions_digest():
    def _numbers_or_result(rng, steps):
        return {"size": steps}

    def grow(function):
        return hf.sweep(function, {"steps": [4, 6]}, out="out", seed=4, workers=1)

    shutil.copytree(FILES / "0.2.0" / "function-sweep", "out")
    assert grow(_numbers_or_result).ran == 1
    with pytest.raises(ValueError, match="other code"):
        grow(partial(_numbers_or_result))


@pytest.mark.parametrize("command", ["run", "sweep"])
@pytest.mark.parametrize("task", TASKS)
def test_a_folder_refuses_an_edited_source_or_link(task, command, capsys):
    Path("mine.toml").write_text(FILE + TASKS[task])
    words = [command, "mine.toml", "--out", "out"]
    hf.save("task.npz", register(1)())
    assert main(words) == 0
    register(1)
    assert main(words) == 0
    register(2)
    before = files()
    assert main(words) == 2
    assert "was 1, and is now 2" in capsys.readouterr().err
    assert files() == before
    assert main([*words, "--allow-changed-code"]) == main(words) == 0


def test_workers_run_the_drivers_code_and_not_the_files(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "GAIN = {}\ndef gained(rng, x):\n    return {{'y': GAIN * x}}"
    Path("edited_later.py").write_text(source.format(1))
    function = importlib.import_module("edited_later").gained
    Path("edited_later.py").write_text(source.format(100))
    report = sweep(function, [1, 2], workers=2)
    del sys.modules["edited_later"]
    assert report.problems == {}
    assert hf.load_sweep("out").y.values.tolist() == [[1], [2]]


def train(steps, checkpoint, task=None, **options):
    net = hf.TwoLayerNet(2, 2, rng=0)
    options |= {"lr": 0.01, "at": [steps], "test_size": 5, "rng": 0, "checkpoint": checkpoint}
    return hf.train(net, task or hf.Teacher(2, [[0, 1]], rng=0), steps=steps, **options)


def linked(link):
    return hf.Labelled(hf.Gaussian(dim=2), hf.MultiIndex([1, 0], link))


def on_the_sphere(size, steps, checkpoint):
    options = {"steps": steps, "at": [steps], "lr": 1e-3, "rng": 0, "checkpoint": checkpoint}
    return hf.spherical_sgd(
        hf.Gaussian(dim=2), contrast=lambda s: s**4 + size * (s > 99), **options
    )


RUNS = {
    "fill": lambda size, *run: train(*run, hf.Repeated(register(size)(), times=2, batch_size=1)),
    "test": lambda size, *run: train(*run, tests={"late": register(size)()}),
    "link": lambda size, *run: train(*run, linked(lambda z: z[:, 0] + size * (z[:, 0] > 99))),
    "name": lambda size, *run: train(*run, register(size) and linked("far_out")),
    "schedule": lambda size, *run: train(*run, schedule={"W": lambda t: 1 + size * (t == 1)}),
    "callback": lambda size, *run: train(*run, callback=lambda *_: {"size": size}),
    "our callback": lambda size, *run: train(*run, callback=hf.measure.overlaps([[size, 1]])),
    "contrast": on_the_sphere,
}


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_a_checkpoint_refuses_other_code_until_told(run):
    run(1, 200, "run.npz")
    run(1, 300, "run.npz")
    before = files()
    with pytest.raises(ValueError, match=r"has changed.*allow_changed_code"):
        run(2, 400, "run.npz")
    assert files() == before
    run(2, 400, hf.Checkpoint("run.npz", allow_changed_code=True))
    assert run(2, 500, "run.npz").steps.tolist() == [200, 300, 400, 500]


def test_a_callback_that_recorded_nothing_may_change():
    train(20, "run.npz", callback=lambda *_: None)
    assert train(40, "run.npz", callback=lambda *_: print(end="")).steps.tolist() == [20, 40]


def test_schedules_that_differ_in_one_step_are_not_replicas():
    def labels(*pulses):
        nets = [hf.TwoLayerNet(2, 2, rng=0) for _ in pulses]
        schedules = [lambda t, pulse=pulse: 1.0 + (t == pulse) for pulse in pulses]
        task = hf.Teacher(2, [[0, 1]], rng=0)
        return hf.train(nets, task, steps=999, lr=0.01, schedule=schedules, tests={}).labels

    assert labels(1, 2)["schedule"].tolist() == ["schedule 1", "schedule 2"]
    assert labels(1, 1) == {}


def test_a_function_that_cannot_be_read_runs_on_workers_and_is_refused_later(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "import numpy\nh = numpy.frompyfunc(abs, 1, 1)\ndef f(rng, x): return {'y': h(x)}"
    Path("opaque.py").write_text(source)
    function = importlib.import_module("opaque").f
    assert sweep(function, [1, 2], workers=2).ok
    with pytest.raises(ValueError, match=r"ufunc, which cannot be read.*allow_changed_code"):
        sweep(function, [3])
    del sys.modules["opaque"]


def constant(rng, x):
    return {"y": 1}


@pytest.mark.parametrize(
    ("first", "other"),
    [
        ([1.0, 2.0], np.array([1.0, 2.0])),
        (np.ones(2, np.float16), np.ones(2)),
        ({"a": (1, 2)}, {"a": [1, 2]}),
        ("a", Path("a")),
    ],
)
def test_a_value_of_other_types_is_refused_until_told(first, other):
    sweep(constant, [first])
    assert sweep(constant, [first, (7,)]).ran == 1
    with pytest.raises(ValueError, match=r"got x as .*allow_changed_code"):
        sweep(constant, [other])
    sweep(constant, [other], allow_changed_code=True)
    assert sweep(constant, [other]).ran == 0


def test_the_values_in_a_folder_of_0_2_were_lists():
    sweep(constant, [[1, 2]])
    manifest = hf.load("out/sweep.npz")
    del manifest["forms"]
    hf.save("out/sweep.npz", manifest)
    assert sweep(constant, [list(np.arange(3))]).ran == 1
    with pytest.raises(ValueError, match="now as tuple"):
        sweep(constant, [(1, 2), (5, 6)])


@pytest.mark.parametrize("loss", ["logistic", "BCEWithLogitsLoss"])
def test_errors_of_0_2_under_a_users_loss_take_no_new_cells(loss):
    def cell(rng, x):
        task = hf.Classification(hf.Gaussian(dim=2), hf.Gaussian(dim=2))
        return replace(train(1, None, task), settings={"learner": "pytorch.train", "loss": loss})

    sweep(cell, [1])
    hf.save("out/sweep.npz", hf.load("out/sweep.npz") | {"revision": 1, "code": {}})
    if loss == "logistic":
        assert sweep(cell, [1, 2]).ran == 1
    else:
        with pytest.raises(ValueError, match="without regard to your loss"):
            sweep(cell, [1, 2])


def test_a_refused_run_keeps_the_folders_digest(capsys, monkeypatch):
    def run(gain, *words):
        @hf.register
        class Late(hf.Task):
            dim = 2

            def fill(self, x, y, key, start):
                key.fill_normal(x, start)
                y[:] = gain * x[:, 0]

        return main(["run", "mine.toml", "--out", "out", *words])

    Path("mine.toml").write_text(FILE + TASKS["Late"])
    assert run(1) == 0
    before = files()
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "mismatch", lambda *_: "it had other data")
        assert run(2, "--set", "learner.steps=40", "--allow-changed-code") == 2
    assert "other data" in capsys.readouterr().err
    assert files() == before
    assert run(1) == 0

    note = hf.load("out/checkpoints/experiment.npz")
    del note["code"]  # as in version 0.2
    hf.save("out/checkpoints/experiment.npz", note)
    assert run(1) == 2
    assert "no digest of Late" in capsys.readouterr().err
    assert run(1, "--allow-changed-code") == run(1) == 0
