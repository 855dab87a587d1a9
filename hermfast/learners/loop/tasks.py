"""What learners ask of their task and tests before they begin."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from hermfast._core.backends import Backend
from hermfast._core.checks import integer, number
from hermfast._core.limits import MAX_STEPS
from hermfast.formulas.losses import shape_text
from hermfast.key import Key, Role, with_role
from hermfast.models.base import Task, label_dim_of, label_shape
from hermfast.models.queries import class_labels, fixed_rows_in, fresh_form
from hermfast.models.sampling import fill_in_place
from hermfast.models.tasks.dataset import Dataset, FixedRows, same_rows
from hermfast.models.tasks.denoising import Denoising
from hermfast.models.tasks.fixed_set import FixedSet, has_fixed_set
from hermfast.models.tasks.repeated import repeats_in, unrepeated
from hermfast_kernels.types import Array

_PROBED_LABELS = 64


def checked_steps(steps: Any, epochs: Any, batch_size: int, sizes: Iterable[int | None]) -> int:
    """``steps``, or the fewest that show ``epochs`` times the ``epoch_rows`` of every replica."""
    if (steps is None) == (epochs is None):
        raise TypeError(f"give steps or epochs, got {'neither' if steps is None else 'both'}")
    if epochs is None:
        return integer("steps", steps, 0, MAX_STEPS)
    rows, *others = dict.fromkeys(sizes)
    if rows is None or None in others:
        raise ValueError(
            "epochs needs a FixedSet, a Dataset or the Denoising of one, and not fresh or "
            "Repeated rows; give steps, or train on FixedSet(task, n)"
        )
    if others:
        raise ValueError(
            f"epochs needs one n for all replicas, got {rows:,} and {others[0]:,}; "
            "give steps, or train each n by itself"
        )
    passes = Fraction(str(number("epochs", epochs, 0)))  # as written, so 0.1 × 30 is 3
    return integer("the steps of these epochs", math.ceil(passes * rows / batch_size), 0, MAX_STEPS)


def epoch_rows(task: Task) -> int | None:
    """None unless it shows fixed rows, once in each epoch."""
    rows = fixed_rows_in(task)
    return None if rows is None or repeats_in(task) else len(rows)


def named_tests(tests: Any, trained: Task | list[Task]) -> Mapping[str, Any]:
    """By default the task: as "train" if its rows are fixed, and on fresh rows as "test"."""
    if tests is None:
        tasks = trained if isinstance(trained, list) else [trained]
        fresh = {id(task): fresh_form(task) for task in tasks}  # shared, as the tasks are
        unseen = [fresh[id(task)] for task in tasks]
        if None not in unseen and any(map(has_fixed_set, tasks)):
            return {"train": trained, "test": unseen if trained is tasks else unseen[0]}
        return {"train" if epoch_rows(tasks[0]) or has_fixed_set(tasks[0]) else "test": trained}
    if not isinstance(tests, Mapping) or not all(isinstance(name, str) for name in tests):
        raise TypeError(f"tests must be a mapping from names to tasks, got {tests!r}")
    return tests


def check_tests(task: Task, tests: Mapping[str, Task]) -> None:
    for name, test in tests.items():
        if label_dim_of(test) != label_dim_of(task):
            raise ValueError(
                f"tests[{name!r}] has labels of shape {shape_text(label_dim_of(test))}, and task "
                f"has {shape_text(label_dim_of(task))}"
            )
        is_subset = has_fixed_set(task) and _share_a_dataset(task, test, with_labels=False)
        if is_subset and not is_training_set(test, task):
            raise ValueError(
                f"tests[{name!r}] has the rows of the Dataset from which the training rows are "
                "drawn, so some would be among them; test on another Dataset"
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
    trained = fixed_rows_in(task)
    tested = fixed_rows_in(test)
    is_denoised = unrepeated(task) is not trained
    if trained is None or tested is None or is_denoised != (unrepeated(test) is not tested):
        return False
    if tested is trained:
        return True
    is_shared = _share_a_dataset(task, test, with_labels=not is_denoised)
    if not has_fixed_set(task):
        return is_shared
    # Sets of one size take the same random numbers, so an equivalent too is nearly the same rows.
    are_drawn = _dataset_behind(task) is None and _dataset_behind(test) is None
    return has_fixed_set(test) and len(tested) == len(trained) and (is_shared or are_drawn)


def _share_a_dataset(task: Task, test: Task, *, with_labels: bool) -> bool:
    first, second = _dataset_behind(task), _dataset_behind(test)
    if first is None or second is None:
        return False
    return first is second or same_rows(first, second, with_labels=with_labels)


def _dataset_behind(task: Task) -> Dataset | None:
    rows = fixed_rows_in(task)
    return _dataset_behind(rows.task) if isinstance(rows, FixedSet) else rows


def from_epoch_start(task: Task, row: int) -> Task:
    """The task with an epoch that begins at this row of the stream."""
    if isinstance(task, Denoising):
        return task._with(inputs=from_epoch_start(task.inputs, row))
    assert isinstance(task, FixedRows)
    return task._with(_skipped=-row % len(task))
