"""A committee of four units that learns from one of two, in float64, on the three engines."""

import tracemalloc

import numpy as np
import pytest

import hermfast as hf

REPLICAS = 16
FORM = {"activation": "scaled-erf", "parametrization": "committee"}
TEACHER = hf.Labelled(hf.Gaussian(dim=2), hf.MultiIndex(np.eye(2), "scaled-erf"))


def run(engine, dim, steps, replicas=REPLICAS, **options):
    if engine == "full":
        nets = [hf.TwoLayerNet(dim, 4, dtype=float, rng=r, **FORM) for r in range(replicas)]
    else:
        nets = [hf.OverlapNet(dim, 4, rng=r, **FORM) for r in range(replicas)]
    options |= {"lr": {"W": 0.2 / dim}, "engine": engine, "threads": 1, "progress": False}
    return hf.train(nets, hf.Padded(TEACHER, dim), steps=steps, rng=0, **options)


@pytest.mark.parametrize(
    ("engine", "dim", "steps"),
    [("full", 10**4, 2**10), ("overlap", 10**4, 2**17), ("overlap", 10**9, 2**17)],
)
def test_a_step(record, engine, dim, steps):
    def train():
        run(engine, dim, steps, tests={}, at=[])

    record(f"committee-{engine}-{dim}", train, REPLICAS * steps, 2)


def test_memory(note):
    def peak(dim):
        tracemalloc.start()
        run("overlap", dim, 2**16, at=[2**16])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size / 1e6

    run("overlap", 100, 1)  # so that no import or compilation counts
    small, large = peak(10**4), peak(10**9)
    note(f"The committee's overlap engine allocates {small:.1f} MB at d = 10⁴, {large:.1f} at 10⁹.")


def test_the_ode(record):
    def solve():
        loss = run("ode", 10**4, 10**7, replicas=1).loss["test"][0]
        assert loss[-1] < 1e-3  # the plateau is at 0.048

    record("committee-ode", solve, 1, 2)


@pytest.mark.parametrize(("activation", "width", "lr"), [("linear", 1, 0.1), ("erf", 2, 0.001)])
def test_the_ode_on_a_long_spectrum(record, activation, width, lr):
    dim = 10**6
    inputs = hf.Gaussian(cov=hf.power_law(dim, 1.5))
    task = hf.Labelled(inputs, hf.MultiIndex(hf.power_law(dim, 0.25), activation))

    def solve():
        net = hf.TwoLayerNet(dim, width, rng=0, **FORM | {"activation": activation})
        result = hf.train(net, task, steps=10**9, lr={"W": lr}, engine="ode", progress=False)
        assert result.loss["test"][0, -1] < 1e-3

    record(f"spectrum-ode-{activation}", solve, 1, 2)
