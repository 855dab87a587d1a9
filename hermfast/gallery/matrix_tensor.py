"""Gradient descent on a spiked tensor, on a spiked matrix, and on both."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hermfast import theory
from hermfast._core.text import aligned
from hermfast.experiments.experiment import (
    Findings,
    Outcome,
    SteppedExperiment,
    table_of,
)
from hermfast.experiments.runner import execute, vector_plan
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Positive, distinct
from hermfast.io.tidy import Tidy
from hermfast.learners.sphere.descent import spherical_descent
from hermfast.models.inputs.matrix_tensor import MatrixTensor
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_TENSOR = "tensor alone"
_MATRIX = "matrix alone"
_BOTH = "both"


class Settings(SteppedExperiment):
    dim: Count
    order: Count = 3
    tensor_noise: Positive
    matrix_snrs: list[Positive]  # 1 / matrix_noise
    shown_snr: Positive
    lr: Positive

    def _noises(self, observed: str, snr: float) -> dict[str, Any]:
        return {
            "order": self.order,
            "matrix_noise": None if observed == _TENSOR else 1 / snr,
            "tensor_noise": None if observed == _MATRIX else self.tensor_noise,
        }

    def run(self, context: Context) -> Outcome:
        snrs = sorted({*distinct("matrix_snrs", self.matrix_snrs), self.shown_snr})
        blocks = []
        # The same steps for any length, so that a run that is extended keeps to them.
        at = np.unique(np.minimum(np.append(0, np.rint(2 ** np.arange(0, 48, 0.25))), self.steps))
        for observed, snr in [
            (_TENSOR, 0.0),
            *((name, snr) for name in (_MATRIX, _BOTH) for snr in snrs),
        ]:
            for replica in self.replica_ids:  # each with its own instance
                key = self.key().for_replica(replica)
                model = MatrixTensor(self.dim, **self._noises(observed, snr), rng=key)
                arguments = {"steps": self.steps, "lr": self.lr, "at": at, "rng": key}
                name = observed, snr, replica
                plan = vector_plan(self, name, spherical_descent, model, replicas=1, **arguments)
                result = execute(plan, replace(context, progress=False))
                place = {
                    "observed": observed,
                    "snr": snr,
                    "replica": replica,
                    "step": at.astype(int),
                }
                blocks.append(
                    place
                    | {
                        "squared_overlap": result.overlap[0, np.isin(result.steps, at), 0] ** 2,
                        "diverged_at": result.diverged_at,
                    }
                )
        return self.report(Tidy.of(["observed", "snr", "replica", "step"], blocks))

    def _curves(self, result: Findings) -> Iterator[tuple[str, float, Array, Array]]:
        for (observed, snr), lines in table_of(result).groups("observed", "snr"):
            steps, squares = (
                lines.columns[c].reshape(self.replicas, -1) for c in ("step", "squared_overlap")
            )
            yield observed, snr, steps[0], squares

    def _limit(self, observed: str, snr: float) -> float:
        return float(theory.state_evolution(**self._noises(observed, snr))[-1])

    def draw(self, result: Findings) -> Figure:
        figure, (left, right) = figures.panels(2, sharey=True)
        curves = list(self._curves(result))
        grid = np.linspace(0.01, max(self.matrix_snrs), 150)
        for i, name in enumerate((_TENSOR, _MATRIX, _BOTH)):
            selected = [curve[1:] for curve in curves if curve[0] == name]
            shade = figures.colour(i)
            for snr, steps, squares in selected:
                if snr in (0, self.shown_snr):
                    figures.band(left, steps[1:], squares[:, 1:], shade, name)
            finals = np.array([squares[:, -1] for _, _, squares in selected]).T
            figures.band(right, np.array([snr for snr, _, _ in selected]), finals, shade)
            if name != _TENSOR:
                right.plot(
                    grid, [self._limit(name, snr) for snr in grid], "--", color=shade, linewidth=1
                )
        right.plot(
            [], [], "--", color="0.3", linewidth=1, label="state evolution (message passing)"
        )
        left.set(
            xscale="log",
            xlabel="steps of gradient descent",
            ylabel="squared overlap",
            ylim=(-0.03, 1),
        )
        right.set_xlabel("1 / matrix noise")
        figures.title(left, f"(a) 1 / matrix noise = {self.shown_snr:g}")
        figures.title(right, f"(b) after {self.steps:,} steps")
        figures.legend(figure)
        return figure

    def summary(self, result: Findings) -> str:
        lines: list[list[Any]] = [
            ["observed", "1 / matrix noise", "gradient descent", "state evolution"]
        ]
        for observed, snr, _, squares in self._curves(result):
            overlaps = np.median(squares[:, -1]), self._limit(observed, snr)
            lines.append([observed, snr, *(f"{value:.3f}" for value in overlaps)])
        return f"{aligned(lines)}\nMedian final squared overlap with the spike"
