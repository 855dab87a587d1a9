"""Sweeps on each engine, of which version 0.2.0 got some wrong.

They were recorded in ``corrected_files`` by running this module beside that release's code.
"""

from pathlib import Path

import numpy as np

import hermfast as hf

FILES = Path(__file__).with_name("corrected_files") / "engines"


def _task(link):
    teacher = {"type": "MultiIndex.random", "link": link}
    return {"type": "Labelled", "inputs": {"type": "Gaussian", "dim": 12}, "teacher": teacher}


def _experiment(engine, link, lr=0.01, **tables):
    learner = {"type": "train", "engine": engine, "steps": 9, "at": [9], "lr": lr, "test_size": 9}
    network = {"width": 1, "activation": "erf"}
    return {"kind": "custom", "task": _task(link), "network": network, "learner": learner} | tables


_TWICE = {"type": "Repeated", "task": {"type": "task"}, "times": 2}

EXPERIMENTS = {
    "points": _experiment("ode", "tanh"),
    "closed-forms": _experiment("ode", "erf"),
    "new-task": _experiment("overlap", "erf", phases=[{"task": {"teacher": {"rng": 5}}}]),
    "new-rate": _experiment("overlap", "erf", phases=[{"learner": {"lr": 0.02}}]),
    "small-steps": _experiment("full", "erf", 1e-8, phases=[{"learner": {"lr": 0.02}}]),
    "small-in-float64": _experiment("overlap", "erf", 1e-8),
    "repeats": _experiment("full", "erf", train_on=_TWICE, phases=[{"learner": {"batch_size": 2}}]),
    "single-repeats": _experiment("full", "erf", train_on=_TWICE),
}


def sweep(name, folder, seeds):
    return hf.sweep(EXPERIMENTS[name], {"seed": seeds}, out=folder / name, workers=1)


def taught(steps, **kept):
    """Its task holds a network, which is then part of what a checkpoint compares."""
    inputs = hf.Gaussian(dim=5)
    teacher = hf.TwoLayerNet(5, 2, dtype=float, rng=1).partial_fit(np.eye(5), np.ones(5), lr=0.1)
    net = hf.TwoLayerNet(5, 3, dtype=float, rng=0)
    options = {"lr": 0.1, "at": [steps], "test_size": 9, "rng": 0}
    return hf.train(net, hf.Labelled(inputs, teacher), steps=steps, **options, **kept)


if __name__ == "__main__":
    assert hf.__version__ == "0.2.0"
    for name in EXPERIMENTS:
        assert sweep(name, FILES, [0]).complete
    taught(40, checkpoint=FILES / "taught.npz")
