"""In which order a network comes to use the first four cumulants, and how that depends on d."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hermfast._core.limits import MAX_STEPS
from hermfast._core.text import aligned, step_text
from hermfast.experiments.experiment import Experiment, Findings, Outcome, table_of
from hermfast.experiments.networks import Measure, Network
from hermfast.experiments.runner import Run, check_network_room, execute, network_plan
from hermfast.experiments.runs.context import Context, piece_file
from hermfast.experiments.settings.schema import Count, Counts, Positive, Table, distinct
from hermfast.io.tidy import Tidy
from hermfast.key import Key
from hermfast.learners.sphere.recovery import recovery_exponent
from hermfast.measure import cumulant_use
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.hermite_model import HermiteModel
from hermfast.models.tasks.classification import Classification
from hermfast.nets.two_layer import TwoLayerNet
from hermfast.plotting import figures
from hermfast.result import Result
from hermfast.theory.bayes_limit import bayes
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

    def task(self, dim: int) -> Classification:
        model = HermiteModel.from_moments(dim=dim, **self.model_dump(exclude={"name"}))
        return Classification(Gaussian(dim=dim), model)


class Settings(Experiment):
    cases: list[Case]
    dims: Counts
    shown_dim: Count
    steps_per_dim: Count
    lr: Positive
    level: Positive = 0.02
    network: Network = Network()
    measure: Measure = Measure()

    def check(self) -> None:
        distinct("cases", [case.name for case in self.cases])
        if self.shown_dim not in self.dims:
            raise ValueError(f"shown_dim must be one of dims, {self.dims}, got {self.shown_dim}")
        if self.length() > MAX_STEPS:
            raise ValueError(f"steps_per_dim × dims must be at most {MAX_STEPS:,}")

    def length_keys(self) -> list[str]:
        return ["steps_per_dim"]

    def last_step(self, piece: str) -> float:
        steps = {piece_file("dim", dim): self.steps_per_dim * dim for dim in self.dims}
        return steps.get(piece, self.length())

    def length(self) -> int:
        return self.steps_per_dim * max(self.dims)

    def shortened(self, length: int) -> Self:
        return self.model_copy(update={"steps_per_dim": max(1, length // max(self.dims))})

    def run(self, context: Context) -> Outcome:
        check_network_room(self, self.network.width, max(self.dims), np.float32)
        floors = [bayes(case.task(self.shown_dim), rng=self.seed) for case in self.cases]
        results = {dim: self._train(dim, context) for dim in self.dims}
        blocks = [block for dim, result in results.items() for block in self._times(dim, result)]
        table = Tidy.of(["case", "trained_on", "dim", "cumulant", "replica"], blocks)
        return self.report(table, curves=results[self.shown_dim], floors=floors)

    def _train(self, dim: int, context: Context) -> Result:
        runs = []
        for case in self.cases:
            task = case.task(dim)
            use = cumulant_use(task, n=max(4, self.measure.test_size), rng=self.seed)
            sources = {_DATA: task}
            if dim == self.shown_dim:
                sources[_CONTROL] = task.gaussian_equivalent()
            for name, source in sources.items():
                labels = {"case": case.name, "trained_on": name}
                runs += [
                    Run(labels, replica, self._network(dim, replica), source, {"test": task}, [use])
                    for replica in self.replica_ids
                ]
        steps = self.steps_per_dim * dim
        plan = network_plan(
            runs,
            [self.lr / dim] * len(runs),
            steps=steps,
            test_size=self.measure.test_size,
            at=self.measure.times(steps),
            rng=Key.from_rng([self.seed, dim]),
        )
        return execute(plan._replace(name=("dim", dim)), context)

    def _network(self, dim: int, replica: int) -> TwoLayerNet:
        key = self.key(dim).for_replica(replica)
        return TwoLayerNet(dim, **self.network.model_dump(), device=self.device, rng=key)

    def _times(self, dim: int, result: Result) -> Iterator[dict[str, Any]]:
        """A block of the table for each cumulant. A use that stays below the level has no time."""
        for k, cumulant in enumerate(CUMULANTS):
            use = _use(result)[:, :, k]
            peak = use.max(axis=1)
            halfway = np.where(peak >= self.level, peak / 2, np.inf)
            yield {
                **result.labels,
                "dim": dim,
                "cumulant": cumulant,
                "replica": result.replica,
                "onset": _first_step(result, use >= self.level),
                "half_of_peak": _first_step(result, use >= halfway[:, None]),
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

    def summary(self, result: Findings) -> str:
        header = ["case", "cumulant", "use", "control", "onset", "half of peak", "exponent"]
        uses = [
            [case.name, cumulant, *self._findings(result, case, cumulant)]
            for case in self.cases
            for cumulant in CUMULANTS
        ]
        ends: list[list[Any]] = [["case", "margin", "control", "loss", "control", "Bayes loss"]]
        for case, floor in zip(self.cases, result["floors"], strict=True):
            pair = _with_control(result["curves"].select(case=case.name))
            margins = [np.median(rows.measured["margin"][:, -1]) for rows in pair]
            losses = [np.median(rows.loss["test"][:, -1]) for rows in pair]
            ends.append([case.name, *map(_rounded, [*margins, *losses, floor.loss])])
        note = (
            f"Medians at d = {self.shown_dim}. The onset is the first step with a use of "
            f"{self.level:g}, and grows as d^exponent.\nThe control trains on {_CONTROL}"
        )
        return f"{aligned([header, *uses])}\n\n{aligned(ends)}\n{note}"

    def _findings(self, result: Findings, case: Case, cumulant: str) -> Iterator[str]:
        place = {"case": case.name, "cumulant": cumulant, "dim": self.shown_dim}
        for name in _TRAINED_ON:
            yield _rounded(np.median(self._column(result, "final_use", trained_on=name, **place)))
        for time in ("onset", "half_of_peak"):
            step = np.median(self._column(result, time, **place))
            yield "unknown" if np.isnan(step) else step_text(step)
        onsets = self._onsets(result, case, cumulant)
        reached = np.isfinite(np.median(onsets, axis=1))
        dims = np.array(self.dims)[reached]
        try:
            law = recovery_exponent(dims, onsets[reached])
        except ValueError:  # fewer than two dimensions, or a use that is there from the start
            yield "no fit"
        else:
            yield f"{law.exponent:.2f} +- {law.se:.2f} (d = {dims.min()} to {dims.max()})"


def _with_control(rows: Result) -> list[Result]:
    return [rows.select(trained_on=name) for name in _TRAINED_ON]


def _rounded(value: Any) -> str:
    return f"{value:z.3f}"


def _use(result: Result) -> Array:
    return result.measured["cumulant_use"]


def _first_step(result: Result, is_reached: Array) -> Array:
    """(replica,): infinity for never, and NaN for a run that diverged first."""
    steps = np.where(is_reached, result.steps, np.inf).min(axis=1)
    return np.where(result.diverged & np.isinf(steps), np.nan, steps)


def _draw_use(axes: Axes, rows: Result) -> None:
    real, control = _with_control(rows)
    samples = rows.samples[1:]
    for k, cumulant in enumerate(CUMULANTS):
        figures.band(axes, samples, _use(real)[:, 1:, k], figures.colour(k), cumulant)
        _draw_control(axes, samples, _use(control)[:, 1:, k], figures.colour(k))
    figures.band(axes, samples, real.measured["margin"][:, 1:], "0.6", "measured margin")
    axes.set(xscale="log", xlabel="training samples")


def _draw_loss(axes: Axes, rows: Result, floor: float) -> None:
    real, control = (run.loss["test"][:, 1:] for run in _with_control(rows))
    samples = rows.samples[1:]
    figures.band(axes, samples, real, "0.15", f"trained on {_DATA}")
    _draw_control(axes, samples, control, "0.15", f"trained on {_CONTROL}")
    figures.floor(axes, samples[[0, -1]], floor, "0.15", "Bayes loss")
    axes.set(xscale="log", xlabel="training samples", ylim=(0, 1.1))


def _draw_control(
    axes: Axes, samples: Array, curves: Array, shade: str, label: str | None = None
) -> None:
    axes.plot(samples, np.median(curves, axis=0), "--", color=shade, linewidth=1, label=label)
