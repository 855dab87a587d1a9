"""The rows in an epoch, from a file's tables. A run's length is needed before its sources exist."""

from collections.abc import Mapping
from typing import Any

import hermfast as hf
from hermfast._core.checks import integer
from hermfast._core.samples import is_source
from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.sources import Sources
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.inputs import by_content
from hermfast.learners.loop.tasks import epoch_rows

_counted: dict[str, int | None] = {}  # a sweep asks for every cell, and files are slow to read


def rows_in_epoch(task: dict[str, Any], train_on: Any, others: Mapping[str, Any]) -> int | None:
    """None for fresh data. Only given rows are built to be counted, and no model is fitted."""
    key, table = ("task", task) if train_on is None else ("train_on", train_on)
    Sources(task, others, 0, context=None).source(table, key)  # which refuses any circle
    named = {"task": task, **others}
    is_equivalent = False
    while catalogue.is_call(table):
        name, _, member = table["type"].partition(".")
        if name in named and member in ("", *catalogue.METHODS):
            is_equivalent |= bool(member)
            key, table = name, named[name]
        elif table["type"] == "Denoising":
            key, table = f"{key}.inputs", table["inputs"]
        elif table["type"] == "FixedSet":
            return integer(f"{key}.n", table["n"], 1)
        elif name in named or _gives_dataset(table["type"]):
            break
        else:
            return None
    if is_equivalent:
        return None
    if (text := repr(by_content({"table": table, **named}))) not in _counted:
        data = Sources(task, others, 0, Context()).value(table, key)
        _counted[text] = epoch_rows(data) if is_source(data) else len(data)
    return _counted[text]


def _gives_dataset(name: str) -> bool:
    kind = catalogue.sources()[name]
    return name == "fashion_mnist" or (isinstance(kind, type) and issubclass(kind, hf.Dataset))
