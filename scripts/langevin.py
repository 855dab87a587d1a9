"""A particle in a harmonic well, kicked by noise of chosen skewness and kurtosis.

The simulator is plain Numba, and draws its noise from hermfast a tile at a time.
"""

import numba
import numpy as np

import hermfast as hf
from hermfast import embed

SKEWNESS, KURTOSIS, TIME_STEP = 1.0, 4.0, 0.2
DECAY, KICK = 1 - TIME_STEP, np.sqrt(2 * TIME_STEP)


@numba.njit
def simulate(path: np.ndarray, noise: tuple, stream: tuple, tile: np.ndarray) -> None:
    """x ← x − x dt + √(2 dt) ξ."""
    x = 0.0
    for t in range(len(path)):
        if t % len(tile) == 0:
            embed.sample(tile, noise, stream, t)
        path[t] = x = DECAY * x + KICK * tile[t % len(tile), 0]


def main() -> None:
    noise = hf.HermiteModel.from_moments(skewness=SKEWNESS, kurtosis=KURTOSIS, dim=1)
    path = np.empty(10_000_000)
    simulate(path, embed.sampler(noise, dtype=float), embed.stream(0), np.empty((1024, 1)))

    orders = np.arange(1, 5)
    expected = KICK**orders * noise.cumulants(4, [1]) / (1 - DECAY**orders)
    print("order  simulated  exact")
    for row in zip(orders, hf.cumulants.estimate(path[1000:]), expected, strict=True):
        print("{:<7}{:<11.4f}{:.4f}".format(*row))


if __name__ == "__main__":
    main()
