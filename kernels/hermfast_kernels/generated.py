"""Classes whose methods hermfast has written from a formula.

Each is named by a digest of its source. Numba and the disk cache know a class by its name, so an
edited formula can never meet another's kernel.
"""

import copyreg
import hashlib
import math
import threading
from collections import namedtuple
from typing import Any

import numpy as np

from hermfast_kernels.cpu import packed
from hermfast_kernels.cpu.heads import protocol
from hermfast_kernels.scalar import functions, losses, optimisers

_NAMES = {
    "functions": functions,
    "losses": losses,
    "optimisers": optimisers,
    "packed": packed,
    "protocol": protocol,
    "math": math,
    "inf": math.inf,
    "np": np,
}

_lock = threading.Lock()


class _Generated(type):
    """Such a class is pickled as its source, since another process may not have made it."""

    recipe: tuple[str, int, str]


def generated_class(title: str, numbers: int, members: str) -> Any:
    """A named tuple of so many numbers. ``members`` is source, which sees ``_NAMES``."""
    name = f"{title}_{hashlib.sha256(f'{numbers} {members}'.encode()).hexdigest()[:32]}"
    with _lock:  # cloudpickle leaves a class to ``copyreg`` only if its module has it
        if name not in globals():
            body = {"__module__": __name__, "__slots__": (), "recipe": (title, numbers, members)}
            exec(compile(members, f"<{name}>", "exec"), {"__name__": __name__, **_NAMES}, body)
            fields = namedtuple("Numbers", [f"number{i}" for i in range(numbers)])  # type: ignore[misc]
            globals()[name] = _Generated(name, (fields,), body)
    return globals()[name]


copyreg.pickle(_Generated, lambda cls: (generated_class, cls.recipe))
