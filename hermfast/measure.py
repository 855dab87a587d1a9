"""Measurements of a network, to pass to a learner as callbacks.

The unit vector of a learner on the sphere counts as a layer of width 1.

>>> import hermfast as hf
>>> task = hf.Classification(hf.NLGP(16, 2, 3), hf.NLGP(16, 1, 3, power=1))
>>> callbacks = [ipr, snapshot, kurtosis(task), overlaps(np.eye(16)[:3])]
>>> result = hf.train(hf.TwoLayerNet(16, 4), task, steps=9, lr=0.1, at=[0, 9], callback=callbacks)
>>> {name: values.shape[2:] for name, values in result.measured.items()}  # after (replica, time)
... # doctest: +NORMALIZE_WHITESPACE
{'ipr': (4,), 'mean_ipr': (), 'W': (4, 16), 'b': (4,), 'a': (4,), 'kurtosis': (4,),
 'mean_kurtosis': (), 'overlaps': (4, 3)}
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import partial
from itertools import combinations_with_replacement
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import agreed_size, flag, integer, one_of
from hermfast._core.gpu import to_host
from hermfast._core.limits import check_memory
from hermfast._core.samples import host_samples, is_source
from hermfast.cumulants.estimation import excess_kurtosis
from hermfast.formulas.losses import NamedLoss
from hermfast.key import Key, Rng, Role, with_role
from hermfast.learners.engines.denoiser_rows import DenoiserRows
from hermfast.learners.loop.recording import Callback, reads_weights
from hermfast.models.base import Model, Source, Task, label_shape
from hermfast.models.moments.directional import class_cumulants
from hermfast.models.narrowing import check_narrowing
from hermfast.models.queries import (
    checked_task,
    directions_of,
    population_of,
    refuse_vectors,
    tokens_of,
)
from hermfast.models.reductions.order import FieldCovariances, order_rows
from hermfast.models.reductions.pooled import pool_of
from hermfast.models.sampling import fill_in_place
from hermfast.models.tasks.denoising import Denoising
from hermfast.models.tasks.repeated import unrepeated
from hermfast.nets.network import Network, unit_cosines
from hermfast.nets.two_layer import TwoLayerNet
from hermfast.nets.weights import split_rows
from hermfast.theory import denoisers, edgeworth
from hermfast_kernels.cpu import matmul
from hermfast_kernels.types import Array

__all__ = [
    "cumulant_use",
    "excess_loss",
    "ipr",
    "kurtosis",
    "loss_along",
    "order_parameters",
    "overlaps",
    "snapshot",
]


@reads_weights
def ipr(net: Network | Array, step: int = 0, row: int = 0, /) -> dict[str, Any]:
    """Each unit's inverse participation ratio Σ w⁴ / (Σ w²)²: "ipr", (width,), and "mean_ipr".

    It is 1/n for weights spread evenly over n inputs, and about 3/dim for random ones.

    >>> ipr(np.array([0.5, 0.5, 0.5, 0.5, 0]))["ipr"]
    array([0.25])
    """
    squares = _first_layer("ipr", net).astype(float) ** 2
    with np.errstate(all="ignore"):  # NaN for a unit with no weights
        ratios = ((squares / squares.sum(axis=1, keepdims=True)) ** 2).sum(axis=1)
    return {"ipr": ratios, "mean_ipr": ratios.mean()}


@reads_weights
def snapshot(net: Network | Array, step: int = 0, row: int = 0, /) -> dict[str, Any]:
    """Copies of "W", (width, dim), and of a network's other parameters, such as "b" and "a"."""
    W = _first_layer("snapshot", net).copy()
    return {"W": W} | (_head_parameters(net) if isinstance(net, Network) else {})


def overlaps(directions: Source | Mapping[str, ArrayLike] | ArrayLike) -> Callback:
    """A callback for "overlaps", (width, direction): the cosine of every unit with each direction.

    ``directions`` is a source that has them, a mapping to vectors (dim,), or a matrix of rows.

    >>> overlaps(np.eye(2))(np.array([0.6, 0.8]))["overlaps"]
    array([[0.6, 0.8]])
    """
    given = directions.directions if isinstance(directions, Source) else directions
    if isinstance(given, Mapping) and not given:
        raise ValueError(
            f"directions must hold at least one direction, but {directions!r} has none"
        )

    @reads_weights
    def measure(net: Network | Array, step: int = 0, row: int = 0, /) -> dict[str, Any]:
        W = _first_layer("overlaps", net)
        vectors = directions_of(SimpleNamespace(dim=W.shape[1]), given)
        return {"overlaps": unit_cosines(W.astype(float), np.array(list(vectors.values())))}

    return measure


def order_parameters(task: Task, *, fields: bool = False) -> Callback:
    """A callback for "R" = W Uᵀ, (width, rank), "Q" = W Wᵀ, "a" and "b", on every engine.

    Another network gives its own parameters in place of a and b. An autoencoder's V and c come as
    overlaps: "R_V" = V Uᵀ, "Q_WV" = W Vᵀ, "Q_VV", "R_c", "Q_Wc", "Q_Vc" and "Q_cc".

    The rows of U are the teacher's, as they are; for a teacher of latents, the covariances of its
    fields ν with x. For a task without one they are its planted ``directions``, or else the means
    of its classes. For the overlap engine and the ODE, ``task`` must be the task or a test.

    With ``fields``, they are the covariances that decide the loss on Gaussian inputs:
    R = Cov(W x, ν) and Q = Cov(W x). For classes R stays, and Q is (class, width, width).

    >>> import hermfast as hf
    >>> task = hf.Teacher(1000, [[0, 1], [0, 0, 1]], rng=0)
    >>> net = hf.TwoLayerNet(1000, 3, activation="scaled-erf", rng=0)
    >>> options = {"steps": 500, "lr": 0.001, "at": [0, 500], "engine": "overlap"}
    >>> result = hf.train(net, task, callback=order_parameters(task), **options)
    >>> {name: values.shape for name, values in result.measured.items()}
    {'R': (1, 2, 3, 2), 'Q': (1, 2, 3, 3), 'a': (1, 2, 3), 'b': (1, 2, 3)}
    """
    rows = order_rows(checked_task("task", task))
    covariances = FieldCovariances(task) if flag("fields", fields) else None

    def measure(net: Network, step: int = 0, row: int = 0, /) -> dict[str, Any]:
        _refuse_module("order_parameters", net)
        if not isinstance(net, Network):
            raise TypeError(
                f"order_parameters needs a network, got {type(net).__name__}; for a learner on "
                "the sphere, read Result.overlap"
            )
        lengths = {"order_parameters' task": task.dim // tokens_of(task), "the network": net.dim}
        agreed_size("the dimension", lengths)
        head = _head_parameters(net).items()
        others = sorted((name, own) for name, own in head if name not in net._along_inputs())
        if covariances:
            return dict(zip("RQ", covariances.of(net), strict=True)) | dict(others)
        return _overlaps_by_name(net, *net._overlaps(rows)) | dict(others)

    return measure


def _overlaps_by_name(net: Network, R: Array, Q: Array) -> dict[str, Array]:
    """From those of all the network's rows along the inputs."""
    named = {f"R_{name}": block for name, block in split_rows(net, R).items()}
    places = split_rows(net, np.arange(len(Q))[:, None])
    for left, right in combinations_with_replacement(places, 2):
        rows = Q[places[left][..., 0]]
        named[f"Q_{left}{right}"] = rows[..., places[right][..., 0]]
    return {"R": named.pop("R_W"), "Q": named.pop("Q_WW")} | named


def _head_parameters(net: Network) -> dict[str, Array]:
    names = (name for name in net.parameters if name not in ("W", *net._head.unmeasured))
    return {name: np.array(to_host(net.parameters[name])) for name in names}


def kurtosis(source: Model | Task | ArrayLike, *, n: int = 10_000, rng: Rng = 0) -> Callback:
    """A callback for "kurtosis", (width,), and "mean_kurtosis": the excess kurtosis of each w·x.

    ``source`` is an array (rows, dim), or a model or task, of which ``n`` test rows are drawn once.
    """
    rows = _test_rows(population_of(source), n, rng) if is_source(source) else source
    x = np.array(host_samples(rows), order="C")

    @reads_weights
    def measure(net: Network | Array, step: int = 0, row: int = 0, /) -> dict[str, Any]:
        W = _first_layer("kurtosis", net)
        agreed_size("the dimension", {"the kurtosis's data": x.shape[1], "the network": W.shape[1]})
        hidden = np.empty((len(x), len(W)), x.dtype)
        matmul.linear_map(hidden, x, matmul.pack(W, x.dtype))
        excess = excess_kurtosis(hidden) if np.isfinite(hidden).all() else np.full(len(W), np.nan)
        return {"kurtosis": excess, "mean_kurtosis": excess.mean()}

    return measure


def cumulant_use(task: Task, *, n: int = 10_000, rng: Rng = 0) -> Callback:
    """A callback for "cumulant_use", (4,), and for the "margin" E[y f] that it helps to explain.

    The four numbers are what the classes' mean, variance, skewness and kurtosis add to the margin.
    With κ₁…κ₄ the cumulants of w·x in a class, v = |w|², and G(m, s) = E σ(m + √s z), a unit's are

        G(b + κ₁, v) − G(b, v)              G(b + κ₁, κ₂) − G(b + κ₁, v)
        κ₃/6 · ∂³G/∂m³ (b + κ₁, κ₂)          κ₄/24 · ∂⁴G/∂m⁴ (b + κ₁, κ₂)

    and the network's are scale · Σ a E[y · term]. With several outputs, y f stands for the output
    of the true class less the mean output. These are the first terms of an Edgeworth series: they
    are sensitivities, not shares, and their sum exceeds the margin if the tails are heavy.

    ``task`` is any with classes. The margin is measured on ``n`` test rows, which are drawn once.
    The cumulants are exact for Gaussian and planted models, for independent units, and for up to
    32 dependent units of degree 3. Others are estimated from ``n`` rows.

    >>> import hermfast as hf
    >>> task = hf.Classification(hf.Gaussian(dim=1), hf.Gaussian(dim=1, cov=4))
    >>> net = hf.TwoLayerNet(1, 1)
    >>> net.W, net.a = 1, 1
    >>> cumulant_use(task)(net)["cumulant_use"].round(4) + 0  # (2 − 1) E relu(z) / 2
    array([0.    , 0.1995, 0.    , 0.    ])
    """
    task = unrepeated(population_of(checked_task("task", task)))
    refuse_vectors("task", task, "cumulant_use")
    x, y = _labelled_test_rows(task, n, rng)
    classes = class_cumulants(task, x, y, partial(_test_rows, n=n, rng=rng))

    @reads_weights
    def measure(net: TwoLayerNet, step: int = 0, row: int = 0, /) -> dict[str, Any]:
        if not isinstance(net, TwoLayerNet):
            raise TypeError(f"cumulant_use measures a TwoLayerNet, got {type(net).__name__}")
        agreed_size("the dimension", {"cumulant_use's task": task.dim, "the network": net.dim})
        W, b, a = (to_host(getattr(net, name)).astype(float) for name in "Wba")
        if not all(np.isfinite(weights).all() for weights in (W, b, a)):
            return {"cumulant_use": np.full(4, np.nan), "margin": np.nan}
        averages = edgeworth.averages_of(net.activation)
        lengths = np.linalg.norm(W, axis=1)
        use = np.zeros(4)
        with np.errstate(all="ignore"):  # a diverging network overflows
            for label, share, along in classes:
                outputs = net.scale * edgeworth.terms(averages, b, lengths, along(W)) @ a.T
                use += share * _margins(outputs, np.full(4, label))
            margin = _margins(to_host(net.predict(x)).astype(float), y).mean()
        return {"cumulant_use": use, "margin": margin}

    return measure


def _margins(f: Array, y: Array) -> Array:
    """For each row. f is (rows,), or (rows, outputs)."""
    if f.ndim == 1:
        return y * f
    if not np.isin(y, range(f.shape[1])).all():
        raise ValueError(
            f"cumulant_use's task must have class numbers below {f.shape[1]} as labels"
        )
    return f[np.arange(len(f)), y.astype(int)] - f.mean(axis=1)


def loss_along(task: Task, *, n: int = 10_000, rng: Rng = 0) -> Callback:
    """A callback for a denoiser's mean squared error along each of the task's ``directions``.

    That along v is "loss_along.v", and ``plot`` draws them all as ``metric="loss_along"``.
    ``task`` is a ``Denoising``, of which ``n`` test rows are drawn once. It works on the overlap
    engine too, if the directions are among those of the tasks that are trained or tested on.

    >>> import hermfast as hf
    >>> task = hf.Denoising(hf.SpikedCumulant(20, snr=15, rng=0), noise=1)
    >>> net = hf.Autoencoder(20, 2, skip=0.5, scale=0, activation="relu")
    >>> round(loss_along(task)(net)["loss_along.spike"], 1)
    0.5
    """
    denoising = _checked_denoising("loss_along", task)
    if denoising.target == "hidden":
        raise ValueError('loss_along cannot measure target="hidden"; use target="clean"')
    if not (directions := denoisers.directions_in(denoising)):
        raise ValueError("loss_along needs a task with planted directions, and this has none")

    def prepare(x: Array, y: Array, is_reduced: bool) -> tuple[Array, dict[str, Array]]:
        return y, denoisers.Frame.of(denoising).in_basis().directions if is_reduced else directions

    rows = DenoiserRows(denoising, integer("n", n, 4), _test_key(rng), prepare)

    @np.errstate(all="ignore")  # a diverging network overflows
    def measure(net: Network, step: int = 0, row: int = 0, /) -> dict[str, Any]:
        f, (y, named) = rows.outputs(net)
        losses = denoisers.squares_along(named, f - y).mean(axis=0).tolist()
        return {f"loss_along.{name}": loss for name, loss in zip(named, losses, strict=True)}

    return measure


def excess_loss(task: Task, floor: str = "linear", *, n: int = 10_000, rng: Rng = 0) -> Callback:
    """A callback for a denoiser's loss, less that of the best "linear" or the "bayes" denoiser.

    It gives "excess_loss.linear" or "excess_loss.bayes", and the standard error as
    "excess_loss_se.linear" or "excess_loss_se.bayes". ``plot`` takes ``metric="excess_loss"``.
    The excess over the linear floor is negative once the network beats every affine map.

    Both losses are taken on the same ``n`` test rows, so the error does not grow with the
    dimension. Where the label's posterior mean is known, it stands in for the label, which lowers
    the error again and leaves the mean as it is. ``task`` is as in ``loss_along``.

    >>> import hermfast as hf
    >>> task = hf.Denoising(hf.SpikedCumulant(20, snr=15, rng=0), noise=1)
    >>> net = hf.Autoencoder(20, 2, skip=0.6, scale=0, activation="relu")  # the best skip is 0.5
    >>> round(excess_loss(task)(net)["excess_loss.linear"], 1)
    0.4
    """
    denoising = _checked_denoising("excess_loss", task)
    frame = denoisers.Frame.of(denoising)
    if one_of("floor", floor, ("linear", "bayes")) == "bayes":
        denoisers.check_bayes(frame)
    pool = pool_of(frame.reduced)  # now, so that a task without moments is refused at once
    loss = NamedLoss(
        "masked" if denoising.target == "hidden" else "squared", task.dim, task.label_dim
    )

    def prepare(x: Array, y: Array, is_reduced: bool) -> tuple[Array, Array]:
        seen = frame.in_basis() if is_reduced else frame
        if denoisers.has_posterior(seen):
            y = denoisers.BayesDenoiser(seen)(x)
            if floor == "bayes":
                return y, np.zeros(len(y))
        return y, loss.values(denoisers.LinearDenoiser(seen, pool)(x), y)

    rows = DenoiserRows(denoising, integer("n", n, 4), _test_key(rng), prepare)

    @np.errstate(all="ignore")  # a diverging network overflows
    def measure(net: Network, step: int = 0, row: int = 0, /) -> dict[str, Any]:
        f, (y, least) = rows.outputs(net)
        excess = loss.values(f, y) - least
        error = excess.std(ddof=1) / np.sqrt(len(excess))
        return {
            f"excess_loss.{floor}": float(excess.mean()),
            f"excess_loss_se.{floor}": float(error),
        }

    return measure


def _checked_denoising(measurement: str, task: Task) -> Denoising:
    if denoising := denoisers.denoising_in(population_of(checked_task("task", task))):
        return denoising
    raise TypeError(f"{measurement} needs a Denoising task, got {type(task).__name__}")


def _test_rows(source: Any, n: int, rng: Rng) -> Array:
    if isinstance(source, Model):
        return source.sample(_checked_rows(source, n), rng=_test_key(rng))
    return _labelled_test_rows(checked_task("source", source), n, rng)[0]


def _labelled_test_rows(task: Task, n: int, rng: Rng) -> tuple[Array, Array]:
    x = np.empty((_checked_rows(task, n), task.dim), np.float32)
    check_narrowing("the task", task, x.dtype, "leave this measurement out")
    y = np.empty(label_shape(task, len(x)), np.float32)
    fill_in_place(task, x, y, _test_key(rng), 0)
    return x, y


def _checked_rows(source: Source, n: int) -> int:
    n = integer("n", n, 4)
    check_memory(f"n = {n:,} rows", 8 * n * source.dim)
    return n


def _test_key(rng: Rng) -> Key:
    return with_role(Key.from_rng(rng), Role.TEST)


def _first_layer(measurement: str, learner: Any) -> Array:
    """(width, dim), on the host."""
    if isinstance(learner, np.ndarray) and learner.ndim == 1:
        return learner[None]
    _refuse_module(measurement, learner)
    if not hasattr(learner, "W"):
        raise TypeError(
            f"{measurement} needs a network that has all of W, or one vector, "
            f"got {type(learner).__name__}"
        )
    return to_host(learner.W)


def _refuse_module(measurement: str, learner: Any) -> None:
    torch = sys.modules.get("torch")  # a module cannot exist unless PyTorch is imported
    if torch and isinstance(learner, torch.nn.Module):
        raise TypeError(
            f"{measurement} cannot measure a PyTorch module, because hermfast does not know which "
            "of its tensors is the first layer; write a callback that reads that tensor"
        )
