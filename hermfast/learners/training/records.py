"""What the Result of ``train`` records besides its curves."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hermfast.learners.engines.request import Request
from hermfast.learners.loop.tasks import is_training_set
from hermfast.learners.training.arguments import agreed_classes
from hermfast.learners.training.phases import joined_phases
from hermfast.learners.training.variants import replica_labels
from hermfast.result import Result


def settings_of(request: Request, engine: str, after: Result | None) -> dict[str, Any]:
    """Those that a checkpoint must match."""
    clock = request.clock
    settings = {
        "learner": "train",
        "steps": request.last_step,
        "batch_size": clock.batch_size,
        "loss": request.replicas[0].tests.loss.name,
        "engine": engine,
        "test_size": request.test_size,
        "replicas": [replica.settings() for replica in request.replicas],
        "device": request.backend.name,
    }
    if after is not None:
        settings |= {"first_step": clock.first_step, "first_row": clock.first_row}
    return settings


def finisher(request: Request, after: Result | None) -> Callable[[Result], Result]:
    """The ``finish`` of ``run_loop``. It judges the networks as they are before training."""
    replicas = request.replicas
    classes = [agreed_classes(replica, request.tests) for replica in replicas]
    labels = replica_labels(replicas)

    def finish(result: Result) -> Result:
        for replica, names in zip(replicas, classes, strict=True):
            replica.net.classes = names
        pairs = zip(result.settings["replicas"], replicas, strict=True)
        result.settings["replicas"] = [own | replica.repeats for own, replica in pairs]
        on_training_rows = [
            name
            for t, name in enumerate(request.tests)
            if all(is_training_set(each.tests.sources[t], each.task) for each in replicas)
        ]
        if on_training_rows:
            result.settings["on_training_rows"] = on_training_rows
        result = replace(result, labels=labels)
        return result if after is None else joined_phases(after, result)

    return finish
