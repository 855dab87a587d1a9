"""The density of W σ(F z + b), for the activations that can be inverted."""

from dataclasses import replace

import numpy as np

from hermfast._core.series import trimmed
from hermfast.models.densities.normal import Density, NoDensityError, Transformed, UnitGroup
from hermfast.models.densities.preimages import INCREASING, Inverse, Piecewise
from hermfast.models.functions import Named, Own, SeriesFunction
from hermfast.models.inputs.pipeline import IDENTITY_SERIES, Pipeline
from hermfast.models.moments import units
from hermfast.models.moments.covariance import is_one_to_one

_AS_SERIES = {"linear": IDENTITY_SERIES, "square": np.array([1.0, 0.0, 1.0])}
_WITH_ATOMS = ("relu", "sign")


def activation_density(activation: Named | SeriesFunction | Own, layers: Pipeline) -> Density:
    """``layers`` gives the matrices and the shift."""
    name = activation.given if isinstance(activation, Named) else ""
    series = (
        trimmed(activation.given)
        if isinstance(activation, SeriesFunction)
        else _AS_SERIES.get(name)
    )
    if series is not None:
        return units.density(replace(layers, coef=np.tile(series, (len(layers.shift), 1))))
    every_unit = UnitGroup(slice(None), _inverse(name))
    return Transformed(layers.shift, layers.mix, [every_unit], layers.readout)


def keeps_latents(activation: Named | SeriesFunction | Own, layers: Pipeline) -> bool:
    """Whether z is known to be a function of x."""
    is_increasing = isinstance(activation, Named) and activation.given in (*INCREASING, "linear")
    return is_increasing and is_one_to_one(layers.mix) and is_one_to_one(layers.readout)


def _inverse(name: str) -> Inverse:
    if name in INCREASING:
        return INCREASING[name]
    if name == "abs":
        return Piecewise(np.abs, np.sign, np.zeros(1))
    if name in _WITH_ATOMS:
        raise NoDensityError(f"{name} gives a single value with a probability above 0")
    known = ", ".join([*INCREASING, *_AS_SERIES, "abs"])
    raise NoDensityError(f"hermfast can invert only a series, and the activations {known}")
