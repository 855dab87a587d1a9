"""What counts of a library's object in the digest of a user's code."""

import copyreg
import random
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from types import MethodType
from typing import Any

import numpy as np

from hermfast.io.users_modules import package_of

# Users may install their own code, so its package counts as theirs unless it is one of these.
LIBRARIES = {"jax", "mpmath", "numba", "numpy", "pandas", "scipy", "sklearn", "sympy", "torch"}
# These and their subclasses count by their type alone, as open files do.
_SURROUNDINGS = {"tqdm.tqdm", "matplotlib.Artist", "os._Environ", "weakref.ReferenceType"}
# Those behind numpy.random.normal, random.gauss and their like.
_GLOBAL_GENERATORS = vars(np.random.mtrand)["_rand"], vars(random)["_inst"]


def library_name(cls: type) -> str:
    return f"{package_of(cls.__module__)}.{cls.__qualname__}"


def held_by(value: Any) -> Any:
    """All that counts of a library's object, if it would not pickle so; and otherwise None."""
    if _SURROUNDINGS.intersection(map(library_name, type(value).__mro__)):
        return ()
    if isinstance(value, np.lib.npyio.NpzFile):
        return dict(value)
    if isinstance(value, memoryview):
        return value.format, value.shape, value.tobytes()
    if library_name(type(value)).startswith("multiprocessing.Synchronized"):  # a Value or an Array
        return memoryview(value.get_obj())
    if isinstance(value, ContextVar):
        with suppress(LookupError):  # it has no value and no default
            return [value.get()]
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, cached_property):
        return value.func
    if any(value is generator for generator in _GLOBAL_GENERATORS):
        return "seeded anew in each process"
    if package_of(type(value).__module__) == "torch" and hasattr(value, "detach"):
        # A tensor's pickle holds its address, and NumPy has no bfloat16.
        dense = value.detach().to_dense().clone()  # once NumPy sees a tensor, it cannot grow
        wide = dense.double() if value.is_floating_point() else dense
        return str(value.dtype), wide.numpy(force=True)
    if not (callable(value) or isinstance(value, classmethod)) or not hasattr(value, "__wrapped__"):
        return None
    if package_of(type(value).__module__) == "numba":  # whose functions pickle a random name
        return value.__wrapped__, _numba_options(value)
    # One that functools.cache wraps pickles only a name.
    return None if "build" in pickle_recipe(value) else value.__wrapped__


def _numba_options(function: Any) -> tuple[Any, list[str]]:
    """Such as fastmath; and its signatures, unless they only show how it was called so far."""
    dispatcher = getattr(function, "_dispatcher", function)  # a ufunc has one inside
    is_fixed = getattr(function, "_frozen", False) or not getattr(function, "_can_compile", True)
    signatures = list(map(str, dispatcher.overloads)) if is_fixed else []
    return getattr(dispatcher, "targetoptions", None), signatures


def pickle_recipe(value: Any) -> dict[str, Any]:
    """How pickle would build it again. Empty for a lock, an open file or a connection."""
    reduce = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))
    try:
        steps = reduce(value)
    except Exception:
        return {}
    if isinstance(steps, str):
        return {"name": repr((package_of(getattr(value, "__module__", "")), steps))}
    recipe = dict(zip(("build", "arguments", "state", "items", "pairs"), steps, strict=False))
    return {key: list(each) if isinstance(each, Iterator) else each for key, each in recipe.items()}
