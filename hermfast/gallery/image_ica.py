"""Filters from patches of photographs: PCA against ICA, and few samples against many."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hermfast as hf
from hermfast._core.backends import choose_backend
from hermfast._core.limits import check_memory
from hermfast.cumulants.estimation import excess_kurtosis
from hermfast.experiments.experiment import Findings, Outcome
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Positive
from hermfast.gallery.parts.photographs import Photographs
from hermfast.gallery.parts.quiet_ica import fitted_ica
from hermfast.gallery.parts.recipe import Lines, Recipe, groups
from hermfast.models.inputs.patches import patches
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_SAMPLES = "camera", "astronaut", "chelsea", "coffee", "rocket", "grass", "gravel", "brick"
_SHOWN = 32


class Settings(Recipe):
    images: Photographs = Photographs()
    side: Count = 24
    components: Count = 32
    samples: Count = 100_000
    few_per_dim: Positive = 2.0
    test_samples: Count = 20_000
    max_iter: Count = 200

    def run(self, context: Context) -> Outcome:
        self._check_memory()
        images = self.images.load(_SAMPLES)
        trials = [
            context.checkpointed([r], partial(self._trial, context, images, r))
            for r in self.replica_ids
        ]
        lines = [line for trial in trials for line in trial["lines"]]
        return self.tabulate(["method", "replica"], lines, filters=trials[0]["filters"])

    def _check_memory(self) -> None:
        dim = self.side**2
        check_memory(f"side {self.side:,}", 16 * dim**2)  # for whitening
        for key, rows in (
            ("samples", self.samples),
            ("test_samples", self.test_samples),
            ("few_per_dim", self.few_per_dim * dim),
        ):
            check_memory(f"{key} {getattr(self, key):,} at side {self.side}", rows * (8 * dim + 36))

    def _trial(self, context: Context, images: list[Array], replica: int) -> dict[str, Any]:
        key = self.key(replica=replica)
        few = round(self.few_per_dim * self.side**2)
        size = self.side, self.side
        x = patches(images, size, max(self.samples, few), key)
        unseen = patches(images, size, self.test_samples, key.substream(1))

        def fitted(components: int | None, rows: int) -> hf.FastICA:
            on_device = choose_backend(self.device).kernel_input(x[:rows], x.dtype)
            options = {"max_iter": self.max_iter, "threads": context.threads}
            return fitted_ica(on_device, components, random_state=key, **options)

        many = fitted(self.components, self.samples)
        whole = fitted(None, few)
        reduced = fitted(self.components, few)
        some = f"ICA of {self.components} components"
        n_many = f"n = {self.samples:,}"
        n_few = f"n = {self.few_per_dim:g} d"
        methods = {
            f"PCA, {n_many}": (many.whitening_, self.samples, True),
            f"{some}, {n_many}": (many.components_, self.samples, many.converged_),
            f"ICA of all {whole.rank_}, {n_few}": (whole.components_, few, whole.converged_),
            f"{some}, {n_few}": (reduced.components_, few, reduced.converged_),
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
        scores = dict(groups(result, "method"))
        for axes, (name, filters) in zip(grid, result["filters"].items(), strict=False):
            figures.filter_sheet(axes, filters)
            seen, unseen = (scores[name][c][0] for c in ("kurtosis", "test_kurtosis"))
            text = f"{name}\nkurtosis {seen:.1f} where fitted, {unseen:.1f} on new patches"
            figures.title(axes, text)
        return figure

    def lines(self, result: Findings) -> Lines:
        yield "method", "kurtosis", "on new patches", "converged"
        for name, trials in groups(result, "method"):
            converged = f"{trials['converged'].sum()} of {len(trials['converged'])}"
            yield name, trials["kurtosis"].mean(), trials["test_kurtosis"].mean(), converged
        yield "Excess kurtosis of a filter's response: the median over filters"


def _kurtosis(x: Array, filters: Array) -> float:
    return float(np.median(excess_kurtosis(x @ filters.T)))
