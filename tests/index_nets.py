"""The few IndexNets that tests train, since each has kernels of its own."""

import numpy as np

import hermfast as hf


def attention(dim, rng=0):
    return hf.IndexNet(dim, 2, "attention", tokens=3, dtype=float, rng=rng)


def scored(dim, tokens=1, rng=0):
    def head(h, A, v, gain):
        return gain * np.tanh(np.maximum(h @ A.T, 0) @ v).sum()

    parameters = {"A": np.sin(np.arange(10.0)).reshape(2, 5), "v": [1, -0.5], "gain": 0.7}
    return hf.IndexNet(dim, 5, head, tokens=tokens, parameters=parameters, dtype=float, rng=rng)
