"""The experiment behind Figure 1: train on a task, and test on it and its equivalents."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Annotated, Any

from matplotlib.figure import Figure
from pydantic import Field

import hermfast as hf
from hermfast import ladder
from hermfast._core.checks import agreed_size
from hermfast._core.text import step_text
from hermfast.experiments.custom.sources import by_degree
from hermfast.experiments.runner import Run
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Table, at_key
from hermfast.gallery.parts.generators import Generator, trained
from hermfast.gallery.parts.networks import Measure, NetworkRecipe
from hermfast.gallery.parts.recipe import Lines
from hermfast.ladder import EQUIVALENT, NON_GAUSSIAN, RUNGS
from hermfast.plotting import curves
from hermfast.plotting.panels import panel_names

_EXPANSION_KEYS = {"standardize", "overrides"}
_MOMENT_KEYS = {"mean", "variance", "skewness", "kurtosis", "correlation", "degree"}
_PAIR_NOTE = "NG, GE: mean final test loss on the non-Gaussian task and on its Gaussian equivalent"
_LADDER_NOTE = (
    "Each cumulant: the step from which keeping it lowers the loss (and the final gain).\n"
    f"{ladder.CAVEAT}"
)


class LadderMeasure(Measure):
    ladder: Annotated[int, Field(ge=0, lt=len(RUNGS))] = 0


class Data(Table):
    """A file, or arguments of ``HermiteModel`` or its ``from_moments``, which check the values."""

    file: str | None = None
    dim: Count | None = None
    coef: Any = None
    F: Any = None
    W: Any = None
    b: Any = None
    latent_mean: Any = None
    latent_cov: Any = None
    mean: Any = None
    variance: Any = None
    skewness: Any = None
    kurtosis: Any = None
    correlation: Any = None
    degree: Count | None = None
    standardize: bool | None = None
    overrides: dict[str, float] | None = None


class Panel(Data):
    name: str | None = None


class Settings(NetworkRecipe):
    control: bool = False
    measure: LadderMeasure = LadderMeasure()
    generator: Generator | None = None
    data: Data = Data()
    panels: list[Panel] = []

    def runs(self, context: Context) -> Iterator[Run]:
        for panel, task in self._tasks(context).items():
            pair = {NON_GAUSSIAN: task, EQUIVALENT: task.gaussian_equivalent()}
            tests = _rungs(task, self.measure.ladder) if self.measure.ladder else pair
            for data in pair if self.control else [NON_GAUSSIAN]:
                yield from self.runs_on(pair[data], tests, panel=panel, trained_on=data)

    def _tasks(self, context: Context) -> dict[str, hf.Classification | hf.Mixture]:
        """Each panel's task, by its name."""
        shared = self.data.model_dump(exclude_none=True)
        panels = [panel.model_dump(exclude_none=True) for panel in self.panels] or [{}]
        for key in shared:
            if all(key in panel for panel in panels):
                raise ValueError(
                    f"data.{key} would have no effect, since every panel sets its own; "
                    f"change panels.0.{key}, or drop the panels with --set 'panels=[]'"
                )
        generator = None if self.generator is None else trained(self.generator, context)
        tasks = {}
        defaults = panel_names([(shared | panel).get("coef") for panel in panels])
        for i, panel in enumerate(panels):
            name = panel.pop("name", None) or defaults[i]
            if name in tasks:
                raise ValueError(f"panels.{i}.name must differ from the others, got {name!r} again")
            with at_key(f"panels.{i}" if self.panels else "data"):
                tasks[name] = _task(shared | panel, generator)
        return tasks

    def draw(self, result: hf.Result) -> Figure:
        return curves.figure_of(result)

    def lines(self, result: hf.Result) -> Lines:
        """One for each panel and kind of training data, averaged over replicas."""
        rungs = ladder.rungs(result)
        yield "panel", "trained on", "NG loss", *(rungs[1:] or ["GE loss", "GE/NG", "part at step"])
        for panel, data in product(result.values("panel"), result.values("trained_on")):
            rows = result.select(panel=panel, trained_on=data)
            cells = _ladder_cells(rows) if rungs else _pair_cells(rows)
            if rows.diverged.any():
                cells[-1] = f"{rows.diverged.sum()} of {len(rows.replica)} diverged"
            yield panel, data, f"{rows.loss[NON_GAUSSIAN][:, -1].mean():.4g}", *cells
        yield _LADDER_NOTE if rungs else _PAIR_NOTE


def _pair_cells(rows: hf.Result) -> list[str]:
    ng, ge = (rows.loss[name][:, -1].mean() for name in (NON_GAUSSIAN, EQUIVALENT))
    (step,) = rows.parting_step(NON_GAUSSIAN, EQUIVALENT, pooled=True)
    return [f"{ge:.4g}", f"{ge / ng:.2f}", step_text(step)]


def _ladder_cells(rows: hf.Result) -> list[str]:
    cells = zip(ladder.onsets(rows), ladder.gains(rows), strict=True)
    return [f"{step_text(step)} ({gain:.3f})" for (_, step), gain in cells]


def _expanded(generator: hf.TanhGenerator, data: dict[str, Any]) -> hf.Model:
    if extra := sorted(set(data) - _EXPANSION_KEYS - {"degree"}):
        raise ValueError(f"generator gives the model, so {', '.join(extra)} cannot be set too")
    overrides = by_degree(data.get("overrides", {}))
    expand = partial(generator.expand, data.get("degree", 5), overrides=overrides)
    if "standardize" in data:
        return expand(standardize=data["standardize"])
    try:
        with warnings.catch_warnings(action="error", category=hf.TruncationWarning):
            return expand(standardize=False)
    except hf.TruncationWarning as blow_up:
        raise ValueError(
            f"{blow_up}. Set data.standardize to true for that, or to false for the paper's series"
        ) from None


def _from_moments(data: dict[str, Any]) -> hf.Model:
    try:
        return hf.HermiteModel.from_moments(**data)
    except (hf.cumulants.ImpossibleCumulantsError, hf.cumulants.OutOfReachError) as error:
        if "kurtosis" in data:
            raise
        raise ValueError(f"{error}. data.kurtosis is 0 unless you set it") from None


def _task(
    data: dict[str, Any], generator: hf.TanhGenerator | None
) -> hf.Classification | hf.Mixture:
    source: Any
    if generator is not None:
        source = _expanded(generator, data)
    elif unused := sorted(_EXPANSION_KEYS & set(data)):
        raise ValueError(f"{unused[0]} needs a [generator] table")
    elif "file" in data:
        if extra := sorted(set(data) - {"file", "dim"}):
            raise ValueError(f"file gives the whole model, so {', '.join(extra)} cannot be set too")
        source = hf.load(data["file"])
        if not isinstance(source, hf.Model | hf.Classification | hf.Mixture):
            kind = type(source).__name__
            raise ValueError(f"file must hold a model, a Classification or a clone, got a {kind}")
        agreed_size("the dimension", {"dim": data.get("dim"), "file": source.dim})
    elif moments := sorted(_MOMENT_KEYS & set(data)):
        if extra := sorted(set(data) - _MOMENT_KEYS - {"dim"}):
            raise ValueError(f"{moments[0]} and {extra[0]} both describe the model; keep one")
        source = _from_moments(data)
    elif "coef" in data:
        source = hf.HermiteModel(**data)
    else:
        raise ValueError("coef, file, or moments such as skewness are needed")
    if isinstance(source, hf.Classification | hf.Mixture):
        return source
    return hf.Classification(hf.Gaussian(dim=source.dim), source)


def _rungs(task: hf.Classification | hf.Mixture, highest: int) -> dict[str, hf.Classification]:
    if isinstance(task, hf.Mixture):
        raise ValueError("measure.ladder needs a model or a Classification, not a clone")
    rungs = {RUNGS[order]: task.equivalent(order) for order in range(highest + 1)}
    return rungs | {NON_GAUSSIAN: task}
