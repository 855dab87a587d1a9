"""``sweep``: run the cells of a grid that a folder does not hold yet."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from hermfast._core.checks import flag, integer, number
from hermfast._core.progress import progress_bar
from hermfast._core.signals import sigterm_as_exit
from hermfast._core.threads import thread_count
from hermfast.experiments.settings.named_code import named_code
from hermfast.experiments.sweeps import cluster, local
from hermfast.experiments.sweeps.estimate import try_out
from hermfast.experiments.sweeps.extension import Extension, extensions_asked
from hermfast.experiments.sweeps.folder import SweepFolder, is_sweep
from hermfast.experiments.sweeps.functions import FUNCTION, Call, input_paths
from hermfast.experiments.sweeps.grid import Cell, distinct_experiments, launch_name, launches
from hermfast.experiments.sweeps.isolation import CellWarning
from hermfast.experiments.sweeps.manifest import Manifest
from hermfast.experiments.sweeps.request import cells_asked
from hermfast.experiments.sweeps.users_code import packed
from hermfast.experiments.sweeps.values import plain
from hermfast.experiments.sweeps.work import (
    DIVERGED,
    DONE,
    FAILED,
    Finished,
    Launch,
    Results,
    run_launch,
)
from hermfast.io.code_changes import Code
from hermfast.io.files import PathLike
from hermfast.learners.loop.checkpoint import EVERY

PENDING = "pending"


@dataclass(frozen=True, kw_only=True, repr=False)
class SweepReport:
    """What became of the cells that were asked for, each named as in "lr=0.1 replica=0".

    Attributes:
        folder: where the cells are kept.
        status: cell → "done", "diverged", "failed", or in a dry run "pending".
        problems: cell → why it failed, or in a dry run why its trial did.
        ran: how many cells this call ran; the others were there already.
        busy_seconds: the time that they took, summed over workers, without any scheduling.
        complete: whether the folder has every cell of the grid, and so its CSV files.
        estimated_seconds: from a dry run, the time that the pending cells need on one worker;
            NaN for a function.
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
    experiment: PathLike | Mapping[str, Any] | Callable[..., Any],
    grid: Mapping[str, Any],
    *,
    out: PathLike,
    replicas: int | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    shard: tuple[int, int] | None = None,
    dry_run: bool = False,
    checkpoint_every: float = EVERY,
    keep_checkpoints: bool = False,
    level: float | None = None,
    progress: bool | None = None,
    allow_changed_code: bool = False,
) -> SweepReport:
    """Run an experiment for every combination of the grid's values, and each of its replicas.

    Such a cell depends on its own settings alone. Finished ones are kept in the folder ``out``,
    and skipped by a later call; those that failed are tried again. ``load_sweep`` reads them.

    Args:
        experiment: a preset's name, a TOML file, or its contents as a dict. Or a function, which
            is called as ``function(rng=key, **point)`` and returns a Result or a mapping of
            numbers.
        grid: key → values, with dotted keys as in "network.width"; or argument → values.
        replicas, seed: replica r has the key ``Key.from_rng(seed).for_replica(r)``. By default
            the experiment's own; for a function, one replica and seed 0.
        overrides: key → one value for all cells, such as ``{"network.width": 64}``.
        workers: local processes. By default one for each core, or one in all for a GPU.
        scheduler: instead, a Dask ``Client``, a cluster, or a scheduler's address.
        shard: (i, n) runs every n-th cell from the i-th, for 0 ≤ i < n, as one job of an array.
        dry_run: write nothing; list the cells, and time short trials of a few. A function
            is not called.
        checkpoint_every: seconds between the checkpoints of a cell. A function has none, and
            nor has a cell whose Dask worker cannot see ``out``.
        keep_checkpoints: keep those of finished cells, so that a later call can ask for more
            steps. The folder remembers this.
        level: the |overlap| that counts as recovery, in place of ``stop_at``. The folder
            remembers it too, and it changes no cell.
        allow_changed_code: keep the folder's cells though the function, a registered source or
            link, or something that they use has changed. By default that is refused.

    >>> import tempfile
    >>> small = {"steps": 100, "replicas": 2, "data": {"dim": 4, "skewness": 0.5}}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     sweep(small, {"lr": [0.01, 0.1]}, out=out, overrides={"network.width": 8}, workers=1)
    4 cells: 4 done
    >>> def square(rng, x):
    ...     return {"y": x**2}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     sweep(square, {"x": [1, 2, 3]}, out=out, replicas=2, workers=1)
    6 cells: 6 done
    """
    function = experiment if callable(experiment) else None
    given = {"replicas": replicas, "seed": seed}
    randomness = {name: plain(value) for name, value in given.items() if value is not None}
    folder = SweepFolder(out)
    all_cells = cells_asked(experiment, grid, overrides, randomness, folder.values_of)
    shard = _checked_shard(shard)
    cells = all_cells[shard[0] :: shard[1]]
    if scheduler is not None and workers is not None:
        raise ValueError("workers counts local processes; give it or a scheduler, but not both")
    workers = None if workers is None else integer("workers", workers, 1)
    every = number("checkpoint_every", checkpoint_every, 0)
    if flag("keep_checkpoints", keep_checkpoints) and function is not None:
        raise ValueError("a swept function has no checkpoints to keep; leave keep_checkpoints out")

    manifest = _manifest(folder, all_cells, keep_checkpoints, level)
    settings = [each.document() for each in distinct_experiments(all_cells)]
    code = Code({FUNCTION: function} | named_code(settings, manifest.inputs))
    manifest = manifest._replace(code=code.digests)
    folder.check(manifest)
    if not flag("allow_changed_code", allow_changed_code):
        folder.check_code(manifest)
    extension = Extension(folder, manifest, cells)
    status = {str(cell): _status_before(folder, cell) for cell in cells}
    pending = [cell for cell in cells if status[str(cell)] == PENDING]
    folder.check_faults(manifest, function, adding=bool(pending))
    report = SweepReport(folder=Path(out), status=status, problems={}, ran=0, complete=False)
    warn_once: Callable[..., None] = cache(partial(warnings.warn, stacklevel=2))
    if flag("dry_run", dry_run):
        warned: list[CellWarning] = []
        with code.running():
            seconds, problems = try_out(pending, warned)
        for warning in warned:
            warn_once(*warning)
        return replace(report, estimated_seconds=seconds, problems=problems)

    groups = _groups(pending, extension)
    on_cluster = scheduler is not None and bool(pending)
    processes, threads = (0, 1) if on_cluster else _local_shape(workers, groups.values())

    def prepared_launches(token: Path | None) -> Iterator[Launch]:
        for name, group in groups.items():
            extension.prepare(group)
            documents = [cell.document() for cell in group]
            paths = (path for document in documents for path in input_paths(document))
            first = group[0].experiment
            yield Launch(
                name,
                documents,
                inputs={path: manifest.inputs[path] for path in paths},
                threads=threads,
                checkpoints=folder.checkpoints(name),
                every=every,
                keep_checkpoints=manifest.keeps_checkpoints,
                token=token,
                arguments=first.given if isinstance(first, Call) else {},
            )

    busy_seconds = 0.0
    with ExitStack() as stack:
        stack.enter_context(sigterm_as_exit())
        # What can be refused comes before any writing.
        run: Callable[[Iterator[Launch]], Results]
        if on_cluster:
            run = stack.enter_context(cluster.connected(scheduler, packed(code))).run
        elif processes > 1:
            run = partial(local.run_on_processes, packed(code), processes, threads)
        else:
            stack.enter_context(code.running())
            run = partial(_run_here, function)
        stack.enter_context(folder.joined_by(manifest, shard, adding=bool(pending)))
        token = stack.enter_context(folder.token()) if on_cluster else None
        bar = progress_bar(progress, total=len(pending), unit="cell", smoothing=0.02)
        stack.enter_context(bar)
        for launch, outcomes in stack.enter_context(closing(run(prepared_launches(token)))):
            for cell, finished in zip(groups[launch.name], outcomes, strict=True):
                folder.write(cell.id, finished.file)
                status[str(cell)] = finished.status
                busy_seconds += finished.seconds
                if finished.status == FAILED:
                    report.problems[str(cell)] = finished.problem
            _clear_up_after(launch, groups[launch.name], outcomes, folder, extension)
            bar.update(len(outcomes))
            for warning in outcomes[0].warnings:
                warn_once(*warning)
        complete = folder.ids() >= {cell.id for cell in all_cells}
        if complete:
            folder.write_tables()
            folder.tidy_up()
    return replace(report, ran=len(pending), complete=complete, busy_seconds=busy_seconds)


def _run_here(function: Callable[..., Any] | None, launches: Iterator[Launch]) -> Results:
    return ((launch, run_launch(launch, function)) for launch in launches)


def _manifest(
    folder: SweepFolder, cells: list[Cell], keep_checkpoints: bool, level: float | None
) -> Manifest:
    manifest = Manifest.of(cells)
    kept_before = is_sweep(folder.path) and folder.manifest().keeps_checkpoints
    return manifest._replace(
        keeps_checkpoints=bool(keep_checkpoints or kept_before),
        extensions=extensions_asked(folder, manifest, cells),
        level=None if level is None else number("level", level, 0, 1),
    )


def _status_before(folder: SweepFolder, cell: Cell) -> str:
    status = folder.status(cell.id)
    return status if status in (DONE, DIVERGED) else PENDING


def _groups(pending: list[Cell], extension: Extension) -> dict[str, list[Cell]]:
    """By their launch's name. Cells that resume stay in the group that made their checkpoint."""
    continued = [cell for cell in pending if extension.continues(cell)]
    fresh = [cell for cell in pending if not extension.continues(cell)]
    groups = [*launches(continued), *launches(fresh)]
    return {launch_name([cell.id for cell in group]): group for group in groups}


def _local_shape(workers: int | None, groups: Collection[list[Cell]]) -> tuple[int, int]:
    """How many processes, and how many threads in each. One process is the driver's own."""
    cores = workers or thread_count()
    on_gpu = any(group[0].experiment.device == "cuda" for group in groups)
    processes = 1 if on_gpu and workers is None else max(1, min(cores, len(groups)))
    return processes, cores // processes


def _clear_up_after(
    launch: Launch,
    cells: list[Cell],
    outcomes: list[Finished],
    folder: SweepFolder,
    extension: Extension,
) -> None:
    """A launch with a failure keeps its checkpoints, and the cells that it was to replace."""
    has_failed = any(finished.status == FAILED for finished in outcomes)
    if not has_failed:
        extension.remove_replaced(cells)
    if not ((has_failed or launch.keep_checkpoints) and folder.holds_checkpoints(launch.name)):
        folder.forget_checkpoints(launch.name)


def _checked_shard(shard: Any) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    if not isinstance(shard, Sequence) or len(shard) != 2:
        raise TypeError(f"shard must be a pair (index, count), got {shard!r}")
    count = integer("the number of shards", shard[1], 1)
    return integer("the shard's index, which counts from 0,", shard[0], 0, count - 1), count
