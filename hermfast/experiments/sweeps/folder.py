"""A sweep's folder: its settings, a file for each cell, and the table of them all."""

import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from hermfast.experiments import kinds
from hermfast.experiments.experiment import table_of
from hermfast.experiments.runs.file_names import CHECKPOINTS, CURVES, MANIFEST, NOTE, RESULT
from hermfast.experiments.settings import toml_files
from hermfast.experiments.settings.inputs import with_paths
from hermfast.experiments.sweeps.grid import label
from hermfast.experiments.sweeps.manifest import Manifest
from hermfast.experiments.sweeps.work import FAILED
from hermfast.io.archive import ForeignFileError, read_archive
from hermfast.io.files import PathLike, atomic_writer, remove_old_leftovers
from hermfast.io.tidy import Tidy, write_csv
from hermfast.learners.corrections import REVISION
from hermfast.plotting.panels import stable_name
from hermfast.store import CODECS, load, save

_OTHERS = CURVES, RESULT, f"{CHECKPOINTS}/{NOTE}"  # signs of a run
_STALE_SECONDS = 600


class Record(NamedTuple):
    """A cell's file, without its networks."""

    experiment: dict[str, Any]
    status: str
    problem: str
    result: Any


def is_sweep(path: Path) -> bool:
    return (path / MANIFEST).is_file()


class SweepFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._cells = self.path / "cells"

    def manifest(self) -> Manifest:
        if not is_sweep(self.path):
            raise ValueError(f"{self.path} is not a sweep's folder: it has no {MANIFEST}")
        return Manifest(**load(self.path / MANIFEST))

    def check(self, new: Manifest) -> None:
        """Refuse a folder that holds anything but results that these belong with."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"out must be a folder, but {self.path} is a file")
        if not is_sweep(self.path):
            if taken := [name for name in _OTHERS if (self.path / name).exists()]:
                raise ValueError(
                    f"{self.path} holds {taken[0]}, and is no sweep's; choose another folder"
                )
        elif (changed := self.manifest().mismatch(new)) and self._holds_results():
            raise self._other_settings(changed)

    def check_corrections(self, new: Manifest, adding: bool) -> None:
        """Cells whose numbers have since been corrected can be read, but get no new company."""
        if not is_sweep(self.path) or (old := self.manifest()).revision >= REVISION:
            return
        today = {found: path for path, found in new.inputs.items()}  # a file may have moved
        moved = {path: today.get(found, path) for path, found in old.inputs.items()}
        one_of_each = {cell_id.split("-")[0]: cell_id for cell_id in self._result_ids()}
        for cell_id in one_of_each.values():
            document = with_paths(self._sound(cell_id).experiment, lambda p: moved.get(p, p))
            if corrections := kinds.recorded(document).corrections():
                problem = f"{self.path} holds cells from hermfast 0.1.0, which {corrections[0]}"
                if adding:
                    raise ValueError(f"{problem}. New cells would not match; choose another folder")
                warnings.warn(f"{problem}; run it again in another folder", stacklevel=3)
                return

    @contextmanager
    def joined_by(self, new: Manifest, shard: tuple[int, int], adding: bool) -> Iterator[None]:
        """Record a checked grid, and keep a second copy of this shard out."""
        for name in ("cells", "locks"):
            (self.path / name).mkdir(parents=True, exist_ok=True)
        own = self.path / "locks" / "{}-of-{}".format(*shard)
        try:
            lock = FileLock(own, timeout=0).acquire()
        except Timeout:
            raise ValueError(f"{self.path} is in use by a sweep that is still going") from None
        with lock:
            old = self.manifest() if is_sweep(self.path) else None
            if old is not None and (changed := old.mismatch(new)):
                others = (path for path in own.parent.iterdir() if path != own)
                if self._holds_results() or any(map(_is_held, others)):
                    raise self._other_settings(changed)
                for cell_id in self.ids():  # of a mistake that is being corrected
                    (self._cells / f"{cell_id}.npz").unlink(missing_ok=True)
                old = None
            whole = new if old is None else old.joined(new)
            if adding:
                whole = whole._replace(revision=REVISION)
            if whole != old:
                save(self.path / MANIFEST, whole._asdict())
            yield

    def _other_settings(self, changed: str) -> ValueError:
        return ValueError(
            f"{self.path} holds a sweep with other settings: {changed}. Choose another folder, "
            "or put what changed in the grid"
        )

    def status(self, cell_id: str) -> str | None:
        """None for a cell that is absent or damaged."""
        record = self.read(cell_id) if (self._cells / f"{cell_id}.npz").exists() else None
        return None if record is None else record.status

    def _holds_results(self) -> bool:
        """A damaged cell counts, since it was one."""
        return any(self.status(cell_id) != FAILED for cell_id in self.ids())

    def _result_ids(self) -> list[str]:
        return [cell_id for cell_id in self.ids() if self.status(cell_id) not in (FAILED, None)]

    def ids(self) -> set[str]:
        names = os.listdir(self._cells) if self._cells.is_dir() else []
        return {
            name.removesuffix(".npz") for name in names if name.endswith(".npz") and name[0] != "."
        }

    def read(self, cell_id: str) -> Record | None:
        """None for a damaged file, which a rerun replaces."""
        try:
            return Record(**read_archive(self._cells / f"{cell_id}.npz", CODECS, ["networks"]))
        except ForeignFileError:
            raise
        except (ValueError, TypeError):
            return None

    def write(self, cell_id: str, file: bytes) -> None:
        with atomic_writer(self._cells / f"{cell_id}.npz") as target:
            target.write(file)

    def checkpoints(self, job: str) -> Path:
        return self.path.absolute() / CHECKPOINTS / job

    def forget_checkpoints(self, job: str, keep_files: bool) -> None:
        if not (keep_files and any(self.checkpoints(job).glob("*.npz"))):
            shutil.rmtree(self.checkpoints(job), ignore_errors=True)

    def tables(self) -> Iterator[Tidy]:
        """Each cell's lines, in the order of its values, whichever grid it came from."""
        return self._tables(self._survey(self.ids())[0])

    def write_csv(self) -> None:
        """Again if another shard has added cells meanwhile."""
        written = None
        while written != (ids := self.ids()):
            order, header = self._survey(ids)
            write_csv(self.path / CURVES, header, self._tables(order))
            written = ids

    def _survey(self, ids: set[str]) -> tuple[list[str], list[str]]:
        """The cells in order, and all their columns, without holding their lines."""
        manifest, places, layouts = self.manifest(), [], set()
        for cell_id in ids:
            record = self._sound(cell_id)
            values = [*_values(record, manifest), record.experiment["first_replica"]]
            places.append(([(isinstance(value, str), value) for value in values], cell_id))
            layouts.add(tuple(_lines(record, manifest).columns))
        fullest_first = sorted(layouts, key=lambda names: (-len(names), names))
        header = dict.fromkeys(name for names in fullest_first for name in names)
        return [cell_id for _, cell_id in sorted(places)], list(header)

    def _tables(self, ids: list[str]) -> Iterator[Tidy]:
        manifest = self.manifest()
        return (_lines(self._sound(cell_id), manifest) for cell_id in ids)

    def _sound(self, cell_id: str) -> Record:
        if (record := self.read(cell_id)) is None:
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


def _values(record: Record, manifest: Manifest) -> list[Any]:
    names = manifest.first_names()
    settings = with_paths(record.experiment, lambda path: names.get(path, path))
    return [label(toml_files.look_up(settings, key)) for key in manifest.keys]


def _lines(record: Record, manifest: Manifest) -> Tidy:
    """A failed cell gets one line, with no measurements."""
    keys = manifest.keys
    replica = np.array([record.experiment["first_replica"]])
    table = (
        Tidy(["replica"], {"replica": replica})
        if record.result is None
        else table_of(record.result)
    )
    if "panel" in table.columns and any("coef" in key for key in keys):
        # A panel is named for its coefficients, but must keep one name across the sweep.
        table.columns["panel"] = np.array(
            [stable_name(name, record.experiment) for name in table.columns["panel"].tolist()]
        )
    count = len(table.columns["replica"])
    own = {
        f"run.{name}" if name in keys else name: values for name, values in table.columns.items()
    }
    point = {
        key: np.full(count, value, object)
        for key, value in zip(keys, _values(record, manifest), strict=True)
    }
    state = {"status": np.full(count, record.status), "problem": np.full(count, record.problem)}
    return Tidy(
        [*keys, *(f"run.{name}" if name in keys else name for name in table.keys)],
        point | own | state,
    )
