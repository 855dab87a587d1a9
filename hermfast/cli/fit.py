"""The command that fits a model to a file."""

import json
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import hermfast as hf
from hermfast._core.checks import one_of
from hermfast.cli.options import Overwrite, refuse_to_replace
from hermfast.cli.reading import File, Label, Labels, read_rows, with_read_flags
from hermfast.cli.sample_files import standard_units_note
from hermfast.cli.tails import LEAST_ROWS, compare_tails
from hermfast.io.files import atomic_writer, checked_target, remove, together
from hermfast.io.readers.choices import ReadOptions
from hermfast.io.readers.scales import column_units
from hermfast.models.column_notes import ColumnNotes, note_columns
from hermfast.models.inputs.fitting import fit_quality
from hermfast_kernels.types import Array

_FORMAT_ENDINGS = re.compile(
    r"(\.(csv|[ts]sv|txt|text|tab|tbl|table|dat|data|asc|prn|log|out|np[yz]|idx(\d-ubyte)?|bin"
    r"|mat|arff|xls[xm]|parquet|pq|gz|gzip))+$",
    re.IGNORECASE,
)
_LARGE = 10  # inputs of this size need learning rates a hundred times smaller
_METHOD_OPTIONS = {"direct": ("degree", "latents"), "gan": ("latents", "init", "epochs", "seed")}


@with_read_flags
def fit(
    file: File,
    *,
    out: Annotated[Path | None, Option(help="Default: NAME-model.npz here.")] = None,
    method: Annotated[str, Option(help="direct, or gan.")] = "direct",
    degree: Annotated[int | None, Option(help="For the direct fit. Default: 3.")] = None,
    latents: Annotated[int | None, Option(help="Default: all, or 100 for the GAN.")] = None,
    init: Annotated[str | None, Option(help="For the GAN: bias (default), or literal.")] = None,
    epochs: Annotated[int | None, Option(help="For the GAN. Default: 100.")] = None,
    seed: Annotated[int | None, Option(help="For the GAN. Default: 0.", min=0)] = None,
    standardize: Annotated[
        bool, Option("--standardize", help="First give each column mean 0 and variance 1.")
    ] = False,
    options: ReadOptions,
    label: Label = None,
    labels: Labels = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a model; save it, with its quality (.json) and a picture (.png) beside it."""
    from hermfast.cli import sheets
    from hermfast.plotting import figures

    given = {"degree": degree, "latents": latents, "init": init, "epochs": epochs, "seed": seed}
    arguments = _method_arguments(method, given)
    out = out or Path(f"{_stem(file.name)}-model.npz")
    if out.suffix != ".npz" or not out.parent.is_dir():
        raise ValueError(f"--out must be a new .npz file in a folder that exists, got {out}")
    report, picture, checkpoint = map(out.with_suffix, (".json", ".png", ".checkpoint.npz"))
    inputs = [file] if labels is None else [file, Path(labels)]
    for path in (out, report, picture):
        _check_place(path, inputs)
        refuse_to_replace(path, overwrite)
    ends_checkpoint = overwrite or method == "gan"
    if ends_checkpoint:
        _check_place(checkpoint, inputs)
    samples, chosen = read_rows(file, options, label, labels)

    data = samples.values[chosen]
    units = {}
    if standardize:
        offset, scale = column_units(samples.values)  # of all classes, so that they stay apart
        data = ((data.reshape(len(data), -1) - offset) / scale).reshape(data.shape)
        units = {"offset": offset.tolist(), "scale": scale.tolist()}
    x = data.reshape(len(data), -1)
    model: hf.Model
    if method == "direct":
        model = hf.HermiteModel.fit(x, **arguments)
    else:
        model = _gan(x, arguments, checkpoint, overwrite)
    note_columns(model, ColumnNotes(samples.names, standardize))
    quality = fit_quality(model, x)
    tails = compare_tails(model, x) if len(x) >= LEAST_ROWS else None
    figure = sheets.draw(data, model, samples.names, tails)

    facts = {"model": repr(model), "rows": len(x), "columns": samples.names}
    with together():
        hf.save(out, model)
        with atomic_writer(report, text=True) as text:
            json.dump(facts | vars(quality) | units, text, indent=2)
        figures.write(figure, picture)
        if ends_checkpoint:
            remove(checkpoint)

    print(f"{model} from {len(x):,} rows")
    print(
        f"relative error of the mean {quality.mean_error:.3g}, "
        f"of the covariance {quality.cov_error:.3g}; "
        f"largest error of a correlation {quality.correlation_error:.3g}"
    )
    if tails is not None:
        print(tails.table(samples.names))
    if not standardize and (size := np.abs(x, dtype=float).mean()) > _LARGE:
        print(
            f"The values average {size:.3g} in size; to train on the model, fit with --standardize"
        )
    print(f"Wrote {out}, {report} and {picture}")
    if standardize:
        print(standard_units_note(report), file=sys.stderr)


def _stem(name: str) -> str:
    """Without the endings that name a format. Others, as in zip.train, tell files apart."""
    return _FORMAT_ENDINGS.sub("", name)


def _check_place(path: Path, inputs: list[Path]) -> None:
    target = checked_target(path)
    if target.exists() and any(file.exists() and target.samefile(file) for file in inputs):
        raise ValueError(f"--out must be a new .npz file, but {path} is an input; choose another")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise ValueError(f"cannot write {path}: its folder is read-only; choose another --out")


def _gan(x: Array, arguments: dict[str, Any], checkpoint: Path, overwrite: bool) -> hf.Model:
    """It resumes from a checkpoint of the same run. Only ``overwrite`` clears any other."""
    seed = arguments.pop("seed", 0)
    train = partial(hf.fit_gan, x, rng=seed, checkpoint=checkpoint, **arguments)
    try:
        return train()
    except ValueError as error:
        # fit_gan looks at the checkpoint only once it has accepted everything else.
        if str(checkpoint) not in str(error):
            raise
        if not overwrite:
            raise ValueError(f"{error} (--overwrite starts again)") from None
    remove(checkpoint)
    return train()


def _method_arguments(method: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, none of which may belong to the other method."""
    allowed = _METHOD_OPTIONS[one_of("--method", method, _METHOD_OPTIONS)]
    given = {name: value for name, value in options.items() if value is not None}
    if foreign := [name for name in given if name not in allowed]:
        raise ValueError(f"--{foreign[0]} has no effect with --method {method}")
    return given
