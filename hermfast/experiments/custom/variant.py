"""One variant of a custom experiment: its tables with all arithmetic done, and their objects."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from hermfast._core.checks import integer
from hermfast._core.limits import MAX_STEPS
from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.measurements import check_measurement, one_callback
from hermfast.experiments.custom.networks import build_networks, check_network
from hermfast.experiments.custom.objects import Sources, arguments_of
from hermfast.experiments.custom.places import at_key
from hermfast.experiments.experiment import Experiment
from hermfast.experiments.runner import Plan, Run, vector_plan
from hermfast.experiments.runs.context import Context
from hermfast.key import Key
from hermfast.learners.training.train import train
from hermfast.models.base import Task, checked_task
from hermfast.nets.two_layer import TwoLayerNet
from hermfast.result import Result

# A learner's arguments that are given elsewhere.
_ELSEWHERE = {
    "nets": "[network]",
    **dict.fromkeys(("task", "source", "model"), "[task]"),
    "tests": "a table [tests.NAME] for each",
    "after": "a table [[phases]] for each phase after the first",
    "callback": "a table [[measurements]] for each",
    **dict.fromkeys(("replicas", "replica_ids"), "replicas, at the top of the file"),
    **{key: f"{key}, at the top of the file" for key in ("device", "seed", "train_on")},
    **dict.fromkeys(("checkpoint", "progress", "threads"), "the flags of the command"),
}
_BUILT_BY_PHASE = ("optimizer", "schedule")
_TASK = {"type": "task"}


class Variant(NamedTuple):
    name: str | None  # None in a file that has no variants
    task: dict[str, Any]
    learner: dict[str, Any]
    sources: dict[str, Any]
    train_on: dict[str, Any] | None
    network: dict[str, Any] | None
    init: dict[str, Any]
    tests: dict[str, Any] | None
    measurements: list[dict[str, Any]]
    phases: list[dict[str, Any]]

    @property
    def function(self) -> Callable[..., Result]:
        return catalogue.look_up(self.learner, "learner", catalogue.LEARNERS)

    @property
    def trains_networks(self) -> bool:
        return self.function is train

    @property
    def steps(self) -> int:
        if isinstance(text := self.learner.get("steps"), str):
            raise _not_a_number("steps", text)
        if "steps" not in self.learner:
            raise ValueError("the key 'learner.steps' is missing")
        return integer("learner.steps", self.learner["steps"], 0, MAX_STEPS)

    @property
    def test_tables(self) -> dict[str, Any]:
        return {"test": _TASK} if self.tests is None else self.tests

    @property
    def labels(self) -> dict[str, str]:
        return {} if self.name is None else {"variant": self.name}

    def check(self, sources: Sources) -> None:
        sources.check_source(self.task, "task", within=("task",))
        self._check_learner(sources)
        if self.train_on is not None:
            sources.check_source(self.train_on, "train_on")
        for i, table in enumerate(self.measurements):
            check_measurement(table, f"measurements.{i}")
            sources.check(arguments_of(table), f"measurements.{i}")
        if self.trains_networks:
            if self.network is None:
                raise ValueError("the table [network] is missing; train needs one, with a width")
            check_network(self.network, self.init)
            if "train_on" in self.test_tables:
                raise ValueError("train_on is no test; put it above the file's first [table]")
            sources.check(self.init, "init")
            for name, table in self.test_tables.items():
                sources.check_source(table, f"tests.{name}")
            return
        for key in ("network", "init", "tests", "phases"):
            if getattr(self, key):
                raise ValueError(f"[{key}] has no effect with {self.learner['type']}; remove it")

    def _check_learner(self, sources: Sources) -> None:
        function = self.function
        for name in self.learner.keys() & _ELSEWHERE.keys():
            raise ValueError(f"learner.{name} is not given there; use {_ELSEWHERE[name]}")
        catalogue.check_keys(self.learner, "learner", function, reserved=_ELSEWHERE)
        if isinstance(text := self.learner.get("lr"), str):
            raise _not_a_number("lr", text)
        if isinstance(self.learner.get("lr"), list):
            raise ValueError("learner.lr cannot be a list; compare rates as variants, or sweep it")
        arguments = arguments_of(self.learner)
        for name in _BUILT_BY_PHASE:
            arguments.pop(name, None)
        if isinstance(at := arguments.pop("at", None), dict):
            schedule = catalogue.look_up(at, "learner.at", catalogue.SCHEDULES)
            catalogue.check_keys(at, "learner.at", schedule, optional=["steps"])
        sources.check(arguments, "learner")


def _not_a_number(name: str, text: str) -> ValueError:
    return ValueError(f'learner.{name} must be a number, or start with =: "= {text}"')


class Builder:
    """Makes a checked variant's objects."""

    def __init__(
        self, variant: Variant, sources: Sources, experiment: Experiment, context: Context
    ) -> None:
        self._variant = variant
        self._sources = sources
        self._experiment = experiment
        self._context = context

    def learner_arguments(self) -> dict[str, Any]:
        arguments = arguments_of(self._variant.learner)
        at = arguments.pop("at", None)
        if isinstance(at, dict):
            with at_key("learner.at"):
                schedule = catalogue.SCHEDULES[at["type"]]
                at = schedule(**{"steps": self._variant.steps} | arguments_of(at))
        with at_key("learner.rng"):
            key = Key.from_rng(arguments.pop("rng", self._experiment.seed))
        first_key = key.for_replica(self._experiment.first_replica)
        tables = {name: arguments.pop(name) for name in _BUILT_BY_PHASE if name in arguments}
        return self._built(arguments, "learner") | tables | {"at": at, "rng": first_key}

    @property
    def network_seed(self) -> Any:
        return (self._variant.network or {}).get("rng", self._experiment.seed)

    def weight_changes(self) -> dict[str, Any]:
        return self._built(self._variant.init, "init")

    def networks(self) -> list[TwoLayerNet]:
        table = self._variant.network
        assert table is not None
        return build_networks(table, self.weight_changes(), self._task.dim, self._experiment)

    def network_runs(self, networks: list[TwoLayerNet]) -> list[Run]:
        variant = self._variant
        tests = {
            name: self._built(table, f"tests.{name}") for name, table in variant.test_tables.items()
        }
        callbacks = self._callbacks()
        return [
            Run(variant.labels, replica, net, self._task, tests, callbacks)
            for replica, net in zip(self._experiment.replica_ids, networks, strict=True)
        ]

    def vector_plan(self) -> Plan:
        variant = self._variant
        arguments = self.learner_arguments() | {"callback": self._callbacks()}
        name = "variant", variant.name
        plan = vector_plan(self._experiment, name, variant.function, self._data(), **arguments)
        return plan._replace(labels=[variant.labels] * self._experiment.replicas)

    @cached_property
    def _task(self) -> Task:
        return checked_task("task" if self._variant.train_on is None else "train_on", self._data())

    def _data(self) -> Any:
        return self._built(self._variant.train_on or _TASK, "train_on")

    def _callbacks(self) -> list[Any]:
        tables = [
            table | self._built(arguments_of(table), f"measurements.{i}")
            for i, table in enumerate(self._variant.measurements)
        ]
        if not tables:
            return []
        return [one_callback(tables, self._built(_TASK, "task"), self._experiment.seed)]

    def _built(self, node: Any, key: str) -> Any:
        return self._sources.build(node, key, self._experiment.seed, self._context)
