"""One variant of a custom experiment whose learner is ``minimise``."""

from collections.abc import Sequence

from hermfast import Result, minimise
from hermfast.experiments.custom.catalogue import without
from hermfast.experiments.custom.networks import change_weights, students
from hermfast.experiments.custom.objects import Objects
from hermfast.experiments.custom.phases import Keys, Phase
from hermfast.experiments.custom.training import limit_of
from hermfast.experiments.experiment import Experiment
from hermfast.experiments.runner import train_vectors
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import at_key
from hermfast.models.queries import checked_task
from hermfast.plotting.floors import Floor, with_row_floors


def minimise_variant(
    experiment: Experiment,
    phase: Phase,
    objects: Objects,
    floor_tests: Sequence[tuple[str, str]],
    context: Context,
) -> Result:
    task = checked_task("task" if phase.train_on is None else "train_on", objects.data)
    arguments: Keys = without(objects.arguments, "at") | {"tests": objects.tests}
    if phase.network is not None:
        arguments["features"] = students(phase.network, task, experiment)
        for net in arguments["features"]:
            change_weights(net, objects.init)
    loss = arguments.get("loss", "squared")
    outputs = arguments.get("outputs", (phase.network or {}).get("outputs"))
    floors = []
    for kind, name in floor_tests:
        with at_key(f"figure.{kind}, for the test {name!r}"):
            limit = limit_of(kind, objects.tests[name], loss, outputs, experiment.seed)
        floors.append(Floor.of(limit, name, 0, max(phase.sizes)))
    with at_key("learner"):
        place = "variant", phase.variant
        result = train_vectors(experiment, context, place, minimise, task, **arguments)
    return with_row_floors(result, [floors] * experiment.replicas) if floors else result
