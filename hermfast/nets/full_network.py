"""A network that holds every weight of its first layer, whatever its head."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hermfast._core.backends import backend_of, choose_backend
from hermfast._core.checks import integer
from hermfast._core.gpu import to_host, waits_for_foreign
from hermfast._core.samples import inputs, label_dim_in, labels
from hermfast._core.tiles import spans
from hermfast.formulas import FormulaLike
from hermfast.formulas.losses import NamedLoss
from hermfast.io.registry import declaration_of, declare
from hermfast.models.reductions.frames import dots
from hermfast.models.tasks.classes import Classes, numbered
from hermfast.nets.fit import loss_for
from hermfast.nets.head import Head
from hermfast.nets.learning_rates import LearningRate, rates, warn_of_fixed_parameters
from hermfast.nets.network import Network, unit_cosines, weighted_gram
from hermfast.nets.optimisers import PLAIN_SGD, training_of
from hermfast.nets.starts import multiple_of
from hermfast.nets.weights import (
    check_finite,
    is_finite,
    kernel_head,
    mark_diverged,
    output_shape,
    pack,
    row_length,
    rows_per_tile,
    shapes_of,
    unpack,
)
from hermfast.result import DivergenceWarning
from hermfast_kernels.scalar.optimisers import Momentum
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array

_GRADIENT_ROWS = 256  # at a time


class FullNetwork(Network):
    """A subclass that names its head, as ``class Net(FullNetwork, head=…)``, can be saved."""

    W: Any
    _head_class: ClassVar[type[Head]]
    _draw: Callable[[], Mapping[str, Array]] = dict  # gives the weights that it drew, once more

    def __init_subclass__(cls, head: type[Head] | None = None) -> None:
        if head is not None:
            cls._head_class = head
            declare(fields=cls._fields, build=cls._from_fields)(cls)

    def __init__(
        self, head: Head, start: Mapping[str, Array], dtype: DTypeLike, device: str = "cpu"
    ) -> None:
        """``start`` has W, (width, dim), and the head's parameters."""
        backend = choose_backend(device)
        self._load(type(head), {**vars(head), **start}, dtype)
        kernel_head(self, backend)  # which refuses a device that has no kernels for it
        self._weights = {name: backend.xp.asarray(values) for name, values in self._weights.items()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dim}, {self.width}, dtype={self.dtype.name!r})"

    @property
    def dim(self) -> int:
        """The number of inputs."""
        return self._weights["W"].shape[1]

    @waits_for_foreign
    def predict(self, x: ArrayLike, *, threads: int | None = None) -> Array:
        """f at each row of x, (rows, dim), as (rows,) or (rows, outputs).

        It is on the GPU if the network or x is. ``threads`` is as in ``train``.
        """
        rows = inputs(x, row_length(self))
        backend = backend_of(self.W, rows)
        packed = pack(self, backend)
        network = backend.network
        out = backend.empty(output_shape(self, len(rows)), self.dtype)

        def fill(span: slice) -> None:
            tile = backend.finite_tile("x", rows[span], self.dtype, span.start)
            network.predict(out[span], tile, packed, network.workspace(packed, self.outputs or 1))

        backend.for_each_tile(fill, len(rows), rows_per_tile(self), threads)
        return out

    @waits_for_foreign
    def gradient(
        self, x: ArrayLike, y: ArrayLike, *, loss: FormulaLike = "squared"
    ) -> dict[str, Array]:
        """The gradient of the mean loss over x, (rows, dim), and their labels, by parameter.

        The arrays have the shapes and the dtype of ``parameters``, and are on the GPU if the
        network or the data are. ``loss`` and y are as in ``partial_fit``. The network is unchanged.

        >>> import hermfast as hf
        >>> net = hf.TwoLayerNet(2, 8, rng=0)
        >>> x, y = hf.Teacher(2, [[0, 1]], rng=0).sample(100, rng=0)
        >>> for name, gradient in net.gradient(x, y).items():  # a step of sign-SGD
        ...     net.parameters[name] -= 0.01 * np.sign(gradient)
        """
        _, classes = numbered("y", y, self.classes)
        if self.classes is None and classes and len(classes) < (self.outputs or 0):
            raise ValueError(
                f"y names {len(classes)} of the network's {self.outputs} classes, so their numbers "
                "are not known; list all of them in net.classes"
            )
        rows, targets, _, named_loss = self._checked_data(x, y, loss)
        if not len(rows):
            raise ValueError(f"x must have at least one row, got shape {rows.shape}")
        backend = backend_of(self.W, rows, targets)
        shapes = list(shapes_of(self).values())
        # With no momentum, a step's velocity is its negative gradient. A factor of 0 moves nothing.
        ones = (1.0,) * len(shapes)
        zeros = (0.0,) * len(shapes)
        training = Training(
            named_loss.kind, Momentum(0.0, False), ones, zeros, False, _GRADIENT_ROWS, 0
        )
        factors = np.array([zeros])
        packed = pack(self, backend)
        state = backend.sgd.fresh_state(packed, training)
        work = backend.sgd.workspace(packed, training)
        (velocities,) = backend.sgd.unpack_moments(state, packed, shapes)
        totals = [backend.xp.zeros(shape) for shape in shapes]
        for span in spans(0, len(rows), _GRADIENT_ROWS):
            x_tile = backend.finite_tile("x", rows[span], self.dtype, span.start)
            y_tile = backend.finite_tile("y", targets[span], self.dtype, span.start)
            done = backend.sgd.sgd(packed, state, x_tile, y_tile, training, factors, work)
            if done < len(x_tile) or not all(np.isfinite(each).all() for each in velocities):
                raise ValueError(
                    f"the loss or its gradient overflows {self.dtype} on these rows; "
                    "rescale x and y, or the weights"
                )
            for total, velocity in zip(totals, velocities, strict=True):
                total -= velocity * (done / len(rows))
        pairs = zip(self._weights, totals, strict=True)
        return {name: total.astype(self.dtype) for name, total in pairs}

    def partial_fit(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        lr: LearningRate,
        batch_size: int = 1,
        loss: FormulaLike = "squared",
    ) -> Self:
        """One pass of SGD over the rows of x, (rows, dim), and their labels y, in order.

        Each step descends the batch mean of the loss; a short last batch is averaged over its own
        rows. ``lr`` and ``loss`` are as in ``train``, which also has the optimisers that keep a
        state. Bad input leaves the weights untouched. Divergence warns with its
        step and leaves NaN weights. It runs on the GPU if the network or the data are there.
        y may name classes, as in ``Dataset``: those of the first call, unless ``self.classes``
        lists them already. It is (rows,), or (rows, outputs) for labels that are vectors.
        """
        rows, targets, classes, named_loss = self._checked_data(x, y, loss)
        batch_size = min(integer("batch_size", batch_size, 1), max(1, len(rows)))
        training = training_of(self, named_loss, PLAIN_SGD, rates(self, lr), batch_size)
        warn_of_fixed_parameters([self], [lr])
        backend = backend_of(self.W, rows, targets)
        backend.check_memory(
            f"batch_size {batch_size} at width {self.width}", batch_size * self.width, self.dtype
        )
        packed = pack(self, backend)
        state = backend.sgd.fresh_state(packed, training)
        work = backend.sgd.workspace(packed, training)
        factors = np.ones((1, len(training.rates)))
        done = 0
        for span in spans(0, len(rows), backend.tile_scale * rows_per_tile(self, batch_size)):
            x_tile = backend.finite_tile("x", rows[span], self.dtype, span.start)
            y_tile = backend.finite_tile("y", targets[span], self.dtype, span.start)
            if done == span.start:  # after a divergence, only check the rest of the input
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

    def _checked_data(
        self, x: ArrayLike, y: ArrayLike, loss: FormulaLike
    ) -> tuple[Array, Array, Classes, NamedLoss]:
        """The rows, their labels as numbers, the names of the classes, and the loss."""
        rows = inputs(x, row_length(self))
        numbers, classes = numbered("y", y, self.classes)
        targets = labels(numbers, len(rows), takes_vectors=True)
        named_loss = loss_for(
            self, loss, label_dim_in(targets), "y", backend_of(self.W, rows, targets)
        )
        named_loss.check_labels("y", targets)
        check_finite(self)
        return rows, targets, classes, named_loss

    def _cosines(self, directions: Array) -> Array:
        return unit_cosines(to_host(self.W).astype(float), directions)

    def _overlaps(self, rows: Array) -> tuple[Array, Array]:
        own = self._stacked_rows()
        return dots(own, rows), dots(own, own)

    def _gram(self, cov: Array) -> Array:
        return weighted_gram(self._stacked_rows()[: self.width], cov)

    def to(self, device: str) -> Self:
        """A copy on "cpu" or "cuda". This network stays where it is."""
        moved = super().to(device)
        if moved.device != self.device:
            kernel_head(moved, backend_of(moved.W))  # which refuses a device without its kernels
        return moved

    def _invariants(self) -> Array:
        return self.W

    def _with_first_layer(self, W: Array) -> FullNetwork:
        """A copy on the CPU in W's dtype, which may have another number of inputs."""
        declaration = declaration_of(type(self))
        assert declaration is not None
        return declaration.build(**self._fields() | {"W": W})

    def _drawn_fields(self) -> dict[str, Any]:
        """The parameters that are still as they were drawn, but for a factor."""
        return {
            name: {"shape": start.shape, "times": factor}
            for name, start in self._draw().items()
            if (factor := multiple_of(start, to_host(self._weights[name])))
        }

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | ({"steps_taken": self.steps_taken} if self.steps_taken else {})

    @classmethod
    def _from_fields(cls, steps_taken: int = 0, **saved: Any) -> Self:
        net = object.__new__(cls)
        net._load(cls._head_class, saved, saved["W"].dtype.name)
        integer("dim", net.dim, 1)
        net.steps_taken = steps_taken
        return net
