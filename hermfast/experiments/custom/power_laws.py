"""``figure.fit``: a power law through a stretch of each variant's loss."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hermfast._core.text import printable
from hermfast.experiments.settings.schema import Positive, Table
from hermfast.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Fit(Table):
    """The arguments of ``Result.fit_power_law``, and the exponent to compare with."""

    first: Positive
    last: Positive
    test: str | None = None
    floor: float = 0
    predicted: float | None = None

    def of(self, rows: Result) -> tuple[Any, str]:
        """The power law, and its exponent as text; or, so that no run is lost, None and why."""
        try:
            law = rows.fit_power_law(self.first, self.last, test=self.test, floor=self.floor)
        except ValueError as error:
            return None, f"none: {error}"
        return law, f"{law.exponent:.3f} ± {law.se:.2g}"

    def findings(self, rows: Result) -> Iterator[tuple[str, Any]]:
        yield "fitted exponent", self.of(rows)[1]
        if self.predicted is not None:
            yield "predicted exponent", self.predicted


def by_variant(result: Result) -> dict[str | None, Result]:
    if "variant" not in result.labels:
        return {None: result}
    return {name: result.select(variant=name) for name in result.values("variant")}


def draw_fits(axes: "Axes", result: Result, fits: Mapping[str | None, Fit]) -> None:
    """Each as a broad grey line under its curve, with the exponents in the corner."""
    from matplotlib.offsetbox import AnchoredText

    notes = ["fitted exponent"]
    for name, rows in by_variant(result).items():
        fit = fits[name]
        law, text = fit.of(rows)
        if law is not None:
            samples = rows.samples[(rows.samples >= fit.first) & (rows.samples <= fit.last)]
            values = fit.floor + law.prefactor * np.float_power(samples, -law.exponent)
            axes.plot(samples, values, color="0.8", linewidth=6, zorder=1)
        owner = "" if name is None else f"{printable(name)}: "
        predicted = "" if fit.predicted is None else f", predicted {fit.predicted:.3g}"
        notes.append(owner + ("none" if law is None else text) + predicted)
    look = {"fontsize": 8, "parse_math": False}
    axes.add_artist(AnchoredText("\n".join(notes), "lower left", prop=look, frameon=False))
