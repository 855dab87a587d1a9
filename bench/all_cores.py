"""SGD on every core, against JAX on the same cores. Prints seconds a sample, as JSON.

It is a process of its own, since JAX sizes its thread pool once, and the others hold it to one.
"""

import json
import time

from bench import grid
from bench.ratios import GRID, WIDE

ROUNDS = 3


def best(run, rows):
    run()
    seconds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    return min(seconds) / rows


def main():
    seconds = {}
    for shape in [*GRID, *WIDE]:
        name = "{}-{}-{}".format(*shape)
        seconds[f"cores-us-{name}"] = best(*grid.ours(*shape, threads=None))
        peers = (grid.jax(*shape, unroll) for unroll in grid.unrolls(shape))
        seconds[f"cores-jax-{name}"] = min(best(*peer) for peer in peers)
        if shape in WIDE:
            seconds[f"grid-us-{name}"] = best(*grid.ours(*shape, threads=1))
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
