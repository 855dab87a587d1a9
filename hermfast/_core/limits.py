"""Sizes past which a request is refused at once. docs/formats.md lists them."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MAX_REPLICAS = 1_000_000
MAX_STEPS = 2**62
MAX_REPEATS = 2**31  # of a batch, and the rows in one
MAX_POINTS = 100_000_000  # of a schedule, a quadrature rule or a predicted path
MAX_DEGREE = 10_000  # of an expansion, whose time grows with the square of it
MAX_NESTING = 32  # of lists and tables in settings
MAX_FORMULA_OPERATIONS = 200  # different ones; compiling takes longer with each
MAX_FORMULA_LENGTH = 10_000  # characters
MAX_HEAD_OPERATIONS = 2000  # on single numbers
MAX_HEAD_LENGTH = 200_000  # characters; a function's text has every operation and number

ANY_DIM = "; to train at any dim, use a Padded task and an OverlapNet"

_ALWAYS_FITS = 1 << 26  # bytes; so that small arrays cost no call to the system
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# controller → the file of a group's quota, in the second and the first version of control groups
_QUOTA_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


class TooLargeError(ValueError, MemoryError):
    """A request that would not fit in memory."""


def check_memory(what: str, size: float, advice: str = "") -> None:
    """``what`` names the settings that ask for ``size`` bytes. ``advice`` ends the message."""
    if size > _ALWAYS_FITS and size > (limit := memory_limit()):
        raise TooLargeError(
            f"{what} would take {size / 2**30:,.3g} GiB, above the limit of {limit / 2**30:,.3g} "
            f"GiB, which is all the memory that this process may use{advice}"
        )


def memory_limit() -> float:
    """The machine's memory, or the process's own cap or its container's quota if that is lower."""
    limit = math.inf
    with suppress(ImportError):  # Windows tells neither
        import resource

        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
            cap = resource.getrlimit(kind)[0]
            if cap != resource.RLIM_INFINITY:
                limit = min(limit, cap)
    return min([limit, *_memory_quotas()])


def _memory_quotas() -> Iterator[int]:
    """Those of this process's control group and of the groups above it, as Docker and SLURM set."""
    with suppress(OSError):  # only Linux has them
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents) if controller in _QUOTA_FILES else ():
                with suppress(OSError, ValueError):  # not visible from a container, or "max"
                    yield int(
                        (_GROUPS / controller / folder / _QUOTA_FILES[controller]).read_text()
                    )
