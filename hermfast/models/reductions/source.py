"""A source seen only through its planted coordinates, for the overlap engine and for theory."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hermfast.models.base import draws_as
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.planted import Law, PlantedModel, is_planted
from hermfast.models.queries import directions_of
from hermfast.models.tasks.classification import is_two_classes
from hermfast.models.tasks.dataset import FixedRows
from hermfast_kernels.types import Array


class Reduction(NamedTuple):
    """Outside ``rank`` directions the source is white noise, independent of all else."""

    dim: int
    laws: list[Law]  # one for a model; the negative and the positive class for a task
    directions: dict[str, Array]  # in these coordinates

    @property
    def rank(self) -> int:
        return len(self.laws[0].mean)


def coordinate_model(law: Law, extra: int = 0) -> PlantedModel:
    """The model whose rows are a law's coordinates, and then ``extra`` standard normals."""
    rank = len(law.mean)
    return PlantedModel(rank + extra, law, np.eye(rank, rank + extra), {})


def reduction(source: Any) -> Reduction:
    """Raises TypeError, with the reason, for a source that has none."""
    models = [source.negative, source.positive] if is_two_classes(source) else [source]
    parts = list(map(_planted_part, models))
    planted = [part for part in parts if part is not None]
    if not planted:
        raise TypeError("the source is white noise, so there is no direction to overlap with")
    latents = max(part._law.loadings.shape[1] for part in planted)
    if len(planted) == 1:  # its basis is not needed, however large
        rank = len(planted[0]._law.mean)
        directions = dict(planted[0]._coordinates)
        insides = [np.eye(rank)] * len(parts)
    else:
        _, sizes, basis = np.linalg.svd(np.vstack([p._basis for p in planted]), full_matrices=False)
        basis = basis[sizes > 1e-7]
        rank = len(basis)
        insides = [part._basis @ basis.T for part in planted]
        directions = {name: basis @ vector for name, vector in directions_of(source).items()}
    if not directions:
        raise TypeError("the source has no planted direction to overlap with")
    if source.dim <= rank:
        raise ValueError(f"dim must exceed the {rank} planted directions, got {source.dim}")
    laws = [Law.white(rank) if part is None else part._law for part in parts]
    pairs = zip(laws, insides, strict=True)
    return Reduction(
        source.dim, [law.embedded(inside, latents) for law, inside in pairs], directions
    )


def _planted_part(model: Any) -> PlantedModel | None:
    """None for standard normal data."""
    if is_planted(model):
        return model
    if draws_as(model, Gaussian) and model._has_identity_cov():
        mean = model.mean()[None]
        if not mean.any():
            return None
        length = np.linalg.norm(mean, axis=1)
        return PlantedModel(model.dim, replace(Law.white(1), mean=length), mean / length, {})
    if isinstance(model, FixedRows):
        name = type(model).__name__
        why = f"a {name} repeats its rows, and a row seen before is not independent of w"
    else:
        why = f"{type(model).__name__} is not known to be white noise outside a few directions"
    raise TypeError(
        f"the overlaps do not form a closed system, since {why}; they do for SpikedCumulant, "
        'MixedCumulant, and a Classification of those and N(mean, I). Use engine="full"'
    )
