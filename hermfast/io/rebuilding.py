"""Whether a registered source would load as it is, which only its arguments can ensure."""

from typing import Any

import numpy as np

from hermfast.io.arguments import construct, own_attributes
from hermfast.io.descriptions import describe
from hermfast.io.identity import alike, mismatch

_PROBE_ROWS = 16


def check_rebuilds(source: Any, arguments: dict[str, Any]) -> None:
    """Refuse a source that was changed after it was built, or that drew itself without a seed."""
    rebuilt = construct(type(source), arguments)
    changed = [
        name
        for name, value in own_attributes(source).items()
        if mismatch(describe(value), describe(getattr(rebuilt, name, None)))
    ]
    # A cache or a counter differs too, but changes no row.
    if changed and not alike(_first_rows(source), _first_rows(rebuilt)):
        raise ValueError(
            f"cannot save this {type(source).__name__}: built again from its arguments it has "
            f"another {changed[0]}, and gives other rows. Give it a seed if it draws at random, "
            "and build a new one instead of changing it"
        )


def _first_rows(source: Any) -> Any:
    drawn = source.sample(_PROBE_ROWS, rng=0, dtype=float)
    return np.column_stack(drawn) if isinstance(drawn, tuple) else drawn
