"""The folder that a run writes: choosing it before the run, and filling it after."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hermfast.experiments import figures
from hermfast.experiments.experiment import Experiment, Outcome, table_of
from hermfast.store import save

_RESULT, _NETWORKS, _CURVES = "result.npz", "networks.npz", "curves.csv"
_FIGURES = ("figure.png", "figure.pdf")
FILES = (_RESULT, _NETWORKS, _CURVES, *_FIGURES)


@contextmanager
def claimed(out: Path | None, name: str, overwrite: bool) -> Iterator[Path]:
    """A writable folder for a run. One made here is removed again if the run leaves it empty."""
    if out is None and not overwrite:
        folder, made = _new_folder(Path("results") / name), True
    else:
        folder = out or Path("results") / name
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"--out must be a folder, but {folder} is a file")
        if (earlier := files_in(folder)) and not overwrite:
            raise ValueError(
                f"{folder} already holds {', '.join(earlier)}; "
                "choose another --out, or add --overwrite"
            )
        made = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()  # better to fail now than after the run
    try:
        yield folder
    finally:
        if made:
            with suppress(OSError):
                folder.rmdir()


def write(folder: Path, experiment: Experiment, outcome: Outcome, overwrite: bool) -> Path:
    """Write a run's files, the result first, and return where they went.

    If another run has filled the folder meanwhile, they go to a new one beside it.
    """
    if files_in(folder) and not overwrite:
        folder = _new_folder(folder.resolve())
    folder.mkdir(parents=True, exist_ok=True)
    save(folder / _RESULT, outcome.result)
    (folder / _NETWORKS).unlink(missing_ok=True)
    if outcome.networks:
        save(folder / _NETWORKS, outcome.networks)
    table_of(outcome.result).to_csv(folder / _CURVES)
    figure = experiment.draw(outcome.result)
    for name in _FIGURES:
        figures.write(figure, folder / name)
    return folder


def result_file(path: Path) -> Path:
    """The result in a run's folder; any other path unchanged."""
    return path / _RESULT if path.is_dir() else path


def files_in(folder: Path) -> list[str]:
    return [name for name in FILES if (folder / name).exists()]


def _new_folder(base: Path) -> Path:
    """The first of base, base-2, base-3, … that this call manages to create."""
    base.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = base if number == 1 else base.with_name(f"{base.name}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
