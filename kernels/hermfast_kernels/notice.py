"""Telling the user why the first call is slow."""

import logging
from functools import cache

_cache_errors: list[Exception] = []


@cache
def announce_compiling() -> None:
    """Once per process. Python prints it to stderr unless the program has set up logging."""
    logging.getLogger("hermfast").warning(
        "hermfast: compiling kernels for this machine; each takes a few seconds on first use"
    )


def report_no_cache(error: Exception) -> None:
    """Only the first, since all kernels tend to fail alike."""
    if not _cache_errors:
        _cache_errors.append(error)
        logging.getLogger("hermfast").warning(
            "hermfast: compiled kernels cannot be kept on disk, so every process will compile them "
            "again (%s: %s). If no folder is writable, set NUMBA_CACHE_DIR to one that is",
            type(error).__name__,
            error,
        )


@cache
def report_no_graph(reason: str) -> None:
    logging.getLogger("hermfast").warning(
        "hermfast: a CUDA graph could not be captured (%s), so its kernels are launched one by "
        "one, which is slower",
        reason,
    )
