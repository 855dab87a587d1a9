"""Filters from patches of photographs: PCA against ICA, and few samples against many."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hermfast._core.backends import choose_backend
from hermfast._core.limits import check_memory
from hermfast._core.text import aligned
from hermfast.cumulants.estimation import excess_kurtosis
from hermfast.experiments.experiment import Experiment, Findings, Outcome, table_of
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Positive
from hermfast.gallery.parts.photographs import Photographs
from hermfast.gallery.parts.quiet_ica import fitted_ica
from hermfast.io.tidy import Tidy
from hermfast.learners.ica.estimator import FastICA
from hermfast.models.inputs.patches import patches
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_SAMPLES = "camera", "astronaut", "chelsea", "coffee", "rocket", "grass", "gravel", "brick"
_SHOWN = 32


class Settings(Experiment):
    images: Photographs = Photographs()
    side: Count = 24
    components: Count = 32
    samples: Count = 100_000
    few_per_dim: Positive = 2.0
    test_samples: Count = 20_000
    max_iter: Count = 200

    def run(self, context: Context) -> Outcome:
        self._check_room()
        images = self.images.load(_SAMPLES)
        trials = [
            context.stage([r], partial(self._trial, context, images, r)) for r in self.replica_ids
        ]
        table = Tidy.of(
            ["method", "replica"], [line for trial in trials for line in trial["lines"]]
        )
        return self.report(table, filters=trials[0]["filters"])

    def _check_room(self) -> None:
        dim = self.side**2
        check_memory(f"side {self.side:,}", 16 * dim**2)  # for whitening
        for key, rows in (
            ("samples", self.samples),
            ("test_samples", self.test_samples),
            ("few_per_dim", self.few_per_dim * dim),
        ):
            check_memory(f"{key} {getattr(self, key):,} at side {self.side}", rows * (8 * dim + 36))

    def _trial(self, context: Context, images: list[Array], replica: int) -> dict[str, Any]:
        key = self.key().for_replica(replica)
        few = round(self.few_per_dim * self.side**2)
        size = self.side, self.side
        x = patches(images, size, max(self.samples, few), key)
        unseen = patches(images, size, self.test_samples, key.substream(1))

        def fitted(components: int | None, rows: int) -> FastICA:
            on_device = choose_backend(self.device).kernel_input(x[:rows], x.dtype)
            return fitted_ica(
                on_device,
                components,
                max_iter=self.max_iter,
                random_state=key,
                threads=context.threads,
            )

        many = fitted(self.components, self.samples)
        whole = fitted(None, few)
        reduced = fitted(self.components, few)
        methods = {
            f"PCA, n = {self.samples:,}": (many.whitening_, self.samples, True),
            f"ICA of {self.components} components, n = {self.samples:,}": (
                many.components_,
                self.samples,
                many.converged_,
            ),
            f"ICA of all {whole.rank_}, n = {self.few_per_dim:g} d": (
                whole.components_,
                few,
                whole.converged_,
            ),
            f"ICA of {self.components} components, n = {self.few_per_dim:g} d": (
                reduced.components_,
                few,
                reduced.converged_,
            ),
        }
        lines = []
        filters = {}
        for name, (W, rows, converged) in methods.items():
            kurtosis = {"kurtosis": _kurtosis(x[:rows], W), "test_kurtosis": _kurtosis(unseen, W)}
            lines.append({"method": name, "replica": replica, **kurtosis, "converged": converged})
            filters[name] = W[:_SHOWN].reshape(-1, self.side, self.side)
        return {"lines": lines, "filters": filters}

    def draw(self, result: Findings) -> Figure:
        figure, grid = figures.panels(2, 2)
        figure.set_size_inches(8, 4.9)
        scores = dict(table_of(result).groups("method"))
        for axes, (name, filters) in zip(grid, result["filters"].items(), strict=False):
            figures.filter_sheet(axes, filters)
            seen, unseen = (scores[name].columns[c][0] for c in ("kurtosis", "test_kurtosis"))
            figures.title(
                axes, f"{name}\nkurtosis {seen:.1f} where fitted, {unseen:.1f} on new patches"
            )
        return figure

    def summary(self, result: Findings) -> str:
        lines: list[list[Any]] = [["method", "kurtosis", "on new patches", "converged"]]
        for name, trials in table_of(result).groups("method"):
            scores = (trials.columns[c].mean() for c in ("kurtosis", "test_kurtosis"))
            converged = trials.columns["converged"]
            lines.append([name, *scores, f"{converged.sum()} of {len(converged)}"])
        return f"{aligned(lines)}\nExcess kurtosis of a filter's response: the median over filters"


def _kurtosis(x: Array, filters: Array) -> float:
    return float(np.median(excess_kurtosis(x @ filters.T)))
