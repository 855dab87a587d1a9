"""Which columns of a table are read, and the row labels and totals that could pass for data."""

import re
import unicodedata
from collections.abc import Callable, Collection
from itertools import takewhile

from hermfast._core.checks import integer, one_of
from hermfast.io.readers.cells import NUMBER, has_decimals, refuse_unreadable
from hermfast.io.readers.choices import ReadOptions

FIRST_ROWS = 200  # a table's layout is judged from these, and then enforced on all
LAST_ROWS = 20  # searched for totals
# As pandas, Arrow and readr call a column that had no name.
_UNNAMED = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")
_INDEX = re.compile(rf"{_UNNAMED.pattern}|index|level_0|Unnamed: 1|")
_TOTAL = re.compile(
    r"(?i:(grand |sub-?|column )?(total[se]?|sums?|means?|averages?|avg|median|overall|std(ev)?"
    r"|summe|gesamt\w*|mittelwert|somme|moyenne|suma|promedio|итого|всего|合计|合計|Σ)\b[\s:.]*"
    r"(\(.*\))?|.+ total)|All"
)
_STATISTIC = re.compile(r"(?i)(min|max)(imum)?|count|n|sd|sem?|var(iance)?|\d+%")


def choose_columns(
    names: list[str],
    options: ReadOptions,
    first_cells: Callable[[int], list[str]] = lambda _: [],
    index: Collection[object] = (),
) -> tuple[list[int], int | None]:
    """The positions of the numbers, and of the classes. Row labels are read only on request."""
    names = [unicodedata.normalize("NFC", name) for name in names]  # accents have two spellings
    label = None
    if options.labels is not None and (options.labels in names or not options.labels_may_be_absent):
        label = _position(options.labels, names, "the position of the labels")
    if options.columns is None:
        row_labels = _row_labels(names, first_cells)
        wanted = [j for j in range(len(names)) if j not in row_labels and names[j] not in index]
    else:
        wanted = [_position(key, names, "a position in columns") for key in options.columns]
    numbers = [j for j in wanted if j != label]
    if not numbers:
        raise ValueError("it has no column of numbers beside its labels")
    return numbers, label


def _position(column: str | int, names: list[str], what: str) -> int:
    if not isinstance(column, str):
        return integer(what, column, 0, len(names) - 1)
    if not any(names):
        raise ValueError(
            f"it has no header, so column {column!r} must be given by position; "
            "if its first row does hold names, set header=True"
        )
    column = unicodedata.normalize("NFC", column)
    if column not in names:
        refuse_unreadable(names)
    if names.count(one_of("column", column, list(filter(None, names)))) > 1:
        raise ValueError(f"several columns are named {column!r}; choose by position")
    return names.index(column)


def _row_labels(names: list[str], first_cells: Callable[[int], list[str]]) -> set[int]:
    """The columns that were a data frame's index."""
    leading = len(list(takewhile(_INDEX.fullmatch, names)))
    if leading == len(names):
        return set()
    unnamed = {j for j, name in enumerate(names) if _UNNAMED.fullmatch(name)}
    for j, name in enumerate(names):
        if j in unnamed or (j >= leading and name not in ("index", "level_0")):
            continue
        cells = first_cells(j)
        if j >= leading:  # pandas puts an index first, but it may have been moved
            in_doubt = len(set(cells)) == len(cells) and not has_decimals(cells)
        elif name:
            counts = cells == list(map(str, range(len(cells)))) and "level_1" not in names
            in_doubt = not counts and any(map(NUMBER.fullmatch, cells))
        else:
            in_doubt = has_decimals(cells)
        if in_doubt:
            raise row_labels_error(repr(name) if name else "with no name")
    return unnamed | set(range(leading))


def row_labels_error(column: object) -> ValueError:
    return ValueError(
        f"its column {column} could be data or row labels; list those that you want in columns="
    )


def refuse_totals(first: list[str], last: dict[int, str], names_rows: bool) -> None:
    """For a column that is not read as numbers. ``last`` has its cells by line from the end."""
    words = list(last.values())
    totals = list(takewhile(lambda x: _TOTAL.fullmatch(x) or _STATISTIC.fullmatch(x), words))
    # A word that comes again is a class.
    if any(_TOTAL.fullmatch(x) and max(words.count(x), first.count(x)) == 1 for x in totals):
        which = f"the row {totals[-1]!r}"
    elif names_rows and len(words) > 2 and not words[0] and all(words[1:] + first[:-1]):
        which, totals = "the last row has no label, and", [""]
    else:
        return
    raise ValueError(
        f"{which} could be a summary of those above; set skip_footer={list(last)[len(totals) - 1]} "
        "to end before it, or skip_footer=0 to keep it"
    )
