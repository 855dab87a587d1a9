"""Small runs that leave checkpoints and folders, each of which a later call can extend."""

import tomllib

import numpy as np

import hermfast as hf
from hermfast.cli import main
from tests.released.objects import X, numbers, trained

EXPERIMENT = {
    "steps": 100,
    "lr": 0.1,
    "network": {"width": 4},
    "measure": {"test_size": 10, "points": 2},
    "data": {"dim": 3, "skewness": 0.5, "kurtosis": 1.0},
}
_SPIKED = hf.SpikedCumulant(5, 15, rng=3)


def _sphere(engine):
    options = {"contrast": "he4", "lr": 1e-3, "engine": engine, "rng": 8}
    return lambda n, **kept: hf.spherical_sgd(_SPIKED, steps=50 * n, **options, **kept).overlap[
        :, -1
    ]


def _descent(n, **kept):
    model = hf.MatrixTensor(4, matrix_noise=0.4, tensor_noise=0.5, rng=6)
    return hf.spherical_descent(model, steps=n, lr=0.1, rng=8, **kept).weights


def network_learner(**options):
    def run(n, **kept):
        net = hf.TwoLayerNet(12, 3, activation="scaled-erf", dtype=float, rng=8)
        task = hf.Teacher(12, [[0, 1]], rng=8)
        options.update(lr=0.01, test_size=9, rng=8, schedule=hf.schedules.power(scale=99))
        hf.train(net, task, steps=50 * n, **options, **kept)
        return net.W @ net.W.T

    return run


SINCE_0_2 = {
    "adam": network_learner(optimizer=hf.Adam()),
    "spherical": network_learner(optimizer=hf.SGD(0.5, spherical=True)),
    "overlap": network_learner(optimizer=hf.SGD(0.5), engine="overlap"),
    "ode": network_learner(engine="ode"),
}
# name → f(length, checkpoint=), which gives the run's final state
LEARNERS = {
    "train": lambda n, **kept: numbers(trained(50 * n, **kept)[0]),
    "sphere-full": _sphere("full"),
    "sphere-overlap": _sphere("overlap"),
    "one-unit": lambda n, **kept: hf.one_unit_ica(_SPIKED, n=99, steps=n, rng=8, **kept).weights,
    "descent": _descent,
    "gan": lambda n, **kept: hf.fit_gan(X, latents=2, width=4, epochs=n, rng=8, **kept).F,
    **SINCE_0_2,
}


def run(preset, folder, steps):
    """A kind that saves a Result and networks, or one that saves a dict."""
    small = {
        "cumulant-ladder": [
            "data.dim=3",
            "network.width=4",
            "measure.test_size=10",
            "measure.points=2",
        ],
        "correlated-latents": ["dim=8", "points=2"],
    }[preset]
    changes = [
        word for change in (*small, "replicas=1", f"steps={steps}") for word in ("--set", change)
    ]
    assert main(["run", preset, "--out", str(folder), *changes]) == 0
    result = hf.load(folder / "result.npz")
    if isinstance(result, hf.Result):
        return result.steps, result.loss["non-gaussian"][:, -1]
    table = result["table"]
    return np.unique(table["step"]), table["overlap.v"][table["step"] == steps]


CUSTOM = """
kind = "custom"
let = { d = 3 }
task = { type = "Teacher", dim = "= d", links = [[0, 1]] }
network = { width = 4 }
learner = { type = "train", steps = 1, lr = "= 0.03 / d", test_size = 10 }
variants = { plain = {}, quiet = { init.a = 0 } }
"""


def custom_run(folder, steps):
    file = folder.with_suffix(".toml")
    file.write_text(CUSTOM)
    assert main(["run", str(file), "--out", str(folder), "--set", f"learner.steps={steps}"]) == 0
    return hf.load(folder / "result.npz")


PHASED = """
kind = "custom"
task = { type = "Teacher", dim = 3, links = [[0, 1]] }
network = { width = 4, activation = "scaled-erf", dtype = "float64" }
learner = { type = "train", steps = 20, lr = 0.01, test_size = 10, optimizer.type = "Adam" }
phases = [
    { learner = { steps = 9, schedule = { type = "warmup", steps = 30 } }, init.a.fresh = true },
    { readout = { samples = 30, ridge = 0.1 } },
]
"""


def phased_run(folder):
    file = folder.with_suffix(".toml")
    file.write_text(PHASED)
    assert main(["run", str(file), "--out", str(folder)]) == 0
    return hf.load(folder / "result.npz")


def custom_sweep(folder, dims):
    options = {"overrides": {"learner.steps": 50}, "workers": 1}
    return hf.sweep(tomllib.loads(CUSTOM), {"let.d": dims}, out=folder, **options)


def sweep(folder, rates):
    return hf.sweep(EXPERIMENT, {"lr": rates}, out=folder, workers=1)


def _numbers_or_result(rng, steps):
    result = hf.spherical_sgd(_SPIKED, contrast="he4", steps=steps, lr=1e-3, at=[steps], rng=rng)
    return result if steps % 2 else {"size": abs(result.overlap[0, -1]), "w": result.weights[0]}


def function_sweep(folder, steps, **options):
    """Odd steps give a Result, and even ones a number and an array."""
    return hf.sweep(_numbers_or_result, {"steps": steps}, out=folder, seed=4, workers=1, **options)


def kept_sweep(folder, steps, rates=(0.1, 0.2)):
    experiment = EXPERIMENT | {"steps": steps}
    return hf.sweep(experiment, {"lr": rates}, out=folder, workers=1, keep_checkpoints=True)
