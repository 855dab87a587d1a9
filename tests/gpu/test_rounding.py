import numpy as np
import pytest

import hermfast as hf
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


@pytest.mark.parametrize("optimizer", [None, hf.SGD(0.5), hf.SGD(spherical=True)])
def test_small_steps_are_kept(runtime, trainer, optimizer):
    """Even a block of them is below half the gap between weights near 1."""
    steps, share = (96, 0.012) if runtime.SIMULATED else (6400, 0.002)
    nets = [hf.TwoLayerNet(2, 1, device=device, rng=0) for device in ("cpu", "cuda")]
    data = hf.Dataset([[1.0, -1.0]], [2.0])
    for net in nets:
        net.W, net.b, net.a = 1, 1, 1
        lr = share * 2**-23 / 2
        hf.train(net, data, steps=steps, lr=lr, optimizer=optimizer, tests={}, at=[], rng=0)
    expected = share * steps * (2 if optimizer == hf.SGD(0.5) else 1)
    for name in "Wba":
        cpu, gpu = getattr(nets[0], name), getattr(nets[1], name).get()
        gaps = np.abs(gpu - 1) * 2**23
        assert gaps.all()
        np.testing.assert_allclose(gaps, expected, atol=2)
        np.testing.assert_allclose(gpu, cpu, rtol=2**-22)
