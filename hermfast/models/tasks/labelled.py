"""Any inputs, labelled by a teacher."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from hermfast._core.backends import Backend, DeviceCache, backend_of
from hermfast._core.checks import agreed_size, flag, one_of
from hermfast._core.tiles import spans
from hermfast.io.registry import constructor, declare
from hermfast.key import OWN_SUBSTREAMS, Key, Part, with_part
from hermfast.models.base import Immutable, Model, Task, check_tile
from hermfast.models.moments.with_latents import equivalent_with_latents, latents_of
from hermfast.models.narrowing import Narrowing, narrowings
from hermfast.models.queries import directions_of, tokens_of
from hermfast.models.sampling import fill_in_place
from hermfast.models.tasks.classes import class_numbers
from hermfast.models.tasks.multi_index import MultiIndex
from hermfast.models.tasks.noise import checked_noise
from hermfast_kernels.types import Array

_MAX_DIRECTIONS = 32  # with more, every measurement would be slow


class FrozenNetwork:
    """A copy of a network, with what ``Labelled`` asks of a ``MultiIndex``."""

    def __init__(self, net: Any) -> None:
        self._net = net.to("cpu")
        self._net.steps_taken = 0  # it changes no label, so two teachers must not differ in it
        if not all(np.isfinite(values).all() for values in self._net.parameters.values()):
            raise ValueError("teacher must have finite weights; has it diverged?")
        self.dim = tokens_of(net) * net.dim
        self.basis = self._net.W.astype(float)
        self._predicts_classes = net._head.predicts_classes
        self._prepared = DeviceCache()

    def read_only(self) -> Any:
        for values in self._net.parameters.values():
            values.flags.writeable = False
        return copy.copy(self._net)

    def _of_tile(self, x: Array) -> Array:
        return self._prepared.get(backend_of(x), x.dtype, self._converted).predict(x, threads=1)

    def _converted(self, backend: Backend, dtype: np.dtype) -> Any:
        return self._net._with_first_layer(self.basis.astype(dtype)).to(backend.name)


@constructor
@declare(
    "inputs", "teacher", "noise", "on", "sign",
    fields=lambda task: {} if task._is_default else {"vectors": task.vectors},
)  # fmt: skip
class Labelled(Immutable, Task):
    """x from the model ``inputs``, and y = teacher(x) + noise.

    ``teacher`` is a ``MultiIndex``, or a network, of which a frozen copy is kept. It is
    evaluated in the precision of the samples. With ``sign`` the label is +1 where y > 0, and −1
    elsewhere.

    Noise is added to each of the teacher's outputs. If it has several, the label is all of them
    with ``vectors=True``, and the number of the largest with ``vectors=False``. By default a
    ``TwoLayerNet`` or an ``MLP`` gives that class number, and other teachers give vectors.

    A number for ``noise`` is the standard deviation of a normal. For another law, give a model of
    dim 1, such as ``StudentT(1, 3)``, or a distribution in any form that ``Independent`` takes,
    such as ``scipy.stats.t(3, scale=0.1)``. It is added as it is, with its own mean and scale.

    With ``on="latents"`` the teacher sees the z behind x, as the model's equation names it: for
    ``HiddenManifold``, ``HermiteModel``, ``TanhGenerator``, ``NLGP`` and ``JointGaussian``, and ξ
    for ``Gaussian``.

    ``directions`` holds the rows of a teacher of the inputs as "u1", "u2", …, if it has at most
    32, and those of the inputs with "inputs." before their names.

    >>> import hermfast as hf
    >>> teacher = hf.TwoLayerNet(5, 2, activation="erf", rng=1)
    >>> x, y = Labelled(hf.Gaussian(dim=5), teacher).sample(100, rng=0)
    >>> bool((y == teacher.predict(x)).all())
    True
    """

    def __init__(
        self,
        inputs: Model,
        teacher: Any,
        *,
        noise: Any = 0,
        on: str = "inputs",
        sign: bool = False,
        vectors: bool | None = None,
    ) -> None:
        seen = seen_by_teacher(inputs, on)
        self.inputs = inputs
        self.dim = inputs.dim
        self._noise = checked_noise(noise)
        self.noise = self._noise.given
        self.on = on
        self.sign = flag("sign", sign)
        self._teacher = _checked_teacher(teacher)
        self._outputs: int | None = getattr(teacher, "outputs", None)
        by_default = self._outputs is not None and not self._teacher._predicts_classes
        self.vectors = by_default if vectors is None else flag("vectors", vectors)
        self._is_default = self.vectors == by_default
        if self.vectors and self._outputs is None:
            raise ValueError("vectors needs a teacher with several outputs, and this has one")
        if self.sign and self._outputs is not None and not self.vectors:
            raise ValueError(
                f"sign needs a teacher with one output, and this has outputs={self._outputs}, "
                "which gives class numbers; leave sign out"
            )
        tokens = tokens_of(teacher)
        if tokens > 1 and tokens_of(inputs) > 1:
            agreed_size("the number of tokens", {"inputs": tokens_of(inputs), "teacher": tokens})
        vars(self).update(tokens=tokens, label_dim=self._outputs if self.vectors else None)
        self._latents: Any = seen if on == "latents" else None
        lengths = {f"the {on}": seen.dim, "teacher": self._teacher.dim}
        agreed_size("the teacher's dimension", lengths)

    @property
    def teacher(self) -> Any:
        """A network's weights are read-only; its ``copy()`` can be trained."""
        held = self._teacher
        return held.read_only() if isinstance(held, FrozenNetwork) else held

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        planted = self.inputs.directions if tokens_of(self.inputs) == self.tokens else {}
        named = {f"inputs.{name}": vector for name, vector in planted.items()}
        if self.on == "latents" or len(self._teacher.basis) > _MAX_DIRECTIONS:
            return named
        rows = {f"u{k}": row for k, row in enumerate(self._teacher.basis, 1) if row.any()}
        return directions_of(self, rows) | named

    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x, y, self.label_dim)
        fill_in_place(self.inputs, x, key, start)
        backend = backend_of(x)
        widest = max(self._teacher.dim, self._outputs or 1)
        for span in spans(0, len(x), backend.tile_rows(widest)):
            seen = x[span]
            if self._latents is not None:
                seen = backend.empty((len(seen), self._latents.dim), x.dtype)
                self._latents.fill(seen, key, start + span.start)
            y[span] = self._labels(self._teacher._of_tile(seen), key, start + span.start)

    def gaussian_equivalent(self) -> Labelled:
        """The same teacher on the inputs' Gaussian equivalent. The noise keeps its law.

        On latents, it also keeps the covariance of x with z.
        """
        if self._latents is None:
            return self._rebuilt(self.inputs.gaussian_equivalent(), self.teacher)
        return self._rebuilt(equivalent_with_latents(self.inputs, self._latents), self.teacher)

    def _rebuilt(self, inputs: Model, teacher: Any) -> Labelled:
        return Labelled(
            inputs, teacher, noise=self.noise, on=self.on, sign=self.sign, vectors=self.vectors
        )

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return narrowings(self.inputs)

    def _labels(self, values: Array, key: Key, start: int) -> Array:
        """From the teacher's own values."""
        if self.noise:
            noise = backend_of(values).empty(values.shape, values.dtype)
            self._noise.fill(noise, with_part(key, Part.LABELS).substream(OWN_SUBSTREAMS), start)
            values = values + noise
        return self._read_off(values)

    def _read_off(self, values: Array) -> Array:
        """The labels, from values that have their noise."""
        backend = backend_of(values)
        # Adding 0 · values keeps an overflow or a NaN from passing for a class.
        if self._outputs is not None and not self.vectors:
            return values.argmax(axis=1) + 0 * values.max(axis=1)
        return backend.xp.where(values > 0, 1, -1) + 0 * values if self.sign else values

    @property
    def _class_labels(self) -> Array | None:
        if self.vectors:
            return None
        if self._outputs is not None:
            return np.arange(self._outputs, dtype=np.float32)
        return class_numbers(2) if self.sign else None


def _checked_teacher(teacher: Any) -> MultiIndex | FrozenNetwork:
    if isinstance(teacher, MultiIndex):
        return teacher
    if hasattr(type(teacher), "_with_first_layer"):  # a class that models cannot import
        return FrozenNetwork(teacher)
    raise TypeError(
        f"teacher must be a network or a MultiIndex, got {type(teacher).__name__}; "
        "for a function, use MultiIndex(basis, function)"
    )


def seen_by_teacher(inputs: Any, on: Any) -> Model:
    """The inputs, or their latents."""
    if not isinstance(inputs, Model):
        raise TypeError(
            f"inputs must be a hermfast.Model, such as Gaussian(dim=…), got {type(inputs).__name__}"
        )
    if one_of("value of on", on, ("inputs", "latents")) == "inputs":
        return inputs
    return latents_of(inputs)
