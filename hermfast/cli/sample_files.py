"""Writing samples to a file or to standard output, a tile at a time."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from hermfast._core.checks import one_of
from hermfast._core.gpu import to_host
from hermfast._core.tiles import spans, tile_rows
from hermfast.io.files import atomic_writer
from hermfast.io.tidy import write_header
from hermfast.key import Key
from hermfast.models.base import Model, Task, label_dim_of
from hermfast.models.column_notes import column_names
from hermfast.models.overflow import near_overflow, refuse_overflow
from hermfast_kernels.types import Array


def write_samples(
    path: Path | None, source: Model | Task, rows: range, key: Key, dtype: np.dtype, device: str
) -> None:
    """A .npy or .csv table, or CSV on standard output. A task's label comes last."""
    names = column_names(source)
    if isinstance(source, Task):
        label_dim = label_dim_of(source)
        names += ["y"] if label_dim is None else [f"y{k}" for k in range(label_dim)]
    tiles = _tiles(source, rows, key, dtype, device)
    if path is None:
        # Printed rows cannot be taken back, so any refusal has to come before the first.
        first = list(itertools.islice(tiles, 1))
        if any(map(near_overflow, first)):
            for _ in _tiles(source, rows, key, dtype, device):
                pass
        _write_csv(sys.stdout, names, itertools.chain(first, tiles), dtype)
    elif one_of("--out format", path.suffix[1:].lower(), ("npy", "csv")) == "csv":
        with atomic_writer(path, text=True) as file:
            _write_csv(file, names, tiles, dtype)
    else:
        with atomic_writer(path) as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": (len(rows), len(names))}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(tile.data for tile in tiles)


def standard_units_note(report: Path) -> str:
    return (
        "note: the model was fitted with --standardize, so its samples are in standard units; "
        f"for the table's own, take offset + scale * x, with both from {report}"
    )


def _tiles(
    source: Model | Task, rows: range, key: Key, dtype: np.dtype, device: str
) -> Iterator[Array]:
    for span in spans(rows.start, rows.stop, 16 * tile_rows(source.dim)):
        count = span.stop - span.start
        with np.errstate(over="ignore", invalid="ignore"):  # refused below, with the row
            drawn = source.sample(count, rng=key, start=span.start, dtype=dtype, device=device)
        parts = list(map(to_host, drawn)) if isinstance(drawn, tuple) else [to_host(drawn)]
        tile = parts[0] if len(parts) == 1 else np.column_stack(parts)
        refuse_overflow("the samples", tile, span.start)
        yield tile


def _write_csv(file: IO[Any], names: list[str], tiles: Iterator[Array], dtype: np.dtype) -> None:
    write_header(file, names)
    for tile in tiles:  # with enough digits to read back exactly
        np.savetxt(file, tile, fmt="%.9g" if dtype == np.float32 else "%.17g", delimiter=",")
