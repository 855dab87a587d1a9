"""Formulas: text or a NumPy function → one expression → its derivative, values and kernels.

The rest of hermfast holds a formula as its canonical text, which is also what is saved.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from hermfast._core.checks import suggestion
from hermfast.formulas.calculus import simplified, values_of
from hermfast.formulas.expression import FormulaError
from hermfast.formulas.text import parse, printed
from hermfast.formulas.tracing import trace
from hermfast_kernels.types import Array

__all__ = [
    "FormulaError",
    "FormulaLike",
    "checked_formula",
    "evaluate",
    "is_name",
    "name_or_formula",
]

FormulaLike: TypeAlias = str | Callable[..., Any]


def checked_formula(
    argument: str, given: Any, variables: Sequence[str], *, has_sums: bool = False
) -> str:
    """The canonical text of a formula in these variables. ``argument`` names it in errors.

    With ``has_sums`` the variables are vectors over a network's outputs, and may be summed.

    >>> import numpy as np
    >>> checked_formula("activation", lambda h: np.maximum(h, h / 10), ["h"])
    'max(h, h / 10)'
    """
    if not (isinstance(given, str) or callable(given)):
        raise TypeError(
            f"{argument} must be a formula in {', '.join(variables)}, as text or as a function, "
            f"got {given!r}"
        )
    read = parse if isinstance(given, str) else trace
    try:
        return printed(read(given, tuple(variables), has_sums))
    except FormulaError as error:
        raise FormulaError(f"{argument}: {error}") from error.__cause__


def is_name(given: Any, variables: Sequence[str]) -> bool:
    """Whether it is text such as "leaky-relu", which was not meant as a formula."""
    if not isinstance(given, str) or not re.fullmatch(r"[^\W\d][\w -]*", given):
        return False
    return set(variables).isdisjoint(re.findall(r"\w+", given))


def name_or_formula(
    argument: str, given: Any, names: Collection[str], variables: Sequence[str], **options: bool
) -> str:
    """One of these names, or else a formula's canonical text."""
    if isinstance(given, str) and given in names:
        return given
    if not (isinstance(given, str) or callable(given)) or is_name(given, variables):
        raise FormulaError(
            f"unknown {argument} {given!r}; {suggestion(given, names)}; "
            f"or write a formula in {', '.join(variables)}, such as abs({' - '.join(variables)})"
        )
    return checked_formula(argument, given, variables, **options)


def evaluate(text: str, /, **variables: Any) -> Array:
    """A checked formula's values, by NumPy or CuPy, in the precision of its variables.

    >>> evaluate("log(1 + exp(h))", h=[1000.0])
    array([1000.])
    """
    return values_of(simplified(parse(text, tuple(variables))), variables)
