"""A formula goes wherever a name does."""

import tomllib
from pathlib import Path

import numba
import numpy as np
import pytest
from scipy import special

import hermfast as hf
from hermfast import embed
from hermfast.cli import main
from hermfast.experiments import kinds
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings import toml_files
from tests.learners.test_steps import compare
from tests.reference.formulas import HUBER, LEAKY, LOG_COSH, SILU
from tests.reference.network import Network, problem

TASK = hf.Teacher(17, [[0, 1, 0.5]], rng=0)


def leaky(slope=0.1, width=19, **form):
    return hf.TwoLayerNet(17, width, activation=f"max(h, {slope} * h)", rng=0, **form)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_steps_are_those_of_a_plain_loop():
    for batch_size in (1, 5):
        compare(17, 19, batch_size, 70, activation=LEAKY, loss=HUBER, dtype="float32")
    compare(17, 19, 1, 70, activation=SILU, loss=LOG_COSH, outputs=3)


def test_replicas_that_differ_in_a_number_keep_their_own():
    options = {"steps": 200, "lr": 0.1, "loss": HUBER, "rng": 0}
    together = hf.train([leaky(0.1), leaky(0.5)], TASK, replica_ids=[0, 0], **options)
    for row, slope in enumerate([0.1, 0.5]):
        alone = hf.train(leaky(slope), TASK, **options)
        assert np.array_equal(together.loss["test"][row], alone.loss["test"][0])
    assert len(set(together.labels["network"])) == 2


def test_divergence_shows():
    with pytest.warns(hf.DivergenceWarning):
        result = hf.train(leaky(), TASK, steps=2000, lr=1e30, loss=HUBER, rng=0)
    assert result.diverged.all()


def test_a_checkpoint_knows_a_formula_in_either_form_and_refuses_another():
    def run(steps, slope=0.1, loss=HUBER, schedule="1 / sqrt(1 + t)", checkpoint="run.npz"):
        net = leaky(slope)
        options = {"loss": loss, "schedule": schedule, "checkpoint": checkpoint, "at": []}
        hf.train(net, TASK, steps=steps, lr=0.1, rng=0, **options)
        return net.W

    def huber(f, y):
        return np.where(abs(f - y) <= 1, (f - y) ** 2, 2 * abs(f - y) - 1)

    run(64)
    for name, other in {"slope": 0.2, "loss": HUBER + " + f", "schedule": "1 / (1 + t)"}.items():
        with pytest.raises(ValueError, match=name.replace("slope", "activation")):
            run(128, **{name: other})
    expected = run(128, schedule=lambda t: 1 / np.sqrt(1 + t), checkpoint=None)
    assert np.array_equal(run(128, loss=huber), expected)


@pytest.mark.parametrize("engine", ["full", "ode"])
def test_the_error_of_a_logit_is_cut_at_zero(engine):
    task = hf.Mixture([hf.Gaussian(mean=[side, 0, 0]) for side in (-0.4, 0.4)], [0, 1])
    net = hf.TwoLayerNet(3, 1, activation="linear", parametrization="committee")
    net.W = [[0.8, 0, 0]]
    options = {"loss": "softplus(f) - y * f", "test_size": 100_000, "engine": engine, "rng": 0}
    result = hf.train(net, task, steps=0, lr=1e-4, **options)
    assert result.error["test"][0, 0] == pytest.approx(special.ndtr(-0.4), abs=0.004)


def test_a_grid_keeps_the_commas_within_a_formula():
    found = toml_files.grid(["network.activation=relu,max(h, min(h / 2, 1)), abs(h)"])
    assert found == {"network.activation": ["relu", "max(h, min(h / 2, 1))", "abs(h)"]}


def test_a_bad_schedule_is_refused():
    for text, cause in {"1 / step": "unknown name 'step'", "1 / t": "inf at step 0"}.items():
        with pytest.raises(ValueError, match=f"schedule.*{cause}"):
            hf.train(leaky(), TASK, steps=9, lr=0.1, schedule=text)


def test_saved_formulas_open_in_a_new_process_which_compiles_nothing(python):
    slope = 0.1
    net = hf.TwoLayerNet(17, 19, activation=lambda h: np.maximum(h, slope * h), rng=0)
    task = hf.Labelled(
        hf.HiddenManifold(lambda h: h / (1 + np.exp(-h)), dim=17),
        hf.MultiIndex.random(17, lambda z: np.tanh(z[:, 0]) * z[:, 1], rank=2, rng=0),
    )
    hf.save("all.npz", [net, task])
    code = f"""
import hermfast as hf, numba.core.event
net, task = hf.load("all.npz")
with numba.core.event.install_recorder("numba:compile") as compilations:
    loss = hf.train(net, task, steps=99, lr=0.1, loss={HUBER!r}, rng=0).loss["test"][0, -1]
"""
    here = {}
    exec(code, here)
    compilations, loss = python(code + "print(len(compilations.buffer), loss)").split()
    assert (int(compilations), float(loss)) == (0, here["loss"])
    expected = hf.train(net, task, steps=99, lr=0.1, loss=HUBER, rng=0).loss["test"][0, -1]
    assert here["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.release
def test_embedded_training():
    net, x, y = problem(17, 19, 64, activation=LEAKY)
    reference = Network(net, HUBER).fit(x, y, 0.1)
    trainer = embed.trainer(net, lr=0.1, loss=HUBER)
    numba.njit(lambda *given: embed.sgd(*given))(trainer, np.float32(x), np.float32(y))
    reference.assert_matches(embed.read_weights(trainer, net), 1e-5)
    with pytest.raises(ValueError, match="activation"):
        embed.read_weights(trainer, leaky(0.2))


Z = np.random.default_rng(0).normal(size=(20, 3))


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ("erf(z1) * z3", special.erf(Z[:, 0]) * Z[:, 2]),
        (lambda z3, z1: special.erf(z1) * z3, special.erf(Z[:, 0]) * Z[:, 2]),
        (lambda u, v, w: u - v * w, Z[:, 0] - Z[:, 1] * Z[:, 2]),
        ("max(h, 0.1 * h)", np.maximum(Z, Z / 10).sum(axis=1)),
        (lambda z: np.where(z > 0, z, 0).sum(axis=1), np.maximum(Z, 0).sum(axis=1)),
        (lambda z: np.sign(np.prod(z[:, 1:], axis=-1)), np.sign(Z[:, 1] * Z[:, 2])),
        (lambda z: np.tanh(z) @ [1, 2, 3], np.tanh(Z) @ [1, 2, 3]),
    ],
)
def test_a_link_before_and_after_saving(link, expected):
    target = hf.MultiIndex(np.eye(3), link)
    hf.save("target.npz", target)
    for each in (target, hf.load("target.npz")):
        np.testing.assert_allclose(each.predict(Z), expected, 1e-12)


@pytest.mark.parametrize(
    "link",
    [
        lambda z: np.arctan(z[:, 0]),
        lambda z: 1.0 * ((abs(z[:, 0]) < 0.01) + (abs(z[:, 1]) < 0.01)),
        lambda z: z[:, 0] - z[:, 0].mean(),
        lambda z: z[:, 0] * (2 if isinstance(z, np.ndarray) else 1),
    ],
)
def test_a_function_that_is_no_formula_still_runs_and_is_not_saved_as_another(link):
    target = hf.MultiIndex(np.eye(3), link)
    np.testing.assert_allclose(target.predict(Z), link(Z))
    with pytest.raises(TypeError, match="register"):
        hf.save("target.npz", target)


def test_a_links_indices_give_its_rank_and_must_be_there():
    assert hf.MultiIndex.random(9, "z1 * z3").rank == 3
    with pytest.raises(ValueError, match=r"z3.*only 2"):
        hf.MultiIndex(np.eye(2), "z1 * z3")
    with pytest.raises(ValueError, match=r"unknown name 'z'.*z1"):
        hf.MultiIndex(np.eye(2), "tanh(z)")


def test_a_teacher_points_to_the_task_that_takes_a_formula():
    with pytest.raises(TypeError, match="MultiIndex"):
        hf.Teacher(3, ["tanh(z1)"])


def test_expansions_and_exponents():
    relu = hf.hermite.expand("relu", 6)
    expected = 0.9 * relu + 0.1 * np.eye(7)[1]
    np.testing.assert_allclose(hf.hermite.expand(LEAKY, 6), expected, atol=1e-12)
    assert hf.theory.information_exponent("z1 ** 3 - 3 * z1") == 3
    assert hf.theory.information_exponent("h * tanh(h)") == 2
    assert hf.theory.generative_exponent("h ** 3 - 3 * h") == 1


FILE = f"""
kind = "custom"
let = {{ slope = 0.1, half = "= 2 * quarter", quarter = 0.25 }}
task.type = "Labelled"
task.inputs = {{ type = "Gaussian", dim = 17 }}
task.teacher = {{ type = "MultiIndex.random", dim = 17, link = "half * z1 * z2", rng = 0 }}
network = {{ width = 19, activation = "max(h, slope * h)" }}

[learner]
type = "train"
steps = 64
lr = 0.1
loss = "{HUBER}"
schedule = {{ W = "= (1 + t) ** -half", a = "cosine" }}
test_size = 100
"""


def in_python(slope):
    task = hf.Labelled(hf.Gaussian(dim=17), hf.MultiIndex.random(17, "0.5 * z1 * z2", rng=0))
    schedule = {"W": "(1 + t) ** -0.5", "a": hf.schedules.cosine(64)}
    options = {"loss": HUBER, "schedule": schedule, "test_size": 100, "rng": 0}
    return hf.train(leaky(slope), task, steps=64, lr=0.1, **options).loss["test"][0]


def test_a_slope_from_let_is_swept():
    slopes = [-0.5, 0.1]
    assert hf.sweep(tomllib.loads(FILE), {"let.slope": slopes}, out="out", workers=1).ok
    losses = hf.load_sweep("out").loss.squeeze()
    np.testing.assert_array_equal(losses, [in_python(slope) for slope in slopes])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("slope * h", "slop * h", "unknown name 'slop'"),
        ("slope * h)", "slope * h", "never closed"),
        ("quarter", "t", "t is a variable of this formula, so rename let.t"),
        ("** -half", "** -hlaf", "learner.schedule.W: unknown name 'hlaf'"),
        ('"cosine"', '"cosin"', "did you mean 'cosine'"),
    ],
)
def test_a_bad_formula_in_a_file(old, new, cause, capsys):
    Path("mine.toml").write_text(FILE.replace(old, new))
    assert main(["run", "mine.toml", "--out", "out"]) != 0
    assert cause in capsys.readouterr().err


def with_rule(states, **more):
    rule = f'optimizer = {{ type = "Rule", step = "sign(m)", {states} }}'
    return kinds.parse(tomllib.loads(FILE + rule) | more)


@pytest.mark.release
def test_a_rule_in_a_file_is_known_by_its_states_in_order():
    first, second = 'u = "half * g"', 'm = "half * m + u"'
    variants = {"both": {}, "plain": {"learner": {"optimizer": {"type": "Rule", "step": "g"}}}}
    result = with_rule(f"{first}, {second}", variants=variants).run(Context()).result
    rules = hf.Rule("sign(m)", u="0.5 * g", m="0.5 * m + u"), hf.Rule("g")
    assert [each["optimizer"] for each in result.settings["replicas"]] == list(map(repr, rules))
    assert with_rule(f"{first}, {second}").identity() != with_rule(f"{second}, {first}").identity()
