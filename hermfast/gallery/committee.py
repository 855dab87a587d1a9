"""A committee machine on its plateau, by all three engines, and how long it stays there."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pydantic import Field
from scipy.stats import linregress

import hermfast as hf
from hermfast._core.limits import MAX_STEPS
from hermfast.experiments.experiment import Findings, Outcome
from hermfast.experiments.runner import check_network_memory
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Counts, Points, Positive, Share, Table
from hermfast.gallery.parts.drawing import dashed
from hermfast.gallery.parts.recipe import Lines, Recipe, groups
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_ACTIVATION = "scaled-erf"
_FORM: dict[str, Any] = {"activation": _ACTIVATION, "parametrization": "committee"}
_NAMES = {"full": "full engine", "overlap": "overlap engine", "ode": "ODE"}
_LEAST_LOSS = 1e-4  # that is drawn; without noise it falls for ever


class Curves(Table):
    dim: Count
    steps: Count
    test_size: Count = 2000
    points: Points = 100


class Escape(Table):
    overlap_dims: Counts
    ode_dims: Counts
    level: Share = 0.9
    duration: Positive
    points: Points = 400

    def steps(self, dim: int) -> int:
        return math.ceil(self.duration * dim * math.log(dim))

    def dims(self) -> dict[str, list[int]]:
        return {"overlap": self.overlap_dims, "ode": self.ode_dims}


class Settings(Recipe):
    width: Count = 2
    teacher_width: Annotated[Count, Field(le=32)] = 2  # a wider teacher has no ``directions``
    lr: Positive
    curves: Curves
    escape: Escape

    def check(self) -> None:
        self.require_cpu("the ODE")
        dims = [*self.escape.overlap_dims, *self.escape.ode_dims]
        if min(self.curves.dim, *dims) < (least := self.width + self.teacher_width):
            raise ValueError(f"every dim must be at least width + teacher_width, which is {least}")
        if self.escape.duration * max(dims) * math.log(max(dims)) > MAX_STEPS:
            raise ValueError(f"escape.duration × dim × ln dim must be at most {MAX_STEPS:,} steps")

    def length(self) -> int:
        return max(self.curves.steps, self.escape.steps(max(self.escape.overlap_dims)))

    def shortened(self, length: int) -> Self:
        share = length / self.length()
        curves = self.curves.model_copy(update={"steps": math.ceil(share * self.curves.steps)})
        escape = self.escape.model_copy(update={"duration": share * self.escape.duration})
        return self.model_copy(update={"curves": curves, "escape": escape})

    def run(self, context: Context) -> Outcome:
        check_network_memory(self, self.width, self.curves.dim, np.float64)
        curves = {engine: self._curves(engine, context) for engine in _NAMES}
        blocks = [
            self._escape(engine, dim, context)
            for engine, dims in self.escape.dims().items()
            for dim in dims
        ]
        return self.tabulate(["engine", "dim", "replica"], blocks, curves=curves)

    def _curves(self, engine: str, context: Context) -> hf.Result:
        """Every run starts from the same network, so the ODE needs only one."""
        dim = self.curves.dim
        count = 1 if engine == "ode" else self.replicas
        start = hf.TwoLayerNet(dim, self.width, dtype=np.float64, rng=self.seed, **_FORM)
        nets = [start.copy() for _ in range(count)]
        arguments = self._arguments(engine, dim, self.curves.steps, self.curves.points)
        arguments["test_size"] = self.curves.test_size
        arguments["callback"] = hf.measure.order_parameters(arguments["task"])
        return hf.train(nets, **arguments, **context.options("curves", engine))

    def _escape(self, engine: str, dim: int, context: Context) -> dict[str, Any]:
        """Every run has its own random start."""
        keys = map(self.key(dim).for_replica, self.replica_ids)
        nets = [hf.OverlapNet(dim, self.width, rng=key, **_FORM) for key in keys]
        arguments = self._arguments(engine, dim, self.escape.steps(dim), self.escape.points)
        result = hf.train(nets, tests={}, **arguments, **context.options("escape", engine, dim))
        return {
            "engine": engine,
            "dim": dim,
            "replica": result.replica,
            "steps_per_dim": _escape_steps(result, self.escape.level) / dim,
            "diverged_at": result.diverged_at,
        }

    def _arguments(self, engine: str, dim: int, steps: int, points: int) -> dict[str, Any]:
        teacher = hf.MultiIndex(np.eye(self.teacher_width), _ACTIVATION)
        points = min(points, steps)
        return {
            "task": hf.Padded(hf.Labelled(hf.Gaussian(dim=self.teacher_width), teacher), dim),
            "engine": engine,
            "steps": steps,
            "lr": {"W": self.lr / dim},
            "at": [steps * point // points for point in range(points + 1)],
            "rng": self.key(dim),
        }

    def _times(self, result: Findings) -> Iterator[tuple[str, Array, Array]]:
        """For each engine: its dims, and the escape times in steps / dim, (dim, replica)."""
        for engine, columns in groups(result, "engine"):
            dims = np.array(self.escape.dims()[engine], float)
            yield engine, dims, columns["steps_per_dim"].reshape(len(dims), -1)

    def draw(self, result: Findings) -> Figure:
        figure, (loss, overlaps, escape) = figures.panels(3)
        for engine, run in result["curves"].items():
            time = run.steps / self.curves.dim
            R = run.measured["R"]
            _draw_curves(loss, engine, time, run.loss["test"], _NAMES[engine])
            _draw_curves(overlaps, engine, time, R.max(axis=(2, 3)))
            _draw_curves(overlaps, engine, time, R.min(axis=(2, 3)))
        for engine, dims, times in self._times(result):
            caps = self.escape.duration * np.log(dims)
            figures.medians(escape, dims, times, caps, _shade(engine), "o")
            if fit := _fit(dims, times):
                line = fit.intercept + fit.slope * np.log(dims)
                label = f"{_NAMES[engine]}: {fit.slope:.1f} ln d"
                escape.plot(dims, line, color=_shade(engine), linewidth=1, label=label)
        loss.set(xlabel="steps / d", ylabel="test loss", yscale="log")
        loss.set_ylim(bottom=max(loss.get_ylim()[0], _LEAST_LOSS))
        overlaps.set(xlabel="steps / d", ylabel="largest and smallest entry of R")
        escape.set(xlabel="d", ylabel="median steps / d to escape", xscale="log")
        figures.title(loss, f"(a) from one start, at d = {self.curves.dim:,}")
        figures.title(overlaps, "(b) the same runs")
        figures.title(escape, "(c) from random starts")
        figures.legend(figure, 5)
        return figure

    def lines(self, result: Findings) -> Lines:
        yield f"From one start, at d = {self.curves.dim:,}:"
        yield "engine", "steps / d to escape", "quartiles"
        for engine, run in result["curves"].items():
            times = _escape_steps(run, self.escape.level) / self.curves.dim
            low, middle, high = np.quantile(times, [0.25, 0.5, 0.75], method="nearest")
            yield engine, middle, f"{low:.3g} to {high:.3g}"
        yield "\nFrom random starts:"
        yield "engine", "d", "steps / d", "slope against ln d", "unfinished"
        for engine, dims, times in self._times(result):
            sizes = f"{dims[0]:g} to {dims[-1]:g}"
            medians = f"{np.median(times[0]):.3g} to {np.median(times[-1]):.3g}"
            fit = _fit(dims, times)
            slope = f"{fit.slope:.2f} +- {fit.stderr:.2f}" if fit else "no fit"
            yield engine, sizes, medians, slope, f"{np.isinf(times).sum()} of {times.size}"
        yield (
            "Medians. A run has escaped once each teacher's unit has a cosine of "
            f"{self.escape.level:g} with a student's"
        )


def _fit(dims: Array, times: Array) -> Any:
    """A regression of the median time on ln dim, or None if there are too few to fit."""
    medians = np.median(times, axis=1)
    if len(dims) < 3 or not np.isfinite(medians).all():
        return None
    return linregress(np.log(dims), medians)


def _escape_steps(result: hf.Result, level: float) -> Array:
    """(replica,): the first measured step at which every teacher's unit has been found."""
    return np.max([result.recovery_time(level, name) for name in result.directions], axis=0)


def _shade(engine: str) -> str:
    return figures.THEORY_COLOUR if engine == "ode" else figures.colour(list(_NAMES).index(engine))


def _draw_curves(
    axes: Axes, engine: str, time: Array, curves: Array, label: str | None = None
) -> None:
    if engine == "ode":
        dashed(axes, time, curves[0], _shade(engine), label)
    else:
        figures.band(axes, time, curves, _shade(engine), label)
