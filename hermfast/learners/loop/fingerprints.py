"""How a checkpoint recognises weights and tasks, on any machine."""

from typing import Any

import numpy as np

from hermfast.io.descriptions import describe, describe_arguments
from hermfast.models.base import Task
from hermfast_kernels.types import Array


def digest(values: Array) -> Array:
    """Eight numbers that change with the values, but only by rounding if they do."""
    flat = values.reshape(-1)
    with np.errstate(all="ignore"):
        sums = [float(flat[i::7].sum(dtype=float)) for i in range(7)]
        return np.array([*sums, float(abs(flat[::3]).sum(dtype=float)) / max(flat.size, 1) ** 0.5])


def described_tasks(name: str, tasks: list[Task]) -> dict[str, Any]:
    """The different tasks, each described once, and which of them each replica has."""
    distinct = {id(task): task for task in tasks}
    descriptions = {address: describe(task) for address, task in distinct.items()}
    texts = {address: repr(description) for address, description in descriptions.items()}
    by_text = {texts[address]: description for address, description in descriptions.items()}
    places = {text: place for place, text in enumerate(by_text)}
    return {
        name: list(by_text.values()),
        f"{name} of replica": [places[texts[id(task)]] for task in tasks],
        **describe_arguments(name, [descriptions[id(task)] for task in tasks]),
    }
