"""A table with the type TwoLayerNet among the sources: a teacher, which no student starts from."""

from collections.abc import Mapping
from typing import Any

from hermfast.experiments.custom.weights import change_weights
from hermfast.io.descriptions import leaves
from hermfast.key import Key
from hermfast.nets.two_layer import TwoLayerNet


def build_teacher(arguments: Mapping[str, Any], seed: int) -> TwoLayerNet:
    """One for all replicas. Students draw from the seed's own key, so it takes a sub-stream."""
    given = {"rng": Key.from_rng(seed).substream(1), **arguments}
    init = given.pop("init", {})
    teacher = TwoLayerNet(**given)
    change_weights(teacher, init)
    return teacher


def check_teachers_seeds(tables: Mapping[str, Any], students_seed: Any) -> None:
    values = dict(leaves(dict(tables)))
    for key, value in values.items():
        place, _, name = key.rpartition(".")
        if (
            name == "rng"
            and value == students_seed
            and values.get(f"{place}.type") == "TwoLayerNet"
        ):
            raise ValueError(
                f"{key} = {value} is also the seed of the students, so the first would start as "
                "the teacher; choose another, or leave it out"
            )
