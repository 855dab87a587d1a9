"""A race detector for the simulator, in whose runs a race would seldom change a result."""

import threading
from collections import defaultdict

import numpy as np
import pytest

import hermfast as hf


class Detector:
    """Two threads race if they touch one address, one writing, with no barrier between."""

    def __init__(self):
        self.launch, self.races, self.barriers = 0, set(), threading.local()
        self.accesses = defaultdict(set)

    def record(self, memory, index, writes):
        thread, array = threading.current_thread(), memory._flat
        place = self.launch, array.ctypes.data + int(index) * array.itemsize
        access = thread.blockIdx.x, thread.threadIdx.x, getattr(self.barriers, "passed", 0), writes
        self.accesses[place].add(access)
        for block, lane, passed, wrote in list(self.accesses[place]):
            unordered = block != access[0] or (lane != access[1] and passed == access[2])
            if unordered and (wrote or writes):
                self.races.add((place, access))

    def count_barriers(self, change):
        self.barriers.passed = getattr(self.barriers, "passed", 0) + change


@pytest.fixture
def detector(runtime, monkeypatch):
    if not runtime.SIMULATED:
        pytest.skip("compute-sanitizer does this on a GPU")
    from numba.cuda.simulator.kernel import BlockThread

    detector, simulated = Detector(), runtime.simulated

    def before(owner, name, action):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: (action(*args), original(*args))[1])

    before(simulated, "launch", lambda *_: setattr(detector, "launch", detector.launch + 1))
    before(simulated.Pointer, "__getitem__", lambda memory, i: detector.record(memory, i, False))
    before(simulated.Pointer, "__setitem__", lambda memory, i, _: detector.record(memory, i, True))
    before(BlockThread, "syncthreads", lambda _: detector.count_barriers(1))
    # A GPU sums a warp without the two barriers that the simulator needs for it.
    before(simulated, "warp_sum", lambda *_: detector.count_barriers(-2))
    return detector


@pytest.mark.parametrize(("batch_size", "steps"), [(1, 67), (5, 8), (35, 2)])
def test_training_has_no_races(detector, batch_size, steps):
    model = hf.HermiteModel([0, 1, 0.2], F=np.ones((2, 3)) / 2)
    task = hf.Classification(hf.Gaussian(dim=2), model)
    nets = [hf.TwoLayerNet(2, 7, parametrization="torch", device="cuda", rng=r) for r in range(2)]
    lr, options = [0.01, {"a": 0.01, "c": 0.01}], {"batch_size": batch_size, "test_size": 34}
    hf.train(nets, task, steps=steps, lr=lr, at=[steps], rng=0, **options)
    assert len(detector.accesses) > 1000
    assert not detector.races


@pytest.mark.parametrize("engine", ["full", "overlap"])
def test_sgd_on_the_sphere_has_no_races(detector, engine):
    model = hf.MixedCumulant(7, mean_norm=1, cov_snr=1, cumulant_snr=1, correlated=True, rng=0)
    task, options = (
        hf.Classification(hf.Gaussian(dim=7), model),
        {"replicas": 5, "engine": engine, "device": "cuda"},
    )
    hf.spherical_sgd(task, contrast="erf", steps=9, lr=0.3, stop_at=0.5, at=[9], rng=0, **options)
    assert len(detector.accesses) > 300
    assert not detector.races


def test_the_detector_sees_a_sum_that_reuses_its_slots(detector, monkeypatch):
    from hermfast_kernels.cuda import network, reduce

    monkeypatch.setattr(
        network, "block_sum", lambda value, slots, _: reduce.block_sum(value, slots, 0)
    )
    hf.TwoLayerNet(2, 3, device="cuda").predict(np.ones((3, 2)))
    assert detector.races
