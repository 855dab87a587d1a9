import numpy as np
import pytest

import hermfast as hf
from tests.reference.network import Network

FIRST = hf.Teacher(6, {"u": [0, 1]}, rng=0)
SECOND = hf.Teacher(6, {"v": [0, 0, 1]}, rng=1)
MOMENTUM = hf.SGD(0.8)


def network(seed=0):
    return hf.TwoLayerNet(6, 20, dtype=float, rng=seed)


def first_phase(nets, **options):
    options = {"lr": 0.1, "at": [0, 37], "tests": {"one": FIRST}, "test_size": 99} | options
    return hf.train(nets, FIRST, steps=37, batch_size=3, optimizer=MOMENTUM, rng=5, **options)


def test_the_stream_and_the_schedule_go_on_and_the_optimiser_starts_fresh():
    net = network()
    result = first_phase(net, replica_ids=[7])
    key = result.key.for_replica(7)
    schedule = hf.schedules.linear(150)
    row = 111
    for step, batch_size in ((37, 1), (87, 20)):
        options = {"lr": 0.1, "batch_size": batch_size, "optimizer": MOMENTUM, "schedule": schedule}
        x, y = SECOND.sample(50 * batch_size, rng=key, start=row, dtype=float)
        reference = Network(net).fit(x, y, first_step=step, **options)
        result = hf.train(net, SECOND, steps=50, at=[step + 9, step + 50], after=result, **options)
        reference.assert_matches(net, 1e-10)
        row += len(x)
    assert result.steps.tolist() == [0, 37, 46, 87, 96, 137]
    assert result.samples.tolist() == [0, 111, 120, 161, 341, 1161]
    assert [phase["steps"] for phase in result.settings["phases"]] == [37, 87, 137]
    assert len(result.settings["replicas"][0]["earlier"]) == 2


def test_two_phases_of_plain_sgd_are_one_run():
    whole, halves = network(), network()
    hf.train(whole, FIRST, steps=100, lr=0.1, rng=0)
    result = hf.train(halves, FIRST, steps=45, lr=0.1, rng=0)
    result = hf.train(halves, FIRST, steps=55, lr=0.1, after=result)
    np.testing.assert_allclose(halves.W, whole.W, atol=1e-13)
    assert np.isfinite(result.loss["test"]).all()
    assert result.steps[-1] == 100


def test_what_a_phase_lacks_is_nan(tmp_path):
    nets = [network(seed) for seed in range(2)]
    earlier = first_phase(nets, callback=lambda net, step, row: {"step": step, "shape": 1})
    tests = {"two": SECOND, "again": FIRST}

    def callback(net, step, row):
        return {"step": step, "shape": [1, 2]}

    options = {"tests": tests, "test_size": 99, "at": [0, 37, 50], "callback": callback}
    result = hf.train(nets, SECOND, steps=13, lr=0.1, after=earlier, **options)
    assert list(result.loss) == ["one", "two", "again"]
    assert np.array_equal(result.loss["one"][:, :2], earlier.loss["one"])
    assert np.array_equal(result.loss["again"][:, 1], earlier.loss["one"][:, 1])
    assert np.isnan(result.loss["one"][0]).tolist() == [False, False, True]
    assert np.isnan(result.error["two"][0]).tolist() == [True, False, False]
    assert np.isnan(result.gap("two", "again").se[0]).tolist() == [True, False, False]
    assert result.directions == ["u", "v"]
    assert np.isnan(result.overlap[0]).tolist() == [[False, True], [False, False], [True, False]]
    assert result.measured["step"][0].tolist() == [0, 37, 50]
    assert result.measured["shape.phase2"].shape == (2, 3, 2)
    hf.save(tmp_path / "both.npz", result)
    assert hf.load(tmp_path / "both.npz").settings == result.settings


def test_a_phase_of_no_steps_measures_anew():
    net = network()
    earlier = first_phase(net)
    net.a = 0
    result = hf.train(net, FIRST, steps=0, lr=0, tests={"one": FIRST}, after=earlier)
    assert result.steps.tolist() == [0, 37]
    assert result.loss["one"][0, 1] == pytest.approx(1, abs=0.05)


def test_a_later_phase_has_checkpoints(tmp_path):
    def run(steps, **options):
        net = network()
        options |= {"lr": 0.01, "optimizer": hf.Adam(), "after": first_phase(net)}
        return net, hf.train(net, SECOND, steps=steps, at=[37 + steps], **options)

    run(45, checkpoint=tmp_path / "run.npz")
    net, result = run(99, checkpoint=tmp_path / "run.npz")
    assert np.array_equal(net.W, run(99)[0].W)
    assert result.steps.tolist() == [0, 37, 82, 136]


def test_a_replica_that_diverged_stays_so_and_the_others_go_on():
    nets = [network(), network(1)]
    with pytest.warns(hf.DivergenceWarning):
        earlier = first_phase(nets, lr=[0.1, 1e30])
    result = hf.train(nets, FIRST, steps=10, lr=0.1, at=[47], after=earlier)
    assert np.array_equal(result.diverged_at, earlier.diverged_at)
    assert np.isnan(result.loss["test"][:, -1]).tolist() == [False, True]
    assert list(result.labels) == ["lr"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": [5, 40]}, "from step 37 to 87; got step 5"),
        ({"at": [0, 37]}, "got step 0"),
        ({"at": [88]}, "at"),
        ({"replica_ids": [1]}, "those of after"),
        ({"after": "run.npz"}, "earlier call to train"),
        ({"nets": [network(), network()]}, "after has 1 replicas"),
    ],
)
def test_refusals(options, message):
    net = network()
    options = {"nets": net, "after": first_phase(net)} | options
    with pytest.raises((ValueError, TypeError), match=message):
        hf.train(task=SECOND, steps=50, lr=0.1, **options)


@pytest.mark.parametrize(
    "schedule",
    [
        hf.schedules.cosine(37),
        {"W": hf.schedules.piecewise([37, 10_037], [1, 0, 1])},
        lambda t: t < 37,
    ],
)
def test_a_phase_whose_schedule_has_ended_is_refused(schedule):
    net = network()
    result = first_phase(net)
    before = net.W.copy()
    with pytest.raises(ValueError, match=r"every rate 0.*cosine\(10037, start=37\)"):
        hf.train(net, FIRST, steps=10_000, lr={"W": 0.1}, schedule=schedule, after=result)
    np.testing.assert_array_equal(net.W, before)


@pytest.mark.parametrize(
    "schedule",
    [
        hf.schedules.piecewise([5, 6], [0, 1, 0]),
        lambda t: t == 5,
        {"a": lambda t: 0 * t},
    ],
)
def test_one_step_or_one_parameter_is_enough_for_a_phase(schedule):
    net = network()
    hf.train(net, FIRST, steps=1000, lr=0.1, schedule=schedule, tests={}, rng=0)
    assert (network().W != net.W).any()


@pytest.mark.parametrize("wrap", [lambda task: task, lambda task: hf.Padded(task, 2)])
def test_repeats_begin_on_unread_rows_and_go_on_through_later_phases(wrap, tmp_path):
    """The labels number the rows, and at this rate c becomes the mean label of the last batch."""
    rows = hf.Dataset(np.zeros((100, 1)), np.arange(100.0), shuffle=False)
    fresh, twice, thrice = map(wrap, (rows, *(hf.Repeated(rows, times=n) for n in (2, 3))))
    net = hf.TwoLayerNet(fresh.dim, 1, parametrization="torch", rng=0)
    net.a = 0
    result, seen = None, []
    for task in [fresh] * 3 + [thrice] * 4 + [twice] * 3:
        options = {"lr": {"c": 0.5}, "batch_size": 2, "tests": {}, "after": result}
        hf.save(tmp_path / "result.npz", hf.train(net, task, steps=1, rng=0, **options))
        result = hf.load(tmp_path / "result.npz")
        seen.append(round(net.c - 0.5))
    assert seen == [0, 2, 4, 6, 6, 6, 8, 14, 14, 16]
