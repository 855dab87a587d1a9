import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermeval

import hermfast as hf
from hermfast import embed
from tests.reference import network as plain
from tests.reference import stream as reference

KEY = hf.Key(2**63 + 5, replica=2)
SCRIPTS = Path(__file__).parents[1] / "scripts"
MODELS = [
    hf.HermiteModel([0.4, 0.5, 0.3], dim=5),
    hf.NLGP(5, 1, 3, power=1),
    hf.SpikedCumulant(5, 15, rng=0),
]


def test_the_scalar_functions():
    @numba.njit
    def scalars(stream, i, coef):
        other = embed.for_replica(embed.substream(stream, 3), 9)
        z = embed.normal(other, i, 0.0)
        return embed.word(stream, i), z, embed.hermite(5, z), embed.series(z, coef)

    for i in range(2**40, 2**40 + 5):
        z = reference.normals(KEY.substream(3).for_replica(9), 1, 1, i).item()
        expected = reference.word(KEY, i), z, hermeval(z, np.eye(6)[5]), hermeval(z, [1, 2, 3])
        assert scalars(embed.stream(KEY), i, np.arange(1.0, 4)) == pytest.approx(
            expected, rel=1e-12
        )


@pytest.mark.parametrize("model", MODELS)
def test_tiles_are_the_models_own_rows(model):
    x = np.empty((300, 5))
    embed.sample(x, embed.sampler(model, dtype=float), embed.stream(KEY), 7)
    np.testing.assert_array_equal(x, model.sample(300, rng=KEY, start=7, dtype=float))


LOOP = """
import numba, numpy as np, hermfast as hf
from numba.core.runtime import rtsys
from hermfast import embed

@numba.njit
def loop(trainer, sampler, stream, x, y, f, tiles):
    for tile in range(tiles):
        embed.fill_normal(f, stream, tile)
        embed.sample_task(x, y, sampler, stream, tile * len(x))
        embed.sgd(trainer, x, y)
        embed.predict(f, trainer, x)

for positive, width in (hf.NLGP(5, 1, 3, power=1), 40), (hf.SpikedCumulant(5, 15, rng=0), 3):
    task = hf.Classification(hf.HermiteModel([0.4, 0.5, 0.3], dim=5), positive)
    net, (x, y), f = hf.TwoLayerNet(5, width, rng=0), task.sample(320), np.empty(320, "f4")
    arguments = embed.trainer(net, lr=0.01), embed.sampler(task), embed.stream(1), x, y, f
    counts = []
    for tiles in (0, 0, 50):
        before = rtsys.get_allocation_stats().alloc if counts else 0
        loop(*arguments, tiles)
        counts.append(rtsys.get_allocation_stats().alloc - before)
    ours = embed.read_weights(arguments[0], net.copy())
    hf.train(net, task, steps=50 * 320, lr=0.01, tests={}, rng=1)
    print(counts[2] - counts[1], np.array_equal(ours.W, net.W), np.array_equal(f, net.predict(x)))
"""


@pytest.mark.release
def test_a_users_loop_allocates_nothing_and_trains_as_train_does(python):
    assert python(LOOP, NUMBA_NRT_STATS=1).splitlines() == ["0 True True"] * 2


def test_c_pointers_sample_and_train(task):
    net, x, y = hf.TwoLayerNet(6, 20, dtype=float, rng=0), np.empty((64, 6)), np.empty(64)
    trainer = embed.trainer(net, lr=0.1, batch_size=2)
    sample, step = embed.c_sampler(task, dtype=float, rng=KEY), embed.c_sgd(trainer)
    pointers = [array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in (x, y)]
    assert sample.ctypes(*pointers, 64, -1, 4) == sample.ctypes(pointers[0], None, 64, 0, 4) == -1
    assert (sample.ctypes(*pointers, 64, 3, 4), step.ctypes(*pointers, 64)) == (0, 64)
    np.testing.assert_equal((x, y), task.sample(64, rng=KEY.for_replica(4), start=3, dtype=float))
    trained = embed.read_weights(trainer, net.copy())
    np.testing.assert_array_equal(trained.W, net.partial_fit(x, y, lr=0.1, batch_size=2).W)


@pytest.mark.parametrize(
    ("x", "start", "message"),
    [
        (np.empty((4, 6)), 0, "one column for each dimension"),
        (np.empty((4, 5), order="F"), 0, "C-contiguous"),
        (np.empty((4, 5)), -1, "must not be negative"),
        (np.empty((4, 5), np.float32), 0, r"like the handle's \(float64\)"),
        (np.empty(5), 0, "with 2 axes"),
        (np.broadcast_to(np.empty((4, 5)), (4, 5)), 0, "writable"),
    ],
)
def test_arrays_that_a_kernel_would_overrun_are_refused(x, start, message):
    with pytest.raises((ValueError, TypeError, numba.TypingError), match=message):
        embed.sample(x, embed.sampler(MODELS[0], dtype=float), embed.stream(0), start)


def test_integer_arguments_count_as_floats():
    @numba.njit
    def of(number, stream, coef):
        return (
            embed.series(number, coef),
            embed.hermite(70, number),
            embed.normal(stream, 3, number),
        )

    rest = embed.stream(0), np.array([0.4, 0.5, 0.3])
    assert of(2, *rest) == pytest.approx(of(2.0, *rest))


def test_normals_are_counted_in_rows_as_a_keys_are():
    ours, expected = np.empty((2, 3, 5))
    embed.fill_normal(ours, embed.stream(KEY), 7)
    KEY.fill_normal(expected, 7)
    np.testing.assert_array_equal(ours, expected)


def test_bad_rows_do_not_spoil_the_next_step():
    trainer = embed.trainer(hf.TwoLayerNet(64, 65, dtype=float, rng=0), lr=0.1)
    embed.predict(np.empty(1), trainer, np.full((1, 64), np.inf))
    assert embed.sgd(trainer, np.ones((1, 64)), np.ones(1)) == 1
    # A whole block leaves NaN in the scratch of the padding units, which one row must clear.
    assert embed.sgd(trainer, np.full((32, 64), np.inf), np.ones(32)) == 0
    assert embed.sgd(trainer, np.ones((1, 64)), np.ones(1)) == 1


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"dtype": float}, 1e-12),
        ({"dtype": float, "activation": "tanh"}, 1e-12),
        pytest.param({"activation": "tanh", "outputs": 3}, 2e-5, marks=pytest.mark.release),
    ],
)
def test_single_rows_take_plain_steps_that_predictions_see_at_once(options, tolerance):
    net, x, y = plain.problem(70, 45, 120, parametrization="ntk", **options)
    x, y = x.astype(net.dtype), (y > 0 if net.outputs else y).astype(net.dtype)
    trainer, unwatched = (embed.trainer(net, lr=0.004) for _ in range(2))
    expected = plain.Network(net)
    f = np.empty_like(net.predict(x[:3]))
    for rows in np.split(np.arange(120), [*range(1, 71), *range(80, 120)]):  # one call of ten
        assert embed.sgd(trainer, x[rows], y[rows]) == len(rows)
        embed.sgd(unwatched, x[rows], y[rows])
        expected.fit(x[rows], y[rows], 0.004)
        embed.predict(f, trainer, x[:3])
        np.testing.assert_allclose(f, expected.predict(x[:3]), atol=10 * tolerance)
        expected.assert_matches(embed.read_weights(trainer, net), tolerance)
    np.testing.assert_array_equal(embed.read_weights(unwatched, net.copy()).W, net.W)


def test_a_bad_prediction_does_not_spoil_the_held_steps():
    net, x, y = plain.problem(8, 17, 3, activation="tanh", dtype=float)
    trainer, f = embed.trainer(net, lr=0.1), np.empty(3)
    for row in range(3):
        embed.sgd(trainer, x[[row]], y[[row]])
        embed.predict(f[:1], trainer, np.full((1, 8), np.nan))
    embed.predict(f, trainer, x)
    np.testing.assert_allclose(f, plain.Network(net).fit(x, y, 0.1).predict(x), rtol=1e-10)


def test_other_bad_input():
    trainer = embed.trainer(hf.TwoLayerNet(2, 3, dtype=float), lr=0.1)
    assert embed.sgd(trainer, np.array([[0, 1], [np.nan, 0]]), np.ones(2)) == 1
    with pytest.raises(ValueError, match="one entry for each row"):
        embed.sgd(trainer, np.ones((2, 2)), np.ones(3))
    with pytest.raises(ValueError, match=r"\(3, 2\).*got.*\(4, 2\)"):
        embed.read_weights(trainer, hf.TwoLayerNet(2, 4))
    with pytest.raises(TypeError, match="single kernel"):
        embed.sampler(hf.HermiteModel([0, 1], W=np.ones((2, 3))))


@pytest.mark.release
def test_an_mlp_takes_the_steps_of_partial_fit():
    net = hf.MLP(5, [2, 3, 2], parametrization="ntk", dtype=float, rng=0)
    x, y = hf.Teacher(5, [[0, 1]], rng=0).sample(70, rng=0, dtype=float)
    trainer, f = embed.trainer(net, lr=0.01), np.empty(70)
    assert embed.sgd(trainer, x, y) == 70
    embed.predict(f, trainer, x)
    found = embed.read_weights(trainer, net.copy())
    net.partial_fit(x, y, lr=0.01)
    np.testing.assert_equal((dict(found.parameters), f), (dict(net.parameters), net.predict(x)))


def test_weights_go_only_into_a_network_with_all_their_shapes():
    net = hf.MLP(5, [2, 3, 4], parametrization="torch", rng=0)
    trainer = embed.trainer(net, lr=0.01)
    same = embed.read_weights(trainer, hf.MLP(5, [2, 3, 4], parametrization="torch", rng=1))
    np.testing.assert_equal(dict(same.parameters), dict(net.parameters))
    for widths in [2, 4, 4], [2, 3, 5], [2, 3], [2, 3, 4, 4]:
        with pytest.raises(ValueError, match=r"\(3, 2\).*\(4, 3\).*got"):
            embed.read_weights(trainer, hf.MLP(5, widths, parametrization="torch"))


def test_what_needs_labels_that_are_vectors_is_refused():
    with pytest.raises(ValueError, match=r"\(rows,\).*Autoencoder.*\(rows, 5\)"):
        embed.trainer(hf.Autoencoder(5, 2), lr=0.1)
    with pytest.raises(ValueError, match="masked"):
        embed.trainer(hf.TwoLayerNet(5, 2, outputs=2), lr=0.1, loss="masked")
    for source in hf.Tokens(MODELS), hf.Denoising(MODELS[0]):
        with pytest.raises(TypeError, match="single kernel"):
            embed.sampler(source)


def numbers_from(script):
    printed = subprocess.check_output([sys.executable, SCRIPTS / script], text=True)
    return np.array(re.findall(r"-?\d+\.\d+", printed), float)


def test_the_langevin_example_has_the_exact_stationary_cumulants():
    simulated, exact = numbers_from("langevin.py").reshape(4, 2).T
    np.testing.assert_allclose(simulated, exact, rtol=0.03, atol=0.005)
    assert exact[2] == pytest.approx(0.4**1.5 / (1 - 0.8**3), abs=1e-4)


def test_the_example_of_ones_own_model_learns_from_higher_cumulants():
    first, last = numbers_from("own_model.py")
    assert last < 0.2 < 0.45 < first


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_example_draws_the_same_rows():
    in_c, in_python = numbers_from("call_from_c.py")
    assert in_c == pytest.approx(in_python, abs=1e-10)
    assert in_c == pytest.approx(1, abs=0.03)
