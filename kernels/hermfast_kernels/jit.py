"""The decorators that compile CPU code."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import overload

from hermfast_kernels.notice import announce_compiling, report_no_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# "contract" allows fused multiply-adds and nothing else, so NaN and infinity survive.
# numba-cuda also takes it as leave to divide float32 approximately, to two units in the last place.
# The NumPy error model drops the division checks that would stop loops from vectorising.
_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy"}


class _Announcer(event.Listener):
    """Numba sends this event only when the cache has failed to supply a kernel."""

    def on_start(self, compilation: Any) -> None:
        dispatcher = compilation.data.get("dispatcher")
        if dispatcher in _kernels:
            announce_compiling()
        if dispatcher in _uncached:
            report_no_cache(_uncached[dispatcher])

    def on_end(self, compilation: Any) -> None:
        """Nothing is left to say."""


_kernels: set[Any] = set()
_uncached: dict[Any, Exception] = {}
event.register("numba:compile", _Announcer())


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL, and cache on disk where that is possible."""
    return _compiled(function, _OPTIONS | {"_nrt": True})


def borrowing_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so need not count references to its arrays.

    Handing a tuple of arrays to a helper would otherwise cost two atomic operations for each.
    """
    return _compiled(function, _OPTIONS | {"_nrt": False})


def _compiled(function: Function, options: dict[str, Any]) -> Function:
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
    _kernels.add(dispatcher)
    # The import too can fail, in any way, once Numba's private classes change.
    try:
        from hermfast_kernels import cache

        cache.attach(dispatcher)
    except Exception as error:
        _uncached[dispatcher] = error
    return cast(Function, dispatcher)


def _cpu_options() -> dict[str, Any]:
    """Helpers are never called from Python or C, so they need no machine code of their own."""
    options: dict[str, Any] = {"no_cfunc_wrapper": True}
    with contextlib.suppress(Exception):  # as with the cache
        from hermfast_kernels.linking import HelperCompiler

        options["pipeline_class"] = HelperCompiler
    return options


_CPU_OPTIONS = _cpu_options()


def _helper(function: Function, choose: Callable[..., Any], **own_options: Any) -> Function:
    """Let compiled code on either device call it, as the function that ``choose`` picks by type."""
    options = _OPTIONS | own_options
    for target, more in (("generic", {}), ("cpu", _CPU_OPTIONS)):
        overload(function, jit_options=options | more, strict=False, target=target)(choose)
    return function


def inline(function: Function) -> Function:
    """Mark a helper that is compiled into its callers, and stays callable as plain Python."""
    return _helper(function, lambda *_, **__: function, forceinline=True)


def compiled_as(implementation: Callable[..., Any]) -> Callable[[Function], Function]:
    """As ``inline``, for a helper that plain Python must work out in another way."""
    return lambda function: _helper(function, lambda *_, **__: implementation, forceinline=True)


def compiled_for_vectors(implementation: Callable[..., Any]) -> Callable[[Function], Function]:
    """As ``inline``, with this implementation unless the first argument is one number."""

    def mark(function: Function) -> Function:
        def choose(first: Any, *_: Any) -> Any:
            return function if isinstance(first, numba.types.Number) else implementation

        return _helper(function, choose, forceinline=True)

    return mark


def method(function: Function) -> Function:
    """Mark ``f(kind, …)``, which stands for the NamedTuple's method of that name, if it has one.

    Numba types a NamedTuple by its class, so compiled code holds that one method and no other.
    Beware that two such tuples without fields are equal, whatever their classes.
    """

    def choose(kind: Any, *arguments: Any) -> Any:
        return getattr(kind.instance_class, function.__name__, function)

    @functools.wraps(function)
    def in_python(kind: Any, *arguments: Any) -> Any:
        return getattr(type(kind), function.__name__, function)(kind, *arguments)

    return _helper(cast(Function, in_python), choose, forceinline=True)


def is_kind(kind: Any, cls: type) -> bool:
    """``isinstance`` for a NamedTuple; a constant once compiled."""
    return isinstance(kind, cls)


def _is_kind(kind: Any, cls: Any) -> Any:
    answer = kind.instance_class is cls.instance_class
    return lambda kind, cls: answer


_helper(is_kind, _is_kind, forceinline=True)


def routine(function: Function) -> Function:
    """Mark a larger helper, which the compiler may keep as one shared copy."""
    return _helper(function, lambda *_, **__: function, forceinline=False)


def reduction(function: Function) -> Function:
    """Mark a helper whose sums may be reordered, which is what lets them vectorise."""
    fastmath = {"contract", "reassoc"}
    return _helper(function, lambda *_, **__: function, forceinline=False, fastmath=fastmath)


def kept(function: Callable[..., Any], key: tuple[Any, ...], compiled: Callable[[], Any]) -> Any:
    """What ``compiled`` gives for a CUDA kernel, from the disk cache where that is possible."""
    try:
        from hermfast_kernels.cache import KeptCode

        entry = KeptCode(function, key)
        code = entry.load()
    except Exception as error:
        report_no_cache(error)
        return compiled()
    if code is None:
        code = compiled()
        try:
            entry.save(code)
        except OSError as error:
            report_no_cache(error)
    return code
