"""The names of panels that the settings leave unnamed."""

import re
from itertools import zip_longest
from typing import Any


def panel_names(coefs: list[Any]) -> list[str]:
    """A letter, and the coefficients that differ between panels; for one panel, those from c2."""

    def shared_series(coef: Any) -> list[float]:
        plain = isinstance(coef, list) and all(isinstance(c, int | float) for c in coef)
        return coef if plain else []

    series = list(map(shared_series, coefs))
    columns = enumerate(zip_longest(*filter(None, series), fillvalue=0))
    shown = [k for k, column in columns if len(set(column)) > 1 or (len(series) == 1 and k > 1)]
    names = []
    for index, coef in enumerate(series):
        terms = ", ".join(f"c{k} = {coef[k]:g}" for k in shown if k < len(coef))
        names.append(f"({chr(ord('a') + index) if index < 26 else index + 1}) {terms}".strip())
    return names


def panel_letter(name: str) -> str:
    """A name from ``panel_names`` without its coefficients."""
    return re.sub(r" c\d+ = .*", "", name)
