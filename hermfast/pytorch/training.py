"""``train``: checks a request to train a module, and hands it to the loop."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from hermfast._core.checks import agreed_size, as_list, integer
from hermfast._core.limits import MAX_STEPS
from hermfast.io.descriptions import Description, defaults_of
from hermfast.key import Key, Rng
from hermfast.learners.loop.checkpoint import CheckpointLike
from hermfast.learners.loop.measuring import measuring_steps
from hermfast.learners.loop.recording import Callback, checked_callbacks
from hermfast.learners.loop.run import run_loop
from hermfast.learners.loop.tasks import (
    check_tests,
    checked_steps,
    epoch_rows,
    is_training_set,
    named_tests,
)
from hermfast.models.base import Task
from hermfast.models.queries import checked_task, class_names, in_batches
from hermfast.models.tasks.classes import check_same_classes
from hermfast.pytorch.engine import on_host, using_threads
from hermfast.pytorch.losses import RowLosses
from hermfast.pytorch.task_engine import TaskEngine
from hermfast.result import Result


def train(
    module: nn.Module,
    task: Task,
    *,
    optimizer: Optimizer,
    steps: int | None = None,
    epochs: float | None = None,
    batch_size: int,
    loss: str | RowLosses = "squared",
    tests: Mapping[str, Task] | None = None,
    at: ArrayLike | None = None,
    rng: Rng = None,
    scheduler: "LRScheduler | None" = None,  # quoted for scripts/docs, which has no PyTorch
    input_shape: Sequence[int] | None = None,
    test_size: int = 10_000,
    callback: Callback | Sequence[Callback] | None = None,
    checkpoint: CheckpointLike = None,
    progress: bool | None = None,
    threads: int | None = None,
) -> Result:
    """Train a PyTorch module in place, on its own device and in its own dtype.

    Step t takes the mean loss on rows t · batch_size onwards of ``task.sample(n, rng=rng)``, and
    calls ``optimizer.step()`` and then ``scheduler.step()``. The Result has one replica.
    ``epochs``, ``tests``, ``test_size``, ``at`` and ``progress`` are as in ``hermfast.train``.

    Args:
        module: maps x, (rows, dim), to (rows,) or (rows, 1); or to (rows, C), for labels that are
            the class numbers 0 to C − 1. For labels that are vectors, a row's outputs may have any
            shape, such as an image's, and are flattened.
        optimizer, scheduler: PyTorch's, built on this module.
        loss: a name or a formula's text, as in ``hermfast.train``; or a function of the tensors
            (f, y) that gives each row's loss, such as ``nn.CrossEntropyLoss(reduction="none")``.
            With one output a function also decides the errors: logits are cut at 0, and otherwise
            a row is wrong if a neighbouring class would have a lower loss. For labels that are
            vectors it may give a loss for each output, and these are summed.
        rng: the data's randomness. Dropout draws from PyTorch's generator; see ``seeded``.
        input_shape: a row's shape as the module takes it, such as (1, 28, 28).
        callback: ``callback(module, step, 0)``, or several, called at each measurement. A mapping
            of numbers, arrays or tensors that it returns goes to ``Result.measured``. Tests and
            callbacks see the module in evaluation mode, and what they change in it, in the
            globals that its code uses, or in the generators of PyTorch, NumPy and Python is
            undone. So ``at`` has no effect on the training.
        checkpoint: a path or a ``Checkpoint``. It saves all of that, the optimiser and the
            scheduler, without pickles.
        threads: PyTorch's number of threads during the call, which can change the rounding.

    If the loss or a weight stops being finite, it warns and stops, and the curves hold NaN.

    >>> import torch, hermfast as hf
    >>> task = hf.Classification(hf.Gaussian(dim=8), hf.Gaussian(mean=[2] * 8))
    >>> module = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
    >>> adam = torch.optim.Adam(module.parameters(), lr=0.03)
    >>> result = train(module, task, optimizer=adam, steps=200, batch_size=32, loss="logistic")
    >>> bool(result.error["test"][0, -1] < 0.05)
    True
    """
    batch_size = integer("batch_size", batch_size, 1)
    task = in_batches(checked_task("task", task), batch_size)
    test_size = integer("test_size", test_size, 1)
    steps = checked_steps(steps, epochs, batch_size, [epoch_rows(task)])
    integer("steps × batch_size", steps * batch_size, 0, MAX_STEPS)
    times = measuring_steps(at, steps)
    tests = named_tests(tests, task)
    _check_tests(tests, task)
    shape = _checked_shape(input_shape, task)
    callbacks = list(map(_giving_arrays, checked_callbacks(callback)))
    key = Key.from_rng(rng)
    with using_threads(threads):
        engine = TaskEngine(
            module, optimizer, scheduler, loss, key, batch_size, task, shape, tests, test_size
        )
        settings: dict[str, Any] = {
            "learner": "pytorch.train",
            "steps": steps,
            "batch_size": batch_size,
            "test_size": test_size,
            "loss": engine.loss.name,
            "input_shape": list(shape),
            "device": engine.device.type,
            "dtype": str(engine.dtype).removeprefix("torch."),
            **{name: type(part).__name__ for name, part in engine.parts.items()},
        }
        result = run_loop(
            engine,
            steps=steps,
            times=times,
            key=key,
            settings=Description(settings, defaults_of(train)),
            callbacks=callbacks,
            progress=progress,
            checkpoint=checkpoint,
        )
    if on_training_rows := [name for name, test in tests.items() if is_training_set(test, task)]:
        result.settings["on_training_rows"] = on_training_rows
    return result


def _giving_arrays(callback: Callback) -> Callback:
    def measure(module: nn.Module, step: int, row: int) -> Any:
        measured = callback(module, step, row)
        if not isinstance(measured, Mapping):
            return measured
        return {
            name: on_host(value) if isinstance(value, Tensor) else value
            for name, value in measured.items()
        }

    return measure


def _check_tests(tests: Mapping[str, Any], task: Task) -> None:
    classes = {"task": class_names(task)}
    for name, test in tests.items():
        owner = f"tests[{name!r}]"
        agreed_size("the dimension", {"task": task.dim, owner: checked_task(owner, test).dim})
        classes[owner] = class_names(test)
    check_same_classes(classes)
    check_tests(task, tests)


def _checked_shape(input_shape: Any, task: Task) -> tuple[int, ...]:
    if input_shape is None:
        return (task.dim,)
    shape = tuple(integer("each of input_shape", size, 1) for size in as_list(input_shape))
    agreed_size("the dimension", {"task": task.dim, f"input_shape {shape}": math.prod(shape)})
    return shape
