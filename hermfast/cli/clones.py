"""The command that asks which statistics of a labelled table a network uses."""

import json
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hermfast.cli import experiments, reading
from hermfast.cli.options import Overwrite
from hermfast.io.readers.choices import ReadOptions
from hermfast.io.readers.files import read_contents
from hermfast.io.readers.labelled import read_samples, some_classes


@reading.with_read_flags
def clones(
    file: Annotated[Path, Argument(help="A table or an array, as for fit.")],
    *,
    labels: Annotated[
        str, Option(help="The column of classes, by name or position, or a file of them.")
    ],
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The two to tell apart, if there are more.")
    ] = None,
    out: Annotated[Path | None, Option(help="Output folder. Default: one in results/.")] = None,
    overrides: experiments.Overrides = None,
    options: ReadOptions,
    progress: experiments.Progress = None,
    overwrite: Overwrite = False,
) -> None:
    """Which statistics of your data does a network use?

    Fits clones of each class that keep more and more of it, trains networks on them, and tests on
    real rows that were held out. It runs the preset clones, whose keys --set changes.
    """
    defaults = ReadOptions()._asdict()
    data = {key: value for key, value in options._asdict().items() if value != defaults[key]}
    data |= {"file": str(file), **_from_the_file(file, options, labels, classes)}
    changes = [f"data.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in data.items()]
    experiments.run(
        "clones", out, changes + (overrides or []), progress=progress, overwrite=overwrite
    )


@reading.advice_as_flags()
def _from_the_file(
    file: Path, options: ReadOptions, labels: str, classes: str | None
) -> dict[str, Any]:
    """The keys that say where the labels are, which two count, and how columns are scaled."""
    is_file = Path(labels).is_file() and not _has_column(file, options, labels)
    column = None if is_file else reading.column_key(labels)
    with warnings.catch_warnings(action="ignore"):  # the run reads it again, and warns then
        labels_file = Path(labels) if is_file else None
        samples = read_samples(file, options._replace(labels=column), labels_file)
    assert samples.classes is not None
    present = some_classes(samples.classes)
    chosen = present if classes is None else [word.strip() for word in classes.split(",")]
    if len(chosen) != 2:
        raise ValueError(f"--classes must name two of the classes {present}, with a comma between")
    place = {"labels.file": labels} if is_file else {"label_column": column}
    is_table = samples.values.ndim == 2  # an image's pixels share their unit
    return place | {"classes": chosen, "scale_columns": is_table}


def _has_column(file: Path, options: ReadOptions, name: str) -> bool:
    *_, labels = read_contents(file, options._replace(labels=name, labels_may_be_absent=True))
    return labels is not None
