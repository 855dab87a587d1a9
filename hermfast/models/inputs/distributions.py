"""SciPy's distributions as tables of a name and parameters, which a file can hold."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from hermfast._core.checks import one_of, real_array
from hermfast_kernels.types import Array

_LISTED = "rv_discrete"  # the name for values xk with probabilities pk
_DEFAULTS = {"loc": 0, "scale": 1}


def distribution_table(argument: str, given: Any) -> dict[str, Any]:
    """Such as {"name": "t", "df": 3.0, "loc": 0.0, "scale": 1.0}, however the law was written."""
    if isinstance(given, str):
        given = {"name": given}
    values = dict(given) if isinstance(given, Mapping) else _table_of(argument, given)
    name = one_of(f"name of {argument}", values.pop("name", None), [*_families(), _LISTED])
    if name == "levy_stable":  # at alpha = 1.5, SciPy's chance of exceeding 1,000 is 0
        raise ValueError(
            f"{argument} cannot be levy_stable, since SciPy's quantiles cut off its tails; "
            "t with df = alpha has tails of the same power"
        )
    table: dict[str, Any] = {"name": name}
    known = _parameter_names(name)
    for parameter in values:
        one_of(f"parameter of {name}", parameter, known)
    for parameter in known:
        if parameter not in values | _DEFAULTS:
            raise ValueError(f"{argument} needs a value for {parameter}, a parameter of {name}")
        value = real_array(f"{argument}.{parameter}", (_DEFAULTS | values)[parameter]).astype(float)
        value.flags.writeable = False
        table[parameter] = value if value.ndim else float(value)
    return table


def frozen(table: Mapping[str, Any]) -> Any:
    """The distribution that a table stands for."""
    from scipy import stats

    values = dict(table)
    name = values.pop("name")
    if name == _LISTED:
        return stats.rv_discrete(values=(values["xk"], values["pk"]))(loc=values["loc"])
    return _families()[name](**values)


def chances_about(table: Mapping[str, Any], x: Array) -> Array:
    """Of a value up to x, and of one above it, as (rows, 2)."""
    distribution = frozen({**table, "loc": 0})
    x = x - table["loc"]
    if is_discrete(distribution) and table["name"] != _LISTED:
        x = np.floor(x)  # between whole numbers, some of SciPy's formulas are wrong
    return np.column_stack([distribution.cdf(x), distribution.sf(x)])


def is_discrete(distribution: Any) -> bool:
    return hasattr(distribution, "pmf")


@cache
def _families() -> dict[str, Any]:
    """All that a name can stand for, so that no text reaches anything else in SciPy."""
    from scipy import stats

    kinds = stats.rv_continuous, stats.rv_discrete
    return {name: each for name, each in vars(stats).items() if isinstance(each, kinds)}


def _parameter_names(name: str) -> list[str]:
    """In the order in which SciPy takes them."""
    if name == _LISTED:
        return ["loc", "xk", "pk"]
    family = _families()[name]
    shapes = (family.shapes or "").replace(",", " ").split()
    return [*shapes, "loc"] if is_discrete(family) else [*shapes, "loc", "scale"]


def _table_of(argument: str, distribution: Any) -> dict[str, Any]:
    """For a frozen distribution, or a bare one."""
    from scipy import stats

    family = getattr(distribution, "dist", distribution)
    name = getattr(family, "name", "")
    if isinstance(family, stats.rv_discrete) and hasattr(family, "xk"):
        table = {"name": _LISTED, "xk": family.xk, "pk": family.pk}
    elif type(family) is type(_families().get(str(name), stats.norm)):
        table = {"name": name}
    else:
        raise TypeError(
            f"{argument} must be one of the distributions that scipy.stats names in lower case, "
            f'as scipy.stats.t(3), "laplace" or {{"name": "t", "df": 3}} are, got '
            f"{type(family).__name__}; for another law, write a Model that uses key.fill_uniform"
        )
    by_position = zip(
        _parameter_names(table["name"]), getattr(distribution, "args", ()), strict=False
    )
    return table | dict(by_position) | getattr(distribution, "kwds", {})
