import math

import numba
import numpy as np
import pytest
from scipy.stats import ks_2samp

import hermfast as hf
from tests.reference import planted as reference

KEY = hf.Key(5)


def spiked(dim, **options):
    return hf.SpikedCumulant(dim, 15, rng=0, **options)


def perceptron(dim, correlated=True, **changes):
    settings = {"mean_norm": 0, "cov_snr": 5, "cumulant_snr": 10, "rng": 0} | changes
    model = hf.MixedCumulant(dim, correlated=correlated, **settings)
    return hf.Classification(hf.Gaussian(dim=dim), model)


def path_of(source, steps, **options):
    options |= {"at": range(steps + 1), "callback": lambda w, *_: {"w": w}, "rng": KEY}
    return hf.spherical_sgd(source, steps=steps, **options).measured["w"][0]


@pytest.mark.parametrize("contrast", reference.SLOPES)
@pytest.mark.parametrize(("dim", "smoothing"), [(2, 0), (37, 0), (5, 1.5), (64, 3)])
def test_ica_steps_match_the_reference(contrast, dim, smoothing, dtype):
    model = spiked(dim)
    path = path_of(model, 40, contrast=contrast, lr=0.003, smoothing=smoothing, dtype=dtype)
    x = model.sample(40, rng=KEY, dtype=dtype).astype(float)
    np.testing.assert_allclose(
        path, reference.sgd(path[0], x, None, contrast, 0.003, smoothing), atol=1e-11
    )


def test_perceptron_steps_match_the_reference(task):
    path = path_of(task, 60, contrast="relu", lr=0.1, dtype=float)
    expected = reference.sgd(path[0], *task.sample(60, rng=KEY, dtype=float), "relu", 0.1)
    np.testing.assert_allclose(path, expected, atol=1e-12)


def test_the_smoothed_step_is_the_gradient_of_the_smoothed_loss():
    """In three dimensions, z runs round a circle, so the definition can be averaged directly."""
    model, angles = spiked(3), np.linspace(0, 2 * np.pi, 200, endpoint=False)
    w, moved = path_of(model, 1, contrast="logcosh", lr=1e-7, smoothing=1.3, dtype=float)
    x = model.sample(1, rng=KEY, dtype=float)[0]

    def loss(w):
        w = w / np.linalg.norm(w)
        z = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.svd(w[None])[2][1:]
        return np.log(np.cosh((w + 1.3 * z) @ x / np.hypot(1, 1.3))).mean()

    gradient = [(loss(w + 1e-5 * e) - loss(w - 1e-5 * e)) / 2e-5 for e in np.eye(3)]
    np.testing.assert_allclose((w - moved) / 1e-7, gradient, atol=1e-6)


@pytest.mark.parametrize(
    ("dim", "contrast", "smoothing", "latent"),
    [
        (2, "he4", 0, "sign"),
        (3, "gauss", 1, "uniform"),
        (4, "he4", 2, "laplace"),
        (9, "logcosh", 2, [0, 1, 0.2]),
        (1000, "s4", 0, "sign"),
        (6, "relu", 0, "sign"),
    ],
)
def test_the_chain_matches_the_reference(dim, contrast, smoothing, latent):
    model, rule = (
        spiked(dim, latent=latent),
        {"contrast": contrast, "lr": 1e-3, "smoothing": smoothing},
    )
    path = path_of(model, 300, engine="overlap", init_overlap=0.3, **rule)
    np.testing.assert_allclose(
        path[:, 0], reference.spiked_chain(model, KEY, 0.3, 300, **rule), atol=1e-10
    )


TWO_SPIKES = hf.Classification(
    hf.SpikedCumulant(5, 9, rng=1), hf.SpikedCumulant(5, 3, latent=[0, 1, 1], rng=2)
)
IN_LAW = {
    "he4": (spiked(4), {"contrast": "he4", "lr": 0.01}),
    "smoothed he4": (spiked(16), {"contrast": "he4", "lr": 0.02, "smoothing": 2}),
    "smoothed log cosh": (spiked(8), {"contrast": "-logcosh", "lr": 0.5, "smoothing": 1}),
    "correlated": (perceptron(8), {"contrast": "relu", "lr": 0.1}),
    "subspace": (
        perceptron(8, False, rank=2, alignment=0.8, mean_norm=1),
        {"contrast": "erf", "lr": 0.1},
    ),
    "clone": (perceptron(8).gaussian_equivalent(), {"contrast": "relu", "lr": 0.1}),
    "two spikes": (TWO_SPIKES, {"contrast": "he3", "lr": 0.01}),
    "shifted": (
        hf.Classification(hf.Gaussian(mean=np.ones(5)), spiked(5)),
        {"contrast": "tanh", "lr": 0.1},
    ),
}


def overlaps_in_law(source, options, engine):
    options = options | {"steps": 200, "at": [0, 10, 200], "replicas": 1000, "threads": 1}
    return hf.spherical_sgd(source, engine=engine, rng=len(engine), **options).overlap


@pytest.mark.parametrize("case", IN_LAW)
def test_the_engines_agree_in_law(case):
    full, chain = (overlaps_in_law(*IN_LAW[case], engine) for engine in ("full", "overlap"))
    p_values = ks_2samp(np.abs(full), np.abs(chain), method="asymp").pvalue
    assert p_values.min() > 0.01 / len(IN_LAW) / p_values.size


def test_the_chain_at_the_wrong_dimension_fails_that_test():
    source, options = IN_LAW["he4"]
    options = options | {"init_overlap": 0.5}  # so that the start cannot give it away
    full, chain = (
        overlaps_in_law(source, options, "full"),
        overlaps_in_law(spiked(6), options, "overlap"),
    )
    assert ks_2samp(np.abs(full[:, -1, 0]), np.abs(chain[:, -1, 0])).pvalue < 1e-6


@pytest.mark.parametrize("engine", ["full", "overlap"])
@pytest.mark.parametrize(("contrast", "smoothing"), [("he4", 0), ("-logcosh", 1)])
def test_a_replica_depends_on_nothing_else(engine, contrast, smoothing):
    options = {
        "contrast": contrast,
        "smoothing": smoothing,
        "steps": 3000,
        "lr": 0.003,
        "engine": engine,
        "stop_at": 0.9,
    }
    many = hf.spherical_sgd(spiked(9), replicas=37, threads=2, rng=KEY, **options)
    for r in (0, 11, 36):
        one = hf.spherical_sgd(spiked(9), at=[3000], rng=KEY.for_replica(r), **options)
        np.testing.assert_array_equal(one.overlap[0, -1], many.overlap[r, -1])
        assert one.stopped_at[0] == many.stopped_at[r]


@pytest.mark.parametrize("engine", ["full", "overlap"])
def test_stopping_is_at_the_first_crossing(engine):
    options = {
        "contrast": "he4",
        "steps": 400,
        "lr": 0.002,
        "replicas": 20,
        "engine": engine,
        "rng": 0,
    }
    free = hf.spherical_sgd(spiked(8), at=range(401), **options)
    stopped = hf.spherical_sgd(spiked(8), stop_at=0.6, **options)
    times = stopped.recovery_time()
    np.testing.assert_array_equal(times, free.recovery_time(0.6))
    assert 0 in times
    assert np.inf in times
    last = np.minimum(times, 400).astype(int)
    np.testing.assert_array_equal(stopped.overlap[:, -1], free.overlap[range(20), last])


@pytest.mark.parametrize("engine", ["full", "overlap"])
def test_starts_have_the_overlaps_asked_for(engine):
    options = {"contrast": "relu", "steps": 0, "lr": 0, "replicas": 500, "engine": engine, "rng": 0}
    task = perceptron(10, alignment=0.5)
    m, u, v = hf.spherical_sgd(task, init_overlap={"u": 0.5, "v": -0.1}, **options).overlap[:, 0].T
    np.testing.assert_allclose([u, v], [[0.5] * 500, [-0.1] * 500], atol=1e-12)
    rest = 1 - 0.25 - 0.35**2 / 0.75
    assert np.mean(m**2) == pytest.approx(rest / 8, rel=0.2)


@pytest.mark.parametrize("engine", ["full", "overlap"])
@pytest.mark.parametrize("smoothing", [0, 1])
def test_every_way_to_give_a_contrast(engine, smoothing):
    def final(contrast):
        options = {"steps": 50, "lr": 0.01, "engine": engine, "smoothing": smoothing, "rng": 0}
        return hf.spherical_sgd(spiked(5), contrast=contrast, replicas=3, **options).overlap

    np.testing.assert_allclose(final([0, 0, 0, 0, -1]), final("-he4"), atol=1e-14)
    np.testing.assert_allclose(final(numba.njit(lambda s: s**4)), final("s4"), atol=1e-10)
    own = hf.Contrast(lambda s: math.log(math.cosh(s)), np.tanh)
    np.testing.assert_allclose(final(own), final("logcosh"), atol=1e-12)


@pytest.mark.parametrize("engine", ["full", "overlap"])
def test_divergence_leaves_the_others_alone(engine):
    options = {"contrast": "he4", "steps": 300, "engine": engine, "replicas": 2, "rng": 0}
    with pytest.warns(hf.DivergenceWarning, match="replica 0 diverged at step 0"):
        result = hf.spherical_sgd(spiked(5), lr=[1e200, 0.01], stop_at=1, **options)
    assert np.isnan(result.overlap[0]).all()
    np.testing.assert_array_equal(result.recovery_time(), [np.nan, np.inf])
    np.testing.assert_array_equal(
        result.overlap[1], hf.spherical_sgd(spiked(5), lr=0.01, **options).overlap[1]
    )


def test_the_overlap_engine_needs_no_memory_for_the_dimension():
    result = hf.spherical_sgd(
        spiked(10**12), contrast="he4", steps=1000, lr=1e-25, engine="overlap", rng=0
    )
    assert 1e-9 < np.abs(result.overlap).max() < 1e-5


def test_any_source_with_directions_of_ones_own(tmp_path):
    model = hf.Gaussian(cov=[1, 9, 1])
    result = hf.spherical_sgd(
        model, contrast="-he2", steps=3000, lr=1e-3, directions={"top": [0, 2, 0]}, rng=0
    )
    assert abs(result.overlap[0, -1, 0]) == abs(result.weights[0, 1]) > 0.99
    result.to_csv(tmp_path / "curves.csv")
    assert (tmp_path / "curves.csv").read_text().split("\n")[0].endswith("overlap.top")


class Squashed(hf.SpikedCumulant):
    def fill(self, x, key, start):
        super().fill(x, key, start)
        x **= 3


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (hf.HermiteModel([0, 1, 1], dim=4), "HermiteModel .* white noise"),
        (hf.Dataset(np.eye(3), [1, 1, -1]), "repeats its rows"),
        (hf.Classification(hf.Gaussian(dim=4, cov=2), spiked(4)), "Gaussian is not known"),
        (Squashed(4, 1), "Squashed is not known"),
        (hf.Gaussian(dim=4), "no direction"),
    ],
)
def test_sources_for_which_the_chain_is_not_exact(source, why):
    with pytest.raises(TypeError, match=why):
        hf.spherical_sgd(source, contrast="he4", steps=1, lr=1, engine="overlap")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"contrast": "logcos"}, "did you mean 'logcosh'"),
        ({"contrast": [1.0]}, "degree 1 to 64"),
        ({"contrast": lambda s: open(s)}, "Numba can compile"),  # noqa: SIM115
        ({"engine": "chain"}, "unknown engine"),
        ({"lr": -1}, "lr must be at least 0"),
        ({"lr": [1, 2]}, r"one per replica \(1\)"),
        ({"smoothing": -1}, "smoothing"),
        ({"init_overlap": 2}, "init_overlap must be at most 1"),
        ({"init_overlap": {"u": 0.8, "v": 0.8}}, "no unit vector"),
        ({"stop_at": {"w": 0.5}}, "unknown direction in stop_at"),
        ({"stop_at": 0}, "one positive overlap"),
        ({"directions": [1, 2]}, "disagree on the dimension"),
        ({"directions": {}, "stop_at": 0.5}, "needs a direction"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hf.spherical_sgd(perceptron(5), **{"contrast": "he4", "steps": 1, "lr": 1} | changes)


def test_a_wrong_derivative_is_refused():
    with pytest.raises(ValueError, match="slope must be the derivative"):
        hf.Contrast(lambda s: s**4, lambda s: s**3)


def test_the_exponents_error_bar_matches_its_scatter():
    dims, generator = np.array([8, 16, 32, 64]), np.random.default_rng(0)
    laws = [
        hf.recovery_exponent(dims, dims[:, None] ** 2 * generator.lognormal(size=(4, 41)))
        for _ in range(400)
    ]
    exponents, errors = np.transpose([(law.exponent, law.se) for law in laws])
    assert exponents.mean() == pytest.approx(2, abs=4 * exponents.std() / 20)
    assert errors.mean() == pytest.approx(exponents.std(), rel=0.25)
    with pytest.raises(ValueError, match=r"dim 4.* unfinished"):
        hf.recovery_exponent([2, 4], [[1, 2, 3], [1, np.inf, np.inf]])


def test_recovery_times_of_stopped_runs():
    options = {"contrast": "he4", "steps": 30_000, "lr": 0.2 / 256, "replicas": 4, "rng": 0}
    result = hf.spherical_sgd(spiked(16), stop_at=0.7, at=[0, 30_000], **options)
    np.testing.assert_array_equal(result.recovery_time(0.7), result.stopped_at)
    assert np.isnan(result.recovery_time(0.9)).all()


def test_online_ica_on_an_array():
    model, options = spiked(8), {"contrast": "he4", "steps": 20_000, "lr": 1e-3, "rng": 0}
    result = hf.spherical_sgd(model.sample(5000, rng=0), directions=model.spike, **options)
    assert abs(result.overlap[0, -1, 0]) > 0.95


def test_a_model_with_a_shape_is_not_taken_for_an_array():
    model = hf.NLGP(6, 1, 3, power=1)
    path = path_of(model, 20, contrast="he4", lr=0.01, dtype=float)
    x = model.sample(20, rng=KEY, dtype=float)
    np.testing.assert_allclose(path[-1], reference.sgd(path[0], x, -np.ones(20), "he4", 0.01)[-1])
