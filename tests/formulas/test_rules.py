"""Optimisers from formulas, against plain loops."""

import pickle

import numpy as np
import pytest

import hermfast as hf
from tests.reference.network import Network, on_host, problem

# It moves a weight whose gradient is zero, is NaN for one that has always had none, reads a later
# state's old value, and has functions that vectors lack.
AWKWARD = hf.Rule(
    lambda m, v, most, t, w: np.tanh(m / (1 - 0.5 ** (t + 1))) + v / most + np.cos(w) / 10,
    m="keep * m + (1 - keep) * g + v",
    keep=0.5,
    v="abs(g) * sign(g)",
    most="max(most, sqrt(g * g))",
    weight_decay={"a": 0.1},
)


def awkward_step(memory, g, w, t):
    keep = memory.get("keep", 0)
    memory["m"] = keep * memory.get("m", 0) + (1 - keep) * g + memory.get("v", 0)
    memory["keep"] = 0.5
    memory["v"] = g
    memory["most"] = np.maximum(memory.get("most", 0), abs(g))
    return np.tanh(memory["m"] / (1 - 0.5 ** (t + 1))) + g / memory["most"] + np.cos(w) / 10


def compare(rule, step, batch_size, steps=30, device="cpu", size=(13, 19), **form):
    form = {"dtype": "float64", "parametrization": "torch", "activation": "tanh"} | form
    net, x, y = problem(*size, steps * batch_size, **form)
    if net.outputs:
        y = np.floor(abs(y) * 7) % net.outputs
    reference = Network(net)
    memories = {name: {} for name in "Wbac"}
    for t, rows in enumerate(np.split(np.arange(len(x)), steps)):
        for name, g in reference.gradients(x[rows], y[rows]).items():
            w = reference.weights[name]
            g = g + (rule.weight_decay or {}).get(name, 0) * w
            w -= 0.01 / (1 + t) * step(memories[name], g, w, t)
    net = net.to(device)
    data = hf.Dataset(x, y, shuffle=False)
    options = {"batch_size": batch_size, "optimizer": rule, "schedule": "1 / (1 + t)", "tests": {}}
    hf.train(net, data, steps=steps, lr=0.01, at=[steps // 3, steps], **options)
    reference.assert_matches(net, 1e-10 if net.dtype == np.float64 else 1e-5)
    assert np.isfinite(on_host(net.predict(x))).all()


def test_an_awkward_rule_with_one_sample_a_step():
    compare(AWKWARD, awkward_step, 1)


def test_an_awkward_rule_with_batches_and_several_outputs():
    compare(AWKWARD, awkward_step, 5, outputs=3, dtype="float32")


def test_sign_sgd_which_skips_inactive_units():
    compare(hf.Rule("sign(g)"), lambda _, g, w, t: np.sign(g), 1, activation="relu")


def test_a_checkpoint_holds_the_states_and_knows_the_rule(tmp_path):
    task = hf.Teacher(13, [[0, 1]], rng=0)

    def run(steps, rule=AWKWARD, **options):
        net = hf.TwoLayerNet(13, 19, activation="tanh", dtype=float, rng=0)
        hf.train(net, task, steps=steps, lr=0.01, optimizer=rule, rng=0, at=[steps], **options)
        return net.W

    path = tmp_path / "run.npz"
    run(64, checkpoint=path)
    with pytest.raises(ValueError, match="optimizer"):
        run(100, hf.Rule("sign(g)"), checkpoint=path)
    assert np.array_equal(run(100, checkpoint=path), run(100))


def test_it_is_saved_with_its_states_in_order(tmp_path):
    hf.save(tmp_path / "rule.npz", AWKWARD)
    assert hf.load(tmp_path / "rule.npz") == AWKWARD
    assert pickle.loads(pickle.dumps(AWKWARD)) == AWKWARD
    assert eval(repr(AWKWARD), {"Rule": hf.Rule}) == AWKWARD


@pytest.mark.parametrize("engine", ["overlap", "ode"])
def test_the_reduced_engines_refuse_it(engine):
    net, task = hf.TwoLayerNet(50, 2), hf.Teacher(50, [[0, 1]])
    with pytest.raises(ValueError, match="does not apply to Rule"):
        hf.train(net, task, steps=10, lr=0.1, optimizer=hf.Rule("sign(g)"), engine=engine)


@pytest.mark.parametrize(
    ("step", "states", "cause"),
    [
        ("g / sqrt(v)", {}, "step: unknown name 'v'"),
        ("g / sqrt(v)", {"v": "v + grad ** 2"}, "v: unknown name 'grad'"),
        ("sign(g)", {"lr": 0.1}, "state 'lr'"),
        ("g", {"m": "v", "v": "m"}, "does not depend on the state"),
        ("w", {}, "gradient g"),
        ("g + w", {"w": "g"}, "rename the state 'w'"),
        ("m / (1 - 0.9 ** t)", {"m": "0.9 * m + g"}, "t counts from 0"),
        ("a + b + c + d + e", {name: f"{name} + g" for name in "abcde"}, "at most 4 states"),
        (lambda grad, v: grad / v, {"v": "v + g * g"}, "name the function's arguments"),
    ],
)
def test_a_bad_rule_is_refused(step, states, cause):
    with pytest.raises(ValueError, match=cause):
        hf.Rule(step, **states)
