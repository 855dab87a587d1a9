"""The checkpoints of one run of an experiment, and a note that records its settings and code."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermfast.experiments.experiment import Experiment
from hermfast.experiments.runs.context import CHECKPOINT_NAMES
from hermfast.experiments.runs.file_names import NOTE
from hermfast.experiments.settings.toml_files import look_up
from hermfast.io import migrations
from hermfast.io.code_changes import CodeDigests, code_change
from hermfast.io.files import remove_leftovers
from hermfast.io.identity import mismatch
from hermfast.learners.loop.checkpoint import read_checkpoint
from hermfast.store import load, save


class CheckpointFolder:
    """Touches only its own files, since the folder may have been the user's before."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.note = path / NOTE

    def files(self) -> list[Path]:
        return sorted(self.path.glob(CHECKPOINT_NAMES))

    def write_note(self, identity: dict[str, Any], code: CodeDigests, finished: bool) -> None:
        save(self.note, {"settings": identity, "code": code, "finished": finished})

    def _read_note(self) -> dict[str, Any]:
        return migrations.run_note(load(self.note))

    def record_code(self, code: CodeDigests) -> None:
        note = self._read_note()
        if note["code"] != code:
            save(self.note, note | {"code": code})

    def code_change(self, code: CodeDigests) -> str:
        recorded = self._read_note()["code"]
        if unknown := code.keys() - recorded.keys():
            return f"it holds no digest of {min(unknown)}"
        return code_change(recorded, code)

    def mismatch(self, experiment: Experiment, identity: dict[str, Any]) -> str:
        """Why this experiment cannot resume from what is here; empty if it can."""
        note = self._read_note()
        free = ["title", *experiment.length_keys()]
        if changed := mismatch(note["settings"], identity, free):
            return f"holds a run with other settings: {changed}"
        shortened = _shortened(note["settings"], experiment)
        for path in self.files():
            reached = read_checkpoint(path)["state"].get("step", 0)
            if reached > experiment.last_step(path.name):
                return f"holds a longer run, which reached step {reached:,}{shortened}"
        # A short calculation may have left no checkpoint, but the finished result includes it.
        return f"holds a longer run{shortened}" if note["finished"] and shortened else ""

    def holds_unfinished(self, identity: dict[str, Any]) -> bool:
        """Whether this very command was stopped here."""
        with suppress(OSError, ValueError):  # absent or damaged
            note = self._read_note()
            return not note["finished"] and not mismatch(note["settings"], identity)
        return False

    def is_valid(self) -> bool:
        with suppress(ValueError):
            return all(read_checkpoint(path) for path in self.files())
        return False

    def clear(self) -> None:
        """The folder is removed too, if nothing else is in it."""
        for path in (*self.files(), self.note):
            remove_leftovers(path)
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def replace_with(self, other: "CheckpointFolder") -> None:
        """The note is removed first and moved last, so it never describes another run's files."""
        for path in (self.note, *self.files()):
            path.unlink(missing_ok=True)
        for path in (*other.files(), other.note):
            os.replace(path, self.path / path.name)


def _shortened(recorded: dict[str, Any], experiment: Experiment) -> str:
    """Such as ": steps was 9, and is now 4"; empty if no length is below the recorded one."""
    document = experiment.document()
    for key in experiment.length_keys():
        before = look_up(recorded, key)
        now = look_up(document, key)
        if isinstance(before, int | float) and isinstance(now, int | float) and now < before:
            return f": {key} was {before}, and is now {now}"
    return ""
