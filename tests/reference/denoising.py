"""Floors of denoising, by sums over every mask and over a grid."""

from itertools import product

import numpy as np


def best_affine(mean, cov, signal=1, noise=0, mask=0, target="clean"):
    """The loss, the covariance of the error, and (dim, dim + 1) weights for (the input, 1).

    Each output solves its own normal equations, with moments summed over all 2^dim masks.
    """
    dim = len(mean)
    moments = np.eye(2 * dim + 1)  # of z = (x, ξ, 1)
    moments[:dim, :dim] = cov + np.outer(mean, mean)
    moments[:dim, -1] = moments[-1, :dim] = mean
    x, xi, one = np.split(np.eye(2 * dim + 1), [dim, 2 * dim])
    labels = xi if target == "noise" else x
    cases = []
    for hidden in map(np.array, product([0, 1], repeat=dim)):
        chance = np.prod(np.where(hidden, mask, 1 - mask))
        inputs = np.vstack([(1 - hidden)[:, None] * (signal * x + noise * xi), one])
        cases.append((chance * (hidden if target == "hidden" else np.ones(dim)), inputs))
    weights = np.empty((dim, dim + 1))
    for i in range(dim):
        gram = sum(p[i] * inputs @ moments @ inputs.T for p, inputs in cases)
        cross = sum(p[i] * inputs @ moments @ labels[i] for p, inputs in cases)
        weights[i] = np.linalg.lstsq(gram, cross, rcond=1e-12)[0]
    errors = [np.sqrt(p)[:, None] * (weights @ inputs - labels) for p, inputs in cases]
    error_cov = sum(error @ moments @ error.T for error in errors)
    return np.trace(error_cov), error_cov, weights


def posterior_errors(density, points, signal, noise):
    """The least squared error along each of two axes, for a density on the grid points × points."""
    prior = density / density.sum()
    noisy = np.linspace(-20, 20, 401)
    kernel = np.exp(-((noisy[:, None] - signal * points) ** 2) / (2 * noise**2))
    kernel /= kernel.sum(axis=0)
    evidence = kernel @ prior @ kernel.T + 1e-300
    return np.array(
        [
            (prior * x**2).sum() - ((kernel @ (prior * x) @ kernel.T) ** 2 / evidence).sum()
            for x in (points[:, None], points[None])
        ]
    )
