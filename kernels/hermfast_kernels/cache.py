"""The disk cache of compiled kernels. It rests on Numba's private classes, so it may be absent."""

import contextlib
import hashlib
import os
import pickle
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from hermfast_kernels.notice import report_no_cache

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _stamp() -> bytes:
    """Changes with Numba's version, and with any kernel file, not only a kernel's own."""
    digest = hashlib.sha256(numba.__version__.encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


_STAMP = _stamp()


def _checksum(path: Path, payload: bytes) -> bytes:
    """It covers the stamp and the name, so a stale or misplaced file fails as a cut one does."""
    return hashlib.sha256(_STAMP + os.fsencode(path.name) + payload).digest()


def _read(path: Path) -> Any:
    """None unless the file is just as it was written: damaged machine code would crash us."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    payload = contents[:-_CHECKSUM_BYTES]
    if contents[-_CHECKSUM_BYTES:] != _checksum(path, payload):
        return None
    return pickle.loads(payload)


def _write(path: Path, value: Any) -> None:
    payload = dumps(value)
    scratch = path.with_name(f"{path.name}.tmp.{uuid.uuid4().hex[:16]}")
    try:
        scratch.write_bytes(payload + _checksum(path, payload))
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


class _KernelFiles:
    """One kernel's index, and a file of code for each signature, named by its key.

    Numba numbers them instead, so two processes that compile float32 and float64 at once can both
    take number 1, and leave an index that points to the wrong code.
    """

    def __init__(self, folder: str, stem: str) -> None:
        self._index = Path(folder, f"{stem}.nbi")

    def load(self, key: Any) -> Any:
        name = self._names().get(repr(key))
        return None if name is None else _read(self._index.with_name(name))

    def save(self, key: Any, code: Any) -> None:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        path = self._index.with_suffix(f".{int(digest[:12], 16)}.nbc")
        _write(path, code)
        _write(self._index, self._names() | {repr(key): path.name})

    def flush(self) -> None:
        self._index.unlink(missing_ok=True)

    def _names(self) -> dict[str, str]:
        """By each key's text, since another process may not have made a formula's class."""
        return _read(self._index) or {}


class _KernelCache(FunctionCache):
    """A failure here, from a full disk to a change in Numba, costs the cache and not the run."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        _replace(self, "_cache_file", _KernelFiles(self.cache_path, self._impl.filename_base))

    def load_overload(self, signature: Any, *arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(Exception):
            if not any(map(_has_outside_code, signature)):
                return super().load_overload(signature, *arguments, **options)
        return None

    def save_overload(self, signature: Any, *arguments: Any, **options: Any) -> None:
        try:
            if not any(map(_has_outside_code, signature)):
                super().save_overload(signature, *arguments, **options)
        except Warning:  # made an error, as the tests do to find a kernel that cannot be cached
            raise
        except Exception as error:
            report_no_cache(error)


def _has_outside_code(kind: Any) -> bool:
    """Whether a type holds a class from outside the kernels, whose edits the stamp would miss."""
    if not isinstance(kind, numba.types.BaseTuple):
        return False
    is_named = isinstance(kind, numba.types.BaseNamedTuple)
    if is_named and kind.instance_class.__module__.partition(".")[0] != __package__:
        return True
    return any(map(_has_outside_code, kind))


def _replace(owner: Any, name: str, value: Any) -> None:
    """Setting a name that Numba has dropped would leave its own, unchecked files in use."""
    if not hasattr(owner, name):
        raise AttributeError(f"Numba's {type(owner).__name__} has no {name}")
    setattr(owner, name, value)


class KeptCode:
    """A CUDA kernel's machine code for one ``key``. Raises as ``attach`` does.

    The key is nested tuples of plain values and classes, which count by their names.
    """

    def __init__(self, function: Callable[..., Any], key: tuple[Any, ...]) -> None:
        self._names = _names_in((function, key))
        self._files = _KernelCache(function)._cache_file if self._names else None

    def load(self) -> Any:
        return self._files and self._files.load(self._names)

    def save(self, code: Any) -> None:
        if self._files:
            self._files.save(self._names, code)


def _names_in(key: Any) -> Any:
    """None if it holds outside code, whose edits the stamp would miss."""
    if isinstance(key, tuple):
        names = [_names_in(part) for part in key]
        return None if None in names else names
    if not callable(key):
        return repr(key)
    is_ours = key.__module__.partition(".")[0] in (__package__, "builtins", "numpy")
    return f"{key.__module__}.{key.__qualname__}" if is_ours else None


def attach(dispatcher: Any) -> None:
    """Keep what this dispatcher compiles. Raises if no folder is writable, or Numba has changed."""
    _replace(dispatcher, "_cache", _KernelCache(dispatcher.py_func))
