"""Keeping a long run's state on disk, so that it can go on after being stopped."""

import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeAlias

from hermfast._core.checks import flag, number
from hermfast._core.signals import sigterm_as_exit
from hermfast.io.archive import UnknownKindError, read_archive, write_archive
from hermfast.io.descriptions import Description
from hermfast.io.files import PathLike, atomic_writer, remove_leftovers
from hermfast.io.identity import mismatch
from hermfast.io.registry import DECLARED
from hermfast.learners.corrections import REVISION
from hermfast.learners.records import network_settings
from hermfast_kernels.types import Array

Fingerprint: TypeAlias = Mapping[str, Array]  # a few numbers from each input that has no settings

EVERY = 60  # seconds between checkpoints, by default
_LAYOUT = 1


class Checkpoint:
    """A file for a run's state, written ``every`` so many seconds, on Ctrl-C or SIGTERM, and at
    the end. As ``checkpoint=``, a path alone stands for ``Checkpoint(path)``.

    If the file exists the run goes on from it, and ends bit for bit as an unbroken one would. The
    call must be the same, except that it may ask for more steps. Earlier measurements are kept.
    ``load`` gives the Result so far.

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

    _least_seconds: ClassVar[float] = 0  # a finished run that took less is not saved
    _in_folder: ClassVar[bool] = False  # which then checks the code, and holds the results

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


CheckpointLike: TypeAlias = Checkpoint | PathLike | None


def as_checkpoint(given: Checkpoint | PathLike) -> Checkpoint:
    return given if isinstance(given, Checkpoint) else Checkpoint(given)


class RunIdentity(NamedTuple):
    """All by which a checkpoint is known to be a run's."""

    settings: Mapping[str, Any]  # the learner's arguments, except its length
    fingerprint: Fingerprint
    objects: Mapping[str, Any]  # descriptions of its networks, sources and arrays


class Keeper:
    """Holds a run's last consistent state, and writes it when it is due."""

    def __init__(self, checkpoint: Checkpoint | PathLike, identity: RunIdentity) -> None:
        self._checkpoint = as_checkpoint(checkpoint)
        self._identity = identity
        self.path = self._checkpoint.path.absolute()  # a callback may change the working folder
        self.every = self._checkpoint.every
        self.revision = REVISION  # of the code that wrote the state
        self._unsaved = False
        self._result: Callable[[], Any] | None = None
        self.state: dict[str, Any] | None = self._resumed() if self.path.exists() else None
        try:
            tempfile.TemporaryFile(dir=self.path.parent).close()
        except OSError as error:
            raise type(error)(
                f"cannot keep a checkpoint at {self.path}: {error.strerror}"
            ) from None
        remove_leftovers(self.path)
        self._began = self._written = time.monotonic()

    def update(self, state: dict[str, Any], result: Callable[[], Any] | None = None) -> None:
        """``state`` must share no array that the run goes on changing. ``result`` gives its own."""
        self.state = state
        self._result = result
        self._unsaved = True
        if time.monotonic() - self._written >= self.every:
            self._write()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Save on the way out, however that comes."""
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

    def _resumed(self) -> dict[str, Any]:
        saved = read_checkpoint(self.path)
        settings, fingerprint, objects = self._identity
        # What an earlier version did not record cannot be checked, and passes.
        changed = (
            mismatch(saved["identity"], settings)
            or mismatch(saved["fingerprint"], Description(fingerprint, defaults=fingerprint))
            or mismatch(saved["objects"], Description(objects, defaults=objects))
        )
        if changed.startswith("key "):
            changed += "; was rng left as None?"
        if changed:
            self.refuse(changed)
        self.revision = saved["revision"]
        return saved["state"]

    def _write(self) -> None:
        if not self._unsaved:
            return
        content = {
            "checkpoint": _LAYOUT,
            "revision": REVISION,
            "identity": self._identity.settings,
            "fingerprint": self._identity.fingerprint,
            "objects": self._identity.objects,
            "state": self.state,
        }
        if self._result and not self._checkpoint._in_folder:
            content["result"] = self._result()
        try:
            with atomic_writer(self.path) as file:
                write_archive(file, content, DECLARED)
            self._unsaved = False
        except OSError as error:
            message = f"{self.path}: {error.strerror or error}; any earlier checkpoint stands"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._written = time.monotonic()


def is_checkpoint(saved: Any) -> bool:
    entries = {"checkpoint", "identity", "fingerprint", "state"}
    return isinstance(saved, dict) and saved.keys() >= entries


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Its entries as this version writes them."""
    if path.is_dir():
        raise ValueError(f"checkpoint must be a file, but {path} is a folder")
    try:
        saved = read_archive(path, DECLARED)
    except UnknownKindError:
        saved = None
    except ValueError as error:
        raise ValueError(
            f"cannot go on from the checkpoint: {error}. Delete that file to do its work again"
        ) from None
    if not is_checkpoint(saved):
        raise ValueError(f"{path} exists, and is not a checkpoint; use another path")
    if saved["checkpoint"] != _LAYOUT:
        raise ValueError(f"{path} is a checkpoint of a newer format; upgrade hermfast")
    return saved if "objects" in saved else _from_first_release(saved)


def _from_first_release(saved: dict[str, Any]) -> dict[str, Any]:
    """Version 0.1.0 described no objects, but kept each network's repr among the settings."""
    replicas = saved["identity"].get("replicas", [])
    networks = [network_settings(entry.pop("network")) for entry in replicas if "network" in entry]
    return saved | {"revision": 0, "objects": {"networks": networks} if networks else {}}
