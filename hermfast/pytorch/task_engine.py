"""A module on the rows of a task, which are sampled on the host a tile at a time."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hermfast._core.backends import CPU
from hermfast._core.limits import check_memory
from hermfast._core.tiles import tile_rows
from hermfast.io.code_changes import users_code_in
from hermfast.key import Key, Role, with_role
from hermfast.learners.loop.cpu_feed import tiles
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.fingerprints import described_tasks
from hermfast.learners.loop.scores import ScoredRows, Scores, plan_tests, score, summarised
from hermfast.learners.loop.tasks import some_labels
from hermfast.models.base import Task, label_dim_of, label_shape
from hermfast.models.narrowing import check_narrowing
from hermfast.models.tasks.fixed_set import hold_rows
from hermfast.pytorch.engine import TEST_ROWS, ModuleEngine, on_host
from hermfast.pytorch.losses import ModuleLoss
from hermfast.pytorch.snapshot import Snapshot
from hermfast_kernels.types import Array

_PROBE_ROWS = 3


class TaskEngine(ModuleEngine):
    def __init__(
        self,
        module: Any,
        optimizer: Any,
        scheduler: Any,
        loss: Any,
        key: Key,
        batch_size: int,
        task: Task,
        input_shape: tuple[int, ...],
        tests: Mapping[str, Task],
        test_size: int,
    ) -> None:
        super().__init__(module, optimizer, scheduler, loss, key, batch_size)
        self._task = task
        self._given_loss = loss
        self._input_shape = input_shape
        self._dtype = np.dtype(np.float64 if self.dtype == torch.float64 else np.float32)
        label_dim = label_dim_of(task)
        row_bytes = 2 * (task.dim + (label_dim or 0)) * self._dtype.itemsize
        check_memory(f"batch_size {batch_size:,} at dim {task.dim:,}", batch_size * row_bytes)
        readers = [(source, key, self._dtype) for source in (task, *tests.values())]
        self._held_rows = hold_rows(CPU, readers)
        with Snapshot(self.scope, with_logs=True).restoring():  # trial rows must leave no trace
            outputs = self._count_outputs()
            self.loss = ModuleLoss(loss, outputs, label_dim, self.device)
            with self.lend():  # since a user's loss may draw random numbers, or use the module
                labels = self._checked_labels("task", task)
                for name, test in tests.items():
                    self._checked_labels(f"tests[{name!r}]", test)
                self.loss.probe(np.resize(labels, label_shape(task, _PROBE_ROWS)))
        self._plan = plan_tests(list(tests.values()), test_size, task, self.loss.named)
        self.tests = list(tests)
        self.test_work = sum(rows for _, rows in self._plan.pieces)
        kept = 1 if label_dim else outputs or 1
        check_memory(f"test_size {test_size:,}", 32 * self.test_work * kept)

    def _count_outputs(self) -> int | None:
        """From a forward pass on a few rows. None means that f and y are single numbers."""
        _, x, y = next(self._tiles("task", self._task, Role.DATA, 0, _PROBE_ROWS, _PROBE_ROWS))
        with self.lend() as module, torch.no_grad():
            try:
                f = module(self._inputs(x))
            except (RuntimeError, IndexError) as error:
                raise ValueError(
                    f"module fails on x of shape {(len(x), *self._input_shape)}; match its first "
                    f"layer to the task's dim, or give input_shape. {str(error).splitlines()[0]}"
                ) from error
        if not isinstance(f, Tensor):
            raise TypeError(
                f"module must return one tensor, got a {type(f).__name__}; wrap it in a module "
                "that picks the output"
            )
        has_vectors = y.ndim > 1
        if f.shape[:1] != (len(x),) or f.numel() == 0 or (f.ndim > 2 and not has_vectors):
            raise ValueError(
                f"module must return shape (rows,) or (rows, outputs), got {tuple(f.shape)} for "
                f"labels of shape {y.shape}"
            )
        outputs = f.numel() // len(x)
        return outputs if has_vectors or outputs > 1 else None

    def _checked_labels(self, owner: str, task: Task) -> Array:
        check_narrowing(owner, task, self._dtype, "use module.double()")
        labels = some_labels(task, self.key, self._dtype, CPU)
        labels = labels.astype(self._dtype)
        self.loss.check_labels(owner, labels)
        return labels

    def _tiles(
        self, name: str, task: Task, role: Role, first: int, last: int, tile: int
    ) -> Iterator[tuple[slice, Array, Array]]:
        return tiles(name, task, with_role(self.key, role), self._dtype, first, last, tile)

    def _inputs(self, x: Array) -> Tensor:
        """A copy, which the module may change or keep."""
        rows = torch.tensor(x, dtype=self.dtype, device=self.device)
        return rows.view(-1, *self._input_shape)

    def _outputs(self, x: Array) -> Tensor:
        f = self.module(self._inputs(x))
        return f.reshape(len(x)) if self.loss.named.outputs is None else f.reshape(len(x), -1)

    def batch_losses(self, first: int, last: int) -> Iterator[Callable[[], Tensor]]:
        size = self.samples_per_step
        tile = tile_rows(self._task.dim, multiple=size)
        for _, x, y in self._tiles("task", self._task, Role.DATA, first * size, last * size, tile):
            self.loss.named.check_labels("task", y)
            for row in range(0, len(x), size):
                yield partial(self._mean_loss, x[row : row + size], y[row : row + size])

    def _mean_loss(self, x: Array, y: Array) -> Tensor:
        return self.loss.of_rows(self._outputs(x), self.loss.labels(y)).mean()

    def scores(self, on_work: OnWork) -> Scores:
        if self.loss.named.label_dim:
            return score(
                self._plan, [self._reduced(*piece, on_work) for piece in self._plan.pieces]
            )
        outputs = [self._predict(*piece, on_work) for piece in self._plan.pieces]
        losses = [self.loss.values(f, y) for f, y in outputs]
        tests = zip(self._plan.tests, self._plan.classes, strict=True)
        errors = [self.loss.error([outputs[p] for p in test], classes) for test, classes in tests]
        return summarised(self._plan.tests, losses, list(np.array(errors)))

    def _predict(self, task: Task, rows: int, on_work: OnWork) -> tuple[Array, Array]:
        _, outputs, labels = zip(*self._test_tiles(task, rows, on_work), strict=True)
        return np.concatenate(outputs), np.concatenate(labels)

    def _reduced(self, task: Task, rows: int, on_work: OnWork) -> tuple[Array, Array]:
        kept = ScoredRows(self.loss.named, rows, self._dtype)
        for span, f, y in self._test_tiles(task, rows, on_work):
            kept.put(span, f, y, self.loss.values)
        return kept.pair

    def _test_tiles(
        self, task: Task, rows: int, on_work: OnWork
    ) -> Iterator[tuple[slice, Array, Array]]:
        """With f and y."""
        tile = max(TEST_ROWS, self.samples_per_step)
        for span, x, y in self._tiles("test", task, Role.TEST, 0, rows, tile):
            self.loss.named.check_labels("a test", y)
            yield span, on_host(self._outputs(x)), y.copy()
            on_work(len(x))

    def code(self) -> dict[str, Any]:
        sources = {
            "the task": self._task,
            "a test": self._plan.sources,
            "the loss": self._given_loss,
        }
        return super().code() | {name: users_code_in(held) for name, held in sources.items()}

    def objects(self) -> dict[str, Any]:
        objects = super().objects() | described_tasks("task", [self._task])
        for name, test in zip(self.tests, self._plan.sources, strict=True):
            objects |= described_tasks(f"tests.{name}", [test])
        return objects
