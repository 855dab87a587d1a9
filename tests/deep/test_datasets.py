import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from tests.released.surface import signature

torch = pytest.importorskip("torch")
from hermfast.pytorch import SourceDataset, train  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*use of fork"
)


@pytest.mark.parametrize(("workers", "method"), [(0, None), (3, "fork"), (2, "spawn")])
def test_batches_are_the_stream_for_any_number_of_workers(task, workers, method):
    data = SourceDataset(task, 103, batch_size=10)  # with no seed, which workers must share
    batches = list(
        torch.utils.data.DataLoader(data, None, num_workers=workers, multiprocessing_context=method)
    )
    assert len(batches) == len(data) == 11
    for got, expected in zip(
        zip(*batches, strict=True), task.sample(103, rng=data.key), strict=True
    ):
        np.testing.assert_array_equal(torch.cat(got).numpy(), expected)


def test_single_rows_come_once_each():
    model = hf.NLGP(6, 1, 3)
    loader = torch.utils.data.DataLoader(
        SourceDataset(model, 1000, rng=0, dtype=float), 7, num_workers=2
    )
    rows, expected = torch.cat(list(loader)).numpy(), model.sample(1000, rng=0, dtype=float)
    np.testing.assert_array_equal(rows[np.lexsort(rows.T)], expected[np.lexsort(expected.T)])


def test_an_endless_stream(task):
    data = SourceDataset(task, rng=0)
    x, y = next(islice(data, 600, None))
    np.testing.assert_array_equal(x.numpy(), task.sample(1, start=600, rng=0)[0][0])
    assert y.shape == ()
    with pytest.raises(TypeError, match="endless"):
        len(data)


def test_the_convolutional_example_learns_from_a_clone(t_shirts):
    script = Path(__file__).parents[2] / "scripts/clones_convnet.py"
    options = ["--steps", "60", "--kinds", "isotropic", "--test-size", "300"]
    lines = subprocess.check_output([sys.executable, script, *options], text=True).splitlines()
    final = {tuple(line.split(",")[:2]): float(line.split(",")[3]) for line in lines[1:]}
    assert final["real", "real"] > final["isotropic", "real"] > 0.3


def test_the_released_signature():
    pinned = "(source, n=None, *, batch_size=None, start=0, dtype=float32, rng=None)"
    assert signature(SourceDataset.__init__) == pinned


def test_a_module_is_trained_and_tested_on_the_rows_of_a_fixed_set():
    data = hf.FixedSet(hf.Teacher(6, [[0, 1]], noise=0.5, rng=0), 5)
    module = torch.nn.Linear(6, 1)
    sgd = torch.optim.SGD(module.parameters(), lr=0.05)
    result = train(module, data, optimizer=sgd, epochs=3, batch_size=2, test_size=9, rng=0)
    x, y = map(torch.from_numpy, data.sample(5, rng=0))
    assert result.steps[-1] == 8
    assert list(result.loss) == ["train", "test"]
    assert result.settings["on_training_rows"] == ["train"]
    loss = (module(x)[:, 0] - y).square().mean().item()
    assert result.loss["train"][0, -1] == pytest.approx(loss, rel=1e-4)
