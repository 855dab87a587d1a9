"""An edited module, or a changed tensor that a function holds, is not taken for the old one."""

import pytest

import hermfast as hf
from hermfast.io.code_digest import code_digest

torch = pytest.importorskip("torch")
pytorch = pytest.importorskip("hermfast.pytorch")
lr_scheduler = torch.optim.lr_scheduler


def train(steps, checkpoint, gain=1, factor=1, far=99):
    class Scaled(torch.nn.Linear):
        def forward(self, x):
            return gain * super().forward(x)

    torch.manual_seed(0)
    module = Scaled(2, 1)
    sgd = torch.optim.SGD(module.parameters(), lr=0.01)
    return pytorch.train(
        module,
        hf.Teacher(2, [[0, 1]], rng=0),
        optimizer=sgd,
        scheduler=torch.optim.lr_scheduler.LambdaLR(sgd, lambda t: factor**t),
        loss=lambda f, y: ((f.flatten() - y.flatten()) ** 2).clamp(max=far),
        steps=steps,
        at=[steps],
        batch_size=2,
        rng=0,
        checkpoint=checkpoint,
    )


@pytest.mark.parametrize("edit", [{"gain": 2}, {"factor": 0.5}, {"far": 100}], ids=str)
def test_a_checkpoint_refuses_an_edited_forward_scheduler_or_loss(edit, tmp_path):
    train(2, tmp_path / "run.npz")
    assert train(4, tmp_path / "run.npz").steps.tolist() == [2, 4]
    ((name, value),) = edit.items()
    with pytest.raises(ValueError, match=f"{name} in .* and is now {value}"):
        train(6, tmp_path / "run.npz", **edit)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_held_module_counts_by_its_weights(dtype):
    def holding(seed):
        torch.manual_seed(seed)
        module = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).to(dtype)
        return lambda x: module(x)

    first, same, other = (code_digest(function) for function in list(map(holding, [0, 0, 1])))
    assert first == same != other


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_traced_function_is_not_taken_for_another():
    double, triple = (torch.jit.trace(lambda x: k * x, torch.ones(1)) for k in (2, 3))  # noqa: B023
    assert code_digest(double)["digest"] != code_digest(triple)["digest"]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(2, 2)
        self.norm = torch.nn.BatchNorm1d(2)
        self.register_buffer("F", torch.eye(2))
        self.act = torch.tanh
        self.power = lambda x: x**2
        self.mode = "sum"
        self.gains = [1.0]
        self._shift = 1.0
        self.sizes = []
        self.handle = self.norm.register_forward_hook(lambda *io: None)

    def forward(self, x):
        self.sizes.append(len(x))
        x = self.power(self.act(self.norm(self.first(x @ self.F))))
        return self.gains[0] * getattr(x, self.mode)(1) + self._shift


def built(pace=1, decay=1, scale=1):
    class Descent(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                for weight in group["params"]:
                    weight -= pace * group["lr"] * weight.grad

    class Decay(lr_scheduler.LRScheduler):
        def get_lr(self):
            return [group["lr"] / decay**self.last_epoch for group in self.optimizer.param_groups]

    torch.manual_seed(0)
    module = Net()
    descent = Descent(module.parameters(), {"lr": 0.01})
    cycle = lr_scheduler.CyclicLR(
        descent, 0.01, 0.1, scale_fn=lambda _: scale, cycle_momentum=False
    )
    scheduler = lr_scheduler.ChainedScheduler([cycle, Decay(descent)])
    return {"module": module, "optimizer": descent, "scheduler": scheduler}


def go_on(parts, steps, checkpoint):
    options = {"steps": steps, "at": [steps], "batch_size": 4, "test_size": 8, "rng": 0}
    pytorch.train(task=hf.Teacher(2, [[0, 1]], rng=0), checkpoint=checkpoint, **parts, **options)
    return parts["module"].first.weight


EDITS = {
    "act has changed": lambda net: setattr(net, "act", torch.relu),
    "power has changed": lambda net: setattr(net, "power", lambda x: x**3),
    "other module.F": lambda net: net.F.mul_(3),
    "mode has changed": lambda net: setattr(net, "mode", "mean"),
    "gains has changed": lambda net: net.gains.insert(0, 3.0),
    "_shift was 1.0, and is now 2": lambda net: setattr(net, "_shift", 2),
    "first.forward_hooks": lambda net: net.first.register_forward_hook(lambda *io: 3 * io[2]),
    "first.weight.requires_grad": lambda net: net.first.requires_grad_(False),
    "norm.training": lambda net: net.norm.eval(),
}


@pytest.mark.parametrize("reason", EDITS)
def test_a_checkpoint_refuses_an_edited_layer(reason, tmp_path):
    left = built()
    go_on(left, 2, tmp_path / "run.npz")
    for parts in (built(), left):
        EDITS[reason](parts["module"])
        with pytest.raises(ValueError, match=f"{reason}.*allow_changed_code=True"):
            go_on(parts, 4, tmp_path / "run.npz")


@pytest.mark.parametrize("name", ["pace", "decay", "scale"])
def test_a_checkpoint_refuses_an_edited_optimiser_or_scheduler(name, tmp_path):
    go_on(built(), 2, tmp_path / "run.npz")
    edited = built(**{name: 2})
    with pytest.raises(ValueError, match=f"{name} in .* and is now 2"):
        go_on(edited, 4, tmp_path / "run.npz")


def test_a_module_goes_on_as_it_began_or_was_left_or_with_an_allowed_edit(tmp_path):
    def named(name):
        parts = built()
        parts["module"].name = name
        return parts

    path = tmp_path / "run.npz"
    left = named("old")
    go_on(left, 1, path)
    left["module"].norm(torch.ones(2, 2))  # a use between the calls moves the batch statistics
    left["module"].eval()
    go_on(left, 2, path)
    go_on(named("old"), 3, path)
    go_on(named("new"), 4, hf.Checkpoint(path, allow_changed_code=True))
    assert torch.equal(go_on(named("new"), 5, path), go_on(built(), 5, None))
