"""The command that fits a model to a file."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from hermfast._checks import one_of
from hermfast._files import atomic_writer
from hermfast._samples import host_samples
from hermfast.cli.options import Overwrite, refuse_to_replace
from hermfast.cli.reading import (
    Columns,
    Decimal,
    Delimiter,
    Encoding,
    File,
    Header,
    Label,
    Labels,
    MaxBytes,
    Name,
    SkipRows,
    read_samples,
    table_options,
)
from hermfast.cumulants import Accumulator
from hermfast.data.files import MAX_BYTES
from hermfast.experiments.text import aligned
from hermfast.learners.gan import fit_gan
from hermfast.models.base import Model
from hermfast.models.fitting import fit_quality
from hermfast.models.hermite_model import HermiteModel
from hermfast.store import save
from hermfast_kernels.types import Array

_LISTED_COLUMNS, _COMPARED_ROWS = 12, 1_000_000
_LARGE = 10  # inputs of this size need learning rates a hundred times smaller
_METHOD_OPTIONS = {"direct": ("degree", "latents"), "gan": ("latents", "init", "epochs", "seed")}


def fit(
    file: File,
    out: Annotated[Path | None, Option(help="Default: NAME-model.npz here.")] = None,
    method: Annotated[str, Option(help="direct, or gan.")] = "direct",
    degree: Annotated[int | None, Option(help="For the direct fit. Default: 3.")] = None,
    latents: Annotated[int | None, Option(help="Default: all, or 100 for the GAN.")] = None,
    init: Annotated[str | None, Option(help="For the GAN: bias (default), or literal.")] = None,
    epochs: Annotated[int | None, Option(help="For the GAN. Default: 100.")] = None,
    seed: Annotated[int | None, Option(help="For the GAN. Default: 0.")] = None,
    standardize: Annotated[
        bool, Option("--standardize", help="First give each column mean 0 and variance 1.")
    ] = False,
    columns: Columns = None, name: Name = None, delimiter: Delimiter = None,
    decimal: Decimal = None, header: Header = None, skip_rows: SkipRows = 0,
    encoding: Encoding = None, max_bytes: MaxBytes = MAX_BYTES,
    label: Label = None, labels: Labels = None,
    overwrite: Overwrite = False,
) -> None:  # fmt: skip
    """Fit a model; save it, with its quality (.json) and a picture (.png) beside it."""
    from hermfast.cli import sheets
    from hermfast.experiments import figures

    given = {"degree": degree, "latents": latents, "init": init, "epochs": epochs, "seed": seed}
    recipe = _recipe(method, given)
    out = out or Path(f"{file.name.split('.')[0]}-model.npz")
    if out.suffix != ".npz" or not out.parent.is_dir() or out.resolve() == file.resolve():
        raise ValueError(f"--out must be a new .npz file in a folder that exists, got {out}")
    report, picture = out.with_suffix(".json"), out.with_suffix(".png")
    kept = out.with_suffix(".checkpoint.npz")
    for path in (out, report, picture):
        refuse_to_replace(path, overwrite)
    options = table_options(columns, delimiter, decimal, header, skip_rows)
    data, names = read_samples(file, options, name, encoding, max_bytes, label, labels)
    data, units = _standardized(data) if standardize else (data, {})
    x = data.reshape(len(data), -1)
    model: Model
    if method == "direct":
        model = HermiteModel.fit(x, **recipe)
    else:
        model = fit_gan(x, rng=recipe.pop("seed", 0), checkpoint=kept, **recipe)
    save(out, model)
    if method == "gan":
        kept.unlink(missing_ok=True)
    quality = fit_quality(model, x)
    with atomic_writer(report, text=True) as text:
        json.dump(
            {"model": repr(model), "rows": len(x), "columns": names} | vars(quality) | units,
            text,
            indent=2,
        )
    figures.write(sheets.draw(data, model, names), picture)
    print(f"{model} from {len(x):,} rows")
    print(
        f"relative error of the mean {quality.mean_error:.3g}, "
        f"of the covariance {quality.cov_error:.3g}; "
        f"largest error of a correlation {quality.correlation_error:.3g}"
    )
    if model.dim <= _LISTED_COLUMNS and len(x) >= 4:
        print(_shapes(model, x, names))
    if (size := np.abs(x, dtype=float).mean()) > _LARGE:
        print(
            f"The values average {size:.3g} in size; to train on the model, fit with --standardize"
        )
    print(f"Wrote {out}, {report} and {picture}")


def _standardized(data: Array) -> tuple[Array, dict[str, list[float]]]:
    """Also the offset and scale that give the file's units back. A constant column becomes 0."""
    rows = host_samples(data.reshape(len(data), -1)).astype(float)
    offset = rows[0] + (rows - rows[0]).mean(axis=0)
    scale = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1)
    units = {"offset": offset.tolist(), "scale": scale.tolist()}
    return ((rows - offset) / scale).reshape(data.shape), units


def _shapes(model: Model, x: Array, names: list[str] | None) -> str:
    """What a match of means and covariances does not show."""
    real, fake = (
        Accumulator(errors=False).update(rows)
        for rows in (x, model.sample(_COMPARED_ROWS, rng=0, dtype=float))
    )
    titles = [(names and names[j]) or str(j) for j in range(model.dim)]
    values = real.skewness(), fake.skewness(), real.kurtosis(), fake.kurtosis()
    header = "column", "skewness", "of samples", "kurtosis", "of samples"
    return aligned([header, *zip(titles, *values, strict=True)])


def _recipe(method: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, none of which may belong to the other method."""
    own = _METHOD_OPTIONS[one_of("--method", method, _METHOD_OPTIONS)]
    given = {name: value for name, value in options.items() if value is not None}
    if foreign := [name for name in given if name not in own]:
        raise ValueError(f"--{foreign[0]} has no effect with --method {method}")
    return given
