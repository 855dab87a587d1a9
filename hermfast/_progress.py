"""Progress bars."""

from typing import Any

from tqdm import tqdm


def progress_bar(progress: bool | None, *arguments: Any, **options: Any) -> "tqdm[Any]":
    """A ``tqdm`` that None shows only in a terminal."""
    options["disable"] = None if progress is None else not progress
    return tqdm(*arguments, **options)
