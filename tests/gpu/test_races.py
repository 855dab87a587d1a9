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
        if memory.is_local:
            return
        thread = threading.current_thread()
        place = self.launch, memory.address + int(index) * memory._flat.itemsize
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
    detector, simulated = Detector(), runtime.simulated

    def before(owner, name, action):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: (action(*args), original(*args))[1])

    before(simulated, "launch", lambda *_: setattr(detector, "launch", detector.launch + 1))
    before(simulated.Pointer, "__getitem__", lambda memory, i: detector.record(memory, i, False))
    before(simulated.Pointer, "__setitem__", lambda memory, i, _: detector.record(memory, i, True))
    before(simulated.Lane, "syncthreads", lambda _: detector.count_barriers(1))
    # A GPU sums a warp without the two barriers that the simulator needs for it.
    before(simulated, "warp_sum", lambda *_: detector.count_barriers(-2))
    return detector


@pytest.mark.parametrize(
    ("trainer", "batch_size", "steps", "outputs", "optimizer"),
    [
        ("descend", 1, 35, None, None),
        ("walk", 1, 35, None, None),
        ("walk", 5, 8, 2, None),
        ("walk", 1, 3, 2, hf.SGD(momentum=0.5, spherical=True)),
        ("walk", 35, 2, None, hf.Adam()),
        ("walk", 3, 2, 2, hf.SGD(clip=0.1)),
    ],
    indirect=["trainer"],
)
def test_training_has_no_races(detector, trainer, launches, batch_size, steps, outputs, optimizer):
    model = hf.HermiteModel([0, 1, 0.2], F=np.ones((2, 3)) / 2)
    task = hf.Mixture([hf.Gaussian(dim=2), model], [0, 1])
    form = {"outputs": outputs, "parametrization": "torch", "device": "cuda"}
    nets = [hf.TwoLayerNet(2, 5, rng=r, **form) for r in range(2)]
    options = {"batch_size": batch_size, "optimizer": optimizer, "test_size": 3}
    hf.train(nets, task, steps=steps, lr=[0.01, 0.02], at=[steps], rng=0, **options)
    assert trainer in launches
    assert len(detector.accesses) > 1000
    assert not detector.races


def test_a_block_that_serves_several_replicas_and_stages_has_no_races(
    detector, trainer, runtime, monkeypatch
):
    monkeypatch.setattr(runtime.simulated, "MAX_BLOCKS", 1)
    task = hf.Classification(hf.Gaussian(dim=36), hf.HermiteModel([0, 1, 0.2], dim=36))
    nets = [hf.TwoLayerNet(36, 3, device="cuda", rng=r) for r in range(2)]
    hf.train(nets, task, steps=2, lr=0.01, at=[2], test_size=1, rng=0)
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


@pytest.mark.parametrize(("batch_size", "steps"), [(1, 9), (5, 3)])
def test_the_networks_overlap_engine_has_no_races(detector, batch_size, steps):
    task = hf.Padded(hf.Mixture([hf.Gaussian(mean=[k]) for k in range(2)], [0, 1]), 30)
    nets = [hf.TwoLayerNet(30, 4, outputs=2, rng=r) for r in range(2)]
    options = {"optimizer": hf.SGD(0.5, spherical=True), "batch_size": batch_size, "tests": {}}
    hf.train(nets, task, steps=steps, lr=0.1, at=[], engine="overlap", device="cuda", **options)
    assert len(detector.accesses) > 1000
    assert not detector.races


def test_the_simulator_sees_a_barrier_that_some_threads_miss(detector, monkeypatch):
    from hermfast_kernels.cuda import network, reduce

    def partial_sum(value, turn):
        is_first = threading.current_thread().threadIdx.x == 0
        return value if is_first else reduce.block_sum(value, turn)

    monkeypatch.setattr(network, "block_sum", partial_sum)
    with pytest.raises(RuntimeError, match="while others wait at a barrier"):
        hf.TwoLayerNet(2, 3, device="cuda").predict(np.ones((1, 2)))


def test_the_detector_sees_a_sum_that_reuses_its_slots(detector, monkeypatch):
    from hermfast_kernels.cuda import network, reduce

    monkeypatch.setattr(network, "block_sum", lambda value, _: reduce.block_sum(value, 0))
    hf.TwoLayerNet(2, 3, device="cuda").predict(np.ones((3, 2)))
    assert detector.races
