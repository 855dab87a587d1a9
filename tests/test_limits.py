"""What is too large is refused at once, by name, without first taking the memory or the time."""

import json
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import hermfast as hf
from hermfast.learners.loop.measuring import measuring_steps

pytest.importorskip("resource")

TINY = "steps = 9\nlr = 0.1\nnetwork.width = 4\ndata = { dim = 2, coef = [0, 1] }\n"
DEEP = "[" * 400 + "]" * 400

# command → what its one line must say
COMMANDS = {
    **{
        f"{command} tiny.toml --out o --set replicas={count}": "replicas: .* 1000000"
        for command in ("run", "sweep")
        for count in ("1e7", "1e10", "1e19")
    },
    "run hermite-synthetic --set replicas=1e6": "replicas 1,000,000 of network.width 512 .* GiB",
    "run tiny.toml --set network.width=1e10": "network.width 10,000,000,000 .* limit of .* GiB",
    "run tiny.toml --set data.dim=1e12": "data: dim 1,000,000,000,000 .* limit",
    "run tiny.toml --set batch_size=1e10": "batch_size 10,000,000,000 .* limit",
    "run tiny.toml --set measure.test_size=1e10": "test_size 10,000,000,000 .* limit",
    "run tiny.toml --set measure.points=1e10": "measure.points: .* 100000000",
    "run tiny.toml --set steps=4e19": "steps: .* 4611686018427387904",
    "run tiny.toml --set first_replica=1e10": "first_replica: .* 4294967296",
    "run tiny.toml --set lr=2024-01-01": "lr cannot be a date",
    "sweep tiny.toml --out o --grid lr=0.1,10:30:00": "lr.1 cannot be a date",
    f"run tiny.toml --set lr={'9' * 400}": "lr must be finite",
    f"run tiny.toml --set data.coef={DEEP}": "data.coef nests .* limit of 32",
    f"sweep tiny.toml --out o --grid data.coef={DEEP}": "data.coef nests .* limit of 32",
    f"run tiny.toml --set {'a.' * 2000}b=1": "a nests .* limit of 32",
    "run deep.toml": "nests .* limit of 32",
    "run deeper.toml": "deeper.toml nests .* limit of 32",
    "run smoothed-sgd --set methods.0.exponent=1000": r"methods.0: cap × dim\^exponent .* at most",
    "run smoothed-sgd --set methods.1.lr_exponent=-1000": r"methods.1: dim\^lr_exponent",
    "run correlated-latents --set dim=1e11": "dim 100,000,000,000 .* limit",
    "run image-ica --set samples=1e10": "samples 10,000,000,000 .* limit",
    "run reduce-and-conquer --set cases.0.samples_per_dim=1e12": "cases.0: .* limit",
}
CALLS = {
    "hf.TwoLayerNet(10**5, 10**5)": "width 100000 and dim 100000 .* limit",
    "hf.Gaussian(dim=10**10)": "dim 10,000,000,000 .* limit",
    "hf.Gaussian(dim=10**6).cov()": "dim 1,000,000 .* limit",
    "hf.HermiteModel.from_moments(dim=10**10)": "dim 10,000,000,000 .* limit",
    "hf.HermiteModel.fit([[0] * 30_000] * 20)": "30,000 columns .* limit",
    "hf.clone([[0] * 30_000] * 20, [1] * 20, kind='gaussian')": "dim 30,000 .* limit",
    "hf.Teacher(10**10, [[0, 1]])": "dim 10,000,000,000 .* limit",
    "model.sample(10**10)": "n = 10,000,000,000 .* limit",
    "hf.log_steps(10**12, 10**10)": "points must be at most 100000000",
    "hf.spherical_sgd(model, **sphere, replicas=10**7)": "replicas must be at most 1000000",
    "hf.spherical_sgd(huge, **sphere)": "dim 1,000,000,000,000 .* limit",
    "hf.spherical_sgd(model, **sphere, at=range(10**10))": "steps in at must be at most",
    "hf.spherical_sgd(model, **sphere, at=range(10**30))": "steps in at must be at most",
    "hf.train(net, task, steps=10**8, lr=1, at=range(9 * 10**7))": "90,000,000 steps in at .* GiB",
    "hf.one_unit_ica(model, n=9, steps=9 * 10**7)": "90,000,001 steps in at .* GiB",
    "hf.log_steps(10, first=2**63 - 1)": "first must be at most",
    "hf.one_unit_ica(model, n=9, steps=10**10)": "steps, if at is not given, must be at most",
    "hf.one_unit_ica(model, n=9, steps=10**6, replicas=10**4)": "replicas 10,000 .* limit",
    "hf.fit_gan([[0], [1]], latents=10**10)": "latents 10,000,000,000 .* limit",
    "hf.fit_gan([[0], [1]], width=10**10)": "width 10,000,000,000 .* limit",
    "hf.hermite.vander([0] * 1000, 10**7)": "degree 10,000,000 .* limit",
    "hf.hermite.expand('relu', 10**7)": "degree must be at most 10000",
    "hf.hermite.quadrature(10**10)": "nodes must be at most",
    "hf.measure.kurtosis(model, n=10**10)": "n = 10,000,000,000 .* limit",
    "hf.embed.trainer(hf.TwoLayerNet(2, 2), lr=1, batch_size=10**10)": "batch_size .* limit",
    "hf.sweep('tiny.toml', {'seed': range(10**10)}, out='o')": "at most 1,000,000 values for seed",
}
CAPPED = """
import contextlib, io, json, os, resource, signal, sys
import hermfast as hf
from hermfast.cli import main

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
model, huge = hf.SpikedCumulant(4, 5, rng=0), hf.SpikedCumulant(10**12, 5, rng=0)
net, task = hf.TwoLayerNet(4, 2), hf.Teacher(4, [[0, 1]])
sphere = {"contrast": "he4", "steps": 9, "lr": 0.1}
commands, calls = json.load(sys.stdin)
said = {}
for case in commands + calls:
    signal.alarm(60)  # which allows for compiling, and ends the process
    with contextlib.redirect_stderr(io.StringIO()) as stream:
        try:
            status = main(case.split()) if case in commands else eval(case)
        except ValueError as error:
            status = 2
            print(error, file=stream)
    said[case] = [status, stream.getvalue()]
print(json.dumps([said, sorted(os.listdir())]))
"""


def test_refusals_under_a_cap_on_memory_and_time(tmp_path):
    files = {"tiny.toml": TINY, "deep.toml": f"lr = {DEEP}", "deeper.toml": f"lr = {'[' * 9000}"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED],
        input=json.dumps([list(COMMANDS), list(CALLS)]),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    said, left = json.loads(done.stdout)
    wrong = {}
    for case, pattern in (COMMANDS | CALLS).items():
        status, message = said[case]
        lines = [line for line in message.splitlines() if "compiling kernels" not in line]
        if status != 2 or len(lines) != 1 or not re.search(pattern, lines[0]):
            wrong[case[:80]] = status, message[:300]
    assert wrong == {}
    assert left == sorted(files)


def test_an_array_with_no_axes_is_a_number():
    assert hf.hermite.vander([2.0], np.array(3), normalized=np.array(False)).shape == (1, 4)
    assert hf.TwoLayerNet(np.array(2), np.array(3.0)).W.shape == (3, 2)


def test_a_range_past_the_last_step_is_refused_without_allocating():
    net = hf.TwoLayerNet(4, 2)
    task = hf.Teacher(4, [[0, 1]])
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="in at must be at most 100,"):
            hf.train(net, task, steps=100, lr=0.1, at=range(10**7))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10**7  # bytes; the steps alone would take eight times that


@pytest.mark.parametrize(
    "at", [range(0), range(0, 10, 3), range(9, -1, -4), range(5, 10**30, 10**30), [2**60 + 1, 1.0]]
)
def test_the_steps_in_at_are_kept_exactly(at):
    assert measuring_steps(at, 2**62).tolist() == sorted(at)
