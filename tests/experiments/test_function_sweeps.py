"""Any function in the place of an experiment."""

import csv
import os
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main

SPIKED = hf.SpikedCumulant(4, 15, rng=0)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(function, grid, out="out", **options):
    return hf.sweep(function, grid, out=out, **{"workers": 1} | options)


def first_normal(key):
    key.fill_normal(values := np.empty(1))
    return values[0]


def draw(rng, scale=1):
    return {"z": scale * first_normal(rng)}


@pytest.mark.parametrize("options", [{}, {"seed": 7}, {"overrides": {"seed": 7}}])
def test_replicas_have_the_keys_of_an_experiments(options):
    seed = 7 if options else 0
    sweep(draw, {"scale": [1, 2]}, replicas=3, **options)
    expected = np.array([first_normal(hf.Key.from_rng(seed).for_replica(r)) for r in range(3)])
    np.testing.assert_array_equal(hf.load_sweep("out").z, [expected, 2 * expected])


def test_a_closure_on_workers_and_in_shards_gives_the_same_table():
    shift = 5

    def shifted(rng, scale):
        return {"z": draw(rng, scale)["z"] + shift, "elsewhere": os.getpid() != driver}

    driver = os.getpid()
    grid = {"scale": [1, 2, 3]}
    assert sweep(shifted, grid, "two", workers=2, replicas=2).ok
    assert [sweep(shifted, grid, shard=(i, 2), replicas=2).complete for i in (1, 0)] == [
        False,
        True,
    ]
    assert hf.load_sweep("two").z.equals(hf.load_sweep("out").z)
    assert hf.load_sweep("two").elsewhere.all()


def test_no_work_is_repeated_and_failures_are_tried_again():
    calls = []
    broken = {2}

    def counted(rng, d, gain=1.0):
        calls.append((d, gain, rng.replica))
        if d in broken:
            raise KeyError("lost")
        return {"y": d * gain}

    assert sweep(counted, {"d": [1, 2]}, dry_run=True).status["d=2 replica=0"] == "pending"
    assert (calls, os.listdir()) == ([], [])
    assert sweep(counted, {"d": [1, 2]}).problems == {"d=2 replica=0": "KeyError: 'lost'"}
    broken.clear()
    calls.clear()
    sweep(counted, {"d": [1, 2], "gain": [1, 3]}, allow_changed_code=True)
    assert calls == [(1, 3, 0), (2, 1, 0), (2, 3, 0)]
    assert sweep(counted, {"d": [1, 2], "gain": [1, 3]}, replicas=2).ran == 4
    assert hf.load_sweep("out").y[:, :, 1].values.tolist() == [[1, 3], [2, 6]]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda rng, scale=1: {"z": 0}, {}, "function was 'draw', and is now '<lambda>'"),
        (draw, {"seed": 1}, "seed was 0, and is now 1"),
        (partial(draw, scale=2), {}, "scale was 1, and is now 2"),
    ],
)
def test_another_function_seed_or_argument_is_refused(function, options, message):
    sweep(draw, {})
    with pytest.raises(ValueError, match=message):
        sweep(function, {}, **options)


@pytest.mark.parametrize("key", ["seed", "steps", "step", "file", "title", "kind", "replicas", "y"])
def test_no_name_of_an_argument_means_anything(key):
    def echo(rng, **point):
        return {"y": 10 * len(point[key]), "z": first_normal(rng)}

    assert sweep(echo, {key: ["a", "bb"]}).ok
    data = hf.load_sweep("out")
    assert data["run.y" if key == "y" else "y"].values.tolist() == [[10], [20]]
    assert (data.z == first_normal(hf.Key.from_rng(0))).all()
    assert main(["info", "out"]) == main(["plot", "out"]) == 0


def test_rows_and_labels_of_a_result_stay_apart():
    def learn(rng, lr):
        rates = [lr, lr, lr / 2]
        return hf.spherical_sgd(SPIKED, contrast="he4", steps=9, lr=rates, replicas=3, rng=rng)

    sweep(learn, {"lr": [0.01]}, replicas=2)
    overlaps = hf.load_sweep("out")["final.overlap.spike"].sel(lr=0.01)
    for replica in range(2):
        alone = learn(hf.Key.from_rng(0).for_replica(replica), 0.01).overlap[:, -1, 0]
        expected = [[alone[2], np.nan], alone[:2]]
        np.testing.assert_array_equal(overlaps.sel(replica=replica), expected)
    assert overlaps.dims == ("run.lr", "row", "replica")


def test_cells_may_return_different_things():
    def various(rng, n):
        if n == 3:
            return hf.spherical_sgd(SPIKED, contrast="he4", steps=2, lr=0, rng=rng)
        return {f"only{n}": n, "status": 4, "replica": 5, "ramp": np.arange(n + 1)}

    assert sweep(various, {"n": [1, 2, 3]}).ok
    data = hf.load_sweep("out").sel(replica=0)
    np.testing.assert_array_equal(data.only2, [np.nan, 2, np.nan])
    np.testing.assert_array_equal(data.ramp[:2], [[0, 1, np.nan], [0, 1, 2]])
    assert (data["run.status"][0], data["run.replica"][0], data.status[0]) == (4, 5, "done")
    assert np.isfinite(data["final.overlap.spike"].sel(n=3)).any()
    lines = list(csv.DictReader(Path("out/summary.csv").read_text().splitlines()))
    assert [line["only1"] for line in lines] == ["1.0", "", ""]
    assert main(["info", "out"]) == main(["plot", "out", "--metric", "only1"]) == 0


@pytest.mark.parametrize("returned", [None, 0.5, [1], {}, {1: 2}, {"y": "text"}, {"y": None}])
def test_a_wrong_return_is_a_failure_that_says_so(returned):
    (problem,) = sweep(lambda rng: returned, {}).problems.values()
    assert "must return a Result, or a mapping" in problem or "'y' must hold real" in problem


def test_a_divergence_behind_a_mapping_is_recorded():
    def final_loss(rng, lr):
        task = hf.Teacher(2, [[0, 1]], rng=0)
        net = hf.TwoLayerNet(2, 4, rng=rng)
        result = hf.train(net, task, steps=99, lr=lr, rng=rng)
        (curves,) = result.loss.values()
        return {"loss": curves[:, -1]}

    report = sweep(final_loss, {"lr": [0.01, 1e9]})
    assert list(report.status.values()) == ["done", "diverged"]
    assert np.isnan(hf.load_sweep("out").loss).values.tolist() == [[False], [True]]


@pytest.mark.parametrize(
    ("function", "grid", "options", "message"),
    [
        (draw, {"scael": [1]}, {}, "cannot call draw.*scael"),
        (lambda d: {}, {"d": [1]}, {}, "unexpected keyword argument 'rng'"),
        (lambda rng, replica: {}, {"replica": [1]}, {}, "uses the name replica itself"),
        (draw, {}, {"replicas": 0}, "replicas"),
        (draw, {}, {"keep_checkpoints": True}, "no checkpoints"),
        (partial(draw, scale=threading.Lock()), {}, {"replicas": 2, "workers": 2}, "one worker"),
    ],
)
def test_bad_input_writes_nothing(function, grid, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep(function, grid, **options)
    assert not os.listdir()
