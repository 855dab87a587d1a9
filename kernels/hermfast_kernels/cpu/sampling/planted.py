"""Sampling a planted model in O(dim): white noise, whose planted coordinates are then replaced."""

from hermfast_kernels.cpu.intrinsics.pointers import address, on_stack, shifted
from hermfast_kernels.cpu.intrinsics.vectors import add_multiple, dot
from hermfast_kernels.cpu.sampling.fused import fill_rows
from hermfast_kernels.cpu.sampling.ranges import fill_normals
from hermfast_kernels.jit import inline, kernel
from hermfast_kernels.scalar import latents
from hermfast_kernels.scalar.planted import MEAN, NOISE, STRENGTH, PackedLaw
from hermfast_kernels.types import Array, Pointer, Stream

_CACHED_VALUES = 4096  # rows are finished while they are still in L1
_MAX_RANK = 1024  # more than any model allows


@inline
def apply_latent(out: Pointer, z: Pointer, count: int, law: PackedLaw) -> None:
    """out[i] = f(z[i]), with the choice of f outside the loop so that it can vectorise."""
    if law.kind == latents.SIGN:
        for i in range(count):
            out[i] = latents.sign(z[i])
    elif law.kind == latents.UNIFORM:
        for i in range(count):
            out[i] = latents.uniform(z[i])
    else:
        kind, coef, terms = law.kind, address(law.coef), len(law.coef)
        for i in range(count):
            out[i] = latents.latent(kind, z[i], coef, terms)


@kernel
def sample_planted(
    out: Array, stream: Stream, latent_stream: Stream, start: int, identity: Array,
    basis: Array, law: PackedLaw, where: Array,
) -> None:  # fmt: skip
    """As ``sample_units``. basis is (rank, dim), and ``identity`` the table of plain normals."""
    (rows, dim), (rank, columns) = out.shape, law.table.shape
    count, directions = columns - NOISE - rank, address(basis)
    step = max(1, _CACHED_VALUES // max(dim, count))
    batch = step * max(1, min(256, _CACHED_VALUES // count) // step)  # rows of latents at a time
    nu, n = on_stack(directions, _CACHED_VALUES), on_stack(directions, _MAX_RANK)
    coef, terms = address(law.coef), len(law.coef)
    for row in range(0, rows, step):
        if row % batch == 0:
            fill_normals(nu, (start + row) * count, min(batch, rows - row) * count, latent_stream)
        last = min(row + step, rows)
        fill_rows(out[row:last], stream, start + row, identity, where[row:last])
        own = shifted(nu, row % batch * count)
        for i in range(row, last):
            if len(where) == 0 or where[i]:
                x, h = shifted(address(out), i * dim), latents.latent(law.kind, own[0], coef, terms)
                for j in range(rank):
                    n[j] = dot(x, shifted(directions, j * dim), dim)
                for j in range(rank):
                    entry = shifted(address(law.table), j * columns)
                    y = entry[MEAN] + entry[STRENGTH] * h
                    y += _short_dot(shifted(entry, NOISE), n, rank)
                    y += _short_dot(shifted(entry, NOISE + rank), own, count)
                    add_multiple(x, y - n[j], shifted(directions, j * dim), dim)
            own = shifted(own, count)


@inline
def _short_dot(left: Pointer, right: Pointer, count: int) -> float:
    total = left[0] * right[0]
    while count > 1:
        count -= 1
        total += left[count] * right[count]
    return total
