"""What a worker does: settings in, and each cell's finished file out, as bytes."""

import io
import os
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from hermfast._core.signals import is_from_signal
from hermfast.experiments import kinds
from hermfast.experiments.experiment import (
    Experiment,
    JointExperiment,
    Outcome,
    any_diverged,
    table_of,
)
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.inputs import Contents, digest, with_paths, write_contents
from hermfast.experiments.sweeps import functions, users_code
from hermfast.experiments.sweeps.isolation import CellWarning, isolated
from hermfast.io.archive import write_archive
from hermfast.learners.loop.checkpoint import EVERY
from hermfast.result import DivergenceWarning, Result, rows_of

DONE = "done"
DIVERGED = "diverged"
FAILED = "failed"

_SHORT_CELL_SECONDS = 5  # such a cell needs no last checkpoint, since its own file follows at once
_UNSEEN_FOLDER = CellWarning(
    "a worker cannot write to the sweep's folder, so its cells neither keep checkpoints nor "
    "resume from them; put the folder on a disk that the workers share",
    UserWarning,
)


class Launch(NamedTuple):
    """Cells that run together."""

    name: str
    documents: list[dict[str, Any]]
    inputs: Mapping[str, str]  # path → the digest by which its cells were named
    threads: int = 1
    checkpoints: Path | None = None
    every: float = EVERY
    keep_checkpoints: bool = False
    token: Path | None = None  # a file by which a remote worker knows that it has our disk
    arguments: Mapping[str, Any] = {}  # of a function, as they were given


class Finished(NamedTuple):
    status: str
    problem: str
    file: bytes
    seconds: float = 0  # in the experiment itself
    warnings: tuple[CellWarning, ...] = ()  # of the whole launch


Results: TypeAlias = Generator[tuple[Launch, list[Finished]], None, None]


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
    with isolated() as warned:
        if function is None:
            cells = _run_experiments(launch, contents, _context(launch, warned))
        else:
            cells = [_run_function(function, launch, warned)]
    relayed = tuple(w for w in warned if w.category is not DivergenceWarning)  # see the status
    return [cell._replace(warnings=relayed) for cell in cells]


def _context(launch: Launch, warned: list[CellWarning]) -> Context:
    checkpoints = launch.checkpoints
    token = launch.token
    if token is not None and not (os.path.exists(token) and os.access(token.parent, os.W_OK)):
        checkpoints = None
        if launch.keep_checkpoints:
            warned.append(_UNSEEN_FOLDER)
    if checkpoints is not None:
        checkpoints.mkdir(parents=True, exist_ok=True)
    least_seconds = 0 if launch.keep_checkpoints else _SHORT_CELL_SECONDS
    return Context(False, launch.threads, checkpoints, launch.every, least_seconds)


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
    is_explicit = isinstance(error, ValueError | TypeError) and str(error)
    return str(error) if is_explicit else f"{type(error).__name__}: {error}"


def failures(launch: Launch, problem: str) -> list[Finished]:
    return [_failure(document, problem) for document in launch.documents]


def _failure(document: dict[str, Any], problem: str) -> Finished:
    return _packed(document, FAILED, " ".join(problem.split()), Outcome(None))


def _packed(document: dict[str, Any], status: str, problem: str, outcome: Outcome) -> Finished:
    record = {"experiment": document, "status": status, "problem": problem, **outcome._asdict()}
    file = io.BytesIO()
    write_archive(file, record)
    return Finished(status, problem, file.getvalue())
