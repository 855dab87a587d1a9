"""Writing a file so that it is either whole or absent."""

import contextlib
import hashlib
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_MARK = ".hermfast-"


@contextlib.contextmanager
def atomic_writer(path: PathLike, *, text: bool = False) -> Iterator[IO[Any]]:
    """Open a temporary file beside ``path``, and give it that name once it is complete."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is a folder or a device, not a file")
    temporary = target.with_name(f"{_prefix(target)}{secrets.token_hex(6)}.part")
    options: dict[str, Any] = {"encoding": "utf-8", "newline": ""} if text else {}
    try:
        with temporary.open("x" if text else "xb", **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def _prefix(target: Path) -> str:
    return f"{_MARK}{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-"


def remove_leftovers(path: PathLike) -> None:
    """Delete the temporary files of writers of ``path`` that were killed."""
    target = Path(os.path.realpath(path))
    for leftover in target.parent.glob(f"{_prefix(target)}*.part"):
        leftover.unlink(missing_ok=True)


def remove_old_leftovers(folder: Path, seconds: float) -> None:
    """The same for every file of a folder, sparing recent ones, which may still be in use."""
    for leftover in folder.glob(f"{_MARK}*.part"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - leftover.stat().st_mtime > seconds:
                leftover.unlink()
