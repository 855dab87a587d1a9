"""Labels that are vectors, on two-layer networks and in all that reads a label."""

import io
import re

import numpy as np
import pytest
from scipy.special import log_softmax

import hermfast as hf
from tests.learners.test_overlap_heads import check_same_law, denoiser

X = np.sin(np.arange(120.0) ** 2).reshape(40, 3)
Y = np.column_stack([X[:, 0] * X[:, 1], np.abs(X[:, 2])])
DATA = hf.Dataset(X, Y, shuffle=False)
COLUMN = hf.Dataset(X, Y[:, :1])


class Products:
    """A user's task, which subclasses nothing."""

    dim = 3

    def __init__(self, label_dim=2):
        self.label_dim = label_dim

    def fill(self, x, y, key, start):
        key.fill_normal(x, start)
        y[:] = x[:, :1] * x[:, 1:]


def student(dim=3, rng=0, outputs=2):
    return hf.TwoLayerNet(dim, 5, outputs=outputs, parametrization="torch", dtype=float, rng=rng)


def outputs_of(p, x):
    return np.maximum(x @ p["W"].T + p["b"], 0) @ p["a"].T + p["c"]


def gradient_of(p, x, y):
    hidden = np.maximum(x @ p["W"].T + p["b"], 0)
    of_f = 2 * (outputs_of(p, x) - y) / len(x)
    of_h = of_f @ p["a"] * (hidden > 0)
    return {"W": of_h.T @ x, "b": of_h.sum(axis=0), "a": of_f.T @ hidden, "c": of_f.sum(axis=0)}


def stepped(net, x, y, batch_size):
    p = {name: values.copy() for name, values in net.parameters.items()}
    for rows in np.arange(len(x)).reshape(-1, batch_size):
        for name, gradient in gradient_of(p, x[rows], y[rows]).items():
            p[name] -= 0.02 * gradient
    return p


def assert_close(found, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_train_and_partial_fit_take_the_plain_steps_and_score_each_row(batch_size):
    net = student()
    x, y = hf.Repeated(Products(), times=1).sample(80, rng=0, dtype=float)
    expected = stepped(net, x, y, batch_size)
    assert_close(student().partial_fit(x, y, lr=0.02, batch_size=batch_size).parameters, expected)
    tests = {"data": DATA, "shifted": hf.Dataset(X, Y + 1)}
    options = {"lr": 0.02, "batch_size": batch_size, "tests": tests}
    first = hf.train(net, Products(), steps=12 // batch_size, rng=0, **options)
    result = hf.train(net, Products(), steps=68 // batch_size, after=first, **options)
    assert_close(net.parameters, expected)
    losses, shifted = (((outputs_of(expected, X) - y) ** 2).sum(axis=1) for y in (Y, Y + 1))
    assert result.loss["data"][0, -1] == pytest.approx(losses.mean())
    assert result.loss_se["data"][0, -1] == pytest.approx(losses.std(ddof=1) / 40**0.5)
    gap_se = (shifted - losses).std(ddof=1) / 40**0.5
    assert result.gap("data", "shifted").se[0, -1] == pytest.approx(gap_se)
    assert np.isnan(result.error["data"]).all()


@pytest.mark.release
def test_the_gradient_is_the_plain_one():
    net = student()
    assert_close(net.gradient(X, Y), gradient_of(net.parameters, X, Y))


@pytest.mark.release
def test_cross_entropy_scores_probabilities():
    net, chances = student(), np.abs(Y) / np.abs(Y).sum(axis=1, keepdims=True).clip(1e-9)
    result = hf.train(net, hf.Dataset(X, chances), steps=0, lr=0, loss="cross-entropy")
    f = outputs_of(net.parameters, X)
    assert result.loss["train"].item() == pytest.approx(-(chances * log_softmax(f, 1)).sum() / 40)
    assert result.error["train"].item() == np.mean(f.argmax(axis=1) != chances.argmax(axis=1))


@pytest.mark.parametrize("batch_size", [1, pytest.param(3, marks=pytest.mark.release)])
@pytest.mark.release
def test_the_overlap_engine_has_the_law_of_the_full_one(batch_size):
    def task_at(dim):
        teacher = hf.MultiIndex(np.eye(2, dim), lambda z: np.column_stack([z, z[:, 0] * z[:, 1]]))
        return hf.Labelled(hf.Gaussian(dim=dim), teacher, noise=0.3)

    def make(dim, rng):
        return hf.TwoLayerNet(dim, 5, outputs=3, parametrization="ntk", dtype=float, rng=rng)

    check_same_law(make, task_at, 5, steps=40, lr=0.03 * batch_size, batch_size=batch_size)


def test_a_readout_is_fitted_to_each_column():
    net = student().fit_readout(X, Y, ridge=0)
    features = np.column_stack([np.maximum(X @ net.W.T + net.b, 0), np.ones(40)])
    expected = features @ np.linalg.lstsq(features, Y, rcond=None)[0]
    np.testing.assert_allclose(net.predict(X), expected, atol=1e-10)


def test_a_teachers_outputs_are_a_vector_or_a_class(tmp_path):
    teacher = student(outputs=3)

    def drawn(**options):
        hf.save(tmp_path / "task.npz", hf.Labelled(hf.Gaussian(dim=3), teacher, **options))
        task = hf.load(tmp_path / "task.npz").gaussian_equivalent()
        return task.sample(20_000, rng=0, dtype=float)

    x, y = drawn(vectors=True)
    np.testing.assert_allclose(y, outputs_of(teacher.parameters, x), atol=1e-12)
    _, noisy = drawn(vectors=True, noise=0.5)
    np.testing.assert_allclose(np.cov((noisy - y).T), np.eye(3) / 4, atol=0.01)
    np.testing.assert_array_equal(drawn(noise=0.5)[1], noisy.argmax(axis=1))
    np.testing.assert_array_equal(drawn(vectors=True, noise=0.5, sign=True)[1], np.sign(noisy))
    teacher = denoiser(3, 0)
    np.testing.assert_array_equal(drawn()[1], teacher.predict(x))
    np.testing.assert_array_equal(drawn(vectors=False)[1], teacher.predict(x).argmax(axis=1))
    with pytest.raises(ValueError, match="several outputs"):
        hf.Labelled(hf.Gaussian(dim=3), hf.MultiIndex(X[0], "z1"), vectors=True)


def test_a_link_may_give_vectors(tmp_path):
    @hf.register
    def two_powers(z):
        return z[:, :1] ** [1, 2]

    task = hf.Labelled(hf.Gaussian(dim=3), hf.MultiIndex(X[1], two_powers))
    hf.save(tmp_path / "task.npz", task)
    x, y = hf.load(tmp_path / "task.npz").sample(9, rng=0, dtype=float)
    for found in y, task.teacher.predict(x):
        np.testing.assert_allclose(found, np.column_stack([x @ X[1], (x @ X[1]) ** 2]))
    with pytest.raises(ValueError, match="link must turn"):
        hf.MultiIndex(X[1], lambda z: z * z[:, 0])  # which broadcasts to (rows, rows)
    with pytest.raises((TypeError, ValueError), match="register"):
        hf.save(tmp_path / "task.npz", hf.MultiIndex(X[:2], np.tanh))


@pytest.mark.release
def test_the_ode_does_not_take_a_deeper_teacher_for_its_first_and_last_layers():
    teacher = hf.MLP(4, [1, 1], activation="erf", parametrization="committee", dtype=float, rng=0)
    teacher.W2 = -2
    net = hf.TwoLayerNet(4, 1, activation="erf", parametrization="committee", dtype=float, rng=0)
    task = hf.Labelled(hf.Gaussian(dim=4), teacher)
    x, y = task.sample(10**5, rng=0, dtype=float)
    found = hf.train(net, task, steps=0, lr=0.01, engine="ode").loss["test"].item()
    assert found == pytest.approx(np.mean((net.predict(x) - y) ** 2), rel=0.02)


def test_a_denoiser_of_fixed_rows_is_tested_on_its_training_rows():
    task = hf.Denoising(X, noise=0.5)
    result = hf.train(denoiser(3, 0), task, steps=5, lr=0.01, rng=0)
    assert list(result.loss) == result.settings["on_training_rows"] == ["train"]
    tests = {"louder": hf.Denoising(DATA, noise=1), "new": hf.Denoising(X + 1, noise=0.5)}
    tests["clean"] = hf.Denoising(DATA)
    net = denoiser(3, 0)
    result = hf.train(net, task, steps=5, lr=0.01, tests=tests, test_size=7, rng=0)
    assert result.settings["on_training_rows"] == ["louder", "clean"]
    assert result.loss["clean"][0, -1] == pytest.approx(((net.predict(X) - X) ** 2).sum() / 40)


def test_results_without_errors_are_shown_and_saved(tmp_path):
    result = hf.train([student(rng=r) for r in range(2)], DATA, steps=9, lr=0.02, rng=0)
    hf.save(tmp_path / "result.npz", result)
    assert repr(hf.load(tmp_path / "result.npz")) == repr(result)
    result.to_csv(file := io.StringIO())
    assert len(file.getvalue().splitlines()) == 1 + result.loss["train"].size
    (line,) = hf.plot(result).axes[0].get_lines()
    np.testing.assert_allclose(line.get_ydata(), result.loss["train"][:, 1:].mean(axis=0))


def test_a_checkpoint_tells_tasks_apart(tmp_path):
    def labelled(vectors):
        return hf.Labelled(hf.Gaussian(dim=3), student(outputs=3), vectors=vectors)

    def of_tokens(*means):
        return hf.Denoising(hf.Tokens([hf.Gaussian(mean=[mean]) for mean in means]))

    pairs = [
        (hf.Denoising(X, noise=1), hf.Denoising(X, noise=1, target="noise")),
        (hf.Denoising(X), hf.Denoising(X, mask=0.1)),
        (hf.Dataset(X, X), hf.Dataset(X, X[:, ::-1])),
        (of_tokens(0, 1, 2), of_tokens(0, 2, 1)),
        (labelled(True), labelled(False)),
    ]
    for number, (first, second) in enumerate(pairs):
        options = {"lr": 0.01, "tests": {}, "checkpoint": tmp_path / str(number), "rng": 0}
        hf.train(student(outputs=3), first, steps=2, **options)
        with pytest.raises(ValueError, match="task"):
            hf.train(student(outputs=3), second, steps=3, **options)
        hf.train(student(outputs=3), first, steps=3, **options)


def trained(net, task, **options):
    return hf.train(net, task, steps=1, lr=0.1, **options)


def on_the_sphere(task):
    return hf.spherical_sgd(task, contrast="he2", steps=1, lr=0.1)


HIDDEN = hf.Denoising(X, mask=0.5, target="hidden")
LABELLED = hf.Labelled(hf.Gaussian(dim=3), student(), vectors=True)
REFUSALS = [
    (lambda: trained(student(outputs=None), DATA), "(rows, 2)", "(rows,)", "outputs=2"),
    (lambda: trained(student(outputs=3), DATA), "(rows, 2)", "(rows, 3)"),
    (lambda: trained(student(outputs=None), COLUMN), "(rows, 1)", "(rows,)", "y[:, 0]"),
    (lambda: trained(student(), COLUMN), "(rows, 1)", "(rows, 2)", "y[:, 0]"),
    (lambda: trained(student(), DATA, tests={"t": COLUMN}), "'t'", "(rows, 1)", "(rows, 2)"),
    (lambda: trained([student(), student()], [DATA, HIDDEN]), "(rows, 6)", "(rows, 2)"),
    (lambda: trained(student(), DATA, loss="masked"), "(rows, 2)", "(rows, 2)", "mask"),
    (lambda: trained(student(), DATA, loss="hinge"), "one output", "outputs=2"),
    (lambda: trained(student(), DATA, engine="ode"), "vectors"),
    (lambda: trained(student(), Products(0)), "label_dim"),
    (lambda: trained(denoiser(3, 0), HIDDEN), "(rows, 6)", "(rows, 3)", '"masked"'),
    (lambda: trained(denoiser(3, 0), hf.Dataset(X, X[:, 0])), "(rows,)", "(rows, 3)"),
    (lambda: trained(denoiser(4, 0), hf.Denoising(X)), "3 from task", "4 from the network"),
    (lambda: student().partial_fit(X, X, lr=0.1), "(rows, 3)", "(rows, 2)"),
    (lambda: student().partial_fit(X, Y[1:], lr=0.1), "(40, any)", "(39, 2)"),
    (lambda: student().partial_fit(X, [["a", "b"]] * 40, lr=0.1), "(rows,)", "(40, 2)"),
    (lambda: student(outputs=None).gradient(X, Y[:, :1]), "(rows, 1)", "(rows,)", "y[:, 0]"),
    (lambda: student().fit_readout(X, X, ridge=0), "(rows, 3)", "(rows, 2)"),
    (lambda: denoiser(3, 0).partial_fit(X, Y, lr=0.1), "(rows, 2)", "(rows, 3)"),
    (lambda: hf.Dataset(X, Y[:, :0]), "(40, any)", "(40, 0)"),
    (lambda: hf.Dataset(X, Y[:, :, None]), "(40, any)", "(40, 2, 1)"),
    (lambda: hf.clone(X, Y[:, :1], kind="gaussian"), "(40,)", "(40, 1)"),
    (lambda: on_the_sphere(COLUMN), "(rows, 1)", "(rows,)", "y[:, 0]"),
    (lambda: on_the_sphere(Products()), "(rows, 2)", "(rows,)"),
    (lambda: hf.theory.bayes(LABELLED), "(rows, 2)", "(rows,)"),
    (lambda: hf.measure.cumulant_use(COLUMN), "(rows, 1)", "(rows,)"),
]


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_label_of_the_wrong_shape_is_refused_with_both_shapes(refusal):
    call, *parts = refusal
    with pytest.raises(ValueError, match=".*".join(map(re.escape, parts))):
        call()
