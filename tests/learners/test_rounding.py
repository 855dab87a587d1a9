"""Small steps in float32: they are kept, or else a warning says that they are not."""

import numpy as np
import pytest

import hermfast as hf
from hermfast_kernels.cpu import sgd
from tests.learners.small_steps import summed_and_moved
from tests.reference.network import Network

TASK = hf.Classification(hf.Gaussian(dim=16), hf.HermiteModel([0.4, 0.5, 0.3], dim=16))
RATES = {"W": 0.1, "b": 0.1, "a": 0.001}


def train(net, lr, steps, task=TASK, **options):
    return hf.train(net, task, steps=steps, lr=lr, tests={}, rng=0, **options)


def named(caught):
    """The parameters in the one warning that a call gave."""
    (warning,) = caught
    assert "float64" in str(warning.message)
    assert warning.filename == __file__
    return str(warning.message).split("training of ")[1].split(":")[0]


@pytest.mark.parametrize(("batch_size", "steps"), [(256, 600), (4096, 40)])
@pytest.mark.parametrize("name", "Wba")
def test_a_batch_keeps_steps_that_its_rows_would_lose(name, batch_size, steps):
    single = hf.TwoLayerNet(16, 512, rng=0)
    single.b = np.linspace(-1, 1, 512)
    double = hf.TwoLayerNet(16, 512, dtype=np.float64, rng=0)
    double.W, double.b, double.a = single.W, single.b, single.a
    start = getattr(double, name).copy()
    for net in (single, double):
        train(net, {name: 0.001}, steps, batch_size=batch_size, at=[steps])
    error = np.linalg.norm(getattr(single, name) - getattr(double, name))
    assert error < 0.02 * np.linalg.norm(getattr(double, name) - start)


@pytest.mark.parametrize(
    ("lr", "options", "expected"),
    [
        ({"a": 1e-6}, {}, "a"),
        (1e-6, {}, "W, a"),
        (RATES | {"a": 3e-5}, {}, "a"),
        (1e-12, {"activation": "tanh"}, "W, a"),
        (1e-8, {"width": 4, "activation": "erf"}, "W, a"),
        ({"W": 1e-3, "c": 1e-10}, {"width": 32, "parametrization": "torch"}, "c"),
    ],
)
def test_lost_steps_are_named_once(lr, options, expected):
    nets = [hf.TwoLayerNet(**{"dim": 16, "width": 512, "rng": r} | options) for r in range(2)]
    with pytest.warns(RuntimeWarning) as caught:
        train(nets, lr, 20_000)
    assert named(caught) == expected


def test_large_weights_lose_ordinary_steps():
    net = hf.TwoLayerNet(16, 512, rng=0)
    net.W, net.a = net.W * 1000, net.a / 1000
    with pytest.warns(RuntimeWarning) as caught:
        train(net, {"W": 0.1}, 5000)
    assert named(caught) == "W"


@pytest.mark.parametrize("rows_per_call", [1, 50, 1500])
def test_partial_fit_warns_however_the_rows_come(rows_per_call):
    x, y = TASK.sample(1500, rng=0)

    def fit(lr):
        net = hf.TwoLayerNet(16, 512, rng=0)
        for row in range(0, len(x), rows_per_call):
            net.partial_fit(x[row : row + rows_per_call], y[row : row + rows_per_call], lr=lr)

    fit(RATES)
    with pytest.warns(RuntimeWarning) as caught:
        fit({"a": 1e-6})
    assert named(caught) == "a"


@pytest.mark.parametrize(
    ("lr", "steps", "options"),
    [
        (RATES, 100_000, {}),
        ({"W": 0.1}, 5000, {}),
        (1e-6, 100, {}),
        (1e-6, 5000, {"dtype": np.float64}),
    ],
)
def test_sound_runs_are_silent(lr, steps, options, recwarn):
    train(hf.TwoLayerNet(16, 512, rng=0, **options), lr, steps)
    assert not recwarn


def test_a_converged_run_is_silent(recwarn):
    net, task = hf.TwoLayerNet(4, 16, parametrization="ntk", rng=0), hf.Gaussian(dim=4)
    teacher = Network(net)
    teacher.weights["a"] += 0.3
    x = task.sample(1000, rng=0)
    data = hf.Dataset(x, teacher.predict(x))
    for _ in range(2):
        train(net, {"a": 0.2}, 200_000, data)
    assert np.mean((net.predict(x) - data.y) ** 2) < 1e-8
    assert not recwarn


def test_the_gan_names_its_players():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 6))
    options = {"latents": 4, "width": 8, "epochs": 4, "batch_size": 10, "rng": 0}
    hf.fit_gan(x, **options)
    with pytest.warns(RuntimeWarning) as caught:
        hf.fit_gan(x, lr=1e-9, **options)
    assert named(caught) == "the generator, the discriminator"


@pytest.mark.parametrize(
    "call",
    [
        lambda net, lr: train([net, net.copy()], lr, 1),
        lambda net, lr: net.partial_fit(*TASK.sample(2, rng=0), lr=lr),
        lambda net, lr: hf.embed.trainer(net, lr=lr),
    ],
)
@pytest.mark.parametrize("parametrization", ["mean-field", "ntk"])
def test_a_rate_for_a_c_that_is_never_trained(call, parametrization):
    net = hf.TwoLayerNet(16, 4, parametrization=parametrization, rng=0)
    with pytest.warns(UserWarning, match=f"{parametrization} network has no c to train") as caught:
        call(net, {"a": 0.01, "c": 0.1})
    assert len(caught) == 1
    call(net, 0.01)
    call(net, {"a": 0.01, "c": 0})
    call(hf.TwoLayerNet(16, 4, parametrization="torch", rng=0), {"c": 0.1})


@pytest.mark.parametrize(
    ("width", "outputs", "batch_size", "momentum", "expected"),
    [
        (16, None, 1, 0, True),
        (2, None, 1, 0, False),
        (2, 2, 1, 0, True),
        (2, None, 1, 0.5, False),
        (16, None, 4, 0, False),
        (16, None, 4, 0.5, True),
    ],
)
def test_the_warning_knows_which_steps_are_summed(width, outputs, batch_size, momentum, expected):
    summed, moved = summed_and_moved(sgd, width, outputs, batch_size, hf.SGD(momentum))
    assert summed == moved == expected
