"""A narrow network whose head is the user's own formula."""

from __future__ import annotations

import keyword
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hermfast._core.checks import integer, parameter, suggestion
from hermfast._core.text import shortened
from hermfast.formulas import FormulaLike, is_name, kinds
from hermfast.formulas.arrays import Variables, entry_names
from hermfast.formulas.expression import ZERO, Expression
from hermfast.formulas.heads import CONSTANTS, NAMED_HEADS, checked_head, parse_head
from hermfast.formulas.operations import LIST
from hermfast.io.registry import UnknownFunctionError, users_functions
from hermfast.key import OWN_SUBSTREAMS, Key, Rng, Role, with_role
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.head import Head
from hermfast.nets.starts import check_start_memory, normal_rows
from hermfast_kernels.types import Array, Shape

_TAKEN = ("h", "W", *CONSTANTS, "cls", "of", "type")  # the last three, by saving and loading


@dataclass(frozen=True)
class IndexNetHead(Head):
    """f = formula(h, its parameters), for h of shape (tokens, units)."""

    formula: str
    tokens: int
    units: int
    parameter_shapes: Variables

    def __post_init__(self) -> None:
        vars(self).update(
            tokens=integer("tokens", self.tokens, 1),
            units=integer("width", self.units, 1),
            parameter_shapes=tuple(
                (_checked_name(name), tuple(shape)) for name, shape in self.parameter_shapes
            ),
        )
        is_named = is_name(self.formula, list(dict(self._variables)))
        given = _named(self.formula) if is_named else self.formula
        vars(self).update(formula=checked_head(given, self._variables))

    @property
    def _variables(self) -> Variables:
        return ("h", (self.tokens, self.units)), *self.parameter_shapes

    @property
    def _expression(self) -> Expression:
        return parse_head(self.formula, self._variables)

    def shapes(self, width: int, outputs: int | None) -> dict[str, Shape]:
        if width != self.units:
            raise ValueError(f"units must be the {width} rows of W, got {self.units}")
        return dict(self.parameter_shapes)

    def kernel(self, outputs: int | None) -> Any:
        return kinds.head_kind(self._expression, self._variables)

    def outputs(self, parameters: Mapping[str, Array]) -> int | None:
        head = self._expression
        return len(head.operands) if head.operation == LIST else None

    def has_slope(self) -> bool:
        slopes = kinds.head_slopes(self._expression, self._variables)
        return any(slopes[name] is not ZERO for name in entry_names(*self._variables[0]))

    def label(self, width: int) -> dict[str, Any]:
        return {"formula": shortened(self.formula), "tokens": self.tokens}


def _named(name: str) -> Any:
    known = {**NAMED_HEADS, **users_functions()}
    if name not in known:
        raise UnknownFunctionError(
            f"unknown head {name!r}; {suggestion(name, known)}. For one of your own, write a "
            "formula in h, or first import the module that marks it with @hermfast.register"
        )
    return known[name]


def _checked_name(name: Any) -> str:
    is_valid = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
    if not is_valid or name.startswith("_"):
        raise ValueError(f"a parameter needs a Python name that starts with a letter, got {name!r}")
    if name in _TAKEN or name in (field.name for field in fields(IndexNetHead)):
        raise ValueError(f"an IndexNet uses the name {name!r}; give the parameter another")
    return name


class IndexNet(FullNetwork, head=IndexNetHead):
    """f(x) = head(h, parameters), where row t of h, (tokens, width), is W times token t of x.

    A row x is ``tokens`` vectors of length ``dim``, side by side. W is (width, dim), and starts as
    N(0, 1/dim). f is a number, or else an array that is flattened row by row to ``outputs`` values.
    ``parameters`` maps names to the numbers or arrays that they start from. They train like W.

    ``head`` is a function written with NumPy; or text, such as "softmax(h @ h.T)"; or the name of
    a registered function; or one of "attention", "causal-attention", "linear-attention",
    "multi-head-attention", "two-layer-attention" and "pooled-relu". It is read once, and kept and
    saved as the text ``formula``. It may take up to 2,000 operations on single numbers.

    >>> import hermfast as hf
    >>> teacher = IndexNet(50, 1, "attention", tokens=2, rng=1)
    >>> task = hf.Labelled(hf.Tokens([hf.Gaussian(dim=50)] * 2), teacher)
    >>> student = IndexNet(50, 1, "attention", tokens=2, rng=0)
    >>> result = hf.train(student, task, steps=10_000, lr=0.01, rng=0)
    >>> student.outputs, bool(abs(result.overlap[0, -1, 0]) > 0.99)
    (4, True)
    """

    formula: str
    tokens: int

    def __init__(
        self,
        dim: int,
        width: int,
        head: FormulaLike,
        *,
        tokens: int = 1,
        parameters: Mapping[str, ArrayLike] | None = None,
        dtype: DTypeLike = np.float32,
        device: str = "cpu",
        rng: Rng = None,
    ) -> None:
        dim = integer("dim", dim, 1)
        if not isinstance(parameters, Mapping | None):
            raise TypeError(f"parameters must map names to numbers or arrays, got {parameters!r}")
        start = {
            name: parameter(f"parameters[{name!r}]", value, (0, 1, 2, 3), "of at most three axes")
            for name, value in (parameters or {}).items()
        }
        shapes = tuple((name, values.shape) for name, values in start.items())
        checked = IndexNetHead(head, tokens, width, shapes)  # type: ignore[arg-type]
        shape = checked.units, dim
        check_start_memory({"W": shape}, dtype, device)
        key = with_role(Key.from_rng(rng), Role.WEIGHTS).substream(OWN_SUBSTREAMS)
        self._draw = partial(normal_rows, shape, {"W": key})
        super().__init__(checked, start | self._draw(), dtype, device)

    def __repr__(self) -> str:
        return (
            f"IndexNet({self.dim}, {self.width}, {shortened(self.formula)!r}, "
            f"tokens={self.tokens}, dtype={self.dtype.name!r})"
        )
