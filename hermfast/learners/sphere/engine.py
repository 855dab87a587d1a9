"""What every learner on the sphere shares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hermfast._core.backends import CPU
from hermfast.io.code_changes import users_code_in
from hermfast.io.descriptions import describe, describe_arguments
from hermfast.key import Key, Role, with_role
from hermfast.learners.loop.engine import Engine
from hermfast.learners.loop.fingerprints import digest
from hermfast.learners.sphere.space import Space, unit_rows
from hermfast_kernels.scalar.sphere import DIVERGED, STOPPED
from hermfast_kernels.types import Array


class SphereEngine(Engine):
    """``states`` holds each replica's w, of any length, or its planted coordinates.

    A checkpoint records ``source``, which is a model, a task or an array, and the digest of
    ``contrast``, the user's own functions.
    """

    def __init__(
        self,
        space: Space,
        keys: list[Key],
        states: Array,
        source: Any,
        contrast: Sequence[Any] = (),
    ) -> None:
        super().__init__([key.replica for key in keys])
        self.space = space
        self.states = states
        self.source = source
        self._contrast_functions = list(contrast)
        self.directions = list(space.directions)
        self.keys = [with_role(key, Role.DATA) for key in keys]

    @contextmanager
    def lend(self, row: int) -> Iterator[Array]:
        """A new array: the unit vector, or its overlaps if they are all that is kept."""
        state = self.states[row : row + 1]
        yield (unit_rows(state) if self.space.reduced is None else self.space.overlaps(state))[0]

    def overlaps(self) -> Array:
        return self.space.overlaps(self.states if self.space.reduced else unit_rows(self.states))

    def weights(self) -> Array:
        return super().weights() if self.space.reduced else unit_rows(self.states)

    def state(self) -> Array:
        return self.states.copy()

    def restore(self, state: Array) -> None:
        self.states[:] = state

    def weight_digest(self) -> Array:
        return np.array(list(map(digest, self.states)))

    def objects(self) -> dict[str, Any]:
        objects = {"directions": np.array(list(map(digest, self.space.directions.values())))}
        if self.space.reduced is None:
            source = describe(self.source)
            return objects | {"source": source, **describe_arguments("source", [source])}
        # Its laws fully describe a reduced source, whose directions may be too long to draw.
        laws = (law.for_kernels(CPU, np.dtype(float)) for law in self.space.reduced.laws)
        tables = [np.concatenate([law.table.reshape(-1), [law.kind], law.coef]) for law in laws]
        return objects | {"data": np.concatenate(tables)}

    def code(self) -> dict[str, Any]:
        source = [] if self.space.reduced else users_code_in(self.source)
        return {"the source": source, "the contrast": self._contrast_functions}

    def record(self, rows: Array, status: Array, ended: Array) -> None:
        """Note which of these replicas a kernel stopped or found diverged, and at which step."""
        self.stopped_at[rows] = np.where(status == STOPPED, ended, -1)
        self.diverged_at[rows] = np.where(status == DIVERGED, ended, -1)
