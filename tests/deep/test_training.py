import copy
import random
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import hermfast as hf
from tests.doc_examples import blocks

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.optim import lr_scheduler  # noqa: E402

from hermfast.pytorch import seeded, train  # noqa: E402

THREE = hf.Mixture([hf.Gaussian(mean=2 * row) for row in np.eye(3, 6)], [0, 1, 2])
PLAIN_LOSSES = {
    ("squared", 1): lambda f, y: functional.mse_loss(f[:, 0], y),
    ("logistic", 1): lambda f, y: functional.soft_margin_loss(f[:, 0], y),
    ("hinge", 1): lambda f, y: torch.clamp(1 - y * f[:, 0], min=0).mean(),
    ("correlation", 1): lambda f, y: 1 - torch.dot(y, f[:, 0]) / len(y),
    ("squared", 3): lambda f, y: 3 * functional.mse_loss(f, torch.eye(3)[y.long()].to(f)),
    ("cross-entropy", 3): lambda f, y: functional.cross_entropy(f, y.long()),
}
SCHEDULERS = {
    "cycle": lambda adam: lr_scheduler.OneCycleLR(adam, 0.05, total_steps=30),
    "milestones": lambda adam: lr_scheduler.MultiStepLR(adam, [5, 20]),
    "warm-up": lambda adam: lr_scheduler.SequentialLR(
        adam,
        [lr_scheduler.LambdaLR(adam, lambda t: t / 20), lr_scheduler.ExponentialLR(adam, 0.9)],
        [20],
    ),
}


def parts(outputs=1, dtype=torch.float32, scheduler="cycle", lr=0.01):
    """With all that evaluation could disturb: batch statistics, and dropout."""
    torch.manual_seed(0)
    layers = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, outputs)
    module = nn.Sequential(*layers).to(dtype)
    adam = torch.optim.Adam(module.parameters(), lr, eps=1e-4)
    return {"module": module, "optimizer": adam, "scheduler": SCHEDULERS[scheduler](adam)}


def run(task, given, **options):
    defaults = {"steps": 30, "batch_size": 8, "test_size": 50, "at": [0, 7, 12], "rng": 3}
    return train(task=task, **given, **defaults | options)


def plain_loop(module, optimizer, scheduler, x, y, loss):
    for inputs, labels in zip(torch.tensor(x).split(8), torch.tensor(y).split(8), strict=True):
        optimizer.zero_grad()
        loss(module(inputs), labels).backward()
        optimizer.step()
        scheduler.step()


def assert_same_weights(first, second, tolerance=0):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=tolerance)


def meddle(module, step, row):
    assert not module.training
    module.train()
    module(torch.randn(4, 6, dtype=module[0].weight.dtype)).sum().backward()
    module[0].weight.data.zero_()
    return {"step": torch.tensor(float(step), requires_grad=True)}


@pytest.mark.parametrize(("loss", "outputs"), PLAIN_LOSSES)
def test_steps_and_scores_are_those_of_a_plain_loop(task, loss, outputs):
    task = task if outputs == 1 else THREE
    plain_loss = PLAIN_LOSSES[loss, outputs]
    x, y = task.sample(300, rng=9, dtype=float)
    ours = parts(outputs, torch.float64)
    options = {"tests": {"held": hf.Dataset(x, y)}, "at": [0, 1, 13, 30], "callback": meddle}
    result = run(task, ours, loss=loss, **options)
    plain = parts(outputs, torch.float64)
    plain_loop(*plain.values(), *task.sample(240, rng=3, dtype=float), plain_loss)
    assert_same_weights(ours["module"], plain["module"], 1e-12)
    assert ours["module"].training
    f = plain["module"].eval()(torch.tensor(x)).detach()
    guesses = f[:, 0].sign() if outputs == 1 else f.argmax(1)
    assert result.loss["held"][0, -1] == pytest.approx(plain_loss(f, torch.tensor(y)).item())
    assert result.error["held"][0, -1] == np.mean(guesses.numpy() != y)
    assert result.measured["step"].tolist() == [[0, 1, 13, 30]]


def test_it_reads_the_rows_and_tests_that_train_reads(task):
    net = hf.TwoLayerNet(6, 5, parametrization="torch", dtype=float, rng=0)
    module = nn.Sequential(nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 1)).double()
    for parameter, values in zip(module.parameters(), (net.W, net.b, net.a, net.c), strict=True):
        parameter.data[:] = torch.tensor(values)
    tests = {"real": task, "gaussian": task.gaussian_equivalent()}
    key = hf.Key.from_rng(1).for_replica(4)
    options = {"steps": 40, "batch_size": 3, "tests": tests, "test_size": 300, "rng": key}
    ours = train(module, task, optimizer=torch.optim.SGD(module.parameters(), 0.02), **options)
    theirs = hf.train(net, task, lr=0.02, **options)
    np.testing.assert_allclose(ours.gap("real", "gaussian"), theirs.gap("real", "gaussian"), 1e-8)
    assert ours.replica.tolist() == [4]


def test_a_loss_of_the_users():
    own = run(THREE, parts(3), loss=nn.CrossEntropyLoss(reduction="none"))
    named = run(THREE, parts(3), loss="cross-entropy")
    np.testing.assert_allclose(own.loss["test"], named.loss["test"], 1e-6)


def two_classes(*labels):
    return hf.Mixture([hf.Gaussian(mean=[shift] * 6) for shift in (-0.2, 0.2)], labels)


def weighted_logits(f, y):
    weight = torch.tensor(3.0)
    return functional.binary_cross_entropy_with_logits(
        f, (y + 1) / 2, pos_weight=weight, reduction="none"
    )


@pytest.mark.parametrize(
    ("loss", "labels", "cut"),
    [
        (nn.BCEWithLogitsLoss(reduction="none"), (0, 1), 0),
        (weighted_logits, (-1, 1), 0),
        (lambda f, y: functional.softplus(f) - y * f, (0, 1), 0),
        (lambda f, y: functional.binary_cross_entropy(f.sigmoid(), y, reduction="none"), (0, 1), 0),
        (nn.L1Loss(reduction="none"), (0, 1), 0.5),
        (lambda f, y: (f - y).abs().clamp(max=0.3), (0, 1), 0.5),
        (lambda f, y: (f.exp() - y) ** 2, (1, 3), np.log(2)),
    ],
)
def test_the_loss_says_where_one_output_is_cut(loss, labels, cut):
    task = two_classes(*labels)
    x, y = task.sample(400, rng=9)
    given = parts()
    result = run(task, given, loss=loss, tests={"held": hf.Dataset(x, y)}, at=[30])
    f = given["module"].eval()(torch.tensor(x)).detach().numpy()[:, 0]
    right, other = (np.mean((f > border) != (y == labels[1])) for border in (cut, 0.5 - cut))
    assert result.error["held"][0, 0] == right != other


@pytest.mark.parametrize("mask", ["buffer", "parameter"])
def test_minus_infinity_masks_a_class(mask):
    class Masked(nn.Linear):
        def forward(self, x):
            return super().forward(x) + self.mask

    module = Masked(6, 4)
    hold = nn.Buffer if mask == "buffer" else nn.Parameter
    module.mask = hold(torch.tensor([0, 0, 0, -np.inf]))
    x, y = THREE.sample(50, rng=9)
    given = {"module": module, "optimizer": torch.optim.SGD(module.parameters(), 0.1)}
    result = run(THREE, given, loss="cross-entropy", tests={"held": hf.Dataset(x, y)}, at=[30])
    expected = functional.cross_entropy(module(torch.tensor(x)), torch.tensor(y).long())
    assert result.loss["held"][0, 0] == pytest.approx(expected.item())


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = np.random.default_rng(0)
        self.legacy = np.random.RandomState(0)
        self.python = random.Random(0)
        self.torch = torch.Generator().manual_seed(0)

    def forward(self, x):
        sources = np.random, random, self.own, self.legacy, self.python
        return x + sum(source.random() for source in sources) + torch.rand(1, generator=self.torch)


class Remembering(nn.Module):
    """In each way that a state_dict misses, or cannot load."""

    def __init__(self):
        super().__init__()
        self.register_buffer("in_place", torch.zeros(8), persistent=False)
        self.register_buffer("rebound", torch.zeros(8), persistent=False)
        self.register_buffer("growing", torch.zeros(0))
        self.register_buffer("expanded", torch.ones(1).expand(8))
        self.calls = 0
        self.array = np.zeros(1)
        self.pair = None
        self.sizes = []

    def get_extra_state(self):
        return self.sizes

    def set_extra_state(self, state):
        self.sizes = state

    def forward(self, x):
        mean = x.detach().mean(0)
        self.in_place += mean
        self.rebound = self.rebound + mean
        self.growing = torch.cat([self.growing, mean[:1]])
        self.sizes.append(len(x))
        self.calls += len(self.sizes) % 2
        self.array += 1
        self.pair = self.pair or (mean, 2)
        self.late = getattr(self, "late", 0) + mean
        past = self.in_place + self.rebound + self.growing.sum() + self.pair[0] + self.late
        return x * self.expanded + (past + self.calls + self.array.item()) / 100


def quantised(module):
    quantization = pytest.importorskip("torch.ao.quantization")
    module = quantization.QuantWrapper(module)
    module.qconfig = quantization.get_default_qat_qconfig("x86")
    return quantization.prepare_qat(module)


UNUSUAL = {
    "random": lambda: nn.Sequential(nn.Linear(6, 8), Noisy(), nn.Linear(8, 1)),
    "stateful": lambda: nn.Sequential(nn.Linear(6, 8), Remembering(), nn.Linear(8, 1)),
    "sharing": lambda: nn.utils.spectral_norm(nn.Linear(6, 1)),  # only until its first step
    "attention": lambda: nn.Sequential(nn.TransformerEncoderLayer(6, 2, 8), nn.Linear(6, 1)),
    "scripted": lambda: torch.jit.script(nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 1))),
    "quantised": lambda: quantised(nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 1))),
}


@pytest.mark.parametrize("kind", UNUSUAL)
@pytest.mark.filterwarnings("ignore:.*(deprecated|reduce_range)")
def test_neither_measuring_nor_resuming_changes_a_bit(task, tmp_path, kind):
    def fresh(seed=0):
        torch.manual_seed(0)
        module = UNUSUAL[kind]()
        np.random.seed(seed)  # noqa: NPY002
        random.seed(seed)
        sgd = torch.optim.SGD(module.parameters(), 0.01)
        return {"module": module, "optimizer": sgd, "scheduler": lr_scheduler.StepLR(sgd, 9)}

    plain = fresh()
    plain_loop(*plain.values(), *task.sample(240, rng=3), lambda f, y: ((f[:, 0] - y) ** 2).mean())
    measured = fresh()
    run(task, measured)
    assert_same_weights(measured["module"], plain["module"])
    run(task, fresh(), steps=12, checkpoint=tmp_path / "run.npz")
    resumed = fresh(seed=1)
    for steps in (17, 30):  # new objects, and then the same ones
        run(task, resumed, steps=steps, checkpoint=tmp_path / "run.npz")
    assert_same_weights(resumed["module"], plain["module"])


def test_an_optimiser_that_needs_a_closure():
    module = nn.Linear(6, 1)
    optimizer = torch.optim.LBFGS(module.parameters())
    teacher = hf.Teacher(6, [[0, 1]], rng=0)
    result = run(
        teacher, {"module": module, "optimizer": optimizer}, steps=2, batch_size=32, at=[2]
    )
    assert result.loss["test"][0, 0] < 1e-6


def test_frozen_layers_stay_frozen_and_an_idle_module_trains(task):
    frozen = parts()
    frozen["module"][1].eval()
    run(task, frozen)
    assert frozen["module"][1].num_batches_tracked == 0
    idle = parts()
    idle["module"].eval()
    run(task, idle)
    assert idle["module"][1].num_batches_tracked == 30
    assert not idle["module"].training


def test_a_callers_autocast_sees_each_new_weight():
    with torch.autocast("cpu"):
        result = run(THREE, parts(3), loss="cross-entropy", at=[0, 30])
    expected = run(THREE, parts(3), loss="cross-entropy", at=[0, 30])
    np.testing.assert_allclose(result.loss["test"], expected.loss["test"], atol=0.02)


def test_divergence_warns_and_gives_nan(task):
    module = nn.Linear(6, 1)
    given = {"module": module, "optimizer": torch.optim.SGD(module.parameters(), 1e12)}
    with pytest.warns(hf.DivergenceWarning, match="diverged at step 2"):
        result = run(task, given)
    assert np.isnan(result.loss["test"]).tolist() == [[False, True, True]]


@pytest.mark.parametrize(
    ("scheduler", "dtype"),
    [("cycle", torch.float32), ("milestones", torch.bfloat16), ("warm-up", torch.float64)],
)
def test_a_run_goes_on_from_its_checkpoint(task, tmp_path, scheduler, dtype):
    path = tmp_path / "run.npz"
    whole = parts(1, dtype, scheduler)
    expected = run(task, whole)
    run(task, parts(1, dtype, scheduler), steps=12, checkpoint=path)
    resumed = parts(1, dtype, scheduler)
    run(task, resumed, steps=17, checkpoint=path)
    result = run(task, resumed, checkpoint=path)  # the same objects, as they stopped
    assert_same_weights(resumed["module"], whole["module"])
    np.testing.assert_array_equal(result.loss["test"], expected.loss["test"])
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            np.load(archive.open(name), allow_pickle=False)


KILLED = """
import os, signal, sys, hermfast as hf
from tests.deep.test_training import THREE, parts, run
def die(module, step, row):
    if step == 12:
        os.kill(os.getpid(), signal.SIGKILL)
file = hf.Checkpoint(sys.argv[1], every=0)
run(THREE, parts(3), loss="cross-entropy", callback=die, checkpoint=file)
"""


def test_a_killed_run_ends_with_the_same_weights(tmp_path, pytestconfig):
    path = tmp_path / "run.npz"
    killed = subprocess.run([sys.executable, "-c", KILLED, path], cwd=pytestconfig.rootpath)
    assert killed.returncode == -signal.SIGKILL
    whole = parts(3)
    expected = run(THREE, whole, loss="cross-entropy")
    resumed = parts(3)
    torch.manual_seed(99)
    seen = []
    options = {"callback": lambda module, step, row: seen.append(step), "checkpoint": path}
    result = run(THREE, resumed, loss="cross-entropy", **options)
    assert seen == [12]
    assert_same_weights(resumed["module"], whole["module"])
    np.testing.assert_array_equal(result.loss["test"], expected.loss["test"])


def test_a_checkpoint_refuses_another_run(task, tmp_path):
    def given(**changes):
        return parts(scheduler="milestones", **changes)

    options = {"steps": 12, "checkpoint": tmp_path / "run.npz"}
    run(task, given(), **options)
    other_layer = given()
    other_layer["module"][3].p = 0.5
    other_weights = given()
    other_weights["module"][0].weight.data += 0.1
    other_schedule = given()
    other_schedule["scheduler"].gamma = 0.5
    for other, reason in (
        (given(lr=0.02), "lr was 0.01, and is now 0.02"),
        (other_layer, "Dropout"),
        (other_weights, "other initial weights"),
        (other_schedule, "scheduler.gamma"),
    ):
        with pytest.raises(ValueError, match=f"another run.*{reason}"):
            run(task, other, **options)
    with pytest.raises(ValueError, match="loss was 'squared'"):
        run(task, given(), loss="hinge", **options)


@pytest.mark.parametrize(
    ("outputs", "changes", "message"),
    [
        (1, {"loss": "cross-entropy"}, "does not fit a module with one output"),
        (3, {"loss": "hinge"}, "with 3 outputs"),
        (2, {"loss": "cross-entropy"}, "has the label -1"),
        (1, {"loss": nn.BCEWithLogitsLoss(reduction="none")}, "labels from 0 to 1, but got -1"),
        (1, {"loss": "mse"}, "unknown loss"),
        (1, {"loss": nn.MSELoss()}, 'reduction="none"'),
        (1, {"optimizer": hf.Key(0)}, "one of PyTorch's"),
        (1, {"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters())}, "not the module's"),
        (1, {"scheduler": lambda step: 1}, "this very optimizer"),
        (1, {"input_shape": (2, 2)}, "disagree on the dimension"),
        (1, {"input_shape": (2, 3)}, r"fails on x of shape \(3, 2, 3\)"),
        (1, {"tests": {"other": hf.Teacher(2, [[0, 1]], rng=0)}}, "disagree on the dimension"),
        (1, {"module": [nn.Linear(6, 1)]}, "must be a torch.nn.Module"),
        (1, {"lr": 0.1}, "lr"),
        (1, {"tests": [1]}, "must be a mapping"),
        (1, {"batch_size": 2**50}, "GiB"),
    ],
)
def test_bad_input_changes_nothing(task, outputs, changes, message):
    given = parts(outputs)
    before = copy.deepcopy(given["module"])
    with pytest.raises((ValueError, TypeError), match=message):
        run(task, {}, **given | changes)
    assert_same_weights(given["module"], before)


def test_a_sweep_gives_each_replica_its_own_module(task, tmp_path):
    def fit(rng, lr):
        with seeded(rng):
            module = nn.Linear(6, 1)
        given = {"module": module, "optimizer": torch.optim.SGD(module.parameters(), lr)}
        return run(task, given, tests={"fixed": hf.Dataset(*task.sample(20, rng=0))}, rng=rng)

    hf.sweep(fit, {"lr": [0.0, 0.02]}, replicas=2, out=tmp_path, workers=1)
    loss = hf.load_sweep(tmp_path).loss.squeeze("test").transpose("lr", "replica", ...).values
    assert loss[0, 0, 0] == loss[1, 0, 0] != loss[0, 1, 0]
    assert (loss[1, :, -1] < loss[0, :, -1]).all()


def test_the_examples_of_the_manual(tmp_path, monkeypatch, t_shirts):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("docs/deep.md", "python")), names)
    result = names["result"]
    assert result.error["real"][0, -1] < 0.45
    assert result.measured["kurtosis"].shape == (1, len(result.steps), 16)
    assert names["clones"].shape == (100, 8)
    hf.save("result.npz", result)
    hf.plot(hf.load("result.npz"))


def test_measurements_of_a_first_layer_name_the_module_as_the_cause():
    task = hf.Teacher(6, [[0, 1]], rng=0)
    module = torch.nn.Linear(6, 1)
    module.W = module.weight
    for measure in (hf.measure.order_parameters(task), hf.measure.snapshot, hf.measure.ipr):
        with pytest.raises(TypeError, match="cannot measure a PyTorch module"):
            measure(module)


@pytest.mark.parametrize(
    ("text", "name", "outputs"),
    [("log(1+exp(-y*f))", "logistic", 1), ("log(sum(exp(f))) - sum(y*f)", "cross-entropy", 3)],
)
def test_a_formula_trains_as_the_loss_of_its_name(text, name, outputs):
    task = THREE if outputs == 3 else hf.Classification(*THREE.models[:2])
    with seeded(0):
        start = nn.Linear(6, outputs)

    def trained(loss):
        module = copy.deepcopy(start)
        sgd = torch.optim.SGD(module.parameters(), lr=0.1)
        options = {"steps": 20, "batch_size": 4, "test_size": 100, "rng": 0}
        result = train(module, task, optimizer=sgd, loss=loss, **options)
        return module.weight.detach(), result.loss["test"], result.error["test"]

    for found, wanted in zip(trained(text), trained(name), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    with pytest.raises(ValueError, match="unknown name 'g'"):
        trained("(g - y) ** 2")
