"""Giving the cells of a sweep more steps, from the checkpoints that it kept.

A longer cell has a name of its own, and starts from a copy of the short one's checkpoints. The
short one goes only once the long one is written, so a stop at any moment loses nothing.
"""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

from hermfast.experiments import kinds
from hermfast.experiments.settings.toml_files import assign, look_up
from hermfast.experiments.sweeps.folder import Entry, SweepFolder, is_sweep
from hermfast.experiments.sweeps.grid import Cell, distinct_experiments, launch_name
from hermfast.experiments.sweeps.manifest import Manifest
from hermfast.io.identity import mismatch


def extensions_asked(
    folder: SweepFolder, new: Manifest, cells: Sequence[Cell]
) -> list[dict[str, Any]]:
    """The keys that say only how long the cells run, if the folder's may differ in them."""
    if not is_sweep(folder.path):
        return []
    old = folder.manifest()
    both = old.joined(new)
    first, *others = (experiment.length_keys() for experiment in distinct_experiments(cells))
    lengths = {
        key: look_up(new.settings, key)
        for key in first
        if all(key in other for other in others) and not both.is_swept(key)
    }
    is_changed = any(look_up(old.settings, key) != value for key, value in lengths.items())
    may_differ = bool(lengths) and (is_changed or bool(old.extensions))
    return [lengths] if may_differ and folder.holds_results() else []


class Extension:
    """Which of the folder's cells each new one continues. It refuses what cannot be done."""

    def __init__(self, folder: SweepFolder, new: Manifest, cells: Sequence[Cell]) -> None:
        self._folder = folder
        self._continued: dict[str, str] = {}  # a new cell's id → that of the longest before it
        self._replaced: dict[str, list[str]] = {}  # likewise → those of all, failed ones too
        if not new.extensions:
            return
        old = folder.manifest()
        both = old.joined(new)
        wanted = both.lengths_of(new.settings)
        entries = sorted(folder.entries(both), key=lambda entry: old.rank_of(entry.lengths))
        shorter = [entry for entry in entries if entry.has_result and entry.lengths != wanted]
        one_of_each = {entry.id.partition("-")[0]: entry for entry in shorter}
        for entry in reversed(one_of_each.values()):
            self._refuse_to_shorten(entry, wanted)
        if shorter and not (old.keeps_checkpoints and folder.holds_checkpoints()):
            raise folder.other_settings(
                f"{mismatch(shorter[-1].lengths, wanted)}, but it kept no checkpoints to resume "
                "from (--keep-checkpoints)"
            )
        new_ids = {both.place_of(cell.document()): cell.id for cell in cells}
        for entry in entries:
            if entry.place in new_ids and entry.lengths != wanted:
                self._replaced.setdefault(new_ids[entry.place], []).append(entry.id)
                if entry.has_result:
                    self._continued[new_ids[entry.place]] = entry.id

    def continues(self, cell: Cell) -> bool:
        return cell.id in self._continued

    def prepare(self, cells: Sequence[Cell]) -> None:
        """Give a launch the checkpoints of the one that it continues."""
        if not self.continues(cells[0]):
            return
        source = launch_name([self._continued[cell.id] for cell in cells])
        if not self._folder.copy_checkpoints(source, launch_name([cell.id for cell in cells])):
            warnings.warn(
                "some cells kept no checkpoint, and start again from step 0", stacklevel=1
            )

    def remove_replaced(self, cells: Sequence[Cell]) -> None:
        """Once these cells, which are one launch, have their results."""
        if self.continues(cells[0]):
            self._folder.forget_checkpoints(launch_name([self._continued[c.id] for c in cells]))
        for cell in cells:
            for cell_id in self._replaced.get(cell.id, []):
                self._folder.remove(cell_id)

    def _refuse_to_shorten(self, entry: Entry, wanted: dict[str, Any]) -> None:
        """A length may be an expression, so the experiment says how long it is."""
        before = self._folder.load_valid(entry.id).experiment
        after = copy.deepcopy(before)
        is_shorter = False
        for key, now in wanted.items():
            was = entry.lengths[key]
            if now != was:
                assign(after, key, now)
            if isinstance(was, int | float) and isinstance(now, int | float):
                is_shorter |= now < was
        if is_shorter or kinds.recorded(after).length() < kinds.recorded(before).length():
            changes = mismatch(entry.lengths, wanted)
            raise self._folder.other_settings(f"{changes}, but cells cannot be shortened")
