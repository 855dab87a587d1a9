"""The commands that run experiments, and draw what they leave."""

import math
import sys
from contextlib import chdir
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hermfast._core.checks import number
from hermfast._core.progress import whole_job
from hermfast._core.signals import sigterm_as_exit
from hermfast._core.text import printable
from hermfast._core.threads import thread_count
from hermfast.cli.options import Imports, Overwrite
from hermfast.experiments.runs.file_names import CURVES
from hermfast.experiments.settings import toml_files
from hermfast.learners.loop.checkpoint import EVERY

if TYPE_CHECKING:
    from hermfast.experiments.sweeps.driver import SweepReport

Name = Annotated[str, Argument(metavar="NAME_OR_TOML", help="A preset, or a TOML file.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a key, as in network.width=64."),
]
Device = Annotated[str | None, Option(help="cpu or cuda. Default: the device key.")]
Every = Annotated[
    float, Option("--checkpoint-every", metavar="SECONDS", help="Time between checkpoints.")
]
Progress = Annotated[bool | None, Option(help="A bar, or in a log a line every 30 s. Default: on.")]
AllowChangedCode = Annotated[
    bool,
    Option("--allow-changed-code", help="Resume after edits to your code that change no result."),
]
Level = Annotated[float | None, Option(help="For a sweep: the |overlap| that counts as recovery.")]
Reference = Annotated[
    str | None, Option(metavar="TEST", help="For a sweep: the test from which the others part.")
]

_SHOWN_PROBLEMS = 10


def _changes(overrides: list[str] | None, device: str | None) -> list[str]:
    return (overrides or []) + ([] if device is None else [f"device={device}"])


def _say_stopped(folder: Path) -> None:
    print(f"Stopped. Run the same command to resume from {folder}", file=sys.stderr)


def run(
    experiment: Name,
    out: Annotated[Path | None, Option(help="Output folder. Default: one in results/.")] = None,
    overrides: Overrides = None,
    device: Device = None,
    threads: Annotated[int | None, Option(help="Default: every core.")] = None,
    every: Every = EVERY,
    progress: Progress = None,
    overwrite: Overwrite = False,
    allow_changed_code: AllowChangedCode = False,
    imports: Imports = None,
) -> None:
    """Run an experiment; write its result, networks, CSV and figure.

    If it is stopped, the same command resumes from its checkpoint. With the same --out, a finished
    run can be given more steps. Exits with 1 if a replica diverged, after writing everything.
    """
    from hermfast.experiments import kinds
    from hermfast.experiments.experiment import any_diverged
    from hermfast.experiments.runs import folders
    from hermfast.experiments.runs.context import Context

    path = toml_files.locate(experiment)
    every = number("--checkpoint-every", every, 0)
    settings = kinds.parse(toml_files.read(path, _changes(overrides, device)))
    claim = folders.claimed(out, path.stem, settings, overwrite, allow_changed_code)
    with sigterm_as_exit(), claim as folder:
        if folder.resumed:
            print(f"Resuming from {folder.checkpoints.path}", file=sys.stderr)
        try:
            context = Context(progress, threads, folder.checkpoints.path.absolute(), every)
            # The user's code may change the working folder.
            with folder.undoing_a_refusal(), whole_job(progress), folder.code.running(), chdir("."):
                outcome = settings.run(context)
            written = folder.write(outcome)
        except (KeyboardInterrupt, SystemExit):
            if folder.checkpoints.files():
                _say_stopped(folder.path)
            raise
    print(settings.summary(outcome.result))
    print(f"Wrote {', '.join(folders.files_in(written))} to {written}")
    raise typer.Exit(int(any_diverged(outcome.result)))


def sweep(
    experiment: Name,
    out: Annotated[Path, Option(help="The sweep's folder.")],
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=V1,V2", help="A key to vary; repeat for more.")
    ] = None,
    overrides: Overrides = None,
    replicas: Annotated[int | None, Option(help="Default: the replicas key.")] = None,
    device: Device = None,
    workers: Annotated[int | None, Option(help="Local processes. Default: one per core.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use a Dask cluster.")] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Only shard I of N, counting from 0.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the cells and estimate the time.")
    ] = False,
    every: Every = EVERY,
    keep_checkpoints: Annotated[
        bool, Option("--keep-checkpoints", help="So that the cells can be given more steps later.")
    ] = False,
    level: Level = None,
    progress: Progress = None,
    allow_changed_code: AllowChangedCode = False,
    imports: Imports = None,
) -> None:
    """Run an experiment over a grid of settings, times its replicas.

    Finished cells are kept, and skipped the next time. Exits with 1 if a cell failed or diverged,
    after running the rest.
    """
    from hermfast.experiments.sweeps import driver

    document = toml_files.read(toml_files.locate(experiment), _changes(overrides, device))
    try:
        report = driver.sweep(
            document,
            toml_files.grid(grid or []),
            out=out,
            replicas=replicas,
            workers=workers,
            scheduler=scheduler,
            shard=None if shard is None else _shard(shard),
            dry_run=dry_run,
            checkpoint_every=every,
            keep_checkpoints=keep_checkpoints,
            level=level,
            progress=progress,
            allow_changed_code=allow_changed_code,
        )
    except (KeyboardInterrupt, SystemExit):
        _say_stopped(out)
        raise
    if report.estimated_seconds is None:
        _print_outcome(report)
        raise typer.Exit(int(not report.ok))
    for cell, status in report.status.items():
        print(printable(f"{status:<9}{cell}"))
    print(report)
    pending = list(report.status.values()).count(driver.PENDING)
    busy_workers = 1 if scheduler else min(workers or thread_count(), pending)
    print(_estimate(report.estimated_seconds, busy_workers))
    for cell, problem in report.problems.items():
        print(printable(f"would fail: {cell} {problem}"), file=sys.stderr)
    raise typer.Exit(int(bool(report.problems)))


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise ValueError(f"--shard takes I/N, as in 0/16, got {text!r}")
    return int(index), int(count)


def _print_outcome(report: "SweepReport") -> None:
    from hermfast.experiments.sweeps.folder import SUMMARY
    from hermfast.experiments.sweeps.work import DONE, FAILED

    problems = [
        f"{status}: {cell} {report.problems.get(cell, '')}".strip()
        for cell, status in report.status.items()
        if status != DONE
    ]
    if len(problems) > _SHOWN_PROBLEMS:
        problems[_SHOWN_PROBLEMS:] = [f"and {len(problems) - _SHOWN_PROBLEMS} more"]
    for line in problems:
        print(printable(line), file=sys.stderr)
    print(f"{report} ({report.ran} run now)")
    out = report.folder
    if set(report.status.values()) == {FAILED}:
        print("No cell gave a result. Fix the cause, and run it again with the same --out")
    elif report.complete:
        print(f"Wrote {out / CURVES} and {SUMMARY}. For a summary, run hermfast info {out}")
    else:
        print("The last shard will write the CSV")


def _estimate(seconds: float, workers: int) -> str:
    if math.isnan(seconds):
        return "No estimated time: the cells that were tried failed"
    text = f"Estimated time: {timedelta(seconds=round(seconds))} on one worker"
    if workers > 1:
        text += f", or {timedelta(seconds=round(seconds / workers))} on {workers}"
    return text


def list_presets(
    name: Annotated[str | None, Argument(help="Print this preset's TOML, to edit.")] = None,
) -> None:
    """List the presets, or print one."""
    if name is not None:
        sys.stdout.buffer.write(toml_files.locate(name).read_bytes())
        return
    for preset, path in toml_files.presets().items():
        print(f"{preset:<22} {toml_files.read(path)['title']}")
