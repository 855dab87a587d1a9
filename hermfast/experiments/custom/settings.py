"""The keys of a custom experiment's file, its variants, and how they are run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Self

from hermfast._core.checks import as_list, one_of, suggestion
from hermfast.experiments.custom import arithmetic, lengths
from hermfast.experiments.custom.defaults import with_defaults, without_defaults
from hermfast.experiments.custom.joining import joined
from hermfast.experiments.custom.limits import Limits, tests_with_floors
from hermfast.experiments.custom.merging import merged
from hermfast.experiments.custom.objects import Sources
from hermfast.experiments.custom.optimising import build_optimizer, build_schedule
from hermfast.experiments.custom.phases import Phase, merged_phases, phases_of
from hermfast.experiments.custom.places import at_key
from hermfast.experiments.custom.summary import summary
from hermfast.experiments.custom.teachers import check_teachers_seeds
from hermfast.experiments.custom.training import train_variants
from hermfast.experiments.custom.variant import Builder, Variant
from hermfast.experiments.experiment import Experiment, Outcome
from hermfast.experiments.runner import execute
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Table
from hermfast.io.descriptions import defaults_of
from hermfast.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tables = dict[str, Any]

_VARIED = ("let", *Variant._fields[1:])  # the tables that a variant may change
# One Result holds every variant, on one axis of time.
_SHARED_BY_VARIANTS = ("type", "steps", "at", "batch_size", "test_size", "n", "stop_at", "rng")


class FigureTable(Table):
    metric: str | list[str] | None = None
    bayes: bool | str | list[str] | None = None
    title: str | None = None
    xscale: Literal["linear", "log"] | None = None
    yscale: Literal["linear", "log"] | None = None


class Settings(Experiment):
    # pydantic copies defaults, so these can be mutable.
    let: Tables = {}  # noqa: RUF012
    sources: Tables = {}  # noqa: RUF012
    task: Tables
    train_on: Tables | None = None
    network: Tables | None = None
    init: Tables = {}  # noqa: RUF012
    learner: Tables
    tests: Tables | None = None
    measurements: list[Tables] = []  # noqa: RUF012
    phases: list[Tables] = []  # noqa: RUF012
    variants: dict[str, Tables] = {}  # noqa: RUF012
    figure: FigureTable = FigureTable()

    @classmethod
    def parse(cls, document: dict[str, Any]) -> Self:
        for key in ("measurements", "phases"):
            if isinstance(document.get(key), dict):
                raise ValueError(f"{key} must be a list; write [[{key}]] above each")
        let = document.get("let")
        for name in document.keys() - cls.model_fields.keys():
            if isinstance(let, dict) and name in let:
                raise ValueError(f"unknown key {name!r}; did you mean 'let.{name}'?")
        return super().parse(document)

    def check(self) -> None:
        if len(self.variants) == 1:
            raise ValueError(
                "only the variants that are listed run, so one has nothing to be compared with; "
                "add an empty table [variants.base] for the file as it stands"
            )
        variants = self._variants()
        unused_sources = set(self.sources)
        variants_phases = list(map(phases_of, variants))
        for phase in chain.from_iterable(variants_phases):
            sources = Sources(phase.variant.task, phase.variant.sources)
            with phase.named_in_errors():
                self._check_phase(phase, sources)
            unused_sources &= set(sources.unused())
        for phases in zip(*variants_phases, strict=True):
            _check_comparable(phases)
        tests_with_floors(self.figure.bayes, variants_phases[0])
        if not any(variant.measurements for variant in variants):  # which would add their names
            for metric in as_list(self.figure.metric or []):
                one_of("figure.metric", metric, ("loss", "error", "overlap"))
        # A misspelt key of a grid would otherwise give equal cells under different labels.
        for name in sorted(self._let_names() - self._names_used()):
            used = sorted(self._names_used())
            near = f"; {suggestion(name, used)}" if used else ""
            raise ValueError(f"let.{name} is used by no expression{near}")
        for name in sorted(unused_sources):
            raise ValueError(f'sources.{name} is used nowhere; refer to it as type = "{name}"')

    def _check_phase(self, phase: Phase, sources: Sources) -> None:
        variant = phase.variant
        variant.check(sources)
        build_optimizer(variant.learner.get("optimizer"))
        steps = phase.steps
        if phase.readout is None:
            build_schedule(variant.learner.get("schedule"), steps)
        if variant.network is not None and "file" not in variant.network:
            tables = {
                key: getattr(variant, key) for key in ("task", "sources", "train_on", "tests")
            }
            check_teachers_seeds(tables, variant.network.get("rng", self.seed))

    def run(self, context: Context) -> Outcome:
        shared: dict[str, Sources] = {}  # so that equal tables are fitted or trained once

        def builder_of(phase: Phase) -> Builder:
            tables = phase.variant.task, phase.variant.sources
            sources = shared.setdefault(repr(tables), Sources(*tables))
            return Builder(phase.variant, sources, self, context)

        variants = list(map(phases_of, self._variants()))
        if variants[0][0].variant.trains_networks:
            limits = Limits(tests_with_floors(self.figure.bayes, variants[0]), self.seed)
            return self.outcome(*train_variants(variants, builder_of, limits, context))
        plans = []
        for (phase,) in variants:
            with phase.named_in_errors():
                plans.append(builder_of(phase).vector_plan())
        results = []
        for (phase,), plan in zip(variants, plans, strict=True):
            with phase.named_in_errors(), at_key("learner"):
                results.append(execute(plan, context))
        return self.outcome(joined(results))

    def draw(self, result: Result) -> "Figure":
        from hermfast._core.text import printable
        from hermfast.plotting.curves import figure_of

        chosen: dict[str, Any] = self.figure.model_dump(include={"metric"}, exclude_none=True)
        figure = figure_of(result, **chosen)
        for axes in figure.axes:
            axes.set(**self.figure.model_dump(include={"xscale", "yscale"}, exclude_none=True))
        if self.figure.title:
            figure.suptitle(printable(self.figure.title), parse_math=False)
        return figure

    def summary(self, result: Result) -> str:
        return summary(result)

    def document(self) -> dict[str, Any]:
        return with_defaults(super().document())

    def non_defaults(self) -> dict[str, Any]:
        return without_defaults(super().non_defaults())

    def identity(self) -> dict[str, Any]:
        """Without the figure, so that a finished run can be drawn anew."""
        identity = with_defaults(super().identity())
        del identity["figure"]
        return identity

    def length_keys(self) -> list[str]:
        """The last phase's steps, and the names in ``[let]`` on which only the timing depends."""
        can_go_on = all(lengths.can_go_on(phases_of(variant)[-1]) for variant in self._variants())
        names = self._let_names() - self._names_used(
            lambda tables: lengths.without_timing(tables, last_steps=can_go_on)
        )
        keys = [f"let.{name}" for name in sorted(names)]
        if can_go_on:
            last_phase = f"phases.{len(self.phases) - 1}." if self.phases else ""
            keys.insert(0, f"{last_phase}learner.steps")
        return keys + [f"variants.{variant}.{key}" for variant in self.variants for key in keys]

    def last_step(self, piece: str) -> float:
        return self.length()

    def length(self) -> int:
        return phases_of(self._variants()[0])[-1].steps.stop

    def shortened(self, length: int) -> Self:
        phases = phases_of(self._variants()[0])
        own = lengths.shortened({"learner": self.learner, "phases": self.phases}, phases, length)
        variants = {
            name: lengths.shortened(changes, phases, length)
            for name, changes in self.variants.items()
        }
        return self.model_copy(update=own | {"variants": variants})

    def _tables(self) -> dict[str | None, Tables]:
        """For each variant, the file's tables with its changes."""
        base = {key: getattr(self, key) for key in _VARIED}
        for name, changes in self.variants.items():
            for key, value in changes.items():
                if key not in _VARIED:
                    raise ValueError(
                        f"unknown key 'variants.{name}.{key}'; {suggestion(key, _VARIED)}"
                    )
                if not _has_the_form_of(key, value):
                    raise ValueError(f"variants.{name}.{key} must be a table, as at the top")
        tables: dict[str | None, Tables] = {}
        for name, changes in self.variants.items():
            key = f"variants.{name}.phases"
            phases = merged_phases(self.phases, changes.get("phases", []), key)
            tables[name] = merged(base, changes) | {"phases": phases}
        return tables or {None: base}

    def _variants(self) -> list[Variant]:
        variants = []
        for name, tables in self._tables().items():
            with _in_variant(name):
                values = arithmetic.let_values(tables["let"])
                parts = [arithmetic.evaluated(tables[key], values, key) for key in _VARIED[1:]]
            variants.append(Variant(name, *parts))
        return variants

    def _let_names(self) -> set[str]:
        return {name for tables in self._tables().values() for name in tables["let"]}

    def _names_used(self, part: Callable[[Tables], Tables] = dict) -> set[str]:
        """By that part of any variant's tables, directly or through other names."""
        used = set()
        for tables in self._tables().values():
            reached = arithmetic.names_in(part(tables) | {"let": {}}, "")
            waiting = list(reached)
            while waiting:
                new = arithmetic.names_in(tables["let"].get(waiting.pop()), "let") - reached
                reached |= new
                waiting += new
            used |= reached
        return used


@contextmanager
def _in_variant(name: str | None) -> Iterator[None]:
    with nullcontext() if name is None else at_key(f"in variants.{name}"):
        yield


def _has_the_form_of(key: str, value: Any) -> bool:
    if key == "phases":
        return isinstance(value, dict | list)
    if key != "measurements":
        return isinstance(value, dict)
    return isinstance(value, list) and all(isinstance(table, dict) for table in value)


def _check_comparable(phases: Sequence[Phase]) -> None:
    """The same phase of every variant."""
    first, *others = map(_shared_settings, phases)
    for phase, other in zip(phases[1:], others, strict=True):
        if differing := [key for key in first if first[key] != other[key]]:
            within = f" in phases.{phase.number - 1}" if phase.number else ""
            raise ValueError(
                f"variants {phases[0].variant.name!r} and {phase.variant.name!r} differ in "
                f"{differing[0]}{within}, which all rows of one result share; "
                "compare that by a sweep"
            )


def _shared_settings(phase: Phase) -> dict[str, Any]:
    learner = defaults_of(phase.variant.function) | phase.variant.learner
    return {
        **{f"learner.{key}": learner.get(key) for key in _SHARED_BY_VARIANTS},
        "the names of their tests": list(phase.variant.test_tables),
        "having a readout": phase.readout is not None,
        "readout.samples": phase.readout and phase.readout.samples,
    }
