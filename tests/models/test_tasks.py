import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import hermfast as hf
from tests.reference import models, stream


class Signs(hf.Model):
    dim = 6

    def fill(self, x, key, start):
        key.fill_normal(x, start)
        np.sign(x, out=x)

    def mean(self):
        return np.zeros(6)

    def cov(self):
        return np.eye(6)


@pytest.mark.parametrize("dim", [1, 6, 45])
def test_classification_follows_the_stream_layout(dim):
    key, coef = hf.Key(5, 1), [0.4, 0.5, 0.3]
    task = hf.Classification(hf.Gaussian(dim=dim), hf.HermiteModel(coef, dim=dim))
    x, y = task.sample(90, rng=key, start=13, dtype=np.float64)
    assert y.tolist() == [1 if stream.word(key, i, 0x10000) >> 31 else -1 for i in range(13, 103)]
    negative = stream.normals(key, 90, dim, 13, 0x20000)
    positive = models.transform(stream.normals(key, 90, dim, 13, 0x30000), coef)
    np.testing.assert_allclose(x, np.where(y[:, None] > 0, positive, negative), atol=1e-13)


def test_labels_are_fair_and_independent(task):
    _, y = task.sample(1_000_000, rng=0, dtype=np.float64)
    assert max(abs(y.mean()), *(abs((y[:-lag] * y[lag:]).mean()) for lag in range(1, 6))) < 4e-3


def test_equivalent_task_keeps_labels_and_gaussian_rows(task):
    (x, y), (x_equivalent, y_equivalent) = (
        t.sample(200, rng=0) for t in (task, task.gaussian_equivalent())
    )
    np.testing.assert_array_equal(y, y_equivalent)
    np.testing.assert_array_equal((x == x_equivalent).all(axis=1), y < 0)
    both = hf.Classification(task.positive, Signs()).gaussian_equivalent()
    assert isinstance(both.negative, hf.Gaussian)
    assert isinstance(both.positive, hf.Gaussian)


def test_a_users_model_is_a_class_like_any_other(task):
    class Doubled(hf.Gaussian):
        def fill(self, x, key, start):
            super().fill(x, key, start)
            x *= 2

    x, y = hf.Classification(Doubled(dim=6), Signs()).sample(100, rng=0)
    z, _ = hf.Classification(task.negative, task.negative).sample(100, rng=0)
    np.testing.assert_array_equal(x, np.where(y[:, None] > 0, np.sign(z), 2 * z))


def test_bad_classification(task):
    with pytest.raises(ValueError, match="2 from negative, 3 from positive"):
        hf.Classification(hf.Gaussian(dim=2), hf.Gaussian(dim=3))
    with pytest.raises(TypeError, match=r"positive must be a hermfast\.Model"):
        hf.Classification(hf.Gaussian(dim=6), task)
    with pytest.raises(ValueError, match="x must have shape"):
        task.fill(np.empty((4, 5)), np.empty(4), hf.Key(0), 0)
    with pytest.raises(ValueError, match="y must have shape"):
        task.fill(np.empty((4, 6)), np.empty(3), hf.Key(0), 0)


def numbered(size, **options):
    return hf.Dataset(np.arange(size)[:, None] * [1, -1], np.arange(size), **options)


@pytest.mark.parametrize("size", [1, 2, 7, 64, 65, 1000])
def test_each_epoch_holds_every_row_once(size):
    x, y = numbered(size).sample(3 * size, rng=hf.Key(4))
    np.testing.assert_array_equal(x, y[:, None] * [1, -1])
    np.testing.assert_array_equal(np.sort(y.reshape(3, size)), np.tile(np.arange(size), (3, 1)))
    start = 2**40 + 1
    expected = [stream.shuffled_row(hf.Key(4), start + i, size) for i in range(30)]
    assert numbered(size).sample(30, rng=hf.Key(4), start=start)[1].tolist() == expected


def test_every_order_is_equally_likely():
    counts = Counter(map(tuple, numbered(4).sample(4 * 24_000, rng=0)[1].reshape(-1, 4)))
    assert (
        stats.chisquare([counts[order] for order in itertools.permutations(range(4))]).pvalue > 1e-3
    )


def test_dataset_without_shuffling():
    assert numbered(3, shuffle=False).sample(5, rng=0, start=2)[1].tolist() == [2, 0, 1, 2, 0]


def test_dataset_copies_any_layout(layout):
    x = np.arange(12.0).reshape(4, 3)
    data = hf.Dataset(layout(x), layout(x[:, 0]), shuffle=False)
    x[:] = 0
    np.testing.assert_array_equal(data.sample(4)[0], np.arange(12).reshape(4, 3))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1, 2], [3, np.nan]], [1, 1], "got nan at row 1, column 1"),
        ([[1], [2]], [1], r"y must have shape \(2,\)"),
        ([1, 2], [1, 1], r"x must have shape \(rows, dim\)"),
        (np.zeros((0, 2)), [], "at least one row"),
    ],
)
def test_bad_dataset(x, y, message):
    with pytest.raises(ValueError, match=message):
        hf.Dataset(x, y)


def test_tasks_cannot_be_changed_and_flags_must_be_booleans(task):
    data = hf.Dataset([[0.0], [1.0]], [0, 1])
    for source, name in (task, "positive"), (data, "x"):
        with pytest.raises(AttributeError, match="cannot be changed"):
            setattr(source, name, None)
    with pytest.raises(TypeError, match="shuffle must be True or False"):
        hf.Dataset(data.x, data.y, shuffle="false")


def test_a_fill_that_returns_its_rows_is_caught():
    class Returning(hf.Model):
        dim = 2

        def fill(self, x, key, start):
            return np.ones_like(x)

    task = hf.Classification(hf.Gaussian(dim=2), Returning())
    for call in (
        lambda: Returning().sample(3),
        lambda: task.sample(3),
        lambda: hf.train(hf.TwoLayerNet(2, 2), task, steps=1, lr=0.1),
    ):
        with pytest.raises(TypeError, match=r"Returning\.fill must write into"):
            call()
