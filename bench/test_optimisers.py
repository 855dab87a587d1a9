"""The other losses, outputs and optimisers, against plain SGD and against JAX."""

import numpy as np
import pytest

import hermfast as hf
from bench.peers import jax_optimisers, jax_sgd
from bench.workload import LR, WIDTH, task

SMALL_LR = 0.003
OPTION_LR = LR / 4  # the correlation loss has no floor, and at LR its weights overflow
OPTIMISERS = {"momentum": hf.SGD(jax_optimisers.MOMENTUM), "adam": hf.Adam()}
OPTIMISERS["sign"] = hf.Rule("sign(g)")
OPTIMISERS["adam rule"] = hf.Rule(
    "m / (1 - 0.9 ** (t + 1)) / (sqrt(v / (1 - 0.999 ** (t + 1))) + 1e-8)",
    m="0.9 * m + 0.1 * g",
    v="0.999 * v + 0.001 * g ** 2",
)
SHAPES = [("momentum", 1, 8000), ("adam", 1, 4000), ("adam", 32, 1000), ("sign", 1, 4000)]
OPTIONS = {
    "plain": {},
    "logistic": {"loss": "logistic"},
    "hinge": {"loss": "hinge"},
    "correlation": {"loss": "correlation"},
    "decay": {"optimizer": hf.SGD(weight_decay=1e-4)},
    "clip": {"optimizer": hf.SGD(clip=0.01)},  # low enough that nearly every step is clipped
    "schedule": {"schedule": hf.schedules.cosine(64_000, final=0.5)},
}


def ours(net, data, steps, **options):
    options |= {"tests": {}, "at": [], "rng": 0, "threads": 1, "progress": False}

    def run():
        assert not hf.train(net.copy(), data, steps=steps, **options).diverged.any()

    return run


@pytest.mark.parametrize("name", OPTIONS)
def test_option(record, name):
    run = ours(hf.TwoLayerNet(128, WIDTH, rng=0), task(128), 64_000, lr=OPTION_LR, **OPTIONS[name])
    record(f"option-{name}", run, 64_000)


@pytest.mark.parametrize(
    ("outputs", "loss"), [(None, "squared"), (10, "squared"), (10, "cross-entropy")]
)
def test_outputs(record, outputs, loss):
    x = task(784).sample(2000, rng=0)[0]
    data = hf.Dataset(x, np.arange(len(x)) % 10)
    net = hf.TwoLayerNet(784, WIDTH, outputs=outputs, rng=0)
    record(f"outputs-{outputs or 1}-{loss}", ours(net, data, 12_000, lr=LR, loss=loss), 12_000)


@pytest.mark.parametrize(("name", "batch", "steps"), [*SHAPES, ("adam rule", 1, 4000)])
def test_optimiser(record, name, batch, steps):
    options = {"lr": SMALL_LR, "batch_size": batch, "optimizer": OPTIMISERS[name]}
    run = ours(hf.TwoLayerNet(128, WIDTH, rng=0), task(128), 3 * steps, **options)
    record(f"hermfast-{name}-{batch}", run, 3 * steps * batch)


@pytest.mark.parametrize("unroll", [1, 4])
@pytest.mark.parametrize(("name", "batch", "steps"), SHAPES)
def test_jax(record, name, batch, steps, unroll):
    net = hf.TwoLayerNet(128, WIDTH, rng=0)
    run = jax_optimisers.runner(name, net, steps // 2, batch, SMALL_LR, unroll)
    record(f"jax-{name}-{batch}", run, steps // 2 * batch)


@pytest.mark.parametrize(("name", "batch"), [shape[:2] for shape in SHAPES])
def test_the_peer_does_the_same_work(name, batch):
    net = hf.TwoLayerNet(16, 64, rng=0)
    x, y = task(16).sample(40 * batch, rng=0)
    batches = x.reshape(40, batch, 16), y.reshape(40, batch)
    weights = jax_optimisers.fit(name, jax_sgd.from_net(net), *batches, SMALL_LR)
    options = {"lr": SMALL_LR, "batch_size": batch, "optimizer": OPTIMISERS[name]}
    hf.train(net, task(16), steps=40, rng=0, **options)
    for theirs, expected in zip(weights, (net.W.T, net.b, net.a), strict=True):
        np.testing.assert_allclose(theirs, expected, atol=2e-5)
