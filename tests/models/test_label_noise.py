"""Label noise of any law: all that reads it is right for that law, or refuses it."""

import tomllib

import numpy as np
import pytest
from scipy import stats

import hermfast as hf
from hermfast.formulas.losses import SQUARED
from tests.learners.test_ode_averages import averages_of

SKEWED = stats.expon(-0.2, 0.8)
FOLDED = hf.HermiteModel([0, 0, 0.5], dim=1)  # has moments, and no known quantiles


def linear(noise, **options):
    return hf.Labelled(hf.Gaussian(dim=2), hf.MultiIndex([1, 0], "linear"), noise=noise, **options)


def teacher(noise):
    return hf.Teacher(2, [[0, 1]], noise=noise, basis=[[1, 0]])


def trained(task, engine="full", steps=9, **options):
    net = hf.TwoLayerNet(task.dim, 2, dtype=float, rng=0)
    options = {"lr": 0.01, "at": [steps], "test_size": 9, "rng": 0} | options
    return hf.train(net, task, steps=steps, engine=engine, **options)


@pytest.mark.parametrize("make", [linear, teacher])
@pytest.mark.parametrize(
    ("noise", "law"),
    [
        (hf.StudentT(1, 1), stats.cauchy),
        (SKEWED, SKEWED),
        ("laplace", stats.laplace),
        ({"name": "t", "df": 3, "scale": 0.1}, stats.t(3, scale=0.1)),
        (hf.Gaussian(mean=[1], cov=4), stats.norm(1, 2)),
    ],
)
def test_the_noise_has_its_law_apart_from_the_inputs(make, noise, law):
    task = make(noise)
    x, y = task.sample(5000, rng=0, dtype=float)
    np.testing.assert_array_equal(x, make(0).sample(5000, rng=0, dtype=float)[0])
    assert stats.kstest(y - x[:, 0], law.cdf).pvalue > 1e-3
    assert stats.spearmanr(abs(x[:, 0]), abs(y - x[:, 0])).pvalue > 1e-3
    np.testing.assert_array_equal(task.sample(7, rng=0, start=4993, dtype=float)[1], y[4993:])


def several_outputs(noise):
    net = hf.TwoLayerNet(2, 2, outputs=3, dtype=float, rng=0)
    net.a = 0
    net.c = np.log([0.5, 0.3, 0.2])
    return hf.Labelled(hf.Gaussian(dim=2), net, noise=noise)


def test_each_output_draws_its_own():
    task = several_outputs("gumbel_r")  # which makes the classes' shares a softmax
    _, y = task.sample(5000, rng=0, dtype=float)
    assert stats.chisquare(np.bincount(y.astype(int)), [2500, 1500, 1000]).pvalue > 1e-3
    np.testing.assert_array_equal(task.sample(50, rng=0, start=7, dtype=float)[1], y[7:57])


def test_label_variance_and_the_gaussian_equivalent():
    assert teacher(SKEWED).label_variance() == pytest.approx(1.64)
    with pytest.raises(ValueError, match="moment of order 2"):
        teacher(hf.StudentT(1, 2)).label_variance()
    task = linear(SKEWED)
    np.testing.assert_equal(task.gaussian_equivalent().sample(9, rng=0), task.sample(9, rng=0))


def test_float32_is_refused_if_the_noises_mean_hides_the_signal():
    with pytest.raises(ValueError, match="float32 cannot hold the labels"):
        teacher(stats.cauchy(1e9)).sample(1, rng=0)


@pytest.mark.parametrize(
    "law",
    [SKEWED, stats.geom(0.6, loc=-1.7), stats.rv_discrete(values=([-0.3, 1.5], [0.6, 0.4]))],
)
def test_the_bayes_limit_is_that_of_the_best_predictor(law):
    x, y = linear(law).sample(100_000, rng=1, dtype=float)
    error = np.mean((x[:, 0] + law.median() > 0) != (y > 0))
    regression = hf.theory.bayes(linear(law), rng=0)
    assert regression.loss == pytest.approx(law.var())
    for best in (regression, hf.theory.bayes(linear(law, sign=True), rng=0)):
        assert best.error == pytest.approx(error, abs=0.006)


def test_a_discrete_law_has_no_mass_between_its_values():
    law = stats.logser(0.6, loc=-1.7)  # whose sf in SciPy varies there
    counts = np.arange(1, 70)
    listed = stats.rv_discrete(values=(counts - 1.7, stats.logser.pmf(counts, 0.6)))
    found, expected = (hf.theory.bayes(linear(each), rng=0).error for each in (law, listed))
    assert found == pytest.approx(expected)


def test_signs_need_no_variance():
    task = linear(hf.StudentT(1, 1), sign=True)
    expected = stats.norm.expect(lambda z: stats.cauchy.sf(abs(z)))
    assert hf.theory.bayes(task, rng=0).error == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (linear("cauchy"), "moment of order 2"),
        (linear(FOLDED), "noise HermiteModel"),
        (several_outputs("laplace"), "several outputs"),
    ],
)
def test_bayes_refuses_what_it_does_not_know(task, cause):
    with pytest.raises(ValueError, match=cause):
        hf.theory.bayes(task, rng=0)


@pytest.mark.parametrize(
    ("activation", "link"),
    [
        ("erf", "erf"),
        ("tanh", "tanh"),
        ([0, 1, 0.3], [0, 1, 0.2]),
        ("tanh", lambda z: abs(z[:, 0])),
    ],
    ids=["closed forms", "pairs", "polynomials", "points"],
)
@pytest.mark.parametrize("mean", [0, 0.7])
def test_the_ode_has_all_of_a_heavy_tails_variance(activation, link, mean):
    """For the squared loss it is as a normal of that variance, with its mean taken from c."""
    law = stats.t(2.2, mean, 0.3)  # a quarter of whose variance lies beyond one row in a million
    net = hf.TwoLayerNet(4, 2, activation=activation, dtype=float, rng=3)
    shifted = net.copy()
    shifted.c = -mean

    def averages(net, noise):
        task = hf.Labelled(hf.Gaussian(dim=2), hf.MultiIndex([1, 0], link), noise=noise)
        _, step, means, loss = averages_of(hf.Padded(task, 4), net, SQUARED)
        return step, means.squares, means.b, means.a, means.c, loss

    for found, wanted in zip(averages(net, law), averages(shifted, law.std()), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("sign", "loss"), [(False, "squared"), (True, "logistic")])
def test_the_odes_scores_are_those_of_samples(sign, loss):
    task = hf.Padded(linear(SKEWED, sign=sign), 50)
    ode, full = (trained(task, e, 0, lr=0, loss=loss, test_size=50_000) for e in ("ode", "full"))
    assert abs(ode.loss["test"] - full.loss["test"]) < 4 * full.loss_se["test"]
    assert abs(ode.error["test"] - full.error["test"]) < 0.01


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (linear("cauchy"), "moment of order 2"),
        (linear(FOLDED), "noise HermiteModel"),
        (hf.Labelled(hf.StudentT(2, 5), hf.MultiIndex([1, 0], "linear")), "over a StudentT"),
    ],
)
def test_the_ode_refuses_what_only_samples_can_follow(task, cause):
    with pytest.raises(TypeError, match=cause):
        trained(hf.Padded(task, 50), "ode")
    assert np.isfinite(trained(hf.Padded(task, 50), "overlap").loss["test"]).all()


def test_a_checkpoint_knows_the_law_however_it_is_written(tmp_path):
    path = tmp_path / "run.npz"
    trained(teacher(stats.t(3, 0, 0.1)), checkpoint=path)
    for other in (stats.t(4, 0, 0.1), stats.t(3), stats.chi2(3, 0, 0.1), hf.StudentT(1, 3), 0.1):
        with pytest.raises(ValueError, match="noise"):
            trained(teacher(other), steps=20, checkpoint=path)
    same = teacher({"name": "t", "scale": 0.1, "df": 3})
    resumed = trained(same, steps=20, checkpoint=path)
    assert resumed.steps.tolist() == [9, 20]
    assert resumed.loss["test"][0, -1] == trained(same, steps=20).loss["test"][0, -1]


@pytest.mark.parametrize("make", [linear, teacher])
def test_saving(make, tmp_path):
    tasks = [make(SKEWED), make(hf.StudentT(1, 3))]
    hf.save(tmp_path / "tasks.npz", tasks)
    for again, task in zip(hf.load(tmp_path / "tasks.npz"), tasks, strict=True):
        np.testing.assert_equal(again.sample(9, rng=0), task.sample(9, rng=0))


FILE = """
kind = "custom"
let = { df = 3 }
network = { width = 2, dtype = "float64" }
learner = { type = "train", steps = 9, lr = 0.01, at = [9], test_size = 9 }

[task]
type = "Labelled"
teacher = { type = "MultiIndex", basis = [1, 0], link = "linear" }
"""


@pytest.mark.parametrize(
    ("lines", "inputs", "noise"),
    [
        (
            'inputs = { type = "Independent", dim = 2, distribution = "laplace" }\n'
            'noise = { name = "t", df = "= df", scale = 0.1 }',
            hf.Independent(stats.laplace, 2),
            stats.t(5, scale=0.1),
        ),
        (
            'inputs = { type = "StudentT", dim = 2, df = 4 }\n'
            'noise = { type = "StudentT", dim = 1, df = "= df" }',
            hf.StudentT(2, 4),
            hf.StudentT(1, 5),
        ),
    ],
)
def test_a_file_names_laws_and_sweeps_them(lines, inputs, noise, tmp_path):
    assert hf.sweep(tomllib.loads(FILE + lines), {"let.df": [3, 5]}, out=tmp_path, workers=1).ok
    first, second = hf.load_sweep(tmp_path).loss.values.ravel()
    task = hf.Labelled(inputs, hf.MultiIndex([1, 0], "linear"), noise=noise)
    assert first != second == trained(task).loss["test"].item()


@pytest.mark.parametrize(
    ("noise", "error"),
    [
        (hf.StudentT(2, 3), ValueError),
        (stats.t, ValueError),
        ("gaussian", ValueError),
        (stats.multivariate_t([0]), TypeError),
        (np.random.default_rng(0).normal, TypeError),
        (-1, ValueError),
    ],
)
def test_bad_noise(noise, error):
    for make in (linear, teacher):
        with pytest.raises(error, match="noise"):
            make(noise)
