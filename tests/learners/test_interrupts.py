"""Ctrl-C leaves a Result, and networks that stand at the step that it names."""

import os
import signal
from functools import partial

import numpy as np
import pytest

import hermfast as hf

TEACHER = hf.Teacher(4, [[0, 1]], rng=0)
AT = [0, 100, 50_000]
OPTIONS = {"lr": [0.01, 0.02], "test_size": 9, "rng": 0, "threads": 1}


@pytest.fixture(autouse=True)
def _usual_handler():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


class Pressing(hf.Task):
    """Presses Ctrl-C while the first replica reads row 200."""

    dim = 4

    def __init__(self, presses):
        self.presses = presses

    def fill(self, x, y, key, start):
        while self.presses and start <= 200 < start + len(x):
            self.presses -= 1
            signal.raise_signal(signal.SIGINT)
        TEACHER.fill(x, y, key, start)


def networks():
    return [hf.TwoLayerNet(4, 3, dtype=float, rng=seed) for seed in range(2)]


def interrupted(nets, task, **options):
    with pytest.raises(KeyboardInterrupt) as caught:
        hf.train(nets, task, steps=AT[-1], at=AT, **OPTIONS, **options)
    return caught.value.result


@pytest.mark.parametrize(("presses", "checkpoint"), [(1, False), (1, True), (2, True)])
def test_the_result_so_far_can_be_continued(presses, checkpoint, tmp_path):
    path = tmp_path / "run.npz" if checkpoint else None
    so_far = interrupted(nets := networks(), Pressing(presses), checkpoint=path)
    step = so_far.settings["steps"]
    assert so_far.labels["lr"].tolist() == OPTIONS["lr"]
    if presses == 1:
        assert step > 200
        assert so_far.steps.tolist() == [0, 100]
    if presses == 1 and checkpoint:
        np.testing.assert_equal(vars(hf.load(path)), vars(so_far))
    later = [each for each in AT if each >= step]
    whole = hf.train(nets, TEACHER, steps=AT[-1] - step, at=later, after=so_far, **OPTIONS)
    unbroken = hf.train(networks(), TEACHER, steps=AT[-1], at=AT, **OPTIONS)
    np.testing.assert_allclose(whole.loss["test"], unbroken.loss["test"], rtol=1e-7)


def test_the_latest_result_outlives_its_exception(python):
    for _ in range(2):
        so_far = interrupted(networks(), Pressing(1))
        assert hf.last_interrupted() is so_far
    never = "import hermfast as hf, pytest; print(pytest.raises(ValueError, hf.last_interrupted))"
    assert "no run has been interrupted" in python(never)


def test_a_second_ctrl_c_leaves_curves_but_no_start_for_a_phase():
    so_far = interrupted(nets := networks(), Pressing(2))
    assert so_far.steps.tolist() == [0, 100]
    with pytest.raises(ValueError, match="middle of a step"):
        hf.train(nets, TEACHER, steps=1, after=so_far, **OPTIONS)


def test_it_includes_earlier_phases_and_no_half_made_measurement():
    def press(net, step, row):
        if (step, row) == (100, 1):
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
        return {"step": step}

    first = hf.train(nets := networks(), TEACHER, steps=10, at=[0], callback=press, **OPTIONS)
    so_far = interrupted(nets, TEACHER, after=first, callback=press)
    assert so_far.settings["steps"] == 100
    assert so_far.measured["step"].tolist() == [[0], [0]]


def test_callbacks_finish_and_the_next_phase_follows_them():
    def shrink(net, step, row, press=False):
        if press and (step, row) == (100, 0):
            signal.raise_signal(signal.SIGINT)
        net.W[:] *= 0.5
        return {"step": step}

    so_far = interrupted(nets := networks(), TEACHER, callback=partial(shrink, press=True))
    assert so_far.measured["step"].tolist() == [[0, 100]] * 2
    whole = hf.train(nets, TEACHER, steps=50, at=[150], after=so_far, **OPTIONS)
    unbroken = hf.train(
        networks(), TEACHER, steps=150, at=[0, 100, 150], callback=shrink, **OPTIONS
    )
    np.testing.assert_allclose(whole.loss["test"], unbroken.loss["test"], rtol=1e-7)


def test_a_callback_that_changes_folder_moves_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    options = {"callback": lambda *_: os.chdir(elsewhere), "checkpoint": "run.npz"}
    hf.train(networks(), TEACHER, steps=3, **OPTIONS, **options)
    assert list(tmp_path.rglob("*.npz")) == [tmp_path / "run.npz"]
