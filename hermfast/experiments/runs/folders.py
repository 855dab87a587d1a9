"""The folder that a run writes: choosing it before the run, and filling it after.

Nothing that a folder holds is changed until the run has ended well. So a run that replaces another
keeps its checkpoints in a folder of their own, inside the old one's.
"""

import itertools
import secrets
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hermfast._core.signals import uninterrupted
from hermfast.experiments.experiment import Experiment, Outcome, table_of
from hermfast.experiments.runs.checkpoint_folder import CheckpointFolder
from hermfast.experiments.runs.file_names import CHECKPOINTS, CURVES, NETWORKS, RESULT
from hermfast.experiments.settings.inputs import paths_in
from hermfast.experiments.settings.named_code import named_code
from hermfast.experiments.sweeps.folder import is_sweep
from hermfast.io.code_changes import Code
from hermfast.io.files import atomic_writer, checked_target, remove, remove_leftovers, together
from hermfast.store import save

_FIGURES = ("figure.png", "figure.pdf")
FILES = (RESULT, NETWORKS, CURVES, *_FIGURES)
_LOCK = "lock"  # among the checkpoints
_REPLACEMENT = "replacement-"


class RunFolder:
    """A folder that this process alone is running an experiment in."""

    def __init__(self, path: Path, experiment: Experiment, allow_changed_code: bool) -> None:
        self.path = path
        self._experiment = experiment
        self._identity = experiment.identity()  # now, since a file may be edited during the run
        document = experiment.document()
        self.code = Code(named_code([document], paths_in(document)))
        self._allow_changed_code = allow_changed_code
        self._main = CheckpointFolder(path / CHECKPOINTS)
        self.checkpoints = self._main  # where this run keeps its checkpoints
        self.resumed = False
        self._is_new = False  # whether this command made ``checkpoints``
        self._earlier_note = b""  # of ``checkpoints``, before this command recorded its code there
        self._found: dict[str, int] = {}

    def stopped_run(self) -> CheckpointFolder | None:
        """The checkpoints of this very command, if it was stopped here."""
        candidates = self._main, *self._replacements()
        return next((each for each in candidates if each.holds_unfinished(self._identity)), None)

    def begin(self, overwrite: bool) -> None:
        """Choose the checkpoints to resume from, or start new ones, or refuse."""
        for name in FILES:
            checked_target(self.path / name)
        self._found = self._versions()
        stopped = self.stopped_run() or self._stopped_replacement()
        if stopped is not None and (not overwrite or self._can_resume(stopped)):
            self._resume_in(stopped)
        elif not (self._found or self._main.files()):
            self._start_in(self._main)
        elif overwrite:
            aside = self._main.path / f"{_REPLACEMENT}{secrets.token_hex(4)}"
            self._start_in(CheckpointFolder(aside))
        elif why := self._mismatch():
            raise ValueError(f"{self.path} {why}; choose another --out, or add --overwrite")
        else:
            self._resume_in(self._main)
        self.resumed = bool(self.checkpoints.files())

    @contextmanager
    def undoing_a_refusal(self) -> Iterator[None]:
        """Settings that are refused part-way, or a new run that saved nothing, leave no files."""
        try:
            yield
        except BaseException as error:
            is_refusal = isinstance(error, ValueError | TypeError)
            if self._is_new and (is_refusal or not self.checkpoints.files()):
                self.checkpoints.clear()
            elif is_refusal:
                with atomic_writer(self.checkpoints.note) as note:
                    note.write(self._earlier_note)
            raise

    def write(self, outcome: Outcome) -> Path:
        """Write the run's numbers, all or none, then its figure, and return their folder.

        If something else has written there meanwhile, they go to a new folder beside it.
        """
        folder = self.path
        if self._versions().items() - self._found.items():
            folder = next(path for path in _numbered(folder.resolve()) if _created(path))
        for name in FILES:
            remove_leftovers(folder / name)
        with together():
            save(folder / RESULT, outcome.result)
            if outcome.networks:
                save(folder / NETWORKS, outcome.networks)
            else:
                remove(folder / NETWORKS)
            table_of(outcome.result).to_csv(folder / CURVES)
            for name in _FIGURES:  # so that the new numbers never stand beside an old figure
                remove(folder / name)
        with uninterrupted():
            if self.checkpoints is not self._main:
                self._main.replace_with(self.checkpoints)
                for replacement in self._replacements():
                    replacement.clear()
            self._main.write_note(self._identity, self.code.digests, finished=True)
        self._draw(outcome, folder)
        return folder

    def _stopped_replacement(self) -> CheckpointFolder | None:
        """One that differs from this run only in a length that it has not passed."""
        for replacement in self._replacements():
            with suppress(OSError, ValueError):  # damaged, and so of no use
                if not replacement.mismatch(self._experiment, self._identity):
                    return replacement
        return None

    def _code_change(self, checkpoints: CheckpointFolder) -> str:
        return "" if self._allow_changed_code else checkpoints.code_change(self.code.digests)

    def _can_resume(self, checkpoints: CheckpointFolder) -> bool:
        return checkpoints.is_valid() and not self._code_change(checkpoints)

    def _resume_in(self, checkpoints: CheckpointFolder) -> None:
        if changed := self._code_change(checkpoints):
            raise ValueError(
                f"{self.path} holds a run that may have been made with other code: {changed}. "
                "Choose another --out, add --overwrite or, if no result changes, add "
                "--allow-changed-code"
            )
        self._earlier_note = checkpoints.note.read_bytes()
        checkpoints.record_code(self.code.digests)
        self.checkpoints = checkpoints

    def _start_in(self, checkpoints: CheckpointFolder) -> None:
        self.checkpoints = checkpoints
        self._is_new = True
        checkpoints.path.mkdir(exist_ok=True)
        with self.undoing_a_refusal():
            checkpoints.write_note(self._identity, self.code.digests, finished=False)

    def _mismatch(self) -> str:
        if not self._main.note.exists():
            return f"already holds {', '.join(self._found or [CHECKPOINTS])}"
        try:
            return self._main.mismatch(self._experiment, self._identity)
        except ValueError as error:
            return f"cannot be resumed ({error})"

    def _replacements(self) -> list[CheckpointFolder]:
        return list(map(CheckpointFolder, self._main.path.glob(_REPLACEMENT + "[0-9a-f]" * 8)))

    def _draw(self, outcome: Outcome, folder: Path) -> None:
        """Numbers that cannot be drawn, or whose figure cannot be written, are still kept."""
        from hermfast.plotting import figures

        try:
            figure = self._experiment.draw(outcome.result)
            for name in _FIGURES:
                figures.write(figure, folder / name)
        except Exception as error:
            warnings.warn(f"the figure could not be drawn: {error}", stacklevel=2)

    def _versions(self) -> dict[str, int]:
        return {name: (self.path / name).stat().st_mtime_ns for name in files_in(self.path)}


@contextmanager
def claimed(
    out: Path | None, name: str, experiment: Experiment, overwrite: bool, allow_changed_code: bool
) -> Iterator[RunFolder]:
    """``out``; or else the folder of this very run, if it was stopped; or else a new one."""
    named = out is not None or overwrite
    base = out or Path("results") / (name if name.strip(".") else "run")
    if named and base.exists() and not base.is_dir():
        raise ValueError(f"--out must be a folder, but {base} is a file")
    if named and is_sweep(base):
        raise ValueError(f"{base} holds a sweep; choose another --out")
    for path in [base] if named else _numbered(base):
        folder = RunFolder(path, experiment, allow_changed_code)
        with ExitStack() as stack:
            stack.enter_context(_leaving_no_empty_folder(path / CHECKPOINTS))
            if not (_created(path) or named or folder.stopped_run()):
                continue
            if not stack.enter_context(_locked(path / CHECKPOINTS)):
                if named:
                    raise ValueError(f"{path} is in use by another run")
                continue
            folder.begin(overwrite)
            yield folder
            return


@contextmanager
def _leaving_no_empty_folder(deepest: Path) -> Iterator[None]:
    absent = [path for path in (deepest, *deepest.parents) if not path.exists()]
    try:
        yield
    except BaseException:
        for path in absent:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def _locked(checkpoints: Path) -> Iterator[bool]:
    """Whether the lock was free. A command that fails removes a lock file that it made."""
    checkpoints.mkdir(exist_ok=True)
    path = checkpoints / _LOCK
    is_ours = not path.exists()
    try:
        lock = FileLock(path, timeout=0).acquire()
    except Timeout:
        yield False
        return
    try:
        with lock:
            yield True
    except BaseException:
        if is_ours:
            path.unlink(missing_ok=True)
        raise


def result_file(path: Path) -> Path:
    """The result in a run's folder; any other path unchanged."""
    if not path.is_dir():
        return path
    if (path / RESULT).exists():
        return path / RESULT
    if CheckpointFolder(path / CHECKPOINTS).note.exists():
        raise ValueError(f"{path} holds a run that has not finished; run its command again")
    raise ValueError(f"{path} is not the folder of a run or a sweep: it has no {RESULT}")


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
