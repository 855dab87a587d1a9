"""Text tables as people save them."""

import re
from contextlib import suppress
from itertools import islice

import numpy as np

from hermfast.io.readers import margins, rows
from hermfast.io.readers.body import Body
from hermfast.io.readers.cells import is_word
from hermfast.io.readers.choices import Contents, ReadOptions, choose
from hermfast.io.readers.layout import Layout, find_layout
from hermfast_kernels.types import Array


def read_table(text: str, options: ReadOptions) -> Contents:
    """The numbers, (rows, columns) in float64, of a text whose lines end in line feeds."""
    if options.words:
        return Contents(_listed_labels(text), [""])
    if options.skip_footer:
        end, _ = next(islice(rows.lines_from_end(text), options.skip_footer - 1, None), (0, 0))
        text = text[:end]
    for_guess, source = (islice(rows.lines(text), options.skip_rows, None) for _ in range(2))
    delimiter = options.delimiter or rows.guess_delimiter(for_guess, options.decimal)
    filled = (row for row in rows.rows(source, delimiter) if row.cells)
    layout = find_layout(list(islice(filled, rows.SAMPLE_ROWS)), delimiter, options)

    names = layout.names
    empty = [j for j, name in enumerate(names) if not (name or any(r.cell(j) for r in layout.body))]
    hidden = {0, *empty} if any(names) and not names[0] else set(empty)
    offered = [j for j in range(len(names)) if j not in hidden]
    if options.columns is None:
        _refuse_row_names(layout, options)
    chosen, label = choose(
        [names[j] for j in offered], options, lambda j: layout.column(offered[j])
    )
    columns = [offered[j] for j in chosen]
    label = None if label is None else offered[label]
    if options.skip_footer is None:
        _refuse_summaries(text, delimiter, layout, columns, label)
    body = Body(text, layout.body[0], delimiter, len(names), empty, columns, label, options)
    values, labels = body.read()
    return Contents(
        values, [names[j] for j in columns], None if label is None else np.array(labels, object)
    )


def _refuse_row_names(layout: Layout, options: ReadOptions) -> None:
    """R writes them with no header too, and calls them X once it has read them back."""
    firsts = layout.column(0)
    unnamed = not any(layout.names) and options.labels != 0 and layout.quotes_row_names()
    read_back = layout.names[:2] == ["", "X"] and layout.column(1) == firsts
    if (unnamed or read_back) and all(map(str.isdecimal, firsts)):
        raise ValueError(
            f"its column {1 + read_back} could be data or row labels; list those that you want in "
            "columns="
        )


def _refuse_summaries(
    text: str, delimiter: str, layout: Layout, columns: list[int], label: int | None
) -> None:
    last: dict[int, rows.Row] = {}
    for count, (start, end) in enumerate(islice(rows.lines_from_end(text), margins.LAST_ROWS), 1):
        with suppress(ValueError):  # the line is part of a quoted cell
            row = next(rows.rows(rows.lines(text[start:end]), delimiter))
            # Notes under a total have no numbers, and would be dropped as missing.
            if not row.comment and (last or any(map(row.cell, columns))):
                last[count] = row
    for j in sorted(set(range(len(layout.names))) - set(columns)):
        cells = {count: row.cell(j) for count, row in last.items()}
        margins.refuse_summaries(cells, layout.column(j))
        labels = list(cells.values())
        alone_unlabelled = labels[:1] == [""] and all(labels[1:]) and all(layout.column(j)[:-1])
        if j == 0 and j != label and alone_unlabelled and len(layout.body) > 2:
            raise margins.summary_error("the last row has no label, and", min(cells))


def _listed_labels(text: str) -> Array:
    """The entries of one row, or of a column that may have row labels beside it."""
    head = [line[0] for _, line in islice(rows.lines(text), rows.SAMPLE_ROWS) if line[0].strip()]
    later = [line for line in head[len(head) // 2 :] if not line.startswith("#")]
    bare = [re.sub(r'"[^"]*"', '""', line) for line in later]
    has_words = any(is_word(cell) for line in later for cell in re.split(r'[\s,;|"]+', line))
    marks = (";", "\t", ",", '" "' if has_words else " ")  # a label may be several words
    delimiter = next((mark for mark in marks if all(mark in line for line in bare)), "\t")
    source = rows.rows(rows.lines(text), delimiter.strip('"'))
    listed = [row.cells for row in source if row.cells and not row.comment]
    if listed and listed[0] == ["", "0"]:  # pandas' header for a column with no name
        del listed[0]
    if len(listed) == 1:
        return np.array(listed[0], object)
    width = max(map(len, listed), default=0)
    if width > 2 or (width == 2 and len({cells[0] for cells in listed}) < len(listed)):
        raise ValueError("it must list one label for each row, but has several columns")
    return np.array([cells[-1] if len(cells) == width else "" for cells in listed], object)
