"""The loss along directions and the excess over a floor, on each engine and in figures."""

from dataclasses import replace

import numpy as np
import pytest

import hermfast as hf
from tests.reference.denoising import best_affine
from tests.test_denoising_theory import NOISY, SOURCES, mixed, moments

RATES = {"W": 0.002, "b": 0.002, "V": 0.002, "c": 0.002, "skip": 0.0005}


def denoiser(dim, **options):
    return hf.Autoencoder(dim, 2, activation="relu", skip=0.5, dtype=float, rng=0, **options)


def affine(weights):
    """As relu(h) − relu(−h)."""
    dim = len(weights)
    net = hf.Autoencoder(dim, 2 * dim, activation="relu", dtype=float)
    net.W = np.vstack([weights[:, :-1], -weights[:, :-1]])
    net.V = np.vstack([np.eye(dim), -np.eye(dim)])
    net.c = weights[:, -1]
    return net


@pytest.mark.parametrize("name", ["planted", "classes", "clusters", "singular", "padded"])
@pytest.mark.parametrize(
    "more", [{}, {"target": "noise"}, {"mask": 0.3}, {"mask": 0.3, "target": "hidden"}], ids=str
)
def test_the_best_affine_map_has_no_excess_on_any_row(name, more):
    task = hf.Denoising(SOURCES[name], **NOISY, **more)
    net = affine(best_affine(*moments(SOURCES[name]), **NOISY, **more)[2])
    measured = hf.measure.excess_loss(task, n=50)(net)
    assert measured == pytest.approx(
        {"excess_loss.linear": 0, "excess_loss_se.linear": 0}, abs=1e-9
    )


@pytest.mark.parametrize("is_autoencoder", [True, False])
@pytest.mark.parametrize("target", ["clean", "noise"])
def test_the_measurements_are_those_of_plain_rows(is_autoencoder, target):
    task = hf.Denoising(mixed(12, 1), **NOISY, target=target)
    net = denoiser(12) if is_autoencoder else hf.TwoLayerNet(12, 2, outputs=12, dtype=float, rng=0)
    x, y = task.sample(400_000, rng=1, dtype=float)
    errors = net.predict(x) - y
    along = {f"loss_along.{k}": ((errors @ v) ** 2).mean() for k, v in task.directions.items()}
    assert hf.measure.loss_along(task, n=200_000)(net) == pytest.approx(along, rel=0.02)
    losses = (errors**2).sum(axis=1)
    floors = {"linear": hf.theory.best_linear(task), "bayes": hf.theory.bayes(task, rng=0)}
    for name, floor in floors.items():
        excess, error = hf.measure.excess_loss(task, name, n=200_000)(net).values()
        allowed = 4 * np.hypot(error, losses.std() / len(x) ** 0.5)
        assert excess == pytest.approx(losses.mean() - floor.loss, abs=allowed)


def test_the_standard_error_is_the_spread_over_seeds():
    task = hf.Denoising(mixed(6), **NOISY)
    runs = [hf.measure.excess_loss(task, n=200, rng=seed)(denoiser(6)) for seed in range(200)]
    excess, error = np.transpose([list(run.values()) for run in runs])
    assert excess.std() == pytest.approx(error.mean(), rel=0.2)


@pytest.mark.parametrize("small", [mixed(3), hf.HermiteModel([0, 1, 0.3], dim=3)], ids=repr)
def test_the_excess_is_precise_in_a_billion_dimensions(small):
    """With no units, each white input adds (skip − 0.8)²."""
    dim = 10**9
    task = hf.Denoising(small, **NOISY)
    skip = 0.8 + (0.05 / dim) ** 0.5
    net = hf.OverlapNet.of(hf.Autoencoder, dim, 2, activation="relu", skip=skip, scale=0, rng=0)
    padded = hf.Padded(task, dim)
    options = {"steps": 0, "lr": 0, "engine": "overlap", "test_size": 2}
    result = hf.train(net, padded, callback=hf.measure.excess_loss(padded), **options)
    excess, error = (values[0, 0] for values in result.measured.values())
    inside = (1 - 0.8 * skip) ** 2 * np.trace(small.cov()) + 3 * (0.6 * skip) ** 2
    assert excess == pytest.approx(inside - hf.theory.best_linear(task).loss + 0.05, abs=4 * error)
    assert error < 0.015


@pytest.fixture(scope="module")
def trained():
    """On the overlap engine and on the equivalent, and measured on the real task."""
    task = hf.Denoising(hf.Classification(hf.Gaussian(dim=9), mixed(9, 1)), **NOISY)
    callbacks = [hf.measure.loss_along(task), hf.measure.excess_loss(task)]
    callbacks.append(hf.measure.excess_loss(task, "bayes"))
    net = denoiser(9)
    options = {"lr": RATES, "engine": "overlap", "callback": callbacks, "test_size": 9, "rng": 0}
    return task, net, callbacks, hf.train(net, task.gaussian_equivalent(), steps=999, **options)


def test_the_overlap_engine_measures_the_network_that_it_gives_back(trained):
    _, net, callbacks, result = trained
    for callback in callbacks:
        for name, value in callback(net).items():
            assert result.measured[name][0, -1] == pytest.approx(value, rel=1e-6), name


def test_a_figure_has_each_direction_over_its_floors(trained):
    task, _, _, result = trained
    linear, bayes = hf.theory.best_linear(task), hf.theory.bayes(task, se=0.1, rng=0)
    metrics = ["loss", "loss_along", "excess_loss", "loss_along.v"]
    figure = hf.plot(result, metric=metrics, bayes=bayes, linear=linear)
    loss, along, excess, one = ({line.get_label(): line for line in a.lines} for a in figure.axes)
    assert loss["best linear loss"].get_ydata()[0] == linear.loss
    assert loss["Bayes loss"].get_ydata()[0] == bayes.loss
    for name in "muv":
        assert (
            along[f"along {name}"].get_ydata()[-1] == result.measured[f"loss_along.{name}"][0, -1]
        )
        assert along[f"best linear along {name}"].get_ydata()[0] == linear.along[name]
        assert along[f"Bayes along {name}"].get_color() == along[f"along {name}"].get_color()
    assert {"over the linear floor", "over the Bayes floor"} <= excess.keys()
    assert one.keys() == {"loss_along.v", "best linear along v", "Bayes along v"}


def test_a_small_negative_excess_shows(trained):
    result = trained[-1]
    excess = np.geomspace(20, 0.01, len(result.steps))[None] - 0.07
    (axes,) = hf.plot(
        replace(result, measured={"excess_loss.linear": excess}), metric="excess_loss"
    ).axes
    assert axes.get_yscale() == "symlog"
    assert -0.2 < axes.get_ylim()[0] < -0.1


def test_bad_input():
    task = hf.Denoising(mixed(9), **NOISY)
    other = hf.Denoising(hf.SpikedCumulant(9, 3, rng=5), **NOISY)
    options = {"steps": 0, "lr": 0, "engine": "overlap", "test_size": 2}
    with pytest.raises(ValueError, match="add the measurement's task to tests"):
        hf.train(denoiser(9), other, callback=hf.measure.loss_along(task), **options)
    with pytest.raises(ValueError, match="dimension"):
        hf.measure.excess_loss(task)(hf.TwoLayerNet(9, 2))
    with pytest.raises(TypeError, match="network"):
        hf.measure.excess_loss(task)(np.ones(9))
    with pytest.raises(TypeError, match="Denoising"):
        hf.measure.loss_along(hf.Teacher(3, [[0, 1]]))
    with pytest.raises(ValueError, match="has none"):
        hf.measure.loss_along(hf.Denoising(hf.Gaussian(dim=3)))
    with pytest.raises(ValueError, match="hidden"):
        hf.measure.loss_along(hf.Denoising(mixed(9), mask=0.5, target="hidden"))
    with pytest.raises(ValueError, match="floor"):
        hf.measure.excess_loss(task, "best")
    with pytest.raises(ValueError, match="mask"):
        hf.measure.excess_loss(hf.Denoising(mixed(9), mask=0.5), "bayes")
