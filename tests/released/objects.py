"""A small object of every kind that can be saved, and a few numbers from every random stream."""

import numpy as np

import hermfast as hf
from hermfast.models.column_notes import ColumnNotes, note_columns

X = np.sin(np.arange(36.0) ** 2).reshape(12, 3)
Y = np.arange(12) % 2
F = np.cos(np.arange(6.0)).reshape(3, 2) / 2
FAR = 2**40 + 1  # a row whose counter has a high word


def task():
    return hf.Classification(hf.Gaussian(dim=3), hf.HermiteModel([0.4, 0.5, 0.3, 0.1], dim=3))


def trained(steps, **options):
    """Wide enough for look-ahead blocks."""
    net, tests = hf.TwoLayerNet(3, 9, rng=1), {"real": task(), "ge": task().gaussian_equivalent()}
    options |= {"tests": tests, "test_size": 20, "callback": hf.measure.ipr}
    return net, hf.train(
        net, task(), steps=steps, lr=0.1, at=[0, min(50, steps), steps], rng=2, **options
    )


def in_phases():
    net, first = trained(50)
    options = {"tests": {"real": task(), "ge": task().gaussian_equivalent()}, "test_size": 20}
    options |= {"at": [70], "callback": hf.measure.ipr, "after": first}
    return hf.train(net, task(), steps=20, lr=0.1, **options)


class Stretched(hf.Model):
    """A user's source, with an argument of each kind."""

    def __init__(self, inner, factors, ends=(-2, 2)):
        self.dim = inner.dim
        self.inner = inner
        self.factors = factors
        self.ends = ends

    def fill(self, x, key, start):
        self.inner.fill(x, key, start)
        x[:] = np.clip(x * self.factors, *self.ends)


def objects():
    """All that a release records. Version 0.1.0 has only ``our_objects``."""
    named = hf.HermiteModel([0, 1, 0.2], dim=2)
    note_columns(named, ColumnNotes(["mass", "load, wet"], standardized=True))
    registered = hf.register(Stretched)(hf.Gaussian(dim=3), F[:, 0], ends=(-0.5, 2))
    trees = hf.Dataset(X, np.where(Y, "oak", "pine"), classes=["pine", "oak"])
    later = {"registered": registered, "with column names": named, "with class names": trees}
    manifold = hf.HiddenManifold("tanh", F=F, b=0.2, W=X[:4])
    target = hf.MultiIndex.random(2, {"1,0": 1, "1,2": 0.5}, rng=9)
    teacher = hf.TwoLayerNet(3, 2, activation="erf", rng=9)
    later |= {
        "SGD": hf.SGD(0.9, nesterov=True, weight_decay=0.1, spherical=True),
        "Adam": hf.Adam((0.8, 0.9), 1e-6, 0.1, decoupled=True),
        "Schedule": hf.schedules.cosine(10, final=0.1, start=3, warmup=2),
        "with several outputs": hf.TwoLayerNet(3, 2, outputs=3, activation=[0, 1, 0.5], rng=9),
        "with phases": in_phases(),
        "Padded": hf.Padded(task(), 7, variance=[0.5, 2]),
        "OverlapNet": hf.OverlapNet(10**9, 2, leading=F[:2], rng=9),
        "HiddenManifold": manifold,
        "MultiIndex": target,
        "Bayes": hf.theory.bayes(task(), se=0.1, rng=9),
        "Labelled": hf.Labelled(manifold, target, noise=0.3, on="latents"),
        "with a teacher network": hf.Labelled(
            hf.HiddenManifold.random("sign", dim=3, latents=2, rng=9), teacher, sign=True
        ),
    }
    return our_objects() | later


def our_objects():
    """By the name of the class that a file records."""
    dense = hf.HermiteModel([0.1, 1, 0.2], F=F, W=X[:3], b=0.3, latent_mean=0.1, latent_cov=[1, 2])
    spiked, (net, result) = hf.SpikedCumulant(3, 15, rng=3), trained(50)
    strengths = {"mean_norm": 1, "cov_snr": 2, "cumulant_snr": 3, "correlated": True}
    return {
        "Key": hf.Key(2**63 + 5, 6, 7),
        "Gaussian": hf.Gaussian(mean=[1, 2, 3], cov=F @ F.T + np.eye(3)),
        "GaussianEquivalent": dense.gaussian_equivalent(),
        "HermiteModel": dense,
        "Expansion": hf.HermiteModel.from_activation("tanh", 3, standardize=True, F=F),
        "TanhGenerator": hf.TanhGenerator(F, [0.1, 0.2, 0.3]),
        "Rung": hf.HermiteModel.from_moments(skewness=0.5, kurtosis=3, dim=3).equivalent(3),
        "SpikedCumulant": spiked,
        "MixedCumulant": hf.MixedCumulant(4, **strengths, latent="laplace", rng=4),
        "PlantedEquivalent": spiked.gaussian_equivalent(),
        "NLGP": hf.NLGP((2, 3), 1, 3, power=1),
        "Marginals": hf.clone(X, Y, kind="marginal").models[0],
        "Mixture": hf.Mixture([spiked, dense], [3, 5], weights=[0.3, 0.7]),
        "Teacher": hf.Teacher(3, {"u": [0, 1], "v": [0, 0, 1]}, noise=0.5, rng=5),
        "Repeated": hf.Repeated(task(), times=2, batch_size=2),
        "MatrixTensor": hf.MatrixTensor(4, order=3, matrix_noise=0.4, tensor_noise=0.5, rng=6),
        "Classification": task(),
        "Dataset": hf.Dataset(X, Y),
        "TwoLayerNet": net,
        "Result": result,
    }


def numbers(item, dtype=np.float64):
    """What an object stands for, as one vector."""
    if isinstance(item, hf.Model | hf.Task):
        drawn = [item.sample(3, rng=7, start=start, dtype=dtype) for start in (0, FAR)]
        parts = drawn if isinstance(item, hf.Model) else [a for pair in drawn for a in pair]
    elif isinstance(item, hf.Key):
        item.fill_words(words := np.empty(5, np.uint32), FAR)
        parts = [words >> 16, words & 0xFFFF]
    elif isinstance(item, hf.SGD | hf.Adam):
        parts = [value for value in vars(item).values() if value is not None]
    elif isinstance(item, hf.schedules.Schedule):
        parts = [item(np.arange(12))]
    elif isinstance(item, hf.theory.Bayes):
        parts = [item.loss, item.loss_se, item.error, item.error_se]
    elif isinstance(item, hf.theory.BestLinear):
        parts = [item.loss, *item.along.values()]
    elif isinstance(item, hf.theory.Ridge):
        parts = [item.n, item.loss, item.train_loss]
    elif isinstance(item, hf.MatrixTensor):
        parts = [item.spike, hf.spherical_descent(item, steps=2, lr=0.1, rng=7).weights]
    elif isinstance(item, hf.MultiIndex):
        parts = [item.basis, item.predict(X[:3, : item.dim])]
    elif isinstance(item, hf.OverlapNet) and not item._head.is_two_layer():
        parts = [item._overlaps(np.zeros((0, 1)))[1], *item.parameters.values()]
    elif isinstance(item, hf.OverlapNet):
        parts = [item.Q, item.b, item.a]
    elif isinstance(item, hf.MLP | hf.Autoencoder):
        parts = [*item.parameters.values(), item.predict(X[:2])]
    elif isinstance(item, hf.IndexNet):
        parts = [*item.parameters.values(), item.outputs, list(item.formula.encode())]
    elif isinstance(item, hf.TwoLayerNet):
        parts = [item.W, item.b, item.a, item.predict(X[:2])]
    else:
        parts = [item.steps, *item.loss.values(), *item.gap("real", "ge"), item.measured["ipr"]]
    return np.concatenate([np.ravel(part) for part in parts]).astype(float)


def _trained_by_overlaps():
    form = {"activation": "scaled-erf", "rng": 8}
    nets = [hf.OverlapNet(40, 2, **form), hf.TwoLayerNet(40, 2, dtype=float, **form)]
    classes = hf.Classification(hf.Gaussian(dim=40), hf.SpikedCumulant(40, 15, rng=3))
    options = {"steps": 30, "lr": 0.1, "batch_size": 3, "test_size": 9, "at": [30], "rng": 8}
    result = hf.train(nets, classes, engine="overlap", **options)
    return np.concatenate([nets[0].Q, nets[1].W, result.loss["test"]], axis=None)


def learners_draws():
    """The streams that belong to no saved object."""
    model, common = hf.SpikedCumulant(5, 15, rng=3), {"contrast": "he4", "replicas": 2, "rng": 8}
    net = hf.TwoLayerNet(2, 2, parametrization="torch", rng=8)
    draws = {
        "torch weights": np.concatenate([net.W.ravel(), net.b, net.a, [net.c]]),
        "gan": hf.fit_gan(X, latents=2, width=4, epochs=2, batch_size=5, lr=0.01, rng=8).F,
        "surrogate": hf.fourier.surrogate(X[:3], rng=8),
    }
    for engine in ("full", "overlap"):
        sgd = hf.spherical_sgd(model, steps=300, lr=1e-3, at=[0, 300], engine=engine, **common)
        ica = hf.one_unit_ica(model, n=50, steps=2, fresh=True, engine=engine, **common)
        draws |= {f"sphere, {engine}": sgd.overlap, f"one unit, {engine}": ica.overlap}
    draws["network, overlap"] = _trained_by_overlaps()
    return {name: np.ravel(values).astype(float) for name, values in draws.items()}
