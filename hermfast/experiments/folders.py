"""The folder that a run writes: choosing it before the run, and filling it after."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hermfast._differences import differences, flattened
from hermfast._files import remove_leftovers
from hermfast.experiments.context import CHECKPOINT_NAMES
from hermfast.experiments.experiment import Experiment, Outcome, table_of
from hermfast.experiments.file_names import CHECKPOINTS, CURVES, NETWORKS, NOTE, RESULT
from hermfast.experiments.inputs import by_content
from hermfast.experiments.sweeps.folder import is_sweep
from hermfast.store import load, save

_FIGURES = ("figure.png", "figure.pdf")
FILES = (RESULT, NETWORKS, CURVES, *_FIGURES)
_LOCK = "lock"  # among the checkpoints


class RunFolder:
    """A folder that this process alone is running an experiment in."""

    def __init__(self, path: Path, experiment: Experiment) -> None:
        self.path, self.checkpoints, self._experiment = path, path / CHECKPOINTS, experiment
        self._settings, self.resumed = by_content(experiment.document()), False
        self._found: dict[str, int] = {}

    def has_work(self) -> bool:
        return bool(self._pieces())

    def _pieces(self) -> list[Path]:
        """Only ours: the folder may have been the user's before."""
        return list(self.checkpoints.glob(CHECKPOINT_NAMES))

    def is_sound(self) -> bool:
        try:
            return all(load(path) for path in self._pieces())
        except ValueError:
            return False

    def objection(self) -> str:
        """Why the run that is here cannot be continued; empty if it can."""
        if not (self.checkpoints / NOTE).exists():
            return f"already holds {', '.join(files_in(self.path) or [CHECKPOINTS])}"
        earlier = load(self.checkpoints / NOTE)["settings"]
        changed = differences(earlier, self._settings, ["title", *self._experiment.length_keys()])
        before, now = flattened(earlier), flattened(self._settings)
        for key in self._experiment.length_keys():
            if not changed and key in before and now.get(key, before[key]) < before[key]:
                return f"holds a longer run: {key} was {before[key]}, and is now {now[key]}"
        return changed and f"holds a run with other settings: {changed}"

    def holds_it_unfinished(self) -> bool:
        if not (self.checkpoints / NOTE).exists():
            return False
        note = load(self.checkpoints / NOTE)
        return not note["finished"] and not differences(note["settings"], self._settings)

    def begin(self, resume: bool) -> None:
        self.resumed, self._found = resume and self.has_work(), self._versions()
        for path in () if resume else self._pieces():
            path.unlink()
        save(self.checkpoints / NOTE, {"settings": self._settings, "finished": False})

    def write(self, outcome: Outcome) -> Path:
        """Write the run's files, the result first, and return where they went.

        If something else has written there meanwhile, they go to a new folder beside it.
        """
        folder = self.path
        if self._versions().items() - self._found.items():
            folder = next(path for path in _numbered(folder.resolve()) if _created(path))
        for name in FILES:
            remove_leftovers(folder / name)
        save(folder / RESULT, outcome.result)
        (folder / NETWORKS).unlink(missing_ok=True)
        if outcome.networks:
            save(folder / NETWORKS, outcome.networks)
        table_of(outcome.result).to_csv(folder / CURVES)
        self._draw(outcome, folder)
        save(self.checkpoints / NOTE, {"settings": self._settings, "finished": True})
        return folder

    def _draw(self, outcome: Outcome, folder: Path) -> None:
        from hermfast.experiments import figures

        figure = self._experiment.draw(outcome.result)
        for name in _FIGURES:
            figures.write(figure, folder / name)

    def _versions(self) -> dict[str, int]:
        return {name: (self.path / name).stat().st_mtime_ns for name in files_in(self.path)}


@contextmanager
def claimed(
    out: Path | None, name: str, experiment: Experiment, overwrite: bool
) -> Iterator[RunFolder]:
    """``out``; or else the folder of this very run, if it was stopped; or else a new one."""
    named = out is not None or overwrite
    base = out or Path("results") / name
    if named and base.exists() and not base.is_dir():
        raise ValueError(f"--out must be a folder, but {base} is a file")
    if named and is_sweep(base):
        raise ValueError(f"{base} holds a sweep; choose another --out")
    for path in [base] if named else _numbered(base):
        folder, made = RunFolder(path, experiment), _created(path)
        with ExitStack() as stack:
            if not (named or made or _is_stopped_run(folder)):
                continue
            if not stack.enter_context(_locked(folder, made)):
                if named:
                    raise ValueError(f"{path} is in use by a run that is still going")
                continue
            occupied = bool(files_in(path)) or folder.has_work()
            resume = _is_stopped_run(folder) and folder.is_sound() if overwrite else occupied
            if resume and (why := folder.objection()):
                raise ValueError(f"{path} {why}; choose another --out, or add --overwrite")
            folder.begin(resume)
            yield folder
            return


@contextmanager
def _locked(folder: RunFolder, made: bool) -> Iterator[bool]:
    """Whether the lock was free. A run that has kept nothing leaves nothing behind."""
    folder.checkpoints.mkdir(exist_ok=True)
    lock = FileLock(folder.checkpoints / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()
        if not folder.has_work() and not (
            files_in(folder.path) and (folder.checkpoints / NOTE).exists()
        ):
            for name in (NOTE, _LOCK):
                (folder.checkpoints / name).unlink(missing_ok=True)
            with suppress(OSError):
                folder.checkpoints.rmdir()
                if made:
                    folder.path.rmdir()


def _is_stopped_run(folder: RunFolder) -> bool:
    with suppress(OSError, ValueError):  # not ours to judge, if it was not asked for by name
        return folder.holds_it_unfinished()
    return False


def result_file(path: Path) -> Path:
    """The result in a run's folder; any other path unchanged."""
    return path / RESULT if path.is_dir() else path


def files_in(folder: Path) -> list[str]:
    return [name for name in FILES if (folder / name).exists()]


def _numbered(base: Path) -> Iterator[Path]:
    yield base
    yield from (base.with_name(f"{base.name}-{number}") for number in itertools.count(2))


def _created(folder: Path) -> bool:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        folder.mkdir()
        return True
    return False
