"""The job that every contender does: Figure 1's last panel."""

import numpy as np

import hermfast as hf

COEF = (0.4, 0.5, 0.3, 0.3)
WIDTH = 512
LR = 0.1


def task(dim):
    return hf.Classification(hf.Gaussian(dim=dim), hf.HermiteModel(COEF, dim=dim))


def series(z):
    """Σ COEF[k] He_k(z) by Horner's rule, for any array library."""
    c0, c1, c2, c3 = COEF
    return ((c3 * z + c2) * z + (c1 - 3 * c3)) * z + (c0 - c2)


def gemm(dtype):
    """A large BLAS product to time, and its number of multiply-adds."""
    size = 2048
    left, right, out = np.random.default_rng(0).standard_normal((3, size, size), dtype)
    return lambda: np.matmul(left, right, out=out), size**3
