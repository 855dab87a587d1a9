"""Denoisers, deeper networks and attention, against JAX."""

import numpy as np
import pytest

import hermfast as hf
from bench.peers import jax_heads
from bench.ratios import HEADS
from bench.test_optimisers import ours

SAMPLES = 51_200
JAX_SAMPLES = 5120  # with more, its bulk of samples leaves the cache and it is slower
LR = 1e-4


def denoiser(dim, width):
    task = hf.Denoising(hf.Gaussian(dim=dim), signal=jax_heads.SIGNAL, noise=jax_heads.NOISE)
    return hf.Autoencoder(dim, width, activation="relu", rng=0), task


def mlp(dim, width):
    return hf.MLP(dim, [width, width], parametrization="torch", rng=0), hf.Teacher(dim, [[0, 0, 1]])


def attention(dim, width):
    student, teacher = (hf.IndexNet(dim, width, "attention", tokens=2, rng=r) for r in (0, 1))
    return student, hf.Labelled(hf.Tokens([hf.Gaussian(dim=dim)] * 2), teacher)


WORK = {"denoiser": denoiser, "mlp": mlp, "attention": attention}


def rates(net):
    return {name: LR / net.dim if name == "skip" else LR for name in net.parameters}


@pytest.mark.parametrize("batch", [1, 256])
@pytest.mark.parametrize(("kind", "dim", "width"), HEADS)
def test_hermfast(record, kind, dim, width, batch):
    net, task = WORK[kind](dim, width)
    run = ours(net, task, SAMPLES // batch, lr=rates(net), batch_size=batch)
    record(f"{kind}-{width}-{batch}", run, SAMPLES)


@pytest.mark.parametrize("unroll", [1, 8])
@pytest.mark.parametrize("batch", [1, 256])
@pytest.mark.parametrize(("kind", "dim", "width"), HEADS)
def test_jax(record, kind, dim, width, batch, unroll):
    net, _ = WORK[kind](dim, width)
    steps = JAX_SAMPLES // batch
    run = jax_heads.runner(jax_heads.MODELS[kind], net, rates(net), steps, batch, unroll)
    record(f"jax-{kind}-{width}-{batch}-{unroll}", run, JAX_SAMPLES)


@pytest.mark.parametrize("kind", WORK)
def test_both_do_the_same_work(kind):
    net, task = WORK[kind](16, 1 if kind == "attention" else 8)
    x, y = task.sample(500, rng=0)
    rows = (x.reshape(-1, 2, 16), y.reshape(-1, 2, 2)) if kind == "attention" else (x, y)
    start = jax_heads.from_net(net)
    theirs = jax_heads.fit(jax_heads.MODELS[kind], start, rates(net), *rows, 1)
    for name, values in jax_heads.from_net(net.partial_fit(x, y, lr=rates(net))).items():
        np.testing.assert_allclose(values - start[name], theirs[name] - start[name], 0.02, 2e-6)
