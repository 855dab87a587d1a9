"""A task seen as the models from which it draws its classes."""

from typing import NamedTuple

from hermfast.models.base import Model
from hermfast.models.capabilities import Capability, has
from hermfast.models.tasks.classification import is_two_classes
from hermfast.models.tasks.mixture import Mixture


class Component(NamedTuple):
    model: Model
    label: float
    share: float  # of the rows; above 0


def components_of(task: object) -> list[Component]:
    """Empty if its rows are not known to be those of some models, as they are."""
    if is_two_classes(task):
        return [Component(task.negative, -1, 0.5), Component(task.positive, 1, 0.5)]
    if isinstance(task, Mixture) and has(task, Capability.KNOWN_LABELS) and task.bounds is None:
        shares = task.weights / task.weights.sum()
        listed = map(Component, task.models, task.labels.tolist(), shares.tolist())
        return [component for component in listed if component.share]
    return []
