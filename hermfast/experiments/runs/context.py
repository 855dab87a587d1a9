"""How an experiment is run, as opposed to what it is."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hermfast.learners.loop.checkpoint import EVERY, Checkpoint, Keeper, RunIdentity

T = TypeVar("T")

CHECKPOINT_NAMES = "[0-9a-f]" * 16 + ".npz"  # as a glob


def piece_file(*name: object) -> str:
    """The checkpoint of the piece of work that has this name within an experiment."""
    return f"{hashlib.sha256(repr(name).encode()).hexdigest()[:16]}.npz"


class FolderCheckpoint(Checkpoint):
    """One in a run's or a sweep's folder, which checks the user's code and has the results."""

    _in_folder = True


@dataclass(frozen=True)
class Context:
    """Nothing here changes a result."""

    progress: bool | None = None
    threads: int | None = None
    checkpoints: Path | None = None  # a folder, which must be for these settings
    every: float = EVERY
    kind_of_checkpoint: type[FolderCheckpoint] = FolderCheckpoint

    def checkpoint(self, *name: object) -> Checkpoint | None:
        """For the piece of work that has this name within the experiment."""
        if self.checkpoints is None:
            return None
        return self.kind_of_checkpoint(self.checkpoints / piece_file(*name), every=self.every)

    def options(self, *name: object) -> dict[str, Any]:
        """Keywords for a call to a learner."""
        return {
            "progress": self.progress,
            "threads": self.threads,
            "checkpoint": self.checkpoint(*name),
        }

    def stage(self, name: Sequence[object], work: Callable[[], T]) -> T:
        """A short piece, which is kept once it is done. It gives arrays, lists and dicts."""
        if (checkpoint := self.checkpoint(*name)) is None:
            return work()
        keeper = Keeper(checkpoint, RunIdentity({"stage": repr(name)}, {}, {}))
        with keeper.guarding():
            if (state := keeper.state) is None:
                keeper.update(state := {"found": work()})
        return state["found"]
