"""How the time that SGD needs to find a spike grows with the dimension, smoothed or not."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure
from pydantic import model_validator

import hermfast as hf
from hermfast.contrast import Objective
from hermfast.experiments.experiment import Findings, Outcome
from hermfast.experiments.runner import train_vectors
from hermfast.experiments.runs.context import Context, checkpoint_name
from hermfast.experiments.settings.schema import Count, Counts, Positive, Table, distinct
from hermfast.gallery.parts.drawing import dashed
from hermfast.gallery.parts.recipe import Lines, groups
from hermfast.gallery.parts.spiked import SpikedRecipe
from hermfast.learners.sphere.sgd import MAX_SPHERE_STEPS
from hermfast.plotting import figures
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


class Settings(SpikedRecipe):
    level: Positive = 0.7
    engine: str = "overlap"
    methods: list[Method]
    trace: Trace = Trace()

    def length_keys(self) -> list[str]:
        return [f"methods.{i}.cap" for i in range(len(self.methods))]

    def last_step(self, checkpoint: str) -> float:
        caps = {
            checkpoint_name(method.name, dim, "time"): method.steps(dim)
            for method in self.methods
            for dim in method.dims
        }
        return caps.get(checkpoint, self.trace.steps)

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
        steps = self.trace.steps
        at = np.geomspace(max(1, steps / 1e4), steps, 80).round()
        tracing = {"steps": steps, "init_overlap": self.trace.init_overlap, "at": at}
        blocks = []
        traces = []
        for method in self.methods:
            for dim in method.dims:
                timing = {"steps": method.steps(dim), "stop_at": self.level, "at": []}
                run = self._sgd(context, method, dim, "time", **timing)
                place = {"method": method.name, "dim": dim, "replica": run.replica}
                blocks.append(place | {"time": run.recovery_time(), "diverged_at": run.diverged_at})
            traces.append(self._sgd(context, method, self.trace.dim, "trace", **tracing))
        return self.tabulate(["method", "dim", "replica"], blocks, traces=traces)

    def _sgd(
        self, context: Context, method: Method, dim: int, part: str, **options: Any
    ) -> hf.Result:
        options |= method.rule(dim) | {"engine": self.engine, "rng": self.key(dim)}
        name = method.name, dim, part
        return train_vectors(self, context, name, hf.spherical_sgd, self.model(dim), **options)

    def _fits(self, result: Findings) -> Iterator[tuple[Method, Array, hf.PowerLaw | None]]:
        for method, (_, columns) in zip(self.methods, groups(result, "method"), strict=True):
            times = columns["time"].reshape(len(method.dims), -1)
            try:
                yield method, times, hf.recovery_exponent(method.dims, times)
            except ValueError:  # one dimension, or too many runs unfinished or diverged
                yield method, times, None

    def draw(self, result: Findings) -> Figure:
        figure, (left, right) = figures.panels(2)
        model = self.model(self.trace.dim)
        start = self.trace.init_overlap
        for i, (method, times, law) in enumerate(self._fits(result)):
            shade = figures.colour(i)
            dims = np.array(method.dims, float)
            trace = result["traces"][i]
            label = method.name + (f": slope {law.exponent:.2f} ± {law.se:.2f}" if law else "")
            caps = method.cap * dims**method.exponent
            figures.medians(left, dims, times, caps, shade, "o", label=figures.entry(label))
            if law:
                prefactor = np.exp(np.log(np.median(times, axis=1) / dims**method.exponent).mean())
                dashed(left, dims, prefactor * dims**method.exponent, shade)
            figures.band(right, trace.steps, np.abs(trace.overlap[:, :, 0]), shade)
            rule = method.rule(self.trace.dim)
            path = hf.theory.trajectory(model, init_overlap=start, at=trace.steps, **rule)
            dashed(right, trace.steps, np.abs(path), label="theory")
        left.set(xscale="log", xlabel="d")
        left.set(yscale="log", ylabel=f"median steps to overlap {self.level:g}")
        right.set(xscale="log", xlabel="steps", ylabel="|overlap|, median and quartiles")
        figures.title(left, "(a) from a random start")
        figures.title(right, f"(b) d = {self.trace.dim}, from overlap {start:g}")
        figures.legend(figure, 2)
        return figure

    def lines(self, result: Findings) -> Lines:
        yield "method", "d", "exponent", "theory", "unfinished"
        for method, times, law in self._fits(result):
            fitted = f"{law.exponent:.2f} +- {law.se:.2f}" if law else "no fit"
            sizes = f"{min(method.dims)} to {max(method.dims)}"
            unfinished = f"{np.isinf(times).sum()} of {times.size}"
            yield method.name, sizes, fitted, method.exponent, unfinished
