"""From the formulas of a ``Rule`` to the kernels' definition of it."""

import keyword
import numbers
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from hermfast.formulas import FormulaError, checked_formula, kinds
from hermfast.formulas.calculus import simplified, values_of
from hermfast.formulas.expression import Expression, substituted
from hermfast.formulas.text import FUNCTIONS, parse
from hermfast_kernels.scalar.optimisers import MAX_MOMENTS, StepRule

VARIABLES = ("g", "w", "t")


def checked_rule(step: Any, states: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
    """Their canonical texts."""
    for name in states:
        is_word = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        if not is_word or name.startswith("_") or name in (*VARIABLES, *FUNCTIONS, "pi"):
            raise FormulaError(f"rename the state {name!r}: use a word that no formula knows yet")
    variables = *VARIABLES, *states
    texts = {
        name: checked_formula(name, str(given) if _is_number(given) else given, variables)
        for name, given in {"step": step, **states}.items()
    }
    step = texts.pop("step")
    _check_first_step(*_expressions(step, tuple(texts.items())))
    return step, texts


def _is_number(given: Any) -> bool:
    return isinstance(given, numbers.Real) and not isinstance(given, bool)


@lru_cache(maxsize=256)
def rule_kind(step: str, states: tuple[tuple[str, str], ...], has_decay: bool) -> StepRule:
    return kinds.rule_kind(*_expressions(step, states), has_decay)


def _expressions(
    step: str, states: tuple[tuple[str, str], ...]
) -> tuple[Expression, dict[str, Expression]]:
    """The step, and each new state that a later step reads, in terms of the old states."""
    variables = *VARIABLES, *dict(states)
    written = {name: parse(text, variables) for name, text in (*states, ("step", step))}
    # A state that is a number is a constant, and has that value from the start.
    new = {name: expression for name, expression in written.items() if expression.is_number}
    for name, expression in written.items():
        new[name] = substituted(expression, **new)
    needed = _needed(written)
    for name in written.keys() - needed:
        raise FormulaError(
            f"the step does not depend on the state {name!r}; use it, or leave it out. "
            "The learning rate is an argument of train"
        )
    if "g" not in needed:
        raise FormulaError(f"step must depend on the gradient g, got {step}")
    read = frozenset().union(*(expression.variables for expression in new.values()))
    kept = {name: simplified(new[name]) for name, _ in states if name in read}
    if len(kept) > MAX_MOMENTS:
        raise FormulaError(
            f"a Rule can carry at most {MAX_MOMENTS} states from step to step, got {len(kept)}"
        )
    return simplified(new["step"]), kept


def _needed(written: Mapping[str, Expression]) -> set[str]:
    needed = {"step"}
    for _ in written:
        needed = needed.union(*(written[name].variables for name in needed & written.keys()))
    return needed


def _check_first_step(step: Expression, states: Mapping[str, Expression]) -> None:
    start = {"g": np.array([-0.7, 0.3]), "w": 0.2, "t": 0.0} | dict.fromkeys(states, 0.0)
    if not np.isfinite(values_of(step, start)).all():
        raise FormulaError(
            "the first step would not be finite. States start at 0, and t counts from 0, "
            "so a correction for that start is written as in m / (1 - 0.9 ** (t + 1))"
        )
