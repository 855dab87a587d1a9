"""Names for what compiled code passes around. Numba, not mypy, checks these types."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Real: TypeAlias = Any  # float32 or float64; results keep the precision of the argument
Label: TypeAlias = Any  # a Real, or a Pointer to a vector of them
Word: TypeAlias = Any  # an unsigned integer
Pointer: TypeAlias = Any  # the address of an array element, indexed like a flat array
Vector: TypeAlias = Any  # see cpu/intrinsics/simd.py
Stream: TypeAlias = tuple[int, int, int, int]  # key word 0, key word 1, replica, purpose
Rates: TypeAlias = tuple[float, ...]  # one for each parameter, with W's first
Shape: TypeAlias = tuple[int, ...]
Span: TypeAlias = tuple[int, int]  # units, from the first up to but without the last
