"""The overlap engine for autoencoders, deeper networks and tokens, against the full engine."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

import hermfast as hf

RUNS = 400
DENOISER_RATES = {"W": 0.02, "b": 0.01, "V": 0.02, "c": 0.02, "skip": 0.004}


def denoising(dim, **options):
    small = hf.Denoising(hf.SpikedCumulant(1, 3, spike=[1]), signal=0.8, noise=0.6, **options)
    return hf.Padded(small, dim)


def denoiser(dim, rng, **options):
    return hf.Autoencoder(dim, 2, activation="relu", skip=0.2, dtype=float, rng=rng, **options)


def finals(nets, task, engine, rng, **options):
    """For each run, the last test loss and every order parameter."""
    callback = hf.measure.order_parameters(task)
    result = hf.train(
        nets, task, engine=engine, at=[options["steps"]], callback=callback, test_size=2, rng=rng,
        **options,
    )  # fmt: skip
    columns = [result.loss["test"], *result.measured.values()]
    return np.hstack([values.reshape(len(nets), -1) for values in columns])


def check_same_law(make, task_at, dim, **options):
    """The control is the same engine in six more dimensions."""

    def run(engine, size, seed):
        nets = [make(size, hf.Key(seed).for_replica(r)) for r in range(RUNS)]
        return finals(nets, task_at(size), engine, seed, **options)

    full = run("full", dim, 1)
    assert ks_2samp(full, run("overlap", dim, 2)).pvalue.min() > 1e-3 / full.shape[1]
    assert ks_2samp(full, run("overlap", dim + 6, 3)).pvalue.min() < 1e-7


@pytest.mark.parametrize(("dim", "batch_size"), [(4, 1), (30, 1), (12, 3), (30, 11)])
def test_a_denoiser_has_the_law_of_the_full_engine(dim, batch_size):
    check_same_law(denoiser, denoising, dim, steps=60, lr=DENOISER_RATES, batch_size=batch_size)


def test_a_tied_one_that_predicts_the_noise_has_it_too():
    def make(dim, rng):
        return denoiser(dim, rng, tied=True)

    rates = {"W": 0.004, "c": 0.02, "skip": 0.004}
    check_same_law(make, lambda dim: denoising(dim, target="noise"), 26, steps=60, lr=rates)


@pytest.mark.release
@pytest.mark.parametrize("batch_size", [1, 25])
@pytest.mark.parametrize(
    "optimizer", [hf.SGD(0.6, weight_decay=0.5, spherical=True), hf.SGD(clip=2)], ids=repr
)
def test_a_denoiser_has_it_under_other_optimisers(optimizer, batch_size):
    options = {"lr": DENOISER_RATES, "batch_size": batch_size, "optimizer": optimizer}
    check_same_law(denoiser, denoising, 40, steps=60, **options)


def test_an_mlp_has_the_law_of_the_full_engine():
    def make(dim, rng):
        return hf.MLP(dim, [2, 3, 2], parametrization="ntk", dtype=float, rng=rng)

    def task_at(dim):
        return hf.Padded(hf.Teacher(1, [[0, 1, 0.5]], basis=[[1]]), dim)

    check_same_law(make, task_at, 3, steps=100, lr=0.01)


@pytest.mark.parametrize("tied", [False, True])
def test_an_overlap_net_starts_with_the_law_of_its_network(tied):
    task = denoising(5)
    keys = [hf.Key(0).for_replica(r) for r in range(2 * RUNS)]
    whole = [denoiser(5, key, tied=tied) for key in keys[:RUNS]]
    options = {"activation": "relu", "skip": 0.2, "tied": tied}
    reduced = [hf.OverlapNet.of(hf.Autoencoder, 5, 2, rng=key, **options) for key in keys[RUNS:]]
    expected = finals(whole, task, "full", 1, steps=0, lr=0)
    found = finals(reduced, task, "overlap", 2, steps=0, lr=0)
    assert ks_2samp(expected, found).pvalue.min() > 1e-3 / found.shape[1]


def test_a_denoiser_in_a_billion_dimensions_finds_its_skip(tmp_path):
    dim = 10**9
    net = hf.OverlapNet.of(hf.Autoencoder, dim, 2, activation="relu", rng=0)
    lr = {"W": 1e-4 / dim, "V": 1e-4, "skip": 0.01 / dim}
    result = hf.train(
        net, denoising(dim), steps=1000, lr=lr, engine="overlap", test_size=100, rng=0
    )
    assert net.skip == pytest.approx(0.8, abs=1e-4)
    np.testing.assert_allclose(result.loss["test"][0, [0, -1]] / dim, [1, 0.36], rtol=1e-3)
    hf.save(tmp_path / "net.npz", net)
    loaded = hf.load(tmp_path / "net.npz")
    measure = hf.measure.order_parameters(denoising(dim))
    np.testing.assert_equal(measure(loaded), measure(net))
    with pytest.raises(AttributeError, match="overlaps"):
        _ = loaded.V


def test_the_weights_that_come_back_have_the_overlaps_and_keep_what_was_frozen():
    task = denoising(50)
    measure = hf.measure.order_parameters(task)
    net = denoiser(50, 0)
    before = net.W.copy()
    options = {"lr": {"V": 0.01, "c": 0.01}, "engine": "overlap", "callback": measure}
    result = hf.train(net, task, steps=200, test_size=9, rng=0, **options)
    np.testing.assert_array_equal(net.W, before)
    for name, values in measure(net).items():
        np.testing.assert_allclose(values, result.measured[name][0, -1], atol=1e-10, err_msg=name)


@pytest.mark.parametrize(("engine", "tied"), [("full", False), ("full", True), ("overlap", False)])
@pytest.mark.parametrize("batch_size", [1, 11])
def test_a_denoiser_resumes_to_the_same_bits(engine, tied, batch_size, tmp_path):
    options = {"lr": 0.003, "engine": engine, "batch_size": batch_size, "rng": 0, "test_size": 40}
    whole, resumed = denoiser(40, 0, tied=tied), denoiser(40, 0, tied=tied)
    expected = hf.train(whole, denoising(40), steps=99, at=[7, 99], **options)
    path = tmp_path / "run"
    hf.train(resumed.copy(), denoising(40), steps=53, at=[7], checkpoint=path, **options)
    found = hf.train(resumed, denoising(40), steps=99, at=[7, 99], checkpoint=path, **options)
    np.testing.assert_array_equal(found.loss["test"], expected.loss["test"])
    np.testing.assert_equal(dict(resumed.parameters), dict(whole.parameters))


@pytest.mark.parametrize(
    ("net", "task", "options", "cause"),
    [
        (hf.Autoencoder(9, 2), hf.Denoising(hf.Gaussian(dim=9), mask=0.5), {}, "mask"),
        (hf.Autoencoder(9, 2), denoising(9), {"loss": "abs(f - y)"}, "squared"),
        (hf.TwoLayerNet(9, 2, outputs=9), denoising(9), {}, "Autoencoder"),
        (hf.Autoencoder(2, 2), hf.Denoising(np.eye(2), noise=1), {}, "same rows"),
        (hf.Autoencoder(9, 2), denoising(9), {"engine": "ode"}, "Autoencoder"),
        (hf.MLP(9, [2, 2]), hf.Teacher(9, [[0, 1]]), {"engine": "ode"}, "MLP"),
    ],
)
def test_what_the_reduced_engines_cannot_do_is_refused(net, task, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        hf.train(net, task, steps=1, lr=1e-3, **{"engine": "overlap"} | options)
