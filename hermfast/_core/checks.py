"""Turning users' arguments into plain values, or into errors that name them."""

import difflib
import math
import numbers
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hermfast._core.gpu import as_cupy, on_gpu, to_host
from hermfast._core.limits import ANY_DIM, check_memory
from hermfast_kernels.types import Array

FLOATS = ("float32", "float64")
DOUBLE = np.dtype(np.float64)


class CannotTrainError(ValueError):
    """Labels, rates or averages that an engine cannot use. It may be raised during a run."""


def suggestion(word: object, known: Collection[str]) -> str:
    """The end of a message about an unknown name."""
    lowered = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(word).lower(), lowered, n=1, cutoff=0.5)
    listed = ", ".join(known)
    return f"did you mean {lowered[close[0]]!r}? Known: {listed}" if close else f"known: {listed}"


def one_of(name: str, value: object, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"unknown {name} {value!r}; {suggestion(value, known)}")
    return value


def integer(name: str, value: Any, minimum: int = 0, maximum: int = 2**63 - 1) -> int:
    """A whole number in range. Floats such as 1e6 count."""
    if type(value) is int and minimum <= value <= maximum:  # every tile and key asks, so be quick
        return value
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not isinstance(value, numbers.Integral) and not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, got {value}")
    whole = int(value)  # type: ignore[call-overload]
    if whole < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {whole}")
    if whole > maximum:
        raise ValueError(f"{name} must be at most {maximum}, got {whole}")
    return whole


def step_list(name: str, value: Any, minimum: int = 0, maximum: int = 2**63 - 1) -> list[int]:
    """Whole numbers in range, exact at any size."""
    array = real_array(name, value)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a list of steps, got shape {array.shape}")
    # In an array, one float among them would round the integers above 2**53.
    steps = value if isinstance(value, list | tuple) else array.tolist()
    return [integer(f"each step in {name}", step, minimum, maximum) for step in steps]


def number(name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    """A finite real number in range."""
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {value!r}")
    size: Any = abs(value)
    if not size <= sys.float_info.max:  # math.isfinite overflows on a long integer
        raise ValueError(f"{name} must be finite, got {value}")
    if float(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum:g}, got {value}")
    if float(value) > maximum:
        raise ValueError(f"{name} must be at most {maximum:g}, got {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    checked = number(name, value)
    if checked <= 0:
        raise ValueError(f"{name} must be above 0, got {value}")
    return checked


def _unwrapped(value: Any) -> Any:
    """A NumPy number, or the one value of an array with no axes, as Python's own."""
    is_array = isinstance(value, np.ndarray | np.number) or on_gpu(value)
    return value.item() if is_array and value.ndim == 0 else value


def dimension(value: Any) -> int:
    """A checked ``dim``, for a source that stores a few numbers for each coordinate."""
    dim = integer("dim", value, 1)
    check_memory(f"dim {dim:,}", 32 * dim, ANY_DIM)
    return dim


def flag(name: str, value: Any) -> bool:
    value = _unwrapped(value)
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def float_dtype(dtype: DTypeLike | None) -> np.dtype:
    try:
        resolved = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        resolved = None
    if resolved is None or resolved not in (np.dtype(np.float32), np.dtype(np.float64)):
        raise TypeError(f"dtype must be float32 or float64, got {dtype!r}")
    return resolved


def real_array(name: str, value: Any) -> Array:
    """``real_data`` on the host, for settings and parameters, which are kept there."""
    return to_host(real_data(name, value))


def real_data(name: str, value: Any) -> Array:
    """An array of real numbers in any layout, on the device it came on, and not copied."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill or drop them first")
    try:
        array = as_cupy(name, value) if on_gpu(value) else np.asarray(value)
    except ValueError:
        if on_gpu(value):
            raise
        raise ValueError(
            f"{name} must be a rectangular array, got rows of unequal length"
        ) from None
    if array.dtype.kind == "O" and hasattr(value, "convert_dtypes"):
        return _frame_values(name, value)
    if array.dtype.kind == "O" and _holds_numbers(array):
        return array.astype(float)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got dtype {array.dtype}")
    return array


def _holds_numbers(objects: Array) -> bool:
    kinds = set(map(type, objects.flat))
    return all(issubclass(kind, numbers.Real | np.bool_) for kind in kinds)


def _frame_values(name: str, frame: Any) -> Array:
    """A DataFrame or Series that NumPy sees as objects: nullable, or of mixed types."""
    for title, column in frame.items() if frame.ndim == 2 else [(frame.name, frame)]:
        is_numeric = column.dtype.kind in "biuf"
        if not is_numeric and not _holds_numbers(column.dropna().to_numpy(object)):
            raise TypeError(
                f"{name} must hold real numbers, but column {title!r} holds {column.dtype}; "
                "leave it out, or convert it"
            )
    return frame.astype("Float64").to_numpy(float, na_value=np.nan)


def parameter(name: str, value: Any, ndims: tuple[int, ...], expected: str) -> Array:
    """A finite, non-empty, read-only float64 copy. ``expected`` describes the allowed shapes."""
    array = real_array(name, value).astype(np.float64, order="C")
    if array.ndim not in ndims or array.size == 0:
        raise ValueError(f"{name} must be non-empty with shape {expected}, got shape {array.shape}")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        place = f" at index {index}" if index else ""
        raise ValueError(f"{name} must be finite, got {array[tuple(index)]}{place}")
    array.flags.writeable = False
    return array


def agreed_size(what: str, claims: Mapping[str, int | Array | None]) -> int | None:
    """The one size that the arguments give, or None if none does. An array gives its length."""
    sizes = {}
    for source, claim in claims.items():
        if isinstance(claim, np.ndarray):
            claim = len(claim) if claim.ndim else None
        if claim is not None:
            sizes[source] = claim
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{size} from {source}" for source, size in sizes.items())
        raise ValueError(f"the arguments disagree on {what}: {listed}")
    return next(iter(sizes.values()), None)


def as_list(value: Any) -> list[Any]:
    """The items of a sequence, or else the value by itself."""
    if hasattr(value, "tolist") and np.ndim(value) > 0:  # an array, or a pandas Series
        return value.tolist()
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


def per_replica(name: str, value: Any, count: int) -> list[Any]:
    values = as_list(value)
    if len(values) not in (1, count):
        raise ValueError(
            f"{name} must be one for all or one per replica ({count}), got {len(values)}"
        )
    return values * (count // len(values))


def unit_vector(name: str, value: Any, dim: int) -> Array:
    """A read-only float64 vector of this size, scaled to length 1."""
    vector = parameter(name, value, (1,), f"({dim},)")
    agreed_size("the dimension", {"dim": dim, name: len(vector)})
    if not vector.any():
        raise ValueError(f"{name} must have a direction, got all zeros")
    if np.abs(vector).max() > 1 or abs(vector @ vector - 1) > 1e-14:  # keep a saved one's bits
        vector = vector / np.abs(vector).max()
        vector /= np.linalg.norm(vector)
        vector.flags.writeable = False
    return vector


def check_output(
    name: str, out: Any, dtypes: tuple[str, ...] = FLOATS, shape: tuple[int, ...] | None = None
) -> None:
    """Refuse an array that a kernel could not safely write into."""
    if not isinstance(out, np.ndarray) and not (on_gpu(out) and as_cupy(name, out) is out):
        raise TypeError(f"{name} must be a NumPy or CuPy array, got {type(out).__name__}")
    if out.dtype not in dtypes:
        raise TypeError(f"{name} must have dtype {' or '.join(dtypes)}, got {out.dtype}")
    if shape is not None and out.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got shape {out.shape}")
    if not (out.flags.carray if isinstance(out, np.ndarray) else out.flags.c_contiguous):
        raise ValueError(f"{name} must be writable, aligned and C-contiguous")


def check_same_device(**arrays: Any) -> None:
    if len(set(map(on_gpu, arrays.values()))) > 1:
        raise ValueError(f"{' and '.join(arrays)} must be on one device, got the CPU and the GPU")
