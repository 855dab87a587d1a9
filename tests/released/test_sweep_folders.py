"""The sweeps that each release recorded, and the same as today's code writes them."""

import shutil

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from tests.released import runs
from tests.released.record import FILES, IS_OTHER_PYTHON, record_sweeps


def versions_with(name):
    return sorted(path.parent.name for path in FILES.glob(f"*/{name}"))


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    folder = tmp_path_factory.mktemp("today")
    record_sweeps(folder)
    return folder


@pytest.fixture
def copy_of(tmp_path, today):
    def copy(version, name):
        source = today if version == "today" else FILES / version
        return shutil.copytree(source / name, tmp_path / name)

    return copy


@pytest.mark.parametrize("version", versions_with("sweep"))
def test_every_releases_cells_have_times(version, copy_of):
    folder = copy_of(version, "sweep")
    times = hf.load_sweep(folder)["parting_time.gaussian-equivalent"]
    for path in (folder / "cells").iterdir():
        cell = hf.load(path)
        expected = cell["result"].parting_step("non-gaussian", "gaussian-equivalent", never=np.inf)
        assert times.sel(lr=cell["experiment"]["lr"]).values.tolist() == expected.tolist()


@pytest.mark.parametrize("version", [*versions_with("function-sweep"), "today"])
def test_a_functions_cells_are_read_and_recognised(version, copy_of, tmp_path):
    folder = copy_of(version, "function-sweep")
    assert main(["info", str(folder)]) == 0
    assert runs.function_sweep(folder, [3, 4, 5], allow_changed_code=IS_OTHER_PYTHON).ran == 1
    runs.function_sweep(tmp_path / "fresh", [3, 4, 5])
    for name in ("size", "w", "final.overlap.spike"):
        recorded, fresh = (hf.load_sweep(path)[name] for path in (folder, tmp_path / "fresh"))
        np.testing.assert_allclose(recorded, fresh, atol=2e-5)


@pytest.mark.parametrize("version", [*versions_with("kept-sweep"), "today"])
def test_kept_checkpoints_give_more_steps(version, copy_of, tmp_path):
    folder = copy_of(version, "kept-sweep")
    assert hf.load_sweep(folder).status.values.tolist() == [["done"], ["short"]]
    assert runs.kept_sweep(folder, 400).ran == 2
    runs.kept_sweep(tmp_path / "fresh", 400)
    loss = hf.load_sweep(folder).loss
    assert np.isfinite(loss.sel(step=150)).all()  # which only a cell that went on has measured
    fresh = hf.load_sweep(tmp_path / "fresh").loss
    np.testing.assert_allclose(loss.sel(step=400), fresh.sel(step=400), atol=2e-5)
