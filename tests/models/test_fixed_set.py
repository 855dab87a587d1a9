"""``FixedSet`` and ``epochs``."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import hermfast as hf

KEY = hf.Key.from_rng(0)
TASK = hf.Teacher(6, [[0, 1]], noise=0.5, rng=0)
MODEL = hf.SpikedCumulant(6, 5, rng=0)
FIXED = hf.FixedSet(TASK, 10)


class Counted(hf.Task):
    dim = 6

    def __init__(self):
        self.rows = []

    def fill(self, x, y, key, start):
        self.rows.append(len(x))
        TASK.fill(x, y, key, start)


def nets(count=3):
    return [hf.TwoLayerNet(6, 4, rng=seed) for seed in range(count)]


def train(networks, task, **options):
    return hf.train(networks, task, **{"lr": 0.1, "test_size": 9, "rng": 0} | options)


def distinct(x):
    return set(map(tuple, x.tolist()))


def test_each_epoch_has_the_same_rows_in_a_new_order():
    x, y = FIXED.sample(30, rng=0)
    first, second, third = np.split(np.column_stack([x, y]), 3)
    assert distinct(first) == distinct(second) == distinct(third)
    assert len(distinct(first)) == 10
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(FIXED.sample(9, rng=0, start=7)[0], x[7:16])


def test_the_rows_have_the_law_of_the_source():
    x, y = hf.FixedSet(TASK, 20_000).sample(20_000, rng=0)
    assert np.std(y - x @ TASK.basis[0]) == pytest.approx(0.5, rel=0.02)
    np.testing.assert_allclose(np.cov(x.T), np.eye(6), atol=0.05)


def test_the_rows_are_apart_from_other_replicas_sizes_and_streams():
    own = distinct(FIXED.sample(10, rng=KEY)[0])
    test_key = hf.Key(KEY.value, purpose=1 << 20)
    assert own == distinct(FIXED.sample(10, rng=test_key)[0])
    others = [(FIXED, KEY.for_replica(1)), (hf.FixedSet(TASK, 11), KEY), (TASK, KEY)]
    for source, key in [*others, (TASK, test_key)]:
        assert not own & distinct(source.sample(99, rng=key)[0])


@pytest.mark.parametrize("task", [FIXED, hf.Repeated(FIXED, times=2)])
def test_the_train_loss_is_on_the_rows_of_that_replica_in_every_phase(task):
    networks = nets()
    result = train(networks, task, steps=25)
    result = hf.train(networks, task, steps=25, lr=0.1, test_size=9, after=result)
    assert list(result.loss) == ["train", "test"]
    assert result.settings["on_training_rows"] == ["train"]
    assert not result.labels
    for r, (net, twin) in enumerate(zip(networks, nets(), strict=True)):
        x, y = task.sample(50, rng=KEY.for_replica(r))
        np.testing.assert_allclose(twin.partial_fit(x, y, lr=0.1).W, net.W, atol=1e-5)
        _, each_once = np.unique(y, return_index=True)
        loss = np.mean((net.predict(x) - y)[each_once] ** 2)
        assert result.loss["train"][r, -1] == pytest.approx(loss, rel=1e-5)
    fresh = train(networks, TASK, steps=0)
    np.testing.assert_array_equal(result.loss["test"][:, -1], fresh.loss["test"][:, 0])


def test_threads_and_checkpoints_change_no_bit(tmp_path):
    whole = train(nets(), FIXED, epochs=7, at=[70], threads=1)
    path = tmp_path / "run.npz"
    train(nets(), FIXED, steps=33, at=[], checkpoint=path)
    resumed = train(nets(), hf.FixedSet(TASK, 10), epochs=7, at=[70], checkpoint=path, threads=3)
    np.testing.assert_equal(resumed.loss, whole.loss)
    with pytest.raises(ValueError, match=r"\bn\b"):
        train(nets(), hf.FixedSet(TASK, 11), steps=70, at=[70], checkpoint=path)


def test_a_run_draws_each_set_once_and_keeps_only_one():
    source = Counted()
    data = hf.FixedSet(source, 20_000)
    train(nets(8), data, steps=99, tests={"train": data}, at=[0, 9, 99])
    assert sum(source.rows) == 8 * 20_000
    tracemalloc.start()
    train(nets(8), data, steps=9, tests={}, rng=1)
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 2 * 20_000 * 7 * 4


def test_sets_that_cannot_fit_together_are_refused_before_any_is_drawn(monkeypatch):
    monkeypatch.setattr("hermfast._core.limits.memory_limit", lambda: 2**28)
    source = Counted()
    with pytest.raises(ValueError, match="FixedSet of n = 4,000,000 at dim 6, for 3 replica"):
        train(nets(), hf.FixedSet(source, 4_000_000), steps=1)
    assert not source.rows


def test_noise_is_fixed_only_inside_the_set():
    outside = hf.Denoising(hf.FixedSet(MODEL, 5), noise=1)
    inside = hf.FixedSet(hf.Denoising(MODEL, noise=1), 5)
    for task, noisy in ((outside, 15), (inside, 5)):
        x, y = task.sample(15, rng=0)
        assert (len(distinct(x)), len(distinct(y))) == (noisy, 5)
        net = hf.Autoencoder(6, 2, rng=0)
        result = train(net, task, epochs=2, lr=0)
        assert result.steps[-1] == 10
        assert result.settings["on_training_rows"] == ["train"]
        fresh = train(net, hf.Denoising(MODEL, noise=1), steps=0)
        assert result.loss["test"][0, 0] == fresh.loss["test"][0, 0]
    assert distinct(outside.sample(5, rng=0)[1]) == distinct(outside.inputs.sample(5, rng=0))
    assert repr(outside.gaussian_equivalent().inputs) == repr(outside.inputs.gaussian_equivalent())


def test_a_subset_of_a_dataset_has_no_test_that_holds_its_rows():
    x, y = TASK.sample(30, rng=0)
    subset = hf.FixedSet(hf.Dataset(x, np.where(y > 0, "oak", "elm")), 10)
    rows = distinct(subset.sample(30, rng=0)[0])
    assert len(rows) == 10
    assert rows < distinct(x)
    (net,) = nets(1)
    assert list(train(net, subset, epochs=1).loss) == ["train"]
    assert net.classes == ("elm", "oak")


def test_it_keeps_what_its_source_has(tmp_path):
    task = hf.Classification(hf.Gaussian(dim=6), MODEL)
    data = hf.FixedSet(task, 8)
    np.testing.assert_equal(dict(data.directions), dict(task.directions))
    assert hf.FixedSet(hf.Tokens([MODEL, MODEL]), 8).tokens == 2
    x, y = data.sample(8, rng=0)
    gaussian, labels = data.gaussian_equivalent().sample(8, rng=0)
    np.testing.assert_array_equal(labels, y)
    assert ((gaussian == x).all(axis=1) == (y < 0)).all()
    hf.save(tmp_path / "data.npz", data)
    for copy in (hf.load(tmp_path / "data.npz"), pickle.loads(pickle.dumps(data))):
        np.testing.assert_array_equal(copy.sample(8, rng=0)[0], x)
    (net,) = nets(1)
    found, expected = (hf.measure.order_parameters(each)(net) for each in (FIXED, TASK))
    np.testing.assert_equal(found, expected)


def test_the_sphere_reads_the_rows_of_each_replica():
    data = hf.FixedSet(MODEL, 7)
    options = {"contrast": "he4", "steps": 21, "lr": 0.01}
    result = hf.spherical_sgd(data, replicas=2, rng=KEY, **options)
    key = KEY.for_replica(1)
    rows = hf.Dataset(data.sample(21, rng=key), -np.ones(21), shuffle=False)
    np.testing.assert_array_equal(
        result.weights[1], hf.spherical_sgd(rows, rng=key, **options).weights[0]
    )


@pytest.mark.parametrize(
    ("n", "epochs", "batch_size", "steps"), [(10, 3, 1, 30), (10, 2, 3, 7), (100, 0.07, 1, 7)]
)
def test_epochs_round_up_to_whole_steps(n, epochs, batch_size, steps):
    for data in (hf.FixedSet(TASK, n), hf.Dataset(*TASK.sample(n, rng=0))):
        assert train(nets(1), data, epochs=epochs, batch_size=batch_size).steps[-1] == steps


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: train(nets(), FIXED), "steps or epochs, got neither"),
        (lambda: train(nets(), FIXED, steps=1, epochs=1), "got both"),
        (lambda: train(nets(), FIXED, epochs=-1), "epochs must be at least 0"),
        (lambda: train(nets(), TASK, epochs=1), "epochs needs a FixedSet"),
        (lambda: train(nets(), hf.Repeated(FIXED, times=2), epochs=1), "Repeated rows"),
        (lambda: train(nets(2), [FIXED, hf.FixedSet(TASK, 5)], epochs=1), "got 10 and 5"),
        (lambda: train(nets(), FIXED, steps=1, engine="overlap"), "FixedSet"),
        (lambda: train(nets(), FIXED, steps=1, engine="ode"), "FixedSet"),
        (lambda: train(nets(), hf.FixedSet(MODEL, 5), steps=1), "must give labels"),
        (lambda: hf.Padded(hf.Repeated(FIXED, times=2), 9), r"FixedSet\(Padded"),
        (lambda: hf.FixedSet(hf.Repeated(TASK, times=2), 9), r"Repeated\(FixedSet"),
        (lambda: hf.FixedSet(hf.Dataset([[1]], [1]), 2), "at most the source's 1 rows"),
        (lambda: hf.one_unit_ica(hf.FixedSet(MODEL, 5), steps=1), "its model and n"),
        (lambda: hf.FixedSet(TASK, 0), "n must be at least 1"),
    ],
)
def test_refusals(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_a_later_phase_has_whole_epochs():
    net = hf.TwoLayerNet(6, 1, activation="linear", parametrization="committee")
    earlier = hf.train(net, TASK, steps=3, lr=0, rng=0)
    net.W, net.a = 0, 1
    rows = hf.Dataset(np.eye(6), np.ones(6))
    hf.train(net, rows, epochs=1, lr={"W": 0.25}, after=earlier)
    np.testing.assert_allclose(net.W, 0.5, rtol=1e-6)


def test_tests_that_hold_training_rows_are_marked_or_refused():
    data = hf.FixedSet(hf.Classification(hf.Gaussian(dim=6), MODEL), 10)
    tests = {"equivalent": data.gaussian_equivalent(), "larger": hf.FixedSet(data.source, 11)}
    result = hf.train(hf.TwoLayerNet(6, 2), data, steps=0, lr=0, tests=tests)
    assert result.settings["on_training_rows"] == ["equivalent"]
    rows, others = (hf.Dataset(*TASK.sample(20, rng=r)) for r in range(2))
    tests = {"subset": hf.FixedSet(rows, 5), "others": hf.FixedSet(others, 5)}
    for trained in (rows, hf.FixedSet(rows, 5)):
        result = hf.train(hf.TwoLayerNet(6, 2), trained, steps=0, lr=0, tests=tests)
        assert result.settings["on_training_rows"] == ["subset"]
    with pytest.raises(ValueError, match="some would be among them"):
        hf.train(hf.TwoLayerNet(6, 2), trained, steps=0, lr=0, tests={"test": rows})
