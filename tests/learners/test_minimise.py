import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC, LinearSVC

import hermfast as hf
from hermfast.learners.minimiser import margins

RNG = np.random.default_rng(0)
X = RNG.normal(size=(160, 12)) * np.geomspace(3, 0.2, 12) + 0.3
Y = X[:, 1] + RNG.normal(size=160)
SIGNS = np.sign(Y)
TEACHER = hf.Teacher(12, [[0, 1]], noise=0.5, rng=0)


def fitted(x, y, n, **options):
    """The Result, and w and c for each n, on rows in their order."""
    fits = []
    data = hf.Dataset(x, y, shuffle=False)
    result = hf.minimise(data, n, callback=lambda fit, *_: fits.append(fit), **options)
    return result, fits


def scikit_learns(loss, ridge, intercept, n):
    if loss == "squared":
        return Ridge(n * ridge, fit_intercept=intercept, solver="svd")
    C = 1 / (2 * n * ridge) if ridge else np.inf
    if loss == "logistic":
        return LogisticRegression(C=C, fit_intercept=intercept, solver="newton-cg", tol=1e-11)
    if intercept:  # which LinearSVC would penalise
        return SVC(C=C, kernel="linear", tol=1e-8)
    return LinearSVC(C=C, loss="hinge", fit_intercept=False, tol=1e-9, max_iter=10**7)


LOSSES = {
    "squared": lambda f, y: (f - y) ** 2,
    "logistic": lambda f, y: np.log1p(np.exp(-y * f)),
    "hinge": lambda f, y: np.maximum(0, 1 - y * f),
}


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("ridge", [0.1, 0.002])
@pytest.mark.parametrize("loss", LOSSES)
def test_it_agrees_with_scikit_learn(loss, ridge, intercept):
    y = Y if loss == "squared" else SIGNS
    result, fits = fitted(X, y, [100, 8], loss=loss, ridge=ridge, intercept=intercept)
    assert result.samples.tolist() == [8, 100]
    for t, (n, (w, c)) in enumerate(zip(result.samples, fits, strict=True)):
        peer = scikit_learns(loss, ridge, intercept, n).fit(X[:n], y[:n])
        expected = np.append(peer.coef_, peer.intercept_)
        np.testing.assert_allclose(
            np.append(w, c), expected, atol=1e-4 if loss == "hinge" else 1e-7
        )
        f = X @ w + c
        assert result.loss["test"][0, t] == pytest.approx(LOSSES[loss](f, y)[100:].mean())
        assert result.error["test"][0, t] == pytest.approx((f * y < 0)[100:].mean())
        assert result.measured["train_loss"][0, t] == pytest.approx(LOSSES[loss](f, y)[:n].mean())
        assert result.measured["train_error"][0, t] == pytest.approx((f * y < 0)[:n].mean())


def test_no_ridge():
    _, ((w, _),) = fitted(X, Y, 6, ridge=0)
    np.testing.assert_allclose(w, np.linalg.pinv(X[:6]) @ Y[:6])
    _, ((w, _),) = fitted(X, SIGNS, 150, ridge=0, loss="logistic")
    peer = scikit_learns("logistic", 0, False, 150).fit(X[:150], SIGNS[:150])
    np.testing.assert_allclose(w, peer.coef_[0], atol=1e-7)


def test_features_are_the_last_hidden_layer():
    net = hf.MLP(12, [7, 30], dtype=float, rng=0)
    net.parameters["b2"][:] = 0.1
    hidden = np.maximum(np.maximum(X @ net.W.T, 0) @ net.parameters["W2"].T + 0.1, 0)
    classes = np.digitize(Y, [-1, 1])
    result, ((w, _),) = fitted(X, classes, 20, ridge=0.01, features=net, outputs=3)
    peer = Ridge(0.2, fit_intercept=False).fit(hidden[:20], np.eye(3)[classes[:20]])
    np.testing.assert_allclose(w.T, peer.coef_, atol=1e-9)
    wrong = peer.predict(hidden[20:]).argmax(axis=1) != classes[20:]
    assert result.error["test"][0, 0] == pytest.approx(wrong.mean())


def test_labels_that_are_vectors():
    result, ((w, c),) = fitted(X[:, 2:], X[:, :2], 50, ridge=0.01, intercept=True)
    peer = Ridge(0.5).fit(X[:50, 2:], X[:50, :2])
    np.testing.assert_allclose(np.column_stack([w.T, c]), np.c_[peer.coef_, peer.intercept_])
    squares = (peer.predict(X[50:, 2:]) - X[50:, :2]) ** 2
    assert result.loss["test"][0, 0] == pytest.approx(squares.sum(axis=1).mean())


def test_a_replica_depends_on_neither_the_others_nor_the_threads_nor_the_other_n():
    nets = [hf.TwoLayerNet(12, 9, rng=seed) for seed in range(3)]
    options = {"ridge": 0.1, "test_size": 50}
    key = hf.Key.from_rng(0)
    together = hf.minimise(TEACHER, [5, 30], features=nets, rng=key, threads=2, **options)
    alone = hf.minimise(TEACHER, 30, features=nets[2], rng=key.for_replica(2), **options)
    assert alone.loss["test"][0, 0] == together.loss["test"][2, 1]
    assert len(set(together.loss["test"][:, 1])) == 3


def test_a_shuffled_dataset_is_tested_on_the_rows_left_out():
    # Each row has a direction of its own, so a fit predicts 0 for all others.
    data = hf.Dataset(np.eye(9), np.ones(9))
    result = hf.minimise(data, [2, 6], ridge=0, replicas=4, rng=0)
    np.testing.assert_allclose(result.loss["test"], 1)
    np.testing.assert_allclose(result.measured["train_loss"], 0, atol=1e-20)


def test_a_fixed_set_is_tested_on_its_source():
    options = {"ridge": 0.1, "test_size": 50, "rng": 0}
    data = hf.FixedSet(TEACHER, 30)
    explicit = hf.minimise(data, 30, tests={"test": TEACHER}, **options)
    assert hf.minimise(data, 30, **options).loss["test"] == explicit.loss["test"]


def test_it_resumes_and_is_saved(tmp_path):
    seen = []

    def stop_once(fit, n, row):
        seen.append(n)
        if seen == [5, 9]:
            raise KeyboardInterrupt

    options = {"ridge": 0.1, "test_size": 50, "rng": 0}
    checkpoint = hf.Checkpoint(tmp_path / "run.npz", allow_changed_code=True)
    with pytest.raises(KeyboardInterrupt):
        hf.minimise(TEACHER, [5, 9, 30], callback=stop_once, checkpoint=checkpoint, **options)
    resumed = hf.minimise(TEACHER, [5, 9, 30], callback=stop_once, checkpoint=checkpoint, **options)
    assert seen == [5, 9, 9, 30]
    hf.save(tmp_path / "result.npz", resumed)
    whole = hf.minimise(TEACHER, [5, 9, 30], **options)
    np.testing.assert_equal(hf.load(tmp_path / "result.npz").loss, whole.loss)
    np.testing.assert_equal(resumed.measured, whole.measured)
    with pytest.raises(ValueError, match="another run"):
        hf.minimise(TEACHER, [5, 7, 30], checkpoint=checkpoint, **options)


def test_a_tiny_ridge_gives_the_largest_margin():
    x, y = np.sign(X[:24]), np.sign(X[:24, 0] + X[:24, 1] + X[:24, 2])
    _, ((w, c),) = fitted(x, y, 20, loss="hinge", ridge=1e-9, intercept=True)
    peer = SVC(C=1e6, kernel="linear", tol=1e-8).fit(x[:20], y[:20])
    np.testing.assert_allclose(np.append(w, c), np.append(peer.coef_, peer.intercept_), atol=1e-4)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_solver_that_stops_early_is_an_error(loss, monkeypatch):
    monkeypatch.setattr(margins, "_MAX_ITERATIONS", 1)
    monkeypatch.setattr(margins, "_POLISHING_STEPS", 0)
    monkeypatch.setattr(margins, "_STAGES", 3)
    with pytest.raises(ValueError, match="did not converge at n = 100"):
        fitted(X, SIGNS, 100, loss=loss, ridge=1e-4)


SINGULAR = hf.Labelled(hf.Gaussian(cov=[1] * 5 + [0] * 7), hf.MultiIndex(np.ones(12), [0, 1]))
CLASSES = hf.Dataset(X, SIGNS)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (TEACHER, {"n": [5, 12], "ridge": 0}, "ridge of 0 at n = 12"),
        (TEACHER, {"n": 11, "ridge": 0}, "ridge of 0 at n = 11"),
        (TEACHER, {"n": 14, "ridge": 0, "intercept": True}, "ridge of 0 at n = 14"),
        (SINGULAR, {"n": 5, "ridge": 0}, "rank of what is fitted, is 5"),
        (CLASSES, {"n": 15, "ridge": 0, "loss": "logistic"}, "separable"),
        (CLASSES, {"ridge": 0, "loss": "hinge"}, "no one minimiser"),
        (CLASSES, {"n": 1, "loss": "hinge", "intercept": True}, "one class"),
        (CLASSES, {"n": 161}, "at most the task's 160 rows"),
        (CLASSES, {"n": 160}, "leaves none"),
        (hf.Padded(CLASSES, 14), {"n": 161}, "at most the task's 160 rows"),
        (hf.Denoising(X), {"n": 161}, "at most the task's 160 rows"),
        (hf.Denoising(X, mask=0.5, target="hidden"), {}, "masked loss"),
        (hf.FixedSet(TEACHER, 9), {}, "at most the task's 9 rows"),
        (hf.Repeated(TEACHER, times=2), {}, "rows twice"),
        (TEACHER, {"loss": "hinge"}, "labels −1 and"),
        (TEACHER, {"n": []}, "at least one"),
        (TEACHER, {"n": [2.5]}, "whole number"),
        (TEACHER, {"n": 10**14}, "GiB"),
        (TEACHER, {"features": [hf.TwoLayerNet(12, 3), hf.TwoLayerNet(12, 4)]}, "only in their"),
        (TEACHER, {"tests": {"other": hf.Teacher(3, [[0, 1]])}}, "dimension"),
    ],
)
def test_refusals(task, options, message):
    with pytest.raises(ValueError, match=message):
        hf.minimise(task, **{"n": 20, "ridge": 0.1, "rng": 0} | options)


def test_no_test_shares_the_fitted_rows_of_a_fixed_set():
    source = hf.Labelled(
        hf.HermiteModel([0, 1, 0.1], dim=12), hf.MultiIndex(X[0], "linear"), noise=1
    )
    data = hf.FixedSet(source, 9)
    tests = {"same": hf.FixedSet(source, 9), "equivalent": data.gaussian_equivalent()}
    result = hf.minimise(data, 9, ridge=1e-6, tests=tests, test_size=2000, rng=0)
    assert min(loss.min() for loss in result.loss.values()) > 0.9  # the noise's variance is 1
    with pytest.raises(ValueError, match="train_loss"):
        hf.minimise(data, 9, ridge=1, tests={"train": data})
    with pytest.raises(ValueError, match="some would be among them"):
        hf.minimise(hf.FixedSet(CLASSES, 99), 50, ridge=1, tests={"test": CLASSES})


def test_named_classes_each_get_an_output():
    data = hf.Dataset(X, np.array(["a", "b", "c"])[X[:, :3].argmax(axis=1)])
    default, given = (hf.minimise(data, 99, ridge=0.1, rng=0, **o) for o in ({}, {"outputs": 3}))
    np.testing.assert_array_equal(default.loss["test"], given.loss["test"])


def test_each_replica_may_have_its_own_task_and_only_draws_are_averaged():
    options = {"n": 20, "ridge": 0.1, "test_size": 50, "rng": 0}
    tasks = [hf.Teacher(12, [[0, 1]], noise=0.5, rng=r) for r in range(2)]
    both = hf.minimise(tasks, **options)
    second = hf.minimise(tasks[1], replicas=2, **options)
    assert both.loss["test"][1] == second.loss["test"][1]
    assert both.loss["test"][0] != second.loss["test"][0]
    assert not both.labels
    joint = hf.JointGaussian(cov=1, cross_cov=np.diag(hf.power_law(12, 1)))
    teachers = (hf.MultiIndex(row, "linear") for row in np.eye(12)[[0, -1]])
    tasks = [hf.Labelled(joint, teacher, on="latents") for teacher in teachers]
    assert list(hf.minimise(tasks, **options).labels) == ["task"]
    nets = [hf.TwoLayerNet(12, 9, rng=r) for r in range(2)]
    nets[1].W *= 1e-3
    assert list(hf.minimise(TEACHER, features=nets, **options).labels) == ["network"]


def test_curves_of_two_widths_have_no_axis_of_their_ratio():
    options = {"n": [5, 20], "ridge": 0.1, "test_size": 9}
    (axes,) = hf.plot(hf.minimise(TEACHER, **options)).axes
    hf.plot(hf.minimise(TEACHER, **options), ax=axes)
    assert len(axes.child_axes) == 1
    hf.plot(hf.minimise(TEACHER, features=hf.TwoLayerNet(12, 9), **options), ax=axes)
    assert not axes.child_axes
