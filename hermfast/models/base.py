"""The interface between data and learners: a source fills tiles from (key, first row)."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self, TypeGuard, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hermfast._core.backends import CPU, Backend, choose_backend
from hermfast._core.checks import (
    agreed_size,
    check_output,
    check_same_device,
    integer,
    parameter,
    real_array,
)
from hermfast._core.gpu import waits_for_foreign
from hermfast._core.samples import inputs, precision_of
from hermfast._core.tiles import spans, tile_rows
from hermfast.cumulants.series import MAX_ORDER
from hermfast.io.registry import DECLARED
from hermfast.io.reprs import described_repr
from hermfast.key import Key, Rng
from hermfast.models.densities.normal import Density, NoDensityError
from hermfast.models.sampling import fill_in_place, fill_tiles, output_array
from hermfast_kernels.types import Array, Shape

_Class = TypeVar("_Class")


class NoMomentError(NotImplementedError, ValueError):
    """A model's tails are too heavy for this moment to be finite."""


class Source(ABC):
    """What models and tasks have in common."""

    dim: int
    tokens: int = 1  # vectors in a row of our own sources, whose ``directions`` are as long as one
    _of_its_rows: ClassVar[tuple[str, ...]] = ()  # methods that hold only for one ``fill``

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name in cls._of_its_rows:
            owner = next((base for base in cls.__mro__ if name in vars(base)), cls)
            fill = getattr(owner, "fill", None)
            is_written = fill is not None and not getattr(fill, "__isabstractmethod__", False)
            if is_written and fill is not getattr(cls, "fill", None):
                setattr(cls, name, _refusing_inherited(owner, name))

    def __repr__(self) -> str:
        return described_repr(self) or super().__repr__()

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        """name → a planted direction, (dim,). Learners report their overlaps with these."""
        return {}

    def _has_one_kernel(self, backend: Backend, dtype: np.dtype) -> bool:
        """Whether ``fill`` is one launch, with no temporary of the size of x."""
        return False

    def _stays_finite(self, dtype: np.dtype) -> bool:
        """Whether it is known that no sample can overflow."""
        return False


class Immutable:
    """Public attributes are set once, since samplers keep tables that were built from them."""

    _refuses_overflow = True  # a user's source may mean an infinity or a NaN, but ours never do

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and (name in self.__dict__ or hasattr(type(self), name)):
            raise AttributeError(f"a source's {name} cannot be changed; build a new one")
        super().__setattr__(name, value)

    def _with(self, **attributes: Any) -> Self:
        """A copy with these attributes, or itself if it has them. No cache may depend on them."""
        if all(getattr(self, name) is value for name, value in attributes.items()):
            return self
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_kept_density"}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        for value in state.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False  # pickling forgets it


class Model(Source):
    """A distribution of inputs. Subclasses set ``dim`` and write ``fill``.

    >>> class Signs(Model):
    ...     dim = 3
    ...     def fill(self, x, key, start):
    ...         key.fill_normal(x, start)
    ...         x[:] = np.sign(x)
    >>> np.abs(Signs().sample(2, rng=0)).tolist()
    [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]
    """

    _of_its_rows = "mean", "cov", "logpdf", "expand"

    @abstractmethod
    def fill(self, x: Array, key: Key, start: int) -> None:
        """Write rows ``start``, ``start + 1``, … of the stream into x, of shape (rows, dim).

        Row i must depend on ``key`` and i alone. Several threads may call this at once.
        On the GPU the arrays are CuPy's.
        """

    def fill_where(self, x: Array, key: Key, start: int, where: Array) -> None:
        """As ``fill``, for the rows flagged in the boolean vector ``where``; the rest are kept.

        Override it if skipping the other rows saves time.
        """
        every_row = np.empty_like(x)
        fill_in_place(self, every_row, key, start)
        x[where] = every_row[where]

    @waits_for_foreign
    def sample(
        self,
        n: int,
        *,
        rng: Rng = None,
        start: int = 0,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        out: Array | None = None,
        threads: int | None = None,
    ) -> Array:
        """Rows ``start`` to ``start + n`` of the stream, as (n, dim).

        ``dtype`` is float32 unless ``out`` is given, which is then filled and returned.
        ``device="cuda"`` or an ``out`` on the GPU gives CuPy arrays; the default is the CPU.
        ``rng`` is anything that ``Key.from_rng`` takes, and ``threads`` is as in ``train``.

        >>> import hermfast as hf
        >>> model = hf.HermiteModel([0, 1, 0.2], dim=3)
        >>> bool((model.sample(7, rng=0)[3:] == model.sample(4, rng=0, start=3)).all())
        True
        """
        backend = choose_backend(device, out)
        x = output_array("out", out, (integer("n", n), self.dim), dtype, backend)
        fill_tiles(self, backend, rng, start, threads, x=x)
        return x

    def mean(self) -> Array:
        """The exact mean, (dim,)."""
        raise NotImplementedError(f"{type(self).__name__} does not define mean()")

    def cov(self) -> Array:
        """The exact covariance, (dim, dim)."""
        raise NotImplementedError(f"{type(self).__name__} does not define cov()")

    def gaussian_equivalent(self) -> Model:
        """The Gaussian with this model's mean and covariance."""
        return _gaussian(mean=self.mean(), cov=self.cov())

    def cumulants(self, order: int, direction: ArrayLike) -> Array:
        """The exact cumulants 1..order of direction·x, as (order,).

        ``direction`` is (dim,), and is not normalised.

        >>> import hermfast as hf
        >>> hf.HermiteModel([0, 0, 1], dim=2).cumulants(3, [1, 1])
        array([ 0.,  4., 16.])
        """
        order = integer("order", order, 1, MAX_ORDER)
        vector = parameter("direction", direction, (1,), "(dim,)")
        agreed_size("the dimension", {"the model": self.dim, "direction": len(vector)})
        cls = type(self) if is_built_in(self) else Model
        return cls._exact_cumulants(self, order, vector)

    def _exact_cumulants(self, order: int, direction: Array) -> Array:
        """The arguments have been checked."""
        if order > 2:
            raise NotImplementedError(
                f"{type(self).__name__} has no exact cumulants above order 2; use "
                "hermfast.cumulants.estimate on its samples"
            )
        return np.array([direction @ self.mean(), direction @ self.cov() @ direction])[:order]

    def logpdf(self, x: ArrayLike) -> Array:
        """The log of the density at each row of x, (rows, dim), as (rows,) in float64.

        It is −inf where the model never goes. A model that has no density, such as a Gaussian
        with a singular covariance, or none that can be computed, raises NotImplementedError with
        the reason. Define it in a model of your own to let ``hermfast.theory.bayes`` use it.

        >>> import hermfast as hf
        >>> chi_square = hf.HermiteModel([1, 0, 1], dim=1)  # z²
        >>> np.exp(chi_square.logpdf([[-1], [1]])).round(4)
        array([0.   , 0.242])
        """
        rows = inputs(real_array("x", x), self.dim)
        logs = np.empty(len(rows))
        try:
            density = self._kept_density
            for span in spans(0, len(rows), tile_rows(self.dim)):
                tile = CPU.finite_tile("x", rows[span], precision_of(rows), span.start)
                with np.errstate(over="ignore"):  # far enough out, the logarithm is −inf too
                    logs[span] = density(tile)
        except NoDensityError as error:
            raise NoDensityError(
                f"this {type(self).__name__} has no known density: {error}"
            ) from None
        return logs

    def _density(self) -> Density:
        """A function from a checked tile to its log densities."""
        raise NoDensityError("in a model of your own, define logpdf(x)")

    @cached_property
    def _kept_density(self) -> Density:
        return self._density() if is_built_in(self) else Model._density(self)

    def equivalent(self, order: int, *, degree: int | None = None) -> Model:
        """A model with the same cumulants 1..order, and as near Gaussian as it can be beyond.

        Order 0 is N(0, I), order 1 is N(mean, I), and order 2 is the Gaussian equivalent.
        """
        if integer("order", order) > 2:
            raise ValueError(
                "order must be at most 2, except for a HermiteModel whose units are independent, "
                f"got {order}"
            )
        if order == 2:
            return self.gaussian_equivalent()
        if order == 0:
            return _gaussian(dim=self.dim)
        return _gaussian(dim=self.dim, mean=self.mean())


class Task(Source):
    """A distribution of labelled inputs. Subclasses set ``dim`` and write ``fill``.

    Learners take any object with those two; subclassing adds ``sample``. If a label is a vector
    and not a number, set ``label_dim`` to its length.

    >>> class Product(Task):
    ...     dim = 2
    ...     def fill(self, x, y, key, start):
    ...         key.fill_normal(x, start)
    ...         y[:] = x[:, 0] * x[:, 1]
    >>> [part.shape for part in Product().sample(5, rng=0)]
    [(5, 2), (5,)]
    """

    label_dim: int | None = None
    _of_its_rows = "gaussian_equivalent", "equivalent", "label_variance"

    @abstractmethod
    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        """Write rows ``start``, ``start + 1``, … into x, (rows, dim), and y.

        y is (rows,), or (rows, label_dim). Row i must depend on ``key`` and i alone.
        Several threads may call this at once. On the GPU the arrays are CuPy's.
        """

    @waits_for_foreign
    def sample(
        self,
        n: int,
        *,
        rng: Rng = None,
        start: int = 0,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        out: tuple[Array, Array] | None = None,
        threads: int | None = None,
    ) -> tuple[Array, Array]:
        """Rows ``start`` to ``start + n`` of the stream, as x (n, dim) and y (n,).

        Labels that are vectors are (n, label_dim).
        ``dtype`` is float32 unless the pair ``out`` is given, which is then filled and returned.
        ``device="cuda"`` or an ``out`` on the GPU gives CuPy arrays; the default is the CPU.
        ``rng`` is anything that ``Key.from_rng`` takes, and ``threads`` is as in ``train``.

        >>> import hermfast as hf
        >>> x, y = hf.Classification(hf.Gaussian(dim=2), hf.Gaussian(mean=[1, 1])).sample(5, rng=0)
        >>> x.shape, y.shape
        ((5, 2), (5,))
        """
        n = integer("n", n)
        if out is not None and not (isinstance(out, tuple | list) and len(out) == 2):
            raise TypeError(f"out must be a pair of arrays (x, y), got {type(out).__name__}")
        backend = choose_backend(device, *(out or ()))
        x = output_array("out[0]", None if out is None else out[0], (n, self.dim), dtype, backend)
        shape = label_shape(self, n)
        y = output_array("out[1]", None if out is None else out[1], shape, x.dtype, backend)
        fill_tiles(self, backend, rng, start, threads, x=x, y=y)
        return x, y

    def _strata(self, size: int) -> list[tuple[Task, int]]:
        """The equally weighted pieces of a test set, each with its number of rows."""
        return [(self, size)]

    @property
    def _fixed_rows(self) -> Task | None:
        """The ``Dataset`` or ``FixedSet`` that it shows again and again, if any."""
        return None

    def _fresh(self) -> Task | None:
        """The same task on rows that never come again; None if no source of those is known."""
        return self

    @property
    def _class_labels(self) -> Array | None:
        """The labels of its classes, in order, if they are known without drawing rows."""
        return None


def draws_as(source: object, cls: type[_Class]) -> TypeGuard[_Class]:
    """``isinstance``, but False for a subclass that overrides ``fill``.

    Such a subclass has other rows, so no shortcut that rests on the law of ``cls`` holds for it.
    """
    return isinstance(source, cls) and type(source).fill is cls.fill  # type: ignore[attr-defined]


def is_built_in(source: object) -> bool:
    """Whether its rows are those of one of hermfast's classes, whose private methods then hold."""
    bases = (cls for cls in type(source).__mro__ if issubclass(cls, Source))
    ours = [cls for cls in bases if cls.__module__.startswith("hermfast.")]
    return bool(ours) and draws_as(source, ours[0])


def _gaussian(**arguments: Any) -> Model:
    """By its declaration: Gaussian is a Model, so its module imports this one."""
    return DECLARED["Gaussian"].build(**arguments)


def _refusing_inherited(owner: type, name: str) -> Callable[..., Any]:
    """In place of ``owner``'s method, for a subclass with other rows. ``super()`` still gets it."""

    def method(self: Source, *arguments: Any, **keywords: Any) -> Any:
        cls = type(self)
        if getattr(cls, name) is method:
            raise NotImplementedError(
                f"{cls.__name__} overrides fill, so the {name}() of {owner.__name__} may be wrong "
                f"for it; define {name} in {cls.__name__}, and return super().{name}() there if "
                "that is still right"
            )
        return getattr(owner, name)(self, *arguments, **keywords)

    return method


def label_dim_of(task: Task) -> int | None:
    """Whether or not it subclasses ``Task``."""
    label_dim = getattr(task, "label_dim", None)
    return None if label_dim is None else integer("a task's label_dim", label_dim, 1)


def label_shape(task: Task, rows: int) -> Shape:
    label_dim = label_dim_of(task)
    return (rows,) if label_dim is None else (rows, label_dim)


def check_tile(dim: int, x: Array, y: Array | None = None, label_dim: int | None = None) -> None:
    """Refuse arguments of ``fill`` that would send a kernel out of bounds."""
    check_output("x", x)
    if x.ndim != 2 or x.shape[1] != dim:
        raise ValueError(f"x must have shape (rows, {dim}), got shape {x.shape}")
    if y is not None:
        check_output("y", y, shape=(len(x),) if label_dim is None else (len(x), label_dim))
        check_same_device(x=x, y=y)
