"""What ``train`` promises whatever the optimiser, and the options that it refuses."""

import pickle

import numpy as np
import pytest

import hermfast as hf
from tests.reference.network import Network

TASK = hf.Teacher(6, [[0, 1, 0.5]], noise=0.1, rng=0)
SIGNS = hf.Classification(hf.Gaussian(dim=6), hf.Gaussian(mean=np.ones(6)))
THREE = hf.Mixture([hf.Gaussian(mean=row) for row in 3 * np.eye(3, 6)], [0, 1, 2])


def network(seed=0, width=20, **options):
    return hf.TwoLayerNet(6, width, parametrization="torch", dtype=float, rng=seed, **options)


def weights(nets):
    return np.concatenate([np.ravel(getattr(net, name)) for net in nets for name in "Wbac"])


@pytest.mark.parametrize(
    ("optimizer", "batch_size"),
    [
        (hf.SGD(weight_decay=0.1), 1),
        (hf.SGD(0.9, nesterov=True), 3),
        (hf.SGD(0.5, spherical=True), 1),
        (hf.Adam(), 1),
        (hf.Adam(), 5),
    ],
)
def test_stops_threads_and_checkpoints_change_no_bit(optimizer, batch_size, tmp_path):
    def run(steps, **options):
        nets = [network(seed) for seed in range(3)]
        options |= {"batch_size": batch_size, "optimizer": optimizer, "test_size": 50, "rng": 1}
        hf.train(nets, TASK, steps=steps, lr=0.003, schedule=lambda t: 1 / (1 + t / 99), **options)
        return weights(nets)

    def interrupt(net, step, row):
        if step == 211:
            raise KeyboardInterrupt

    whole = run(333, at=[], threads=1)
    assert np.array_equal(run(333, at=[1, 7, 64, 300], threads=3), whole)
    checkpoint = hf.Checkpoint(tmp_path / "run.npz", every=0)
    run(45, checkpoint=checkpoint)
    with pytest.raises(KeyboardInterrupt):
        run(333, at=[101, 211], callback=interrupt, checkpoint=checkpoint)
    assert np.array_equal(run(333, checkpoint=checkpoint), whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optimizer": hf.SGD(0.5)}, r"optimizer was 'SGD\(momentum=0.9\)'"),
        ({"optimizer": None}, "optimizer was"),
        ({"loss": "correlation"}, "loss was 'squared'"),
        ({"schedule": None}, "schedule was"),
        ({"schedule": lambda t: 1.0 * (t < 50)}, "the schedule has changed"),
    ],
)
def test_a_checkpoint_knows_its_options(change, message, tmp_path):
    options = {"lr": 0.001, "rng": 0, "tests": {}, "checkpoint": tmp_path / "run.npz"}
    options |= {"optimizer": hf.SGD(0.9), "schedule": lambda t: 1.0 * (t < 1000)}
    hf.train(network(), TASK, steps=100, **options)
    with pytest.raises(ValueError, match=message):
        hf.train(network(), TASK, steps=200, **options | change)


def test_rows_that_differ_in_optimiser_or_schedule_are_labelled():
    nets = [network() for _ in range(3)]
    optimizers = [None, hf.SGD(), hf.Adam(eps=0.1)]
    schedules = [lambda t: 1.0, lambda t: 0.5, lambda t: 1.0]
    result = hf.train(nets, TASK, steps=9, lr=0.01, optimizer=optimizers, schedule=schedules)
    assert result.labels["optimizer"].tolist() == ["SGD()", "SGD()", "Adam(eps=0.1)"]
    assert result.labels["schedule"].tolist() == ["schedule 1", "schedule 2", "schedule 1"]


@pytest.mark.parametrize(
    ("outputs", "task", "options", "message"),
    [
        (None, TASK, {"loss": "logistic"}, "loss='logistic' needs the labels −1 and"),
        (None, THREE, {"loss": "hinge"}, "task has the label 0"),
        (None, SIGNS, {"loss": "hinge", "tests": {"t": TASK}}, r"tests\['t'\] has the label"),
        (None, SIGNS, {"loss": "cross-entropy"}, "outputs="),
        (None, SIGNS, {"loss": "logistc"}, "did you mean 'logistic'"),
        (2, SIGNS, {"loss": "cross-entropy"}, "label -1; number two classes 0 and 1"),
        (2, THREE, {}, "class numbers 0 to 1, but task has the label 2"),
        (3, hf.Dataset(np.ones((99, 6)), [0] * 98 + [1.5]), {}, "the label 1.5"),
        (3, THREE, {"loss": "hinge"}, "for one output"),
        (None, TASK, {"schedule": {"w": np.cos}}, "parameter in schedule"),
        (None, TASK, {"schedule": lambda t: 1 - t / 5}, "not negative, got -0.1.* at step 6"),
        (None, TASK, {"schedule": lambda t: 1 if t < 5 else 0}, "whole array of steps"),
        (None, TASK, {"schedule": lambda t: [1, 2]}, "a factor for each step"),
        (None, TASK, {"schedule": 0.5}, "schedule must be a formula"),
        (None, TASK, {"optimizer": "adam"}, "hermfast.Adam"),
        (None, TASK, {"optimizer": hf.Adam}, "hermfast.Adam"),
    ],
)
def test_refusals_come_before_training(outputs, task, options, message):
    def never(*_):
        raise AssertionError("training began")

    with pytest.raises((ValueError, TypeError), match=message):
        hf.train(network(outputs=outputs), task, steps=20, lr=0.1, callback=never, **options)


def test_a_late_label_or_factor_leaves_the_network_as_it_was():
    class Late(hf.Task):
        dim = 6

        def fill(self, x, y, key, start):
            key.fill_normal(x, start)
            y[:] = np.where(start + np.arange(len(y)) == 700, 0, 1)

    net = network()
    options = {"steps": 1000, "lr": 0.01, "tests": {}, "at": [500]}
    with pytest.raises(ValueError, match="the label 0"):
        hf.train(net, Late(), loss="logistic", **options)
    with pytest.raises(ValueError, match="got nan at step 701"):
        hf.train(net, TASK, schedule=lambda t: np.where(t == 701, np.nan, 1), **options)
    assert np.array_equal(weights([net]), weights([network()]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hf.SGD(nesterov=True), "nesterov needs a momentum"),
        (lambda: hf.SGD(momentum=1), "momentum must be below 1"),
        (lambda: hf.SGD(weight_decay=-1), "weight_decay"),
        (lambda: hf.Adam(0.001), "betas must be two numbers"),
        (lambda: hf.Adam(betas=(0.9, 1)), "betas must be below 1"),
        (lambda: hf.Adam(eps=0), "eps"),
        (lambda: network(outputs=1), "outputs"),
        (lambda: network(activation=[1, 0]), "degree 1 to 20, got degree 0"),
        (lambda: network(activation=[1] * 22), "got degree 21"),
        (lambda: network(activation=[0, np.nan]), "finite"),
        (lambda: hf.schedules.cosine(10, warmup=10), "warmup"),
        (lambda: hf.schedules.piecewise([5], [1]), "one entry more"),
        (lambda: hf.schedules.piecewise([5, 5], [1, 2, 3]), "increasing"),
        (lambda: hf.schedules.piecewise([], [1]), "at least one step"),
        (lambda: hf.schedules.exponential(0), "above 0"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_row_without_a_length_is_not_spherical():
    net = network()
    net.W[3] = 0
    with pytest.raises(ValueError, match="row 3 is zero"):
        hf.train(net, TASK, steps=1, lr=0.1, optimizer=hf.SGD(spherical=True))


@pytest.mark.parametrize("optimizer", [hf.SGD(0.9), hf.SGD(weight_decay=0.1)])
def test_divergence_is_found(optimizer):
    net = network()
    with pytest.warns(hf.DivergenceWarning):
        result = hf.train(net, TASK, steps=3000, lr=30, optimizer=optimizer, rng=0)
    assert result.diverged.all()
    assert np.isnan(net.W).all()


def test_the_committee():
    net = hf.TwoLayerNet(400, 5, parametrization="committee", rng=0)
    assert (net.scale, net.c, set(net.a), set(net.b)) == (1, 0, {1}, {0})
    assert np.array_equal(net.W, hf.TwoLayerNet(400, 5, rng=0).W)


def test_several_outputs_in_partial_fit_and_by_hand():
    net = network(outputs=3)
    net.c = [1, 2, 3]
    net.c[0] = 0
    assert (net.a.shape, net.c.tolist()) == ((3, 20), [0, 2, 3])
    x, y = THREE.sample(70, rng=0, dtype=float)
    reference = Network(net, "cross-entropy").fit(x, y, 0.1, 4)
    names = np.array(["ash", "elm", "oak"])[y.astype(int)]
    net.partial_fit(x, names, lr=0.1, batch_size=4, loss="cross-entropy")
    reference.assert_matches(net, 1e-10)
    with pytest.raises(ValueError, match="y has the label 3"):
        net.partial_fit(x, y + 1, lr=0.1)


def test_networks_optimisers_and_schedules_are_saved(tmp_path):
    net = network(outputs=3, activation=[0, 1, 0.5])
    schedule = hf.schedules.piecewise([3], [1, 0.5])
    hf.save(tmp_path / "all.npz", [net, hf.SGD(0.5), hf.Adam(), schedule])
    loaded, *optimizers, again = hf.load(tmp_path / "all.npz")
    assert repr(loaded) == repr(net)
    assert np.array_equal(weights([loaded]), weights([net]))
    assert optimizers == [hf.SGD(0.5), hf.Adam()]
    assert pickle.loads(pickle.dumps(again))([2, 3]).tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("outputs", "task", "loss", "optimizer", "batch_size"),
    [(None, SIGNS, "squared", hf.SGD(0.9), 1), (3, THREE, "cross-entropy", hf.Adam(), 8)],
)
@pytest.mark.release
def test_an_embedded_trainer_keeps_its_optimisers_state(outputs, task, loss, optimizer, batch_size):
    net = network(outputs=outputs)
    x, y = task.sample(96, rng=0, dtype=float)
    options = {"lr": 0.01, "batch_size": batch_size, "optimizer": optimizer}
    halved = hf.schedules.piecewise([40 // batch_size], [1, 0.5])
    reference = Network(net, loss).fit(x, y, schedule=halved, **options)
    trainer = hf.embed.trainer(net, loss=loss, **options)
    assert hf.embed.sgd(trainer, x[:40], y[:40]) == 40
    hf.embed.set_lr_factor(trainer, 0.5)
    assert hf.embed.sgd(trainer, x[40:], y[40:]) == 56
    reference.assert_matches(hf.embed.read_weights(trainer, net), 1e-10)
    f = np.empty_like(reference.predict(x))
    hf.embed.predict(f, trainer, x)
    np.testing.assert_allclose(f, reference.predict(x), atol=1e-10)
    if outputs:
        y[5] = 3
        assert hf.embed.sgd(trainer, x, y) == 5


def test_schedules_are_exact_at_steps_that_a_float_would_round():
    step = 2**60 + 1
    around = np.array([step - 1, step, step + 1])
    for at in ([1e3, step], np.array([1000, step])):
        schedule = hf.schedules.piecewise(at, [1, 0.5, 0.25])
        assert schedule.arguments["at"] == [1000, step]
        assert schedule(around).tolist() == [0.5, 0.25, 0.25]
    assert hf.schedules.linear(step + 1, start=step - 1)(around).tolist() == [1, 0.5, 0]
