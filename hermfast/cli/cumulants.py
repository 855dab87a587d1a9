"""The command that estimates the cumulants of a file's columns."""

from typing import Annotated

from typer import Option

from hermfast._core.text import aligned
from hermfast.cli.reading import File, Label, Labels, column_title, read_rows, with_read_flags
from hermfast.cumulants import Accumulator
from hermfast.io.readers.choices import ReadOptions


@with_read_flags
def cumulants(
    file: File,
    *,
    order: Annotated[int, Option(help="At least 4.", min=4)] = 4,
    options: ReadOptions,
    label: Label = None,
    labels: Labels = None,
) -> None:
    """Print each column's cumulants with standard errors, skewness and excess kurtosis."""
    sums = Accumulator(order)  # which refuses too high an order, before a long read
    samples, chosen = read_rows(file, options, label, labels)
    data = samples.values[chosen]
    sums.update(data.reshape(len(data), -1))
    columns = {
        "column": [column_title(samples.names, j) or str(j) for j in range(data[0].size)],
        "rows": [str(sums.count)] * data[0].size,
    }
    by_order = zip(sums.cumulants(), sums.standard_errors(), strict=True)
    for n, (values, errors) in enumerate(by_order, 1):
        columns[f"k{n}"] = [f"{value:.7g}" for value in values]
        columns[f"se{n}"] = [f"{error:.2g}" for error in errors]
    columns["skewness"] = [f"{value:.5g}" for value in sums.skewness()]
    columns["kurtosis"] = [f"{value:.5g}" for value in sums.kurtosis()]
    print(aligned([list(columns), *zip(*columns.values(), strict=True)]))
