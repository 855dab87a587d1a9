"""Telling the user why the first call is slow."""

import logging
from functools import cache


@cache
def announce_compiling() -> None:
    """Once per process. Python prints it to stderr unless the program has set up logging."""
    logging.getLogger("hermfast").warning(
        "hermfast: compiling kernels for this machine; each takes a few seconds on first use"
    )
