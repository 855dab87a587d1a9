"""All that an experiment's file may name. Nothing else is ever looked up, so no file runs code."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import hermfast as hf
from hermfast._core.checks import one_of, suggestion
from hermfast.experiments.settings.schema import at_key
from hermfast.io.files import PathLike
from hermfast.io.registry import nameable

Names = Mapping[str, Callable[..., Any]]

WHOLE_NETWORKS: Names = {
    kind.__name__: kind for kind in (hf.TwoLayerNet, hf.MLP, hf.Autoencoder, hf.IndexNet)
}
LEARNERS: Names = {
    learner.__name__: learner
    for learner in (hf.train, hf.minimise, hf.spherical_sgd, hf.one_unit_ica, hf.spherical_descent)
}
SCHEDULES: Names = {"log_steps": hf.log_steps}
OPTIMIZERS: Names = {"SGD": hf.SGD, "Adam": hf.Adam, "Rule": hf.Rule}
RATE_SCHEDULES: Names = {
    prefix + name: getattr(hf.schedules, name)
    for prefix in ("", "schedules.")
    for name in hf.schedules.__all__
}
MEASUREMENTS: Names = {
    prefix + name: getattr(hf.measure, name)
    for prefix in ("measure.", "")
    for name in hf.measure.__all__
}

# What a file may ask of a source that it has named: methods, by their signatures, and attributes.
METHODS: Names = {
    "gaussian_equivalent": hf.Model.gaussian_equivalent,
    "equivalent": hf.Model.equivalent,
    "expand": hf.TanhGenerator.expand,
}
ATTRIBUTES = ("negative", "positive", "spike", "basis", "inputs", "teacher", *"FVWbaxy")


def _fashion_dataset(
    split: str = "train", *, label: int | None = None, folder: PathLike | None = None
) -> hf.Dataset:
    return hf.Dataset(*hf.fashion_mnist(split, label=label, folder=folder))


def sources() -> Names:
    """Ours, and those that the user has registered by now."""
    others: Names = {**WHOLE_NETWORKS, "fashion_mnist": _fashion_dataset}
    return {**others, **nameable(), "fit_gan": hf.fit_gan}


def is_call(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("type"), str)


def without(table: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in keys}


def states_of(rule: Mapping[str, Any]) -> list[str]:
    return list(without(rule, "type", *parameters(hf.Rule)))


def look_up(table: Mapping[str, Any], key: str, known: Names) -> Callable[..., Any]:
    if "type" not in table:
        raise ValueError(f"the key '{key}.type' is missing; known: {', '.join(known)}")
    name = table["type"]
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"{key}.type: unknown {name!r}; {suggestion(name, known)}")
    return known[name]


def call(table: Any, key: str, known: Names, **defaults: Any) -> Any:
    """The value of a table that names one of these functions, and has plain arguments."""
    if not isinstance(table, dict):
        raise ValueError(
            f"{key} must be a table with a type, or a name, got {table!r}; "
            "compare several as variants, or sweep it"
        )
    function = look_up(table, key, known)
    check_keys(table, key, function, optional=defaults)
    with at_key(key):
        return function(**defaults | without(table, "type"))


def network_of(table: Mapping[str, Any]) -> Callable[..., Any]:
    """The class whose arguments the table holds. An OverlapNet's ``of`` names another's."""
    if table.get("type") == "OverlapNet" and "of" in table:
        with at_key("network.of"):
            return WHOLE_NETWORKS[one_of("network", table["of"], WHOLE_NETWORKS)]
    known = {**WHOLE_NETWORKS, "OverlapNet": hf.OverlapNet}
    return look_up({"type": "TwoLayerNet", **table}, "network", known)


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
    given = without(table, "type")
    check_names(given.keys() & reserved if takes_any else given, key, known)
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in table and name not in optional:
            raise ValueError(f"the key '{key}.{name}' is missing")


def check_names(given: Collection[str], key: str, known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            near = suggestion(name, known) if known else "it takes no other key"
            raise ValueError(f"unknown key '{key}.{name}'; {near}")
