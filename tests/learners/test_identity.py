"""A checkpoint is refused by anything that changes the run, even if the first rows are the same."""

import numpy as np
import pytest

import hermfast as hf

TEACHER = hf.Teacher(7, [[0, 1]], rng=0)
ROWS = np.random.default_rng(0).normal(size=(500, 7))
LABELS = np.where(ROWS[:, 0] > 0, 1.0, -1.0)


class Own(hf.Task):
    dim = 7

    def fill(self, x, y, key, start):
        TEACHER.fill(x, y, key, start)


def swapped(array, first, second):
    array = array.copy()
    array[[first, second]] = array[[second, first]]
    return array


def rare_class(mean):
    return hf.Mixture([hf.Gaussian(dim=7), hf.Gaussian(dim=7, mean=mean)], [0, 1], weights=[1e4, 1])


def with_timestamp(mean):
    model = hf.Gaussian(mean=[1.7e9, mean, 0, 0, 0, 0, 0], cov=[1e14, 1, 1, 1, 1, 1, 1])
    return hf.Classification(hf.Gaussian(dim=7), model)


def with_high_degree(coefficient):
    """He₁₈ has the standard deviation 8 × 10⁷."""
    coef = np.eye(19)[1] + coefficient * np.eye(19)[18]
    return hf.Classification(hf.Gaussian(dim=7), hf.HermiteModel(coef, dim=7))


def in_order(x):
    return hf.Dataset(x, LABELS, shuffle=False)


def repeated(task, times=2, batch_size=32):
    return hf.Repeated(task, times=times, batch_size=batch_size)


def train(path, task=TEACHER, scale=None, steps=3, **options):
    net = hf.TwoLayerNet(7, 4, rng=0)
    net.scale = scale or net.scale
    options = {"lr": 0.01, "batch_size": 32, "test_size": 8, "at": [steps], "rng": 0} | options
    return hf.train(net, task, steps=steps, checkpoint=path, **options)


CHANGES = {
    "times was 2, and is now 8": ({"task": repeated(TEACHER)}, {"task": repeated(TEACHER, 8)}),
    "times was 2, and is now 3": ({"task": repeated(Own())}, {"task": repeated(Own(), 3)}),
    "batch_size was 32, and is now 64": (
        {"task": repeated(TEACHER)},
        {"task": repeated(TEACHER, 2, 64)},
    ),
    "type was 'Teacher', and is now 'Repeated'": ({}, {"task": repeated(TEACHER)}),
    "scale was 0.25, and is now 0.5": ({}, {"scale": 0.5}),
    "other task.0.models.1.mean": ({"task": rare_class(1)}, {"task": rare_class(2)}),
    "other task.0.positive.mean": (
        {"task": with_timestamp(1), "lr": 1e-20},
        {"task": with_timestamp(100), "lr": 1e-20},
    ),
    "other task.0.positive.coef": (
        {"task": with_high_degree(1e-9)},
        {"task": with_high_degree(2e-8)},
    ),
    "other task.0.x": ({"task": in_order(ROWS)}, {"task": in_order(swapped(ROWS, 100, 121))}),
    "other tests.t.0.models.1.mean": (
        {"tests": {"t": rare_class(1)}},
        {"tests": {"t": rare_class(2)}},
    ),
}


@pytest.mark.parametrize("message", CHANGES)
def test_train(message, tmp_path):
    first, second = CHANGES[message]
    path = tmp_path / "run.npz"
    train(path, **first)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        train(path, steps=6, **second)
    assert path.read_bytes() == before
    assert train(path, steps=6, **first).steps.tolist() == [3, 6]


def test_a_subclass_with_its_own_rows_is_not_taken_for_its_base(tmp_path):
    class Flipped(hf.Teacher):
        def fill(self, x, y, key, start):
            super().fill(x, y, key, start)
            y *= -1

    flipped = Flipped(7, [[0, 1]], rng=0)
    for name, first, second in (("a.npz", TEACHER, flipped), ("b.npz", flipped, TEACHER)):
        train(tmp_path / name, first)
        with pytest.raises(ValueError, match="other code"):
            train(tmp_path / name, second, steps=6)


def test_data_that_differ_by_rounding_or_were_saved_are_the_same(tmp_path):
    train(tmp_path / "rows.npz", in_order(ROWS))
    assert len(train(tmp_path / "rows.npz", in_order(ROWS.astype("f4")), steps=6).steps) == 2
    hf.save(tmp_path / "task.npz", repeated(TEACHER))
    train(tmp_path / "run.npz", repeated(TEACHER))
    assert len(train(tmp_path / "run.npz", hf.load(tmp_path / "task.npz"), steps=6).steps) == 2


def test_parameters_that_differ_by_rounding_are_the_same(tmp_path):
    mean = np.array([1.3, 0, 0, 0, 0, 0.7, 1e-3])
    for steps, given in ((3, mean), (6, mean + 1e-16), (9, mean.astype("f4"))):
        result = train(tmp_path / "run.npz", rare_class(given), steps=steps)
    assert result.steps.tolist() == [3, 6, 9]


OTHERS = {
    "sphere": lambda x, **kept: hf.spherical_sgd(x, contrast="he4", steps=9, lr=1e-3, **kept),
    "gan": lambda x, **kept: hf.fit_gan(x, latents=2, width=2, epochs=1, **kept),
}


@pytest.mark.parametrize("learner", OTHERS.values(), ids=OTHERS)
def test_other_learners_see_rows_that_changed_places(learner, tmp_path):
    learner(ROWS, rng=0, checkpoint=tmp_path / "run.npz")
    with pytest.raises(ValueError, match="another run: it had other"):
        learner(swapped(ROWS, 100, 121), rng=0, checkpoint=tmp_path / "run.npz")


def test_a_contrast_that_differs_only_for_negative_values(tmp_path):
    options = {"steps": 9, "lr": 1e-3, "rng": 0, "checkpoint": tmp_path / "run.npz"}
    hf.spherical_sgd(ROWS, contrast=lambda s: s**3, **options)
    with pytest.raises(ValueError, match="the contrast has changed"):
        hf.spherical_sgd(ROWS, contrast=lambda s: abs(s) ** 3, **options)


def test_a_large_column_hides_no_change_in_a_small_one(tmp_path):
    stamped = ROWS + 1.7e9 * np.eye(7)[0]
    options = {"steps": 2, "whiten": True, "rng": 0, "checkpoint": tmp_path / "run.npz"}
    hf.one_unit_ica(stamped, **options)
    stamped[:, 1] = ROWS[::-1, 1]
    with pytest.raises(ValueError, match="it had other source"):
        hf.one_unit_ica(stamped, **options)


@pytest.mark.parametrize(("rows", "dtype", "code"), [(300, "f4", 99999999), (300_000, "f8", 1e12)])
def test_a_code_for_a_missing_value_hides_no_change_in_its_column(tmp_path, rows, dtype, code):
    x = np.random.default_rng(0).normal(size=(rows, 7)).astype(dtype)
    y = np.sign(x[:, 1])
    x[0, 0] = code
    train(tmp_path / "run.npz", hf.Dataset(x, y), steps=3, lr=1e-30)
    x[1:, 0] *= -1
    with pytest.raises(ValueError, match=r"other task\.0\.x"):
        train(tmp_path / "run.npz", hf.Dataset(x, y), steps=6, lr=1e-30)
