"""Text tables as people save them."""

import re
from itertools import islice

import numpy as np

from hermfast.io.readers import ambiguities, rows
from hermfast.io.readers.body import Body
from hermfast.io.readers.cells import is_word
from hermfast.io.readers.choices import Contents, ReadOptions, choose
from hermfast.io.readers.layout import Layout, find_layout
from hermfast_kernels.types import Array


def read_table(text: str, options: ReadOptions) -> Contents:
    """The numbers, (rows, columns) in float64, of a text whose lines end in line feeds."""
    if options.skip_footer:
        text = rows.without_footer(text, options.skip_footer)
    delimiter = options.delimiter or rows.guess_delimiter(text, options)
    all_rows = rows.rows(rows.lines(text, options.skip_rows), delimiter)
    sample = list(islice(all_rows, rows.SAMPLE_ROWS))
    layout = find_layout(sample, delimiter, options)
    if options.header is None and _is_asked_for_by_name(layout, options):
        options = options._replace(header=True)
        layout = find_layout(sample, delimiter, options)
    columns, label_column = _columns(layout, options)

    body = Body(text, layout, columns, options.drop_missing)
    decimal = options.decimal or body.decimal_mark()
    values = body.numbers(decimal, options.max_bytes)
    labels = None if label_column is None else body.words(label_column)

    warnings = [*(layout.ambiguities or ambiguities.about_the_top(layout, options))]
    warnings += ambiguities.about_decimal_commas(layout, decimal, options)
    if options.columns is None:
        warnings += ambiguities.about_leftovers(layout, columns)
    if options.skip_footer is None:
        warnings += ambiguities.about_the_end(text, layout, columns, values)
    return Contents(values, [layout.names[j] for j in columns], labels, warnings)


def _is_asked_for_by_name(layout: Layout, options: ReadOptions) -> bool:
    """Whether a first row that passed for data, as "kind,400,410" does, holds a column's name."""
    asked = [*(options.columns or ()), options.labels]
    return not any(layout.names) and any(name in layout.body[0].cells for name in asked)


def _columns(layout: Layout, options: ReadOptions) -> tuple[list[int], int | None]:
    """The places in the file of the numbers, and of the labels."""
    hidden = set(layout.empty_columns())
    if layout.has_row_labels:
        hidden.add(0)
    offered = [j for j in range(len(layout.names)) if j not in hidden]
    names = [layout.names[j] for j in offered]
    # The further levels of a pandas index have no names either.
    levels = next(i for i, name in enumerate(names) if name) if layout.has_row_labels else 0
    worded = [i for i in range(levels) if all(map(is_word, layout.column(offered[i])))]
    numbers, label = choose(names, options, worded)
    return [offered[i] for i in numbers], None if label is None else offered[label]


def listed_words(text: str) -> Array | None:
    """The entries of a list of words, perhaps under a name and beside row labels; else None."""
    head = [line for _, line in islice(rows.lines(text, 0), rows.SAMPLE_ROWS) if line.strip()]
    later = [line for line in head[len(head) // 2 :] if not line.startswith("#")]
    cells = (cell for line in later for cell in re.split(r'[\s,;|"]+', line))
    if not any(map(is_word, cells)):
        return None
    bare = [re.sub(r'"[^"]*"', '""', line) for line in later]
    dividers = (mark for mark in (";", "\t", ",", '" "') if all(mark in line for line in bare))
    delimiter = next(dividers, "\t").strip('"')
    listed = [row for row in rows.rows(rows.lines(text, 0), delimiter) if not row.comment]
    if len(listed) == 1:
        return np.array(listed[0].cells, object)
    width = max(len(row.cells) for row in listed)
    if width > 2 or (width == 2 and len({row.cells[0] for row in listed}) < len(listed)):
        raise ValueError("it must list one label for each row, but has several columns")
    return np.array([row.cell(width - 1) for row in listed], object)
