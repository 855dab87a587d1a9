"""Errors fit the labels, classes may have names, and different experiments stay apart."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

import hermfast as hf

ROWS = np.random.default_rng(0).normal(size=(60, 3))
TREES = np.where(ROWS[:, 0] > 0, "pine", "oak")
SIGNS = np.where(ROWS[:, 0] > 0, 1, -1)


def error_of_constant(value, task, test=None):
    net = hf.TwoLayerNet(3, 2, rng=0)
    net.a, net.c = 0, value
    tests = {"test": task if test is None else test}
    return hf.train(net, task, steps=0, lr=0.1, tests=tests, rng=0).error["test"][0, 0]


def labelled(*labels):
    return hf.Dataset(ROWS, np.resize(labels, len(ROWS)))


class OwnClasses(hf.Task):
    dim = 3

    def fill(self, x, y, key, start):
        key.fill_normal(x, start)
        y[:] = 1 + np.arange(start, start + len(y)) % 4


@pytest.mark.parametrize(
    ("value", "task", "expected"),
    [
        (5.2, labelled(*range(1, 11)), 0.9),
        (99, labelled(1, 2, 3, 3), 0.5),
        (5.4, labelled(0, 0, 1, 10), 0.75),
        (1.2, OwnClasses(), 0.75),
        (1.1, labelled(0.5, 1, 1.5), 2 / 3),
        (0.6, labelled(0, 0, 1), 2 / 3),
        (5, labelled(-0.5, 0.25, 1.5, 3), 0.25),  # a regression, by sign
        (5, hf.Dataset(ROWS, np.linspace(1e8, 2e8, 60, dtype="f4")), 0),  # whole only by rounding
    ],
)
def test_the_error_fits_the_labels(value, task, expected):
    assert error_of_constant(value, task) == pytest.approx(expected)


def test_a_mixtures_labels_are_classes_even_if_not_whole():
    task = hf.Mixture([hf.Gaussian(dim=3)] * 3, [0.5, 1.5, 2.5])
    assert error_of_constant(1.4, task) == pytest.approx(2 / 3, abs=0.015)


def test_a_test_of_some_classes_is_judged_among_all_that_were_trained_on():
    assert error_of_constant(7, labelled(*range(1, 11)), labelled(1, 2)) == 1
    assert error_of_constant(0.2, labelled(0, 1), labelled(0)) == 0
    rows = labelled(-0.5, 0.5, 1.5)
    assert error_of_constant(0.6, hf.clone(rows.x, rows.y, kind="gaussian"), rows) == 2 / 3


def test_a_mixtures_equivalent_has_one_gaussian_for_each_label():
    corners = [[2, 2], [-2, -2], [2, -2], [-2, 2]]
    models = [hf.Gaussian(mean=corner, cov=0.5) for corner in corners]
    task = hf.Mixture(models, [1, 1, -1, -1], weights=[3, 1, 1, 1])
    equivalent = task.gaussian_equivalent()
    assert (equivalent.labels.tolist(), equivalent.weights.tolist()) == ([1, -1], [4, 2])
    np.testing.assert_allclose([model.mean() for model in equivalent.models], [[1, 1], [0, 0]])
    np.testing.assert_allclose(equivalent.models[0].cov(), [[3.5, 3], [3, 3.5]])
    np.testing.assert_allclose(equivalent.models[1].cov(), [[4.5, -4], [-4, 4.5]])


@pytest.mark.parametrize(
    "form", [np.array, list, pd.Series, pd.Categorical, lambda words: words.astype("S")]
)
def test_classes_may_have_names(form):
    assert hf.Dataset(ROWS, form(TREES)).y.tolist() == SIGNS.tolist()
    clone = hf.clone(ROWS, form(TREES), kind="gaussian")
    assert clone.classes == ("oak", "pine")
    expected = hf.clone(ROWS, SIGNS, kind="gaussian").sample(9, rng=0)
    np.testing.assert_equal(clone.sample(9, rng=0), expected)


def test_names_keep_their_numbers_across_calls_and_files():
    named, plain = (hf.TwoLayerNet(3, 4, rng=0) for _ in range(2))
    named.partial_fit(ROWS, TREES, lr=0.1)
    hf.save(file := io.BytesIO(), [named, hf.Dataset(ROWS, TREES, classes=["pine", "oak"])])
    file.seek(0)
    named, data = hf.load(file)
    named.partial_fit(ROWS[:1], ["pine"], lr=0.1)
    plain.partial_fit(ROWS, SIGNS, lr=0.1).partial_fit(ROWS[:1], [1], lr=0.1)
    np.testing.assert_array_equal(named.W, plain.W)
    assert (data.classes, data.y.tolist()) == (("pine", "oak"), (-SIGNS).tolist())


def test_names_that_would_be_numbered_in_two_ways_are_refused():
    three, two = labelled("ash", "oak", "pine"), labelled("oak", "pine")
    with pytest.raises(ValueError, match="build both with the same classes"):
        error_of_constant(1, three, two)
    assert error_of_constant(1, three, hf.Dataset(ROWS, ["oak"] * 60, classes=three.classes)) == 0
    with pytest.raises(ValueError, match="list every class"):
        labelled("oak")
    with pytest.raises(ValueError, match="got nan at row 1"):
        hf.Dataset(ROWS[:3], ["oak", np.nan, "pine"])


def test_data_frames_are_arrays():
    frame = pd.DataFrame({"a": ROWS[:, 0], "b": SIGNS, "c": SIGNS > 0}).convert_dtypes()
    expected = frame.to_numpy(float)
    np.testing.assert_array_equal(hf.Dataset(frame, frame.b).x, expected)
    np.testing.assert_array_equal(hf.cumulants.estimate(frame), hf.cumulants.estimate(expected))
    with pytest.raises(TypeError, match="column 'tree' holds"):
        hf.HermiteModel.fit(frame.assign(tree=TREES))
    frame.loc[4, "b"] = pd.NA
    with pytest.raises(ValueError, match="nan at row 4, column 1"):
        hf.Dataset(frame, SIGNS)


def spiked(snr=5, **direction):
    return hf.Classification(hf.Gaussian(dim=3), hf.SpikedCumulant(3, snr, **direction))


def trained(task, widths=(4,) * 4, **options):
    nets = [hf.TwoLayerNet(3, width, rng=seed) for seed, width in enumerate(widths)]
    options = {"lr": 0.1, "test_size": 9, "at": [5, 20], "rng": 0} | options
    return hf.train(nets, task, steps=20, **options)


class Noisy(hf.Task):
    dim = 3

    def __init__(self, noise, seed):
        self.noise, self.w = noise, np.random.default_rng(seed).normal(size=3)
        self.directions = {"w": self.w}

    def fill(self, x, y, key, start):
        key.fill_normal(x, start)
        y[:] = x @ self.w + self.noise * x[:, 0] ** 2


def two_spikes(first, second):
    return hf.Classification(
        hf.SpikedCumulant(3, 5, rng=first), hf.SpikedCumulant(3, 5, rng=second)
    )


def beside_a_mean(spike):
    return hf.Classification(hf.Gaussian(mean=[1, 0, 0]), hf.SpikedCumulant(3, 5, spike=spike))


TASK = spiked(rng=0)
SETTINGS = [
    ({"lr": [0.1, 0.1, 0.2, 0.2]}, "lr", [0.1, 0.2]),
    ({"lr": [0.1, 0.1, {"a": 0.5}, {"a": 0.5}]}, "lr", ["W=0.1, b=0.1, a=0.1", "a=0.5"]),
    ({"widths": [4, 4, 9, 9]}, "network", ["width=4", "width=9"]),
    (
        {"task": [spiked(snr, rng=seed) for seed, snr in enumerate([1, 1, 5, 5])]},
        "task",
        ["positive.snr=1.0", "positive.snr=5.0"],
    ),
    ({"task": [Noisy(i // 2, i) for i in range(4)], "lr": 0.01}, "task", ["noise=0", "noise=1"]),
    ({"task": [two_spikes(i, i + 9 * (i // 2)) for i in range(4)]}, "task", None),
    ({"task": [beside_a_mean(np.eye(3)[i // 2]) for i in range(4)]}, "task", None),
    ({"task": [hf.Dataset(ROWS + i // 2, SIGNS) for i in range(4)]}, "task", ["task 1", "task 2"]),
    ({"tests": {"t": [spiked(1 + i // 2, rng=0) for i in range(4)]}}, "tests", None),
    ({"replica_ids": [0, 1, 0, 1]}, "variant", [0, 1]),
]


@pytest.mark.parametrize(("options", "label", "values"), SETTINGS)
def test_each_setting_gets_a_label_and_a_curve(options, label, values):
    result = trained(**{"task": TASK} | options)
    assert list(result.labels) == [label]
    assert values in (None, result.values(label))
    (loss,) = result.loss.values()
    lines = hf.plot(result).axes[0].get_lines()
    means = loss.reshape(2, 2, -1).mean(axis=1)
    np.testing.assert_allclose([line.get_ydata() for line in lines], means)
    assert len({line.get_label() for line in lines}) == 2
    result.to_csv(file := io.StringIO())
    rows = list(csv.DictReader(file.getvalue().splitlines()))
    assert len({row[label] for row in rows}) == 2
    with pytest.raises(ValueError, match="one setting"):
        result.parting_step(*list(result.loss) * 2, pooled=True)


@pytest.mark.parametrize(
    "tasks",
    [
        [spiked(rng=seed) for seed in range(4)],
        [spiked(spike=row) for row in ROWS[:4]],
        [hf.Teacher(3, [[0, 1]], rng=seed) for seed in range(4)],
        [two_spikes(seed, seed + 9) for seed in range(4)],
        [Noisy(1, seed) for seed in range(4)],
    ],
)
def test_tasks_that_differ_in_their_random_directions_are_replicas(tasks):
    result = trained(tasks, lr=0.01)
    assert result.labels == {}
    assert len(hf.plot(result).axes[0].get_lines()) == 1


def test_initial_weights_of_another_size_are_another_setting():
    nets = [hf.TwoLayerNet(3, 40, rng=seed) for seed in range(4)]
    for net in nets[2:]:
        net.W *= 0.01
    first, second, third, fourth = hf.train(nets, TASK, steps=1, lr=0.1, rng=0).labels["network"]
    assert first == second != third == fourth


def labels_of(nets, task, lr=0.1):
    result = hf.train(nets, task, steps=0, lr=lr, tests={}, rng=0)
    return {name: column.tolist() for name, column in result.labels.items()}


def taught(seed, change=lambda net: None, make=lambda **rng: hf.TwoLayerNet(3, 2, **rng)):
    net = make(rng=seed)
    change(net)
    return hf.Labelled(hf.Gaussian(dim=3), net)


def on_manifold(seed, **options):
    inputs = hf.HiddenManifold.random("tanh", dim=3, rng=seed, **{"latents": 2} | options)
    return hf.Labelled(inputs, hf.MultiIndex.random(inputs.latents, "relu", rng=seed), on="latents")


def by_index(basis):
    return hf.Labelled(hf.Gaussian(dim=3), basis)


# Each makes replicas of one experiment from a seed, and no two make the same experiment.
DRAWN = [
    taught,
    lambda seed: taught(seed, lambda net: setattr(net, "W", 1.2 * net.W)),
    lambda seed: taught(seed, lambda net: setattr(net, "a", 1)),
    lambda seed: taught(seed, make=lambda rng: hf.TwoLayerNet(3, 3, rng=rng)),
    lambda seed: taught(seed, make=lambda rng: hf.MLP(3, [2, 2], parametrization="torch", rng=rng)),
    lambda seed: taught(seed, make=lambda rng: hf.IndexNet(3, 2, lambda h: h.sum(), rng=rng)),
    on_manifold,
    lambda seed: on_manifold(seed).gaussian_equivalent(),
    lambda seed: on_manifold(seed, latents=3),
    lambda seed: on_manifold(seed, spectrum=[1.1, 1.1]),
    lambda seed: on_manifold(seed, spectrum=hf.power_law(2, 1)),
    lambda seed: hf.FixedSet(on_manifold(seed), 5),
    lambda seed: hf.FixedSet(on_manifold(seed), 6),
    lambda seed: by_index(hf.MultiIndex.random(3, "relu", rng=seed)),
    lambda seed: by_index(hf.MultiIndex.random(3, "relu", rank=2, rng=seed)),
    lambda seed: by_index(hf.MultiIndex(np.roll(hf.power_law(3, 1), seed), "relu")),
    lambda seed: by_index(hf.MultiIndex(np.roll(hf.power_law(3, 2), seed), "relu")),
]


def test_tasks_are_replicas_just_if_they_differ_in_what_was_drawn():
    tasks = [make(seed) for make in DRAWN for seed in range(2)]
    names = labels_of([hf.TwoLayerNet(3, 4, rng=0) for _ in tasks], tasks)["task"]
    assert names[::2] == names[1::2]
    assert len(set(names)) == len(DRAWN)


def test_arrays_that_were_given_or_edited_are_not_taken_for_draws():
    def edit(net):
        net.W[0, 0] = 0

    def given_F(seed):
        F = on_manifold(seed).inputs.F
        return hf.Labelled(hf.HiddenManifold("tanh", F=F), hf.MultiIndex.random(3, "relu", rng=0))

    def along_axes(seed):
        teacher = hf.MultiIndex([[1, 0, 0], [0.6, 0.8, 0]][seed], "relu")
        return hf.Labelled(hf.HiddenManifold("sign", dim=3), teacher)

    for make in (lambda seed: taught(seed, edit), given_F, along_axes):
        nets = [hf.TwoLayerNet(3, 4, rng=0) for _ in range(2)]
        assert len(set(labels_of(nets, [make(0), make(1)])["task"])) == 2


def test_a_test_with_another_teacher_is_another_experiment():
    nets = [hf.TwoLayerNet(3, 4, rng=0) for _ in range(2)]
    tests = {"test": [taught(0), taught(2)]}
    assert "tests" in hf.train(nets, [taught(0), taught(1)], steps=0, lr=0, tests=tests).labels


def test_sequences_and_denoisers_that_differ_in_their_random_directions_are_replicas():
    def models(snr):
        return [hf.SpikedCumulant(3, snr, rng=seed) for seed in range(2)]

    nets = [hf.Autoencoder(3, 2, rng=seed) for seed in range(4)]
    tasks = [hf.Denoising(model, noise=noise) for noise in (1, 2) for model in models(5)]
    assert labels_of(nets, tasks) == {"task": ["noise=1.0"] * 2 + ["noise=2.0"] * 2}
    nets = [hf.TwoLayerNet(6, 2, rng=seed) for seed in range(4)]
    pairs = [hf.Tokens([model, hf.Gaussian(dim=3)]) for snr in (1, 5) for model in models(snr)]
    found = labels_of(nets, [hf.Classification(hf.Gaussian(dim=6), pair) for pair in pairs])
    assert found == {"task": [f"positive.models.0.snr={snr}" for snr in (1.0, 1.0, 5.0, 5.0)]}


def test_networks_of_other_depths_and_kinds_are_named_and_keep_one_number_as_their_rate():
    nets = [hf.MLP(3, widths) for widths in ([4], [4, 4], [4, 4])]
    names = ["widths=[4]", "widths=[4, 4]", "widths=[4, 4]"]
    assert labels_of(nets, TASK) == {"network": names}
    assert labels_of(nets, TASK, [0.1, 0.2, 0.2]) == {"lr": [0.1, 0.2, 0.2], "network": names}
    nets = [hf.TwoLayerNet(3, 2, outputs=3), *(hf.Autoencoder(3, 2, skip=s) for s in (0, 0.5))]
    assert labels_of(nets, hf.Denoising(ROWS), [0.1, 0.2, 0.3]) == {
        "lr": [0.1, 0.2, 0.3],
        "network": ["TwoLayer", "Autoencoder, skip=0", "Autoencoder, skip=0.5"],
    }


def test_rates_on_the_sphere_stay_apart():
    options = {"contrast": "he4", "steps": 9, "replicas": 3, "rng": 0}
    result = hf.spherical_sgd(TASK.positive, lr=[0.01, 0.01, 0.02], **options)
    assert len(result.select(lr=0.01).replica) == 2
    assert len(hf.plot(result, metric="overlap").axes[0].get_lines()) == 2


@pytest.mark.parametrize("repeat", [False, True])
def test_a_training_loss_is_called_so(repeat):
    data = hf.Dataset(ROWS, SIGNS)
    result = trained(hf.Repeated(data, times=2) if repeat else data)
    assert list(result.loss) == ["test" if repeat else "train"]
    assert "on_training_rows" in repr(result)
    figure = hf.plot(result)
    assert figure.axes[0].get_ylabel() == "training loss"
    assert "test" not in [text.get_text() for text in figure.legends[0].get_texts()]
    both = trained(data, tests={"seen": data, "new": hf.Dataset(ROWS + 1, SIGNS)})
    axes = hf.plot(both, metric="error").axes[0]
    assert axes.get_ylabel() == "error"
    assert [line.get_label() for line in axes.get_lines()] == ["seen (training rows)", "new"]
