"""Runs whose numbers or records changed after 0.1.0. ``corrected_files`` holds its own.

They were recorded by running this module beside that release's code.
"""

from pathlib import Path

import numpy as np

import hermfast as hf
from tests.released.objects import X, task

FILES = Path(__file__).with_name("corrected_files")
SMALL_STEPS = {
    "steps": 2,
    "lr": {"W": 0.1, "a": 1e-5},
    "batch_size": 64,
    "network": {"width": 4},
    "measure": {"test_size": 10, "points": 2},
    "data": {"dim": 3, "coef": [0.4, 0.5]},
}


def train(source, steps, **options):
    options = {"lr": 0.01, "test_size": 12, "at": [steps], "rng": 2} | options
    return hf.train(hf.TwoLayerNet(3, 4, rng=1), source, steps=steps, **options)


def four_classes(steps, **options):
    return train(hf.Dataset(X, 1 + np.arange(12) % 4), steps, **options)


def small_steps(steps, **options):
    return train(task(), steps, lr=SMALL_STEPS["lr"], batch_size=64, **options)


def sweep(out, seeds):
    return hf.sweep(SMALL_STEPS, {"seed": seeds}, out=out, workers=1)


def two_rates():
    nets = [hf.TwoLayerNet(3, 4, rng=seed) for seed in range(2)]
    return hf.train(nets, task(), steps=9, lr=[0.1, 0.2], test_size=12, at=[9], rng=2)


if __name__ == "__main__":
    assert hf.__version__ == "0.1.0"
    FILES.mkdir()
    four_classes(5, checkpoint=FILES / "four-classes.npz")
    small_steps(2, checkpoint=FILES / "small-steps.npz")
    hf.save(FILES / "two-rates.npz", two_rates())
    sweep(FILES / "sweep", [0])
