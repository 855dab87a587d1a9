"""An edited module, or a changed tensor that a function holds, is not taken for the old one."""

import pytest

import hermfast as hf
from hermfast.io.code_digest import code_digest

torch = pytest.importorskip("torch")
pytorch = pytest.importorskip("hermfast.pytorch")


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
