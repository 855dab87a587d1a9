"""A file's networks: the students of ``[network]``, teachers, and the changes of an ``init``."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from hermfast import Key, OverlapNet
from hermfast._core.checks import flag, integer, number, real_array
from hermfast._core.gpu import to_host
from hermfast._core.limits import check_memory
from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.files import FileTable, is_file_table, read_file
from hermfast.experiments.experiment import Experiment
from hermfast.experiments.settings.schema import at_key
from hermfast.io.descriptions import leaves
from hermfast.models.base import Task
from hermfast.nets.fit import check_inputs
from hermfast.nets.index_net import IndexNetHead
from hermfast.nets.network import Network


def check_network(table: dict[str, Any]) -> None:
    if is_file_table(table):
        with at_key("network"):
            FileTable.parse(table)
        return
    kind = catalogue.network_of(table)
    if "device" in table:
        raise ValueError("network.device belongs at the top of the file, as device")
    reserved = ["device"]
    if table.get("type") == "OverlapNet":
        table = catalogue.without(table, "of", "leading", "Q")
        reserved.append("dtype")
    catalogue.check_keys(table, "network", kind, optional=["dim"], reserved=reserved)


def students(table: dict[str, Any], task: Task, experiment: Experiment) -> list[Network]:
    """One for each replica."""
    with at_key("network"):
        make = (
            _saved(table, experiment) if is_file_table(table) else _drawn(table, task, experiment)
        )
        first, *others = experiment.replica_ids
        net = make(first)
        check_inputs(net, task, "the task")
        _check_memory(net, experiment)
        return [net, *map(make, others)]


def _check_memory(net: Network, experiment: Experiment) -> None:
    """Training keeps three copies of each."""
    if experiment.device == "cpu":
        sizes = (
            f"replicas {experiment.replicas:,} of network.width {net.width:,} at dim {net.dim:,}"
        )
        size = sum(values.nbytes for values in net._weights.values())
        check_memory(sizes, 3 * experiment.replicas * size)


def token_length(table: Mapping[str, Any], row_length: int) -> int:
    """The default ``dim`` of a network's table."""
    return max(1, row_length // integer("tokens", table.get("tokens", 1), 1))


def _drawn(table: dict[str, Any], task: Task, experiment: Experiment) -> Callable[[int], Network]:
    arguments = {"dim": token_length(table, task.dim), **catalogue.without(table, "type", "of")}
    key = Key.from_rng(arguments.pop("rng", experiment.seed))
    kind = catalogue.network_of(table)
    if "of" in table:
        kind = partial(OverlapNet.of, kind)  # type: ignore[arg-type]
    elif "device" in catalogue.parameters(kind):
        arguments["device"] = experiment.device
    return lambda replica: kind(**arguments, rng=key.for_replica(replica))


def _saved(table: dict[str, Any], experiment: Experiment) -> Callable[[int], Network]:
    """A file's one network for every replica, or from a list, network r for replica r."""
    saved = read_file(FileTable.parse(table), "network")
    listed = saved if isinstance(saved, list) else [saved]
    if not listed or not all(isinstance(net, Network) for net in listed):
        raise ValueError(f"{table['file']} must hold a network, or a list of them")
    needed = experiment.replica_ids.stop
    if 1 < len(listed) < needed:
        raise ValueError(f"{table['file']} holds {len(listed)} networks, for {needed} replicas")
    return lambda replica: listed[replica % len(listed)].to(experiment.device)


def teacher(
    kind: Callable[..., Network],
    seed: int,
    /,
    init: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> Network:
    """One for all replicas. Students draw from the seed's own key, so it takes a sub-stream."""
    arguments.setdefault("rng", Key.from_rng(seed).substream(1))
    net = kind(**arguments)
    change_weights(net, init or {})
    return net


def check_teachers_seeds(tables: dict[str, Any], students_seed: Any) -> None:
    values = dict(leaves(tables))
    for key, value in values.items():
        kind = values.get(f"{key.removesuffix('.rng')}.type")
        if (
            key.endswith(".rng")
            and kind in list(catalogue.WHOLE_NETWORKS)
            and value == students_seed
        ):
            raise ValueError(
                f"{key} = {value} is also the seed of the students, so the first would start as "
                "the teacher; choose another, or leave it out"
            )


def check_init(init: Any, key: str) -> None:
    if not isinstance(init, dict):
        raise ValueError(f"{key} must be a table, as in {{ a = 1 }}, got {init!r}")
    for name, value in init.items():
        if isinstance(value, dict) and not value.keys() & {"type", "file"}:
            catalogue.check_names(value, f"{key}.{name}", ("fresh", "times", "plus"))


def change_weights(net: Network, init: Mapping[str, Any], key: Key | None = None) -> None:
    """``init`` holds numbers and arrays. Fresh weights are drawn from ``key``."""
    if "W" in init and "W" not in net.parameters:
        raise ValueError("an OverlapNet has no init.W; use network.Q and network.leading")
    catalogue.check_names(init, "init", [*net.parameters, *vars(net._head).keys() & {"scale"}])
    for name, value in init.items():
        with at_key(f"init.{name}"):
            held = to_host(getattr(net, name))
            if isinstance(value, dict):
                if flag("fresh", value.get("fresh", False)):
                    held = to_host(getattr(_redrawn(net, name, key), name))
                factor = _broadcast(value.get("times", 1), np.shape(held))
                values = held * factor + _broadcast(value.get("plus", 0), np.shape(held))
            else:
                values = _broadcast(value, np.shape(held))
            if not np.abs(values).max() <= np.finfo(net.dtype).max:
                raise ValueError(f"it must be finite in {net.dtype}")
            setattr(net, name, values if values.ndim else number(name, values))


def _redrawn(net: Network, parameter: str, key: Key | None) -> Network:
    if key is None:
        raise ValueError(
            "fresh is for the init of one of the [[phases]]; here, set the network's rng"
        )
    is_given = isinstance(net._head, IndexNetHead) and parameter != "W"
    if is_given or parameter in net._head.trained_by_name:
        raise ValueError("fresh is for what is drawn at random; give this parameter a value")
    kinds: Iterable[Any] = catalogue.WHOLE_NETWORKS.values()
    kind = next(kind for kind in kinds if kind._head_class is type(net._head))
    given = {name: values for name, values in net.parameters.items() if name != "W"}
    settings = {"width": net.width, "outputs": net.outputs, **vars(net._head)}
    settings |= {"head": settings.get("formula"), "parameters": given}
    arguments = {name: settings[name] for name in catalogue.parameters(kind).keys() & settings}
    if isinstance(net, OverlapNet):
        return OverlapNet.of(kind, net.dim, **arguments, rng=key)
    return kind(net.dim, **arguments, dtype=net.dtype, rng=key)


def _broadcast(value: Any, shape: tuple[int, ...]) -> Any:
    """A number for every weight, or for a matrix also one row for all its rows."""
    array = real_array("it", value).astype(float)
    if array.shape not in ((), shape, shape[1:]):
        raise ValueError(f"it must be a number or have shape {shape}, got shape {array.shape}")
    return np.broadcast_to(array, shape)
