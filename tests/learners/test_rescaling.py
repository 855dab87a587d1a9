"""``SGD(clip=, rescale=)`` on each strategy and engine.

A formula is compiled by its form, so the tests keep to two: ``clip`` alone, and that of ``both``.
"""

from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import stats

import hermfast as hf
from hermfast.cli import main
from hermfast.formulas import evaluate
from hermfast_kernels.cpu import sgd
from hermfast_kernels.cpu.first_layer.look_ahead import LinearBlocks, PlainBlocks
from tests.learners.committee import FORM, committee, student
from tests.learners.test_ode import START, order_parameters
from tests.learners.test_overlap_engine import CLUSTERS, copies, final_state, p_values
from tests.learners.test_steps import compare
from tests.reference.network import Network, problem

TASK = hf.Teacher(6, [[0, 1, 0.5]], noise=0.5, rng=0)


def both(clip=2.5, offset=4.5, **options):
    return hf.SGD(clip=clip, rescale=f"{offset**0.5} / sqrt({offset} + total)", **options)


@pytest.mark.parametrize(
    ("optimizer", "dim", "width", "batch_size"),
    [
        (hf.SGD(clip=3), 5, 3, 1),
        (hf.SGD(clip=9), 121, 70, 1),
        (hf.SGD(clip=6), 121, 70, 3),  # the norm from pairs of rows
        (hf.SGD(clip=2.5), 121, 70, 16),  # and from pieces of the gradient
        (hf.SGD(clip=0.8), 53, 70, 75),
        (hf.SGD(clip=0.9), 5, 70, 29),
        (hf.SGD(0.8, weight_decay=0.1, clip=9), 121, 70, 1),
        (hf.SGD(0.7, nesterov=True, clip=2), 20, 40, 5),
        (both(), 20, 40, 1),
        (both(), 20, 40, 5),
    ],
)
def test_the_steps_of_a_plain_loop(optimizer, dim, width, batch_size):
    net, *_ = compare(dim, width, batch_size, 67, optimizer=optimizer)
    unclipped, *_ = compare(dim, width, batch_size, 67, optimizer=replace(optimizer, clip=1e9))
    assert np.abs(net.W - unclipped.W).max() > 1e-4


@pytest.mark.parametrize("lr", [{"W": 0.02, "a": 0.01}, {"a": 0.02, "c": 0.01}], ids=str)
@pytest.mark.parametrize(("dim", "batch_size"), [(20, 1), (20, 40), (5, 6)])
def test_a_frozen_parameter_is_not_in_the_norm(lr, dim, batch_size):
    compare(dim, 40, batch_size, 67, optimizer=hf.SGD(clip=0.3), lr=lr)


def test_spherical_rows_and_several_outputs():
    optimizer = hf.SGD(spherical=True, weight_decay=0.05, clip=2)
    compare(20, 40, 1, 67, optimizer=optimizer, outputs=3, loss="cross-entropy")


def test_the_blocks_are_kept():
    net = hf.TwoLayerNet(20, 40, rng=0)
    for momentum, expected in ((0, PlainBlocks), (0.5, LinearBlocks)):
        own = hf.embed.trainer(net, lr=0.1, optimizer=both(momentum=momentum))
        assert sgd.strategy_for(own.net, own.training) is expected


@pytest.mark.parametrize("batch_size", [1, 2, 30])
@pytest.mark.parametrize(("of_x", "of_y", "clip"), [(1e3, 1e18, 2), (1e5, 1e17, 1e-20)])
def test_float32_clips_a_gradient_whose_square_it_cannot_hold(batch_size, of_x, of_y, clip):
    net, x, y = problem(40, 40, 3 * batch_size, parametrization="torch")
    x *= of_x
    y *= of_y
    options = {"lr": 0.1 / clip, "batch_size": batch_size, "optimizer": hf.SGD(clip=clip)}
    start = net.W.copy()
    reference = Network(net).fit(x, y, **options)
    hf.train(net, hf.Dataset(x, y, shuffle=False), steps=3, tests={}, **options)
    reference.assert_matches(net, 1e-5)
    assert np.abs(net.W - start).max() > 1e-3


def test_a_norm_that_overflows_is_a_divergence_and_not_a_step_of_zero():
    net = hf.TwoLayerNet(20, 40, parametrization="torch", dtype=float, rng=0)
    data = hf.Dataset(np.full((1, 20), 1e9), [1e150])
    with pytest.warns(hf.DivergenceWarning):
        result = hf.train(net, data, steps=5, lr=0.1, optimizer=hf.SGD(clip=2), tests={})
    assert result.diverged_at[0] == 0


def test_a_gradient_of_zero_stays_zero():
    net = hf.TwoLayerNet(20, 40, dtype=float, rng=0)
    start = net.W.copy()
    optimizer = hf.SGD(clip=2.5, rescale="3 / sqrt(1e-320 + total)")  # a denormal counts as 0
    data = hf.Dataset(np.zeros((1, 20)), [0.0])
    hf.train(net, data, steps=5, lr=0.1, optimizer=optimizer, tests={})
    np.testing.assert_array_equal(net.W, start)


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr(sgd, "_SHARE_PRODUCTS", 1)
    task = hf.Teacher(100, [[0, 1, 0.5]], rng=0)
    nets = [hf.TwoLayerNet(100, 651, dtype=float, rng=0) for _ in range(2)]
    for net, threads in zip(nets, (1, 3), strict=True):
        hf.train(net, task, steps=301, lr=0.1, optimizer=both(), threads=threads, rng=0)
    np.testing.assert_array_equal(nets[0].W, nets[1].W)


@pytest.mark.parametrize(
    ("engine", "optimizer", "form"),
    [("full", both(), {}), ("overlap", both(momentum=0.5), FORM), ("ode", both(), FORM)],
)
def test_a_checkpoint_holds_the_total(engine, optimizer, form, tmp_path):
    def run(steps, at, **options):
        net = hf.TwoLayerNet(6, 2, dtype=float, rng=0, **form)
        options |= {"lr": 0.01, "optimizer": optimizer, "engine": engine, "rng": 0}
        return hf.train(net, TASK, steps=steps, at=at, test_size=30, **options)

    run(45, [7, 45], checkpoint=tmp_path / "run.npz")
    resumed = run(150, [150], checkpoint=tmp_path / "run.npz")
    np.testing.assert_equal(asdict(resumed), asdict(run(150, [7, 45, 150])))


def test_a_new_phase_starts_a_new_total():
    net = hf.TwoLayerNet(6, 20, dtype=float, rng=0)
    x, y = TASK.sample(80, rng=0, dtype=float)
    options = {"lr": 0.5, "optimizer": both()}
    reference = Network(net).fit(x[:40], y[:40], **options).fit(x[40:], y[40:], **options)
    first = hf.train(net, TASK, steps=40, rng=0, **options)
    hf.train(net, TASK, steps=40, after=first, **options)
    reference.assert_matches(net, 1e-9)


def test_a_function_is_saved_as_its_text(tmp_path):
    optimizer = hf.SGD(clip=2, rescale=lambda norm, total: 1 / np.sqrt(total))
    hf.save(tmp_path / "sgd.npz", optimizer)
    assert hf.load(tmp_path / "sgd.npz") == hf.SGD(clip=2, rescale="1/sqrt(total)")


@pytest.mark.parametrize(
    "given", [{"clip": 0}, {"clip": np.inf}, {"clip": True}, {"rescale": 2}, {"rescale": "1 / g"}]
)
def test_bad_settings_are_refused_by_name(given):
    with pytest.raises((TypeError, ValueError), match=next(iter(given))):
        hf.SGD(**given)


@pytest.mark.parametrize(
    ("form", "options", "cause"),
    [
        (FORM, {"device": "cuda", "engine": "overlap"}, "GPU"),
        (FORM, {"engine": "ode", "batch_size": 2}, "batch_size"),
        ({}, {"engine": "ode"}, "relu"),
    ],
)
def test_what_cannot_take_them_refuses(form, options, cause):
    net = hf.TwoLayerNet(6, 2, **form)
    with pytest.raises(ValueError, match=f"clip.*{cause}"):
        hf.train(net, TASK, steps=9, lr=0.01, optimizer=hf.SGD(clip=2), **options)


def test_a_file_gives_the_run_of_python(tmp_path):
    (tmp_path / "clip.toml").write_text("""
        kind = "custom"
        task = { type = "Teacher", dim = 6, links = [[0, 1]] }
        network = { width = 20, dtype = "float64" }
        learner = { type = "train", steps = 50, lr = 0.5, test_size = 30 }
        [variants.loose]
        learner.optimizer = { type = "SGD", clip = 99, rescale = "2 / sqrt(4 + total)" }
        [variants.tight]
        learner.optimizer = { type = "SGD", clip = 1e-9, rescale = "2 / sqrt(4 + total)" }
    """)
    assert main(["run", str(tmp_path / "clip.toml"), "--out", str(tmp_path / "out")]) == 0
    loose, tight = hf.load(tmp_path / "out/result.npz").loss["test"]
    assert loose[-1] < 0.9 * loose[0]
    assert tight[-1] == pytest.approx(tight[0])


@pytest.mark.parametrize("batch_size", [1, 5])
@pytest.mark.slow
@pytest.mark.release
def test_the_engines_agree_in_law(batch_size):
    task = hf.Mixture(CLUSTERS.models, [1, -1, 3])

    def states(engine, clip):
        options = {"optimizer": both(clip, 30, momentum=0.5), "lr": 1, "batch_size": batch_size}
        return final_state(copies(student(task.dim)), task, engine, steps=9, **options)

    full = states("full", 0.3)
    p = p_values(full, states("overlap", 0.3))
    assert p.min() > 0.005 / p.size
    assert p_values(full, states("overlap", 0.45)).min() < 1e-6


@pytest.mark.parametrize("batch_size", [1, 2, 3, 50])
@pytest.mark.parametrize("dim", [5, 9, 10**6])
def test_the_overlap_engine_clips_by_the_norm_in_all_dimensions(dim, batch_size):
    """From W = 0, the first step's squared length is the trace of Q."""
    net = hf.OverlapNet(dim, 3, Q=np.zeros((3, 3)), rng=0, **FORM)
    net.b = [-1, 0, 2]
    task = hf.Padded(hf.Teacher(2, [[0, 1]], noise=1, rng=0), dim, variance=2)
    options = {"optimizer": both(1e-3, 1e30, momentum=0.5), "batch_size": batch_size}
    hf.train(net, task, steps=1, lr={"W": 1}, engine="overlap", tests={}, rng=0, **options)
    assert np.trace(net.Q) == pytest.approx(1e-6, rel=1e-4)


DIM = 50_000


@pytest.mark.parametrize(
    ("clip", "offset", "noise"),
    [(0.5 * DIM**0.5, 1e30, stats.t(2.5, scale=0.4)), (1e9, 0.1 * DIM**2, 0.5)],
    ids=["clip under heavy tails", "rescale"],
)
@pytest.mark.slow
def test_the_ode_follows_sgd(clip, offset, noise):
    task = committee(DIM, noise=noise)
    net = hf.OverlapNet(DIM, 2, rng=0, **FORM, **START)
    options = {"span": 4, "lr": dict.fromkeys("Wba", 0.5), "tests": {}}
    theory = order_parameters(net.copy(), task, "ode", optimizer=both(clip, offset), **options)
    plain = order_parameters(net.copy(), task, "ode", **options)
    options["optimizer"] = both(clip, offset, momentum=1e-9)  # a kernel that other tests compile
    simulated = order_parameters([net.copy() for _ in range(4)], task, "overlap", **options)
    np.testing.assert_allclose(simulated.mean(axis=0), theory[0], atol=0.01)
    assert np.abs(plain - theory).max() > 0.1


@pytest.mark.parametrize("optimizer", [hf.SGD(clip=1e12), hf.SGD(rescale="1 / sqrt(1 + total)")])
def test_the_ode_refuses_heavy_tails_that_nothing_bounds(optimizer):
    net = hf.OverlapNet(DIM, 2, rng=0, **FORM, **START)
    task = committee(DIM, noise=stats.t(2.5, scale=0.4))
    with pytest.raises(ValueError, match="heavy tails"):
        hf.train(net, task, steps=DIM, lr=0.5 / DIM, optimizer=optimizer, engine="ode")


def test_clip_joins_a_formula_that_is_long_enough_to_name_its_parts():
    optimizer = hf.SGD(clip=2, rescale=" + ".join(["norm / total"] * 20))
    assert ";" in optimizer.rescale
    assert evaluate(optimizer._factor(), norm=4.0, total=80.0) == pytest.approx(0.5)
