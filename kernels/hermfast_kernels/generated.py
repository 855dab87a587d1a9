"""Classes whose methods hermfast has written from a formula.

Each is named by a digest of its source. Numba and the disk cache know a class by its name, so an
edited formula can never meet another's kernel.
"""

import hashlib
import math
import textwrap
import threading
from typing import Any, NamedTuple

import numpy as np

from hermfast_kernels.scalar import functions, losses, optimisers

__all__ = ["NamedTuple", "functions", "generated_class", "losses", "math", "np", "optimisers"]

_lock = threading.Lock()


def generated_class(title: str, numbers: int, members: str) -> Any:
    """A NamedTuple of so many numbers. ``members`` is source, which sees this module's names."""
    fields = "".join(f"number{i}: float\n" for i in range(numbers))
    body = textwrap.indent(fields + members, "    ")
    name = f"{title}_{hashlib.sha256(body.encode()).hexdigest()[:32]}"
    with _lock:
        if name not in globals():
            exec(compile(f"class {name}(NamedTuple):\n{body}", f"<{name}>", "exec"), globals())
    return globals()[name]
