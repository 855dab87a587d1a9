"""float32 keeps steps that are too small to change a weight one by one."""

import numpy as np
import pytest

import hermfast as hf
from hermfast.learners.gan import Player
from hermfast_kernels.scalar.dither import add_step, dither_at

TASK = hf.Classification(hf.Gaussian(dim=16), hf.HermiteModel([0.4, 0.5, 0.3], dim=16))
CLASSES = hf.Mixture([TASK.negative, TASK.positive], [0, 1])


def train(net, lr, steps, task=TASK, **options):
    return hf.train(net, task, steps=steps, lr=lr, tests={}, rng=0, **options)


def errors(fit, width=128, **form):
    """For W, b and a: how far float32 ends from float64, next to how far that has moved."""
    single = hf.TwoLayerNet(16, width, rng=0, **form)
    single.b = np.linspace(-1, 1, width)
    double = hf.TwoLayerNet(16, width, dtype=np.float64, rng=0, **form)
    double.W, double.b, double.a = single.W, single.b, single.a
    start = double.copy()
    fit(single)
    fit(double)
    ends = ([getattr(net, name) for net in (single, double, start)] for name in "Wba")
    return np.array([np.linalg.norm(s - d) / np.linalg.norm(d - first) for s, d, first in ends])


@pytest.mark.parametrize("weight", [1, -1, 1 - 2**-24, 0.5, 1.25, -3e-20, 2**40])
@pytest.mark.parametrize("share", [0, 0.003, -0.003, 0.2, -0.2])
def test_the_mean_step_is_kept_on_both_sides_of_a_power_of_two(weight, share):
    start = moved = np.float32(weight)
    gap = abs(np.spacing(start))
    step = np.float32(share * gap)
    with np.errstate(over="ignore"):
        for number in range(3000):
            moved = add_step(moved, step, dither_at(number, start))
    assert (moved - start) / gap == pytest.approx(3000 * share, rel=0.01, abs=2 if share else 0)


@pytest.mark.parametrize(
    ("lr", "form", "options"),
    [
        (2.5e-7, {}, {}),
        (1e-6, {"activation": "tanh"}, {}),
        (2.5e-7, {"outputs": 2}, {"task": CLASSES}),
        (2.5e-7, {}, {"optimizer": hf.SGD(weight_decay=0.01)}),
        (2.5e-8, {}, {"optimizer": hf.SGD(momentum=0.9)}),
        (2.5e-7, {}, {"optimizer": hf.SGD(spherical=True)}),
        (2e-9, {}, {"optimizer": hf.Adam()}),
        (1e-6, {}, {"batch_size": 4, "steps": 100_000}),
        (1e-5, {}, {"batch_size": 250, "steps": 6000}),
        (4e-6, {}, {"batch_size": 40, "steps": 25_000, "optimizer": hf.SGD(momentum=0.1)}),
        (1e-9, {"width": 4, "parametrization": "committee"}, {}),
    ],
)
def test_train_follows_float64(lr, form, options):
    """Rounded to nearest, most of a's change is lost in each of these."""
    options = {"steps": 400_000, "at": []} | options
    assert errors(lambda net: train(net, lr, **options), **form).max() < 0.05


def by_partial_fit(net, x, y, lr):
    net.partial_fit(x, y, lr=lr, batch_size=len(x))


def by_train(net, x, y, lr):
    train(net, lr, 1, hf.Dataset(x, y), batch_size=len(x), at=[])


def by_embed(net, x, y, lr):
    trainer = hf.embed.trainer(net, lr=lr, batch_size=len(x))
    hf.embed.sgd(trainer, x.astype(net.dtype), y.astype(net.dtype))
    hf.embed.read_weights(trainer, net)


@pytest.mark.parametrize("step", [by_partial_fit, by_train, by_embed])
def test_calls_of_one_step_each_keep_their_steps(step):
    x, y = TASK.sample(8, rng=0)

    def fit(net):
        for _ in range(500):
            step(net, x, y, 5e-8)
        assert net.steps_taken == 500

    assert errors(fit, width=16).max() < 0.15  # a moves by about 20 gaps in all


@pytest.mark.parametrize("period", [233, 987, 6765])
def test_no_period_of_the_data_resonates_with_the_dither(period):
    """These are near multiples of the golden ratio's."""
    data = hf.Dataset(*TASK.sample(period, rng=0), shuffle=False)
    assert errors(lambda net: train(net, 1e-6, 400_000, data, at=[])).max() < 0.05


def test_spherical_calls_of_one_step_each_keep_the_lengths():
    data = hf.Dataset(*TASK.sample(8, rng=0))
    options = {"batch_size": 8, "optimizer": hf.SGD(spherical=True), "at": []}
    net = hf.TwoLayerNet(16, 4, parametrization="committee", rng=0)
    start = net.W.astype(float)
    for _ in range(500):
        train(net, {"W": 2e-8}, 1, data, **options)
    lengths = np.linalg.norm(net.W.astype(float), axis=1) - np.linalg.norm(start, axis=1)
    assert np.abs(lengths).max() < 0.05 * np.linalg.norm(net.W - start, axis=1).max()


def test_a_saved_network_goes_on_with_the_same_bits(tmp_path):
    x, y = TASK.sample(128, rng=0)
    whole = hf.TwoLayerNet(16, 128, rng=0)
    hf.save(tmp_path / "net.npz", whole.copy().partial_fit(x[:64], y[:64], lr=1e-5))
    halves = hf.load(tmp_path / "net.npz").partial_fit(x[64:], y[64:], lr=1e-5)
    whole.partial_fit(x, y, lr=1e-5)
    for name in "Wba":
        np.testing.assert_array_equal(getattr(halves, name), getattr(whole, name))


def test_a_checkpoint_goes_on_from_the_network_that_it_left(tmp_path):
    whole, halves = (hf.TwoLayerNet(16, 128, rng=0) for _ in range(2))
    whole.steps_taken = halves.steps_taken = 7
    train(whole, 1e-5, 200)
    for steps in (100, 200):
        train(halves, 1e-5, steps, checkpoint=tmp_path / "run.npz")
    assert halves.steps_taken == whole.steps_taken == 207
    np.testing.assert_array_equal(halves.a, whole.a)


def test_tiny_networks_of_different_ages_get_their_own_bits():
    nets = [hf.TwoLayerNet(16, 4, rng=r) for r in range(32)]
    for net in nets[16:]:
        net.steps_taken = 7
    alone = nets[-1].copy()
    train(nets, 1e-7, 5000, at=[], threads=1, replica_ids=[0] * 32)
    train(alone, 1e-7, 5000, at=[])
    np.testing.assert_array_equal(nets[-1].W, alone.W)


@pytest.mark.parametrize("optimizer", [None, hf.SGD(spherical=True), hf.Adam()])
@pytest.mark.parametrize("width", [4, 128])
def test_a_rate_of_zero_changes_no_bit(optimizer, width):
    net = hf.TwoLayerNet(16, width, parametrization="committee", rng=0)
    net.W[0, :3] = 0.5, 0.0, -0.0
    start = net.copy()
    schedule = {"W": np.zeros_like}
    train(net, {"W": 1, "b": 1e-4}, 500, optimizer=optimizer, schedule=schedule, at=[])
    assert (net.b != 0).any()
    np.testing.assert_array_equal(net.W, start.W)
    np.testing.assert_array_equal(net.a, start.a)


def test_the_gan_keeps_its_steps():
    start = np.linspace(-2, 2, 33, dtype=np.float32)
    player = Player(start[None, :30], start[30:])
    player.gradient[:] = 1
    for _ in range(20_000):
        player.step(1e-9)
    np.testing.assert_allclose(player.weights - start, -2e-5, rtol=0.05)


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
    with pytest.warns(UserWarning, match="never trains c") as caught:
        call(net, {"a": 0.01, "c": 0.1})
    assert len(caught) == 1
    call(net, 0.01)
    call(net, {"a": 0.01, "c": 0})
    call(hf.TwoLayerNet(16, 4, parametrization="torch", rng=0), {"c": 0.1})
