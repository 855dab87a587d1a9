"""How the time that SGD needs to find a spike grows with the dimension, smoothed or not."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure
from pydantic import model_validator

from hermfast import theory
from hermfast._core.text import aligned
from hermfast.contrast import Objective
from hermfast.experiments.experiment import Findings, Outcome, table_of
from hermfast.experiments.runner import execute, vector_plan
from hermfast.experiments.runs.context import Context, piece_file
from hermfast.experiments.settings.schema import Count, Counts, Positive, Table, distinct
from hermfast.gallery.parts.spiked import SpikedExperiment
from hermfast.io.tidy import Tidy
from hermfast.learners.sphere.recovery import PowerLaw, recovery_exponent
from hermfast.learners.sphere.sgd import MAX_SPHERE_STEPS, spherical_sgd
from hermfast.plotting import figures
from hermfast.result import Result
from hermfast_kernels.types import Array

_MAX_DIGITS = 70  # so that the fourth power of the smoothing is a finite number


class Method(Table):
    name: str
    contrast: Any
    dims: Counts
    lr: Positive
    lr_exponent: float
    smoothing_exponent: float | None = None
    exponent: Positive  # what theory expects
    cap: Positive

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        digits = math.log10(max(self.dims))
        if math.log10(self.cap) + self.exponent * digits > math.log10(MAX_SPHERE_STEPS):
            raise ValueError(f"cap × dim^exponent must be at most {MAX_SPHERE_STEPS:,} steps")
        powers = {
            "exponent": self.exponent,
            "lr_exponent": self.lr_exponent,
            "smoothing_exponent": self.smoothing_exponent or 0,
        }
        for key, power in powers.items():
            if abs(power) * digits > _MAX_DIGITS:
                raise ValueError(f"dim^{key} must be within 1e±{_MAX_DIGITS}")
        return self

    def steps(self, dim: int) -> int:
        return round(self.cap * dim**self.exponent)

    def rule(self, dim: int) -> dict[str, Any]:
        smoothing = 0 if self.smoothing_exponent is None else dim**self.smoothing_exponent
        lr = self.lr * (1 + smoothing**2) ** 2 / dim**self.lr_exponent
        return {"contrast": self.contrast, "lr": lr, "smoothing": smoothing}


class Trace(Table):
    dim: Count = 256
    init_overlap: float = 0.4
    steps: Count = 10_000_000


class Settings(SpikedExperiment):
    level: Positive = 0.7
    engine: str = "overlap"
    methods: list[Method]
    trace: Trace = Trace()

    def length_keys(self) -> list[str]:
        return [f"methods.{i}.cap" for i in range(len(self.methods))]

    def last_step(self, piece: str) -> float:
        caps = {
            piece_file(method.name, dim, "time"): method.steps(dim)
            for method in self.methods
            for dim in method.dims
        }
        return caps.get(piece, self.trace.steps)

    def length(self) -> int:
        caps = (method.steps(dim) for method in self.methods for dim in method.dims)
        return max([self.trace.steps, *caps])

    def shortened(self, length: int) -> Self:
        share = length / self.length()
        methods = [method.model_copy(update={"cap": share * method.cap}) for method in self.methods]
        trace = self.trace.model_copy(update={"steps": max(1, round(share * self.trace.steps))})
        return self.model_copy(update={"methods": methods, "trace": trace})

    def check(self) -> None:
        distinct("methods", [method.name for method in self.methods])
        for method in self.methods:
            Objective(method.contrast)

    def run(self, context: Context) -> Outcome:
        blocks = []
        traces = []
        for method in self.methods:
            for dim in method.dims:
                steps = method.steps(dim)
                result = self._sgd(
                    context, method, dim, "time", steps=steps, stop_at=self.level, at=[]
                )
                place = {"method": method.name, "dim": dim, "replica": result.replica}
                blocks.append(
                    place | {"time": result.recovery_time(), "diverged_at": result.diverged_at}
                )
            dim = self.trace.dim
            start = self.trace.init_overlap
            steps = self.trace.steps
            at = np.geomspace(max(1, steps / 1e4), steps, 80).round()
            traces.append(
                self._sgd(context, method, dim, "trace", steps=steps, init_overlap=start, at=at)
            )
        return self.report(Tidy.of(["method", "dim", "replica"], blocks), traces=traces)

    def _sgd(self, context: Context, method: Method, dim: int, part: str, **options: Any) -> Result:
        options |= method.rule(dim) | {"engine": self.engine, "rng": self.key(dim)}
        name = method.name, dim, part
        return execute(vector_plan(self, name, spherical_sgd, self._model(dim), **options), context)

    def _fits(self, result: Findings) -> Iterator[tuple[Method, Array, PowerLaw | None]]:
        for method, (_, lines) in zip(self.methods, table_of(result).groups("method"), strict=True):
            times = lines.columns["time"].reshape(len(method.dims), -1)
            try:
                yield method, times, recovery_exponent(method.dims, times)
            except ValueError:  # one dimension, or too many runs unfinished or diverged
                yield method, times, None

    def draw(self, result: Findings) -> Figure:
        figure, (left, right) = figures.panels(2)
        for i, (method, times, law) in enumerate(self._fits(result)):
            shade = figures.colour(i)
            dims = np.array(method.dims, float)
            trace = result["traces"][i]
            label = method.name + (f": slope {law.exponent:.2f} ± {law.se:.2f}" if law else "")
            caps = method.cap * dims**method.exponent
            figures.medians(left, dims, times, caps, shade, "o", label=figures.entry(label))
            if law:
                prefactor = np.exp(np.log(np.median(times, axis=1) / dims**method.exponent).mean())
                left.plot(dims, prefactor * dims**method.exponent, "--", color=shade, linewidth=1)
            figures.band(right, trace.steps, np.abs(trace.overlap[:, :, 0]), shade)
            model = self._model(self.trace.dim)
            rule = method.rule(self.trace.dim)
            path = theory.trajectory(
                model, init_overlap=self.trace.init_overlap, at=trace.steps, **rule
            )
            right.plot(trace.steps, np.abs(path), "--", color="0.15", linewidth=1, label="theory")
        left.set(
            xscale="log", yscale="log", xlabel="d", ylabel=f"median steps to overlap {self.level:g}"
        )
        right.set(xscale="log", xlabel="steps", ylabel="|overlap|, median and quartiles")
        figures.title(left, "(a) from a random start")
        figures.title(right, f"(b) d = {self.trace.dim}, from overlap {self.trace.init_overlap:g}")
        figures.legend(figure, 2)
        return figure

    def summary(self, result: Findings) -> str:
        lines: list[list[Any]] = [["method", "d", "exponent", "theory", "unfinished"]]
        for method, times, law in self._fits(result):
            fitted = f"{law.exponent:.2f} +- {law.se:.2f}" if law else "no fit"
            sizes = f"{min(method.dims)} to {max(method.dims)}"
            left = np.isinf(times).sum()
            lines.append([method.name, sizes, fitted, method.exponent, f"{left} of {times.size}"])
        return aligned(lines)
