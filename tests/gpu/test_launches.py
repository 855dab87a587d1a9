"""One small case for every kernel at its real block size. compute-sanitizer runs this file."""

from functools import partial

import numpy as np

import hermfast as hf
from tests.reference.network import Network


def test_every_kernel_runs_through_the_public_api(runtime, launches, monkeypatch, request):
    from scripts.gpu_compile import kernels  # imports numba-cuda

    if runtime.SIMULATED:
        monkeypatch.setattr(runtime.simulated, "MAX_THREADS", runtime.THREADS)
    else:  # inside CuPy's pooled blocks, memcheck would not see an array's bounds
        request.addfinalizer(
            partial(runtime.xp.cuda.set_allocator, runtime.xp.cuda.get_allocator())
        )
        runtime.xp.cuda.set_allocator(None)
    model = hf.HermiteModel([0, 1, 0.2], F=np.arange(6).reshape(3, 2) / 5)
    task = hf.Classification(hf.Gaussian(dim=3), model)
    data = hf.Dataset(*task.sample(9, rng=0, device="cuda"))
    net = hf.TwoLayerNet(3, 67, device="cuda", rng=0)  # two warps
    on_host = hf.Dataset(*task.sample(9, rng=0))
    reference = Network(net).fit(*on_host.sample(35, rng=1, dtype=float), 0.1)
    result = hf.train(net, data, steps=35, lr=0.1, at=[35], rng=1)
    reference.assert_matches(net, 1e-5)
    np.testing.assert_allclose(
        result.loss["train"], reference.loss(on_host.x, on_host.y), rtol=1e-5
    )
    values = hf.hermite.evaluate(data.y, [1, 2, 3]).get()
    np.testing.assert_array_equal(values, hf.hermite.vander(data.y, 2).get() @ [1, 2, 3])
    spiked, rule = (
        hf.SpikedCumulant(130, 15, rng=0),
        {"contrast": "he4", "steps": 2, "at": [2], "rng": 0},
    )
    for run in (
        partial(hf.spherical_sgd, lr=1e-3, stop_at=0.9),
        partial(hf.spherical_sgd, lr=1e-3, engine="overlap"),
        partial(hf.one_unit_ica, n=3),
    ):
        cpu, gpu = (run(spiked, device=device, **rule).overlap for device in ("cpu", "cuda"))
        np.testing.assert_allclose(gpu, cpu, atol=1e-4)
    edges = hf.NLGP(5, xi=1, gain=3)
    np.testing.assert_allclose(
        edges.sample(2, rng=0, device="cuda").get(), edges.sample(2, rng=0), atol=1e-5
    )
    layer = hf.HiddenManifold("tanh", dim=4)
    np.testing.assert_allclose(
        layer.sample(2, rng=0, device="cuda").get(), layer.sample(2, rng=0), atol=1e-5
    )
    if runtime.SIMULATED:  # whole warps would take minutes
        monkeypatch.setattr(runtime.simulated, "MAX_THREADS", 3)
    check_training_in_other_ways(monkeypatch)
    assert set(launches) == set(kernels())


def check_training_in_other_ways(monkeypatch):
    task = hf.Mixture([hf.Gaussian(mean=np.eye(40)[k]) for k in range(2)], [0, 1])
    options = {"lr": 0.1, "batch_size": 2, "optimizer": hf.SGD(0.5, spherical=True)}

    def train(width, steps, engine="full", **settings):
        net = hf.TwoLayerNet(40, width, outputs=2, device="cuda", rng=0)
        reference = Network(net).fit(*task.sample(2 * steps, rng=0, dtype=float), **settings)
        hf.train(net, task, steps=steps, tests={}, at=[], rng=0, engine=engine, **settings)
        return reference, net

    reference, net = train(3, 2, **options)
    reference.assert_matches(net, 1e-5)
    reference, net = train(2, 5, "overlap", **options)
    lengths = (np.linalg.norm(W, axis=1) for W in (net.W.get(), reference.weights["W"]))
    np.testing.assert_allclose(*lengths, rtol=1e-5)
    monkeypatch.setattr("hermfast_kernels.cuda.wide._RUN_BLOCKS", 1)  # so that graphs replay
    for settings in (
        options,
        options | {"optimizer": None},
        options | {"optimizer": hf.SGD(clip=0.1)},
    ):
        reference, net = train(35, 2, **settings)
        reference.assert_matches(net, 1e-5)
