"""What a worker does: settings in, and each cell's finished file out, as bytes."""

import io
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from hermfast._core.signals import is_from_signal
from hermfast._version import __version__
from hermfast.experiments import kinds
from hermfast.experiments.experiment import (
    Experiment,
    JointExperiment,
    Outcome,
    any_diverged,
    table_of,
)
from hermfast.experiments.runs.context import Context, FolderCheckpoint
from hermfast.experiments.settings.inputs import Contents, digest, with_paths, write_contents
from hermfast.experiments.sweeps import cell_warnings, functions, users_code
from hermfast.experiments.sweeps.cell_warnings import CellWarning
from hermfast.experiments.sweeps.process_settings import ProcessSettings
from hermfast.io.archive import write_archive
from hermfast.io.registry import DECLARED
from hermfast.learners.loop.checkpoint import EVERY
from hermfast.result import DivergenceWarning, Result, rows_of

DONE = "done"
DIVERGED = "diverged"
FAILED = "failed"

_UNSEEN_FOLDER = CellWarning(
    UserWarning,
    "a worker cannot write to the sweep's folder, so its cells keep no checkpoints and go on "
    "from none; put the folder on a disk that the workers share",
)
_process_settings = ProcessSettings()


class Token(NamedTuple):
    """A file of random text in the sweep's folder. A path alone may lead to another disk."""

    path: Path
    text: str

    def is_within_reach(self) -> bool:
        with suppress(OSError, ValueError):
            return self.path.read_text() == self.text and os.access(self.path.parent, os.W_OK)
        return False


class Launch(NamedTuple):
    """Cells that run together."""

    name: str
    documents: list[dict[str, Any]]
    inputs: Mapping[str, str]  # path → the digest by which its cells were named
    threads: int = 1
    checkpoints: Path | None = None
    every: float = EVERY
    keep_checkpoints: bool = False
    token: Token | None = None  # for a worker that may be on another machine
    version: str = __version__
    arguments: Mapping[str, Any] = {}  # of a function, as they were given


class Finished(NamedTuple):
    status: str
    problem: str
    file: bytes
    seconds: float = 0  # in the experiment itself
    warnings: tuple[CellWarning, ...] = ()  # of the whole launch


class _CellCheckpoint(FolderCheckpoint):
    _least_seconds = 5  # most cells are short, and their own file follows at once


def run_sent(launch: Launch, code: bytes, contents: Contents | None = None) -> list[Finished]:
    """``run_launch`` in another process than the driver's, with the user's code packed."""
    try:
        function = users_code.unpack(code)
    except Exception as error:
        return failures(launch, f"the worker cannot load your code: {_explained(error)}")
    return run_launch(launch, function, contents)


def run_launch(
    launch: Launch, function: Callable[..., Any] | None = None, contents: Contents | None = None
) -> list[Finished]:
    """``contents`` stand in for the files that the settings name, on a machine that lacks them."""
    if launch.version != __version__:
        problem = f"the worker has hermfast {__version__}, and the sweep {launch.version}"
        return failures(launch, problem)
    with _process_settings.applied(), cell_warnings.collected() as warned:
        if function is None:
            cells = _run_experiments(launch, contents, _context(launch, warned))
        else:
            cells = [_run_function(function, launch, warned)]
    news = tuple(w for w in warned if w.category is not DivergenceWarning)  # a status tells that
    return [cell._replace(warnings=news) for cell in cells]


def _context(launch: Launch, warned: list[CellWarning]) -> Context:
    checkpoints = launch.checkpoints
    if launch.token is not None and not launch.token.is_within_reach():
        checkpoints = None
        if launch.keep_checkpoints:
            warned.append(_UNSEEN_FOLDER)
    if checkpoints is not None:
        checkpoints.mkdir(parents=True, exist_ok=True)
    kind_of_checkpoint = FolderCheckpoint if launch.keep_checkpoints else _CellCheckpoint
    return Context(False, launch.threads, checkpoints, launch.every, kind_of_checkpoint)


@contextmanager
def _exit_as_error() -> Iterator[None]:
    """A cell that calls ``sys.exit`` ends only itself."""
    try:
        yield
    except SystemExit as error:
        if is_from_signal(error):
            raise
        raise ValueError(f"the cell called sys.exit({error.code!r})") from None


def _run_function(
    function: Callable[..., Any], launch: Launch, warned: list[CellWarning]
) -> Finished:
    (document,) = launch.documents
    began = time.perf_counter()
    try:
        with _exit_as_error():
            result = functions.call(function, document, dict(launch.arguments))
        seconds = time.perf_counter() - began
        if isinstance(result, Result):
            has_diverged = any_diverged(result)
        else:
            has_diverged = any(warning.category is DivergenceWarning for warning in warned)
        status = DIVERGED if has_diverged else DONE
        return _packed(document, status, "", Outcome(result))._replace(seconds=seconds)
    except Exception as error:
        return _failure(document, _explained(error))


def _run_experiments(launch: Launch, contents: Contents | None, context: Context) -> list[Finished]:
    with ExitStack() as stack:
        local_paths = {}
        if contents:
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            local_paths = write_contents(contents, Path(scratch))
        if problem := _edited_input(launch, local_paths):
            return failures(launch, problem)
        cells = _run_cells(launch.documents, local_paths, context)
        if problem := _edited_input(launch, local_paths):
            return failures(launch, problem)
        return cells


def _edited_input(launch: Launch, local_paths: dict[str, str]) -> str:
    for path, expected in launch.inputs.items():
        local = local_paths.get(path, path)
        if not Path(local).exists() or digest(local) != expected:
            return f"{path} has changed since the sweep began"
    return ""


def _run_cells(
    documents: list[dict[str, Any]], local_paths: dict[str, str], context: Context
) -> list[Finished]:
    try:
        experiments = [
            kinds.parse(with_paths(document, lambda path: local_paths.get(path, path)))
            for document in documents
        ]
        began = time.perf_counter()
        with _exit_as_error():
            outcomes = _outcomes(experiments, context)
        each = (time.perf_counter() - began) / len(documents)
        return [cell._replace(seconds=each) for cell in map(_finished, documents, outcomes)]
    except Exception as error:
        if len(documents) == 1:
            return [_failure(documents[0], _explained(error))]
    # Halving finds the cells that cannot share a launch, and keeps the rest together.
    half = len(documents) // 2
    context = replace(context, checkpoints=None)
    first_half = _run_cells(documents[:half], local_paths, context)
    return first_half + _run_cells(documents[half:], local_paths, context)


def _outcomes(experiments: list[Experiment], context: Context) -> list[Outcome]:
    if isinstance(experiments[0], JointExperiment):
        return experiments[0].run_together(experiments, context)
    # The replicas of one setting. Each keeps its rows of a Result, or its lines of a table.
    first = experiments[0].first_replica
    last = experiments[-1].first_replica
    if last - first >= 2 * len(experiments):
        raise ValueError("these replicas are too far apart to share a launch")
    whole = experiments[0].model_copy(update={"replicas": last + 1 - first}).run(context)
    if isinstance(whole.result, Result):
        return [_one_replica(whole, experiment.first_replica) for experiment in experiments]
    tables = dict(table_of(whole.result).groups("replica"))
    return [experiment.report(tables[experiment.first_replica]) for experiment in experiments]


def _one_replica(whole: Outcome, replica: int) -> Outcome:
    rows = whole.result.replica == replica
    return Outcome(rows_of(whole.result, rows), list(compress(whole.networks, rows)))


def _finished(document: dict[str, Any], outcome: Outcome) -> Finished:
    result = outcome.result
    (result.settings if isinstance(result, Result) else result)["experiment"] = document
    return _packed(document, DIVERGED if any_diverged(result) else DONE, "", outcome)


def _explained(error: Exception) -> str:
    speaks_for_itself = isinstance(error, ValueError | TypeError) and str(error)
    return str(error) if speaks_for_itself else f"{type(error).__name__}: {error}"


def failures(launch: Launch, problem: str) -> list[Finished]:
    return [_failure(document, problem) for document in launch.documents]


def _failure(document: dict[str, Any], problem: str) -> Finished:
    return _packed(document, FAILED, " ".join(problem.split()), Outcome(None))


def _packed(document: dict[str, Any], status: str, problem: str, outcome: Outcome) -> Finished:
    record = {"experiment": document, "status": status, "problem": problem, **outcome._asdict()}
    file = io.BytesIO()
    write_archive(file, record, DECLARED)
    return Finished(status, problem, file.getvalue())
