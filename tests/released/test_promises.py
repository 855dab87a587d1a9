"""What a release did, every later one must do. Mend the code, never the recorded files."""

import importlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from hermfast.io import registry
from hermfast.models.column_notes import column_notes
from tests.released import added, runs, surface
from tests.released.objects import Stretched, learners_draws, numbers, objects
from tests.released.record import FILES, IS_OTHER_PYTHON, PRESETS

ROOT = Path(__file__).parents[2]
# These hold or draw float32, whose rounding depends on the processor.
_SINGLE = {
    "TwoLayerNet",
    "Result",
    "with several outputs",
    "with phases",
    "MatrixTensor",
    "gan",
    "sphere, full",
    "one unit, full",
}


@pytest.fixture(autouse=True)
def _recorded_class(monkeypatch):
    monkeypatch.setattr(registry, "_users_classes", {})
    hf.register(Stretched)


@pytest.fixture(params=sorted(path.name for path in FILES.iterdir()))
def release(request, tmp_path):
    """A copy of the files that one release wrote."""
    return shutil.copytree(FILES / request.param, tmp_path / "release")


def known(release):
    return json.loads((release / "known.json").read_text())


def overlaps_only(values):
    """Version 0.2.0 turned the rest of that W at random, which was wrong."""
    Q, W, losses = np.split(np.asarray(values), [4, 84])
    rows = np.vstack([W.reshape(2, 40), hf.SpikedCumulant(40, 15, rng=3).spike])
    return np.concatenate([Q, rows @ rows.T, losses], axis=None)


def assert_known(name, values, expected):
    if name == "network, overlap":
        values, expected = overlaps_only(values), {name: overlaps_only(expected[name])}
    tolerance = 2e-5 if name in _SINGLE else 1e-9
    np.testing.assert_allclose(values, expected[name], tolerance, tolerance, err_msg=name)


def test_public_names_flags_and_keys_are_as_pinned():
    """Pin again only for a change that keeps every existing call working."""
    assert surface.surface() == surface.PINNED.read_text("utf-8").splitlines()


def test_the_api_page_lists_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text("utf-8")))
    for module in ("hermfast", *(f"hermfast.{name}" for name in surface.MODULES)):
        assert set(importlib.import_module(module).__all__) - words == set()


def test_the_citation_names_this_version():
    assert f"\nversion: {hf.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_every_kind_is_recorded():
    paths = [*FILES.glob("*/objects.npz"), *added.ADDED.glob("*/objects.npz")]
    recorded = [item for path in paths for item in hf.load(path).values()]
    ours = {declaration.cls for declaration in registry.DECLARED.values()}
    assert {type(item) for item in recorded} - {Stretched} == ours


@pytest.mark.parametrize("group", added.OBJECTS)
def test_kinds_that_were_added_between_releases_open_whole_and_go_on(group, tmp_path):
    folder = shutil.copytree(added.ADDED / group, tmp_path / group)
    made = added.OBJECTS[group]()
    for name, item in hf.load(folder / "objects.npz").items():
        assert repr(item) == repr(made[name])
        for each in (item, made[name]):
            assert_known(name, added.known(each), known(folder))
    for name, learner in added.LEARNERS[group].items():
        path = folder / f"checkpoint-{name}.npz"
        with pytest.raises(ValueError, match="already"):
            learner(0, checkpoint=path)
        np.testing.assert_allclose(learner(3, checkpoint=path), learner(3), atol=1e-9)


def test_saved_objects_open_whole(release):
    made = objects()
    for name, item in hf.load(release / "objects.npz").items():
        assert type(item) is type(made[name])
        assert column_notes(item) == column_notes(made[name])
        assert getattr(item, "classes", None) == getattr(made[name], "classes", None)
        assert_known(name, numbers(item), known(release))
    assert hf.load(release / "objects.npz")["Expansion"].truncation.error == pytest.approx(
        made["Expansion"].truncation.error
    )


def test_the_same_program_draws_the_same_numbers(release):
    made, expected = objects(), known(release)
    drawn = {name: numbers(item) for name, item in made.items()} | learners_draws()
    for name in expected:
        assert_known(name, drawn[name], expected)
        if name in made:
            np.testing.assert_allclose(numbers(made[name], "f4"), expected[name], 2e-5, 2e-5)


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (version.name, name)
        for version in sorted(FILES.iterdir())
        for name in runs.LEARNERS
        if name not in runs.SINCE_0_2 or not version.name.startswith("0.1.")
    ],
)
def test_a_checkpoint_goes_on(version, name, tmp_path):
    path = shutil.copy(FILES / version / f"checkpoint-{name}.npz", tmp_path)
    learner = runs.LEARNERS[name]
    has_digests = not version.startswith(("0.1.", "0.2."))
    if has_digests:
        path = hf.Checkpoint(path, allow_changed_code=IS_OTHER_PYTHON)
    elif version == "0.1.0" or name == "train":  # with no record of its data, or of its callback
        with pytest.raises(ValueError, match=r"kept no d.*allow_changed_code"):
            learner(3, checkpoint=path)
        path = hf.Checkpoint(path, allow_changed_code=True)
    with pytest.raises(ValueError, match="already"):  # so it is read, and not begun again
        learner(0, checkpoint=path)
    np.testing.assert_allclose(learner(3, checkpoint=path), learner(3), atol=2e-5)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_runs_folder_is_drawn_and_goes_on(release, preset, tmp_path):
    assert main(["plot", str(release / preset)]) == 0
    steps, final = runs.run(preset, release / preset, 400)
    fresh_steps, fresh_final = runs.run(preset, tmp_path / "fresh", 400)
    assert 150 in set(steps) - set(fresh_steps)
    np.testing.assert_allclose(final, fresh_final, atol=2e-5)


def test_a_sweeps_cells_are_recognised(release):
    assert runs.sweep(release / "sweep", [0.1, 0.2, 0.3]).ran == 1
    assert np.isfinite(hf.load_sweep(release / "sweep").loss).all()


@pytest.mark.parametrize("path", sorted(FILES.glob("*/phases")), ids=lambda path: path.parent.name)
def test_a_folder_with_phases_opens_and_is_recognised(path, tmp_path):
    folder = shutil.copytree(path, tmp_path / "phases")
    recorded = hf.load(folder / "result.npz")
    assert main(["plot", str(folder)]) == 0
    for again in (runs.phased_run(folder), runs.phased_run(tmp_path / "fresh")):
        assert again.steps.tolist() == recorded.steps.tolist()
        np.testing.assert_allclose(again.loss["test"], recorded.loss["test"], rtol=1e-7)
