"""The Hermite model straight from its definition."""

import itertools

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermeval
from scipy.linalg import sqrtm


def random_arguments(rng, latents, units, dim, degree):
    """Every argument of HermiteModel, dense and generic."""
    factor = rng.normal(size=(latents, latents)) / np.sqrt(latents)
    return {
        "coef": rng.normal(size=(units, degree + 1)) / np.cumprod(np.arange(1, degree + 2)),
        "F": rng.normal(size=(units, latents)) / np.sqrt(2 * latents),
        "W": rng.normal(size=(dim, units)) / np.sqrt(units),
        "b": rng.normal(size=units) / 3,
        "latent_mean": rng.normal(size=latents) / 3,
        "latent_cov": (factor @ factor.T + np.eye(latents)) / 2,
    }


def transform(normals, coef, F=None, W=None, b=0.0, latent_mean=0.0, latent_cov=None):
    z = latent_mean + (normals if latent_cov is None else normals @ np.real(sqrtm(latent_cov)))
    s = (z if F is None else z @ F.T) + b
    coef = np.broadcast_to(coef, (s.shape[1], np.shape(coef)[-1]))
    values = np.column_stack([hermeval(s[:, j], coef[j]) for j in range(s.shape[1])])
    return values if W is None else values @ W.T


def quadrature_grid(latents, nodes):
    points, weights = hermegauss(nodes)
    index = np.array(list(itertools.product(range(nodes), repeat=latents)))
    return points[index], (weights / weights.sum())[index].prod(axis=1)


def moments(latents, **arguments):
    """Mean and covariance by tensor quadrature, which is exact for polynomials."""
    points, weights = quadrature_grid(latents, np.shape(arguments["coef"])[-1] + 1)
    x = transform(points, **arguments)
    centred = x - weights @ x
    return weights @ x, centred.T @ (weights[:, None] * centred)
