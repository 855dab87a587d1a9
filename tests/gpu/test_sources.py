import numpy as np
import pytest

import hermfast as hf

X, Y = np.random.default_rng(0).exponential(size=(30, 3)), np.arange(30) % 3
TEACHER = hf.Teacher(3, [[0, 1], [0, 0, 0, 0, 1]], noise=0.5, rng=0)
TASKS = {
    "nlgp": hf.Classification(hf.NLGP(6, 1, 3), hf.NLGP((2, 3), 2, 1, power=1, periodic=False)),
    "teacher": TEACHER,
    "other laws": hf.Classification(hf.StudentT(3, 5), hf.Independent("laplace", 3)),
    "noise of a law": hf.Teacher(3, [[0, 1]], noise=hf.StudentT(1, 3), rng=0),
    "noise for each output": hf.Labelled(
        hf.Gaussian(dim=3),
        hf.TwoLayerNet(3, 4, outputs=3, activation="softplus", rng=0),
        noise="logistic",
    ),
    "latents": hf.Labelled(
        hf.HiddenManifold("sign", F=X[:4], W=X[:3, :1] * [1, 2, 3, 4]),
        hf.MultiIndex(X[:2], {(1, 0): 1, (1, 2): 0.1}),
        noise=0.5,
        on="latents",
    ),
    "network": hf.Labelled(hf.HiddenManifold("abs", dim=3), hf.TwoLayerNet(3, 2, rng=0), sign=True),
    "classes": hf.Labelled(
        hf.HiddenManifold.random("gelu", dim=3, latents=2, rng=0),
        hf.TwoLayerNet(3, 4, outputs=3, activation="softplus", rng=0),
    ),
    "own link": hf.Labelled(
        hf.HiddenManifold([0, 1, 0.3], dim=2),
        hf.MultiIndex(np.eye(2), lambda z: z[:, 0] * z[:, 1]),
    ),
    "named link": hf.Labelled(hf.Gaussian(dim=3), hf.MultiIndex([[1, 0, 1]], "tanh")),
    "padded": hf.Padded(hf.Mixture([hf.Gaussian(mean=[k]) for k in range(3)], range(3)), 5),
    "tokens": hf.Padded(
        hf.Classification(hf.Gaussian(dim=6), hf.Tokens([hf.Gaussian(mean=X[0])] * 2)), 8
    ),
    "denoising": hf.Denoising(X, signal=0.8, noise=0.6, mask=0.3, target="hidden"),
    "vectors": hf.Labelled(
        hf.Gaussian(dim=3), hf.MultiIndex(X[:2], lambda z: z * z[:, :1]), noise=0.5
    ),
    "repeated": hf.Repeated(TEACHER, times=2, batch_size=5),
    **{
        kind: hf.clone(X, Y, kind=kind, clip=True)
        for kind in ("isotropic", "gaussian", "marginal", "hermite")
    },
}


@pytest.mark.parametrize("name", TASKS)
def test_both_devices_draw_the_same_rows(name, dtype):
    cpu, gpu = (
        TASKS[name].sample(14, rng=0, start=3, dtype=dtype, device=device)
        for device in ("cpu", "cuda")
    )
    for expected, got in zip(cpu, gpu, strict=True):
        np.testing.assert_allclose(got.get(), expected, atol=1e-4 if dtype == np.float32 else 1e-11)


@pytest.mark.parametrize("engine", ["full", "overlap"])
@pytest.mark.parametrize(
    ("net", "task", "cause"),
    [
        (hf.MLP(3, [2, 2]), TEACHER, "MLP"),
        (hf.Autoencoder(3, 2), hf.Denoising(hf.Gaussian(dim=3), noise=1), "Autoencoder"),
        (hf.TwoLayerNet(3, 2, outputs=2), TASKS["vectors"], "vectors"),
    ],
)
def test_what_has_no_kernels_is_refused_before_any_work(net, task, cause, engine, launches):
    with pytest.raises(ValueError, match=cause):
        hf.train(net, task, steps=5, lr=0.01, engine=engine, device="cuda")
    assert not launches
    x, y = task.sample(3, rng=0, device="cuda")
    with pytest.raises(ValueError, match=r"vectors|MLP"):
        net.partial_fit(x, y, lr=0.01)
    with pytest.raises(ValueError, match=cause):
        net.to("cuda").gradient(x.get(), y.get())


def test_both_devices_draw_the_same_uniforms(xp, dtype):
    cpu, gpu = np.empty((5, 3), dtype), xp.empty((5, 3), dtype)
    for out in (cpu, gpu):
        hf.Key(1).fill_uniform(out, 2**40)
    np.testing.assert_array_equal(gpu.get(), cpu)


def test_measurements_of_a_network_on_the_gpu():
    callbacks = [
        hf.measure.ipr,
        hf.measure.snapshot,
        hf.measure.kurtosis(TEACHER, n=9),
        hf.measure.overlaps(TEACHER),
    ]
    options = {"steps": 5, "lr": 0.01, "at": [5], "tests": {}, "callback": callbacks, "rng": 0}
    cpu, gpu = (
        hf.train(hf.TwoLayerNet(3, 2, device=device, rng=0), TEACHER, **options)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu.overlap, cpu.overlap, atol=1e-5)
    for name, values in cpu.measured.items():
        np.testing.assert_allclose(gpu.measured[name], values, atol=1e-4)
