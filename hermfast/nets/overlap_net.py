"""A network that holds nothing of the size of its input."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import integer, one_of, parameter
from hermfast._core.gpu import to_host
from hermfast._core.limits import check_memory
from hermfast.formulas import FormulaLike
from hermfast.formulas.activations import ActivationName
from hermfast.io.registry import declare
from hermfast.key import OWN_SUBSTREAMS, Key, Rng, Role, with_role
from hermfast.models.reductions.frames import dots
from hermfast.nets.head import HEADS
from hermfast.nets.network import Network, Parameters, unit_cosines
from hermfast.nets.reduced_layer import Layer, bartlett, first_equal, numbered_key, root_of
from hermfast.nets.two_layer import TwoLayerNet
from hermfast_kernels.types import Array

_REVEALING = OWN_SUBSTREAMS + 4  # the sub-stream for overlaps with new directions
_NEEDS_W = "W", "predict", "gradient", "partial_fit", "fit_readout"
_ROUNDING = 1e-10  # of Q, next to its largest entry


class OverlapNet(Network):
    """The head of a ``TwoLayerNet`` on a W that is known only by its overlaps.

    It is for ``engine="overlap"`` or "ode".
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
        dim = integer("dim", dim, 1)
        width = integer("width", width, 1)
        check_memory(f"the overlaps of width {width:,}", 48 * width * min(width, dim))
        key = Key.from_rng(rng)
        form: dict[str, Any] = {"activation": activation, "parametrization": parametrization}
        vars(self).update(
            vars(TwoLayerNet(1, width, outputs=outputs, dtype=float, rng=key, **form))
        )
        self._key = with_role(key, Role.WEIGHTS)
        variance = 1 / dim
        if parametrization == "torch":
            variance /= 3
            self.b = self.b / np.sqrt(dim)
        inside = _checked_leading(leading, width, dim)
        rank = inside.shape[1]
        if Q is None:
            normals = bartlett(width, dim - rank, self._key.substream(OWN_SUBSTREAMS))
            outside = np.sqrt(variance) * normals
        else:
            outside = _outside_of(Q, inside, dim)
        self._take(Layer(dim, np.eye(rank), inside, outside))

    def __repr__(self) -> str:
        settings = {"outputs": self.outputs, **vars(self._head), "scale": None}
        shown = [f"{name}={value!r}" for name, value in settings.items() if value is not None]
        return f"OverlapNet({', '.join([str(self.dim), str(self.width), *shown])})"

    @property
    def dim(self) -> int:
        """The number of inputs."""
        return self._dim

    @property
    def Q(self) -> Array:
        """W Wᵀ, (width, width): a new array."""
        return self._layer.gram()

    @property
    def parameters(self) -> Parameters:
        """As for any network, but without W."""
        return Parameters({name: own for name, own in self._weights.items() if name != "W"})

    def __getattr__(self, name: str) -> Any:
        if name in _NEEDS_W:
            raise AttributeError(
                f"{name} needs every weight, and the overlap engine, the ODE and an OverlapNet "
                "keep only overlaps; use measure.order_parameters, or a TwoLayerNet with "
                'engine="full"'
            )
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "W":
            raise ValueError("an OverlapNet has no W to set; give it the arguments leading and Q")
        super().__setattr__(name, value)

    def to(self, device: str) -> Self:
        """A copy. It is small, and stays on "cpu"."""
        if device != "cpu":
            raise ValueError(f'an OverlapNet stays on "cpu", got device={device!r}')
        return super().to(device)

    @property
    def _layer(self) -> Layer:
        inside, outside = np.hsplit(self._weights["W"], [len(self._basis)])
        return Layer(self.dim, self._basis, inside, outside)

    def _take(self, layer: Layer) -> None:
        """Its coordinates stand where W would, so that all that copies or checks weights works."""
        self._dim = layer.dim
        self._basis = layer.basis
        self._weights["W"] = layer.coordinates()

    def _cosines(self, directions: Array) -> Array:
        layer = self._layer
        padding = (0, 0), (0, layer.outside.shape[1])
        return unit_cosines(layer.coordinates(), np.pad(dots(directions, layer.basis), padding))

    def _overlaps(self, rows: Array) -> tuple[Array, Array]:
        if not self._layer.knows(rows):
            raise ValueError(
                "order_parameters needs the overlaps with its task's directions, and only those "
                "of the tasks that are trained or tested on are kept; add that task to tests"
            )
        return self._layer.along(rows), self.Q

    def _invariants(self) -> Array:
        """No rotation changes them, so a run can resume with the networks that it left."""
        return np.hstack([self._layer.inside, self.Q])

    def _fields(self) -> dict[str, Any]:
        layer = {"basis": self._basis, "coordinates": self._weights["W"], "key": self._key}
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
        seen._take(Layer.of_weights(seen._weights["W"], basis))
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
