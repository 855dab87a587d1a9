"""Whole processes, from launch to exit."""

import os
import subprocess
import sys

import pytest

FIRST_RESULT = """
import hermfast as hf
task = hf.Classification(hf.Gaussian(dim=16), hf.HermiteModel([0.4, 0.5, 0.3], dim=16))
hf.train(hf.TwoLayerNet(16, 64, rng=0), task, steps=10_000, lr=0.1, rng=0)
"""
COMMANDS = {
    "numba": ["-c", "import numba"],
    "import": ["-c", "import hermfast"],
    "help": ["-m", "hermfast", "--help"],
    "warm": ["-c", FIRST_RESULT],
}


def launch(arguments, **variables):
    command = [sys.executable, *arguments]
    subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_with_a_warm_cache(record, name):
    record(f"start-{name}", lambda: launch(COMMANDS[name]), 1, 3)


def test_with_a_cold_cache(record_once, tmp_path):
    record_once("start-cold", lambda: launch(COMMANDS["warm"], NUMBA_CACHE_DIR=str(tmp_path)), 1)
