"""What ``figure.theory`` draws over one variant."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hermfast import theory
from hermfast.experiments.custom.objects import Objects
from hermfast.experiments.custom.phases import Phase
from hermfast.experiments.custom.training import train_variants
from hermfast.experiments.experiment import Experiment
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import at_key
from hermfast.models.queries import fixed_rows_in
from hermfast.plotting.metrics import SCORES, chosen_metrics
from hermfast.plotting.predictions import Prediction, of_ridge

_NAME = "Gaussian theory"
_WITH_SAME_THEORY = {"type": "task"}, {"type": "task.gaussian_equivalent"}


def gaussian_theory(
    experiment: Experiment,
    phases: list[Phase],
    build: Callable[[Phase], Objects],
    metrics: list[str],
    context: Context,
) -> list[Prediction]:
    """For ``train``, the same run by the ODE, from the same starts, on Gaussian equivalents."""

    def on_equivalents(phase: Phase) -> Objects:
        objects = build(phase)
        if fixed_rows_in(objects.data) is not None:
            raise ValueError("the ODE is for fresh rows, and this run trains on fixed ones")
        sources = {id(source): source for source in (objects.data, *objects.tests.values())}
        twins = {place: _equivalent(source) for place, source in sources.items()}
        return objects._replace(
            data=twins[id(objects.data)],
            tests={name: twins[id(test)] for name, test in objects.tests.items()},
            arguments=objects.arguments | {"engine": "ode"},
            # The ODE would refuse one that reads the weights, even if it is not drawn.
            callbacks=objects.callbacks if set(metrics) - {*SCORES, "overlap"} else [],
        )

    with at_key("figure.theory"):
        if phases[0].minimises:
            return of_ridge(_NAME, _ridge(phases[0], build(phases[0])), metrics or ["loss"])
        unsaved = replace(context, checkpoints=None)
        result, _ = train_variants(experiment, [phases], on_equivalents, [], unsaved)
        drawn = chosen_metrics(result, metrics or None)
    return [Prediction.of(_NAME, result, metric) for metric in drawn]


def _equivalent(source: Any) -> Any:
    """The ODE judges a source that has none, such as a ``Teacher``."""
    try:
        return source.gaussian_equivalent() if hasattr(source, "gaussian_equivalent") else source
    except NotImplementedError as error:
        raise ValueError(str(error)) from None


def _ridge(phase: Phase, objects: Objects) -> theory.Ridge:
    given = objects.arguments
    with phase.named_in_errors():
        if phase.network is not None or given.get("loss", "squared") != "squared":
            raise ValueError("it is known only for the squared loss, with no [network]")
        is_tested = any(test in _WITH_SAME_THEORY for test in phase.test_tables.values())
        if not is_tested or phase.train_on not in (None, *_WITH_SAME_THEORY):
            raise ValueError("it needs a fit and a test on the task, or on its Gaussian equivalent")
        options = {key: given[key] for key in given.keys() & {"ridge", "intercept"}}
        return theory.ridge(objects.data, phase.sizes, **options)
