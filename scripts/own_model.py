"""A data model of your own, compiled with Numba, and trained on with ``hf.train``.

Each row is an AR(1) chain along its columns, with skewed innovations. Its Gaussian equivalent has
the same covariance, so only the higher cumulants tell the two apart.
"""

import numba
import numpy as np

import hermfast as hf
from hermfast import embed


@numba.njit(nogil=True)  # so that replicas run side by side
def chains(x: np.ndarray, stream: tuple, start: int, coef: np.ndarray, memory: float) -> None:
    embed.fill_normal(x, stream, start)  # row i always gets the same normals
    for row in x:
        row[0] = embed.series(row[0], coef)
        for j in range(1, len(row)):
            row[j] = memory * row[j - 1] + np.sqrt(1 - memory**2) * embed.series(row[j], coef)


class SkewedChain(hf.Model):
    def __init__(self, dim: int, memory: float, skewness: float, kurtosis: float) -> None:
        self.dim, self.memory = dim, memory
        self.coef = hf.cumulants.solve([0, 1, skewness, kurtosis]).coef

    def fill(self, x: np.ndarray, key: hf.Key, start: int) -> None:
        chains(x, embed.stream(key), start, self.coef, self.memory)

    def mean(self) -> np.ndarray:
        return np.zeros(self.dim)

    def cov(self) -> np.ndarray:
        return self.memory ** np.abs(np.subtract.outer(range(self.dim), range(self.dim)))


def main() -> None:
    model = SkewedChain(16, memory=0.5, skewness=2, kurtosis=7)
    task = hf.Classification(model.gaussian_equivalent(), model)
    nets = [hf.TwoLayerNet(16, 128, rng=seed) for seed in range(2)]
    result = hf.train(nets, task, steps=500_000, lr=0.3, at=[0, 500_000], rng=0)
    print(
        "test error: {:.3f} at first, {:.3f} at the end".format(*result.error["test"].mean(axis=0))
    )


if __name__ == "__main__":
    main()
