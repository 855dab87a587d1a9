"""The commands that read users' files."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from hermfast._checks import one_of
from hermfast._files import atomic_writer
from hermfast.cli.options import Overwrite, refuse_to_replace
from hermfast.cumulants import Accumulator
from hermfast.data.fashion import fashion_mnist
from hermfast.data.files import MAX_BYTES, read_array, read_with_names
from hermfast.data.tables import TableOptions
from hermfast.learners.gan import fit_gan
from hermfast.models.base import Model
from hermfast.models.fitting import fit_quality
from hermfast.models.hermite_model import HermiteModel
from hermfast.store import save
from hermfast_kernels.types import Array

File = Annotated[
    Path, Argument(help="IDX, .npy, .npz, CIFAR-10, a table, or the word fashion-mnist.")
]
Columns = Annotated[str | None, Option(help="Names, or positions from 0, with commas between.")]
Name = Annotated[str | None, Option(help="Which array of an .npz.")]
Delimiter = Annotated[str | None, Option(help="Of a table: , ; | : tab or space.")]
Decimal = Annotated[str | None, Option(help="A table's decimal mark.")]
Header = Annotated[bool | None, Option(help="Whether a table has a header.")]
SkipRows = Annotated[int, Option(help="Lines to skip at the top of a table.")]
Encoding = Annotated[str | None, Option(help="Of a table that is not in UTF-8 or UTF-16.")]
MaxBytes = Annotated[int, Option(help="The largest file or array to read.")]
Label = Annotated[int | None, Option(help="Keep one class, of fashion-mnist or of --labels.")]
Labels = Annotated[Path | None, Option(help="A file with each row's class.")]

_METHOD_OPTIONS = {"direct": ("degree", "latents"), "gan": ("latents", "init", "epochs", "seed")}


def cumulants(
    file: File, order: Annotated[int, Option(help="At least 4.", min=4)] = 4,
    columns: Columns = None, name: Name = None, delimiter: Delimiter = None,
    decimal: Decimal = None, header: Header = None, skip_rows: SkipRows = 0,
    encoding: Encoding = None, max_bytes: MaxBytes = MAX_BYTES,
    label: Label = None, labels: Labels = None,
) -> None:  # fmt: skip
    """Print each column's cumulants with standard errors, skewness and excess kurtosis."""
    from hermfast.experiments.text import aligned

    options = _table_options(columns, delimiter, decimal, header, skip_rows)
    data, names = _read(file, options, name, encoding, max_bytes, label, labels)
    sums = Accumulator(order).update(data.reshape(len(data), -1))
    values, errors = sums.cumulants(), sums.standard_errors()
    lines = [["column", "rows", *(f"{kind}{n + 1}" for n in range(order) for kind in ("k", "se"))]]
    lines[0] += ["skewness", "kurtosis"]
    for j, shape in enumerate(zip(sums.skewness(), sums.kurtosis(), strict=True)):
        pairs = [
            (f"{k:.7g}", f"{se:.2g}") for k, se in zip(values[:, j], errors[:, j], strict=True)
        ]
        lines.append([(names and names[j]) or str(j), str(sums.count)])
        lines[-1] += [
            *(cell for pair in pairs for cell in pair),
            *(f"{value:.5g}" for value in shape),
        ]
    print(aligned(lines))


def fit(
    file: File,
    out: Annotated[Path | None, Option(help="Default: NAME-model.npz here.")] = None,
    method: Annotated[str, Option(help="direct, or gan.")] = "direct",
    degree: Annotated[int | None, Option(help="For the direct fit. Default: 3.")] = None,
    latents: Annotated[int | None, Option(help="Default: all, or 100 for the GAN.")] = None,
    init: Annotated[str | None, Option(help="For the GAN: bias (default), or literal.")] = None,
    epochs: Annotated[int | None, Option(help="For the GAN. Default: 100.")] = None,
    seed: Annotated[int | None, Option(help="For the GAN. Default: 0.")] = None,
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
    options = _table_options(columns, delimiter, decimal, header, skip_rows)
    data, names = _read(file, options, name, encoding, max_bytes, label, labels)
    x = data.reshape(len(data), -1)
    model: Model
    if method == "direct":
        model = HermiteModel.fit(x, **{"degree": 3} | recipe)
    else:
        model = fit_gan(x, rng=recipe.pop("seed", 0), checkpoint=kept, **recipe)
    save(out, model)
    if method == "gan":
        kept.unlink(missing_ok=True)
    quality = fit_quality(model, x)
    with atomic_writer(report, text=True) as text:
        json.dump(
            {"model": repr(model), "rows": len(x), "columns": names} | vars(quality),
            text,
            indent=2,
        )
    figures.write(sheets.draw(data, model, names), picture)
    print(f"{model} from {len(x):,} rows")
    print(
        f"relative error of the mean {quality.mean_error:.3g}, "
        f"of the covariance {quality.cov_error:.3g}"
    )
    print(f"Wrote {out}, {report} and {picture}")


def _recipe(method: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, none of which may belong to the other method."""
    own = _METHOD_OPTIONS[one_of("--method", method, _METHOD_OPTIONS)]
    given = {name: value for name, value in options.items() if value is not None}
    if foreign := [name for name in given if name not in own]:
        raise ValueError(f"--{foreign[0]} has no effect with --method {method}")
    return given


def _table_options(
    columns: str | None, delimiter: str | None, decimal: str | None, header: bool | None, skip: int
) -> TableOptions:
    words = None if columns is None else [word.strip() for word in columns.split(",")]
    chosen = None if words is None else [int(w) if w.isdecimal() else w for w in words]
    delimiter = delimiter and {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter, delimiter)
    return TableOptions(chosen, delimiter, decimal, header, skip)


def _read(
    file: Path, options: TableOptions, name: str | None, encoding: str | None, max_bytes: int,
    label: int | None, labels: Path | None,
) -> tuple[Array, list[str] | None]:  # fmt: skip
    """Samples along the first axis, in their own shape."""
    if str(file) == "fashion-mnist" and not file.is_file():
        if options != TableOptions() or name or labels:
            raise ValueError("fashion-mnist takes --label, but no option for reading a file")
        return fashion_mnist(label=label)[0], None
    if (label is None) != (labels is None):
        raise ValueError("--label and --labels must be given together")
    data, names = read_with_names(file, options, name, encoding, max_bytes)
    if data.ndim == 0 or data.size == 0:
        raise ValueError(f"{file} must hold rows of numbers, got shape {data.shape}")
    if labels is not None:
        classes = read_array(labels, max_bytes=max_bytes, name="labels" if labels == file else None)
        if classes.size != len(data):
            raise ValueError(f"--labels must hold {len(data)} classes, got shape {classes.shape}")
        data = data[classes.reshape(-1) == label]
        if not len(data):
            raise ValueError(
                f"--label must be one of {np.unique(classes)[:20].tolist()}, got {label}"
            )
    return data, names
