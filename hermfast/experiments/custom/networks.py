"""A file's networks: the students of ``[network]``, teachers, and the changes of an ``init``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hermfast import Key, OverlapNet, TwoLayerNet
from hermfast._core.checks import agreed_size, flag, float_dtype, integer, number, real_array
from hermfast._core.gpu import to_host
from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.files import FileTable, is_file_table, read_file
from hermfast.experiments.experiment import Experiment
from hermfast.experiments.runner import check_network_memory
from hermfast.experiments.settings.schema import at_key
from hermfast.io.descriptions import leaves
from hermfast.nets.network import Network


def check_network(table: dict[str, Any]) -> None:
    if is_file_table(table):
        with at_key("network"):
            FileTable.parse(table)
        return
    kind = catalogue.network_of(table)
    if "device" in table:
        raise ValueError("network.device belongs at the top of the file, as device")
    catalogue.check_keys(table, "network", kind, optional=["dim"], reserved=["device"])


def students(table: dict[str, Any], dim: int, experiment: Experiment) -> list[Network]:
    """One for each replica, for a task of this dimension."""
    with at_key("network"):
        networks = (
            _saved(table, experiment) if is_file_table(table) else _drawn(table, dim, experiment)
        )
        agreed_size("the dimension", {"the task": dim, "the network": networks[0].dim})
    return networks


def _drawn(table: dict[str, Any], dim: int, experiment: Experiment) -> list[Network]:
    arguments: dict[str, Any] = {"dim": dim, **catalogue.without(table, "type")}
    key = Key.from_rng(arguments.pop("rng", experiment.seed))
    width = integer("width", arguments["width"], 1)
    kind = catalogue.network_of(table)
    if kind is OverlapNet:
        check_network_memory(experiment, width, min(width, dim), np.float64)
    else:
        check_network_memory(experiment, width, dim, float_dtype(table.get("dtype", "float32")))
    if "device" in catalogue.parameters(kind):
        arguments["device"] = experiment.device
    return [kind(**arguments, rng=key.for_replica(r)) for r in experiment.replica_ids]


def _saved(table: dict[str, Any], experiment: Experiment) -> list[Network]:
    """A file's one network for every replica, or from a list, network r for replica r."""
    saved = read_file(FileTable.parse(table), "network")
    listed = saved if isinstance(saved, list) else [saved]
    if not listed or not all(isinstance(net, Network) for net in listed):
        raise ValueError(f"{table['file']} must hold a network, or a list of them")
    needed = experiment.replica_ids.stop
    if 1 < len(listed) < needed:
        raise ValueError(f"{table['file']} holds {len(listed)} networks, for {needed} replicas")
    first = listed[0]
    columns = min(first.width, first.dim) if isinstance(first, OverlapNet) else first.dim
    check_network_memory(experiment, first.width, columns, first.dtype)
    return [listed[r % len(listed)].to(experiment.device) for r in experiment.replica_ids]


def teacher(seed: int, /, init: Mapping[str, Any] | None = None, **arguments: Any) -> TwoLayerNet:
    """One for all replicas. Students draw from the seed's own key, so it takes a sub-stream."""
    arguments.setdefault("rng", Key.from_rng(seed).substream(1))
    net = TwoLayerNet(**arguments)
    change_weights(net, init or {})
    return net


def check_teachers_seeds(tables: dict[str, Any], students_seed: Any) -> None:
    values = dict(leaves(tables))
    for key, value in values.items():
        is_teachers = key.endswith(".rng") and values.get(f"{key[:-4]}.type") == "TwoLayerNet"
        if is_teachers and value == students_seed:
            raise ValueError(
                f"{key} = {value} is also the seed of the students, so the first would start as "
                "the teacher; choose another, or leave it out"
            )


def check_init(init: Any, key: str) -> None:
    if not isinstance(init, dict):
        raise ValueError(f"{key} must be a table, as in {{ a = 1 }}, got {init!r}")
    catalogue.check_names(init, key, (*catalogue.PARAMETERS, "scale"))
    for name, value in init.items():
        if isinstance(value, dict) and not value.keys() & {"type", "file"}:
            catalogue.check_names(value, f"{key}.{name}", ("fresh", "times", "plus"))


def change_weights(net: Network, init: Mapping[str, Any], key: Key | None = None) -> None:
    """``init`` holds numbers and arrays. Fresh weights are drawn from ``key``."""
    if "W" in init and "W" not in net.parameters:
        raise ValueError("an OverlapNet has no init.W; use network.Q and network.leading")
    catalogue.check_names(init, "init", [*net.parameters, *vars(net._head)])
    for name, value in init.items():
        with at_key(f"init.{name}"):
            held = to_host(getattr(net, name))
            if isinstance(value, dict):
                if flag("fresh", value.get("fresh", False)):
                    held = to_host(getattr(_redrawn(net, key), name))
                factor = _broadcast(value.get("times", 1), np.shape(held))
                values = held * factor + _broadcast(value.get("plus", 0), np.shape(held))
            else:
                values = _broadcast(value, np.shape(held))
            if not np.abs(values).max() <= np.finfo(net.dtype).max:
                raise ValueError(f"it must be finite in {net.dtype}")
            setattr(net, name, values if values.ndim else number(name, values))


def _redrawn(net: Network, key: Key | None) -> Network:
    if key is None:
        raise ValueError(
            "fresh is for the init of one of the [[phases]]; here, set the network's rng"
        )
    kind: Any = type(net)
    names = catalogue.parameters(kind).keys() & {"outputs", "dtype", *vars(net._head)}
    return kind(net.dim, net.width, **{name: getattr(net, name) for name in names}, rng=key)


def _broadcast(value: Any, shape: tuple[int, ...]) -> Any:
    """A number for every weight, or for a matrix also one row for all its rows."""
    array = real_array("it", value).astype(float)
    if array.shape not in ((), shape, shape[1:]):
        raise ValueError(f"it must be a number or have shape {shape}, got shape {array.shape}")
    return np.broadcast_to(array, shape)
