"""Writing a file, or several that belong together, so that they are either whole or absent."""

import contextlib
import errno
import hashlib
import os
import secrets
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, TypeAlias

from hermfast._core.signals import sigterm_as_exit, uninterrupted

PathLike: TypeAlias = str | os.PathLike[str]

_MARK = ".hermfast-"
# Within ``together``: each target's finished temporary file, or None if it is to be deleted.
_staged: ContextVar[dict[Path, Path | None] | None] = ContextVar("staged", default=None)


@contextlib.contextmanager
def atomic_writer(path: PathLike, *, text: bool = False) -> Iterator[IO[Any]]:
    """Open a temporary file beside ``path``, and give it that name once it is complete."""
    target = checked_target(path)
    temporary = target.with_name(f"{_prefix(target)}{secrets.token_hex(6)}.part")
    options: dict[str, Any] = {"encoding": "utf-8", "newline": ""} if text else {}
    try:
        with _errors_naming(path), temporary.open("x" if text else "xb", **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _publish(target, temporary)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def writing(target: Any, *, text: bool = False) -> contextlib.AbstractContextManager[IO[Any]]:
    """``atomic_writer`` for a path. An open file is used as it is, and left open."""
    if hasattr(target, "write"):
        return contextlib.nullcontext(target)
    return atomic_writer(target, text=text)


def reading(source: Any) -> contextlib.AbstractContextManager[IO[bytes]]:
    return contextlib.nullcontext(source) if hasattr(source, "read") else open(source, "rb")


def remove(path: Path) -> None:
    """Delete a file if it exists; within ``together``, when the others appear."""
    _publish(path, None)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Hold back what this thread writes and removes in the block, and apply it all at the end.

    An error, Ctrl-C or SIGTERM before then changes no file. Changes are applied in their order.
    """
    staged: dict[Path, Path | None] = {}
    token = _staged.set(staged)
    with sigterm_as_exit():
        try:
            yield
            with uninterrupted():
                for target, temporary in staged.items():
                    _apply(target, temporary)
        finally:
            _staged.reset(token)
            for temporary in filter(None, staged.values()):
                temporary.unlink(missing_ok=True)


def checked_target(path: PathLike) -> Path:
    """The file that ``path`` leads to, refusing a place where none can be written."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is a folder or a device, not a file")
    return target


def _publish(target: Path, temporary: Path | None) -> None:
    staged = _staged.get()
    if staged is None:
        _apply(target, temporary)
        return
    if earlier := staged.pop(target, None):
        earlier.unlink()
    staged[target] = temporary


def _apply(target: Path, temporary: Path | None) -> None:
    if temporary is None:
        target.unlink(missing_ok=True)
    else:
        os.replace(temporary, target)


@contextlib.contextmanager
def _errors_naming(path: PathLike) -> Iterator[None]:
    """The system's error for a failed write names no file, or the temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.filename and _MARK not in str(error.filename)):
            raise
        problem = f"cannot be written ({error.strerror})"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            problem += "; free some space or choose another disk, and try again"
        raise OSError(error.errno, problem, os.fspath(path)) from None


def _prefix(target: Path) -> str:
    return f"{_MARK}{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-"


def remove_leftovers(path: PathLike) -> None:
    """Delete the temporary files of writers of ``path`` that were killed."""
    target = Path(os.path.realpath(path))
    for leftover in target.parent.glob(f"{_prefix(target)}*.part"):
        leftover.unlink(missing_ok=True)


def remove_old_leftovers(folder: Path, seconds: float) -> None:
    """Delete a folder's temporary files, except recent ones, which may still be in use."""
    for leftover in folder.glob(f"{_MARK}*.part"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - leftover.stat().st_mtime > seconds:
                leftover.unlink()
