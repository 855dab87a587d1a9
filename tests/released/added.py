"""Kinds of file that came between releases: ``python -m tests.released.added``.

Each group is recorded once, when it is added, and its folder never changes.
"""

import json
from pathlib import Path

import numpy as np

import hermfast as hf
from tests.released.objects import X, numbers
from tests.released.runs import network_learner

ADDED = Path(__file__).with_name("added_files")
RULE = hf.Rule("m / (sqrt(v) + 1e-8)", v="0.9 * v + g**2", m="0.5 * m + g", weight_decay=0.1)
RESCALED = hf.SGD(clip=2, rescale="1 / sqrt(1 + total)")


def _formulas():
    manifold = hf.HiddenManifold("max(h, 0.1 * h)", dim=3)
    return {
        "Rule": RULE,
        "with a rescaling": RESCALED,
        "with a formula": hf.TwoLayerNet(3, 2, activation="max(h, 0.1 * h)", dtype=float, rng=9),
        "with formulas": hf.Labelled(manifold, hf.MultiIndex.random(3, "tanh(z1) * z2", rng=9)),
        "StudentT": hf.StudentT(3, 2.5),
        "Independent": hf.Independent({"name": "gamma", "a": [1, 2, 3], "scale": 0.5}, 3),
        "with a law of noise": hf.Teacher(3, [[0, 1]], noise="laplace", rng=9),
    }


def _floors():
    classes = hf.Classification(hf.Gaussian(mean=[1, 0, 2]), hf.SpikedCumulant(3, 15, rng=9))
    task = hf.Denoising(classes, signal=0.8, noise=0.6)
    return {
        "BestLinear": hf.theory.BestLinear(loss=1.5, loss_name="squared", along={"spike": 0.25}),
        "PooledGaussian": task.gaussian_equivalent().inputs,
    }


def _vectors():
    tokens = hf.Tokens([hf.Gaussian(mean=[1, 2]), hf.SpikedCumulant(2, 15, rng=9)])
    teacher = hf.TwoLayerNet(4, 2, outputs=3, dtype=float, rng=9)
    head = {"head": lambda h, a, c: np.tanh(h) @ a + c, "parameters": {"a": [1, -2], "c": 0.5}}
    form = {"activation": "relu", "skip": 0.2, "rng": 9}
    return {
        "Tokens": tokens,
        "Denoising": hf.Denoising(tokens, signal=0.8, noise=0.6, mask=0.3, target="hidden"),
        "Denoising of an array": hf.Denoising(X, noise=0.5, target="noise"),
        "with vectors as labels": hf.Dataset(X, X[:, :2]),
        "with vectors from a teacher": hf.Labelled(tokens, teacher, noise=0.3, vectors=True),
        "MLP": hf.MLP(3, [2, 3, 2], parametrization="torch", dtype=float, rng=9),
        "Autoencoder": hf.Autoencoder(3, 2, dtype=float, **form),
        "a tied Autoencoder": hf.Autoencoder(3, 2, tied=True, scale=0.5, dtype=float, **form),
        "IndexNet": hf.IndexNet(3, 2, **head, tokens=2, rng=9),
        "OverlapNet of an IndexNet": hf.OverlapNet.of(hf.IndexNet, 10**9, 2, **head, rng=9),
        "OverlapNet of an MLP": hf.OverlapNet.of(hf.MLP, 10**9, [2, 3], rng=9),
        "OverlapNet of an Autoencoder": hf.OverlapNet.of(hf.Autoencoder, 10**9, 2, **form),
    }


def _fixed():
    return {"FixedSet": hf.FixedSet(hf.Teacher(3, [[0, 1]], noise=0.5, rng=9), 3)}


def _ridge():
    return {"Ridge": hf.theory.Ridge(n=np.array([2, 9]), loss=X[0, :2], train_loss=X[1, :2])}


def _joint():
    moments = {"cov": [[2, 0.5], [0.5, 1]], "mean": [1, 0], "latent_cov": 4, "latent_mean": -1}
    inputs = hf.JointGaussian(cross_cov=[[1.2], [-0.4]], **moments)
    task = hf.Labelled(inputs, hf.MultiIndex([1], "linear"), on="latents")
    return {"JointGaussian": inputs, "with a teacher of its latents": task}


def _denoiser_learner(engine):
    def run(n, **kept):
        net = hf.Autoencoder(40, 2, activation="relu", dtype=float, rng=8)
        task = hf.Denoising(hf.SpikedCumulant(40, 15, rng=8), signal=0.8, noise=0.6)
        hf.train(net, task, steps=50 * n, lr=0.003, engine=engine, test_size=9, rng=8, **kept)
        return net.W @ net.V.T

    return run


# group → its objects; and its learners, as in ``runs.LEARNERS``
OBJECTS = {
    "formulas": _formulas,
    "floors": _floors,
    "vectors": _vectors,
    "fixed": _fixed,
    "ridge": _ridge,
    "joint": _joint,
}
LEARNERS = {
    "fixed": {},
    "ridge": {},
    "joint": {},
    "floors": {},
    "formulas": {
        "rule": network_learner(optimizer=RULE),
        "rescaled": network_learner(optimizer=RESCALED),
    },
    "vectors": {f"denoiser-{engine}": _denoiser_learner(engine) for engine in ("full", "overlap")},
}


def known(item):
    """Its numbers. An optimiser has none, and is compared with one that is made anew."""
    return [] if isinstance(item, hf.SGD | hf.Rule) else numbers(item).tolist()


def record(group):
    folder = ADDED / group
    folder.mkdir(parents=True)
    made = OBJECTS[group]()
    hf.save(folder / "objects.npz", made)
    lines = (f"{json.dumps(name)}: {json.dumps(known(item))}" for name, item in made.items())
    (folder / "known.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name, learner in LEARNERS[group].items():
        learner(1, checkpoint=folder / f"checkpoint-{name}.npz")


if __name__ == "__main__":
    for group in OBJECTS:
        if not (ADDED / group).exists():
            record(group)
