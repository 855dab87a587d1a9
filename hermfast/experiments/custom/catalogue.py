"""All that an experiment's file may name. Nothing else is ever looked up, so no file runs code."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from hermfast import measure, schedules
from hermfast._core.checks import suggestion
from hermfast.io.files import PathLike
from hermfast.io.readers.fashion import fashion_mnist
from hermfast.io.registry import nameable
from hermfast.learners.gan import fit_gan
from hermfast.learners.ica.one_unit import one_unit_ica
from hermfast.learners.loop.schedule import log_steps
from hermfast.learners.sphere.descent import spherical_descent
from hermfast.learners.sphere.sgd import spherical_sgd
from hermfast.learners.training.train import train
from hermfast.models.base import Model
from hermfast.models.inputs.generator import TanhGenerator
from hermfast.models.tasks.dataset import Dataset
from hermfast.nets.optimisers import SGD, Adam
from hermfast.nets.overlap_net import OverlapNet
from hermfast.nets.two_layer import TwoLayerNet

Names = Mapping[str, Callable[..., Any]]

NETWORKS: Names = {"TwoLayerNet": TwoLayerNet, "OverlapNet": OverlapNet}
LEARNERS: Names = {
    learner.__name__: learner for learner in (train, spherical_sgd, one_unit_ica, spherical_descent)
}
SCHEDULES: Names = {"log_steps": log_steps}
OPTIMIZERS: Names = {"SGD": SGD, "Adam": Adam}
RATE_SCHEDULES: Names = {
    prefix + name: getattr(schedules, name)
    for prefix in ("", "schedules.")
    for name in schedules.__all__
}
MEASUREMENTS: Names = {
    prefix + name: getattr(measure, name) for prefix in ("measure.", "") for name in measure.__all__
}

# What a file may ask of a source that it has named: methods, by their signatures, and attributes.
METHODS: Names = {
    "gaussian_equivalent": Model.gaussian_equivalent,
    "equivalent": Model.equivalent,
    "expand": TanhGenerator.expand,
}
ATTRIBUTES = ("negative", "positive", "spike", "basis", "inputs", "teacher", *"FWbaxy")


def _fashion_dataset(
    split: str = "train", *, label: int | None = None, folder: PathLike | None = None
) -> Dataset:
    return Dataset(*fashion_mnist(split, label=label, folder=folder))


def sources() -> Names:
    """Ours, and those that the user has registered by now."""
    others: Names = {"TwoLayerNet": TwoLayerNet, "fashion_mnist": _fashion_dataset}
    return {**others, **nameable(), "fit_gan": fit_gan}


def look_up(table: Mapping[str, Any], key: str, known: Names) -> Callable[..., Any]:
    if "type" not in table:
        raise ValueError(f"the key '{key}.type' is missing; known: {', '.join(known)}")
    name = table["type"]
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"{key}.type: unknown {name!r}; {suggestion(name, known)}")
    return known[name]


def network_of(table: Mapping[str, Any]) -> Callable[..., Any]:
    return look_up({"type": "TwoLayerNet", **table}, "network", NETWORKS)


def parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those that can be given by name."""
    listed = inspect.signature(function).parameters.values()
    by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {p.name: p for p in listed if p.kind in by_name and p.name != "self"}


def check_keys(
    table: Mapping[str, Any],
    key: str,
    function: Callable[..., Any],
    optional: Collection[str] = (),
    reserved: Collection[str] = (),
) -> None:
    """The table's keys must be the function's arguments, except those that the runner gives."""
    known = {name: p for name, p in parameters(function).items() if name not in reserved}
    takes_any = any(
        p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values()
    )
    for name in table.keys() - {"type"}:
        if name not in known and (name in reserved or not takes_any):
            near = suggestion(name, known) if known else "it takes no other key"
            raise ValueError(f"unknown key '{key}.{name}'; {near}")
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in table and name not in optional:
            raise ValueError(f"the key '{key}.{name}' is missing")
