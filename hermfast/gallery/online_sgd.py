"""The experiment behind Figure 1: train on a task, and test on it and its equivalents."""

import warnings
from functools import partial
from itertools import product
from typing import Annotated, Any

from matplotlib.figure import Figure
from pydantic import Field

from hermfast._core.checks import agreed_size
from hermfast.cumulants import ImpossibleCumulantsError, OutOfReachError
from hermfast.experiments.networks import Measure, NetworkExperiment
from hermfast.experiments.runner import Run
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Table
from hermfast.gallery.parts import curve_summary
from hermfast.gallery.parts.generators import Generator, trained
from hermfast.ladder import EQUIVALENT, NON_GAUSSIAN, RUNGS
from hermfast.models.base import Model
from hermfast.models.inputs.expansion import TruncationWarning
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.generator import TanhGenerator
from hermfast.models.inputs.hermite_model import HermiteModel
from hermfast.models.tasks.classification import Classification
from hermfast.models.tasks.mixture import Mixture
from hermfast.plotting import curves
from hermfast.plotting.panels import panel_names
from hermfast.result import Result
from hermfast.store import load

_EXPANSION_KEYS = {"standardize", "overrides"}
_MOMENT_KEYS = {"mean", "variance", "skewness", "kurtosis", "correlation", "degree"}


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


class Settings(NetworkExperiment):
    control: bool = False
    measure: LadderMeasure = LadderMeasure()
    generator: Generator | None = None
    data: Data = Data()
    panels: list[Panel] = []  # noqa: RUF012 (pydantic copies defaults)

    def runs(self, context: Context) -> list[Run]:
        runs = []
        for panel, task in panel_tasks(self, context).items():
            pair = {NON_GAUSSIAN: task, EQUIVALENT: task.gaussian_equivalent()}
            tests = _rungs(task, self.measure.ladder) if self.measure.ladder else pair
            for data, r in product(pair if self.control else [NON_GAUSSIAN], self.replica_ids):
                labels = {"panel": panel, "trained_on": data}
                runs.append(Run(labels, r, self.new_network(task.dim, r), pair[data], tests))
        return runs

    def draw(self, result: Result) -> Figure:
        return curves.figure_of(result)

    def summary(self, result: Result) -> str:
        return curve_summary.summary(result)


def panel_tasks(settings: Settings, context: Context) -> dict[str, Classification | Mixture]:
    """Each panel's task, by its name."""
    shared = settings.data.model_dump(exclude_none=True)
    panels = [panel.model_dump(exclude_none=True) for panel in settings.panels] or [{}]
    for key in shared:
        if all(key in panel for panel in panels):
            raise ValueError(
                f"data.{key} would have no effect, since every panel sets its own; "
                f"change panels.0.{key}, or drop the panels with --set 'panels=[]'"
            )
    generator = None if settings.generator is None else trained(settings.generator, context)
    tasks = {}
    defaults = panel_names([(shared | panel).get("coef") for panel in panels])
    for index, panel in enumerate(panels):
        name = panel.pop("name", None) or defaults[index]
        if name in tasks:
            raise ValueError(f"panels.{index}.name must differ from the others, got {name!r} again")
        try:
            tasks[name] = _task(shared | panel, generator)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{f'panels.{index}' if settings.panels else 'data'}: {error}"
            ) from None
    return tasks


def _expanded(generator: TanhGenerator, data: dict[str, Any]) -> Model:
    if extra := sorted(set(data) - _EXPANSION_KEYS - {"degree"}):
        raise ValueError(f"generator gives the model, so {', '.join(extra)} cannot be set too")
    overrides = {int(k) if k.isdecimal() else k: c for k, c in data.get("overrides", {}).items()}
    expand = partial(generator.expand, data.get("degree", 5), overrides=overrides)
    if "standardize" in data:
        return expand(standardize=data["standardize"])
    try:
        with warnings.catch_warnings(action="error", category=TruncationWarning):
            return expand(standardize=False)
    except TruncationWarning as blow_up:
        raise ValueError(
            f"{blow_up}. Set data.standardize to true for that, or to false for the paper's series"
        ) from None


def _from_moments(data: dict[str, Any]) -> Model:
    try:
        return HermiteModel.from_moments(**data)
    except (ImpossibleCumulantsError, OutOfReachError) as error:
        if "kurtosis" in data:
            raise
        raise ValueError(f"{error}. data.kurtosis is 0 unless you set it") from None


def _task(data: dict[str, Any], generator: TanhGenerator | None) -> Classification | Mixture:
    source: Any
    if generator is not None:
        source = _expanded(generator, data)
    elif unused := sorted(_EXPANSION_KEYS & set(data)):
        raise ValueError(f"{unused[0]} needs a [generator] table")
    elif "file" in data:
        if extra := sorted(set(data) - {"file", "dim"}):
            raise ValueError(f"file gives the whole model, so {', '.join(extra)} cannot be set too")
        source = load(data["file"])
        if not isinstance(source, Model | Classification | Mixture):
            kind = type(source).__name__
            raise ValueError(f"file must hold a model, a Classification or a clone, got a {kind}")
        agreed_size("the dimension", {"dim": data.get("dim"), "file": source.dim})
    elif moments := sorted(_MOMENT_KEYS & set(data)):
        if extra := sorted(set(data) - _MOMENT_KEYS - {"dim"}):
            raise ValueError(
                f"{moments[0]} and {extra[0]} describe the model in two ways; keep one"
            )
        source = _from_moments(data)
    elif "coef" in data:
        source = HermiteModel(**data)
    else:
        raise ValueError("coef, file, or moments such as skewness are needed")
    if isinstance(source, Classification | Mixture):
        return source
    return Classification(Gaussian(dim=source.dim), source)


def _rungs(task: Classification | Mixture, ladder: int) -> dict[str, Classification]:
    if isinstance(task, Mixture):
        raise ValueError("measure.ladder needs a model or a Classification, not a clone")
    rungs = {RUNGS[order]: task.equivalent(order) for order in range(ladder + 1)}
    return rungs | {NON_GAUSSIAN: task}
