"""``net.parameters`` and ``net.gradient``."""

import pickle

import numpy as np
import pytest

import hermfast as hf
from tests.reference.network import Network, problem


@pytest.mark.parametrize("rows", [1, 256, 700])
@pytest.mark.parametrize(("loss", "outputs"), [("squared", None), ("cross-entropy", 3)])
def test_the_gradient_is_that_of_the_reference(loss, outputs, rows):
    net, x, y = problem(7, 37, rows, outputs=outputs, dtype=float)
    y = np.floor(7 * abs(y)) % 3
    before = net.copy()
    found = net.gradient(x, y, loss=loss)
    assert list(found) == list(net.parameters)
    for name, expected in Network(net, loss).gradients(x, y).items():
        assert found[name].shape == net.parameters[name].shape
        np.testing.assert_allclose(found[name], expected, atol=1e-12)
    np.testing.assert_equal(dict(net.parameters), dict(before.parameters))
    assert net.steps_taken == 0


def test_a_rule_in_numpy_takes_the_steps_of_train():
    net, x, y = problem(5, 20, 40, parametrization="torch", dtype=float)
    trained = net.copy().partial_fit(x, y, lr=0.1, batch_size=8)
    for batch in np.arange(40).reshape(5, 8):
        for name, gradient in net.gradient(x[batch], y[batch]).items():
            net.parameters[name] -= 0.1 * gradient
    Network(trained).assert_matches(net, 1e-12)


def test_a_gradient_that_cannot_be_had_is_refused():
    net, x, y = problem(5, 20, 3, dtype=float)
    for rows, labels, cause in [
        (x[:0], y[:0], "one row"),
        (x * np.nan, y, "finite"),
        (x, y * 1e200, "overflows"),
        (x, y[:2], "y"),
    ]:
        with pytest.raises(ValueError, match=cause):
            net.gradient(rows, labels)


def test_parameters_are_the_networks_own_arrays():
    net = hf.TwoLayerNet(3, 2, rng=0)
    net.parameters["c"] += 2
    net.parameters["W"][0] = 5
    net.parameters["a"] = [1, 2]
    assert (net.c, net.W[0, 1], net.a.tolist(), net.a.dtype) == (2, 5, [1, 2], np.float32)
    np.testing.assert_equal(dict(pickle.loads(pickle.dumps(net)).parameters), dict(net.parameters))
    with pytest.raises(ValueError, match="shape"):
        net.parameters["a"] = [1, 2, 3]
    with pytest.raises(ValueError, match="parameter"):
        net.parameters["V"] = 1


def test_an_overlap_net_has_its_heads_parameters_and_no_others():
    net = hf.OverlapNet(10**9, 2, rng=0)
    assert list(net.parameters) == ["b", "a", "c"]
    assert not any(hasattr(net, name) for name in ("W", "predict", "gradient", "partial_fit"))


def test_a_decay_by_parameter_is_checked_and_saved(tmp_path):
    optimizer = hf.Adam(weight_decay={"W": 0.1})
    hf.save(tmp_path / "adam.npz", optimizer)
    assert hf.load(tmp_path / "adam.npz") == optimizer
    with pytest.raises(ValueError, match="weight_decay"):
        hf.SGD(weight_decay={"W": -1})
    options = {"steps": 1, "lr": 1, "optimizer": hf.SGD(weight_decay={"w": 1})}
    with pytest.raises(ValueError, match="weight_decay"):
        hf.train(hf.TwoLayerNet(2, 2), hf.Teacher(2, [[0, 1]]), **options)


def test_a_gradient_does_not_number_some_of_the_classes_by_themselves():
    net = hf.TwoLayerNet(3, 4, outputs=4, rng=0)
    for names in ("bcd", "bcc", "bbb"):
        with pytest.raises(ValueError, match=r"net\.classes"):
            net.gradient(np.eye(3), list(names))
    by_number = net.gradient(np.eye(3), [1, 2, 3])
    net.classes = tuple("abcd")
    np.testing.assert_equal(net.gradient(np.eye(3), list("bcd")), by_number)


@pytest.mark.parametrize(
    ("one", "other"), [({"W": 0.5, "a": 1}, {"a": 1, "b": 0, "W": 0.5}), ({"W": 0}, 0)]
)
def test_decays_that_mean_the_same_are_one_run(one, other):
    optimizers = [hf.SGD(weight_decay=one), hf.SGD(weight_decay=other)]
    assert len(set(optimizers)) == 1
    nets = [hf.TwoLayerNet(3, 2, rng=r) for r in range(2)]
    result = hf.train(nets, hf.Teacher(3, [[0, 1]]), steps=0, lr=0.1, optimizer=optimizers)
    assert not result.labels


def test_a_count_of_steps_that_could_not_be_saved_is_refused():
    with pytest.raises(ValueError, match="steps_taken"):
        hf.TwoLayerNet(3, 2).steps_taken = -1


def test_a_snapshot_needs_every_weight():
    with pytest.raises(TypeError, match="OverlapNet"):
        hf.measure.snapshot(hf.OverlapNet(9, 2))
