import io
import pickle

import numpy as np
import pytest
from scipy.special import erf
from scipy.stats import kurtosis

import hermfast as hf
from hermfast.models.reductions.gaussian import cov_with_teacher
from tests.reference import stream

RNG = np.random.default_rng(0)
BASIS = RNG.normal(size=(2, 6))
F = RNG.normal(size=(6, 3))
WHITE = hf.Gaussian(dim=6)


def reloaded(item):
    hf.save(file := io.BytesIO(), item)
    file.seek(0)
    return hf.load(file)


def test_a_network_labels_the_inputs_own_rows_in_their_precision():
    net = hf.TwoLayerNet(6, 3, activation="erf", parametrization="torch", rng=1)
    inputs = hf.SpikedCumulant(6, 5, rng=0)
    task = hf.Labelled(inputs, net, noise=0.3)
    key = hf.Key(2)
    x, y = task.sample(50, rng=key, start=3, dtype=float)
    np.testing.assert_array_equal(x, inputs.sample(50, rng=key, start=3, dtype=float))
    noise = stream.normals(key, 50, 1, 3, 1 << 16 | 8)[:, 0]
    np.testing.assert_allclose(y, erf(x @ net.W.T + net.b) @ net.a + net.c + 0.3 * noise, 1e-10)
    signs = hf.Labelled(inputs, net, noise=0.3, sign=True).sample(50, rng=key, start=3)[1]
    np.testing.assert_array_equal(signs, np.sign(y))
    assert list(task.directions) == ["u1", "u2", "u3", "inputs.spike"]
    np.testing.assert_allclose(task.directions["u2"], net.W[1] / np.linalg.norm(net.W[1]), 1e-6)


def test_several_outputs_give_class_numbers():
    net = hf.TwoLayerNet(6, 5, outputs=3, parametrization="torch", rng=1)
    task = hf.Labelled(WHITE, net, noise=0.2)
    x, y = reloaded(task).sample(200, rng=hf.Key(2), start=3)
    noise = stream.normals(hf.Key(2), 200, 3, 3, 1 << 16 | 8)
    outputs = np.maximum(x @ net.W.T + net.b, 0) @ net.a.T + net.c
    np.testing.assert_array_equal(y, (outputs + 0.2 * noise).argmax(axis=1))
    assert set(y) == {0, 1, 2}
    with pytest.raises(ValueError, match=r"sign .* one output"):
        hf.Labelled(WHITE, net, sign=True)


def test_the_teacher_is_frozen():
    net = hf.TwoLayerNet(6, 3, rng=1)
    task = hf.Labelled(WHITE, net)
    expected = net.predict(WHITE.sample(5, rng=0))
    net.W = 0
    task.teacher.scale = 9
    for copy in task, pickle.loads(pickle.dumps(task)), reloaded(task):
        with pytest.raises(ValueError, match="read-only"):
            copy.teacher.a[:] = 0
        np.testing.assert_array_equal(copy.sample(5, rng=0)[1], expected)
    task.teacher.copy().a[:] = 0


@pytest.mark.parametrize(
    ("link", "plain"),
    [
        ("tanh", lambda u, v: np.tanh(u) + np.tanh(v)),
        ([0, 0, 1], lambda u, v: u * u + v * v - 2),
        ([[1, 2], [0, 0, 0, 1]], lambda u, v: 1 + 2 * u + v**3 - 3 * v),
        ({(0, 0): 2, "1, 0": 1, (1, 2): 0.5}, lambda u, v: 2 + u + u * (v * v - 1) / 2),
        (lambda z: z[:, 0] * z[:, 1], lambda u, v: u * v),
    ],
)
def test_links_and_their_bits_in_any_tile(link, plain):
    task = hf.Labelled(WHITE, hf.MultiIndex(BASIS, link))
    x, y = task.sample(70, rng=0)
    np.testing.assert_allclose(y, plain(*BASIS @ x.T), rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal([task.sample(1, rng=0, start=i)[1][0] for i in range(70)], y)
    np.testing.assert_array_equal(task.teacher.predict(x), y)
    if not callable(link):
        np.testing.assert_array_equal(reloaded(task).sample(70, rng=0)[1], y)


def test_a_random_target_is_that_of_teacher():
    links = [[0, 1], [0, 0, 1]]
    ours = hf.Labelled(WHITE, hf.MultiIndex.random(6, links, rng=4))
    expected = hf.Teacher(6, links, rng=4).sample(9, rng=0)[1]
    np.testing.assert_allclose(ours.sample(9, rng=0)[1], expected, atol=1e-5)
    assert hf.MultiIndex.random(10**12, "square", rng=0).dim == 10**12


COV = [[2, 1, 0], [1, 2, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("model", "first_column"),
    [
        (hf.HiddenManifold("tanh", F=F), lambda z: np.tanh(z @ F[0])),
        (hf.TanhGenerator(F, 0.5), lambda z: np.tanh(z @ F[0] + 0.5)),
        (hf.HermiteModel([1, 0, 1], F=F, latent_mean=1, latent_cov=COV), lambda z: (z @ F[0]) ** 2),
        (hf.Gaussian(mean=1, cov=[4, 1, 1]), lambda z: 1 + 2 * z[:, 0]),
        (hf.NLGP(3, 0.7, 1), lambda z: np.sqrt(3) * erf(z[:, 0] / np.sqrt(2))),
    ],
)
def test_latents_are_those_behind_the_inputs(model, first_column):
    task = hf.Labelled(model, hf.MultiIndex(np.eye(3), first_column), on="latents")
    x, y = task.sample(40, rng=0, start=7, dtype=float)
    np.testing.assert_allclose(y, x[:, 0], atol=1e-10)
    assert not task.directions


@pytest.mark.parametrize(
    "model",
    [
        hf.HiddenManifold("sign", F=F),
        hf.HiddenManifold("relu", dim=3, b=0.3),
        hf.HermiteModel([0, 1, 0.3], F=F, latent_mean=0.2, latent_cov=[0.5, 1, 0.2]),
        hf.HermiteModel([0, -1, 0.3], dim=3),
        hf.TanhGenerator(F[:3], 0.4, scale=[1, 2, -1]),
        hf.NLGP(3, 1.0, 2),
    ],
    ids=repr,
)
def test_the_gaussian_equivalent_keeps_the_moments_with_the_latents(model):
    task = hf.Labelled(model, hf.MultiIndex([1, 0.5, 0], "linear"), on="latents")
    true, gaussian = (
        np.column_stack(each.sample(200_000, rng=0, dtype=float))
        for each in (task, task.gaussian_equivalent())
    )
    scales = true.std(axis=0)
    np.testing.assert_allclose(
        gaussian.mean(axis=0) / scales, true.mean(axis=0) / scales, atol=0.01
    )
    np.testing.assert_allclose(np.cov((gaussian / scales).T), np.cov((true / scales).T), atol=0.025)
    np.testing.assert_allclose(cov_with_teacher(task)[0], np.cov(true.T)[-1, :-1], atol=0.025)
    assert np.abs(kurtosis(gaussian)).max() < 0.06


def test_a_joint_gaussian_has_the_moments_that_were_measured(tmp_path):
    z = np.random.default_rng(0).normal(1, 2, size=(5000, 3))
    x = np.column_stack([np.tanh(z @ F.T), z[:, 0]])  # whose last column leaves no rest
    hf.save(tmp_path / "model.npz", hf.JointGaussian.fit(x, z))
    target = hf.MultiIndex(np.eye(3), lambda z: z + 0)
    task = hf.Labelled(hf.load(tmp_path / "model.npz"), target, on="latents")
    drawn = np.hstack(task.sample(400_000, rng=0, dtype=float))
    np.testing.assert_allclose(drawn.mean(axis=0), np.hstack([x, z]).mean(axis=0), atol=0.02)
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(x.T, z.T), atol=0.04)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: hf.JointGaussian(cov=1, cross_cov=[[1.1]]), "positive semidefinite"),
        (lambda: hf.JointGaussian(cov=[1, 1, 1], cross_cov=[[0], [0]]), "3 from cov"),
        (lambda: hf.JointGaussian(cov=1, cross_cov=[[0]], latent_mean=[0, 0]), "latent_mean"),
        (lambda: hf.JointGaussian.fit(np.eye(4), np.eye(4, 2)), "more rows"),
    ],
)
def test_impossible_moments_are_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


def registered(power):
    @hf.register
    def first_power(z):
        return z[:, 0] ** power

    return first_power


def test_a_function_that_is_no_formula_is_saved_only_by_its_registered_name(tmp_path):
    with pytest.raises(TypeError, match=r"at teacher\.link.*@hermfast\.register above"):
        reloaded(hf.Labelled(WHITE, hf.MultiIndex(BASIS, lambda z: np.arctan(z[:, 0]))))
    hf.save(path := tmp_path / "target.npz", hf.MultiIndex(BASIS, registered(2)))
    assert hf.load(path).link == "first_power"
    np.testing.assert_allclose(hf.load(path).predict(np.eye(6)), BASIS[0] ** 2)
    registered(3)
    with pytest.raises(ValueError, match="'first_power' gives other values"):
        hf.load(path)


def test_checkpoints_and_labels_tell_functions_apart(tmp_path):
    def task(limit):  # the rows that a checkpoint draws stay below either limit
        return hf.Labelled(WHITE, hf.MultiIndex(np.eye(1, 6), lambda z: np.clip(z, -limit, limit)))

    def train(tasks, **options):
        nets = [hf.TwoLayerNet(6, 2, rng=0) for _ in tasks]
        return hf.train(nets, tasks, steps=5, lr=0.01, test_size=5, rng=0, **options)

    train([task(3.5)], checkpoint=tmp_path / "run.npz")
    train([task(3.5)], checkpoint=tmp_path / "run.npz")
    with pytest.raises(ValueError, match="probe"):
        train([task(9)], checkpoint=tmp_path / "run.npz")
    assert "task" in train([task(3.5), task(9)]).labels
    drawn = [hf.Labelled(WHITE, hf.MultiIndex.random(6, "tanh", rng=r)) for r in range(2)]
    assert not train(drawn).labels


class Doubled(hf.HiddenManifold):
    def fill(self, x, key, start):
        super().fill(x, key.substream(1), start)


TARGET = hf.MultiIndex(BASIS, "tanh")
DIAGONAL = hf.HermiteModel([0, 1, 1], dim=6).gaussian_equivalent()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hf.Labelled(hf.Gaussian(dim=5), TARGET), "5 from the inputs, 6 from teacher"),
        (lambda: hf.Labelled(hf.TanhGenerator(F), TARGET, on="latents"), "3 from the latents"),
        (lambda: hf.Labelled(WHITE, np.tanh), "use MultiIndex"),
        (lambda: hf.Labelled(TARGET, WHITE), "inputs must be a hermfast.Model"),
        (lambda: hf.Labelled(WHITE, TARGET, on="latent"), "did you mean 'latents'"),
        (lambda: hf.Labelled(hf.SpikedCumulant(6, 1), TARGET, on="latents"), "SpikedCumulant has"),
        (lambda: hf.Labelled(Doubled("sign", dim=6), TARGET, on="latents"), "Doubled has none"),
        (lambda: hf.Labelled(DIAGONAL, TARGET, on="latents"), "covariance of x with z"),
        (lambda: hf.MultiIndex(np.eye(2), np.ravel), r"one of shape \(64,\), got shape \(128,\)"),
        (lambda: hf.MultiIndex(BASIS, lambda z: z[:, 2]), r"z of shape \(rows, 2\)"),
        (lambda: hf.MultiIndex(BASIS, [[0, 1]] * 3), "2 from the basis, 3 from link"),
        (lambda: hf.MultiIndex(BASIS, {"1;2": 1}), "must list degrees"),
        (lambda: hf.MultiIndex(BASIS, {}), "one or more terms"),
        (lambda: hf.MultiIndex(BASIS, "mine"), "@hermfast.register"),
        (lambda: hf.register(lambda z: z), "has a name"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
