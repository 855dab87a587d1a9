import numba
import pytest

import hermfast as hf
from bench.workload import LR, WIDTH, task
from hermfast import embed


@numba.njit
def loop(trainer, sampler, stream, x, y, steps):
    for start in range(0, steps, len(x)):
        embed.sample_task(x, y, sampler, stream, start)
        embed.sgd(trainer, x, y)


@pytest.mark.parametrize("rows", [256, 32, 1])
def test_a_users_loop(record, rows):
    net, data, steps = hf.TwoLayerNet(128, WIDTH, rng=0), task(128), 64_000 if rows > 1 else 8_000
    rest = embed.sampler(data), embed.stream(0), *data.sample(rows), steps
    record(f"embedded-{rows}", lambda: loop(embed.trainer(net, lr=LR), *rest), steps)
