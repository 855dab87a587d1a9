"""The decorators that compile CPU code, and the disk cache behind them."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import register_jitable

from hermfast_kernels.notice import announce_compiling

Function = TypeVar("Function", bound=Callable[..., Any])

# "contract" allows fused multiply-adds and nothing else, so NaN and infinity survive.
# numba-cuda also takes it as leave to divide float32 approximately, to two units in the last place.
# The NumPy error model drops the division checks that would stop loops from vectorising.
_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy"}


def _source_digest() -> bytes:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


_SOURCE_DIGEST = _source_digest()


class _CacheFiles(IndexDataCacheFile):
    """Names each compiled signature's file by its key.

    Numba numbers them instead, so two processes that compile float32 and float64 at once can both
    take number 1, and leave an index that points to the wrong code.
    """

    def save(self, key: Any, data: Any) -> None:
        name = self._data_name(int(hashlib.sha256(repr(key).encode()).hexdigest()[:12], 16))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})


class _PackageCache(FunctionCache):
    """Numba's cache, made stale by an edit to any kernel file and not only the kernel's own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, _SOURCE_DIGEST)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the cache, not the run
            super().save_overload(signature, compiled)


class _Announcer(event.Listener):
    """Numba sends this event only when the cache has failed to supply a kernel."""

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] in _kernels:
            announce_compiling()

    def on_end(self, compilation: Any) -> None:
        """Nothing is left to say."""


_kernels: set[Any] = set()
event.register("numba:compile", _Announcer())


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL, and cache on disk if any folder is writable."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    _kernels.add(dispatcher)
    with contextlib.suppress(RuntimeError):  # raised when no folder is writable
        dispatcher._cache = _PackageCache(function)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Mark a helper that is compiled into its callers, and stays callable as plain Python."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Mark a larger helper, which the compiler may keep as one shared copy."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def reduction(function: Function) -> Function:
    """Mark a helper whose sums may be reordered, which is what lets them vectorise."""
    options = _OPTIONS | {"fastmath": {"contract", "reassoc"}}
    return cast(Function, register_jitable(**options)(function))
