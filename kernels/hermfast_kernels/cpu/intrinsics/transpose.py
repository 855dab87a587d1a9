"""Transposing a matrix with vector shuffles."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hermfast_kernels.cpu.intrinsics.pointers import Typed, shifted
from hermfast_kernels.cpu.intrinsics.simd import VectorType, lanes, shuffle
from hermfast_kernels.jit import routine
from hermfast_kernels.types import Pointer

GROUP_BITS = 128  # shuffles that stay within groups this wide are cheap on every target


@intrinsic
def _transpose_strip(_: Any, target: Any, target_row: Any, source: Any, source_row: Any) -> Typed:
    """Transpose one vector's worth of source rows, one group wide. Returns the group's size."""
    count, group = VectorType(source.dtype).count, GROUP_BITS // source.dtype.bitwidth

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_value_type(source.dtype)

        def row(base: Any, stride: Any, index: int, size: int) -> Any:
            start = builder.gep(base, [builder.mul(stride, stride.type(index))])
            return builder.bitcast(start, ir.VectorType(element, size).as_pointer())

        def joined(parts: list[Any]) -> Any:
            if len(parts) == 1:
                return parts[0]
            left, right = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
            return shuffle(builder, left, right, list(range(group * len(parts))))

        pieces = [builder.load(row(args[2], args[3], i, group), align=1) for i in range(count)]
        rows = [joined(pieces[i::group]) for i in range(group)]
        # Interleaving rows i and i + half within each group, log2(group) times, transposes it.
        half = group // 2
        low = [i - i % group + i % group // 2 + i % 2 * count for i in range(count)]
        orders = low, [i + half for i in low]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [shuffle(builder, *pair, order) for pair in pairs for order in orders]
        for i, values in enumerate(rows):
            builder.store(values, row(args[0], args[1], i, count), align=1)
        return context.get_constant(types.intp, group)

    return types.intp(target, types.intp, source, types.intp), generate


@routine
def transpose(
    target: Pointer, target_row: int, source: Pointer, source_row: int, rows: int, columns: int
) -> None:
    """target[j, i] = source[i, j], given the two row strides.

    Both matrices need room for ``rows`` and ``columns`` rounded up to whole vectors.
    """
    for i in range(0, rows, lanes(source)):
        j = 0
        while j < columns:
            to, start = shifted(target, j * target_row + i), shifted(source, i * source_row + j)
            j += _transpose_strip(to, target_row, start, source_row)
