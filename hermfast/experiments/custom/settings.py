"""The keys of a custom experiment's file, its variants, and how they are run."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Literal, Self

from hermfast import Result
from hermfast._core.checks import as_list, one_of, suggestion
from hermfast._core.text import printable
from hermfast.experiments.custom.arithmetic import Arithmetic
from hermfast.experiments.custom.defaults import (
    with_defaults,
    with_order_of_states,
    without_defaults,
)
from hermfast.experiments.custom.joining import joined
from hermfast.experiments.custom.minimising import minimise_variant
from hermfast.experiments.custom.objects import Objects, build
from hermfast.experiments.custom.phases import (
    Keys,
    Phase,
    Tables,
    merged,
    merged_phases,
    named_in_errors,
    trial_tables,
)
from hermfast.experiments.custom.power_laws import Fit, draw_fits
from hermfast.experiments.custom.sources import Sources
from hermfast.experiments.custom.summary import summary
from hermfast.experiments.custom.training import train_variants
from hermfast.experiments.experiment import Experiment, Outcome
from hermfast.experiments.runner import labelled, train_vectors
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Table, at_key
from hermfast.io.descriptions import defaults_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# One Result holds every variant, on one axis of time.
_SHARED_BY_VARIANTS = ("type", "steps", "at", "batch_size", "test_size", "n", "stop_at", "rng")


class FigureTable(Table):
    metric: str | list[str] | None = None
    bayes: bool | str | list[str] | None = None
    linear: bool | str | list[str] | None = None
    theory: bool | None = None
    fit: Keys | None = None
    title: str | None = None
    xscale: Literal["linear", "log"] | None = None
    yscale: Literal["linear", "log"] | None = None


class Settings(Tables, Experiment):
    variants: dict[str, Keys] = {}
    figure: FigureTable = FigureTable()

    def check(self) -> None:
        if len(self.variants) == 1:
            raise ValueError(
                "[variants] needs at least two entries, since only those that it lists are run; "
                "add an empty table [variants.base] to run the unchanged file too"
            )
        variants = self._variants()
        unused_sources = set(self.sources)
        for phase in chain(*variants):
            sources = Sources(phase.task, phase.sources, self.seed, context=None)
            build(phase, sources, self.first_replica)
            unused_sources -= sources.built.keys()
        for phases in zip(*variants, strict=True):
            _check_comparable(phases)
        has_tests = variants[0][0].trains_networks or variants[0][0].minimises
        for key in ("linear", "bayes", "theory", "fit"):
            if getattr(self.figure, key) and not has_tests:
                raise ValueError(f"figure.{key} needs tests, which only train and minimise have")
        self._floor_tests(variants[0])
        self._check_fits(variants[0])
        if not any(phases[0].measurements for phases in variants):  # which would add their names
            others = ("train_loss", "train_error") if variants[0][0].minimises else ("overlap",)
            for metric in as_list(self.figure.metric or []):
                one_of("figure.metric", metric, ("loss", "error", *others))
        # A misspelt key of a grid would otherwise give equal cells under different labels.
        unused_names, used = self._let_names()
        for name in unused_names:
            near = f"; {suggestion(name, used)}" if used else ""
            raise ValueError(f"let.{name} is used by no expression{near}")
        for name in sorted(unused_sources):
            raise ValueError(f'sources.{name} is used nowhere; refer to it as type = "{name}"')

    def run(self, context: Context) -> Outcome:
        shared: dict[str, Sources] = {}  # so that equal tables are fitted or trained once

        def objects_of(phase: Phase) -> Objects:
            sources = Sources(phase.task, phase.sources, self.seed, context)
            sources = shared.setdefault(repr((phase.task, phase.sources)), sources)
            return build(phase, sources, self.first_replica)

        variants = self._variants()
        if not self.figure.theory:
            return self.outcome(*self._learn(variants, objects_of, context))
        # These load Matplotlib, which a sweep's cell does not otherwise need.
        from hermfast.experiments.custom.gaussian_theory import gaussian_theory
        from hermfast.plotting.predictions import with_predictions

        metrics = as_list(self.figure.metric or [])
        theories = {
            phases[0].variant: gaussian_theory(self, phases, objects_of, metrics, context)
            for phases in variants
        }
        result, networks = self._learn(variants, objects_of, context)
        names = result.labels["variant"] if self.variants else [None] * self.replicas
        return self.outcome(with_predictions(result, [theories[name] for name in names]), networks)

    def _learn(
        self, variants: list[list[Phase]], objects_of: Callable[[Phase], Objects], context: Context
    ) -> Outcome:
        floor_tests = self._floor_tests(variants[0])
        if variants[0][0].trains_networks:
            return Outcome(*train_variants(self, variants, objects_of, floor_tests, context))
        results = []
        for phase, objects in [(phase, objects_of(phase)) for (phase,) in variants]:
            with phase.named_in_errors():
                if phase.minimises:
                    result = minimise_variant(self, phase, objects, floor_tests, context)
                else:
                    result = self._on_sphere(phase, objects, context)
            results.append(labelled(result, [phase.labels] * self.replicas))
        return Outcome(joined(results))

    def _on_sphere(self, phase: Phase, objects: Objects, context: Context) -> Result:
        arguments = objects.arguments | {"callback": objects.callbacks}
        name = "variant", phase.variant
        with at_key("learner"):
            return train_vectors(self, context, name, phase.function, objects.data, **arguments)

    def draw(self, result: Result) -> "Figure":
        from hermfast.plotting.curves import figure_of
        from hermfast.plotting.names import panel_groups

        figure = figure_of(result, metric=self.figure.metric)
        if fits := self._fits():
            panels = panel_groups(result)
            first = len(panels) * as_list(self.figure.metric or "loss").index("loss")
            for axes, panel in zip(figure.axes[first:], panels, strict=False):
                draw_fits(axes, panel.rows, fits)
        for axes in figure.axes:
            axes.set(**self.figure.model_dump(include={"xscale", "yscale"}, exclude_none=True))
        if self.figure.title:
            figure.suptitle(printable(self.figure.title), parse_math=False)
        return figure

    def summary(self, result: Result) -> str:
        return summary(result, self._fits())

    def document(self) -> Keys:
        return with_defaults(super().document())

    def non_defaults(self) -> Keys:
        return without_defaults(super().non_defaults())

    def identity(self) -> Keys:
        """Without the figure, so that a finished run can be drawn anew."""
        identity = with_order_of_states(with_defaults(super().identity()))
        del identity["figure"]
        return identity

    def length_keys(self) -> list[str]:
        """The last phase's steps, and the names in ``[let]`` on which only the timing depends."""
        keys = []
        if all(phases[-1].can_be_lengthened() for phases in self._variants()):
            last_phase = f"phases.{len(self.phases) - 1}." if self.phases else ""
            length = "steps" if self._variants()[0][-1].epochs is None else "epochs"
            keys.append(f"{last_phase}learner.{length}")
        timing_names, _ = self._let_names(ignored=["learner.at", "figure", *keys])
        keys += [f"let.{name}" for name in timing_names]
        return keys + [f"variants.{variant}.{key}" for variant in self.variants for key in keys]

    def length(self) -> int:
        return self._variants()[0][-1].steps.stop

    def shortened(self, length: int) -> Self:
        trials = {phases[0].variant: trial_tables(phases, length) for phases in self._variants()}
        if not self.variants:
            return self.model_copy(update=trials[None])
        # Each variant now holds all of its tables, and needs none of the file's.
        blank = Tables(task={}, learner={}, phases=[{}] * len(self.phases)).tables()
        return self.model_copy(update=blank | {"variants": trials})

    def _evaluated(self) -> Iterator[tuple[Phase, Arithmetic]]:
        """The first phase of each variant."""
        variants: dict[str | None, Keys] = dict(self.variants.items()) or {None: {}}
        for name, changes in variants.items():
            phases = merged_phases(
                self.phases, changes.get("phases", []), f"variants.{name}.phases"
            )
            with named_in_errors(name):
                tables = Tables.parse(merged(self.tables(), changes) | {"phases": phases})
                arithmetic = Arithmetic(tables.let)
                values = {key: arithmetic.evaluated(table, key) for key, table in tables}
            yield Phase(**values, variant=name), arithmetic

    def _variants(self) -> list[list[Phase]]:
        return [first.with_later_phases() for first, _ in self._evaluated()]

    def _let_names(self, ignored: Sequence[str] = ()) -> tuple[list[str], list[str]]:
        """The names in ``[let]`` on which only the ``ignored`` keys depend, and the others."""
        prefixes = tuple(f"{key}." for key in ("let", *ignored))
        defined: set[str] = set()
        used: set[str] = set()
        for first, arithmetic in self._evaluated():
            defined.update(first.let)
            arithmetic.evaluated(self.figure.fit, "figure.fit")  # which records its names
            for key, names in arithmetic.uses.items():
                if not f"{key}.".startswith(prefixes):
                    used |= names
        return sorted(defined - used), sorted(used)

    def _fits(self) -> dict[str | None, Fit]:
        """``figure.fit`` for each variant, by its own ``[let]``."""
        fits = {}
        for first, arithmetic in self._evaluated() if self.figure.fit is not None else ():
            table = arithmetic.evaluated(self.figure.fit, "figure.fit")
            with at_key("figure.fit"):
                fits[first.variant] = Fit.parse(table)
        return fits

    def _check_fits(self, phases: Sequence[Phase]) -> None:
        known = _test_names(phases)
        for fit in self._fits().values():
            if "loss" not in as_list(self.figure.metric or "loss"):
                raise ValueError('figure.fit is drawn on the loss; add "loss" to figure.metric')
            if fit.first >= fit.last:
                raise ValueError(f"figure.fit.last must be above first, got {fit.last:g}")
            if fit.test is None and len(known) > 1:
                raise ValueError(f"figure.fit.test must name the loss to fit, one of {known}")
            if fit.test not in (None, "train"):  # which fixed rows have by default
                one_of("test in figure.fit", fit.test, known)

    def _floor_tests(self, phases: Sequence[Phase]) -> list[tuple[str, str]]:
        """The kind and the test of each floor that the figure asks for; true stands for all."""
        known = _test_names(phases)
        floors = []
        for kind in ("linear", "bayes"):
            if not (asked := getattr(self.figure, kind)):
                continue
            wanted = known if asked is True else as_list(asked)
            floors += [(kind, one_of(f"test in figure.{kind}", name, known)) for name in wanted]
        return floors


def _test_names(phases: Sequence[Phase]) -> list[str]:
    return list(dict.fromkeys(name for phase in phases for name in phase.test_tables))


def _check_comparable(phases: Sequence[Phase]) -> None:
    """The same phase of every variant."""
    first, *others = map(_shared_settings, phases)
    for phase, other in zip(phases[1:], others, strict=True):
        if differing := [key for key in first if first[key] != other[key]]:
            within = f" in phases.{phase.number - 1}" if phase.number else ""
            if differing[0] == "learner.steps" and (phase.epochs or phases[0].epochs):
                differing[0] = "the number of steps that their epochs take"
            raise ValueError(
                f"variants {phases[0].variant!r} and {phase.variant!r} differ in "
                f"{differing[0]}{within}, which must be the same for all variants; "
                "use a sweep to vary it"
            )


def _shared_settings(phase: Phase) -> Keys:
    learner = defaults_of(phase.function) | phase.learner
    return {
        **{f"learner.{key}": learner.get(key) for key in _SHARED_BY_VARIANTS},
        "the names of their tests": list(phase.test_tables),
        "having a readout": phase.readout is not None,
        "readout.samples": phase.readout and phase.readout.samples,
    }
