"""Sampling a planted model: white noise, whose planted coordinates a warp then replaces."""

from __future__ import annotations

from hermfast_kernels.cuda.reduce import block_sum
from hermfast_kernels.cuda.runtime import MAX_BLOCKS, THREADS, Flags, Int, Kernel, Reals, cuda, xp
from hermfast_kernels.cuda.sampling import sample_units
from hermfast_kernels.scalar.latents import latent
from hermfast_kernels.scalar.planted import MEAN, NOISE, STRENGTH, PackedLaw
from hermfast_kernels.types import Array, Stream


def threads_per_row(dim: int) -> int:
    """Whole warps, with about four values to a thread."""
    return min(THREADS, 32 * -(-dim // 128))


@Kernel
def plant(
    x: Reals, nu: Reals, n: Reals, basis: Reals, table: Reals, kind: Int, coef: Reals, terms: Int,
    where: Flags, masked: Int, rows: Int, dim: Int, rank: Int, latents: Int,
) -> None:  # fmt: skip
    real, own = type(table[0]), cuda.blockIdx.x * rank
    row = cuda.blockIdx.x
    while row < rows:
        if not masked or where[row]:
            for j in range(rank):
                total, i = real(0), cuda.threadIdx.x
                while i < dim:
                    total, i = total + x[row * dim + i] * basis[j * dim + i], i + cuda.blockDim.x
                total = block_sum(total, j)
                if cuda.threadIdx.x == 0:
                    n[own + j] = total
            cuda.syncthreads()
            h = latent(kind, nu[row * latents], coef, terms)
            for j in range(rank):
                entry, i = j * (NOISE + rank + latents), cuda.threadIdx.x
                change = table[entry + MEAN] + table[entry + STRENGTH] * h - n[own + j]
                for k in range(rank + latents):
                    normal = n[own + k] if k < rank else nu[row * latents + k - rank]
                    change += table[entry + NOISE + k] * normal
                while i < dim:
                    x[row * dim + i] += change * basis[j * dim + i]
                    i += cuda.blockDim.x
        row += cuda.gridDim.x


def sample_planted(
    out: Array, stream: Stream, latent_stream: Stream, start: int, identity: Array,
    basis: Array, law: PackedLaw, where: Array,
) -> None:  # fmt: skip
    """As ``sample_units``. basis is (rank, dim), and ``identity`` the table of plain normals."""
    (rows, dim), (rank, columns) = out.shape, law.table.shape
    nu = xp.empty((rows, columns - NOISE - rank), out.dtype)
    sample_units(out, stream, start, identity, where)
    sample_units(nu, latent_stream, start, identity, where)
    n = xp.empty((min(rows, MAX_BLOCKS), rank), out.dtype)
    mask, sizes = (where if len(where) else None, len(where)), (rows, dim, rank, nu.shape[1])
    plant(rows, threads_per_row(dim), out, nu, n, basis, *law, len(law.coef), *mask, *sizes)
