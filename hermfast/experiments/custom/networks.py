"""The ``[network]`` and ``[init]`` tables: each replica's network, as training finds it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hermfast._core.checks import agreed_size, float_dtype, integer
from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.files import FileTable, is_file_table, read_file
from hermfast.experiments.custom.objects import arguments_of
from hermfast.experiments.custom.places import at_key
from hermfast.experiments.custom.weights import change_weights, check_init
from hermfast.experiments.experiment import Experiment
from hermfast.experiments.runner import check_network_room
from hermfast.key import Key
from hermfast.nets.overlap_net import OverlapNet
from hermfast.nets.two_layer import TwoLayerNet


def check_network(table: Mapping[str, Any], init: Mapping[str, Any]) -> None:
    if is_file_table(table):
        with at_key("network"):
            FileTable.parse(dict(table))
    else:
        kind = catalogue.network_of(table)
        if "device" in table:
            raise ValueError("network.device belongs at the top of the file, as device")
        catalogue.check_keys(table, "network", kind, optional=["dim"], reserved=["device"])
        if kind is OverlapNet and "W" in init:
            raise ValueError("an OverlapNet has no init.W; use network.Q and network.leading")
    check_init(init, "init")


def build_networks(
    table: Mapping[str, Any], init: Mapping[str, Any], dim: int, experiment: Experiment
) -> list[TwoLayerNet]:
    """One for each replica. ``init`` holds numbers and arrays."""
    with at_key("network"):
        make = _saved if is_file_table(table) else _drawn
        networks = make(table, dim, experiment)
        agreed_size("the dimension", {"the task": dim, "the network": networks[0].dim})
    for net in networks:
        change_weights(net, init)
    return networks


def _drawn(table: Mapping[str, Any], dim: int, experiment: Experiment) -> list[TwoLayerNet]:
    arguments: dict[str, Any] = {"dim": dim, **arguments_of(table)}
    key = Key.from_rng(arguments.pop("rng", experiment.seed))
    width = integer("width", arguments["width"], 1)
    kind = catalogue.network_of(table)
    if kind is OverlapNet:
        check_network_room(experiment, width, min(width, dim), np.float64)
    else:
        check_network_room(experiment, width, dim, float_dtype(arguments.get("dtype", "float32")))
        arguments["device"] = experiment.device
    return [kind(**arguments, rng=key.for_replica(r)) for r in experiment.replica_ids]


def _saved(table: Mapping[str, Any], dim: int, experiment: Experiment) -> list[TwoLayerNet]:
    """A file's one network for every replica, or from a list, network r for replica r."""
    saved = read_file(FileTable.parse(dict(table)), "network")
    listed = saved if isinstance(saved, list) else [saved]
    if not listed or not all(isinstance(net, TwoLayerNet) for net in listed):
        raise ValueError(f"{table['file']} must hold a network, or a list of them")
    needed = experiment.replica_ids.stop
    if 1 < len(listed) < needed:
        raise ValueError(f"{table['file']} holds {len(listed)} networks, for {needed} replicas")
    width, columns = listed[0]._weights["W"].shape  # an OverlapNet's are few
    check_network_room(experiment, width, columns, listed[0].dtype)
    return [listed[r % len(listed)].to(experiment.device) for r in experiment.replica_ids]
