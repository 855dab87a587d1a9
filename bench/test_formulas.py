"""Formulas, against the built-in of the same function."""

import numpy as np
import pytest

import hermfast as hf
from bench.ratios import FORMULAS
from bench.test_optimisers import OPTION_LR, ours
from bench.test_start_up import COMMANDS, FIRST_RESULT, launch
from bench.workload import WIDTH, task

STEPS = 32_000
WITH_A_FORMULA = ["-c", FIRST_RESULT.replace("64, rng", '64, activation="max(h, 0.1 * h)", rng')]


def network_and_loss(name, is_formula, dim, width):
    argument, text = FORMULAS[name]
    settings = {"activation": "relu", "loss": "squared", argument: text if is_formula else name}
    return hf.TwoLayerNet(dim, width, activation=settings["activation"], rng=0), settings["loss"]


@pytest.mark.parametrize("is_formula", [False, True])
@pytest.mark.parametrize("name", FORMULAS)
def test_formula(record, name, is_formula):
    net, loss = network_and_loss(name, is_formula, 128, WIDTH)
    run = ours(net, task(128), STEPS, lr=OPTION_LR, loss=loss)
    record(f"{'formula' if is_formula else 'built-in'}-{name}", run, STEPS)


@pytest.mark.parametrize("name", FORMULAS)
def test_both_do_the_same_work(name):
    pairs = (network_and_loss(name, is_formula, 16, 64) for is_formula in (False, True))
    x, y = task(16).sample(99, rng=0)
    trained = [net.partial_fit(x, y, lr=1, loss=loss).W for net, loss in pairs]
    np.testing.assert_allclose(*trained, atol=1e-5)


def test_the_wait_for_a_new_formula(record_once, tmp_path):
    """All that does not depend on the activation is compiled already, as after a first result."""
    launch(COMMANDS["warm"], NUMBA_CACHE_DIR=str(tmp_path))
    record_once("start-formula", lambda: launch(WITH_A_FORMULA, NUMBA_CACHE_DIR=str(tmp_path)), 1)


def test_a_formula_that_was_compiled_before(record):
    record("start-known-formula", lambda: launch(WITH_A_FORMULA), 1, 3)
