import numpy as np
import pytest

import hermfast as hf
from hermfast._core.backends import CUDA
from hermfast.learners.network import rounding as network_rounding
from tests.learners.small_steps import summed_and_moved
from tests.reference.network import Network


def test_a_batch_is_summed_before_it_is_applied(xp, trainer):
    """Each row's share, and each chunk's, is below half the gap between weights near 1."""
    net = hf.TwoLayerNet(1, 1, device="cuda", rng=0)
    net.W, net.b, net.a = 1.25, 1.25, 1.25
    x, y = np.ones((192, 1)), np.full(192, 4.125)
    reference = Network(net).fit(x, y, 5e-8, 96)
    net.partial_fit(xp.asarray(x), xp.asarray(y), lr=5e-8, batch_size=96)
    for name in "Wba":
        step = getattr(net, name).get().item() - 1.25
        assert step == pytest.approx(reference.weights[name].item() - 1.25, rel=0.1)


def test_lost_steps_warn(monkeypatch):
    monkeypatch.setattr(network_rounding, "_MIN_ROWS", 64)  # the simulator is slow
    net = hf.TwoLayerNet(2, 2, device="cuda", rng=0)
    task = hf.Classification(hf.Gaussian(dim=2), hf.Gaussian(mean=[1, 1]))
    with pytest.warns(RuntimeWarning, match="training of a: .*float64"):
        hf.train(net, task, steps=64, lr={"a": 1e-10}, tests={}, at=[64], rng=0)


@pytest.mark.parametrize(("momentum", "expected"), [(0, True), (0.5, False)])
def test_the_warning_knows_which_steps_are_summed(trainer, momentum, expected):
    summed, moved = summed_and_moved(CUDA.sgd, 2, None, 1, hf.SGD(momentum), "cuda")
    assert summed == moved == expected
