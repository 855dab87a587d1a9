"""The keys of a custom experiment's file, its variants, and how they are run."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, Self

from hermfast._core.checks import as_list, one_of, suggestion
from hermfast.experiments.custom import arithmetic
from hermfast.experiments.custom.defaults import with_defaults, without_defaults
from hermfast.experiments.custom.joining import joined
from hermfast.experiments.custom.objects import Sources, at_key
from hermfast.experiments.custom.summary import summary
from hermfast.experiments.custom.variant import Builder, Variant
from hermfast.experiments.experiment import Experiment, Outcome
from hermfast.experiments.runner import execute, network_plan
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Table
from hermfast.io.descriptions import defaults_of
from hermfast.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tables = dict[str, Any]

_VARIED = ("let", *Variant._fields[1:])  # the tables that a variant may change
_TIMING = ("steps", "at")  # the learner's keys that a run which goes on may change
# One Result holds every variant, on one axis of time; and all networks are trained in one call.
_SHARED_BY_VARIANTS = ("type", "steps", "at", "batch_size", "test_size", "n", "stop_at", "rng")


class FigureTable(Table):
    metric: str | list[str] | None = None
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
    variants: dict[str, Tables] = {}  # noqa: RUF012
    figure: FigureTable = FigureTable()

    @classmethod
    def parse(cls, document: dict[str, Any]) -> Self:
        if isinstance(document.get("measurements"), dict):
            raise ValueError("measurements must be a list; write [[measurements]] above each")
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
        for variant in variants:
            with _in_variant(variant.name):
                sources = Sources(variant.task, variant.sources)
                variant.check(sources)
            unused_sources &= set(sources.unused())
        _check_comparable(variants)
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

    def run(self, context: Context) -> Outcome:
        variants = self._variants()
        shared: dict[str, Sources] = {}  # so that equal tables are fitted or trained once
        builders = {}
        for variant in variants:
            sources = shared.setdefault(
                repr((variant.task, variant.sources)), Sources(variant.task, variant.sources)
            )
            builders[variant.name] = Builder(variant, sources, self, context)
        if variants[0].trains_networks:
            return self._train_networks(builders, context)
        plans = []
        for name, builder in builders.items():
            with _in_variant(name):
                plans.append(builder.vector_plan())
        results = []
        for name, plan in zip(builders, plans, strict=True):
            with _in_variant(name), at_key("learner"):
                results.append(execute(plan, context))
        return self.outcome(joined(results))

    def _train_networks(self, builders: dict[str | None, Builder], context: Context) -> Outcome:
        runs = []
        rates = []
        for name, builder in builders.items():
            with _in_variant(name):
                runs += builder.network_runs()
                arguments = builder.learner_arguments()
            rates += [arguments.pop("lr")] * self.replicas
        with at_key("learner"):
            result = execute(network_plan(runs, rates, **arguments), context)
        return self.outcome(result, [run.net for run in runs])

    def draw(self, result: Result) -> "Figure":
        from hermfast._core.text import printable
        from hermfast.plotting.curves import plot

        chosen: dict[str, Any] = self.figure.model_dump(include={"metric"}, exclude_none=True)
        figure = plot(result, **chosen)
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
        """``learner.steps``, and the names in ``[let]`` on which nothing but the timing depends."""
        names = sorted(self._let_names() - self._names_used(without=_TIMING))
        keys = ["learner.steps", *(f"let.{name}" for name in names)]
        return keys + [f"variants.{variant}.{key}" for variant in self.variants for key in keys]

    def last_step(self, piece: str) -> float:
        return self.length()

    def length(self) -> int:
        return self._variants()[0].steps

    def shortened(self, length: int) -> Self:
        variants = {
            name: changes | {"learner": _cut(changes.get("learner", {}), length)}
            for name, changes in self.variants.items()
        }
        return self.model_copy(update={"learner": _cut(self.learner, length), "variants": variants})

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
        merged: dict[str | None, Tables] = {
            name: _merged(base, changes) for name, changes in self.variants.items()
        }
        return merged or {None: base}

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

    def _names_used(self, without: tuple[str, ...] = ()) -> set[str]:
        """By any variant, directly or through other names; except in these keys of the learner."""
        used = set()
        for tables in self._tables().values():
            learner = {key: value for key, value in tables["learner"].items() if key not in without}
            reached = arithmetic.names_in(tables | {"let": {}, "learner": learner}, "")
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
    if key != "measurements":
        return isinstance(value, dict)
    return isinstance(value, list) and all(isinstance(table, dict) for table in value)


def _merged(base: Any, changes: Any) -> Any:
    """Tables merge key by key, unless the new one names another type or a file."""
    if not isinstance(base, dict) or not isinstance(changes, dict):
        return changes
    is_another = changes.get("type", base.get("type")) != base.get("type")
    if is_another or ("file" in changes and "file" not in base):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def _check_comparable(variants: list[Variant]) -> None:
    first, *others = variants
    defaults = defaults_of(first.function)
    for other in others:
        differing = [
            f"learner.{key}"
            for key in _SHARED_BY_VARIANTS
            if first.learner.get(key, defaults.get(key))
            != other.learner.get(key, defaults.get(key))
        ]
        if list(first.test_tables) != list(other.test_tables):
            differing.append("the names of their tests")
        if differing:
            raise ValueError(
                f"variants {first.name!r} and {other.name!r} differ in {differing[0]}, which all "
                "rows of one result share; compare that by a sweep"
            )


def _cut(learner: Tables, length: int) -> Tables:
    """With no step past ``length``, and with every name that it used."""

    def capped(steps: Any) -> Any:
        if arithmetic.is_expression(steps):
            return f"= min({length}, {steps[1:]})"
        if isinstance(steps, list):
            return list(map(capped, steps))
        if isinstance(steps, dict):
            return _cut(steps, length)
        return min(length, steps) if isinstance(steps, int | float) else steps

    return {key: capped(value) if key in _TIMING else value for key, value in learner.items()}
