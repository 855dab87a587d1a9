"""From the tables of a phase to the arguments of its learner."""

from typing import Any, NamedTuple

from hermfast import Key
from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.catalogue import without
from hermfast.experiments.custom.networks import check_init, check_network, check_teachers_seeds
from hermfast.experiments.custom.phases import Keys, Phase, as_table
from hermfast.experiments.custom.sources import Sources
from hermfast.experiments.settings.schema import at_key
from hermfast.learners.loop.recording import Callback, reading_as

# A learner's arguments that are given elsewhere.
_ELSEWHERE = {
    **dict.fromkeys(("nets", "features"), "[network]"),
    **dict.fromkeys(("task", "source", "model"), "[task]"),
    "tests": "a table [tests.NAME] for each",
    **{key: f'optimizer = {{ type = "SGD", {key} = … }}' for key in ("momentum", "weight_decay")},
    "after": "a table [[phases]] for each phase after the first",
    "callback": "a table [[measurements]] for each",
    **dict.fromkeys(("replicas", "replica_ids"), "replicas, at the top of the file"),
    **{key: f"{key}, at the top of the file" for key in ("device", "seed", "train_on")},
    **dict.fromkeys(("checkpoint", "progress", "threads"), "the flags of the command"),
}
_TASK_ARGUMENTS = ("source", "directions", "task")  # of a measurement: by default the task


class Objects(NamedTuple):
    data: Any  # to train on
    arguments: Keys  # from [learner]
    callbacks: list[Callback]
    tests: Keys
    init: Keys


def build(phase: Phase, sources: Sources, first_replica: int) -> Objects:
    """With sources that only check, this checks the phase."""
    with phase.named_in_errors():
        task = sources.named("task")
        arguments = _learner_arguments(phase, sources, first_replica)
        _check_network_tables(phase, sources.seed)
        tests = phase.test_tables.items()
        return Objects(
            task if phase.train_on is None else sources.source(phase.train_on, "train_on"),
            arguments,
            [_measurements(phase.measurements, sources)] if phase.measurements else [],
            {name: sources.source(table, f"tests.{name}") for name, table in tests},
            sources.value(phase.init, "init"),
        )


def _check_network_tables(phase: Phase, seed: int) -> None:
    unused = [] if phase.trains_networks else ["network", "init", "tests", "phases"]
    if phase.minimises:
        unused = ["measurements", "phases", *([] if phase.network else ["init"])]
    for key in unused:
        if getattr(phase, key):
            raise ValueError(f"[{key}] has no effect with {phase.learner['type']}; remove it")
    if phase.trains_networks and phase.network is None:
        raise ValueError("the table [network] is missing; train needs one, with a width")
    if phase.network is None or "network" in unused:
        return
    check_network(phase.network)
    check_init(phase.init, "init")
    if "train_on" in phase.test_tables:
        raise ValueError("train_on is not a test; put it above the file's first [table]")
    if "file" not in phase.network:
        tables = without(phase.tables(), "network", "phases")
        check_teachers_seeds(tables, phase.network.get("rng", seed))


def _learner_arguments(phase: Phase, sources: Sources, first_replica: int) -> Keys:
    table = phase.learner | ({"n": phase.sizes} if phase.minimises and "n" in phase.learner else {})
    for name in table.keys() & _ELSEWHERE.keys():
        raise ValueError(f"{name} does not belong in [learner]; use {_ELSEWHERE[name]}")
    catalogue.check_keys(table, "learner", phase.function, reserved=_ELSEWHERE)
    if isinstance(table.get("lr"), list):
        raise ValueError("learner.lr cannot be a list; compare rates as variants, or sweep it")
    steps = len(phase.steps)
    arguments = sources.value(without(table, "type", "at", "optimizer", "schedule"), "learner")
    with at_key("learner.rng"):
        arguments["rng"] = Key.from_rng(table.get("rng", sources.seed)).for_replica(first_replica)
    arguments["at"] = table.get("at")
    if isinstance(table.get("at"), dict):
        arguments["at"] = catalogue.call(
            table["at"], "learner.at", catalogue.SCHEDULES, steps=steps
        )
    if "optimizer" in table:
        optimizer = as_table(table["optimizer"])
        arguments["optimizer"] = catalogue.call(
            optimizer, "learner.optimizer", catalogue.OPTIMIZERS
        )
    if "schedule" in table and phase.readout is None:
        arguments["schedule"] = phase.map_schedules(
            lambda schedule, key: catalogue.call(schedule, key, catalogue.RATE_SCHEDULES)
        )
    return arguments


def _measurements(tables: list[Keys], sources: Sources) -> Callback:
    """One callback for all. A table's ``name`` goes before the names that it gives."""
    callbacks = [_measurement(each, f"measurements.{i}", sources) for i, each in enumerate(tables)]

    def measure(learner: Any, step: int, row: int) -> Keys:
        measured: Keys = {}
        for table, callback in zip(tables, callbacks, strict=True):
            for quantity, value in (callback(learner, step, row) or {}).items():
                name = f"{table['name']}.{quantity}" if "name" in table else quantity
                if name in measured:
                    raise ValueError(f"two measurements give {name!r}; give one of them a name")
                measured[name] = value
        return measured

    return reading_as(callbacks, measure)


def _measurement(table: Keys, key: str, sources: Sources) -> Callback:
    function = catalogue.look_up(table, key, catalogue.MEASUREMENTS)
    if not isinstance(table.get("name", ""), str):
        raise ValueError(f"{key}.name must be text, got {table['name']!r}")
    given = without(table, "type", "name")
    catalogue.check_keys(given, key, function, optional=_TASK_ARGUMENTS)
    defaults = dict.fromkeys(_TASK_ARGUMENTS, sources.named("task")) | {"rng": sources.seed}
    arguments = defaults | sources.value(given, key)
    names = catalogue.parameters(function).keys() & arguments.keys()
    if sources.only_checks or not catalogue.parameters(function):  # then it is itself a callback
        return function
    with at_key(key):
        return function(**{name: arguments[name] for name in names})
