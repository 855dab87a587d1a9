"""Training a custom experiment's networks: a call to ``train`` for each phase and each group.

A group is the variants that differ only in what ``train`` takes replica by replica.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.gpu import to_host
from hermfast.experiments.custom.joining import joined
from hermfast.experiments.custom.limits import Limits
from hermfast.experiments.custom.optimising import build_optimizer, build_schedule
from hermfast.experiments.custom.phases import Phase
from hermfast.experiments.custom.places import at_key
from hermfast.experiments.custom.variant import Builder
from hermfast.experiments.custom.weights import change_weights
from hermfast.experiments.runner import Plan, Run, execute, network_plan
from hermfast.experiments.runs.context import Context
from hermfast.io.descriptions import defaults_of
from hermfast.key import Key
from hermfast.learners.engines.scheduling import Scheduling
from hermfast.learners.loop.schedule import measuring_steps
from hermfast.learners.training.phases import clock_after, with_fitting_step
from hermfast.learners.training.train import train
from hermfast.nets.learning_rates import rates
from hermfast.nets.two_layer import TwoLayerNet
from hermfast.nets.weights import assign_weights, is_finite
from hermfast.plotting.floors import Floor, with_row_floors
from hermfast.result import Result

_BY_REPLICA = ("lr", "optimizer", "schedule")


class _Stage(NamedTuple):
    """One phase of one variant, with its objects made."""

    phase: Phase
    runs: list[Run]
    arguments: dict[str, Any]  # of ``train``
    init: dict[str, Any]  # changes to the weights that the phase before left
    seed: int


def train_variants(
    variants: Sequence[list[Phase]],
    builder_of: Callable[[Phase], Builder],
    limits: Limits,
    context: Context,
) -> tuple[Result, list[TwoLayerNet]]:
    """One Result for all of them, and the network of each of its rows."""
    groups = defaultdict(list)
    for phases in variants:
        groups[repr(list(map(_shared_arguments, phases)))].append(_stages(phases, builder_of))
    if len(groups) > 1 or len(variants[0]) > 1:
        for group in groups.values():
            for stages in group:
                _rehearse(stages)
    floors = [
        row for group in groups.values() for stages in group for row in _floors(stages, limits)
    ]
    results = [_train_group(group, number, context) for number, group in enumerate(groups.values())]
    firsts = [stages[0] for group in groups.values() for stages in group]
    result = with_row_floors(joined(results), floors) if any(floors) else joined(results)
    return result, [run.net for stage in firsts for run in stage.runs]


def _floors(stages: list[_Stage], limits: Limits) -> list[list[Floor]]:
    """Those of one variant, for each of its rows."""
    floors = [floor for stage in stages for floor in limits.floors(stage.phase, stage.runs[0])]
    return [floors] * len(stages[0].runs)


def _shared_arguments(phase: Phase) -> list[tuple[str, Any]]:
    arguments = defaults_of(train) | phase.variant.learner
    return sorted((name, value) for name, value in arguments.items() if name not in _BY_REPLICA)


def _stages(phases: list[Phase], builder_of: Callable[[Phase], Builder]) -> list[_Stage]:
    stages = []
    networks: list[TwoLayerNet] = []
    for phase in phases:
        builder = builder_of(phase)
        with phase.named_in_errors():
            networks = networks or builder.networks()
            runs = builder.network_runs(networks)
            arguments = builder.learner_arguments()
            arguments["optimizer"] = build_optimizer(arguments.get("optimizer"))
            if phase.readout is None:
                arguments["schedule"] = build_schedule(arguments.get("schedule"), phase.steps)
                arguments["at"] = _times(phase, arguments["at"], phases[-1].steps.stop)
            else:  # then ``train`` only measures
                arguments |= {"steps": 0, "schedule": None, "at": [phase.steps.stop]}
            init = builder.weight_changes() if phase.number else {}
        stages.append(_Stage(phase, runs, arguments, init, builder.network_seed))
    return stages


def _times(phase: Phase, at: Any, last_step: int) -> Any:
    """A list is of overall steps, and a table lays its steps out within each phase."""
    if at is None or not phase.variant.phases:
        return at
    if isinstance(phase.variant.learner["at"], dict):
        times = phase.first_step + at
    else:
        with at_key("learner"):
            times = measuring_steps(at, last_step)
    earliest = phase.first_step + 1 if phase.number else 0
    return times[(times >= earliest) & (times <= phase.steps.stop)]


def _rehearse(stages: list[_Stage]) -> None:
    """Every phase with no steps, on a copy, so that none is refused after others have run."""
    net = stages[0].runs[0].net.copy()
    for stage in stages:
        run = stage.runs[0]._replace(net=net)
        trial = stage._replace(runs=[run], arguments=stage.arguments | {"steps": 0, "at": []})
        _change_weights(trial)
        with stage.phase.named_in_errors():
            if stage.phase.readout is not None:
                stage.phase.readout.rows(run)  # which checks them
            with at_key("learner"):
                execute(_plan([trial]), Context(progress=False, threads=1))
                schedule = Scheduling(stage.arguments["schedule"], net._weights)
                schedule.check_trains(rates(net, stage.arguments["lr"]), stage.phase.steps)


def _train_group(group: list[list[_Stage]], number: int, context: Context) -> Result:
    result = None
    for stages in zip(*group, strict=True):
        phase = stages[0].phase
        # The first keeps the name that it had when it was the only one.
        name = ("networks", number, phase.number) if number or phase.number else ("networks",)
        for stage in stages:
            _change_weights(stage)
        if result is not None and phase.readout is not None:
            result = _fit_readouts(stages, result, context, ("readout", *name))
        with at_key(f"in phases.{phase.number - 1}: learner" if phase.number else "learner"):
            result = execute(_plan(stages, after=result)._replace(name=name), context)
    assert result is not None
    return result


def _plan(stages: Sequence[_Stage], after: Result | None = None) -> Plan:
    runs = [run for stage in stages for run in stage.runs]
    arguments: dict[str, Any] = stages[0].arguments | {"after": after}
    for name in _BY_REPLICA:
        arguments[name] = [stage.arguments[name] for stage in stages for _ in stage.runs]
    return network_plan(runs, arguments.pop("lr"), **arguments)


def _change_weights(stage: _Stage) -> None:
    key = Key.from_rng([stage.seed, stage.phase.number])
    with stage.phase.named_in_errors():
        for run in stage.runs:
            if stage.init and is_finite(run.net):
                change_weights(run.net, stage.init, key.for_replica(run.replica))


def _fit_readouts(
    stages: Sequence[_Stage], earlier: Result, context: Context, name: tuple[object, ...]
) -> Result:
    """Fit each network that has not diverged. The Result's clock has taken that step."""
    first_row = clock_after(earlier, 1, len(earlier.replica)).first_row
    fits = [(run, stage.phase) for stage in stages for run in stage.runs]
    counts = {phase.readout.rows(run) for run, phase in fits if phase.readout}
    if len(counts) > 1:
        raise ValueError("the variants' readouts must use as many rows; compare that by a sweep")

    def fitted(run: Run, phase: Phase) -> dict[str, Any]:
        if phase.readout and is_finite(run.net):
            with phase.named_in_errors(), at_key("readout"):
                phase.readout.fit(run, earlier.key.for_replica(run.replica), first_row)
        return {part: np.array(to_host(run.net._weights[part])) for part in "ac"}

    # Kept, so that a resumed run goes on from the very same bits, whatever BLAS does.
    readouts = context.stage(name, lambda: [fitted(*fit) for fit in fits])
    for (run, _), weights in zip(fits, readouts, strict=True):
        assign_weights(run.net, weights)
    return with_fitting_step(earlier, counts.pop())
