"""What surrounds a table's numbers and could pass for them: row labels, and totals."""

import re
from collections.abc import Callable
from itertools import takewhile

from hermfast.io.readers.cells import NUMBER, has_decimals

LAST_ROWS = 20  # searched for summaries
# As pandas, Arrow and readr call a column that had no name.
_UNNAMED = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")
_RESET_INDEX = ("index", "level_0")  # which a user's own columns may be called too
_SECOND_LEVEL = ("", "Unnamed: 1")
_SUMMARY = re.compile(
    r"(?i:(grand |sub-?|column )?(total[se]?|sums?|means?|averages?|avg|median|overall|std(ev)?"
    r"|summe|gesamt\w*|mittelwert|somme|moyenne|suma|promedio|итого|всего|合计|合計|Σ)\b[\s:.]*"
    r"(\(.*\))?|.+ total)|All"
)
_STATISTIC = re.compile(r"(?i)(min|max)(imum)?|count|n|sd|sem?|var(iance)?|\d+%")


def row_labels(names: list[str], column: Callable[[int], list[str]]) -> list[int]:
    """The columns that are left of an index. ``column(j)`` gives the first cells of one."""
    unnamed = [j for j, name in enumerate(names) if _UNNAMED.fullmatch(name)]
    maybe = (*_RESET_INDEX, *_SECOND_LEVEL)
    leading = list(takewhile(lambda j: j in unnamed or names[j] in maybe, range(len(names))))
    if len(leading) == len(names):
        return []
    for j, name in enumerate(names):
        if j in leading:
            in_doubt = j not in unnamed and not _is_index(name, column(j), names)
        else:  # pandas puts an index first, but it may have been moved
            in_doubt = name in _RESET_INDEX and _could_number_rows(column(j))
        if in_doubt:
            raise ValueError(
                f"its column {repr(name) if name else 'with no name'} could be data or row labels; "
                "list those that you want in columns="
            )
    return sorted({*leading, *unnamed})


def _is_index(name: str, cells: list[str], names: list[str]) -> bool:
    """Whether a leading column surely is one."""
    if not any(map(NUMBER.fullmatch, cells)):
        return True
    if not name:
        return not has_decimals(cells)
    return cells == list(map(str, range(len(cells)))) and "level_1" not in names


def _could_number_rows(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and not has_decimals(cells)


def refuse_summaries(last: dict[int, str], first: list[str]) -> None:
    """Totals at the end of a column of text.

    ``last`` has its last cells, by their line from the end, and ``first`` has its first cells.
    """
    labels = list(last.values())
    block = list(takewhile(lambda x: _SUMMARY.fullmatch(x) or _STATISTIC.fullmatch(x), labels))
    # A word that comes again is a category.
    if any(_SUMMARY.fullmatch(x) and max(labels.count(x), first.count(x)) == 1 for x in block):
        raise summary_error(f"the row {block[-1]!r}", list(last)[len(block) - 1])


def summary_error(which: str, lines: int) -> ValueError:
    return ValueError(
        f"{which} could be a summary of those above; set skip_footer={lines} to end before it, or "
        "skip_footer=0 to keep it"
    )
