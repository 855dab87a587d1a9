"""The overlap engine for autoencoders, deeper networks and tokens, against the full engine."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

import hermfast as hf
from tests.index_nets import attention, scored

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


@pytest.mark.release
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


def taught(inputs):
    """By attention along the first two inputs."""
    teacher = attention(inputs.dim // 3)
    teacher.W = [[1, 0.5], [0, 1]] @ np.eye(2, teacher.dim)
    return hf.Labelled(inputs, teacher, noise=1)


def shifted(dim, *shifts, cov=1):
    return hf.Tokens([hf.Gaussian(mean=shift * np.eye(dim)[2], cov=cov) for shift in shifts])


def spiked(dim):
    spike = hf.SpikedCumulant(dim, 5, spike=np.eye(dim)[2])
    return hf.Tokens([spike, hf.Gaussian(dim=dim), spike])


def with_classes(dim):
    models = [shifted(dim, 2, 0, 0), shifted(dim, 0, -1, 1, cov=2)]
    return hf.Mixture(models, [1, 5], weights=[0.3, 0.7])


SEQUENCES = {
    "white": lambda dim: taught(hf.Gaussian(dim=3 * dim)),
    "with means": lambda dim: taught(shifted(dim, 1, -1, 0, cov=0.8)),
    "spiked": lambda dim: taught(spiked(dim)),
    "padded": lambda dim: hf.Padded(taught(shifted(3, 1, -1, 0)), 3 * dim, variance=1.5),
    "with classes": with_classes,
}


@pytest.mark.parametrize(
    ("sequence", "dim", "batch_size"),
    [
        ("with means", 26, 1),
        pytest.param("white", 4, 1, marks=pytest.mark.release),
        pytest.param("with classes", 26, 9, marks=pytest.mark.release),
        pytest.param("spiked", 12, 3, marks=pytest.mark.release),
        pytest.param("padded", 26, 2, marks=pytest.mark.release),
    ],
)
def test_attention_has_the_law_of_the_full_engine(sequence, dim, batch_size):
    options = {"steps": 100, "lr": 0.03 * batch_size**0.5, "batch_size": batch_size}
    check_same_law(attention, SEQUENCES[sequence], dim, **options)


@pytest.mark.release
@pytest.mark.parametrize("batch_size", [1, 9])
@pytest.mark.parametrize(
    ("optimizer", "lr", "dim"),
    [
        (hf.SGD(0.6, weight_decay=0.02), 0.02, 26),
        (hf.SGD(clip=20), 0.03, 26),
        (hf.SGD(0.6, spherical=True), 0.1, 3),  # the control has no lengths to tell it by
    ],
    ids=["momentum", "clipped", "spherical"],
)
def test_attention_has_it_under_other_optimisers(optimizer, lr, dim, batch_size):
    options = {"lr": lr * batch_size**0.5, "batch_size": batch_size, "optimizer": optimizer}
    check_same_law(attention, SEQUENCES["with means"], dim, steps=100, **options)


@pytest.mark.release
@pytest.mark.parametrize("tokens", [1, 3])
def test_a_head_with_parameters_has_it(tokens):
    def task_at(dim):
        return hf.Mixture([shifted(dim, *[sign] * tokens) for sign in (1, -1)], [1, -1])

    check_same_law(lambda dim, rng: scored(dim, tokens, rng), task_at, 4, steps=60, lr=0.1)


@pytest.mark.parametrize("sequence", ["with means", "padded"])
def test_attention_has_the_test_loss_of_the_full_engine(sequence):
    task = SEQUENCES[sequence](5)
    net = attention(5)
    net.W *= 2
    options = {"steps": 0, "lr": 0, "test_size": 200_000, "rng": 0}
    full, reduced = (hf.train(net, task, engine=e, **options).loss for e in ("full", "overlap"))
    assert reduced["test"] == pytest.approx(full["test"], abs=0.06)  # four standard errors


@pytest.mark.release
def test_attention_diffuses_in_a_billion_dimensions_as_in_fewer(tmp_path):
    """With lr = 1 / √dim, each step adds to Q about the squared gradient of the fields."""

    def trained(dim):
        nets = [
            hf.OverlapNet.of(hf.IndexNet, dim, 2, "attention", tokens=3, rng=r) for r in range(50)
        ]
        task = hf.Padded(taught(hf.Gaussian(dim=6)), 3 * dim)
        hf.train(nets, task, steps=50, lr=0.1 / dim**0.5, engine="overlap", test_size=9, rng=0)
        return nets

    nets = trained(10**9)
    growth = [np.mean([np.trace(net.Q) - 2 for net in each]) for each in (nets, trained(10**5))]
    assert growth[0] == pytest.approx(growth[1], rel=0.2)
    assert growth[0] > 0.1
    hf.save(tmp_path / "net.npz", nets[0])
    loaded = hf.load(tmp_path / "net.npz")
    np.testing.assert_array_equal(loaded.Q, nets[0].Q)
    assert repr(loaded) == repr(nets[0])


@pytest.mark.parametrize("engine", ["full", "overlap"])
@pytest.mark.parametrize("batch_size", [1, 11])
def test_attention_resumes_to_the_same_bits(engine, batch_size, tmp_path):
    task = SEQUENCES["with means"](40)
    options = {"lr": 0.03, "engine": engine, "batch_size": batch_size, "rng": 0, "test_size": 40}
    whole, resumed = attention(40), attention(40)
    expected = hf.train(whole, task, steps=99, at=[7, 99], **options)
    path = tmp_path / "run"
    hf.train(resumed.copy(), task, steps=53, at=[7], checkpoint=path, **options)
    found = hf.train(resumed, task, steps=99, at=[7, 99], checkpoint=path, **options)
    np.testing.assert_array_equal(found.loss["test"], expected.loss["test"])
    np.testing.assert_array_equal(resumed.W, whole.W)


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
        (attention(3), with_classes(3), {"engine": "ode"}, "IndexNet"),
        (
            attention(3),
            taught(hf.Tokens([hf.Gaussian(dim=3, cov=c) for c in (1, 1, 2)])),
            {},
            "var",
        ),
        (attention(3), hf.Labelled(hf.Gaussian(dim=9), hf.MLP(9, 2, outputs=9)), {}, "token"),
    ],
)
def test_what_the_reduced_engines_cannot_do_is_refused(net, task, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        hf.train(net, task, steps=1, lr=1e-3, **{"engine": "overlap"} | options)


def test_a_later_phase_of_a_denoiser_has_the_law_of_the_full_engine():
    def finals_of(engine, seed):
        nets = [denoiser(30, hf.Key(seed).for_replica(r)) for r in range(RUNS // 2)]
        options = {"lr": DENOISER_RATES, "engine": engine, "at": [], "test_size": 2}
        first = hf.train(nets, denoising(30), steps=3, batch_size=11, rng=seed, **options)
        hf.train(nets, denoising(30), steps=30, after=first, **options)
        return np.array([[(net.W**2).sum(), (net.W * net.V).sum(), net.skip] for net in nets])

    assert ks_2samp(finals_of("full", 1), finals_of("overlap", 2)).pvalue.min() > 1e-3


def test_a_few_fixed_rows_are_tested_with_many_draws_of_their_noise():
    task = hf.Denoising(np.zeros((3, 4)), noise=1)
    net = hf.Autoencoder(4, 2, activation="relu", skip=1, scale=0, dtype=float)
    result = hf.train(net, task, steps=0, lr=0, test_size=30_000, rng=0)
    assert result.loss["train"][0, 0] == pytest.approx(4, abs=0.1)
