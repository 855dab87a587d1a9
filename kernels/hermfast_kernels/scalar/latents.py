"""Latent variables of mean 0 and variance 1, each a function of one standard normal."""

import math

from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.activations import erf
from hermfast_kernels.scalar.hermite import series
from hermfast_kernels.types import Array, Real

SIGN, UNIFORM, LAPLACE, HERMITE = 0, 1, 2, 3


@inline
def sign(z: Real) -> Real:
    real = type(z)
    return real(-1) if z < real(0) else real(1)


@inline
def uniform(z: Real) -> Real:
    real = type(z)
    return real(math.sqrt(3)) * erf(z * real(math.sqrt(0.5)))[0]


@inline
def laplace(z: Real) -> Real:
    half = type(z)(math.sqrt(0.5))
    return -sign(z) * half * math.log(math.erfc(abs(z) * half))


@inline
def latent(kind: int, z: Real, coef: Array, terms: int) -> Real:
    if kind == SIGN:
        return sign(z)
    if kind == HERMITE:
        return series(z, coef, terms)
    return uniform(z) if kind == UNIFORM else laplace(z)
