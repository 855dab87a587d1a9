"""Tables for the terminal."""

import math
from collections.abc import Sequence
from typing import Any


def aligned(lines: Sequence[Sequence[Any]]) -> str:
    """Columns padded with spaces. Floats get three significant digits."""
    cells = [[f"{c:.3g}" if isinstance(c, float) else str(c) for c in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def step_text(step: float) -> str:
    return f"{step:,.0f}" if math.isfinite(step) else "never"
