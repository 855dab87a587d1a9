"""What surrounds a table's numbers and could pass for them: row labels, and totals."""

import re
from collections.abc import Callable
from itertools import takewhile

from hermfast.io.readers.cells import has_decimals

LAST_ROWS = 20  # searched for summaries
# As pandas, Arrow and readr call a column that had no name.
_UNNAMED = re.compile(r"|Unnamed: [01](\.\d+)*|__index_level_\d+__|\.\.\.1")
_RESET_INDEX = re.compile(r"index|level_\d")
_SUMMARY = re.compile(
    r"(?i:(grand |sub-?|column )?(total[se]?|sums?|means?|averages?|avg|median|overall|std(ev)?"
    r"|summe|gesamt\w*|mittelwert|somme|moyenne|suma|promedio|итого|всего|合计|合計|Σ)\b[\s:.]*"
    r"(\(.*\))?|.+ total)|All"
)
_STATISTIC = re.compile(r"(?i)(min|max)(imum)?|count|n|sd|sem?|var(iance)?|\d+%")


def row_labels(names: list[str], column: Callable[[int], list[str]]) -> list[int]:
    """The columns that are left of an index. ``column(j)`` gives the first cells of one."""

    def is_index(j: int) -> bool:
        by_name = _UNNAMED.fullmatch(names[j]) or _RESET_INDEX.fullmatch(names[j])
        return bool(by_name) and not has_decimals(column(j))

    if not any(names):
        return []
    leading = list(takewhile(is_index, range(len(names))))
    found = [j for j, name in enumerate(names) if (name or j in leading) and is_index(j)]
    # A user's own columns may have these names, but would not both lead and tell the rows apart.
    if reset := [j for j in found if _RESET_INDEX.fullmatch(names[j])]:
        keys = list(zip(*map(column, reset), strict=True))
        distinct = len(set(keys)) == len(keys)
        if distinct != (reset[-1] in leading):
            raise ValueError(
                f"its column {names[reset[-1]]!r} could be data or row labels; list those that "
                "you want in columns="
            )
        found = [j for j in found if distinct or j not in reset]
    return found if len(found) < len(names) else []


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
