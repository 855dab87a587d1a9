"""In which order a network comes to use the first four cumulants, and how that depends on d."""

from collections.abc import Iterator
from itertools import product
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import hermfast as hf
from hermfast._core.limits import MAX_STEPS
from hermfast._core.text import step_text
from hermfast.experiments.experiment import Findings, Outcome, table_of
from hermfast.experiments.runner import Run, check_network_memory, train_runs
from hermfast.experiments.runs.context import Context, checkpoint_name
from hermfast.experiments.settings.schema import Count, Counts, Positive, Table, distinct
from hermfast.experiments.sweeps.times import first_step
from hermfast.gallery.parts.drawing import INK, curve, dashed
from hermfast.gallery.parts.networks import Measure, NetworkTable
from hermfast.gallery.parts.recipe import Lines, Recipe
from hermfast.plotting import figures
from hermfast.theory.edgeworth import CUMULANTS
from hermfast_kernels.types import Array

_DATA = "the data"
_CONTROL = "its Gaussian equivalent"
_TRAINED_ON = _DATA, _CONTROL


class Case(Table):
    name: str
    mean: float = 0.0
    variance: Positive = 1.0
    skewness: float = 0.0
    kurtosis: float = 0.0

    def task(self, dim: int) -> hf.Classification:
        model = hf.HermiteModel.from_moments(dim=dim, **self.model_dump(exclude={"name"}))
        return hf.Classification(hf.Gaussian(dim=dim), model)


class Settings(Recipe):
    cases: list[Case]
    dims: Counts
    shown_dim: Count
    steps_per_dim: Count
    lr: Positive
    level: Positive = 0.02
    network: NetworkTable = NetworkTable()
    measure: Measure = Measure()

    def check(self) -> None:
        distinct("cases", [case.name for case in self.cases])
        if self.shown_dim not in self.dims:
            raise ValueError(f"shown_dim must be one of dims, {self.dims}, got {self.shown_dim}")
        if self.length() > MAX_STEPS:
            raise ValueError(f"steps_per_dim × dims must be at most {MAX_STEPS:,}")

    def length_keys(self) -> list[str]:
        return ["steps_per_dim"]

    def last_step(self, checkpoint: str) -> float:
        steps = {checkpoint_name("dim", dim): self.steps_per_dim * dim for dim in self.dims}
        return steps.get(checkpoint, self.length())

    def length(self) -> int:
        return self.steps_per_dim * max(self.dims)

    def shortened(self, length: int) -> Self:
        return self.model_copy(update={"steps_per_dim": max(1, length // max(self.dims))})

    def run(self, context: Context) -> Outcome:
        check_network_memory(self, self.network.width, max(self.dims), np.float32)
        floors = [hf.theory.bayes(case.task(self.shown_dim), rng=self.seed) for case in self.cases]
        results = {dim: self._train(dim, context) for dim in self.dims}
        blocks = [block for dim, result in results.items() for block in self._times(dim, result)]
        keys = ["case", "trained_on", "dim", "cumulant", "replica"]
        return self.tabulate(keys, blocks, curves=results[self.shown_dim], floors=floors)

    def _train(self, dim: int, context: Context) -> hf.Result:
        runs = []
        for case in self.cases:
            task = case.task(dim)
            use = hf.measure.cumulant_use(task, n=max(4, self.measure.test_size), rng=self.seed)
            sources = {_DATA: task}
            if dim == self.shown_dim:
                sources[_CONTROL] = task.gaussian_equivalent()
            for name, source in sources.items():
                labels = {"case": case.name, "trained_on": name}
                for replica, net in self.network.replicas(self, dim, dim):
                    runs.append(Run(labels, replica, net, source, {"test": task}, [use]))
        steps = self.steps_per_dim * dim
        options = {"test_size": self.measure.test_size, "at": self.measure.times(steps)}
        key = self.key(dim, replica=0)
        return train_runs(
            runs, context, ("dim", dim), steps=steps, lr=self.lr / dim, rng=key, **options
        )

    def _times(self, dim: int, result: hf.Result) -> Iterator[dict[str, Any]]:
        """A block of the table for each cumulant. A use that stays below the level has no time."""
        for k, cumulant in enumerate(CUMULANTS):
            use = result.measured["cumulant_use"][:, :, k]
            peak = use.max(axis=1)
            halfway = np.where(peak >= self.level, peak / 2, np.inf)
            yield {
                **result.labels,
                "dim": dim,
                "cumulant": cumulant,
                "replica": result.replica,
                "onset": first_step(result, use >= self.level),
                "half_of_peak": first_step(result, use >= halfway[:, None]),
                "final_use": use[:, -1],
                "diverged_at": result.diverged_at,
            }

    def _column(self, result: Findings, name: str, **place: Any) -> Array:
        """The lines of the table that have these values: by default, those trained on the data."""
        columns = table_of(result).columns
        matches = [columns[key] == value for key, value in ({"trained_on": _DATA} | place).items()]
        return columns[name][np.all(matches, axis=0)]

    def _onsets(self, result: Findings, case: Case, cumulant: str) -> Array:
        """(dim, replica)."""
        onsets = self._column(result, "onset", case=case.name, cumulant=cumulant)
        return onsets.reshape(len(self.dims), -1)

    def draw(self, result: Findings) -> Figure:
        count = len(self.cases)
        dims = np.array(self.dims)
        caps = self.steps_per_dim * dims
        figure, grid = figures.panels(count, 3, sharey="row")
        for i, (case, floor) in enumerate(zip(self.cases, result["floors"], strict=True)):
            use, loss, onsets = grid[i::count]
            rows = result["curves"].select(case=case.name)
            _draw_use(use, rows)
            _draw_loss(loss, rows, floor.loss)
            for k, cumulant in enumerate(CUMULANTS):
                times = self._onsets(result, case, cumulant)
                figures.medians(onsets, dims, times, caps, figures.colour(k), "o-")
            onsets.update_datalim(np.column_stack([dims, caps]))  # even if nothing had an onset
            onsets.set(xscale="log", yscale="log", xlabel="d")
            figures.only_ticks(onsets.xaxis, self.dims)
            moments = ", ".join(f"{getattr(case, cumulant):g}" for cumulant in CUMULANTS)
            figures.title(use, f"{case.name}\n({moments})")
        grid[0].set_ylabel(f"cumulant use at d = {self.shown_dim}")
        grid[count].set_ylabel(f"test loss at d = {self.shown_dim}")
        grid[2 * count].set_ylabel(f"median steps to a use of {self.level:g}")
        figures.legend(figure, min(4, 2 * count - 1))
        return figure

    def lines(self, result: Findings) -> Lines:
        yield "case", "cumulant", "use", "control", "onset", "half of peak", "exponent"
        for case, cumulant in product(self.cases, CUMULANTS):
            yield case.name, cumulant, *self._findings(result, case, cumulant)
        yield ""
        yield "case", "margin", "control", "loss", "control", "Bayes loss"
        for case, floor in zip(self.cases, result["floors"], strict=True):
            pair = _with_control(result["curves"].select(case=case.name))
            margins = [np.median(rows.measured["margin"][:, -1]) for rows in pair]
            losses = [np.median(rows.loss["test"][:, -1]) for rows in pair]
            yield case.name, *(f"{value:z.3f}" for value in (*margins, *losses, floor.loss))
        yield (
            f"Medians at d = {self.shown_dim}. The onset is the first step with a use of "
            f"{self.level:g}, and grows as d^exponent.\nThe control trains on {_CONTROL}"
        )

    def _findings(self, result: Findings, case: Case, cumulant: str) -> Iterator[str]:
        place = {"case": case.name, "cumulant": cumulant, "dim": self.shown_dim}
        for name in _TRAINED_ON:
            use = self._column(result, "final_use", trained_on=name, **place)
            yield f"{np.median(use):z.3f}"
        for time in ("onset", "half_of_peak"):
            step = np.median(self._column(result, time, **place))
            yield "unknown" if np.isnan(step) else step_text(step)
        onsets = self._onsets(result, case, cumulant)
        reached = np.isfinite(np.median(onsets, axis=1))
        dims = np.array(self.dims)[reached]
        try:
            law = hf.recovery_exponent(dims, onsets[reached])
        except ValueError:  # fewer than two dimensions, or a use that is there from the start
            yield "no fit"
        else:
            yield f"{law.exponent:.2f} +- {law.se:.2f} (d = {dims.min()} to {dims.max()})"


def _with_control(rows: hf.Result) -> list[hf.Result]:
    return [rows.select(trained_on=name) for name in _TRAINED_ON]


def _draw_use(axes: Axes, rows: hf.Result) -> None:
    real, control = _with_control(rows)
    for k, cumulant in enumerate(CUMULANTS):
        shade = figures.colour(k)
        curve(axes, real, real.measured["cumulant_use"][:, :, k], shade, cumulant)
        median = np.median(control.measured["cumulant_use"][:, 1:, k], axis=0)
        dashed(axes, rows.samples[1:], median, shade)
    curve(axes, real, real.measured["margin"], "0.6", "measured margin")


def _draw_loss(axes: Axes, rows: hf.Result, floor: float) -> None:
    real, control = (run.loss["test"] for run in _with_control(rows))
    curve(axes, rows, real, INK, f"trained on {_DATA}")
    median = np.median(control[:, 1:], axis=0)
    dashed(axes, rows.samples[1:], median, INK, f"trained on {_CONTROL}")
    figures.floor(axes, rows.samples[[1, -1]], floor, INK, "Bayes loss")
    axes.set_ylim(0, 1.1)
