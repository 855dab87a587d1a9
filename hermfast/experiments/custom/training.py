"""Training a custom experiment's networks: a call to ``train`` for each phase and each group.

A group is the variants that differ only in what ``train`` takes replica by replica.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hermfast import Key, Result, theory, train
from hermfast._core.gpu import to_host
from hermfast.experiments.custom.joining import joined
from hermfast.experiments.custom.networks import change_weights, students
from hermfast.experiments.custom.objects import Objects
from hermfast.experiments.custom.phases import Keys, Phase, complete_default_tests
from hermfast.experiments.experiment import Experiment
from hermfast.experiments.runner import Name, Run, train_runs
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import at_key
from hermfast.io.descriptions import defaults_of
from hermfast.learners.engines.scheduling import Scheduling
from hermfast.learners.loop.measuring import measuring_steps
from hermfast.learners.training.phases import clock_after, with_fitting_step
from hermfast.models.queries import checked_task
from hermfast.nets.learning_rates import rates
from hermfast.nets.network import Network
from hermfast.nets.weights import assign_weights, is_finite, shapes_of
from hermfast.plotting.floors import Floor, with_row_floors

_BY_REPLICA = ("lr", "optimizer", "schedule")
_NO_STEPS: Keys = {"steps": 0, "epochs": None, "at": []}


class _Stage(NamedTuple):
    """One phase of one variant, ready to run."""

    phase: Phase
    runs: list[Run]
    arguments: Keys  # of ``train``
    init: Keys  # changes to the weights that the phase before left
    key: Key  # for fresh weights


def train_variants(
    experiment: Experiment,
    variants: Sequence[list[Phase]],
    build: Callable[[Phase], Objects],
    floor_tests: Sequence[tuple[str, str]],
    context: Context,
) -> tuple[Result, list[Network]]:
    """One Result for all of them, and the network of each of its rows."""
    groups = defaultdict(list)
    for phases in variants:
        groups[repr(list(map(_shared_arguments, phases)))].append(
            _stages(experiment, phases, build)
        )
    in_row_order = [stages for group in groups.values() for stages in group]
    for same_phase in zip(*in_row_order, strict=True):
        complete_default_tests([(stage.phase, stage.runs[0]) for stage in same_phase])
    if len(groups) > 1 or len(variants[0]) > 1:
        for stages in in_row_order:
            _check_stages(stages)
    floors = _floors(in_row_order, floor_tests, experiment.seed)
    results = [_train_group(group, number, context) for number, group in enumerate(groups.values())]
    result = with_row_floors(joined(results), floors) if any(floors) else joined(results)
    return result, [run.net for stages in in_row_order for run in stages[0].runs]


def _shared_arguments(phase: Phase) -> list[tuple[str, Any]]:
    arguments = (
        defaults_of(train) | phase.learner | {"epochs": phase.epochs if phase.number else None}
    )
    return sorted((name, value) for name, value in arguments.items() if name not in _BY_REPLICA)


def _stages(
    experiment: Experiment, phases: list[Phase], build: Callable[[Phase], Objects]
) -> list[_Stage]:
    stages = []
    networks: list[Network] = []
    table = phases[0].network or {}
    for phase in phases:
        data, arguments, callbacks, tests, init = build(phase)
        arguments |= {"device": experiment.device}  # an OverlapNet has none of its own
        with phase.named_in_errors():
            task = checked_task("task" if phase.train_on is None else "train_on", data)
            if not networks:
                networks = students(table, task, experiment)
                for net in networks:
                    change_weights(net, init)
                init = {}
            if phase.readout is not None:  # then ``train`` only measures
                arguments |= {"steps": 0, "at": [phase.steps.stop]}
            elif len(phases) > 1 and arguments["at"] is not None:
                arguments["at"] = _times(phase, arguments["at"], phases[-1].steps.stop)
            if phase.number and phase.readout is None and phase.epochs is not None:
                arguments |= {"steps": None, "epochs": phase.epochs}  # so that it begins with one
        runs = [
            Run(phase.labels, replica, net, task, tests, callbacks)
            for replica, net in zip(experiment.replica_ids, networks, strict=True)
        ]
        key = Key.from_rng([table.get("rng", experiment.seed), phase.number])
        stages.append(_Stage(phase, runs, arguments, init, key))
    return stages


def _times(phase: Phase, at: Any, last_step: int) -> Any:
    """A list is of overall steps, and a table lays its steps out within each phase."""
    with at_key("learner"):
        is_table = isinstance(phase.learner["at"], dict)
        times = phase.first_step + at if is_table else measuring_steps(at, last_step)
    earliest = phase.first_step + 1 if phase.number else 0
    return times[(times >= earliest) & (times <= phase.steps.stop)]


def _floors(
    variants: list[list[_Stage]], wanted: Sequence[tuple[str, str]], seed: int
) -> list[list[Floor]]:
    """The limits of these kinds and tests, for each row. Variants and phases share the work."""
    limits = {}
    rows = []
    for stages in variants:
        floors = []
        for phase, (run, *_), *_ in stages:
            loss = phase.learner.get("loss", "squared")
            for kind, name in (pair for pair in wanted if pair[1] in run.tests):
                test = run.tests[name]
                if (key := (kind, id(test), loss, run.net.outputs)) not in limits:
                    with phase.named_in_errors(), at_key(f"figure.{kind}, for the test {name!r}"):
                        limits[key] = limit_of(kind, test, loss, run.net.outputs, seed)
                floors.append(Floor.of(limits[key], name, phase.first_step, phase.steps.stop))
        rows += [floors] * len(stages[0].runs)
    return rows


def limit_of(
    kind: str, test: Any, loss: str, outputs: int | None, seed: int
) -> theory.Bayes | theory.BestLinear:
    if kind == "bayes":
        return theory.bayes(test, loss=loss, outputs=outputs, rng=seed)
    best = theory.best_linear(test, outputs=outputs)
    if loss != best.loss_name:
        raise ValueError(f"the linear floor is for loss={best.loss_name!r}, got {loss!r}")
    return best


def _check_stages(stages: list[_Stage]) -> None:
    """Run every phase with no steps, on a copy, so that none is refused after others have run."""
    net = stages[0].runs[0].net.copy()
    for stage in stages:
        run = stage.runs[0]._replace(net=net)
        trial = stage._replace(runs=[run], arguments=stage.arguments | _NO_STEPS)
        _change_weights(trial)
        with stage.phase.named_in_errors():
            if stage.phase.readout is not None:
                stage.phase.readout.rows(run)  # which checks them
            with at_key("learner"):
                _train([trial], Context(progress=False, threads=1), ())
                schedule = Scheduling(stage.arguments.get("schedule"), shapes_of(net))
                schedule.check_trains(rates(net, stage.arguments["lr"]), stage.phase.steps)


def _train_group(group: list[list[_Stage]], number: int, context: Context) -> Result:
    result = None
    for stages in zip(*group, strict=True):
        phase = stages[0].phase
        name = ("networks", number, phase.number) if number or phase.number else ("networks",)
        for stage in stages:
            _change_weights(stage)
        if result is not None and phase.readout is not None:
            result = _fit_readouts(stages, result, context, ("readout", *name))
        with at_key(f"in phases.{phase.number - 1}: learner" if phase.number else "learner"):
            result = _train(stages, context, name, after=result)
    assert result is not None
    return result


def _train(
    stages: Sequence[_Stage], context: Context, name: Name, after: Result | None = None
) -> Result:
    arguments = stages[0].arguments | {"after": after}
    for key in _BY_REPLICA:
        arguments[key] = [stage.arguments.get(key) for stage in stages for _ in stage.runs]
    return train_runs([run for stage in stages for run in stage.runs], context, name, **arguments)


def _change_weights(stage: _Stage) -> None:
    with stage.phase.named_in_errors():
        for run in stage.runs:
            if stage.init and is_finite(run.net):
                change_weights(run.net, stage.init, stage.key.for_replica(run.replica))


def _fit_readouts(
    stages: Sequence[_Stage], earlier: Result, context: Context, name: Name
) -> Result:
    """Fit each network that has not diverged. The Result's clock has taken that step."""
    first_row = clock_after(earlier, 1, len(earlier.replica)).first_row
    fits = [(run, stage.phase) for stage in stages for run in stage.runs]
    counts = {phase.readout.rows(run) for run, phase in fits if phase.readout}
    if len(counts) > 1:
        raise ValueError("the variants' readouts differ in their number of rows; use a sweep")

    def fitted(run: Run, phase: Phase) -> Keys:
        if phase.readout and is_finite(run.net):
            with phase.named_in_errors(), at_key("readout"):
                phase.readout.fit(run, earlier.key.for_replica(run.replica), first_row)
        return {part: np.array(to_host(run.net.parameters[part])) for part in "ac"}

    # Checkpointed, so that a resumed run has the very same bits, whatever BLAS does.
    readouts = context.checkpointed(name, lambda: [fitted(*fit) for fit in fits])
    for (run, _), weights in zip(fits, readouts, strict=True):
        assign_weights(run.net, weights)
    return with_fitting_step(earlier, counts.pop())
