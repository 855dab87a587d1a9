import pickle

import numpy as np
import pytest

import hermfast as hf
from tests.reference import planted as reference

KEY = hf.Key(77, replica=3)
LATENTS = ["sign", "uniform", "laplace", [2, 1, 0.3, -0.1]]


def mixed(dim=7, **changes):
    settings = {"mean_norm": 1, "cov_snr": 5, "cumulant_snr": 10, "correlated": True, "rng": 0}
    return hf.MixedCumulant(dim, **settings | changes)


MIXED = [
    mixed(),
    mixed(correlated=False, latent="laplace"),
    mixed(rank=3, alignment=1, latent="uniform"),
    mixed(rank=2, alignment=0.6, latent=[0, -1, 0.2]),
]


@pytest.mark.parametrize("latent", LATENTS)
@pytest.mark.parametrize(("dim", "rows"), [(1, 5000), (5, 30), (53, 300), (4099, 3)])
def test_spiked_samples_follow_the_equation(dim, rows, latent, dtype):
    model = hf.SpikedCumulant(dim, 15, latent=latent, rng=1)
    x = model.sample(rows, rng=KEY, start=2**32 - 3, dtype=dtype)
    expected = reference.spiked(model, KEY, rows, 2**32 - 3)
    np.testing.assert_allclose(x, expected, atol=2e-5 if dtype == np.float32 else 1e-10)
    np.testing.assert_array_equal(
        x[2:], model.sample(rows - 2, rng=KEY, start=2**32 - 1, dtype=dtype)
    )


@pytest.mark.parametrize("model", MIXED)
def test_mixed_samples_follow_the_equation(model):
    x = model.sample(50, rng=KEY, start=9, dtype=float)
    np.testing.assert_allclose(x, reference.mixed(model, KEY, 50, 9), atol=1e-10)


@pytest.mark.parametrize("dim", [7, 70])
def test_a_class_keeps_its_own_rows(dim):
    model = mixed(dim)
    x, y = hf.Classification(hf.Gaussian(dim=dim), model).sample(700, rng=KEY)
    own = model.sample(700, rng=hf.Key(77, 3, 0x30000))
    np.testing.assert_array_equal(x[y > 0], own[y > 0])


@pytest.mark.parametrize(
    "model", [*MIXED, *(hf.SpikedCumulant(3, 4, latent=g, rng=0) for g in LATENTS)]
)
@pytest.mark.parametrize("equivalent", [False, True])
def test_exact_against_sampled_cumulants(model, equivalent):
    source = model.gaussian_equivalent() if equivalent else model
    x = source.sample(400_000, rng=0, dtype=float)
    np.testing.assert_allclose(source.cov(), model.cov(), atol=1e-12)
    np.testing.assert_allclose(x.mean(axis=0), model.mean(), atol=0.02)
    np.testing.assert_allclose(np.cov(x.T), model.cov(), atol=0.06)
    direction = sum(model.directions.values()) * 0.3 + list(model.directions.values())[-1] + 0.1
    batches = hf.cumulants.estimate((x @ direction).reshape(-1, 40))
    error = batches.mean(axis=1) - source.cumulants(4, direction)
    assert (np.abs(error) < 4.5 * batches.std(axis=1) / np.sqrt(40)).all()


@pytest.mark.parametrize(
    ("latent", "fourth", "sixth"), [("sign", -2, 16), ("uniform", -1.2, 48 / 7), ("laplace", 3, 30)]
)
def test_known_cumulants(latent, fourth, sixth):
    model = hf.SpikedCumulant(9, 15, latent=latent, rng=0)
    expected = [0, 1, 0, fourth * (15 / 16) ** 2, 0, sixth * (15 / 16) ** 3]
    np.testing.assert_allclose(model.cumulants(6, model.spike), expected, atol=1e-12)
    np.testing.assert_allclose(model.cov(), np.eye(9), atol=1e-15)


def test_correlated_latents_leave_a_cross_term_in_the_covariance():
    model = mixed()
    u, v = model.directions["u"], model.directions["v"]
    cross = np.sqrt(2 / np.pi * 10 / 11 * 5) * (np.outer(u, v) + np.outer(v, u))
    np.testing.assert_allclose(model.cov(), np.eye(7) + 5 * np.outer(u, u) + cross, atol=1e-13)


def test_directions():
    assert list(MIXED[2].directions) == ["m", "u1", "u2", "u3", "v"]
    np.testing.assert_allclose(MIXED[2].basis @ MIXED[2].basis.T, np.eye(5), atol=1e-15)
    np.testing.assert_allclose(hf.SpikedCumulant(2, 1, spike=[3e200, 4e200]).spike, [0.6, 0.8])
    spike, net = hf.SpikedCumulant(4000, 1, rng=0).spike, hf.TwoLayerNet(4000, 1, rng=0)
    assert abs(net.W[0] @ spike) < 0.07
    task = hf.Classification(hf.SpikedCumulant(3, 1, rng=0), hf.SpikedCumulant(3, 1, rng=1))
    assert list(task.directions) == ["negative.spike", "spike"]


@pytest.mark.parametrize("model", [*MIXED, hf.SpikedCumulant(999, 2, latent=LATENTS[3], rng=4)])
def test_copies_give_the_same_rows(model, tmp_path):
    models = [model, model.gaussian_equivalent()]
    hf.save(tmp_path / "models.npz", models)
    for copies in (hf.load(tmp_path / "models.npz"), pickle.loads(pickle.dumps(models))):
        for copy, original in zip(copies, models, strict=True):
            np.testing.assert_array_equal(
                *(m.sample(9, rng=0, dtype=float) for m in (copy, original))
            )


def test_a_network_reports_its_best_unit():
    model, net = mixed(), hf.TwoLayerNet(7, 3, rng=0)
    net.W[1] = -2 * model.directions["v"]
    result = hf.train(net, hf.Classification(hf.Gaussian(dim=7), model), steps=0, lr=0, tests={})
    assert result.directions == ["m", "u", "v"]
    assert result.overlap[0, 0, 2] == pytest.approx(-1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hf.SpikedCumulant(3, -1), "snr must be at least 0"),
        (lambda: hf.SpikedCumulant(3, 1, latent="laplce"), "did you mean 'laplace'"),
        (lambda: hf.SpikedCumulant(3, 1, latent=[1, 0]), "degree 1 to 20, got 0"),
        (lambda: hf.SpikedCumulant(3, 1, spike=[0, 0, 0]), "all zeros"),
        (lambda: hf.SpikedCumulant(3, 1, spike=[1, 0]), "disagree on the dimension"),
        (lambda: hf.SpikedCumulant(2, 1, spike=[1, 0], rng=0), "not both"),
        (lambda: mixed(4, rank=3), "dim must be at least 5"),
        (lambda: mixed(correlated="no"), "correlated must be True or False"),
        (lambda: mixed(alignment=2), "alignment must be at most 1"),
        (lambda: mixed(3, basis=np.ones((3, 3)), rng=None), "orthonormal rows"),
        (lambda: setattr(mixed(), "cov_snr", 1), "cannot be changed"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        build()
