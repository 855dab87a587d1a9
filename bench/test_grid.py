"""SGD over many shapes against JAX, so that none is a cliff."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench import grid
from bench.ratios import GRID


@pytest.mark.parametrize("shape", GRID, ids=str)
def test_ours(record_once, shape):
    record_once("grid-us-{}-{}-{}".format(*shape), *grid.ours(*shape, threads=1), rounds=3)


@pytest.mark.parametrize(
    ("shape", "unroll"), [(shape, n) for shape in GRID for n in grid.unrolls(shape)], ids=str
)
def test_jax(record_once, shape, unroll):
    record_once("grid-jax-{}-{}-{}".format(*shape), *grid.jax(*shape, unroll), rounds=3)


def test_all_cores(times, use_cores):
    use_cores(None)
    command = [sys.executable, "-m", "bench.all_cores"]
    times.update(json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1])))
