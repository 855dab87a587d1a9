"""``FixedSet`` and ``epochs`` in a file."""

from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from tests.experiments.test_custom import _in_a_folder, assert_same, outcome, parsed  # noqa: F401

FILE = """
kind = "custom"
replicas = 2
let = { n = 10 }
sources.teacher = { type = "Teacher", dim = 6, links = [[0, 1]] }
task = { type = "FixedSet", source.type = "teacher", n = "= n" }
network = { width = 4 }
learner = { type = "train", epochs = 2, lr = 0.1, batch_size = 3, test_size = 9 }
"""
TASK = hf.Teacher(6, [[0, 1]], rng=0)
KEY = hf.Key.from_rng(0)


def nets():
    return [hf.TwoLayerNet(6, 4, rng=KEY.for_replica(r)) for r in range(2)]


def train(networks, task, **options):
    return hf.train(networks, task, lr=0.1, batch_size=3, test_size=9, rng=0, **options)


def test_phases_count_their_own_epochs():
    phases = "phases=[{task.n=20}, {learner.steps=4}, {learner.epochs=3}]"
    networks = nets()
    result = train(networks, hf.FixedSet(TASK, 10), epochs=2)
    for length in ({"epochs": 2}, {"steps": 4}, {"epochs": 3}):
        result = train(networks, hf.FixedSet(TASK, 20), after=result, **length)
    assert result.steps[-1] == 7 + 14 + 4 + 20
    assert_same(outcome(FILE, phases).result, result)
    assert parsed(FILE, phases).shortened(9).length() < 15


def test_a_variant_on_fresh_rows_has_the_same_tests():
    text = FILE.replace("epochs = 2", "steps = 7")
    result = outcome(text, "variants={fresh={train_on.type='teacher'}, fixed={}}").result
    expected = train(nets(), hf.FixedSet(TASK, 10), steps=7)
    np.testing.assert_equal(result.select(variant="fixed").loss, expected.loss)
    fresh = result.select(variant="fresh").loss["test"]
    np.testing.assert_equal(fresh, train(nets(), TASK, steps=7).loss["test"])


def test_a_readout_is_fitted_to_the_rows_of_its_replica():
    result = outcome(FILE, "network.width=40", "phases=[{readout.ridge=0}]").result
    assert (result.loss["train"][:, -1] < 1e-6).all()
    assert (result.loss["test"][:, -1] > 0.01).all()


def test_the_epochs_of_a_users_file_follow_its_length():
    text = FILE.replace('source.type = "teacher", n = "= n"', "x.file = 'x.npy', y.file = 'y.npy'")
    text = text.replace("FixedSet", "Dataset").replace("let =", "#").replace("sources.", "#")
    for rows in (6, 12):
        for name, values in zip("xy", TASK.sample(rows, rng=0), strict=True):
            np.save(name, values)
        assert outcome(text).result.samples[-1] == 2 * rows


def test_a_sweep_over_n_gives_each_cell_its_epochs():
    Path("mine.toml").write_text(FILE)
    assert (
        main(["sweep", "mine.toml", "--grid", "let.n=6,12", "--out", "out", "--workers", "1"]) == 0
    )
    lasts = {hf.load(path)["result"].samples[-1] for path in Path("out/cells").glob("*.npz")}
    assert lasts == {12, 24}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("learner.steps=5", "learner: give steps or epochs, got both"),
        ("train_on.type='teacher'", "learner: epochs needs a FixedSet"),
        ("phases=[{train_on.type='teacher'}]", "phases.0: learner: epochs needs a FixedSet"),
        ("variants={a={}, b={let.n=20}}", "use a sweep"),
        ("let.n=0", "task.n must be at least 1"),
    ],
)
def test_refusals(change, words):
    with pytest.raises(ValueError, match=words):
        parsed(FILE, change)
