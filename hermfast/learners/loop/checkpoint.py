"""Keeping a long run's state on disk, so that it can resume after being stopped."""

import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from hermfast._core.checks import flag, number
from hermfast._core.signals import sigterm_as_exit
from hermfast.io import migrations
from hermfast.io.archive import UnknownKindError, read_archive, write_archive
from hermfast.io.descriptions import Description
from hermfast.io.files import PathLike, atomic_writer, remove_leftovers
from hermfast.io.identity import mismatch

EVERY = 60  # seconds between checkpoints, by default
_LAYOUT = 2


class Checkpoint:
    """A file for a run's state, written at intervals of ``every`` seconds, on Ctrl-C or SIGTERM,
    and at the end. As ``checkpoint=``, a path alone stands for ``Checkpoint(path)``.

    If the file exists the run resumes from it, and ends bit for bit as an uninterrupted one would.
    The call must be the same, except that it may ask for more steps. Earlier measurements are
    kept. ``load`` gives the Result so far.

    It is refused once a source, link, schedule, contrast or measuring callback of your own has
    changed, unless ``allow_changed_code`` says that the change does not matter.

    >>> import tempfile, hermfast as hf
    >>> task = hf.Teacher(4, [[0, 1]], rng=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for steps in (100, 200):  # the second call takes only the last 100
    ...         net = hf.TwoLayerNet(4, 8, rng=0)
    ...         file = Checkpoint(f"{folder}/run.npz", every=600)
    ...         run = hf.train(net, task, steps=steps, lr=0.1, at=[steps], rng=0, checkpoint=file)
    >>> run.steps
    array([100, 200])
    """

    _least_seconds: float = 0  # a finished run that took less is not saved

    def __init__(
        self, path: PathLike, *, every: float = EVERY, allow_changed_code: bool = False
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be a path or a Checkpoint, got {path!r}")
        self.path = Path(path)
        self.every = number("every", every, 0)
        self.allow_changed_code = flag("allow_changed_code", allow_changed_code)

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r}, every={self.every:g})"


class FolderCheckpoint(Checkpoint):
    """A checkpoint in the folder of a run or sweep. The folder checks code and keeps results."""

    def __init__(self, path: Path, every: float, least_seconds: float) -> None:
        super().__init__(path, every=every, allow_changed_code=True)
        self._least_seconds = least_seconds


CheckpointLike: TypeAlias = Checkpoint | PathLike | None


def as_checkpoint(given: Checkpoint | PathLike) -> Checkpoint:
    return given if isinstance(given, Checkpoint) else Checkpoint(given)


class CheckpointWriter:
    """Holds a run's last consistent state, and writes it when it is due.

    The state is at first that in the file, or None if there is no file. A file of another run is
    refused: ``settings``, the learner's arguments except its length, must match, and so must
    ``objects``, the descriptions of its networks, sources and arrays.
    """

    def __init__(
        self, checkpoint: Checkpoint, settings: dict[str, Any], objects: dict[str, Any]
    ) -> None:
        self._checkpoint = checkpoint
        self._settings = settings
        self._objects = objects
        self.path = checkpoint.path.absolute()  # a callback may change the working folder
        self.every = checkpoint.every
        self._unsaved = False
        self._result: Callable[[], Any] | None = None
        self.state: dict[str, Any] | None = None
        self.fault = ""  # why the state in the file is wrong, if it is
        if self.path.exists():
            self._read()
        try:
            tempfile.TemporaryFile(dir=self.path.parent).close()
        except OSError as error:
            raise type(error)(
                f"cannot keep a checkpoint at {self.path}: {error.strerror}"
            ) from None
        remove_leftovers(self.path)
        self._began = self._written = time.monotonic()

    def update(self, state: dict[str, Any], result: Callable[[], Any] | None = None) -> None:
        """``state`` must share no array that the run changes. ``result`` builds its Result."""
        self.state = state
        self._result = result
        self._unsaved = True
        if time.monotonic() - self._written >= self.every:
            self._write()

    @contextmanager
    def saving_on_exit(self) -> Iterator[None]:
        """Save when the block ends, also after an error, Ctrl-C or SIGTERM."""
        with sigterm_as_exit():
            try:
                yield
            except BaseException:
                self._write()
                raise
            if time.monotonic() - self._began >= self._checkpoint._least_seconds:
                self._write()

    def refuse(self, why: str) -> NoReturn:
        raise ValueError(
            f"{self.path} is the checkpoint of another run: {why}. Use another path, or delete it"
        )

    def check_length(self, unit: str, reached: int, wanted: int) -> None:
        if wanted < reached:
            raise ValueError(
                f"{self.path} is at {unit} {reached} already, and this call asks for only "
                f"{wanted}. Ask for at least {reached} {unit}s, or use another path"
            )

    def check_code(self, change: str) -> None:
        """Refuse a change that may be harmless, unless the user has said that it is."""
        if change and not self._checkpoint.allow_changed_code:
            raise ValueError(
                f"{self.path} may have been made with other code: {change}. Use another path or, "
                "if no result changes, Checkpoint(path, allow_changed_code=True)"
            )

    def _read(self) -> None:
        saved = migrations.checkpoint(read_checkpoint(self.path), self._objects)
        # An object that the file lacks passes, such as the arguments of a class registered since.
        objects = Description(self._objects, defaults=self._objects)
        changed = mismatch(saved["identity"], self._settings) or mismatch(saved["objects"], objects)
        if changed.startswith("key "):
            changed += "; was rng left as None?"
        if changed:
            self.refuse(changed)
        self.check_code(saved.get("unchecked", ""))
        self.fault = saved.get("fault", "")
        self.state = saved["state"]

    def _write(self) -> None:
        if not self._unsaved:
            return
        content = {
            "checkpoint": _LAYOUT,
            "revision": migrations.REVISION,
            "identity": self._settings,
            "objects": self._objects,
            "state": self.state,
        }
        if self._result and not isinstance(self._checkpoint, FolderCheckpoint):
            content["result"] = self._result()
        try:
            with atomic_writer(self.path) as file:
                write_archive(file, content)
            self._unsaved = False
        except OSError as error:
            message = f"{self.path}: {error.strerror or error}; any earlier checkpoint is kept"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._written = time.monotonic()


def is_checkpoint(saved: Any) -> bool:
    entries = {"checkpoint", "identity", "state"}
    return isinstance(saved, dict) and saved.keys() >= entries


def read_checkpoint(path: Path) -> dict[str, Any]:
    if path.is_dir():
        raise ValueError(f"checkpoint must be a file, but {path} is a folder")
    try:
        saved = read_archive(path)
    except UnknownKindError:
        saved = None
    except ValueError as error:
        raise ValueError(
            f"cannot resume from the checkpoint: {error}. Delete that file to do its work again"
        ) from None
    if not is_checkpoint(saved):
        raise ValueError(f"{path} exists, and is not a checkpoint; use another path")
    if saved["checkpoint"] > _LAYOUT:
        raise ValueError(f"{path} is a checkpoint of a newer format; upgrade hermfast")
    return saved
