"""PCA and then ICA, against ICA in every dimension, with samples in proportion to the dimension."""

from functools import partial
from itertools import product

import numpy as np
from matplotlib.figure import Figure

import hermfast as hf
from hermfast._core.gpu import to_host
from hermfast._core.limits import check_memory
from hermfast.contrast import Objective
from hermfast.experiments.experiment import Findings, Outcome
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Positive, Table, distinct
from hermfast.gallery.parts.drawing import dashed
from hermfast.gallery.parts.quiet_ica import fitted_ica
from hermfast.gallery.parts.recipe import Lines, Recipe, groups
from hermfast.plotting import figures

_METHODS = {"reduced": "PCA, then FastICA", "full": "one-unit FastICA in all d"}


class Case(Table):
    dim: Count
    samples_per_dim: Positive


class Settings(Recipe):
    cases: list[Case]
    rank: Count = 4
    cov_snr: Positive = 1.0
    cumulant_snr: float = 15.0
    alignment: float = 1.0
    steps: Count = 100

    def run(self, context: Context) -> Outcome:
        distinct("cases", self.cases)
        for i, case in enumerate(self.cases):
            sizes = f"cases.{i}: dim {case.dim:,} with samples_per_dim {case.samples_per_dim:g}"
            check_memory(sizes, (4 * case.samples_per_dim + 16) * case.dim**2)
        blocks = []
        for case, replica in product(self.cases, self.replica_ids):
            place = case.model_dump() | {"replica": replica}
            work = partial(self._trial, context, case, replica)
            blocks.append(place | context.checkpointed(tuple(place.values()), work))
        return self.tabulate(["dim", "samples_per_dim", "replica"], blocks)

    def _trial(self, context: Context, case: Case, replica: int) -> dict[str, float]:
        """Each method's squared overlap with v."""
        shape = self.model_dump(include={"rank", "cov_snr", "cumulant_snr", "alignment"})
        model = hf.MixedCumulant(case.dim, mean_norm=0, correlated=False, rng=self.seed, **shape)
        key = self.key(case.dim, replica=replica)
        v = model.directions["v"]
        rows = round(case.samples_per_dim * case.dim)
        x = model.sample(rows, rng=key, device=self.device, threads=context.threads)
        ica = fitted_ica(x, self.rank, random_state=key, threads=context.threads)
        sources = to_host(ica.transform(x))
        contrast = Objective("logcosh")
        departures = np.abs(contrast.value(sources).mean(axis=0) - contrast.moments(0))
        w = ica.components_[departures.argmax()]
        full = hf.one_unit_ica(
            x, steps=self.steps, whiten=True, directions=v, rng=key, progress=False
        )
        return {"reduced": float((w @ v) ** 2 / (w @ w)), "full": full.overlap[0, -1, 0] ** 2}

    def _ceiling(self, ratio: float) -> float:
        """The squared overlap of v with the leading principal axes, as d and n grow."""
        share = (1 - 1 / (ratio * self.cov_snr**2)) / (1 + 1 / (ratio * self.cov_snr))
        return self.alignment**2 * max(share, 0)

    def draw(self, result: Findings) -> Figure:
        figure, (axes,) = figures.panels(1)
        figure.set_figwidth(6.5)
        cases = dict(groups(result, "dim", "samples_per_dim"))
        offsets = np.linspace(-0.25, 0.25, self.replicas + 2)[1:-1]
        for i, ((_, ratio), columns) in enumerate(cases.items()):
            for j, (name, label) in enumerate(_METHODS.items()):
                axes.plot(i + offsets, columns[name], ".", color=figures.colour(j), label=label)
            limit = [self._ceiling(ratio)] * 2
            dashed(axes, [i - 0.35, i + 0.35], limit, label="PCA's limit, in theory")
        axes.set_xticks(range(len(cases)), [f"d = {dim}\nn = {ratio:g} d" for dim, ratio in cases])
        axes.set(ylabel="squared overlap with v, per run", ylim=(-0.04, 1.04))
        figures.legend(figure, 3)
        return figure

    def lines(self, result: Findings) -> Lines:
        yield "d", "n/d", "PCA + ICA", "above 1/2", "PCA's limit", "ICA in all d"
        for (dim, ratio), columns in groups(result, "dim", "samples_per_dim"):
            reduced = columns["reduced"]
            recovered = f"{(reduced > 0.5).sum()} of {len(reduced)}"
            full = f"{np.median(columns['full']):.3f}"
            yield dim, ratio, np.median(reduced), recovered, self._ceiling(ratio), full
        yield "Median squared overlaps with v"
