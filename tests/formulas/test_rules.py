"""Optimisers from formulas, against plain loops."""

import pickle

import numpy as np
import pytest

import hermfast as hf
from hermfast_kernels.cpu import sgd
from hermfast_kernels.cpu.first_layer.look_ahead import PlainBlocks
from tests.reference.network import Network, on_host, problem

# It moves a weight whose gradient is zero, is NaN for one that has always had none, reads a later
# state's old value, and has functions that vectors lack.
AWKWARD = hf.Rule(
    lambda m, v, most, t, w: np.tanh(m / (1 - 0.5 ** (t + 1))) + v / most + np.cos(w) / 10,
    m="keep * m + (1 - keep) * g + v",
    keep="min(0.5, 1 + t)",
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


@pytest.mark.release
def test_an_awkward_rule_with_one_sample_a_step():
    compare(AWKWARD, awkward_step, 1)


def test_an_awkward_rule_with_batches_and_several_outputs():
    compare(AWKWARD, awkward_step, 5, outputs=3, dtype="float32")


@pytest.mark.parametrize(("batch_size", "size"), [(1, (13, 19)), (1, (150, 70)), (2, (13, 19))])
def test_sign_sgd(batch_size, size):
    def step(memory, g, w, t):
        return np.sign(g)

    compare(hf.Rule("sign(g)"), step, batch_size, 99, size=size, activation="relu")


@pytest.mark.release
def test_another_odd_power():
    def step(memory, g, w, t):
        return np.sign(g) * abs(g) ** 0.7

    compare(hf.Rule("sign(g) * abs(g) ** 0.7"), step, 1, 99, outputs=3)


def test_only_an_odd_power_at_batch_one_keeps_the_blocks():
    def looks_ahead(step, batch_size=1, **more):
        options = {"optimizer": hf.Rule(step, **more), "batch_size": batch_size}
        own = hf.embed.trainer(hf.TwoLayerNet(20, 40), lr=0.1, **options)
        return sgd.strategy_for(own.net, own.training) is PlainBlocks

    assert all(map(looks_ahead, ["sign(g)", "g", "g ** 3", "sign(g) * sqrt(abs(g))"]))
    others = "2 * sign(g)", "-sign(g)", "abs(g)", "tanh(g)", "sign(g) * abs(g) ** t", "g * sign(w)"
    assert not any(map(looks_ahead, [*others, "clip(g, -1, 1)", "sign(g) * abs(g) ** -0.5"]))
    assert not looks_ahead("sign(g)", 2)
    assert not looks_ahead("sign(g)", weight_decay=0.1)
    assert not looks_ahead("sign(m)", m="m + g")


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


def test_a_number_is_a_constant_from_the_first_step_on():
    named = hf.Rule("m", m="beta * m + g / beta", beta=0.5)
    assert repr(named._rule()) == repr(hf.Rule("m", m="0.5 * m + g / 0.5")._rule())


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
        ("m", {"m": lambda g, old: 0.9 * old + g}, "name the function's arguments"),
        (lambda weight, gradient: gradient + weight, {}, "name the function's arguments"),
        (lambda grad, v: grad / v, {"v": "v + g * g"}, "name the function's arguments"),
    ],
)
def test_a_bad_rule_is_refused(step, states, cause):
    with pytest.raises(ValueError, match=cause):
        hf.Rule(step, **states)
