"""Objects as trees of plain values, made from the same fields that a saved file holds."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from hermfast._core.gpu import on_gpu, to_host
from hermfast._core.tiles import spans
from hermfast.io.arguments import arguments_of, plain_defaults
from hermfast.io.registry import declaration_of
from hermfast_kernels.types import Array

OWN = "a user's own"  # the type of an object that is not declared

_LISTED = 8  # values; a larger array is described by this many projections
_BLOCK = 1024  # values that share one set of the projections' weights
_BLOCKS_AT_ONCE = 256
_FAINTEST = 1e-9  # a column below this share of the largest may be mere rounding
_MEDIAN_OF = 1 << 16  # at least so many values, of a larger array


class Description(dict[str, Any]):
    """A table of settings. ``defaults`` stand for those that a record does not have."""

    def __init__(
        self, settings: Mapping[str, Any], defaults: Mapping[str, Any], subject: Any = None
    ) -> None:
        super().__init__(settings)
        self.defaults = defaults
        self.subject = subject


class ArraySketch(dict[str, Any]):
    """An array's shape, and a few values that another machine's rounding barely moves."""

    def __init__(self, array: Array) -> None:
        flat = array.reshape(-1)
        is_short = len(flat) <= _LISTED
        values = to_host(flat).astype(float) if is_short else _sketch(array)
        super().__init__(shape=list(array.shape), values=values.tolist())
        if len(flat):
            self["relative"] = _relative_sketch(flat).tolist()
        self.is_uniform = bool((flat == flat[:1]).all())
        self.text = ""  # for a label, if it can be said in a few characters
        if is_short:
            self.text = f"[{', '.join(f'{value:g}' for value in values)}]"
        elif self.is_uniform:
            self.text = f"{float(flat[0]):g}"


def describe(obj: Any) -> Any:
    """A subclass is described as its base, and a class of the user's only as ``OWN``.

    Registering a class changes nothing here, so that it refuses no earlier checkpoint.
    ``describe_arguments`` gives what registering adds.
    """
    if on_gpu(obj):
        return ArraySketch(obj)
    if isinstance(obj, np.ndarray) and obj.dtype.kind in "biuf":
        return ArraySketch(np.asarray(obj))
    if isinstance(obj, np.generic):
        obj = obj.item()
    if obj is None or isinstance(obj, bool | int | float | str):
        return obj
    if isinstance(obj, list | tuple):
        return [describe(item) for item in obj]
    if isinstance(obj, dict):
        return {str(name): describe(item) for name, item in obj.items()}
    declaration = declaration_of(type(obj))
    if declaration is None:
        return Description({"type": OWN}, {}, obj)
    fields = describe(declaration.fields(obj))
    base = declaration.cls
    return Description({"type": base.__name__, **fields}, defaults_of(base), obj)


def describe_arguments(name: str, descriptions: Sequence[Any]) -> dict[str, Description]:
    """The arguments of every registered source within each replica's description, by place."""
    distinct = {id(description): description for description in descriptions}
    arguments = {address: dict(_arguments_in(tree, "")) for address, tree in distinct.items()}
    if len(set(map(repr, arguments.values()))) == 1:
        owners = {name: descriptions[0]}
    else:
        owners = {f"{name}.{row}": description for row, description in enumerate(descriptions)}
    return {
        f"argument {owner}{place}": table
        for owner, description in owners.items()
        for place, table in arguments[id(description)].items()
    }


def _arguments_in(node: Any, place: str) -> Iterator[tuple[str, Description]]:
    if isinstance(node, Description) and (arguments := arguments_of(node.subject)) is not None:
        node = Description(describe(arguments), plain_defaults(type(node.subject)))
        yield place, node
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _arguments_in(child, f"{place}.{key}")


@cache
def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Its arguments' defaults, as settings record them."""
    defaults = {}
    for name, argument in inspect.signature(function).parameters.items():
        if argument.default is not argument.empty:
            is_dtype = name == "dtype" and argument.default is not None
            defaults[name] = np.dtype(argument.default).name if is_dtype else argument.default
    return defaults


def leaves(node: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Every value in nested tables and lists, with a dotted key like those of ``--set``."""
    if isinstance(node, ArraySketch) or not isinstance(node, dict | list | tuple):
        yield place, node
        return
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield from leaves(child, f"{place}.{key}" if place else str(key))


def _sketch(array: Array) -> Array:
    """Each column of a matrix counts on its own scale, so that a large one hides no other."""
    if array.ndim != 2 or array.dtype.kind != "f":
        return _projections(array.reshape(-1), np.ones(1))
    sizes = to_host(abs(array).max(axis=0)).astype(float)
    with np.errstate(all="ignore"):
        scales = np.maximum(sizes, _FAINTEST * sizes.max() or 1)
        return _projections(array.reshape(-1), scales) + _projections(np.log(scales), np.ones(1))


@np.errstate(all="ignore")
def _relative_sketch(flat: Array) -> Array:
    """Values above the median count by their logarithm, so that a few large ones hide no other."""
    sample = to_host(flat[:: max(1, len(flat) // _MEDIAN_OF)]).astype(float)
    median = np.quantile(np.abs(sample), 0.5, method="lower")
    largest = max(abs(float(flat.max())), abs(float(flat.min())))
    scale = max(median, _FAINTEST * largest) or 1
    return _projections(flat, np.array([scale], float), np.arcsinh)


def _projections(flat: Array, scales: Array, squash: Callable[..., Array] = np.asarray) -> Array:
    """Projections on fixed random vectors, which change if values are moved or edited.

    The values are first divided by ``scales``, which repeats to their length, and then squashed.
    """
    within_block, of_blocks = _projection_weights(-(-len(flat) // _BLOCK))
    total = np.zeros(_LISTED)
    for span in spans(0, len(flat), _BLOCK * _BLOCKS_AT_ONCE):
        values = to_host(flat[span]) / scales[np.arange(span.start, span.stop) % len(scales)]
        blocks = np.pad(squash(values), (0, -len(values) % _BLOCK)).reshape(-1, _BLOCK)
        first = span.start // _BLOCK
        with np.errstate(all="ignore"):
            total += (blocks @ within_block * of_blocks[first : first + len(blocks)]).sum(axis=0)
    return total


@lru_cache(maxsize=8)
def _projection_weights(blocks: int) -> tuple[Array, Array]:
    """Those of the places within a block, and those of the blocks."""
    generator = np.random.RandomState(0)  # NumPy promises never to change this stream
    within_block = generator.standard_normal((_BLOCK, _LISTED))
    return within_block, generator.standard_normal((blocks, _LISTED))
