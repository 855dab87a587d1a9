"""A file's tables as they stand in one phase of one variant, with all arithmetic done."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from itertools import accumulate
from typing import Any, Self

from hermfast import Result, minimise, train
from hermfast._core.checks import integer
from hermfast._core.limits import MAX_STEPS
from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.epochs import rows_in_epoch
from hermfast.experiments.custom.readout import Readout
from hermfast.experiments.runner import Run
from hermfast.experiments.settings.schema import Table, at_key
from hermfast.formulas import checked_formula, is_name
from hermfast.learners.loop.tasks import checked_steps
from hermfast.models.queries import population_of
from hermfast.models.tasks.fixed_set import has_fixed_set
from hermfast.nets.readout import checked_sizes

Keys = dict[str, Any]

_MERGED = ("task", "train_on", "tests")  # into those of the phase before
_LENGTHS = ("steps", "epochs")  # a phase has one of them
_OF_LEARNER = {*_LENGTHS, "lr", "loss", "optimizer", "schedule", "batch_size"}
_THE_TASK = {"type": "task"}
_FALLING = ("linear", "cosine")  # schedules that by default fall over their phase


class Tables(Table):
    """Those that a variant may change."""

    let: Keys = {}
    sources: Keys = {}
    task: Keys
    train_on: Keys | None = None
    network: Keys | None = None
    init: Keys = {}
    learner: Keys
    tests: Keys | None = None
    measurements: list[Keys] = []
    phases: list[Keys] = []

    @classmethod
    def parse(cls, document: Keys) -> Self:
        for key in ("measurements", "phases"):
            if isinstance(document.get(key), dict):
                raise ValueError(f"{key} must be a list; write [[{key}]] above each")
        let = document.get("let")
        for name in document.keys() - cls.model_fields.keys():
            if isinstance(let, dict) and name in let:
                raise ValueError(f"unknown key {name!r}; did you mean 'let.{name}'?")
        return super().parse(document)

    def tables(self) -> Keys:
        return {name: getattr(self, name) for name in Tables.model_fields}


class Changes(Table):
    """An entry of ``[[phases]]``."""

    task: Keys | None = None
    train_on: Keys | None = None
    tests: Keys | None = None
    learner: Keys = {}
    init: Keys = {}
    readout: Readout | None = None

    @classmethod
    def parse(cls, document: Keys) -> Self:
        for key in document.keys() & _OF_LEARNER:
            raise ValueError(f"unknown key {key!r}; did you mean 'learner.{key}'?")
        if "readout" in document and "learner" in document:
            raise ValueError("a readout replaces training; give learner a phase of its own")
        changes = super().parse(document)
        for key in changes.learner.keys() & {"type", "at"}:
            raise ValueError(f"learner.{key} is for the whole run; give it under [learner] alone")
        return changes


class Phase(Tables):
    variant: str | None = None  # None in a file that has no variants
    number: int = 0  # 0 for the file's own learner, and 1 for phases.0
    first_step: int = 0
    readout: Readout | None = None  # which replaces training, and counts as one step
    epochs: Any = None  # as the file gave them; ``learner`` holds them as steps
    has_default_tests: bool = False

    @property
    def function(self) -> Callable[..., Result]:
        return catalogue.look_up(self.learner, "learner", catalogue.LEARNERS)

    @property
    def trains_networks(self) -> bool:
        return self.function is train

    @property
    def minimises(self) -> bool:
        return self.function is minimise

    @property
    def sizes(self) -> list[int]:
        """A minimiser's numbers of rows, in order."""
        n = self.learner.get("n", [])
        if isinstance(n, dict):
            n = catalogue.call(n, "learner.n", catalogue.SCHEDULES)[1:]  # without step 0
        with at_key("learner"):
            return sorted(set(checked_sizes(n).ravel().tolist()))

    @property
    def steps(self) -> range:
        """Counted from the start of the run. For a minimiser, the rows of all its fits."""
        if self.minimises:
            return range(sum(self.sizes))
        if "steps" not in self.learner:
            raise ValueError("the key 'learner.steps' is missing")
        for name in ("steps", "lr"):
            if isinstance(text := self.learner.get(name), str):
                raise ValueError(f'learner.{name} must be a number, or start with =: "= {text}"')
        count = integer("learner.steps", self.learner["steps"], 0, MAX_STEPS)
        return range(self.first_step, self.first_step + (1 if self.readout else count))

    @property
    def test_tables(self) -> Keys:
        return {"test": dict(_THE_TASK)} if self.tests is None else self.tests

    @property
    def labels(self) -> dict[str, str]:
        return {} if self.variant is None else {"variant": self.variant}

    def named_in_errors(self) -> AbstractContextManager[None]:
        return named_in_errors(self.variant, self.number)

    def with_later_phases(self) -> list["Phase"]:
        phases = [self.model_copy(update={"has_default_tests": self.tests is None})._in_steps()]
        for number, changes in enumerate(self.phases, 1):
            with phases[-1].named_in_errors():
                place = {"number": number, "first_step": phases[-1].steps.stop}
            with named_in_errors(self.variant, number):
                tables = phases[-1]._changed(Changes.parse(changes))
            phases.append(phases[-1].model_copy(update=tables | place)._in_steps())
        return phases

    def _in_steps(self) -> "Phase":
        if "epochs" not in self.learner or not self.trains_networks:
            return self
        epochs = self.learner["epochs"]
        learner = catalogue.without(self.learner, "epochs")
        steps = 0
        with self.named_in_errors():
            if self.readout is None:
                rows = rows_in_epoch(self.task, self.train_on, self.sources)
                size = integer("learner.batch_size", learner.get("batch_size", 1), 1)
                with at_key("learner"):
                    steps = checked_steps(learner.get("steps"), epochs, size, [rows])
        return self.model_copy(update={"learner": learner | {"steps": steps}, "epochs": epochs})

    def _changed(self, changes: Changes) -> Keys:
        before = self.tables() | {"tests": self.test_tables}  # new tests join the default one
        tables = merged(before, changes.model_dump(include=set(_MERGED), exclude_none=True))
        # Not merged more deeply, or a rate that a new table leaves out would still be used.
        learner = catalogue.without(self.learner, *_LENGTHS) | changes.learner
        if not learner.keys() & _LENGTHS:
            learner |= (
                {"steps": self.learner["steps"]} if self.epochs is None else {"epochs": self.epochs}
            )
        own = {"learner": learner, "init": changes.init, "readout": changes.readout, "epochs": None}
        return tables | own

    def map_schedules(self, change: Callable[[Any, str], Any]) -> Any:
        """``change(table, key)`` of the one schedule, or by parameter; None if there is none.

        A formula stays as it is.
        """

        def changed(given: Any, key: str) -> Any:
            if isinstance(given, str) and not is_name(given.removeprefix("schedules."), ["t"]):
                return checked_formula(key, given, ["t"])
            return change(self._with_end(as_table(given)), key)

        given = self.learner.get("schedule", "constant")
        if given == "constant":
            return None
        if not isinstance(given, dict) or "type" in given:
            return changed(given, "learner.schedule")
        if others := [name for name in given if not isinstance(given[name], str | dict)]:
            raise ValueError(
                "learner.schedule has no type, so its keys must be parameters, each with a "
                f"schedule, but it has {others[0]!r}"
            )
        return {
            name: changed(table, f"learner.schedule.{name}")
            for name, table in given.items()
            if table != "constant"
        }

    def _with_end(self, table: Any) -> Any:
        if not isinstance(table, dict) or "steps" in table:
            return table
        if str(table.get("type")).removeprefix("schedules.") not in _FALLING:
            return table
        start = max(integer("learner.schedule: start", table.get("start", 0)), self.first_step)
        return table | {"start": start, "steps": max(self.steps.stop, self.first_step + 1)}

    def can_be_lengthened(self) -> bool:
        """Whether more steps leave all earlier ones as they were."""
        longer = self.model_copy(update={"learner": self.learner | {"steps": MAX_STEPS // 2}})
        now, later = (phase.map_schedules(lambda table, _: table) for phase in (self, longer))
        return self.readout is None and not self.minimises and now == later


def complete_default_tests(variants: Sequence[tuple[Phase, Run]]) -> None:
    """As in ``train``, a FixedSet is tested on its own rows and on its source.

    It changes the tests of one phase of all variants, which must have the same names.
    """
    by_default = [(phase, run) for phase, run in variants if phase.has_default_tests]
    for phase, run in by_default:
        if phase.test_tables["test"] == _THE_TASK and has_fixed_set(run.tests["test"]):
            run.tests["test"] = population_of(run.tests["test"])
    if not any(has_fixed_set(run.task) for _, run in by_default):
        return
    for _, run in variants:
        in_order = {"train": run.task} | run.tests
        run.tests.clear()
        run.tests.update(in_order)
    if all(run.tests.get("test") is run.task for _, run in variants):
        for _, run in variants:  # a subset of a Dataset has no other rows
            del run.tests["test"]


def named_in_errors(variant: str | None, number: int = 0) -> AbstractContextManager[None]:
    places = [] if variant is None else [f"variants.{variant}"]
    if number:
        places.append(f"phases.{number - 1}")
    return at_key(f"in {', '.join(places)}" if places else "")


def as_table(given: Any) -> Any:
    """A name alone stands for a table with that type."""
    return {"type": given} if isinstance(given, str) else given


def merged(base: Any, changes: Any) -> Any:
    """Tables merge key by key, unless the new one names another type, a Rule or a file."""
    if not isinstance(base, dict) or not isinstance(changes, dict):
        return changes
    is_another = changes.get("type", base.get("type")) != base.get("type")
    is_another |= changes.get("type") == "Rule"  # whose states go with its step
    if is_another or ("file" in changes and "file" not in base):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def merged_phases(base: list[Keys], changes: Any, key: str) -> list[Keys]:
    """With a variant's changes, which are a list or a table by position."""
    if not isinstance(changes, list | dict):
        raise ValueError(f"{key} must be a table, as in {key}.0.learner.lr = 0.1")
    phases = list(base)
    for position, table in enumerate(changes) if isinstance(changes, list) else changes.items():
        if str(position) not in map(str, range(len(base))) or not isinstance(table, dict):
            raise ValueError(
                f"{key}.{position} must be a table of changes to one of the file's {len(base)} "
                "[[phases]], which count from 0"
            )
        phases[int(position)] = merged(base[int(position)], table)
    return phases


def trial_tables(phases: list[Phase], length: int) -> Keys:
    """A variant's tables with about ``length`` steps in all. Each phase keeps its share."""
    if phases[0].minimises:
        sizes = phases[0].sizes
        n = sizes[: max(1, bisect_right(list(accumulate(sizes)), length))]
        return phases[0].tables() | {"let": {}, "learner": phases[0].learner | {"n": n}}
    total = max(phases[-1].steps.stop, 1)
    share = Fraction(min(length, total), total)
    learners: list[Keys] = []
    for phase in phases:
        learners.append({"steps": math.ceil(share * len(phase.steps))})
        if "schedule" in phase.learner:
            learners[-1]["schedule"] = phase.map_schedules(_without_pauses) or "constant"
    first = phases[0].learner | learners[0]
    if isinstance(at := first.get("at"), dict):
        first["at"] = catalogue.without(at, "steps")
    elif isinstance(at, list):
        first["at"] = [min(t, first["steps"]) if isinstance(t, int | float) else t for t in at]
    later = list(phases[0].phases)
    for i, changes in enumerate(later):
        if "readout" not in changes:
            learner = catalogue.without(changes.get("learner", {}), "epochs")
            later[i] = changes | {"learner": learner | learners[i + 1]}
    return phases[0].tables() | {"let": {}, "learner": first, "phases": later}


def _without_pauses(schedule: Keys, key: str) -> Keys:
    """A short trial could lie wholly in a pause, and be refused for training nothing."""
    if factors := schedule.get("factors"):
        return schedule | {"factors": [factor or max(factors) for factor in factors]}
    return schedule
