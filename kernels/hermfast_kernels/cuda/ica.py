"""The sums in one FastICA step: two products by cuBLAS, around one fused contrast kernel."""

from __future__ import annotations

from typing import Any

from hermfast_kernels.cuda.runtime import Int, Kernel, Reals, cuda, upload, xp
from hermfast_kernels.scalar.contrasts import derivatives
from hermfast_kernels.scalar.sphere import PackedContrast
from hermfast_kernels.types import Array


@Kernel
def differentiate(
    values: Reals, curvatures: Reals, count: Int, kind: Int, coef: Reals, terms: Int
) -> None:
    i = cuda.grid(1)
    while i < count:
        values[i], curvatures[i] = derivatives(kind, values[i], coef, terms)
        i += cuda.gridsize(1)


def _derivatives(x: Array, W: Array, contrast: PackedContrast) -> tuple[Any, Any]:
    g = xp.ascontiguousarray(upload(W, x.dtype) @ x.T)
    bends, (kind, coef, _) = xp.empty(g.shape, g.dtype), contrast
    differentiate.over(g.size, g, bends, g.size, kind, coef, coef.shape[1])
    return g, bends


def one_unit_sums(x: Array, w: Array, contrast: PackedContrast) -> tuple[Array, float, float]:
    """Σ G′(s) x as (dim,), Σ G″(s) and Σ G′(s)², with s = w·x. w and the sums are on the host."""
    g, bends = _derivatives(x, w[None], contrast)
    sums = float(bends.sum(dtype=float)), float((g * g).sum(dtype=float))
    return (g @ x).get()[0].astype(float), *sums


def unit_sums(x: Array, W: Array, contrast: PackedContrast) -> tuple[Array, Array]:
    """Σ G′(s) x as (units, dim) and Σ G″(s) as (units,), for each row w of W; all on the host."""
    g, bends = _derivatives(x, W, contrast)
    return (g @ x).get().astype(float), bends.sum(axis=1, dtype=float).get()
