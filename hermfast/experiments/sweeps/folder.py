"""A sweep's folder: its settings, a file for each cell, and the table of them all."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hermfast._archive import ForeignFileError, read_archive
from hermfast._differences import differences
from hermfast._files import PathLike, atomic_writer, remove_leftovers
from hermfast._tidy import Tidy, write_csv
from hermfast.experiments import toml_files
from hermfast.experiments.experiment import table_of
from hermfast.experiments.inputs import by_content
from hermfast.experiments.sweeps.grid import NOT_SETTINGS, Cell, label
from hermfast.store import CODECS, load, save

_MANIFEST, CSV = "sweep.npz", "curves.csv"


class Record(NamedTuple):
    """A cell's file, without its networks."""

    experiment: dict[str, Any]
    status: str
    problem: str
    result: Any


def is_sweep(path: Path) -> bool:
    return (path / _MANIFEST).is_file()


class SweepFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._cells = self.path / "cells"

    def swept_keys(self) -> list[str]:
        if not is_sweep(self.path):
            raise ValueError(f"{self.path} is not a sweep's folder: it has no {_MANIFEST}")
        return load(self.path / _MANIFEST)["keys"]

    def checked_manifest(self, cell: Cell) -> dict[str, Any]:
        """What the folder should say once it holds this cell's grid. Refuses other settings."""
        settings, keys = by_content(cell.document()), list(cell.point)
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"out must be a folder, but {self.path} is a file")
        if not is_sweep(self.path):
            if taken := [name for name in (CSV, "result.npz") if (self.path / name).exists()]:
                raise ValueError(
                    f"{self.path} holds {taken[0]}, and is no sweep's; choose another folder"
                )
            return {"settings": settings, "keys": keys}
        manifest = load(self.path / _MANIFEST)
        keys = list(dict.fromkeys(manifest["keys"] + keys))
        if changed := differences(manifest["settings"], settings, [*keys, *NOT_SETTINGS]):
            raise ValueError(
                f"{self.path} holds a sweep with other settings: {changed}. Choose another folder, "
                "or put what changed in the grid"
            )
        return manifest | {"keys": keys}

    def prepare(self, manifest: dict[str, Any]) -> None:
        self._cells.mkdir(parents=True, exist_ok=True)
        if not is_sweep(self.path) or self.swept_keys() != manifest["keys"]:
            save(self.path / _MANIFEST, manifest)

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
        return self.path / "checkpoints" / job

    def forget_checkpoints(self, job: str) -> None:
        shutil.rmtree(self.checkpoints(job), ignore_errors=True)

    def tables(self) -> Iterator[Tidy]:
        """Each cell's lines, in the order of its values, whichever grid it came from."""
        return self._tables(self._survey(self.ids())[0])

    def write_csv(self) -> None:
        """Again if another shard has added cells meanwhile."""
        written = None
        while written != (ids := self.ids()):
            order, header = self._survey(ids)
            write_csv(self.path / CSV, header, self._tables(order))
            written = ids

    def _survey(self, ids: set[str]) -> tuple[list[str], list[str]]:
        """The cells in order, and all their columns, without holding their lines."""
        keys, places, layouts = self.swept_keys(), [], set()
        for cell_id in ids:
            record = self._sound(cell_id)
            values = [*_values(record, keys), record.experiment["first_replica"]]
            places.append(([(isinstance(value, str), value) for value in values], cell_id))
            layouts.add(tuple(_lines(record, keys).columns))
        fullest_first = sorted(layouts, key=lambda names: (-len(names), names))
        header = dict.fromkeys(name for names in fullest_first for name in names)
        return [cell_id for _, cell_id in sorted(places)], list(header)

    def _tables(self, ids: list[str]) -> Iterator[Tidy]:
        keys = self.swept_keys()
        return (_lines(self._sound(cell_id), keys) for cell_id in ids)

    def _sound(self, cell_id: str) -> Record:
        if (record := self.read(cell_id)) is None:
            raise ValueError(
                f"{self._cells / cell_id}.npz is damaged; run its sweep again, or delete it"
            )
        return record

    def tidy_up(self) -> None:
        """Only when no other process can be writing."""
        remove_leftovers(self.path / CSV)
        for leftover in self._cells.glob(".hermfast-*.part"):
            leftover.unlink(missing_ok=True)


def _values(record: Record, keys: Sequence[str]) -> list[Any]:
    return [label(toml_files.look_up(record.experiment, key)) for key in keys]


def _lines(record: Record, keys: Sequence[str]) -> Tidy:
    """A failed cell gets one line, with no measurements."""
    replica = np.array([record.experiment["first_replica"]])
    table = (
        Tidy(["replica"], {"replica": replica})
        if record.result is None
        else table_of(record.result)
    )
    if "panel" in table.columns and any("coef" in key for key in keys):
        # A panel is named for its coefficients, but must keep one name across the sweep.
        names = (re.sub(r" c\d+ = .*", "", name) for name in table.columns["panel"])
        table.columns["panel"] = np.array(list(names))
    count = len(table.columns["replica"])
    own = {
        f"run.{name}" if name in keys else name: values for name, values in table.columns.items()
    }
    point = {
        key: np.full(count, value, object)
        for key, value in zip(keys, _values(record, keys), strict=True)
    }
    state = {"status": np.full(count, record.status), "problem": np.full(count, record.problem)}
    return Tidy(
        [*keys, *(f"run.{name}" if name in keys else name for name in table.keys)],
        point | own | state,
    )
