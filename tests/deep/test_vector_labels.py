"""Modules on labels that are vectors, against a plain PyTorch loop."""

import re

import numpy as np
import pytest

import hermfast as hf

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from hermfast.pytorch import SourceDataset, train  # noqa: E402

IMAGES = np.sin(np.arange(1800.0) ** 2).reshape(300, 6)  # more than one tile of test rows
NOISY = hf.Denoising(IMAGES, signal=0.8, noise=0.6)
HIDDEN = hf.Denoising(IMAGES, mask=0.4, target="hidden")
CHANCES = hf.Dataset(IMAGES, torch.tensor(3 * IMAGES[:, :4]).softmax(dim=1).numpy())
COLUMN = hf.Dataset(IMAGES, IMAGES[:, :1])


def masked(f, y):
    target, mask = y.chunk(2, dim=1)
    return (functional.mse_loss(f, target, reduction="none") * mask).sum(dim=1)


def squared(f, y):
    return functional.mse_loss(f, y, reduction="none").sum(dim=1)


# The task, the module's outputs, the argument, and each row's loss in plain PyTorch.
CASES = {
    "squared": (NOISY, 6, "squared", squared),
    "one column": (COLUMN, 1, "squared", squared),
    "masked": (HIDDEN, 6, "masked", masked),
    "chances": (CHANCES, 4, "cross-entropy", nn.CrossEntropyLoss(reduction="none")),
    "formula": (NOISY, 6, "log(cosh(f - y))", lambda f, y: (f - y).cosh().log().sum(dim=1)),
    "own, by row": (HIDDEN, 6, masked, masked),
    "own, by output": (NOISY, 6, nn.MSELoss(reduction="none"), squared),
}


def parts(outputs):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, outputs)).double()
    return module, torch.optim.Adam(module.parameters(), 0.01, eps=1e-4)


def run(task, module, optimizer, **options):
    defaults = {"steps": 20, "batch_size": 8, "at": [0, 7, 20], "rng": 3}
    return train(module, task, optimizer=optimizer, **defaults | options)


def plain_loop(task, module, optimizer, loss):
    x, y = map(torch.tensor, task.sample(160, rng=3, dtype=float))
    for inputs, labels in zip(x.split(8), y.split(8), strict=True):
        optimizer.zero_grad()
        loss(module(inputs), labels).mean().backward()
        optimizer.step()


@pytest.mark.parametrize(("task", "outputs", "given", "plain"), CASES.values(), ids=CASES)
def test_the_steps_and_the_scores_are_those_of_a_plain_loop(task, outputs, given, plain):
    (module, optimizer), (reference, its_optimizer) = parts(outputs), parts(outputs)
    x, y = task.sample(300, rng=9, dtype=float)
    result = run(task, module, optimizer, loss=given, tests={"fixed": hf.Dataset(x, y)})
    plain_loop(task, reference, its_optimizer, plain)
    torch.testing.assert_close(module.state_dict(), reference.state_dict(), rtol=0, atol=1e-12)
    f = reference(torch.tensor(x)).detach()
    losses = plain(f, torch.tensor(y)).numpy()
    assert result.loss["fixed"][0, -1] == pytest.approx(losses.mean(), rel=1e-10)
    assert result.loss_se["fixed"][0, -1] == pytest.approx(losses.std(ddof=1) / 300**0.5)
    error = np.mean(f.numpy().argmax(1) != y.argmax(1)) if given == "cross-entropy" else np.nan
    np.testing.assert_equal(result.error["fixed"][0, -1], error)


def test_a_denoiser_of_images_may_give_images_and_resumes(tmp_path):
    def convnet():
        torch.manual_seed(0)
        layers = nn.Conv2d(1, 3, 3, padding=1), nn.Tanh(), nn.Conv2d(3, 1, 3, padding=1)
        module = nn.Sequential(*layers).double()
        return module, torch.optim.SGD(module.parameters(), 0.01, momentum=0.5)

    options = {"input_shape": (1, 2, 3), "checkpoint": tmp_path / "run"}
    run(NOISY, *convnet(), steps=7, at=[0, 7], **options)
    with pytest.raises(ValueError, match="noise"):
        run(hf.Denoising(IMAGES, signal=0.8, noise=0.5), *convnet(), **options)
    (module, optimizer), (reference, its_optimizer) = convnet(), convnet()
    result = run(NOISY, module, optimizer, **options)
    flat = nn.Sequential(nn.Unflatten(1, (1, 2, 3)), reference, nn.Flatten())
    plain_loop(NOISY, flat, its_optimizer, squared)
    torch.testing.assert_close(module.state_dict(), reference.state_dict(), rtol=0, atol=1e-12)
    assert list(result.loss) == result.settings["on_training_rows"] == ["train"]


def test_the_scores_are_those_of_hermfasts_own_train():
    net = hf.Autoencoder(6, 2, activation="relu", dtype=float, rng=0)
    module = nn.Sequential(nn.Linear(6, 2), nn.ReLU(), nn.Linear(2, 6)).double()
    for parameter, values in zip(module.parameters(), (net.W, net.b, net.V.T, net.c), strict=True):
        parameter.data = torch.tensor(values)
    tests = {"rows": NOISY, "white": hf.Denoising(hf.Gaussian(dim=6), noise=1)}
    options = {"steps": 20, "at": [0, 20], "tests": tests, "test_size": 300, "rng": 3}
    expected = hf.train(net, NOISY, lr=0.01, **options)
    found = run(NOISY, module, torch.optim.SGD(module.parameters(), 0.01), batch_size=1, **options)
    for name in tests:
        np.testing.assert_allclose(found.loss[name], expected.loss[name], rtol=1e-10)
    np.testing.assert_allclose(found.gap_se, expected.gap_se, rtol=1e-10)


def test_minus_infinity_masks_a_class_of_probability_zero():
    module, optimizer = parts(3)
    module[2].bias.data[2] = -np.inf
    task = hf.Dataset(IMAGES, np.tile([0.3, 0.7, 0], (300, 1)))
    result = run(task, module, optimizer, loss="cross-entropy")
    assert result.loss["train"][0, -1] < result.loss["train"][0, 0]


def test_a_data_set_gives_the_tasks_own_rows():
    batches = list(SourceDataset(HIDDEN, 9, batch_size=4, rng=0))
    found = [torch.cat(tensors).numpy() for tensors in zip(*batches, strict=True)]
    np.testing.assert_equal(found, HIDDEN.sample(9, rng=0))
    assert [tuple(t.shape) for t in next(iter(SourceDataset(HIDDEN)))] == [(6,), (12,)]


@pytest.mark.parametrize(
    ("task", "outputs", "options", "words"),
    [
        (NOISY, 5, {}, ["(rows, 6)", "(rows, 5)"]),
        (NOISY, 5, {"loss": "abs(f - y)"}, ["(rows, 6)", "(rows, 5)"]),
        (NOISY, 5, {"loss": lambda f, y: (f - y).sum(dim=1)}, ["(rows, 6)", "(rows, 5)"]),
        (NOISY, 1, {"loss": lambda f, y: (f - y).sum(dim=1)}, ["(rows, 6)", "(rows, 1)"]),
        (NOISY, 6, {"loss": nn.MSELoss()}, ["each row"]),
        (NOISY, 6, {"loss": "masked"}, ["(rows, 6)", "(rows, 6)", "mask"]),
        (NOISY, 6, {"loss": "hinge"}, ["(rows, 6)", "(rows,)"]),
        (NOISY, 6, {"loss": nn.BCEWithLogitsLoss(reduction="none")}, ["from 0 to 1"]),
        (NOISY, 6, {"tests": {"t": HIDDEN}}, ["'t'", "(rows, 12)", "(rows, 6)"]),
        (HIDDEN, 6, {}, ["(rows, 12)", "(rows, 6)", '"masked"']),
        (COLUMN, 1, {"loss": "logistic"}, ["(rows, 1)", "(rows,)", "y[:, 0]"]),
        (COLUMN, 1, {"loss": "cross-entropy"}, ["(rows, 1)", "(rows,)", "y[:, 0]"]),
        (COLUMN, 3, {"loss": "cross-entropy"}, ["(rows, 1)", "(rows,)", "y[:, 0]"]),
        (hf.Dataset(IMAGES, np.zeros(300)), 6, {"loss": "masked"}, ["(rows,)", "(rows, 6)"]),
    ],
)
def test_what_does_not_fit_is_refused(task, outputs, options, words):
    with pytest.raises(ValueError, match=".*".join(map(re.escape, words))):
        run(task, *parts(outputs), **options)
