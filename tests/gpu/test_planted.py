import numpy as np
import pytest

import hermfast as hf
from tests.reference import planted as reference

KEY = hf.Key(11)


def mixed(dim, **changes):
    settings = {"mean_norm": 1, "cov_snr": 5, "cumulant_snr": 10, "correlated": True, "rng": 0}
    return hf.MixedCumulant(dim, **settings | changes)


@pytest.mark.parametrize("latent", ["sign", "uniform", "laplace", [0, 1, 0.3]])
def test_samples_follow_the_equations(latent, dtype):
    pairs = (
        (hf.SpikedCumulant(7, 15, latent=latent, rng=0), reference.spiked),
        (mixed(5, rank=2, alignment=0.5, latent=latent), reference.mixed),
    )
    for model, expected in pairs:
        x = model.sample(8, rng=KEY, start=5, dtype=dtype, device="cuda").get()
        np.testing.assert_allclose(
            x, expected(model, KEY, 8, 5), atol=2e-5 if dtype == np.float32 else 1e-10
        )


@pytest.mark.parametrize(
    ("contrast", "smoothing"),
    [*((name, 0) for name in reference.SLOPES), ("he4", 2), ("logcosh", 1)],
)
def test_both_engines_match_the_references(contrast, smoothing):
    model, rule = (
        hf.SpikedCumulant(4, 15, rng=0),
        {"contrast": contrast, "lr": 0.01, "smoothing": smoothing},
    )
    options = rule | {"steps": 12, "at": [0, 12], "init_overlap": 0.3, "rng": KEY, "device": "cuda"}
    full = hf.spherical_sgd(
        model, callback=lambda w, *_: {"w": w}, dtype=float, **options
    ).measured["w"][0]
    expected = reference.sgd(full[0], model.sample(12, rng=KEY, dtype=float), None, **rule)
    np.testing.assert_allclose(full[1], expected[-1], atol=1e-10)
    chain = hf.spherical_sgd(model, engine="overlap", **options).overlap[0, 1, 0]
    assert chain == pytest.approx(
        reference.spiked_chain(model, KEY, 0.3, 12, **rule)[-1], abs=1e-10
    )


@pytest.mark.parametrize("engine", ["full", "overlap"])
def test_replicas_stop_and_diverge_as_on_the_cpu(engine):
    task = hf.Classification(hf.Gaussian(dim=5), mixed(5))
    options = {
        "contrast": "erf",
        "steps": 20,
        "at": [7, 20],
        "lr": [0.3, 0.3, 1e200, 0.3, 1e-3],
        "replicas": 5,
        "engine": engine,
    }
    options |= {"init_overlap": {"m": 0.2}, "stop_at": {"m": 0.5}, "rng": 0}
    with pytest.warns(hf.DivergenceWarning):
        cpu, gpu = (hf.spherical_sgd(task, device=device, **options) for device in ("cpu", "cuda"))
    assert (cpu.stopped_at > 0).any()
    np.testing.assert_array_equal(gpu.recovery_time(), cpu.recovery_time())
    np.testing.assert_allclose(gpu.overlap, cpu.overlap, atol=1e-4)


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize("solver", ["svd", "eigh"])
def test_fastica_keeps_its_data_on_the_gpu(xp, algorithm, solver):
    x = np.random.default_rng(0).uniform(size=(60, 2)) @ [[1, 2, 0], [3, 1, 1]]
    cpu, gpu = (
        hf.FastICA(algorithm=algorithm, whiten_solver=solver, random_state=0) for _ in range(2)
    )
    found = gpu.fit_transform(xp.asarray(x))
    np.testing.assert_allclose(found.get(), cpu.fit_transform(x), atol=1e-8)
    np.testing.assert_allclose(gpu.inverse_transform(found).get(), x, atol=1e-8)


@pytest.mark.parametrize("options", [{"whiten": True}, {"engine": "overlap", "fresh": True}])
def test_one_unit_steps_as_on_the_cpu(options):
    options = options | {"n": 20, "steps": 2, "contrast": "he4", "dtype": float, "rng": 0}
    cpu, gpu = (hf.one_unit_ica(mixed(4), device=device, **options) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.overlap, cpu.overlap, atol=1e-9)


def test_a_contrast_of_ones_own_is_refused():
    with pytest.raises(TypeError, match="only on the CPU"):
        hf.spherical_sgd(mixed(4), contrast=lambda s: s**4, steps=1, lr=1, device="cuda")


@pytest.mark.parametrize("engine", ["full", "overlap"])
def test_many_replicas_at_full_block_size(on_hardware, engine):
    model = hf.SpikedCumulant(1100, 15, rng=0)
    options = {
        "contrast": "he4",
        "steps": 3000,
        "lr": 1e-6,
        "replicas": 300,
        "engine": engine,
        "rng": 0,
    }
    cpu, gpu = (hf.spherical_sgd(model, device=device, **options) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.overlap, cpu.overlap, atol=1e-6)
