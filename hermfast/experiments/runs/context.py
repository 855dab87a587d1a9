"""How an experiment is run, as opposed to what it is."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hermfast.learners.loop.checkpoint import EVERY, Checkpoint, CheckpointWriter, FolderCheckpoint

T = TypeVar("T")

CHECKPOINT_NAMES = "[0-9a-f]" * 16 + ".npz"  # as a glob


def checkpoint_name(*name: object) -> str:
    """The file for the calculation that has this name within an experiment."""
    return f"{hashlib.sha256(repr(name).encode()).hexdigest()[:16]}.npz"


@dataclass(frozen=True)
class Context:
    """Nothing here changes a result."""

    progress: bool | None = None
    threads: int | None = None
    checkpoints: Path | None = None  # a folder, which must be for these settings
    every: float = EVERY
    least_seconds: float = 0  # a finished calculation that took less is not saved

    def checkpoint(self, *name: object) -> Checkpoint | None:
        """For the calculation that has this name within the experiment."""
        if self.checkpoints is None:
            return None
        return FolderCheckpoint(
            self.checkpoints / checkpoint_name(*name), self.every, self.least_seconds
        )

    def options(self, *name: object) -> dict[str, Any]:
        """Keywords for a call to a learner."""
        return {
            "progress": self.progress,
            "threads": self.threads,
            "checkpoint": self.checkpoint(*name),
        }

    def checkpointed(self, name: Sequence[object], work: Callable[[], T]) -> T:
        """``work()``, saved once it is done. It may return arrays, lists and dicts."""
        if (checkpoint := self.checkpoint(*name)) is None:
            return work()
        writer = CheckpointWriter(checkpoint, {"stage": repr(name)}, {})
        with writer.saving_on_exit():
            if (state := writer.state) is None:
                writer.update(state := {"found": work()})
        return state["found"]
