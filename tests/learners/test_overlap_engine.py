"""The overlap engine has the law of the full one."""

import numpy as np
import pytest
from scipy.stats import beta, expon, ks_2samp, kstest

import hermfast as hf
from tests.learners.committee import FORM, committee, labelled, student

RUNS = 400
RANDOM = np.random.default_rng(0)
ROWS = np.array([[1, 0.5], [0, 1], [1, 1.5]]) @ RANDOM.normal(size=(2, 12)) / 3  # of rank 2
SKEW_TEACHER = labelled(ROWS, noise=0.5)
HEAVY = hf.Labelled(hf.StudentT(12, 2), SKEW_TEACHER.teacher, noise=expon(scale=0.3))
PLANTED = hf.Classification(
    hf.Gaussian(mean=RANDOM.normal(size=10) / 3),
    hf.MixedCumulant(10, mean_norm=1, cov_snr=2, cumulant_snr=5, correlated=True, rng=0),
)
CLUSTERS = hf.Mixture(
    [hf.Gaussian(mean=RANDOM.normal(size=14) / 2, cov=v) for v in (0.2, 1, 3)],
    [2, 0, 1],
    weights=[1, 2, 1],
)
SPHERICAL = {
    "optimizer": hf.SGD(weight_decay=0.2, spherical=True),
    "schedule": lambda steps: 1 + steps % 2,
}
MOMENTUM = {"optimizer": hf.SGD(0.7, True, 0.1), "loss": "cross-entropy", "batch_size": 2}
IN_LAW = {
    "dependent teacher rows": (student(12), SKEW_TEACHER, {}),
    "equal units": (student(12, W=RANDOM.normal(size=12) / 3), SKEW_TEACHER, {}),
    "W = 0": (student(12, W=0, a=[1, -0.5, 2]), SKEW_TEACHER, {}),
    "one spare dimension": (student(3), hf.Teacher(3, [[0, 1], [0, 0, 0.5]], rng=0), {}),
    "few spare dimensions": (student(7), committee(7, sign=True), {}),
    "heavy tails": (student(12), HEAVY, {}),
    "heavy tails in batches": (student(12), HEAVY, {"batch_size": 5, "lr": 0.2}),
    "planted": (student(10), PLANTED, {}),
    "a long batch": (student(12), SKEW_TEACHER, {"batch_size": 50, "lr": 0.3, **SPHERICAL}),
    "the noise of one long batch": (
        student(14, W=0, b=[-2, 0, 2]),
        hf.Mixture(CLUSTERS.models, [1, -1, 3]),
        {"batch_size": 40, "steps": 1, "lr": 1},
    ),
    "clusters": (hf.TwoLayerNet(14, 3, outputs=3, dtype=float, rng=0), CLUSTERS, MOMENTUM),
}


def final_state(nets, task, engine, **options):
    """(run, quantity): every order parameter, the overlaps and the test loss."""
    options = {"steps": 30, "lr": 0.05, "test_size": 20, "threads": 1} | options
    measure = hf.measure.order_parameters(task)
    result = hf.train(
        nets,
        task,
        engine=engine,
        at=[options["steps"]],
        callback=measure,
        rng=len(engine),
        **options,
    )
    curves = [*result.measured.values(), result.overlap, result.loss["test"]]
    return np.hstack([values.reshape(len(nets), -1) for values in curves]).round(9)


def p_values(first, second):
    return ks_2samp(first, second, method="asymp").pvalue


def copies(net):
    return [net.copy() for _ in range(RUNS)]


@pytest.mark.parametrize("case", IN_LAW)
@pytest.mark.slow
def test_the_engines_agree_in_law(case):
    net, task, options = IN_LAW[case]
    p = p_values(*(final_state(copies(net), task, e, **options) for e in ("full", "overlap")))
    assert p.min() > 0.01 / len(IN_LAW) / p.size


def test_the_wrong_dimension_fails_that_test():
    start = student(12).W  # the same overlaps, so that the start cannot give it away
    full = final_state(copies(student(12)), committee(12, noise=0.5), "full")
    wider = copies(student(18, W=np.pad(start, ((0, 0), (0, 6)))))
    assert p_values(full, final_state(wider, committee(18, noise=0.5), "overlap")).min() < 1e-6


def test_a_row_of_student_t_has_one_scale_in_all_directions():
    """One step from W = 0 is a multiple of the row, in which the scale cancels from R² / Q."""
    task = hf.Labelled(hf.StudentT(12, 1), hf.MultiIndex(np.eye(1, 12), "sign"))
    nets = copies(student(12, W=0))
    hf.train(nets, task, steps=1, lr={"W": 0.1}, tests={}, engine="overlap", rng=0)
    rows = np.array([net.W[0] for net in nets])
    shares = rows[:, 0] ** 2 / (rows**2).sum(axis=1)
    assert kstest(shares, beta(0.5, 5.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize("model", [hf.StudentT(12, 5), hf.Independent("laplace", 12)])
def test_classes_of_other_laws_are_refused(model):
    task = hf.Classification(hf.Gaussian(dim=12), model)
    with pytest.raises(TypeError, match=type(model).__name__):
        hf.train(student(12), task, steps=1, lr=0.1, engine="overlap")


def test_an_overlap_net_starts_and_trains_as_a_random_network_does():
    task = hf.Padded(
        hf.Classification(hf.Gaussian(dim=2), hf.HermiteModel([1, 1, 0.5], dim=2)),
        9,
        variance=[0.3, 2],
    )
    full = [student(9, rng=seed) for seed in range(RUNS)]
    compact = [hf.OverlapNet(9, 3, rng=seed, **FORM) for seed in range(RUNS)]
    p = p_values(final_state(full, task, "full"), final_state(compact, task, "overlap"))
    assert p.min() > 0.01 / p.size


def test_a_test_with_other_directions_is_followed_too():
    other = hf.Teacher(12, [[0, 1]], basis=np.eye(1, 12))
    net = student(12, W=np.eye(3, 12))

    def final(engine):
        options = {"tests": {"other": other}, "test_size": 50, "at": [30], "rng": len(engine)}
        options["callback"] = hf.measure.order_parameters(other)
        result = hf.train(copies(net), SKEW_TEACHER, steps=30, lr=0.05, engine=engine, **options)
        return np.hstack([result.measured["R"][:, 0, :, 0], result.loss["other"]])

    assert p_values(final("full"), final("overlap")).min() > 0.01 / 4


def test_the_path_depends_on_no_measurement_thread_or_other_replica():
    net, task, options = IN_LAW["clusters"]
    options = options | {"steps": 500, "lr": 0.05, "engine": "overlap", "rng": 0}
    alone, together = net.copy(), [net.copy() for _ in range(3)]
    hf.train(alone, task, at=[], replica_ids=[2], threads=1, **options)
    hf.train(together, task, at=range(0, 500, 37), threads=2, **options)
    np.testing.assert_array_equal(alone.W, together[2].W)
    assert not np.allclose(alone.W, together[1].W)
