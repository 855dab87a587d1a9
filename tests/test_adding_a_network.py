"""The network of docs/architecture.md, against plain NumPy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from scipy.stats import ks_2samp

import hermfast as hf
from hermfast.cli import main
from hermfast.experiments.custom import catalogue
from hermfast.io import registry
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.head import Head
from hermfast_kernels.cpu.packed import parameter, row_stride
from tests.doc_examples import blocks

RATES = {"W": 0.05, "a": 0.02, "omega": 0.1}


@pytest.fixture(scope="module")
def SineNet():
    page = {"__name__": __name__}
    for code in blocks("docs/architecture.md", "python"):
        if "Sines" in code:
            exec(code, page)
    yield page["SineNet"]
    del registry._declared["SineNet"]


def predict(x, W, a, omega):
    return np.sin(omega * (x @ W.T)) @ a


def gradient(weights, x, y):
    """By complex steps, so that it shares no derivative with the page."""
    found = {}
    for name, values in weights.items():
        nudges = 1e-20j * np.eye(values.size).reshape(-1, *values.shape)
        misses = [predict(x, **weights | {name: values + nudge}) - y for nudge in nudges]
        found[name] = np.mean(np.square(misses), axis=1).imag.reshape(values.shape) / 1e-20
    return found


def rows(count, dim):
    x = np.random.default_rng(0).normal(size=(count, dim))
    return x, np.sin(2 * x[:, 0])


@pytest.mark.parametrize(("dim", "batch_size", "momentum"), [(5, 1, 0), (5, 4, 0), (19, 20, 0.5)])
def test_the_full_engine_takes_the_steps_of_a_plain_loop(SineNet, dim, batch_size, momentum):
    x, y = rows(45 * batch_size, dim)
    net = SineNet(dim, 11, rng=0)
    weights = {name: values.copy() for name, values in net.parameters.items()}
    velocity = dict.fromkeys(weights, 0)
    for step, batch in enumerate(np.arange(len(x)).reshape(-1, batch_size)):
        for name, slope in gradient(weights, x[batch], y[batch]).items():
            decay = 0.3 * weights[name] if name == "omega" and momentum else 0
            velocity[name] = momentum * velocity[name] + slope + decay
            weights[name] -= RATES[name] * (0.9**step if name == "a" else 1) * velocity[name]
    result = hf.train(
        net,
        hf.Dataset(x, y, shuffle=False),
        steps=45,
        lr=RATES,
        batch_size=batch_size,
        optimizer=hf.SGD(momentum, weight_decay={"omega": 0.3} if momentum else 0),
        schedule={"a": lambda t: 0.9**t},
        callback=hf.measure.snapshot,
    )
    for name, expected in weights.items():
        np.testing.assert_allclose(net.parameters[name], expected, atol=1e-10)
        np.testing.assert_allclose(result.measured[name][0, -1], expected, atol=1e-10)
        np.testing.assert_allclose(net.gradient(x, y)[name], gradient(weights, x, y)[name], 1e-7)
    np.testing.assert_allclose(net.predict(x), predict(x, **weights), atol=1e-10)
    assert result.loss["train"][0, -1] == pytest.approx(np.mean((predict(x, **weights) - y) ** 2))


def test_the_overlap_engine_has_the_law_of_the_full_one(SineNet):
    task = hf.Teacher(40, [[0, 1, 0.5]], rng=0)

    def finals(engine, rate, seed):
        nets = [SineNet(40, 3, rng=0) for _ in range(150)]
        options = {"lr": RATES | {"W": rate}, "at": [], "tests": {}, "engine": engine}
        hf.train(nets, task, steps=150, rng=seed, **options)
        return np.array([[(net.W**2).sum(), net.omega[0], net.a[1]] for net in nets])

    full = finals("full", 0.02, 1)
    assert ks_2samp(full, finals("overlap", 0.02, 2)).pvalue.min() > 1e-3
    assert ks_2samp(full, finals("overlap", 0.03, 2)).pvalue.min() < 1e-6  # the control


@pytest.mark.parametrize("engine", ["full", "overlap"])
def test_it_resumes_and_is_saved(SineNet, engine, tmp_path):
    task = hf.Teacher(40, [[0, 1]], rng=0)
    options = {"lr": 0.01, "engine": engine, "rng": 0, "at": [0, 50, 99], "test_size": 100}
    options["callback"] = hf.measure.order_parameters(task)
    whole, resumed = SineNet(40, 3, rng=0), SineNet(40, 3, rng=0)
    expected = hf.train(whole, task, steps=99, **options)
    hf.train(resumed.copy(), task, steps=50, checkpoint=tmp_path / "run", **options | {"at": [0]})
    found = hf.train(resumed, task, steps=99, checkpoint=tmp_path / "run", **options)
    assert list(found.measured) == ["R", "Q", "a", "omega"]
    np.testing.assert_array_equal(found.loss["test"], expected.loss["test"])
    hf.save(tmp_path / "net.npz", resumed)
    np.testing.assert_equal(dict(hf.load(tmp_path / "net.npz").parameters), dict(whole.parameters))


def test_what_it_cannot_do_is_refused(SineNet):
    task = hf.Teacher(40, [[0, 1]], rng=0)
    with pytest.raises(ValueError, match="two-layer"):
        hf.train(SineNet(40, 3), task, steps=1, lr=1e-4, engine="ode")
    with pytest.raises(ValueError, match="omega"):
        hf.train(SineNet(40, 3), task, steps=1, lr={"b": 0.1})


def test_it_can_be_a_teacher(SineNet):
    with pytest.raises(TypeError, match="teacher must be"):
        hf.Labelled(hf.Gaussian(dim=40), SineNet)
    teacher = SineNet(40, 2, rng=1)
    task = hf.Labelled(hf.Gaussian(dim=40), teacher)
    x, y = task.sample(50, rng=0, dtype=float)
    np.testing.assert_allclose(y, predict(x, **teacher.parameters), atol=1e-12)
    result = hf.train([teacher, SineNet(40, 2, rng=2)], task, steps=0, lr=0, engine="overlap")
    assert result.loss["test"][0, 0] < 1e-20 < 0.01 < result.loss["test"][1, 0]


def test_a_file_can_name_it(SineNet, monkeypatch, tmp_path):
    monkeypatch.setitem(catalogue.WHOLE_NETWORKS, "SineNet", SineNet)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sines.toml").write_text("""
        kind = "custom"
        task = { type = "Teacher", dim = 5, links = [[0, 1]] }
        network = { type = "SineNet", width = 3 }
        init = { omega = 2 }
        measurements = [{ type = "snapshot" }]
        phases = [{ init.omega.fresh = true, learner.lr = 0 }]
        [learner]
        type = "train"
        steps = 20
        lr = 0.01
        test_size = 9
        schedule = { omega = { type = "piecewise", at = [10], factors = [0, 1] } }
    """)
    main(["run", "sines.toml", "--out", "out"])
    result = hf.load(tmp_path / "out" / "result.npz")
    omega = result.measured["omega"][0]
    assert (omega[result.steps <= 10] == 2).all()
    assert (omega[result.steps == 20] != 2).all()
    assert (omega[-1] == 1).all()


class Quadratic(NamedTuple):
    def forward(self, net, h, f, scratch):
        M = parameter(net, 1)
        f[0] = 0
        for i in range(net.width):
            for j in range(net.width):
                f[0] += h[i] * M[i * row_stride(net, net.width) + j] * h[j]


@dataclass(frozen=True)
class QuadraticHead(Head):
    names: tuple[str, ...]

    def shapes(self, width, outputs):
        return dict.fromkeys(self.names, (width, width))

    def kernel(self, outputs):
        return Quadratic()


@pytest.fixture
def quadratic():
    class QuadraticNet(FullNetwork, head=QuadraticHead):
        pass

    W, M = np.random.default_rng(0).normal(size=(2, 3, 3))
    yield lambda name: QuadraticNet(QuadraticHead((name,)), {"W": W, name: M}, float)
    del registry._declared["QuadraticNet"]


def test_a_head_with_a_matrix_and_a_tuple(quadratic, tmp_path):
    hf.save(tmp_path / "net.npz", quadratic("M"))
    net = hf.load(tmp_path / "net.npz")
    assert net.names == ("M",)
    x, _ = rows(9, 3)
    h = x @ net.W.T
    np.testing.assert_allclose(net.predict(x), np.einsum("si,ij,sj->s", h, net.M, h))


@pytest.mark.parametrize("name", ["Q", "lengths", "width"])
def test_a_name_that_networks_use_is_refused(quadratic, name):
    with pytest.raises(ValueError, match=repr(name)):
        quadratic(name)
