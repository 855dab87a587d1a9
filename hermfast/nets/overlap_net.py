"""A network that holds nothing of the size of its input."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import integer, one_of, parameter
from hermfast._core.gpu import to_host
from hermfast._core.limits import check_memory
from hermfast._core.text import shortened
from hermfast.formulas import FormulaLike
from hermfast.formulas.activations import ActivationName
from hermfast.io.registry import declare
from hermfast.key import OWN_SUBSTREAMS, Key, Rng, Role, numbered_key, with_role
from hermfast.models.reductions.frames import dots
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.head import HEADS
from hermfast.nets.network import Network, Parameters, unit_cosines
from hermfast.nets.reduced_layer import Layer, bartlett, first_equal, normals, root_of
from hermfast.nets.two_layer import TwoLayerHead, TwoLayerNet
from hermfast.nets.weights import split_rows
from hermfast_kernels.types import Array

_REVEALING = OWN_SUBSTREAMS + 4  # the sub-stream for overlaps with new directions
_NEEDS_W = "W", "predict", "gradient", "partial_fit", "fit_readout"
_ROUNDING = 1e-10  # of Q, next to its largest entry


class OverlapNet(Network):
    """The head of a ``TwoLayerNet`` on a W that is known only by its overlaps.

    It is for ``engine="overlap"`` or "ode". ``OverlapNet.of`` makes one with any other head.
    It holds Q = W Wᵀ, b, a, c, and W's overlaps with the directions of the tasks that it has met.
    Those with a new direction are drawn from ``rng`` when ``train`` first needs them, as for a W
    that is rotated at random outside the known ones. It has no ``W`` and cannot ``predict``.

    The start has the law of a ``TwoLayerNet``'s, in float64, except that under "torch" W is normal
    with the same variance. ``leading``, (width, count), sets the weights of the first inputs, which
    are a ``Padded`` task's own. ``Q`` is (width, width), or a number for that multiple of I.

    >>> import hermfast as hf
    >>> task = hf.Padded(hf.Teacher(1, [[0, 1]], basis=[[1]]), dim=10**9)
    >>> net = OverlapNet(10**9, 1, activation="linear", parametrization="committee", rng=0)
    >>> result = hf.train(net, task, steps=10**11, lr={"W": 1e-10}, engine="ode")
    >>> result.loss["test"][0, [0, -1]].round(3), net.Q.round(3)
    (array([2., 0.]), array([[1.]]))
    """

    b: Any
    a: Any
    c: Any
    activation: ActivationName
    parametrization: str
    scale: float
    _dim: int
    _basis: Array
    _key: Key

    def __init__(
        self,
        dim: int,
        width: int,
        *,
        outputs: int | None = None,
        activation: FormulaLike | ArrayLike = "relu",
        parametrization: str = "mean-field",
        leading: ArrayLike | None = None,
        Q: ArrayLike | None = None,
        rng: Rng = None,
    ) -> None:
        form = {"outputs": outputs, "activation": activation, "parametrization": parametrization}
        self._start(TwoLayerNet, dim, (width,), form, leading, Q, rng)

    @classmethod
    def of(
        cls,
        network: type[FullNetwork],
        dim: int,
        *arguments: Any,
        leading: ArrayLike | None = None,
        Q: ArrayLike | None = None,
        rng: Rng = None,
        **options: Any,
    ) -> Self:
        """One that starts with the law of ``network(dim, *arguments, **options)``, in float64.

        An autoencoder's V and c are then known only by their overlaps too.

        >>> import hermfast as hf
        >>> list(OverlapNet.of(hf.Autoencoder, 10**9, 4, skip=0.5).parameters)
        ['b', 'skip']
        """
        if not (isinstance(network, type) and issubclass(network, FullNetwork)):
            raise TypeError(f"network must be a class, such as hermfast.MLP, got {network!r}")
        for name in options.keys() & {"dtype", "device"}:
            raise TypeError(f"an OverlapNet takes no {name}: it is float64, and on the CPU")
        net = object.__new__(cls)
        net._start(network, dim, arguments, options, leading, Q, rng)
        return net

    def _start(
        self, network: Any, dim: int, arguments: tuple[Any, ...], options: dict[str, Any],
        leading: ArrayLike | None, Q: ArrayLike | None, rng: Rng,
    ) -> None:  # fmt: skip
        dim = integer("dim", dim, 1)
        key = Key.from_rng(rng)
        vars(self).update(vars(network(1, *arguments, dtype=float, rng=key, **options)))
        self._key = with_role(key, Role.WEIGHTS)
        is_drawn = self._stacked_rows() != 0
        count = len(is_drawn)
        width = self.width
        check_memory(f"the overlaps of width {width:,}", 48 * count * min(count, dim))
        variance = 1 / dim
        if getattr(self, "parametrization", None) == "torch":
            variance /= 3
            self.b = self.b / np.sqrt(dim)
        given = _checked_leading(leading, width, dim)
        rank = given.shape[1]
        spread = np.sqrt(variance) * is_drawn
        inside = spread * normals(count, rank, self._key.substream(OWN_SUBSTREAMS + 1))
        inside[:width] = given
        outside = spread * bartlett(count, dim - rank, self._key.substream(OWN_SUBSTREAMS))
        if Q is not None:
            outside[:width, :width] = _outside_of(Q, given, dim)
        self._take(Layer(dim, np.eye(rank), inside, outside))

    def __repr__(self) -> str:
        outputs = self.outputs if isinstance(self._head, TwoLayerHead) else None
        settings = {"outputs": outputs, **vars(self._head), "scale": None}
        texts = {name: repr(value) for name, value in settings.items() if value is not None}
        shown = [f"{name}={shortened(text)}" for name, text in texts.items()]
        kind = type(self._head).__name__.removesuffix("Head")
        listed = ", ".join([str(self.dim), str(self.width), *shown])
        return (
            f"OverlapNet({listed})" if kind == "TwoLayer" else f"<OverlapNet of {kind}: {listed}>"
        )

    @property
    def dim(self) -> int:
        """The number of inputs."""
        return self._dim

    @property
    def Q(self) -> Array:
        """W Wᵀ, (width, width): a new array."""
        return dots(self._weights["W"], self._weights["W"])

    @property
    def outputs(self) -> int | None:
        """The length of f, or None if it is one number."""
        return self.dim if self._head.along_inputs() else super().outputs

    @property
    def parameters(self) -> Parameters:
        """As for any network, but without W, and without an autoencoder's V and c."""
        left_out = self._along_inputs()
        return Parameters(
            {name: own for name, own in self._weights.items() if name not in left_out}
        )

    def __getattr__(self, name: str) -> Any:
        if name in _NEEDS_W or (name[0] != "_" and name in self._along_inputs()):
            raise AttributeError(
                f"{name} needs every weight, and the overlap engine, the ODE and an OverlapNet "
                "keep only overlaps; use measure.order_parameters, or a whole network with "
                'engine="full"'
            )
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "W":
            raise ValueError("an OverlapNet has no W to set; give it the arguments leading and Q")
        if not name.startswith("_") and name in self._head.along_inputs():
            raise ValueError(f"an OverlapNet knows {name} only by its overlaps, and cannot set it")
        super().__setattr__(name, value)

    def to(self, device: str) -> Self:
        """A copy. It is small, and stays on "cpu"."""
        if device != "cpu":
            raise ValueError(f'an OverlapNet stays on "cpu", got device={device!r}')
        return super().to(device)

    @property
    def _layer(self) -> Layer:
        inside, outside = np.hsplit(self._stacked_rows(), [len(self._basis)])
        return Layer(self.dim, self._basis, inside, outside)

    def _take(self, layer: Layer) -> None:
        """Its coordinates stand where W would, so that all that copies or checks weights works."""
        self._dim = layer.dim
        self._basis = layer.basis
        self._weights.update(split_rows(self, layer.coordinates()))

    def _in_coordinates(self, count: int) -> Self:
        """The same head on so many inputs, for the kernels: its coordinates, and then zeros."""
        small = self.copy()
        rows = self._stacked_rows()
        small._weights.update(split_rows(self, np.pad(rows, ((0, 0), (0, count - rows.shape[1])))))
        small._dim = count
        return small

    def _cosines(self, directions: Array) -> Array:
        layer = self._layer
        padding = (0, 0), (0, layer.outside.shape[1])
        return unit_cosines(self._weights["W"], np.pad(dots(directions, layer.basis), padding))

    def _overlaps(self, rows: Array) -> tuple[Array, Array]:
        if not self._layer.knows(rows):
            raise ValueError(
                "order_parameters needs the overlaps with its task's directions, and only those "
                "of the tasks that are trained or tested on are kept; add that task to tests"
            )
        return self._layer.along(rows), self._layer.gram()

    def _gram(self, cov: Array) -> Array:
        if cov.ndim < 2 and not np.ptp(cov):
            return cov.max() * self.Q
        raise ValueError(
            "order_parameters needs every weight for the fields on inputs of this covariance; "
            "add its task to tests, or use a whole network"
        )

    def _invariants(self) -> Array:
        """No rotation changes them, so a run can resume with the networks that it left."""
        return np.hstack([self._layer.inside, self._layer.gram()])

    def _fields(self) -> dict[str, Any]:
        layer = {"basis": self._basis, "coordinates": self._weights["W"], "key": self._key}
        layer |= {name: self._weights[name] for name in self._head.along_inputs()}
        return {"dim": self.dim, "head": type(self._head).__name__, **super()._fields(), **layer}


def seen_from(net: Network, basis: Array) -> OverlapNet:
    """A copy of any network, in float64, whose known directions are just these orthonormal rows."""
    seen = object.__new__(OverlapNet)
    vars(seen).update(vars(net))
    seen._weights = {name: to_host(values).astype(float) for name, values in net._weights.items()}
    if isinstance(net, OverlapNet):
        key = numbered_key(net._key.substream(_REVEALING), len(net._basis))
        seen._take(net._layer.extended(basis, key).seen_from(basis))
    else:
        seen._key = Key(0)  # it stands in for a network that has every coordinate, so draws none
        seen._take(Layer.of_weights(seen._stacked_rows(), basis))
    return seen


def _checked_leading(leading: Any, width: int, dim: int) -> Array:
    if leading is None:
        return np.zeros((width, 0))
    weights = parameter("leading", leading, (2,), "(width, count)")
    if len(weights) != width or weights.shape[1] > dim:
        raise ValueError(f"leading must be ({width}, at most dim), got shape {weights.shape}")
    return weights


def _outside_of(Q: Any, inside: Array, dim: int) -> Array:
    width, rank = inside.shape
    given = parameter("Q", Q, (0, 2), "(width, width) or ()")
    gram = given if given.ndim else given * np.eye(width)
    tolerance = _ROUNDING * np.abs(gram).max()
    if gram.shape != (width, width) or np.abs(gram - gram.T).max() > tolerance:
        raise ValueError(f"Q must be a number, or symmetric with shape {(width, width)}")
    if dim < rank + width:
        raise ValueError(f"Q needs a dim of at least {rank + width}, got {dim}")
    rest = gram - dots(inside, inside)
    least = np.linalg.eigvalsh(rest)[0]
    if least < -tolerance:
        what = "Q − leading leadingᵀ" if rank else "Q"
        raise ValueError(f"no W has these overlaps: {what} has the eigenvalue {least:.3g}")
    return root_of(rest)[first_equal(rest)]


def _from_fields(
    dim: int, basis: Array, coordinates: Array, key: Key, head: str = "TwoLayerHead", **saved: Any
) -> OverlapNet:
    net = object.__new__(OverlapNet)
    net._load(HEADS[one_of("head", head, HEADS)], saved | {"W": coordinates}, float)
    net._dim = integer("dim", dim, coordinates.shape[1])
    net._basis = basis
    net._key = key
    return net


declare(fields=OverlapNet._fields, build=_from_fields)(OverlapNet)
