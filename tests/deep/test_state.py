"""Whatever a layer keeps or its code reaches is restored, or the run is refused by name."""

import collections
import io
import itertools
import sys
import types

import numpy as np
import pytest

import hermfast as hf

torch = pytest.importorskip("torch")
pytorch = pytest.importorskip("hermfast.pytorch")

TASK = hf.Teacher(3, [[0, 1]], rng=0)
HELPER = """
import numpy as np
RNG = np.random.default_rng(1)
"""
SCRIPT = """
import collections, dataclasses, functools, types
import numpy as np, torch
{top}

class Layer(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 1)
        {init}

    def forward(self, x):
        m = x.detach().mean()
        {forward}
        return super().forward(x + shift)
"""
# The top of a script, the constructor, and lines that compute a shift from the batch's mean m.
STATEFUL = {
    "dict": ("", "self.s = {'m': 0}", "shift = self.s['m'] = 0.9 * self.s['m'] + m"),
    "deque": (
        "",
        "self.past = None",
        "self.past = self.past or collections.deque(maxlen=3); self.past.append(m); "
        "shift = sum(self.past)",
    ),
    "shared list": ("", "self.a = self.b = []", "self.a.append(m); shift = sum(self.b)"),
    "nested": (
        "",
        "self.s = collections.defaultdict(list)",
        "self.s[1, 'a'].append((m, {2})); shift = self.s[1, 'a'][0][0]",
    ),
    "float32": ("", "self.s = np.float32(1)", "self.s = self.s / 1.1; shift = float(self.s)"),
    "view": (
        "",
        "self.all = torch.zeros(4); self.part = [self.all[1:]]",
        "self.all += m; shift = self.part[0]",
    ),
    "object": (
        "@dataclasses.dataclass(slots=True)\nclass Meter:\n    total: float = 0",
        "self.meter = Meter()",
        "self.meter.total += m; shift = self.meter.total",
    ),
    "class attribute": ("", "Layer.total = 0", "Layer.total += m; shift = Layer.total"),
    "numpy global": ("RNG = np.random.default_rng(0)", "", "shift = RNG.normal()"),
    "torch global": ("G = torch.Generator()", "", "shift = torch.randn(3, generator=G)"),
    "counter": ("T = 0", "", "global T; T += 1; shift = T / 9"),
    "decorated helper": (
        "S = types.SimpleNamespace(rng=np.random.default_rng(0))\n"
        "@torch.no_grad()\ndef noise(): return S.rng.normal()",
        "",
        "shift = noise()",
    ),
    "bound method": (
        "draw = functools.partial(np.random.default_rng(0).normal, 1)",
        "",
        "shift = draw()",
    ),
    "closure": (
        "def summing(total=0):\n    def add(m):\n        nonlocal total\n        total += m\n"
        "        return total\n    return add",
        "self.add = summing()",
        "shift = self.add(m)",
    ),
    "other file": ("import layer_helper", "", "shift = layer_helper.RNG.normal()"),
    "late import": ("", "", "from layer_helper import RNG; shift = RNG.normal()"),
    "global module": ("norm = torch.nn.BatchNorm1d(3)", "", "norm(x); shift = norm.running_mean"),
    "hook": (
        "SEEN = {'f': 0}\ndef keep(layer, x, f): SEEN['f'] = f.detach().mean()",
        "self.register_forward_hook(keep)",
        "shift = SEEN['f']",
    ),
    "logging hook": (
        "SEEN = {}\ndef keep(layer, x, f): SEEN['f'] = f",
        "self.register_forward_hook(keep)",
        "SEEN['x'] = x; shift = 0",
    ),
    "extra state": (
        "import io",
        "self.text = io.StringIO()",
        "self.text.write('a'); shift = len(self.text.getvalue()) / 9\n"
        "        return super().forward(x + shift)\n"
        "    def get_extra_state(self): return self.text.getvalue()\n"
        "    def set_extra_state(self, text): self.text = io.StringIO(); self.text.write(text)\n"
        "    def unused(self):",
    ),
}


@pytest.fixture
def start(monkeypatch):
    """Runs a script from its top, as a new process would, and gives its module and optimiser."""

    def run(top, init, forward):
        script = SCRIPT.format(top=top, init=init, forward=forward)
        for name, source in ("layer_helper", HELPER), ("layer_script", script):
            monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
            exec(source, vars(sys.modules[name]))
        torch.manual_seed(0)
        return with_sgd(sys.modules["layer_script"].Layer())

    return run


def with_sgd(module):
    return {"module": module, "optimizer": torch.optim.SGD(module.parameters(), 0.01)}


def train(parts, steps, **options):
    defaults = {"steps": steps, "batch_size": 4, "test_size": 8, "at": [0, 2, steps], "rng": 0}
    pytorch.train(task=TASK, **parts, **defaults | options)
    return torch.nn.utils.parameters_to_vector(parts["module"].parameters())


def plain_loop(module, optimizer, steps=9, loss=lambda f, y: (f - y) ** 2):
    x, y = map(torch.tensor, TASK.sample(4 * steps, rng=0))
    for inputs, labels in zip(x.split(4), y.split(4), strict=True):
        optimizer.zero_grad()
        loss(module(inputs)[:, 0], labels).mean().backward()
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(module.parameters())


@pytest.mark.parametrize("kind", STATEFUL)
def test_state_is_that_of_a_plain_loop(start, tmp_path, kind):
    expected = plain_loop(**start(*STATEFUL[kind]))
    assert torch.equal(train(start(*STATEFUL[kind]), 9), expected)
    path = tmp_path / "run.npz"
    train(start(*STATEFUL[kind]), 3, checkpoint=path)
    resumed = start(*STATEFUL[kind])
    for steps in (5, 7):  # new objects, and then the same ones
        train(resumed, steps, checkpoint=path)
    assert torch.equal(train(start(*STATEFUL[kind]), 9, checkpoint=path), expected)


def test_the_state_of_a_loss_and_of_an_optimiser(tmp_path):
    def built():
        generator = np.random.default_rng(0)

        class Slowing(torch.optim.SGD):
            def step(self):
                self._count = getattr(self, "_count", 0) + 1
                self.param_groups[0]["lr"] = 0.1 / self._count
                super().step()

        torch.manual_seed(0)
        module = torch.nn.Linear(3, 1)
        optimizer = Slowing(module.parameters())
        return {
            "module": module,
            "optimizer": optimizer,
            "loss": lambda f, y: (f - y - generator.normal()) ** 2,
        }

    train(built(), 3, checkpoint=tmp_path / "run.npz")
    assert torch.equal(train(built(), 9, checkpoint=tmp_path / "run.npz"), plain_loop(**built()))


def test_a_log_may_hold_anything_and_is_left_alone(start, tmp_path):
    script = "LOG = []", "self.log = []", "self.log.append(iter(x)); LOG.append(len(x)); shift = 0"
    expected = plain_loop(**start(*script))
    train(start(*script), 3, checkpoint=tmp_path / "run.npz")
    assert torch.equal(train(start(*script), 9, checkpoint=tmp_path / "run.npz"), expected)
    assert sys.modules["layer_script"].LOG == [4] * 6 + [8]  # six steps, and the test


def test_a_callback_may_write_to_the_dict_that_a_layer_logs_to(start):
    parts = start("H = {'m': [], 'n': []}", "", "H['m'].append(m); H['x'] = x; shift = 0")
    history = sys.modules["layer_script"].H
    train(parts, 9, callback=lambda module, step, row: history["n"].append(step))
    assert history["n"] == [0, 2, 9]


def test_a_hook_that_removes_itself_runs_on_the_first_batch(start):
    script = (
        "def scale(layer, x):\n    layer.weight.data /= x[0].std()\n    layer.handle.remove()",
        "self.handle = self.register_forward_pre_hook(scale)",
        "shift = 0",
    )
    assert torch.equal(train(start(*script), 9), plain_loop(**start(*script)))


def test_an_allowed_edit_to_a_global_constant_stands(start, tmp_path):
    train(start("GAIN = 1", "", "shift = GAIN"), 3, checkpoint=tmp_path / "run.npz")
    allowing = hf.Checkpoint(tmp_path / "run.npz", allow_changed_code=True)
    train(start("GAIN = 2", "", "shift = GAIN"), 5, checkpoint=allowing)
    assert sys.modules["layer_script"].GAIN == 2


def test_an_interrupt_goes_back_to_the_saved_state(start, tmp_path):
    script = (
        "",
        "self.s = []",
        "self.late = getattr(self, 'late', 0) + m; self.s.append(m); "
        "shift = self.late + sum(self.s); len(self.s) == 2 and self.training and np.stop()",
    )

    def interrupt():
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "stop", interrupt, raising=False)
        parts = start(*script)
        with pytest.raises(KeyboardInterrupt):
            train(parts, 9, checkpoint=tmp_path / "run.npz")
        patch.setattr(np, "stop", int)
        assert torch.equal(
            train(parts, 9, checkpoint=tmp_path / "run.npz"), plain_loop(**start(*script))
        )


class Foreign(torch.nn.Linear):
    """Calls ``use`` on an object that cannot be copied."""

    def __init__(self, held, use):
        super().__init__(3, 1)
        self.held = held
        self.use = use

    def forward(self, x):
        self.use(self)
        return super().forward(x)


@pytest.mark.parametrize(
    ("held", "message"),
    [
        (collections.UserList(), r"measuring changes module.held \(a UserList\)"),
        (itertools.repeat(1), r"position of module.held \(a repeat\)"),
    ],
)
def test_what_cannot_be_undone_is_refused_before_training(held, message):
    module = Foreign(held, lambda layer: layer.held.insert(0, 1))
    before = module.weight.clone()
    with pytest.raises(ValueError, match=f"{message}.*get_extra_state"):
        train(with_sgd(module), 9)
    assert torch.equal(module.weight, before)


@pytest.mark.parametrize(
    "use",
    [
        lambda layer: layer.training and layer.held.write("a"),
        lambda layer: setattr(layer, "held", io.StringIO("a")),
        lambda layer: vars(layer).pop("held", None),
    ],
    ids=["changed", "replaced", "deleted"],
)
def test_what_cannot_be_saved_is_refused_only_with_a_checkpoint(tmp_path, use):
    train(with_sgd(Foreign(io.StringIO(), use)), 3)
    with pytest.raises(ValueError, match=r"training changes module.*get_extra_state"):
        train(with_sgd(Foreign(io.StringIO(), use)), 3, checkpoint=tmp_path / "run.npz")
