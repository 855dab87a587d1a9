"""The two-layer network."""

import copy
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hermfast._core.activations import checked_activation
from hermfast._core.backends import DEVICES, backend_of, choose_backend
from hermfast._core.checks import float_dtype, integer, number, one_of, real_data
from hermfast._core.gpu import waits_for_foreign
from hermfast._core.limits import ANY_DIM, check_memory
from hermfast._core.losses import checked_loss
from hermfast._core.samples import inputs, labels
from hermfast._core.tiles import spans
from hermfast.io.descriptions import Description, defaults_of
from hermfast.io.registry import declare
from hermfast.key import OWN_SUBSTREAMS, Key, Rng, Role, stream, with_role
from hermfast.models.tasks.classes import Classes, numbered
from hermfast.nets.learning_rates import LearningRate, rates, warn_of_absent_c
from hermfast.nets.optimisers import SGD, training_of
from hermfast.nets.readout import fit_readout
from hermfast.nets.weights import (
    PARAMETERS,
    check_finite,
    copy_weights,
    is_finite,
    mark_diverged,
    output_shape,
    pack,
    rows_per_tile,
    unpack,
)
from hermfast.result import DivergenceWarning
from hermfast_kernels.cpu import embedded
from hermfast_kernels.types import Array

SCALE_EXPONENTS = {"mean-field": -1.0, "ntk": -0.5, "torch": 0.0, "committee": 0.0}


class _Weights:
    """An attribute that can be edited in place or assigned, but keeps its shape and dtype."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, net: "TwoLayerNet", owner: type) -> Any:
        return self if net is None else net._weights[self.name]

    def __set__(self, net: "TwoLayerNet", value: ArrayLike) -> None:
        _assign(net, self.name, value)


@waits_for_foreign
def _assign(net: "TwoLayerNet", name: str, value: ArrayLike) -> None:
    held = net._weights[name]
    given = real_data(name, value)
    if given.shape not in (held.shape, ()):
        raise ValueError(f"{name} must have shape {held.shape}, got shape {given.shape}")
    backend_of(held).assign(held, given)


class TwoLayerNet:
    """f(x) = scale · a·σ(W x + b) + c, with W (width, dim), b and a (width,), and a number c.

    With ``outputs`` it has one f for each of so many classes, which are numbered from 0: a is then
    (outputs, width), and c is (outputs,).

    ``activation`` is "relu", "erf", "scaled-erf" (erf(h/√2)), "tanh", "sigmoid", "softplus",
    "gelu" (h Φ(h)), "linear", "square", or Hermite coefficients up to degree 20.
    ``parametrization`` sets the scale and the start:

    - "mean-field": scale 1/width; W ~ N(0, 1/dim), a ~ N(0, 1), b = 0; c is never trained.
    - "ntk": scale 1/√width; otherwise the same.
    - "torch": scale 1; each layer uniform within ±1/√(its inputs), as ``torch.nn.Linear``.
    - "committee": scale 1; W ~ N(0, 1/dim), a = 1, b = 0; c is never trained.

    With ``device="cuda"`` the weights are CuPy arrays, and start from the same values.
    ``classes`` holds the names of the classes that it was trained on, if they had names.
    ``steps_taken`` counts its updates by the full engine, and decides how float32 rounds the next.

    >>> net = TwoLayerNet(2, 64, parametrization="ntk", rng=0)
    >>> x = np.array([[1.0, 0.0], [-1.0, 0.0]] * 200)
    >>> net.partial_fit(x, x[:, 0], lr=0.1).predict(x[:2]).round(2)
    array([ 1., -1.], dtype=float32)
    """

    W = _Weights()
    b = _Weights()
    a = _Weights()
    classes: Classes = None
    steps_taken: int = 0

    def __init__(
        self,
        dim: int,
        width: int,
        *,
        outputs: int | None = None,
        activation: str | ArrayLike = "relu",
        parametrization: str = "mean-field",
        dtype: DTypeLike = np.float32,
        device: str = "cpu",
        rng: Rng = None,
    ) -> None:
        dim = integer("dim", dim, 1)
        width = integer("width", width, 1)
        outputs = None if outputs is None else integer("outputs", outputs, 2)
        dtype = float_dtype(dtype)
        self.activation = checked_activation(activation)
        self.parametrization = one_of("parametrization", parametrization, SCALE_EXPONENTS)
        backend = choose_backend(device)
        what = f"a network of width {width} and dim {dim} in {dtype}"
        if outputs is not None:
            what += f", with outputs={outputs},"
        size = width * (dim + 1 + (outputs or 1))
        if not backend.uses_host_memory:
            backend.check_room(what, size, dtype)
        advice = ANY_DIM if dim > width else ""
        check_memory(what, size * (8 + dtype.itemsize), advice)  # it is drawn in float64
        self.scale = float(width ** SCALE_EXPONENTS[parametrization])
        key = with_role(Key.from_rng(rng), Role.WEIGHTS)
        start = _initial_weights(dim, width, outputs, parametrization, key)
        self._weights = {
            name: backend.xp.asarray(values.astype(dtype)) for name, values in start.items()
        }

    def __repr__(self) -> str:
        outputs = "" if self.outputs is None else f"outputs={self.outputs}, "
        return (
            f"TwoLayerNet({self.dim}, {self.width}, {outputs}activation={self.activation!r}, "
            f"parametrization={self.parametrization!r}, dtype={self.dtype.name!r}, "
            f"device={self.device!r})"
        )

    @property
    def dim(self) -> int:
        """The number of inputs."""
        return self.W.shape[1]

    @property
    def width(self) -> int:
        """The number of hidden units."""
        return len(self.b)

    @property
    def outputs(self) -> int | None:
        """The number of classes, or None if f is one number."""
        return len(self.a) if self.a.ndim > 1 else None

    @property
    def dtype(self) -> np.dtype:
        """That of the weights, and of all arithmetic."""
        return self.b.dtype

    @property
    def device(self) -> str:
        """Where the weights are: "cpu" or "cuda"."""
        return backend_of(self.b).name

    @property
    def c(self) -> Any:
        """The output bias: a number, or with several outputs an array, (outputs,)."""
        return float(self._weights["c"][0]) if self.outputs is None else self._weights["c"]

    @c.setter
    def c(self, value: ArrayLike) -> None:
        _assign(self, "c", number("c", value) if self.outputs is None else value)

    def copy(self) -> Self:
        """A network with its own copy of the weights."""
        return self.to(self.device)

    def to(self, device: str) -> Self:
        """A copy on "cpu" or "cuda". This network stays where it is."""
        backend = choose_backend(one_of("device", device, DEVICES))
        moved = copy.copy(self)
        moved._weights = {
            name: backend.empty(w.shape, w.dtype) for name, w in self._weights.items()
        }
        copy_weights(moved, self)
        return moved

    @waits_for_foreign
    def predict(self, x: ArrayLike, *, threads: int | None = None) -> Array:
        """f at each row of x, (rows, dim), as (rows,) or (rows, outputs).

        It is on the GPU if the network or x is. ``threads`` is as in ``train``.
        """
        rows = inputs(x, self.dim)
        backend = backend_of(self.W, rows)
        packed = pack(self, backend)
        network = backend.network
        out = backend.empty(output_shape(self, len(rows)), self.dtype)

        def fill(span: slice) -> None:
            tile = backend.finite_tile("x", rows[span], self.dtype, span.start)
            network.predict(out[span], tile, packed, network.activity(packed))

        backend.for_each_tile(fill, len(rows), rows_per_tile(self), threads)
        return out

    def partial_fit(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        lr: LearningRate,
        batch_size: int = 1,
        loss: str = "squared",
    ) -> Self:
        """One pass of SGD over the rows of x, (rows, dim), and y, (rows,), in order.

        Each step descends the batch mean of the loss; a short last batch is averaged over its own
        rows. ``lr`` and ``loss`` are as in ``train``, which also has the optimisers that keep a
        state. Bad input leaves the weights untouched. Divergence warns with its
        step and leaves NaN weights. It runs on the GPU if the network or the data are there.
        y may name classes, as in ``Dataset``: those of the first call, unless ``self.classes``
        lists them already.
        """
        rows = inputs(x, self.dim)
        numbers, classes = numbered("y", y, self.classes)
        targets = labels(numbers, len(rows))
        named_loss = checked_loss(loss, self.outputs)
        named_loss.check_labels("y", targets)
        batch_size = min(integer("batch_size", batch_size, 1), max(1, len(rows)))
        training = training_of(self, named_loss, SGD(), rates(self, lr), batch_size)
        check_finite(self)
        warn_of_absent_c([self], [lr])
        backend = backend_of(self.W, rows, targets)
        backend.check_room(
            f"batch_size {batch_size} at width {self.width}", batch_size * self.width, self.dtype
        )
        packed = pack(self, backend)
        state = backend.sgd.fresh_state(packed, training)
        work = backend.sgd.workspace(packed, training)
        factors = np.ones((1, len(PARAMETERS)))
        done = 0
        for span in spans(0, len(rows), rows_per_tile(self, batch_size)):
            x_tile = backend.finite_tile("x", rows[span], self.dtype, span.start)
            y_tile = backend.finite_tile("y", targets[span], self.dtype, span.start)
            if done == span.start:  # after a divergence, go on checking the input only
                done += backend.sgd.sgd(packed, state, x_tile, y_tile, training, factors, work)
        unpack(self, backend, packed)
        self.classes = classes
        self.steps_taken += int(state.step[0])
        if done < len(rows) or not is_finite(self):
            step = done // batch_size if done < len(rows) else -(-done // batch_size)
            mark_diverged(self)
            message = f"the network diverged at step {step}; try a smaller lr"
            warnings.warn(message, DivergenceWarning, stacklevel=2)
        return self

    @waits_for_foreign
    def fit_readout(self, x: ArrayLike, y: ArrayLike, *, ridge: float) -> Self:
        """Set a to minimise mean (f − y)² + ridge · ‖a‖² over x, (rows, dim), and y, (rows,).

        c is fitted too, with no penalty, if the parametrization trains it. With several outputs
        the targets are one-hot, and the squared error is summed over them. ``ridge=0`` gives the
        least ‖a‖ among the best fits. The penalty is on a and not on scale · a, so a mean-field
        network needs a ridge that is width² times smaller for the same effect.

        The algebra is in float64 on the CPU, and holds a few times min(rows, width) × width
        numbers. Bad input leaves the weights untouched. y may name classes, as in ``partial_fit``.

        >>> x = np.random.default_rng(0).normal(size=(20, 3))
        >>> net = TwoLayerNet(3, 100, rng=0).fit_readout(x, x[:, 0] ** 2, ridge=0)
        >>> bool(np.allclose(net.predict(x), x[:, 0] ** 2, atol=1e-4))
        True
        """
        rows = inputs(x, self.dim)
        if not len(rows):
            raise ValueError(f"x must have at least one row, got shape {rows.shape}")
        numbers, classes = numbered("y", y, self.classes)
        targets = labels(numbers, len(rows))
        checked_loss("squared", self.outputs).check_labels("y", targets)
        check_finite(self)
        fit_readout(self, rows, targets, number("ridge", ridge, 0))
        self.classes = classes
        return self


def _from_fields(
    activation: str | list[float],
    parametrization: str,
    scale: float,
    W: Array,
    b: Array,
    a: Array,
    c: float | Array,
    classes: list[str] | None = None,
    steps_taken: int = 0,
) -> TwoLayerNet:
    width, dim = W.shape
    kind: dict[str, Any] = {"activation": activation, "parametrization": parametrization}
    outputs = len(a) if a.ndim > 1 else None
    net = TwoLayerNet(dim, width, outputs=outputs, dtype=W.dtype.name, rng=0, **kind)
    net.scale = float(scale)
    net.W = W
    net.b = b
    net.a = a
    _assign(net, "c", c)  # NaN after a divergence, which the property refuses
    net.classes = None if classes is None else tuple(classes)
    net.steps_taken = integer("steps_taken", steps_taken)
    return net


_FORM = "activation", "parametrization", "scale"
declare(*_FORM, *PARAMETERS, "classes", "steps_taken", build=_from_fields)(TwoLayerNet)


def describe_network(net: TwoLayerNet) -> Description:
    """All that decides its training, except the weights."""
    settings = {name: getattr(net, name) for name in ("dim", "width", *_FORM)}
    if net.outputs is not None:
        settings["outputs"] = net.outputs
    settings["dtype"] = net.dtype.name
    return Description(settings, defaults_of(TwoLayerNet))


def _initial_weights(
    dim: int, width: int, outputs: int | None, parametrization: str, key: Key
) -> dict[str, Array]:
    """Each parameter has its own sub-stream, so a wider network extends a narrower one."""
    readout = (width,) if outputs is None else (outputs, width)
    shapes = {"W": (width, dim), "b": (width,), "a": readout, "c": (outputs or 1,)}
    weights = {name: np.zeros(shape) for name, shape in shapes.items()}
    for offset, name in enumerate(PARAMETERS, OWN_SUBSTREAMS):
        if parametrization == "torch":
            words = np.empty(shapes[name], np.uint32)
            key.substream(offset).fill_words(words)
            weights[name] = ((words + 0.5) / 2**31 - 1) / np.sqrt(dim if name in "Wb" else width)
        elif name == "a" and parametrization == "committee":
            weights[name][:] = 1
        elif name in "Wa":
            # As Key.fill_normal, but float32 runs need not wait for a whole float64 sampler.
            embedded.fill_normal(weights[name].reshape(-1), stream(key.substream(offset)), 0)
            weights[name] /= np.sqrt(dim) if name == "W" else 1
    return weights
