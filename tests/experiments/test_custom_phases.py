"""Optimisers, teachers and phases in an experiment's file, against the same calls in Python."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.experiments import kinds
from hermfast.experiments.custom import training
from hermfast.experiments.runs.context import Context
from tests.experiments.test_custom import (
    FIRST,
    KEY,
    PHASES,
    TEN_CLASSES,
    TINY,
    assert_same,
    command,
    outcome,
    parsed,
)

SHORT = ["learner.steps=40", "learner.test_size=9", "phases.0.learner.steps=30"]
STUDENT = {"activation": "scaled-erf", "parametrization": "ntk"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_phases_are_calls_with_after():
    teacher = hf.TwoLayerNet(32, 2, activation="scaled-erf", rng=KEY.substream(1))
    teacher.a = [2, -2]
    first = hf.Labelled(hf.Gaussian(dim=32), teacher)
    second = hf.Labelled(first.inputs, hf.MultiIndex.random(32, "tanh", rng=0))
    options = {"tests": {"first": first, "second": second}, "test_size": 9, "rng": 0}
    options["lr"] = {"W": 2 / 32, "a": 1 / 32}
    nets = [hf.TwoLayerNet(32, 8, **STUDENT, rng=KEY.for_replica(r)) for r in range(2)]
    expected = hf.train(nets, first, steps=40, **options)
    for r, net in enumerate(nets):
        head = hf.TwoLayerNet(32, 8, **STUDENT, rng=hf.Key.from_rng([0, 1]).for_replica(r)).a
        net.a = 0.1 * head.astype(float)
    expected = hf.train(nets, second, steps=30, after=expected, **options)
    for r, net in enumerate(nets):
        net.fit_readout(*first.sample(1000, rng=KEY.for_replica(r), start=70), ridge=1e-6)
    fitted = hf.train(nets, first, steps=0, **options)

    found = outcome(PHASES, *SHORT)
    assert found.result.steps.tolist() == [*expected.steps, 71]
    assert found.result.samples[-2:].tolist() == [70, 1070]
    for name, curves in found.result.loss.items():
        np.testing.assert_array_equal(curves, np.hstack([expected.loss[name], fitted.loss[name]]))
    np.testing.assert_array_equal(found.networks[1].a, nets[1].a)
    assert [phase["steps"] for phase in found.result.settings["phases"]] == [40, 70, 71]


def test_the_documented_phases_forget_and_recover():
    assert command(PHASES) == 0
    result = hf.load("out/result.npz")
    loss = dict(zip(result.steps, result.loss["first"].mean(axis=0), strict=True))
    assert loss[16_000] < loss[19_201] < loss[19_200] / 2


def test_a_run_that_is_stopped_in_a_later_phase_resumes(monkeypatch):
    more = "phases=[{readout={samples=50, ridge=0.1}}, {task.type='second', init.a.fresh=true}]"
    changes = [*SHORT[:2], more, "learner.at=[0, 40, 60, 81]"]
    train_runs = training.train_runs

    def stopping(runs, context, name, **arguments):
        if name == ("networks", 0, 2):
            raise KeyboardInterrupt
        return train_runs(runs, context, name, **arguments)

    with monkeypatch.context() as patch:
        patch.setattr(training, "train_runs", stopping)
        assert command(PHASES, *changes) == 130
    with monkeypatch.context() as patch:
        patch.delattr(hf.TwoLayerNet, "fit_readout")  # that phase is kept
        assert command(PHASES, *changes) == 0
        assert command(PHASES, *changes, "phases.1.learner.steps=90") == 0
        assert command(PHASES, *changes, "learner.steps=95") == 2
    unbroken = outcome(PHASES, *changes, "phases.1.learner.steps=90")
    assert unbroken.result.steps.tolist() == [0, 40, 41, 60, 81]
    assert_same(hf.load("out/result.npz"), unbroken.result)
    np.testing.assert_array_equal(hf.load("out/networks.npz")[1].W, unbroken.networks[1].W)


@pytest.mark.release
def test_variants_differ_in_loss_optimizer_schedule_and_phases():
    variants = """variants={plain={}, logistic={learner.loss='logistic'}, \
        decayed={learner.optimizer={type='SGD', weight_decay=0.1}, learner.schedule='cosine'}, \
        frozen={phases.0.learner.lr={a=0.5}}}"""
    result = outcome(FIRST, *TINY, "phases=[{learner.steps=20}]", variants).result
    skewed = hf.HermiteModel.from_moments(dim=8, skewness=1, kurtosis=2)
    task = hf.Classification(hf.Gaussian(dim=8), skewed)
    shared = {"tests": {"real": task, "gaussian": task.gaussian_equivalent()}, "test_size": 9}
    shared |= {"lr": 1 / 8, "rng": 0}
    decay = {"optimizer": hf.SGD(weight_decay=0.1)}
    cosine = hf.schedules.cosine
    for name, (first, second) in {
        "plain": ({}, {}),
        "logistic": ({"loss": "logistic"}, {"loss": "logistic"}),
        "decayed": (decay | {"schedule": cosine(40)}, decay | {"schedule": cosine(60, start=40)}),
        "frozen": ({}, {"lr": {"a": 0.5}}),
    }.items():
        nets = [hf.TwoLayerNet(8, 32, rng=KEY.for_replica(r)) for r in range(2)]
        expected = hf.train(nets, task, steps=40, **shared | first)
        expected = hf.train(nets, task, steps=20, after=expected, **shared | second)
        assert_same(result.select(variant=name), expected)
    assert result.select(variant="logistic").settings["replicas"][0]["loss"] == "logistic"


def test_a_sweep_over_a_readout_and_an_optimizer():
    small = dict(change.split("=") for change in SHORT)
    small = {key: int(value) for key, value in small.items()} | {"learner.optimizer.type": "SGD"}
    grid = {"phases.1.readout.ridge": [0, 1], "learner.optimizer.weight_decay": [0, 0.5]}
    assert hf.sweep(tomllib.loads(PHASES), grid, out="out", overrides=small, workers=1).ok
    point = {key: values[1] for key, values in grid.items()}
    cell = hf.load_sweep("out").loss.sel(point | {"step": 71, "test": "first"})
    changes = "phases.1.readout.ridge=1", "learner.optimizer={type='SGD', weight_decay=0.5}"
    np.testing.assert_array_equal(
        cell, outcome(PHASES, *SHORT, *changes).result.loss["first"][:, -1]
    )


def test_weight_decay_by_parameter_in_a_file_and_in_a_grid():
    task = hf.Teacher(4, [[0, 1]], rng=0)
    text = """
    kind = "custom"
    let.decay = 0.2
    task = { type = "Teacher", dim = 4, links = [[0, 1]] }
    network.width = 3
    [learner]
    type = "train"
    steps = 30
    lr = 0.1
    test_size = 9
    optimizer = { type = "SGD", weight_decay = { W = "= decay / 2" } }
    """

    def final_loss(decay):
        options = {"steps": 30, "lr": 0.1, "test_size": 9, "rng": 0}
        net = hf.TwoLayerNet(4, 3, rng=0)
        result = hf.train(net, task, optimizer=hf.SGD(weight_decay=decay), **options)
        return result.loss["test"][0, -1]

    assert outcome(text).result.loss["test"][0, -1] == final_loss({"W": 0.1}) != final_loss(0.1)
    for out, key, values, decays in (
        ("entry", "weight_decay.a", [0, 1], [{"W": 0.1}, {"W": 0.1, "a": 1}]),
        ("whole", "weight_decay", [{"b": "= decay"}, {"a": "= decay"}], [{"b": 0.2}, {"a": 0.2}]),
    ):
        assert hf.sweep("mine.toml", {f"learner.optimizer.{key}": values}, out=out, workers=1).ok
        found = hf.load_sweep(out).loss.sel(step=30).values.ravel()
        assert sorted(found) == sorted(map(final_loss, decays))


def test_a_trial_keeps_each_phases_share():
    changes = "learner.schedule={type='cosine', warmup=999}", "learner.test_size=9"
    trial = kinds.parse(parsed(PHASES, *changes).shortened(60).document())
    assert trial.length() == trial.run(Context()).result.steps[-1] == 61


@pytest.mark.parametrize("variants", ["{}", "{a={}, b={learner.schedule='cosine', let.d=4}}"])
@pytest.mark.parametrize(("factors", "trains"), [([0, 1], True), ([0, 0], False)])
def test_a_dry_run_fails_only_if_the_schedule_never_trains(variants, factors, trains):
    document = tomllib.loads(FIRST) | tomllib.loads(f"variants = {variants}")
    schedule = {"type": "piecewise", "at": [1000], "factors": factors}
    changes = {"learner.schedule": schedule, "learner.steps": 2000, "learner.test_size": 9}
    report = hf.sweep(document, {"seed": [0]}, out="out", overrides=changes, dry_run=True)
    assert len(report.problems) == (0 if trains else 1)
    assert all("schedule" in text for text in report.problems.values())


def test_a_schedule_that_ends_with_the_run_forbids_more_steps():
    assert parsed(FIRST, "learner.schedule=cosine").length_keys() == []
    given = "learner.schedule={type='cosine', steps=9}"
    assert parsed(FIRST, given).length_keys() == ["learner.steps"]


def test_a_diverged_replica_stays_lost_through_later_phases():
    with pytest.warns(hf.DivergenceWarning):
        result = outcome(PHASES, *SHORT, "learner.lr=1e9").result
    assert result.diverged.all()
    assert np.isnan(result.loss["first"][:, -1]).all()


def test_a_readout_on_a_dataset_takes_no_row_twice_and_a_new_test_joins_the_default():
    x = np.random.default_rng(0).normal(size=(10, 3))
    hf.save("rows.npz", hf.Dataset(x, x[:, 0]))
    text = """
    kind = "custom"
    task.file = "rows.npz"
    network.width = 32
    learner = { type = "train", steps = 5, lr = 0.1 }
    phases = [{ readout.ridge = 0, tests.again.type = "task" }]
    """
    result = outcome(text).result
    assert result.loss["test"][0, -1] == result.loss["again"][0, -1] < 1e-9
    with pytest.raises(ValueError, match="at most the Dataset's 10 rows"):
        outcome(text, "phases.0.readout.samples=11")


@pytest.mark.usefixtures("t_shirts")
def test_ten_classes():
    result = outcome(TEN_CLASSES, "learner.steps=300", "learner.at=[300]").result
    assert result.error["test"][0, -1] < 0.25


def test_a_teacher_on_latents_takes_their_dimension_and_can_start_a_student():
    inputs = "{type='HiddenManifold.random', activation='sign', dim=32, latents=3}"
    alone = ["phases=[]", "learner.steps=0", "learner.test_size=9"]
    outcome(PHASES, *alone, f"sources.first.inputs={inputs}", "sources.first.on=latents")
    same = ["network.width=2", "init={W.type='task.teacher.W', a.type='task.teacher.a', scale=0.5}"]
    assert outcome(PHASES, *alone, *same).result.loss["first"].max() < 1e-12
    assert (
        outcome(PHASES, *alone, same[0], "init={a=[2, -2], scale=0.5}").result.loss["first"].min()
        > 0.1
    )


def test_a_users_class_keeps_a_name_that_hermfast_took_later(monkeypatch):
    from hermfast.io import registry

    monkeypatch.setitem(registry._users_classes, "HiddenManifold", None)

    @hf.register
    class HiddenManifold(hf.Gaussian):
        def __init__(self, size):
            super().__init__(dim=size)

    hf.save("both.npz", [HiddenManifold(2), hf.HiddenManifold("sign", dim=2)])
    assert list(map(type, hf.load("both.npz"))) == [HiddenManifold, hf.HiddenManifold]
    outcome(FIRST, *TINY, "task.negative={type='HiddenManifold', size=8}")


MISTAKES = {
    "learner.optimizer=Adm": "learner.optimizer.type: unknown 'Adm'; did you mean 'Adam'",
    "learner.optimizer={type='SGD', momentm=1}": "'learner.optimizer.momentm'; did you mean",
    "learner.optimizer={type='SGD', momentum=2}": "learner.optimizer: momentum must be below 1",
    "learner.optimizer=['SGD', 'Adam']": "compare several as variants",
    "learner.schedule={W='cosin'}": "learner.schedule.W.type: unknown 'cosin'",
    "learner.schedule={w='cosine'}": "parameter in schedule 'w'; did you mean 'W'",
    "learner.schedule={warmup=5}": "learner.schedule has no type",
    "learner.optimizer={type='SGD', weight_decay.w=1}": "weight_decay 'w'; did you mean 'W'",
    "phases.0.learner.optimizer={type='SGD', weight_decay.X=1}": "in phases.0: .* weight_decay 'X'",
    "learner.schedule=warmup": "'learner.schedule.steps' is missing",
    "learner.after=1": r"use a table \[\[phases\]\]",
    "learner.at=[0, 72]": "at most 71",
    "sources.first.teacher.rng=0": "sources.first.teacher.rng = 0 is also the seed of the students",
    "sources.first.teacher.init.A=1": "sources.first.teacher: .*'init.A'; did you mean 'a'",
    "sources.first.teacher.init.a=[1]": r"sources.first.teacher: init.a: .* shape \(2,\)",
    "sources.second.teacher.link=tan": "unknown link 'tan'; did you mean 'tanh'",
    "init.a.fresh=true": "fresh is for the init of one of the",
    "phases={learner.steps=1}": r"write \[\[phases\]\]",
    "phases.0.steps=1": "in phases.0: unknown key 'steps'; did you mean 'learner.steps'",
    "phases.0.network.width=1": "in phases.0: unknown key 'network'",
    "phases.0.learner.at=[1]": "learner.at is for the whole run",
    "phases.0.learner.steps=-1": "in phases.0: learner.steps must be at least 0",
    "phases.0.learner.loss=hinge": "in phases.0: learner: loss='hinge' needs",
    "phases.0.init.b=[1, 2]": r"in phases.0: init.b: .* shape \(8,\)",
    "phases.1.learner.lr=1": "readout .* learner",
    "phases.1.readout={ridge=1}": "in phases.1: the key 'readout.samples' is missing",
    "phases.1.readout.ridge=-1": "in phases.1: readout.ridge",
    "phases.1.task={type='Teacher', dim=3, links=[[1]]}": "in phases.1: .* 3 from task",
    "variants={a={}, b={phases.0.learner.steps=1}}": "differ in learner.steps in phases.0",
    "variants={a={}, b={phases.2.init.a=1}}": "variants.b.phases.2 must be a table of changes",
}


@pytest.mark.parametrize("change", MISTAKES)
def test_a_mistake_names_its_key_before_any_training(change):
    with pytest.raises(ValueError, match=MISTAKES[change]):
        parsed(PHASES, *SHORT, change).run(Context(checkpoints=Path()))
    assert [path.name for path in Path().iterdir()] == ["mine.toml"]


def test_a_schedule_that_ends_before_a_later_phase_is_refused_before_the_first(monkeypatch):
    monkeypatch.setattr(training, "_train_group", lambda *_: pytest.fail("it began to train"))
    with pytest.raises(ValueError, match=r"phases\.0.*every rate 0 from step 40 to 70"):
        outcome(PHASES, *SHORT, "learner.schedule={type='cosine', steps=40}")
