"""Every loss, activation and optimiser, in both training kernels, against the plain reference.

On a GPU each combination is compiled by itself, so the cases cover every value and not every pair.
"""

from dataclasses import asdict

import numpy as np
import pytest

import hermfast as hf
from tests.formulas import test_rules
from tests.reference.formulas import HUBER, LEAKY, LOG_COSH, SILU
from tests.reference.network import Network, problem

RATES = {"W": 0.02, "b": 0.03, "a": 0.01, "c": 0.04}
SCHEDULE = {"W": hf.schedules.cosine(9, final=0.2, warmup=2), "a": lambda t: 1.0 * (t % 3 > 0)}
BY_NAME = {"W": 0.2, "a": 0.5, "c": 0.1}
DECAY = hf.SGD(weight_decay=0.3)
NESTEROV = hf.SGD(momentum=0.7, nesterov=True, weight_decay=0.1)
SPHERICAL = hf.SGD(momentum=0.5, spherical=True)
CLIP = hf.SGD(clip=0.1)
ADAM = hf.Adam(weight_decay=0.1)
ADAMW = hf.Adam(betas=(0.5, 0.9), eps=1e-3, weight_decay=0.2, decoupled=True)


def compare(dim, width, batch_size, steps, loss, optimizer, lr=RATES, **form):
    net, x, y = problem(dim, width, steps * batch_size, parametrization="torch", **form)
    if net.outputs:
        y = np.floor(np.abs(y) * 70) % net.outputs
    elif loss in ("logistic", "hinge"):
        y = np.sign(y)
    trained = net.to("cuda")
    options = {"lr": lr, "batch_size": batch_size, "optimizer": optimizer, "schedule": SCHEDULE}
    reference = Network(net, loss).fit(x, y, **options)
    tests = {"test": hf.Dataset(x[:3], y[:3])}
    data = hf.Dataset(x, y, shuffle=False)
    result = hf.train(trained, data, steps=steps, loss=loss, tests=tests, at=[steps], **options)
    tolerance = 1e-10 if net.dtype == np.float64 else 2e-5
    reference.assert_matches(trained, tolerance)
    assert np.abs(trained.a.get() - net.a).max() > 10 * tolerance
    assert result.loss["test"][0, 0] == pytest.approx(reference.loss(x[:3], y[:3]), abs=1e-4)


CASES = "batch_size", "steps", "loss", "optimizer", "activation", "outputs", "dtype"


@pytest.mark.parametrize(
    CASES,
    [
        (1, 35, "logistic", None, "gelu", None, "float32"),
        (6, 7, "cross-entropy", None, "softplus", 3, "float64"),
        (1, 5, HUBER, None, SILU, None, "float32"),
        (1, 4, "hinge", hf.SGD(weight_decay={"a": 0.5}), [0.1, 1, 0.2], None, "float32"),
    ],
    ids=str,
)
def test_steps_that_look_ahead(
    trainer, launches, batch_size, steps, loss, optimizer, activation, outputs, dtype
):
    form = {"activation": activation, "outputs": outputs, "dtype": dtype}
    compare(5, 5, batch_size, steps, loss, optimizer, **form)
    assert (trainer if batch_size == 1 else "walk") in launches


@pytest.mark.parametrize(
    CASES,
    [
        (1, 5, "hinge", DECAY, "sigmoid", None, "float64"),
        (3, 4, "correlation", NESTEROV, "square", None, "float32"),
        (1, 4, "squared", SPHERICAL, "scaled-erf", 2, "float32"),
        (19, 2, "squared", SPHERICAL, "linear", None, "float64"),
        (1, 5, "squared", ADAM, [0.2, 0.5, -0.3, 0.1], None, "float64"),
        (7, 3, "cross-entropy", ADAMW, "relu", 3, "float32"),
        (3, 2, LOG_COSH, NESTEROV, LEAKY, 3, "float64"),
        (35, 2, "logistic", ADAMW, [0.1, 1, 0.2], None, "float32"),
    ],
    ids=str,
)
def test_steps_after_every_batch(batch_size, steps, loss, optimizer, activation, outputs, dtype):
    form = {"activation": activation, "outputs": outputs, "dtype": dtype}
    compare(5, 5, batch_size, steps, loss, optimizer, **form)


@pytest.mark.parametrize(
    ("batch_size", "optimizer", "lr", "dtype"),
    [
        (1, CLIP, RATES, "float32"),
        (5, hf.SGD(0.5, weight_decay=0.1, clip=2, rescale="1 / sqrt(total)"), RATES, "float64"),
        (2, hf.SGD(rescale="1 / norm"), {"a": 0.05}, "float64"),
    ],
    ids=str,
)
def test_clipping_and_rescaling(batch_size, optimizer, lr, dtype):
    compare(5, 5, batch_size, 4, "squared", optimizer, lr, dtype=dtype)


def test_replicas_may_clip_in_different_ways_and_a_factor_may_diverge(task):
    optimizers = [CLIP, hf.SGD(clip=1), hf.SGD(rescale="exp(1e4 * total)"), None]

    def run(device):
        nets = [hf.TwoLayerNet(6, 2, dtype="float64", device=device, rng=0) for _ in optimizers]
        with pytest.warns(hf.DivergenceWarning, match="replica 2"):
            return hf.train(nets, task, steps=3, lr=0.1, optimizer=optimizers, test_size=2, rng=0)

    cpu, gpu = run("cpu"), run("cuda")
    assert gpu.diverged_at.tolist() == cpu.diverged_at.tolist()
    np.testing.assert_allclose(gpu.loss["test"], cpu.loss["test"], atol=1e-12)


def test_more_outputs_than_threads():
    compare(2, 2, 1, 2, "cross-entropy", None, outputs=65)


def test_a_frozen_first_layer_is_left_alone_by_any_optimiser():
    compare(3, 4, 2, 3, "squared", ADAMW, lr={"a": 0.05, "b": 0.05})


def test_more_inputs_than_one_stage(trainer):
    compare(35, 3, 1, 2, "squared", None)


@pytest.mark.parametrize("width", [100, 512, 700])
@pytest.mark.parametrize(("batch_size", "optimizer"), [(1, None), (1, SPHERICAL), (32, ADAMW)])
def test_full_sizes(on_hardware, width, batch_size, optimizer):
    compare(67, width, batch_size, 70, "cross-entropy", optimizer, activation="tanh", outputs=10)


def test_replicas_share_a_launch_whatever_their_optimisers_numbers(task, launches):
    options = {
        "optimizer": [hf.SGD(0.5), hf.SGD(0.9, nesterov=True), hf.SGD(0.5, weight_decay=BY_NAME)],
        "schedule": [None, SCHEDULE, hf.schedules.cosine(2)],
        "lr": [0.1, 0.2, 0.3],
    }
    nets = [hf.TwoLayerNet(6, 2, dtype="float64", device="cuda", rng=r) for r in range(3)]
    references = [Network(net) for net in nets]
    hf.train(nets, task, steps=2, batch_size=2, tests={}, at=[], rng=hf.Key(3), **options)
    assert launches.count("walk") == 2
    for r, reference in enumerate(references):
        x, y = task.sample(4, rng=hf.Key(3, r), dtype=np.float64)
        own = {name: values[r] for name, values in options.items()}
        reference.fit(x, y, batch_size=2, **own).assert_matches(nets[r], 1e-12)


def test_a_decay_too_weak_for_one_step_still_acts(task):
    def shrunk(device):
        net = hf.TwoLayerNet(6, 1, rng=0)
        net.b = -100  # the unit is off, so only the decay acts
        before = net.W.copy()
        options = {"lr": 1, "optimizer": hf.SGD(weight_decay=3e-7), "tests": {}, "at": []}
        hf.train(net, task, steps=8, rng=0, device=device, **options)
        return 1 - net.W / before

    np.testing.assert_allclose(shrunk("cuda"), 8 * 3e-7, rtol=0.05)
    np.testing.assert_array_equal(shrunk("cuda"), shrunk("cpu"))


def test_phases_equal_the_cpus(task):
    def run(device):
        nets = [hf.TwoLayerNet(6, 2, dtype="float64", device=device, rng=r) for r in range(2)]
        with pytest.warns(hf.DivergenceWarning, match="replica 1"):
            first = hf.train(nets, task, steps=4, lr=[0.1, 1e150], test_size=2, at=[4], rng=0)
        options = {"optimizer": ADAM, "schedule": SCHEDULE, "loss": "logistic", "batch_size": 3}
        return hf.train(nets, task, steps=3, lr=0.1, test_size=2, at=[7], after=first, **options)

    cpu, gpu = run("cpu"), run("cuda")
    assert gpu.diverged_at.tolist() == cpu.diverged_at.tolist()
    assert np.isfinite(gpu.loss["test"][0]).all()
    np.testing.assert_allclose(gpu.loss["test"], cpu.loss["test"], atol=1e-12)


@pytest.mark.parametrize("optimizer", [ADAM, SPHERICAL, hf.SGD(rescale="1 / sqrt(total)")])
def test_a_checkpoint_keeps_the_optimisers_state(optimizer, tmp_path):
    task = hf.Mixture([hf.Gaussian(dim=2), hf.Gaussian(mean=[1, 2])], [0, 1])

    def run(steps, at, checkpoint):
        nets = [hf.TwoLayerNet(2, 2, outputs=2, device="cuda", rng=0)]
        options = {"lr": 0.1, "batch_size": 11, "optimizer": optimizer, "schedule": SCHEDULE}
        result = hf.train(
            nets, task, steps=steps, at=at, test_size=1, checkpoint=checkpoint, rng=0, **options
        )
        return asdict(result), nets[0].W.get()

    run(3, [3], tmp_path / "run.npz")
    np.testing.assert_equal(run(4, [4], tmp_path / "run.npz"), run(4, [3, 4], None))


def test_partial_fit_and_predict_with_several_outputs(xp):
    net, x, _ = problem(3, 4, 5, outputs=3, dtype="float64", device="cuda")
    y = np.array([0, 2, 1, 1, 0])
    reference = Network(net, "cross-entropy").fit(x, y, 0.1, batch_size=2)
    net.partial_fit(xp.asarray(x), xp.asarray(y), lr=0.1, batch_size=2, loss="cross-entropy")
    reference.assert_matches(net, 1e-12)
    np.testing.assert_allclose(net.predict(x).get(), reference.predict(x), atol=1e-12)


def test_a_label_that_does_not_fit_is_refused_on_the_way():
    class Late(hf.Task):
        dim = 2

        def fill(self, x, y, key, start):
            key.fill_normal(x, start)
            y[:] = 1
            y[max(0, 70 - start) :] = 0.5

    net = hf.TwoLayerNet(2, 1, device="cuda", rng=0)
    with pytest.raises(ValueError, match=r"task has the label 0\.5"):
        hf.train(net, Late(), steps=96, lr=0.1, loss="hinge", tests={}, at=[])


def test_a_rule_with_four_states():
    test_rules.compare(test_rules.AWKWARD, test_rules.awkward_step, 2, 3, "cuda", size=(3, 5))


def test_formulas_in_sources():
    inputs = hf.HiddenManifold(SILU, dim=3)
    task = hf.Labelled(inputs, hf.MultiIndex.random(3, "erf(z1) * where(z2 > 0, 1, -2)", rng=0))
    on_device = task.sample(9, rng=0, device="cuda")
    for found, expected in zip(on_device, task.sample(9, rng=0), strict=True):
        np.testing.assert_allclose(found.get(), expected, atol=1e-5)
