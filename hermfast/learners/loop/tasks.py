"""What learners ask of their task and tests before they begin."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hermfast._core.backends import Backend
from hermfast.formulas.losses import shape_text
from hermfast.key import Key, Role, with_role
from hermfast.models.base import Task, class_labels, fill_in_place, label_dim_of, label_shape
from hermfast.models.tasks.dataset import Dataset, same_rows
from hermfast.models.tasks.denoising import Denoising
from hermfast.models.tasks.repeated import unrepeated
from hermfast_kernels.types import Array

_PROBED_LABELS = 64


def named_tests(tests: Any, trained: Task | list[Task]) -> Mapping[str, Any]:
    """The default test is the training task, named "test", or "train" if its rows are fixed."""
    if tests is None:
        first = trained[0] if isinstance(trained, list) else trained
        rows = first.inputs if isinstance(first, Denoising) else first
        return {"train" if isinstance(rows, Dataset) else "test": trained}
    if not isinstance(tests, Mapping) or not all(isinstance(name, str) for name in tests):
        raise TypeError(f"tests must be a mapping from names to tasks, got {tests!r}")
    return tests


def check_label_shapes(task: Task, tests: Mapping[str, Task]) -> None:
    for name, test in tests.items():
        if label_dim_of(test) != label_dim_of(task):
            raise ValueError(
                f"tests[{name!r}] has labels of shape {shape_text(label_dim_of(test))}, and task "
                f"has {shape_text(label_dim_of(task))}"
            )


def some_labels(task: Task, key: Key, dtype: np.dtype, backend: Backend) -> Array:
    """All of a task's labels if they are known, and otherwise those of its first few rows."""
    rows = unrepeated(task)
    if isinstance(rows, Dataset):
        return rows.y
    if (known := class_labels(task)) is not None:
        return known
    x = backend.empty((_PROBED_LABELS, task.dim), dtype)
    y = backend.empty(label_shape(task, _PROBED_LABELS), dtype)
    fill_in_place(task, x, y, with_role(key, Role.DATA), 0)
    return y


def is_training_set(test: Task, task: Task) -> bool:
    """Whether a test has the same rows as the training set, with any noise if both denoise them."""
    trained = unrepeated(task)
    tested = unrepeated(test)
    are_denoised = False
    if isinstance(trained, Denoising) and isinstance(tested, Denoising):
        trained, tested, are_denoised = trained.inputs, tested.inputs, True
    if not isinstance(trained, Dataset) or not isinstance(tested, Dataset):
        return False
    return tested is trained or same_rows(tested, trained, with_labels=not are_denoised)
