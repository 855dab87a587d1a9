import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermeval

import hermfast as hf
from tests.reference import stream

LINKS = {"m": [0.5, 1], "u": [0, 0, 1], "v": [0, 0, 0, 0, 0.2]}
TEACHER = hf.Teacher(9, LINKS, noise=0.3, rng=0)


def test_labels_follow_the_equation(dtype):
    (x, y), key = TEACHER.sample(60, rng=hf.Key(2), start=3, dtype=dtype), hf.Key(2)
    inputs, noise = stream.normals(key, 60, 9, 3), stream.normals(key, 60, 1, 3, 8)[:, 0]
    expected = sum(
        hermeval(inputs @ TEACHER.directions[name], coef) for name, coef in LINKS.items()
    )
    tolerance = 1e-4 if dtype == np.float32 else 1e-11
    np.testing.assert_allclose(x, inputs, atol=tolerance)
    np.testing.assert_allclose(y, expected + 0.3 * noise, atol=tolerance)


def test_exact_against_sampled_moments():
    y = TEACHER.sample(2_000_000, rng=0, dtype=float)[1]
    assert TEACHER.label_variance() == pytest.approx(1 + 2 + 0.96 + 0.09)
    assert (y.mean(), y.var()) == pytest.approx((0.5, TEACHER.label_variance()), rel=0.03)


@pytest.mark.parametrize(("times", "size"), [(1, 4), (2, 1), (3, 7), (2, 50)])
def test_repeats_can_be_read_from_any_row(times, size):
    x, y = TEACHER.sample(30 * size, rng=0)
    order = np.repeat(np.arange(30 * size).reshape(30, size), times, axis=0).reshape(-1)
    for start, count in (0, 30), (size - 1, 3), (size + 3, 0), (2 * size - 1, 20):
        rows = order[start : start + count]
        got = hf.Repeated(TEACHER, times=times, batch_size=size).sample(count, start=start, rng=0)
        np.testing.assert_equal(got, (x[rows], y[rows]))


def test_a_repeated_task_is_tested_without_repeats():
    tests = {"plain": TEACHER, "repeated": hf.Repeated(TEACHER, times=5)}
    result = hf.train(
        hf.TwoLayerNet(9, 4, rng=0), tests["repeated"], steps=9, lr=0.01, tests=tests, test_size=50
    )
    np.testing.assert_array_equal(*result.loss.values())
    assert result.directions == list(LINKS)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hf.Teacher(2, LINKS), "dim must be at least 3"),
        (lambda: hf.Teacher(2, [0, 1]), r"links\['u1'\] must be non-empty with shape"),
        (lambda: hf.Teacher(2, []), "one or more"),
        (lambda: hf.Teacher(2, [[0, 1]], basis=[[1, 1]]), "orthonormal"),
        (lambda: hf.Repeated(hf.Gaussian(dim=2), times=2), "must give labels"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@pytest.mark.parametrize("wrap", [lambda task: task, lambda task: hf.Padded(task, 9)])
def test_the_batch_that_is_repeated_is_by_default_the_learners(wrap):
    net = hf.TwoLayerNet(9, 4, dtype=float, rng=0)
    expected = net.copy()
    task = wrap(hf.Repeated(TEACHER, times=3))
    result = hf.train(net, task, steps=6, batch_size=5, lr=0.01, tests={}, rng=0)
    x, y = TEACHER.sample(10, rng=result.key, dtype=float)
    for first in (0, 0, 0, 5, 5, 5):
        expected.partial_fit(x[first : first + 5], y[first : first + 5], lr=0.01, batch_size=5)
    np.testing.assert_allclose(net.W, expected.W, rtol=1e-12)


def test_a_checkpoint_of_single_repeated_rows_does_not_go_on_in_batches(tmp_path):
    def train(task, batch_size):
        options = {"lr": 0.01, "test_size": 9, "checkpoint": tmp_path / f"{batch_size}.npz"}
        hf.train(
            hf.TwoLayerNet(9, 4, rng=0), task, steps=6, batch_size=batch_size, rng=0, **options
        )

    for batch_size in (1, 5):
        train(hf.Repeated(TEACHER, times=3, batch_size=1), batch_size)
    hf.save(tmp_path / "task.npz", hf.Repeated(TEACHER, times=3))
    by_default = hf.load(tmp_path / "task.npz")
    train(by_default, 1)
    with pytest.raises(ValueError, match="batch_size was 1, and is now 5"):
        train(by_default, 5)
