"""The command that estimates the cumulants of a file's columns."""

from typing import Annotated

from typer import Option

from hermfast._core.text import aligned
from hermfast.cli.reading import (
    Columns,
    Decimal,
    Delimiter,
    DropMissing,
    Encoding,
    File,
    Header,
    Label,
    Labels,
    MaxBytes,
    Name,
    SkipFooter,
    SkipRows,
    column_title,
    read_options,
    read_rows,
)
from hermfast.cumulants import Accumulator
from hermfast.io.readers.choices import MAX_BYTES


def cumulants(
    file: File, order: Annotated[int, Option(help="At least 4.", min=4)] = 4,
    columns: Columns = None, name: Name = None, delimiter: Delimiter = None,
    decimal: Decimal = None, header: Header = None, skip_rows: SkipRows = 0,
    skip_footer: SkipFooter = None, drop_missing: DropMissing = False,
    encoding: Encoding = None, max_bytes: MaxBytes = MAX_BYTES,
    label: Label = None, labels: Labels = None,
) -> None:  # fmt: skip
    """Print each column's cumulants with standard errors, skewness and excess kurtosis."""
    sums = Accumulator(order)  # which refuses too high an order, before a long read
    options = read_options(
        columns, delimiter, name=name, decimal=decimal, header=header, skip_rows=skip_rows,
        skip_footer=skip_footer, drop_missing=drop_missing, encoding=encoding, max_bytes=max_bytes,
    )  # fmt: skip
    samples, chosen = read_rows(file, options, label, labels)
    data = samples.values[chosen]
    sums.update(data.reshape(len(data), -1))
    values = sums.cumulants()
    errors = sums.standard_errors()
    lines = [["column", "rows", *(f"{kind}{n + 1}" for n in range(order) for kind in ("k", "se"))]]
    lines[0] += ["skewness", "kurtosis"]
    for j, shape in enumerate(zip(sums.skewness(), sums.kurtosis(), strict=True)):
        pairs = [
            (f"{k:.7g}", f"{se:.2g}") for k, se in zip(values[:, j], errors[:, j], strict=True)
        ]
        lines.append([column_title(samples.names, j) or str(j), str(sums.count)])
        lines[-1] += [
            *(cell for pair in pairs for cell in pair),
            *(f"{value:.5g}" for value in shape),
        ]
    print(aligned(lines))
