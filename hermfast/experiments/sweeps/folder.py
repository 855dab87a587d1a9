"""A sweep's folder: its settings, a file for each cell, and the tables of them all."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from hermfast.experiments.runs.context import CHECKPOINT_NAMES
from hermfast.experiments.runs.file_names import CHECKPOINTS, CURVES, MANIFEST, NOTE, RESULT
from hermfast.experiments.settings.toml_files import look_up
from hermfast.experiments.sweeps.cell_tables import CellTables, Record
from hermfast.experiments.sweeps.functions import ARGUMENTS, is_call
from hermfast.experiments.sweeps.grid import describe
from hermfast.experiments.sweeps.manifest import Manifest
from hermfast.experiments.sweeps.work import FAILED
from hermfast.io import migrations
from hermfast.io.archive import ForeignFileError, read_archive
from hermfast.io.code_changes import code_change
from hermfast.io.code_digest import words_in
from hermfast.io.files import PathLike, atomic_writer, remove_old_leftovers, together
from hermfast.io.tidy import write_csv
from hermfast.store import load, save

SUMMARY = "summary.csv"
SHORT = "short"  # the status of a cell that has not been given the steps that others have
_SIGNS_OF_A_RUN = CURVES, RESULT, f"{CHECKPOINTS}/{NOTE}"
_STALE_SECONDS = 600


class Entry(NamedTuple):
    """Where a cell stands among the others."""

    id: str
    place: tuple[Any, ...]  # its swept values, and its replica
    lengths: dict[str, Any]
    has_result: bool


def is_sweep(path: Path) -> bool:
    return (path / MANIFEST).is_file()


class SweepFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()  # a cell may change the working folder
        self._cells = self.path / "cells"

    def manifest(self) -> Manifest:
        if not is_sweep(self.path):
            raise ValueError(f"{self.path} is not a sweep's folder: it has no {MANIFEST}")
        return Manifest(**migrations.manifest(load(self.path / MANIFEST)))

    def check(self, new: Manifest) -> None:
        """Refuse a folder that holds anything but results that these belong with."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"out must be a folder, but {self.path} is a file")
        if not is_sweep(self.path):
            if taken := [name for name in _SIGNS_OF_A_RUN if (self.path / name).exists()]:
                raise ValueError(
                    f"{self.path} holds {taken[0]}, and is no sweep's; choose another folder"
                )
        elif (changed := self.manifest().mismatch(new)) and self.holds_results():
            raise self.other_settings(changed)

    def check_code(self, new: Manifest) -> None:
        """Refuse to add to the work of other code."""
        if not is_sweep(self.path):
            return
        old = self.manifest()
        changed = code_change(old.code, new.code) or old.form_change(new, self._settings)
        locks = self.path.glob("locks/*")
        if changed and (
            self.holds_results() or self.holds_checkpoints() or any(map(_is_held, locks))
        ):
            raise ValueError(
                f"{self.path} holds cells that were made with other code: {changed}. Choose "
                "another folder or, if that changes no result, pass allow_changed_code=True "
                "(--allow-changed-code)"
            )

    def values_of(self, key: str) -> list[Any]:
        """Those that its cells have for this key."""
        return [
            document[ARGUMENTS].get(key) if is_call(document) else look_up(document, key)
            for document in self._settings
        ]

    @cached_property
    def _settings(self) -> list[dict[str, Any]]:
        one_of_each = {cell_id.partition("-")[0]: cell_id for cell_id in sorted(self.ids())}
        records = (self.read(cell_id, with_result=False) for cell_id in one_of_each.values())
        return [record.experiment for record in records if record and record.status != FAILED]

    def check_faults(self, new: Manifest, function: Any, adding: bool) -> None:
        """Cells that an earlier version got wrong can be read, but no new ones may join them."""
        if not is_sweep(self.path):
            return
        old = self.manifest()
        if old.revision >= migrations.REVISION:
            return
        words = words_in(function)
        inputs = [*old.inputs, *new.inputs]  # a file may have moved
        one_of_each = {cell_id.split("-")[0]: cell_id for cell_id in self._result_ids()}
        for cell in map(self.load_valid, one_of_each.values()):
            fault = migrations.cell_fault(old.revision, cell.experiment, cell.result, words, inputs)
            if fault:
                problem = f"{self.path} holds cells from {fault}"
                if adding:
                    raise ValueError(f"{problem}. New cells would not match; choose another folder")
                warnings.warn(f"{problem}; run it again in another folder", stacklevel=3)
                return

    @contextmanager
    def joined_by(self, new: Manifest, shard: tuple[int, int], adding: bool) -> Iterator[None]:
        """Record a checked grid, and keep a second copy of this shard out."""
        for name in ("cells", "locks"):
            (self.path / name).mkdir(parents=True, exist_ok=True)
        lock_file = self.path / "locks" / "{}-of-{}".format(*shard)
        try:
            lock = FileLock(lock_file, timeout=0).acquire()
        except Timeout:
            raise ValueError(f"{self.path} is in use by a sweep that is still running") from None
        with lock:
            old = self.manifest() if is_sweep(self.path) else None
            if old is not None and (changed := old.mismatch(new)):
                others = (path for path in lock_file.parent.iterdir() if path != lock_file)
                if self.holds_results() or any(map(_is_held, others)):
                    raise self.other_settings(changed)
                for cell_id in self.ids():  # of a mistake that is being corrected
                    self.remove(cell_id)
                old = None
            whole = new if old is None else old.joined(new)
            if adding:
                whole = whole._replace(revision=migrations.REVISION)
            if whole != old:
                save(self.path / MANIFEST, whole._asdict())
            yield

    @contextmanager
    def token(self) -> Iterator[Path]:
        """A file with a random name, since on another machine the path may be another disk's."""
        (self.path / CHECKPOINTS).mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(prefix="token-", dir=self.path / CHECKPOINTS) as file:
            yield Path(file.name)

    def other_settings(self, changed: str) -> ValueError:
        return ValueError(
            f"{self.path} holds a sweep with other settings: {changed}. Choose another folder, "
            "or put what changed in the grid"
        )

    def status(self, cell_id: str) -> str | None:
        """None for a cell that is absent or damaged."""
        record = self.read(cell_id) if (self._cells / f"{cell_id}.npz").exists() else None
        return None if record is None else record.status

    def holds_results(self) -> bool:
        """A damaged cell counts, since it was one."""
        return any(self.status(cell_id) != FAILED for cell_id in self.ids())

    def _result_ids(self) -> list[str]:
        return [cell_id for cell_id in self.ids() if self.status(cell_id) not in (FAILED, None)]

    def ids(self) -> set[str]:
        names = os.listdir(self._cells) if self._cells.is_dir() else []
        return {
            name.removesuffix(".npz") for name in names if name.endswith(".npz") and name[0] != "."
        }

    def read(self, cell_id: str, with_result: bool = True) -> Record | None:
        """None for a damaged file, which a rerun replaces."""
        unread = ["networks"] if with_result else ["networks", "result"]
        try:
            fields = read_archive(self._cells / f"{cell_id}.npz", unread)
            return Record(**fields) if with_result else Record(**fields, result=None)
        except ForeignFileError:
            raise
        except (ValueError, TypeError, FileNotFoundError):  # another shard may have replaced it
            return None

    def write(self, cell_id: str, file: bytes) -> None:
        with atomic_writer(self._cells / f"{cell_id}.npz") as target:
            target.write(file)

    def remove(self, cell_id: str) -> None:
        (self._cells / f"{cell_id}.npz").unlink(missing_ok=True)
        self.forget_checkpoints(cell_id)

    def checkpoints(self, launch: str) -> Path:
        return self.path / CHECKPOINTS / launch

    def holds_checkpoints(self, launch: str = "*") -> bool:
        return any((self.path / CHECKPOINTS).glob(f"{launch}/{CHECKPOINT_NAMES}"))

    def copy_checkpoints(self, source: str, target: str) -> bool:
        """Give one launch those of another that it lacks, and say whether it then has any."""
        self.checkpoints(target).mkdir(parents=True, exist_ok=True)
        for piece in self.checkpoints(source).glob(CHECKPOINT_NAMES):
            copy = self.checkpoints(target) / piece.name
            if not copy.exists():
                with piece.open("rb") as original, atomic_writer(copy) as file:
                    shutil.copyfileobj(original, file)
        return self.holds_checkpoints(target)

    def forget_checkpoints(self, launch: str) -> None:
        shutil.rmtree(self.checkpoints(launch), ignore_errors=True)

    def entries(self, manifest: Manifest) -> Iterator[Entry]:
        """Of the cells that can be read."""
        for cell_id in self.ids():
            if record := self.read(cell_id):
                yield _entry(cell_id, record, manifest)

    def tables(
        self, level: float | None = None, reference: str | None = None
    ) -> Iterator[CellTables]:
        """Each cell's, in the order of its values, whichever grid it came from."""
        manifest = self.manifest()
        level = manifest.level if level is None else level
        for record in self._records(self._in_order(manifest)):
            yield CellTables(record, manifest, level, reference)

    def write_tables(self) -> None:
        """Again if another shard has added cells meanwhile."""
        written = None
        while written != (ids := self.ids()):
            manifest = self.manifest()
            order = self._in_order(manifest)
            layouts = set()
            summaries = []
            for record in self._records(order):
                tables = CellTables(record, manifest, manifest.level)
                layouts.add(tuple(tables.curves().columns))
                summaries.append(tables.summary())
            curves = (CellTables(record, manifest).curves() for record in self._records(order))
            with together():
                write_csv(self.path / CURVES, _header(layouts), curves)
                summary_layouts = {tuple(summary.columns) for summary in summaries}
                write_csv(self.path / SUMMARY, _header(summary_layouts), summaries)
            written = ids

    def _in_order(self, manifest: Manifest) -> dict[str, str]:
        """id → why it is short, if it is. Of a cell and its extension, only one is listed."""
        entries = [
            _entry(cell_id, self.load_valid(cell_id, with_result=False), manifest)
            for cell_id in self.ids()
            if (self._cells / f"{cell_id}.npz").exists()  # another shard may have replaced it
        ]
        lengths = (entry.lengths for entry in entries if entry.has_result)
        longest = max(lengths, key=manifest.rank_of, default={})
        if longest:
            entries.sort(key=lambda entry: (entry.lengths == longest, entry.has_result))
            entries = list({entry.place: entry for entry in entries}.values())
        entries.sort(key=lambda entry: [(isinstance(value, str), value) for value in entry.place])
        return {entry.id: _shortness(entry, longest) for entry in entries}

    def _records(self, order: dict[str, str]) -> Iterator[Record]:
        """A short cell gives no numbers, so that none is averaged with a long one's."""
        for cell_id, shortness in order.items():
            record = self.load_valid(cell_id)
            yield Record(record.experiment, SHORT, shortness, None) if shortness else record

    def load_valid(self, cell_id: str, with_result: bool = True) -> Record:
        """``read``, refusing a damaged file."""
        record = self.read(cell_id, with_result)
        if record is None:
            raise ValueError(
                f"{self._cells / cell_id}.npz is damaged; run its sweep again, or delete it"
            )
        return record

    def tidy_up(self) -> None:
        """Delete what killed writers left. Another shard may be at work on a recent file."""
        for folder in (self.path, self._cells):
            remove_old_leftovers(folder, _STALE_SECONDS)


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True


def _entry(cell_id: str, record: Record, manifest: Manifest) -> Entry:
    place = manifest.place_of(record.experiment)
    return Entry(cell_id, place, manifest.lengths_of(record.experiment), record.status != FAILED)


def _shortness(entry: Entry, longest: dict[str, Any]) -> str:
    lacking = {key: value for key, value in longest.items() if entry.lengths[key] != value}
    return f"it has yet to be run with {describe(lacking)}" if lacking and entry.has_result else ""


def _header(layouts: set[tuple[str, ...]]) -> list[str]:
    fullest_first = sorted(layouts, key=lambda names: (-len(names), names))
    return list(dict.fromkeys(name for names in fullest_first for name in names))
