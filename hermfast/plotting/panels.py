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


def given_names(document: dict[str, Any]) -> set[str]:
    """The panels' names that the user wrote, which are never changed."""
    return {panel["name"] for panel in document.get("panels", []) if panel.get("name")}


def stable_name(name: str, document: dict[str, Any]) -> str:
    """A panel's name without the coefficients that ``panel_names`` put in it."""
    letter = re.sub(r" c\d+ = .*", "", name)
    return name if {name, letter} & given_names(document) else letter


def typeset(name: str, document: dict[str, Any]) -> str:
    """With c2 as c₂, if the name is from ``panel_names``."""
    if name in given_names(document):
        return name
    digits = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
    return re.sub(r"\bc\d+(?= =)", lambda match: match[0].translate(digits), name)
