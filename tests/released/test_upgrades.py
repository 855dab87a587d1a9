"""Earlier files after settings have been added, and after numbers have been corrected."""

import shutil

import numpy as np
import pytest

import hermfast as hf
from hermfast.experiments.settings.schema import Table
from hermfast.gallery import online_sgd
from hermfast.gallery.parts.networks import NetworkTable
from hermfast.io import migrations
from hermfast.io.descriptions import Description
from hermfast.learners.loop import checkpoint
from hermfast.learners.training import train as training
from tests.released import corrected, corrected_engines, runs
from tests.released.record import FILES


@pytest.fixture
def release(tmp_path):
    return shutil.copytree(FILES / "0.1.0", tmp_path / "release")


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(corrected.FILES, tmp_path / "old")


@pytest.fixture
def later_keys(monkeypatch):
    """A later version's experiment, with a new key, a new table, and new keys in old tables."""

    class LaterNetwork(NetworkTable):
        outputs: int = 1

    class LaterPanel(online_sgd.Panel):
        noise: float = 0.0

    class Optimizer(Table):
        momentum: float = 0.0

    class Later(online_sgd.Settings):
        loss: str = "squared"
        optimizer: Optimizer = Optimizer()
        network: LaterNetwork = LaterNetwork()
        panels: list[LaterPanel] = []  # noqa: RUF012

    def task_without_noise(data, generator, task=online_sgd._task):
        return task({key: value for key, value in data.items() if key != "noise"}, generator)

    monkeypatch.setattr(online_sgd, "Settings", Later)
    monkeypatch.setattr(online_sgd, "_task", task_without_noise)


def trusted(path):
    return hf.Checkpoint(path, allow_changed_code=True)


def add_a_loss(monkeypatch, loss):
    def run_loop(engine, *, settings, real=training.run_loop, **rest):
        later = Description(settings | {"loss": loss}, settings.defaults | {"loss": "squared"})
        return real(engine, settings=later, **rest)

    monkeypatch.setattr(training, "run_loop", run_loop)


def test_a_checkpoint_resumes_after_a_setting_is_added(release, monkeypatch):
    add_a_loss(monkeypatch, "squared")
    path = trusted(release / "checkpoint-train.npz")
    learner = runs.LEARNERS["train"]
    np.testing.assert_allclose(learner(3, checkpoint=path), learner(3), atol=2e-5)


def test_another_value_of_an_added_setting_is_refused(release, monkeypatch):
    add_a_loss(monkeypatch, "hinge")
    with pytest.raises(ValueError, match="loss was 'squared', and is now 'hinge'"):
        runs.LEARNERS["train"](3, checkpoint=release / "checkpoint-train.npz")


@pytest.mark.usefixtures("later_keys")
def test_folders_resume_after_keys_are_added(release, monkeypatch):
    add_a_loss(monkeypatch, "squared")
    steps, _ = runs.run("cumulant-ladder", release / "cumulant-ladder", 400)
    assert {150, 400} <= set(steps)
    assert runs.sweep(release / "sweep", [0.1, 0.2, 0.3]).ran == 1


@pytest.mark.usefixtures("later_keys")
@pytest.mark.parametrize("key", ["optimizer.momentum", "network.outputs"])
def test_other_values_of_added_keys_are_refused(release, key):
    with pytest.raises(ValueError, match=f"{key} was .*, and is now 2"):
        hf.sweep(runs.EXPERIMENT, {"lr": [0.1]}, out=release / "sweep", overrides={key: 2})


def test_a_network_is_checked_against_the_repr_that_was_recorded(old):
    net = hf.TwoLayerNet(3, 4, activation="tanh", rng=1)
    options = {"lr": corrected.SMALL_STEPS["lr"], "batch_size": 64, "test_size": 12, "rng": 2}
    with pytest.raises(ValueError, match="activation was 'relu', and is now 'tanh'"):
        hf.train(net, corrected.task(), steps=3, checkpoint=old / "small-steps.npz", **options)


def test_errors_by_the_old_rule_are_not_joined_to_new_ones(old, caplog):
    again = corrected.four_classes(9, checkpoint=trusted(old / "four-classes.npz"))
    assert "could get the error" in caplog.text
    np.testing.assert_array_equal(
        again.error["train"], corrected.four_classes(9, at=[5, 9]).error["train"]
    )


def test_a_checkpoint_with_lost_updates_starts_again(old, caplog):
    again = corrected.small_steps(3, checkpoint=trusted(old / "small-steps.npz"))
    assert "rounded away" in caplog.text
    np.testing.assert_array_equal(
        again.loss["test"][:, -1], corrected.small_steps(3).loss["test"][:, -1]
    )


def test_corrected_cells_open_but_take_no_new_cells(old):
    with pytest.warns(UserWarning, match="rounded away"):
        assert np.isfinite(hf.load_sweep(old / "sweep").loss).all()
    with pytest.warns(UserWarning, match="rounded away"):
        assert corrected.sweep(old / "sweep", [0]).ran == 0
    with pytest.raises(ValueError, match=r"rounded away .* choose another folder"):
        corrected.sweep(old / "sweep", [0, 1])


def test_todays_cells_of_the_same_settings_take_new_cells(tmp_path):
    corrected.sweep(tmp_path, [0])
    assert corrected.sweep(tmp_path, [0, 1]).ran == 1


def test_a_saved_result_of_two_rates_is_two_curves(old):
    result = hf.load(old / "two-rates.npz")
    assert result.values("lr") == [0.1, 0.2]
    assert len(hf.plot(result).axes[0].get_lines()) == 2


@pytest.mark.parametrize("version", ["0.1.1", "0.2.0", "0.3.0"])
def test_a_custom_run_and_sweep_resume(version, tmp_path):
    release = shutil.copytree(FILES / version, tmp_path / "release")
    longer = runs.custom_run(release / "custom", 400)
    fresh = runs.custom_run(tmp_path / "fresh", 400)
    assert 150 in set(longer.steps) - set(fresh.steps)
    np.testing.assert_allclose(longer.loss["test"][:, -1], fresh.loss["test"][:, -1], atol=2e-5)
    assert runs.custom_sweep(release / "custom-sweep", [3, 4, 5]).ran == 1


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("points", "plateaus"),
        ("new-task", "rotated W"),
        ("small-steps", "float32"),
        ("repeats", "single rows"),
    ],
)
def test_wrong_cells_of_an_engine_open_but_take_no_new_cells(old, name, fault):
    with pytest.warns(UserWarning, match=f"hermfast 0.2, .*{fault}"):
        assert np.isfinite(hf.load_sweep(old / "engines" / name).loss).all()
    with pytest.raises(ValueError, match=f"{fault}.* choose another folder"):
        corrected_engines.sweep(name, old / "engines", [0, 1])


@pytest.mark.parametrize("name", ["closed-forms", "new-rate", "small-in-float64", "single-repeats"])
def test_right_cells_of_an_engine_take_new_cells(old, name):
    assert corrected_engines.sweep(name, old / "engines", [0, 1]).ran == 1


@pytest.mark.parametrize("engine", ["ode", "overlap"])
def test_an_old_checkpoint_of_a_reduced_engine_starts_again(engine, tmp_path):
    path = shutil.copy(FILES / "0.2.0" / f"checkpoint-{engine}.npz", tmp_path)
    learner = runs.LEARNERS[engine]
    np.testing.assert_array_equal(learner(3, checkpoint=path), learner(3))


def test_a_checkpoint_with_a_network_as_its_teacher_resumes(old):
    resumed = corrected_engines.taught(90, checkpoint=old / "engines" / "taught.npz")
    assert resumed.steps.tolist() == [40, 90]
    assert resumed.loss["test"][0, -1] == pytest.approx(
        corrected_engines.taught(90).loss["test"][0, -1]
    )


def test_a_wrong_checkpoint_is_refused_with_the_network_that_it_left(tmp_path):
    task = hf.Teacher(12, [[0, 1]], rng=8)
    net = hf.TwoLayerNet(12, 2, activation="tanh", rng=0)
    options = {"lr": 0.01, "engine": "ode", "rng": 0, "checkpoint": tmp_path / "run.npz"}
    hf.train(net, task, steps=9, **options)
    as_of_0_2(tmp_path / "run.npz")
    with pytest.raises(ValueError, match=r"hermfast 0\.2, .* must start again"):
        hf.train(net, task, steps=20, **options)


def as_of_0_2(path):
    saved = checkpoint.read_checkpoint(path)
    del saved["state"]["code"]
    hf.save(path, saved | {"checkpoint": 1, "revision": 1, "fingerprint": {}})


def test_a_checkpoint_with_no_digest_of_your_schedule_resumes_only_if_told(tmp_path):
    def train(steps, kept):
        return corrected.train(corrected.task(), steps, schedule=np.sign, checkpoint=kept)

    train(5, path := tmp_path / "run.npz")
    as_of_0_2(path)
    with pytest.raises(ValueError, match=r"no digest of the schedule.*allow_changed_code"):
        train(7, path)
    train(7, trusted(path))
    assert train(9, path).steps.tolist() == [5, 7, 9]


@pytest.mark.parametrize("data", [{"file": "a.csv"}, {"file": "a.csv", "scale_columns": True}, {}])
def test_clones_of_a_file_with_one_scale_were_wrong(data):
    fault = migrations.cell_fault(1, {"kind": "clones", "data": data}, None, [], [])
    assert ("one scale" in fault) == (data == {"file": "a.csv"})


@pytest.mark.parametrize("labels", [[0, 1], [0, 1, 1], [0, 1, 2]])
def test_a_saved_mixture_of_more_than_two_models_was_wrong_in_0_1_0(labels, tmp_path):
    hf.save(path := tmp_path / "task.npz", hf.Mixture([hf.Gaussian(dim=2)] * len(labels), labels))
    faults = [migrations.cell_fault(revision, {}, None, [], [path]) for revision in (0, 1)]
    assert list(map(bool, faults)) == [len(labels) > 2, False]


def _engine(name, rng):
    net = hf.TwoLayerNet(12, 1, rng=rng)
    return hf.train(net, hf.Teacher(12, [[0, 1]], rng=0), steps=1, lr=0.01, engine=name, rng=rng)


def _on_latents(name, rng):
    task = hf.Labelled(hf.NLGP(8, 1, 1), hf.MultiIndex(np.ones(8), "linear"), on="latents")
    return hf.train(hf.TwoLayerNet(8, 2), task.gaussian_equivalent(), steps=1, lr=0.1, rng=rng)


def _repeats(rng):
    task = hf.Repeated(corrected.task(), times=2)
    return corrected.train(task, 2, batch_size=2, rng=rng)


@pytest.mark.parametrize(
    ("run", "argument", "fault"),
    [
        (lambda name, rng: _engine("ode", rng), "", "plateaus"),
        (_engine, "ode", "plateaus"),
        (_engine, "overlap", "rotated W"),
        (lambda name, rng: _repeats(rng), "", "single rows"),
        (_on_latents, "", "other latents"),
        (_engine, "full", None),
    ],
)
def test_a_functions_cells_are_judged_by_what_its_code_reaches(run, argument, fault, tmp_path):
    def cell(rng, name):
        return {"loss": run(name, rng).loss["test"][0, -1]}

    def sweep(replicas):
        return hf.sweep(cell, {"name": [argument]}, out=tmp_path, replicas=replicas, workers=1)

    assert sweep(1).ok
    hf.save(tmp_path / "sweep.npz", hf.load(tmp_path / "sweep.npz") | {"revision": 1, "code": {}})
    if fault is None:
        assert sweep(2).ran == 1
    else:
        with pytest.raises(ValueError, match=f"{fault}.* choose another folder"):
            sweep(2)
