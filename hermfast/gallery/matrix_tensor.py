"""Gradient descent on a spiked tensor, on a spiked matrix, and on both."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hermfast as hf
from hermfast.experiments.experiment import Findings, Outcome
from hermfast.experiments.runner import train_vectors
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Positive, distinct
from hermfast.gallery.parts.drawing import dashed
from hermfast.gallery.parts.recipe import Lines, SteppedRecipe, groups
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_TENSOR = "tensor alone"
_MATRIX = "matrix alone"
_BOTH = "both"


class Settings(SteppedRecipe):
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
        cases = [(_TENSOR, 0.0), *product((_MATRIX, _BOTH), snrs)]
        # The same steps for any length, so that a run that is extended keeps to them.
        at = np.unique(np.minimum(np.append(0, np.rint(2 ** np.arange(0, 48, 0.25))), self.steps))
        quiet = replace(context, progress=False)
        blocks = []
        for (observed, snr), replica in product(cases, self.replica_ids):
            key = self.key(replica=replica)  # each replica has its own instance
            model = hf.MatrixTensor(self.dim, **self._noises(observed, snr), rng=key)
            arguments = {"steps": self.steps, "lr": self.lr, "at": at, "rng": key, "replicas": 1}
            name = observed, snr, replica
            run = train_vectors(self, quiet, name, hf.spherical_descent, model, **arguments)
            place = {"observed": observed, "snr": snr, "replica": replica, "step": at.astype(int)}
            squares = run.overlap[0, np.isin(run.steps, at), 0] ** 2
            blocks.append(place | {"squared_overlap": squares, "diverged_at": run.diverged_at})
        return self.tabulate(["observed", "snr", "replica", "step"], blocks)

    def _curves(self, result: Findings) -> Iterator[tuple[str, float, Array, Array]]:
        for (observed, snr), columns in groups(result, "observed", "snr"):
            steps = columns["step"].reshape(self.replicas, -1)
            squares = columns["squared_overlap"].reshape(steps.shape)
            yield observed, snr, steps[0], squares

    def _limit(self, observed: str, snr: float) -> float:
        return float(hf.theory.state_evolution(**self._noises(observed, snr))[-1])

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
                dashed(right, grid, [self._limit(name, snr) for snr in grid], shade)
        dashed(right, [], [], "0.3", "state evolution (message passing)")
        left.set(xscale="log", xlabel="steps of gradient descent")
        left.set(ylabel="squared overlap", ylim=(-0.03, 1))
        right.set_xlabel("1 / matrix noise")
        figures.title(left, f"(a) 1 / matrix noise = {self.shown_snr:g}")
        figures.title(right, f"(b) after {self.steps:,} steps")
        figures.legend(figure)
        return figure

    def lines(self, result: Findings) -> Lines:
        yield "observed", "1 / matrix noise", "gradient descent", "state evolution"
        for observed, snr, _, squares in self._curves(result):
            overlaps = np.median(squares[:, -1]), self._limit(observed, snr)
            yield observed, snr, *(f"{value:.3f}" for value in overlaps)
        yield "Median final squared overlap with the spike"
