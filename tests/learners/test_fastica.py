import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn import decomposition
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import hermfast as hf
from tests.reference import planted as reference


def mixture(rows=3001, dim=5, seed=0):
    generator = np.random.default_rng(seed)
    return generator.laplace(size=(rows, dim)) @ generator.normal(size=(dim, dim)) + 3


def cube(s):
    return s**3, (3 * s**2).mean(axis=-1)


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fun": "exp", "n_components": 3},
        {"fun": "cube", "whiten": "arbitrary-variance", "whiten_solver": "eigh"},
        {"fun": cube},
        {"fun_args": {"alpha": 1.5}, "w_init": np.eye(5) + 0.1},
    ],
)
def test_agrees_with_scikit_learn(algorithm, options):
    x, options = mixture(), options | {"algorithm": algorithm, "random_state": 3}
    ours, theirs = hf.FastICA(**options), decomposition.FastICA(**options)
    np.testing.assert_allclose(ours.fit_transform(x), theirs.fit_transform(x), atol=1e-8)
    for name in ("components_", "mixing_", "mean_", "whitening_", "n_iter_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8)
    np.testing.assert_allclose(
        *(ica.inverse_transform(ica.transform(x)) for ica in (ours, theirs)), atol=1e-8
    )


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize("dim", [1, 19, 83])
def test_unwhitened_steps_agree_at_any_size(algorithm, dim, dtype):
    x = np.random.default_rng(0).laplace(size=(7013, dim)).astype(dtype)
    options = {"whiten": False, "max_iter": 1, "tol": 0, "random_state": 0, "algorithm": algorithm}
    with pytest.warns(ConvergenceWarning):
        ours = hf.FastICA(**options).fit(x)
    with warnings.catch_warnings(action="ignore"):
        theirs = decomposition.FastICA(**options).fit(x.astype(float))
    assert ours.components_.dtype == dtype
    assert not ours.converged_
    np.testing.assert_allclose(
        ours.components_, theirs.components_, atol=3e-4 if dtype == np.float32 else 1e-9
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learns_estimator_checks():
    results = check_estimator(hf.FastICA(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_it_works_without_scikit_learn(python):
    code = """
import sys
sys.modules["sklearn"] = None
import hermfast as hf
x = hf.SpikedCumulant(3, 15, rng=0).sample(500, rng=0)
print(hf.FastICA(random_state=0).set_params(n_components=1).fit_transform(x.tolist()).shape)
"""
    assert python(code) == "(500, 1)"


@pytest.mark.parametrize("solver", ["svd", "eigh"])
def test_rank_is_detected(solver, dtype):
    s1, s2 = np.random.default_rng(0).uniform(size=(2, 2000)).astype(dtype)
    x = np.column_stack([s1, s2, s1 + s2, np.full(2000, 14.3, dtype)])
    ica = hf.FastICA(whiten_solver=solver, random_state=0)
    found = ica.fit_transform(x)
    assert ica.rank_ == 2
    np.testing.assert_allclose(np.cov(found.T, bias=True), np.eye(2), atol=1e-5)
    np.testing.assert_allclose(ica.inverse_transform(found), x, atol=1e-5)
    with pytest.raises(ValueError, match="at most 2, the rank of X"):
        ica.set_params(n_components=3).fit(x)


def test_rank_does_not_depend_on_units():
    x = mixture() * [1e-7, 1, 1e3, 1, 1]
    ica = hf.FastICA(random_state=0)
    found = ica.fit_transform(np.column_stack([x, x[:, 1] - x[:, 2]]).astype(np.float32))
    assert ica.rank_ == 5
    np.testing.assert_allclose(np.cov(found.T, bias=True), np.eye(5), atol=1e-3)


def test_layouts_and_threads_change_nothing(layout):
    x = np.rint(10 * mixture(400, 3))
    expected = hf.FastICA(random_state=0).fit(x).components_
    np.testing.assert_array_equal(hf.FastICA(random_state=0).fit(layout(x)).components_, expected)


def test_threads_change_no_bit():
    x = mixture(200_000, 8).astype(np.float32)
    one, two = (hf.FastICA(random_state=0, threads=n).fit(x).components_ for n in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_a_contrast_of_ones_own_is_fused():
    x = mixture().astype(np.float32)
    own = hf.FastICA(fun=hf.Contrast(lambda s: s**4), random_state=0).fit(x)
    np.testing.assert_allclose(
        own.components_, hf.FastICA(fun="s4", random_state=0).fit(x).components_, atol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({}, [[1, 2], [np.nan, 3], [0, 1]], "nan at row 1, column 0"),
        ({}, np.ones((9, 2)), "all its rows are equal"),
        ({"whiten": True}, mixture(), "unknown whiten True"),
        ({"fun": "tanh"}, mixture(), "unknown fun"),
        ({"fun_args": {"alpa": 1}}, mixture(), "only alpha"),
        ({"w_init": np.eye(2)}, mixture(), r"shape \(5, 5\)"),
        ({"max_iter": 0}, mixture(), "max_iter"),
    ],
)
def test_bad_input(options, x, message):
    with pytest.raises(ValueError, match=message):
        hf.FastICA(**options).fit(x)


MODEL = hf.SpikedCumulant(21, 15, rng=0)


@pytest.mark.parametrize("contrast", reference.CURVATURES)
@pytest.mark.parametrize("fresh", [False, True])
def test_one_unit_steps_match_the_reference(contrast, fresh):
    w, x = np.ones(21) / 21**0.5, MODEL.sample(2 * 701, rng=0, dtype=float).reshape(2, 701, 21)
    result = hf.one_unit_ica(
        MODEL, n=701, steps=2, contrast=contrast, fresh=fresh, w_init=w, dtype=float, rng=0
    )
    path = [w := reference.fastica_step(w, x[int(fresh) * t], contrast) for t in range(2)]
    np.testing.assert_allclose(result.overlap[0, 1:, 0], path @ MODEL.spike, atol=1e-11)
    np.testing.assert_allclose(result.weights[0], w, atol=1e-11)


def test_one_unit_whitening_is_the_iteration_on_whitened_rows():
    x, w = mixture(), np.arange(5.0)
    values, vectors = np.linalg.eigh(np.cov(x.T, bias=True))
    K = vectors / np.sqrt(values)
    white = np.linalg.solve(K, w)
    white /= np.linalg.norm(white)
    for _ in range(3):
        white = reference.fastica_step(white, (x - x.mean(axis=0)) @ K, "logcosh")
    result = hf.one_unit_ica(x, steps=3, whiten=True, w_init=w)
    np.testing.assert_allclose(result.weights[0], K @ white / np.linalg.norm(K @ white), atol=1e-9)


def test_a_replayed_source_is_its_array_in_bounded_memory():
    options = {"steps": 2, "whiten": True, "rng": 0, "contrast": "he4", "init_overlap": 0.5}
    stored = hf.one_unit_ica(MODEL.sample(1_000_000, rng=0), directions=MODEL.directions, **options)
    tracemalloc.start()
    replayed = hf.one_unit_ica(MODEL, n=1_000_000, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(replayed.overlap, stored.overlap, atol=1e-6)
    assert peak < 1_000_000 * 21  # a quarter of the array


def test_the_one_unit_engines_agree_in_law_and_only_on_fresh_rows():
    def overlaps(dim, engine, fresh=True):
        options = {
            "n": 100,
            "steps": 3,
            "contrast": "he4",
            "replicas": 2500,
            "init_overlap": 0.4,
            "threads": 1,
        }
        model = hf.SpikedCumulant(dim, 15, rng=0)
        return np.abs(
            hf.one_unit_ica(model, engine=engine, fresh=fresh, rng=len(engine), **options).overlap[
                :, 1:, 0
            ]
        )

    full = overlaps(6, "full")
    assert ks_2samp(full, overlaps(6, "overlap")).pvalue.min() > 0.003
    assert ks_2samp(full, overlaps(10, "overlap")).pvalue.min() < 1e-6
    assert ks_2samp(overlaps(6, "full", fresh=False), overlaps(6, "overlap")).pvalue.min() < 1e-3
    with pytest.raises(TypeError, match="independent of w"):
        overlaps(6, "overlap", fresh=False)


@pytest.mark.parametrize("theta", [2, 3, 3.5, 4, 4.5, 5])
def test_one_step_is_near_the_formula(theta):
    model, n = hf.SpikedCumulant(16, 15, rng=0), round(16**theta)
    options = {"contrast": "he4", "replicas": 61, "init_overlap": 0.25, "engine": "overlap"}
    result = hf.one_unit_ica(model, n=n, steps=1, rng=0, **options)
    assert np.mean(result.overlap[:, 1] ** 2) == pytest.approx(
        hf.theory.fastica_overlap(model, "he4", n), abs=0.06
    )


def test_a_fit_with_ones_own_contrast_can_be_cloned_and_pickled():
    x, fitted = (
        mixture(),
        hf.FastICA(fun=hf.Contrast(lambda s: s**4), random_state=0).fit(mixture()),
    )
    for copy in (clone(fitted), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(copy.fit(x).components_, fitted.components_)
    with pytest.raises(TypeError, match=r"pass hermfast\.Contrast"):
        hf.FastICA(fun=np.tanh).fit(x)


def test_one_unit_ica_names_what_its_source_lacks():
    with pytest.raises(ValueError, match="rows that vary"):
        hf.one_unit_ica(np.ones((9, 3)), steps=2, whiten=True)
    with pytest.raises(TypeError, match="a model needs n"):
        hf.one_unit_ica(hf.Gaussian(dim=3), steps=2)
