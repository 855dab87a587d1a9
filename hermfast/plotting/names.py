"""What a figure calls a result's tests, settings and panels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hermfast import ladder
from hermfast.ladder import EQUIVALENT, NON_GAUSSIAN
from hermfast.plotting.panels import typeset
from hermfast.result import Result, rows_of, training_tests, varying_labels

_SPELT_OUT = {NON_GAUSSIAN: "non-Gaussian data", EQUIVALENT: "Gaussian equivalent"}
_SPELT_OUT |= {rung: f"+ {rung}" for rung in ladder.RUNGS} | {"noise": "N(0, I)"}


class Group(NamedTuple):
    """Some rows of a result, and what sets them apart from the others."""

    name: str
    rows: Result


def panel_groups(result: Result) -> list[Group]:
    """One for each panel of the figure."""
    document = result.settings.get("experiment")
    panels = []
    for labels, rows in _split(result, ["panel"] if "panel" in result.labels else []):
        title = str(labels.get("panel", ""))
        if document is not None:
            title = typeset(title, document)
        if not ladder.rungs(result):
            panels.append(Group(title, rows))
            continue
        # A ladder has too many curves to overlay its settings.
        for setting in _groups(rows, [name for name in result.labels if name != "panel"]):
            panels.append(Group(f"{title}\n{setting.name}".strip("\n"), setting.rows))
    return panels


def setting_groups(panel: Result) -> list[Group]:
    """The different experiments in a panel, each with its replicas."""
    return _groups(panel, varying_labels(panel))


def name_of_test(result: Result, test: str) -> str:
    """Only the names that hermfast gave are spelt out; a user's stay as they are."""
    if test in training_tests(result) and test != "train":
        return "training rows" if len(result.loss) == 1 else f"{test} (training rows)"
    is_ours = test in ladder.rungs(result) or (_is_online_sgd(result) and test in _SPELT_OUT)
    if not is_ours:
        return test
    if ladder.rungs(result) and test != next(iter(result.loss)):
        return _SPELT_OUT[test]
    return f"tested on {_SPELT_OUT[test]}"


def joined(*names: str) -> str:
    """On one line, without the empty ones."""
    return ", ".join(name.replace("\n", ", ") for name in names if name)


def _is_online_sgd(result: Result) -> bool:
    return (result.settings.get("experiment") or {}).get("kind") == "online-sgd"


def _groups(result: Result, labels: list[str]) -> list[Group]:
    if "variant" in labels and result.labels["variant"].dtype.kind == "U":
        # A variant's name stands for all the settings that it changes.
        variants = [rows for _, rows in _split(result, ["variant"])]
        within = {name for rows in variants for name in varying_labels(rows)}
        labels = ["variant", *(name for name in labels if name in within)]
    return [
        Group(", ".join(_term(rows, *item) for item in setting.items()), rows)
        for setting, rows in _split(result, labels)
    ]


def _split(result: Result, labels: list[str]) -> Iterator[tuple[dict[str, Any], Result]]:
    """Each combination of these labels' values, in order of appearance, with its rows."""
    columns = [result.labels[name].tolist() for name in labels]
    settings = [tuple(column[r] for column in columns) for r in range(len(result.replica))]
    for values in dict.fromkeys(settings):
        has_values = np.array([setting == values for setting in settings])
        yield dict(zip(labels, values, strict=True)), rows_of(result, has_values)


def _term(result: Result, label: str, value: Any) -> str:
    if label == "trained_on" and _is_online_sgd(result):
        return f"trained on {_SPELT_OUT.get(value, value)}"
    if isinstance(value, str) and (label == "variant" or value.startswith(f"{label} ")):
        return value
    if isinstance(value, float):
        return f"{label}: {value:g}"
    return f"{label}: {value}"
