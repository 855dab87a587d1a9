"""What a worker does: settings in, and each cell's finished file out, as bytes."""

import io
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from hermfast._version import __version__
from hermfast.experiments import kinds
from hermfast.experiments.experiment import Experiment, Outcome, any_diverged, table_of
from hermfast.experiments.recipes.parts.networks import NetworkExperiment, run_together
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.inputs import Contents, digest, with_paths, write_contents
from hermfast.experiments.sweeps import cell_warnings
from hermfast.io.archive import write_archive
from hermfast.learners.loop.checkpoint import EVERY, Checkpoint
from hermfast.result import Result
from hermfast.store import CODECS

DONE, DIVERGED, FAILED = "done", "diverged", "failed"


class Job(NamedTuple):
    """Cells that run together."""

    name: str
    documents: list[dict[str, Any]]
    inputs: Mapping[str, str]  # path → the digest by which its cells were named
    threads: int = 1
    checkpoints: Path | None = None
    every: float = EVERY
    version: str = __version__


class Finished(NamedTuple):
    status: str
    problem: str
    file: bytes
    seconds: float = 0  # in the experiment itself
    warnings: tuple[cell_warnings.CellWarning, ...] = ()  # of the whole job


class _CellCheckpoint(Checkpoint):
    _least_seconds = 5  # most cells are short, and their own file follows at once


def run_job(job: Job, contents: Contents | None = None) -> list[Finished]:
    """``contents`` stand in for the files that the settings name, on a machine that lacks them."""
    if job.version != __version__:
        problem = f"the worker has hermfast {__version__}, and the sweep {job.version}"
        return [failure(document, problem) for document in job.documents]
    with ExitStack() as stack:
        stack.enter_context(_calm.held())
        warned = stack.enter_context(cell_warnings.collected())
        moved = (
            write_contents(contents, Path(stack.enter_context(tempfile.TemporaryDirectory())))
            if contents
            else {}
        )
        if job.checkpoints is not None:
            job.checkpoints.mkdir(parents=True, exist_ok=True)
        context = Context(False, job.threads, job.checkpoints, job.every, _CellCheckpoint)
        if not (problem := _edited(job, moved)):
            found = _run_cells(job.documents, moved, context)
            problem = _edited(job, moved)
        if problem:
            found = [failure(document, problem) for document in job.documents]
        return [cell._replace(warnings=tuple(warned)) for cell in found]


def _edited(job: Job, moved: dict[str, str]) -> str:
    for path, expected in job.inputs.items():
        if not Path(local := moved.get(path, path)).exists() or digest(local) != expected:
            return f"{path} has changed since the sweep began"
    return ""


def _run_cells(
    documents: list[dict[str, Any]], moved: dict[str, str], context: Context
) -> list[Finished]:
    try:
        local = (with_paths(document, lambda path: moved.get(path, path)) for document in documents)
        experiments, began = list(map(kinds.parse, local)), time.perf_counter()
        outcomes = _outcomes(experiments, context)
        each = (time.perf_counter() - began) / len(documents)
        return [cell._replace(seconds=each) for cell in map(_finished, documents, outcomes)]
    except Exception as error:
        if len(documents) == 1:
            plain = isinstance(error, ValueError | TypeError)
            return [
                failure(documents[0], str(error) if plain else f"{type(error).__name__}: {error}")
            ]
    # Halving finds the cells that cannot share a launch, and keeps the rest together.
    half, context = len(documents) // 2, replace(context, checkpoints=None)
    return _run_cells(documents[:half], moved, context) + _run_cells(
        documents[half:], moved, context
    )


def _outcomes(experiments: list[Experiment], context: Context) -> list[Outcome]:
    networks = [
        experiment for experiment in experiments if isinstance(experiment, NetworkExperiment)
    ]
    if networks:
        return run_together(networks, context)
    # The replicas of one setting. Each keeps its lines of the table, which hold its numbers.
    first, last = experiments[0].first_replica, experiments[-1].first_replica
    if last - first >= 2 * len(experiments):
        raise ValueError("these replicas are too far apart to share a launch")
    whole = experiments[0].model_copy(update={"replicas": last + 1 - first}).run(context)
    tables = dict(table_of(whole.result).groups("replica"))
    return [experiment.report(tables[experiment.first_replica]) for experiment in experiments]


def _finished(document: dict[str, Any], outcome: Outcome) -> Finished:
    result = outcome.result
    (result.settings if isinstance(result, Result) else result)["experiment"] = document
    return _packed(document, DIVERGED if any_diverged(result) else DONE, "", outcome)


def failure(document: dict[str, Any], problem: str) -> Finished:
    return _packed(document, FAILED, " ".join(problem.split()), Outcome(None))


def _packed(document: dict[str, Any], status: str, problem: str, outcome: Outcome) -> Finished:
    record = {"experiment": document, "status": status, "problem": problem, **outcome._asdict()}
    write_archive(file := io.BytesIO(), record, CODECS)
    return Finished(status, problem, file.getvalue())


class _Calm:
    """One BLAS thread, since its bits depend on their number, and warnings kept for the driver.

    Both belong to the process, so the first of a worker's threads sets them and the last restores.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._stack = threading.Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
                self._stack.enter_context(cell_warnings.diverted())
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._stack.close()


_calm, _thread_pools = _Calm(), cache(ThreadpoolController)
