"""What a sweep's folder was made with, and whether another grid may join it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hermfast.experiments.settings.inputs import digest, paths_in
from hermfast.experiments.sweeps.grid import NOT_SETTINGS, Cell
from hermfast.io.identity import mismatch
from hermfast.learners.corrections import REVISION


class Manifest(NamedTuple):
    settings: dict[str, Any]  # of its first cell, with digests in place of paths
    keys: list[str]  # all that were ever swept
    inputs: dict[str, str]  # path → digest, for all that were ever read
    revision: int = 0  # its cells are known to be free of what was corrected up to this one

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> "Manifest":
        experiments = {id(cell.experiment): cell.experiment for cell in cells}.values()
        paths = (path for experiment in experiments for path in paths_in(experiment.document()))
        inputs = {path: digest(path) for path in dict.fromkeys(paths)}
        return cls(cells[0].experiment.identity(), list(cells[0].point), inputs, REVISION)

    def joined(self, new: "Manifest") -> "Manifest":
        keys = list(dict.fromkeys(self.keys + new.keys))
        return self._replace(keys=keys, inputs=self.inputs | new.inputs)

    def mismatch(self, new: "Manifest") -> str:
        """Empty if the new grid's cells belong beside this one's."""
        edited = (
            path for path, found in new.inputs.items() if self.inputs.get(path, found) != found
        )
        changed = mismatch(self.settings, new.settings, [*self.keys, *new.keys, *NOT_SETTINGS])
        return changed or "; ".join(f"{path} had other contents" for path in edited)

    def first_names(self) -> dict[str, str]:
        """path → the first path with the same contents, so that a moved file keeps its label."""
        first: dict[str, str] = {}
        return {path: first.setdefault(found, path) for path, found in self.inputs.items()}
