"""``sweep``: run the cells of a grid that a folder does not hold yet."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hermfast._core.checks import flag, integer, number
from hermfast._core.progress import progress_bar
from hermfast._core.signals import sigterm_as_exit
from hermfast._core.threads import thread_count
from hermfast.experiments.settings import toml_files
from hermfast.experiments.settings.inputs import paths_in
from hermfast.experiments.sweeps import cluster, local
from hermfast.experiments.sweeps.cell_warnings import Relay
from hermfast.experiments.sweeps.estimate import try_out
from hermfast.experiments.sweeps.folder import SweepFolder
from hermfast.experiments.sweeps.grid import Cell, cells_of, launches, plain
from hermfast.experiments.sweeps.manifest import Manifest
from hermfast.experiments.sweeps.work import DIVERGED, DONE, FAILED, Job
from hermfast.io.files import PathLike
from hermfast.learners.loop.checkpoint import EVERY

PENDING = "pending"


@dataclass(frozen=True, kw_only=True, repr=False)
class SweepReport:
    """What became of the cells that were asked for, each named as in "lr=0.1 replica=0".

    Attributes:
        status: cell → "done", "diverged", "failed", or in a dry run "pending".
        problems: cell → why it failed, or in a dry run why its trial did.
        ran: how many cells this call ran; the others were there already.
        busy_seconds: the time that they took, summed over workers, without any scheduling.
        complete: whether the folder has every cell of the grid, and so its CSV.
        estimated_seconds: from a dry run, the time that the pending cells need on one worker.
    """

    folder: Path
    status: dict[str, str]
    problems: dict[str, str]
    ran: int
    complete: bool
    busy_seconds: float = 0
    estimated_seconds: float | None = None

    @property
    def ok(self) -> bool:
        """Whether no cell failed or diverged, and no trial failed."""
        return not self.problems and not {FAILED, DIVERGED} & set(self.status.values())

    def __repr__(self) -> str:
        states = list(self.status.values())
        counts = (
            f"{states.count(s)} {s}" for s in (DONE, DIVERGED, FAILED, PENDING) if s in states
        )
        return f"{len(states)} cells: {', '.join(counts) or 'none'}"


def sweep(
    experiment: PathLike | Mapping[str, Any],
    grid: Mapping[str, Any],
    *,
    out: PathLike,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    shard: tuple[int, int] | None = None,
    dry_run: bool = False,
    checkpoint_every: float = EVERY,
    progress: bool | None = None,
) -> SweepReport:
    """Run an experiment for every combination of the grid's values, and each of its replicas.

    Such a cell depends on its own settings alone. Finished ones are kept in the folder ``out``,
    and skipped by a later call; those that failed are tried again. ``load_sweep`` reads them.

    Args:
        experiment: a preset's name, a TOML file, or its contents as a dict.
        grid: key → values, with dotted keys as in "network.width".
        overrides: key → one value for all cells, such as ``{"replicas": 5}``.
        workers: local processes. By default one for each core, or one in all for a GPU.
        scheduler: instead, a Dask ``Client``, a cluster, or a scheduler's address.
        shard: (i, n) runs every n-th cell from the i-th, for 0 ≤ i < n, as one job of an array.
        dry_run: write nothing; list the cells, and time short trials of a few.
        checkpoint_every: seconds between the checkpoints of a cell that runs on this machine.

    >>> import tempfile
    >>> small = {"steps": 100, "replicas": 2, "data": {"dim": 4, "skewness": 0.5}}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     sweep(small, {"lr": [0.01, 0.1]}, out=out, overrides={"network.width": 8}, workers=1)
    4 cells: 4 done
    """
    everything, part = cells_of(_document(experiment, overrides), grid), _checked_shard(shard)
    cells, folder = everything[part[0] :: part[1]], SweepFolder(out)
    if scheduler is not None and workers is not None:
        raise ValueError("workers counts local processes, so it cannot go with a scheduler")
    workers = None if workers is None else integer("workers", workers, 1)
    every, manifest = number("checkpoint_every", checkpoint_every, 0), Manifest.of(everything)
    folder.check(manifest)
    found = {str(cell): folder.status(cell.id) for cell in cells}
    status = {
        name: state if state in (DONE, DIVERGED) else PENDING for name, state in found.items()
    }
    pending = [cell for cell in cells if status[str(cell)] == PENDING]
    folder.check_corrections(manifest, adding=bool(pending))
    report = SweepReport(folder=folder.path, status=status, problems={}, ran=0, complete=False)
    if flag("dry_run", dry_run):
        seconds, problems = try_out(pending)
        return replace(report, estimated_seconds=seconds, problems=problems)

    groups, busy = {_job_name(group): group for group in launches(pending)}, 0.0
    with ExitStack() as stack:
        stack.enter_context(sigterm_as_exit())
        jobs = (_job(name, group, manifest) for name, group in groups.items())
        if scheduler is not None and pending:
            results = cluster.run_on_cluster(
                jobs, stack.enter_context(cluster.connected(scheduler))
            )
        else:
            processes, threads = _local_shape(workers, groups.values())
            kept = (
                job._replace(threads=threads, checkpoints=folder.checkpoints(job.name), every=every)
                for job in jobs
            )
            results = local.run_locally(kept, processes)
        stack.enter_context(folder.joined_by(manifest, part, adding=bool(pending)))
        bar = stack.enter_context(
            progress_bar(progress, total=len(pending), unit="cell", smoothing=0.02)
        )
        relay = Relay(stacklevel=2)
        for job, outcomes in stack.enter_context(closing(results)):  # type: ignore[type-var]
            for cell, finished in zip(groups[job.name], outcomes, strict=True):
                folder.write(cell.id, finished.file)
                status[str(cell)], busy = finished.status, busy + finished.seconds
                if finished.status == FAILED:
                    report.problems[str(cell)] = finished.problem
            folder.forget_checkpoints(
                job.name, keep_files=any(o.status == FAILED for o in outcomes)
            )
            bar.update(len(outcomes))
            relay.warn(outcomes[0].warnings)
        if complete := folder.ids() >= {cell.id for cell in everything}:
            folder.write_csv()
            folder.tidy_up()
    return replace(report, ran=len(pending), complete=complete, busy_seconds=busy)


def _job(name: str, cells: list[Cell], manifest: Manifest) -> Job:
    documents = [cell.document() for cell in cells]
    paths = (path for document in documents for path in paths_in(document))
    return Job(name, documents, {path: manifest.inputs[path] for path in paths})


def _local_shape(workers: int | None, groups: Collection[list[Cell]]) -> tuple[int, int]:
    """How many processes, and how many threads in each."""
    cores = workers or thread_count()
    on_gpu = any(group[0].experiment.device == "cuda" for group in groups)
    processes = 1 if on_gpu and workers is None else max(1, min(cores, len(groups)))
    return processes, cores // processes


def _document(experiment: Any, overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    toml_files.check_values(overrides)
    if isinstance(experiment, Mapping):
        toml_files.check_values(experiment)
        document = plain(experiment)
    elif isinstance(experiment, str | os.PathLike):
        document = toml_files.read(toml_files.locate(os.fspath(experiment)))
    else:
        raise TypeError(f"experiment must be a preset's name, a path or a dict, got {experiment!r}")
    if not isinstance(overrides, Mapping | None):
        raise TypeError(f"overrides must be a mapping from keys to values, got {overrides!r}")
    for key, value in plain(overrides or {}).items():
        toml_files.assign(document, key, value)
    return document


def _checked_shard(shard: Any) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    if not isinstance(shard, Sequence) or len(shard) != 2:
        raise TypeError(f"shard must be a pair (index, count), got {shard!r}")
    count = integer("the number of shards", shard[1], 1)
    return integer("the shard's index, which counts from 0,", shard[0], 0, count - 1), count


def _job_name(cells: Sequence[Cell]) -> str:
    ids = " ".join(cell.id for cell in cells)
    return ids if len(cells) == 1 else hashlib.sha256(ids.encode()).hexdigest()[:20]
