"""More steps for a sweep that kept its checkpoints."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.experiments.sweeps import grid, work
from hermfast.experiments.sweeps.folder import SweepFolder
from hermfast.learners.loop.recording import Measurements
from tests.experiments.test_sweep_answers import SPHERE

NETWORK = {
    "lr": 0.1,
    "replicas": 2,
    "network": {"width": 4},
    "measure": {"test_size": 10, "points": 2, "first": 10},
    "data": {"dim": 3, "skewness": 0.5, "kurtosis": 1.0},
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(steps, rates=(0.1, 0.2), out="out", **options):
    return hf.sweep(NETWORK | {"steps": steps}, {"lr": rates}, out=out, workers=1, **options)


def files():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def test_long_cells_resume_from_short_ones_and_replace_them(monkeypatch):
    def measure(curves, engine, *rest, real=Measurements.measure):
        measured_at.append(engine.step)
        real(curves, engine, *rest)

    measured_at = []
    sweep(100, keep_checkpoints=True)
    sweep(200)
    with monkeypatch.context() as patch:
        patch.setattr(Measurements, "measure", measure)
        assert sweep(300).ran == 4
    assert measured_at == [300] * 4
    assert sweep(300).ran == 0
    assert (
        len(list(Path("out/cells").iterdir())) == len(list(Path("out/checkpoints").iterdir())) == 4
    )
    sweep(300, out="unbroken")
    data = hf.load_sweep("out")
    assert data.step.values.tolist() == [0, 10, 100, 200, 300]
    assert data.loss.sel(step=300).equals(hf.load_sweep("unbroken").loss.sel(step=300))


def test_short_cells_give_no_numbers_beside_long_ones():
    sweep(100, keep_checkpoints=True)
    sweep(200, [0.1], shard=(0, 2))
    data = hf.load_sweep("out")
    assert data.status.values.tolist() == [["done", "short"], ["short", "short"]]
    assert np.isfinite(data.loss).any(("step", "test")).sum() == 1
    assert "3 short" in hf.plot_sweep("out").get_suptitle()
    assert sweep(200).ran == 3
    assert (hf.load_sweep("out").status == "done").all()


def test_a_stop_between_writing_a_cell_and_removing_the_short_one(monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    sweep(100, [0.1], keep_checkpoints=True)
    with monkeypatch.context() as patch:
        patch.setattr(SweepFolder, "remove", stop)
        with pytest.raises(KeyboardInterrupt):
            sweep(200, [0.1])
    assert hf.load_sweep("out").status.values.tolist() == [["done", "short"]]
    assert sweep(300, [0.1]).ran == 2
    assert len(list(Path("out/cells").iterdir())) == 2


def test_an_extension_that_gave_nothing_can_be_taken_back(monkeypatch):
    sweep(100, keep_checkpoints=True)
    before = hf.load_sweep("out")
    with monkeypatch.context() as patch:
        patch.setattr(work, "_outcomes", None)
        assert len(sweep(10**6).problems) == 4
    assert hf.load_sweep("out").equals(before)
    assert sweep(100).ran == 0
    assert sweep(150).ok
    assert hf.load_sweep("out").step[-1] == 150


@pytest.mark.parametrize("case", ["fewer", "not kept", "deleted"])
def test_what_cannot_resume_is_refused(case):
    sweep(100, keep_checkpoints=case != "not kept")
    if case == "fewer":
        sweep(300, [0.1])
    if case == "deleted":
        shutil.rmtree("out/checkpoints")
    before = files()
    reason = "cannot be shortened" if case == "fewer" else "kept no checkpoints"
    with pytest.raises(ValueError, match=f"steps was .00, and is now 200, but .*{reason}"):
        sweep(200, keep_checkpoints=True)
    assert files() == before


def test_a_length_may_be_a_name_or_an_expression_on_which_nothing_else_depends():
    def run(out="out", **overrides):
        options = {"replicas": 3, "workers": 1, "keep_checkpoints": True, "overrides": overrides}
        hf.sweep(SPHERE, {"let.d": [8, 12]}, out=out, **options)
        return hf.load_sweep(out).recovery_time

    assert np.isinf(run(**{"let.n": 0.25})).any()
    run(**{"let.n": 1})
    longest = {"let.n": 1, "learner.steps": "= 20 * n * d**3"}
    assert run(**longest).equals(run("unbroken", **longest))
    assert np.isfinite(run(**longest)).all()
    with pytest.raises(ValueError, match="cannot be shortened"):
        run(**{"let.n": 2})
    run("tied", **{"learner.lr": "= 0.001 / n"})
    with pytest.raises(ValueError, match=r"let\.n was 2, and is now 3\. Choose"):
        run("tied", **{"learner.lr": "= 0.001 / n", "let.n": 3})


def test_cells_that_share_a_launch_resume_together(monkeypatch):
    monkeypatch.setattr(grid, "_launch_key", lambda cell: cell.experiment.launch())  # as on a GPU
    sweep(100, keep_checkpoints=True)
    assert sweep(200, replicas=3).ran == 6
    assert len(list(Path("out/checkpoints").iterdir())) == 2
    measured = np.isfinite(hf.load_sweep("out").loss.sel(step=100)).all(("lr", "test"))
    assert measured.values.tolist() == [True, True, False]
    with pytest.warns(UserWarning, match="start again from step 0"):
        assert sweep(300, [0.1]).ok
