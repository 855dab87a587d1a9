"""Labels for the rows of one call that are different experiments, and not replicas."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from hermfast.io.arguments import arguments_of
from hermfast.io.code_digest import code_digest
from hermfast.io.descriptions import ArraySketch, Description, describe, leaves
from hermfast.io.registry import is_declared
from hermfast.key import Key
from hermfast.learners.engines.request import Replica
from hermfast.models.tasks.multi_index import MultiIndex
from hermfast.nets import learning_rates
from hermfast.nets.network import Network
from hermfast_kernels.types import Array

_NAMED = 3  # settings in one label; rows that differ in more are numbered
_WIDE_GAP = 3  # a factor in the size of weights that chance does not give to this many:
_TELLING_WEIGHTS = 32
_DIGITS = 5
_SEEDS = ("rng", "seed")
_PLANTED = ("spike", "basis")
# What a planted direction could be aligned with.
_ORIENTED = ("mean", "cov", "cross_cov", "latent_mean", "latent_cov", "F", "W", "x")
_ALONG_AXES = ("HermiteModel", "HiddenManifold", "Independent", "NLGP")  # likewise


def replica_labels(replicas: Sequence[Replica]) -> dict[str, Array]:
    """``Result.labels`` for a call to ``train``."""
    labels = _labels(
        lr=_rate_column(replicas),
        optimizer=_text_column([r.optimizer._text() for r in replicas]),
        schedule=_schedule_column(replicas),
        network=network_column([replica.net for replica in replicas]),
        **source_columns([[replica.task, *replica.tests.sources] for replica in replicas]),
    )
    # Rows that share their random numbers are there to be compared, as by their initial weights.
    seen: Counter[tuple[Any, ...]] = Counter()
    variants = []
    for place in zip([replica.key.replica for replica in replicas], *labels.values(), strict=True):
        variants.append(seen[place])
        seen[place] += 1
    return labels | _labels(variant=np.array(variants) if any(variants) else None)


def _labels(**columns: Array | None) -> dict[str, Array]:
    return {name: column for name, column in columns.items() if column is not None}


def _text_column(texts: list[str]) -> Array | None:
    return np.array(texts) if len(set(texts)) > 1 else None


def _schedule_column(replicas: Sequence[Replica]) -> Array | None:
    """Users' functions, which have no text, are told apart by their code."""
    texts = [replica.schedule.text() or "constant" for replica in replicas]
    schedules = {replica.schedule.identity(): replica.schedule for replica in replicas}
    if len(schedules) == len(set(texts)):
        return _text_column(texts)
    digests = {key: code_digest(each.functions)["digest"] for key, each in schedules.items()}
    pairs = [
        (text, digests[r.schedule.identity()]) for text, r in zip(texts, replicas, strict=True)
    ]
    distinct = list(dict.fromkeys(pairs))
    if len(distinct) == len(set(texts)):
        return _text_column(texts)
    return np.array([f"schedule {distinct.index(pair) + 1}" for pair in pairs])


def _rate_column(replicas: Sequence[Replica]) -> Array | None:
    """Numbers, if one number says all about each row."""
    trained = [{name: lr for name, lr in replica.rates.items() if lr} for replica in replicas]
    if all(rates == trained[0] for rates in trained):
        return None
    numbers = [max(rates.values(), default=0.0) for rates in trained]
    rows = list(zip(replicas, numbers, strict=True))
    is_single = all(r.training.rates == learning_rates.rates(r.net, lr) for r, lr in rows)
    # Networks with the same parameters must also agree on which of them that number trains.
    kinds = {(tuple(r.rates), r.net._head.fixed()) for r, lr in rows if lr}
    if is_single and len(dict(kinds)) == len(kinds):
        return np.array(numbers) if len(set(numbers)) > 1 else None
    terms = ([f"{name}={lr}" for name, lr in rates.items()] for rates in trained)
    return np.array([", ".join(each) or "0" for each in terms])


def network_column(nets: Sequence[Network]) -> Array | None:
    """Networks of different kinds go by their kind, and by what differs within it."""
    networks = _networks(nets)
    kinds = np.array([settings["head"].removesuffix("Head") for settings in networks])
    if len(set(kinds)) == 1:
        return _column("network", networks)
    texts = kinds.astype(object)
    for kind in set(kinds):
        within = _column("network", list(compress(networks, kinds == kind)))
        if within is not None:
            texts[kinds == kind] = [f"{kind}, {text}" for text in within]
    return texts.astype(str)


def _networks(nets: Sequence[Network]) -> list[dict[str, Any]]:
    """Their settings, and the size of their weights where that differs by more than chance."""
    networks = list(map(_network, nets))
    if not any(net.steps_taken for net in nets):  # or chance has moved them apart
        for settings, net in zip(networks, nets, strict=True):
            settings |= {name: f"{getattr(net, name):g}" for name in net._head.trained_by_name}
    alike = defaultdict(list)
    for row, settings in enumerate(networks):
        alike[repr(settings)].append(row)
    for rows in alike.values():
        group = [nets[row] for row in rows]
        for name, first in group[0]._weights.items():
            if len(rows) == 1 or name in group[0]._head.biases() or first.size < _TELLING_WEIGHTS:
                continue
            sizes = _typical(np.array([float(abs(net._weights[name]).mean()) for net in group]))
            if len(set(sizes)) > 1:
                for row, size in zip(rows, sizes, strict=True):
                    networks[row][f"mean |{name}|"] = float(f"{size:.2g}")
    return networks


def _typical(sizes: Array) -> list[float]:
    """Each size as the mean of those from which no wide gap parts it."""
    ordered = np.sort(sizes)
    starts = ordered[1:][ordered[1:] > _WIDE_GAP * ordered[:-1]]
    groups = np.searchsorted(starts, sizes, side="right")
    means = np.bincount(groups, sizes) / np.bincount(groups)
    return means[groups].tolist()


def _network(net: Network) -> dict[str, Any]:
    settings = {"dim": net.dim, "width": net.width, "head": type(net._head).__name__}
    outputs = {} if net.outputs is None else {"outputs": net.outputs}
    return settings | net._head.label(net.width) | outputs | {"dtype": net.dtype.name}


def source_columns(sources: Sequence[Sequence[Any]]) -> dict[str, Array]:
    """The labels "task" and "tests" that rows need, from each row's task and then its tests.

    Rows are replicas if they differ only in what hermfast is known to have drawn.
    """
    places = [tuple(map(id, of_replica)) for of_replica in sources]
    if len(set(places)) == 1:
        return {}
    distinct = dict(zip(places, sources, strict=True))
    laws = {place: _laws(of_replica) for place, of_replica in distinct.items()}
    tasks = _column("task", [laws[place][0] for place in places])
    tests = _column("tests", [laws[place][1:] for place in places])
    if tasks is not None and tests is not None:
        follows_task = len(set(zip(tasks, tests, strict=True))) == len(set(tasks))
        tests = None if follows_task else tests
    return _labels(task=tasks, tests=tests)


def _laws(sources: Sequence[Any]) -> list[Any]:
    """One replica's task and tests, described so that no draw or joint rotation changes them."""
    described = [describe(source) for source in sources]
    tables = list(_tables(described))
    planted = [(table, name) for table in tables for name in _PLANTED if name in table]
    distinct = list(dict.fromkeys(repr(table[name]) for table, name in planted))
    drawn = {repr(table[name]) for table, name in planted if _was_drawn(table.subject)}
    arrays = (table.get(name) for table in tables for name in _ORIENTED)
    is_oriented = any(isinstance(array, ArraySketch) and not array.is_uniform for array in arrays)
    is_oriented |= any(table["type"] in _ALONG_AXES for table in tables)
    for table, name in planted:
        directions = repr(table[name])
        if directions in drawn or (len(distinct) == 1 and not is_oriented):
            table[name] = distinct.index(directions)  # which tells shared ones from separate ones
            if isinstance(table.subject, MultiIndex):  # whose rows need not be orthonormal
                table |= _shape_of_basis(table.subject.basis)
    _replace_draws(tables)
    for table in tables:
        if arguments_of(table.subject) is not None:
            table.clear()  # its base's fields would only repeat the arguments
        if not is_declared(type(table.subject)):
            table |= _users_settings(table.subject)
    return described


def _shape_of_basis(basis: Array) -> dict[str, Any]:
    """All that a rotation leaves of it."""
    overlaps = basis @ basis.T
    size = overlaps.diagonal().max()
    relative = (overlaps / (size or 1)).round(_DIGITS) + 0.0
    own = None if (relative == np.eye(len(basis))).all() else ArraySketch(relative)
    return {"rank": len(basis), "norm": float(f"{size**0.5:.{_DIGITS}g}"), "overlaps": own}


def _replace_draws(tables: list[Description]) -> None:
    """Each array that was drawn gives way to its law, and a number that is shared if it is."""
    numbers: dict[str, int] = {}
    for table in tables:
        for name, law in getattr(table.subject, "_drawn_fields", dict)().items():
            number = numbers.setdefault(repr(table[name]), len(numbers))
            table[name] = describe(law) | {"draw": number}


def _tables(node: Any) -> Iterator[Description]:
    if isinstance(node, Description):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _tables(child)


def _was_drawn(source: Any) -> bool:
    return isinstance(getattr(source, "_origin", None), Key)


def _users_settings(source: Any) -> dict[str, Any]:
    """Its class, and its arguments or else its attributes, without its directions."""
    directions = getattr(source, "directions", {})
    vectors = list(directions.values()) if isinstance(directions, Mapping) else []
    values = arguments_of(source)
    if values is None:
        values = getattr(source, "__dict__", {"object": source})
    elif vectors:  # as with our own sources, another draw of the directions is a replica
        values = {name: value for name, value in values.items() if name not in _SEEDS}
    settings = {"type": type(source).__name__, "class": _Address(type(source))}
    for name, value in values.items():
        is_array = isinstance(value, np.ndarray)
        is_direction = is_array and any(np.array_equal(value, vector) for vector in vectors)
        if name != "directions" and not is_direction:
            settings[name] = _attribute(value)
    return settings


def _attribute(value: Any) -> Any:
    if value is None or isinstance(value, int | float | str | np.number):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return ArraySketch(value)
    if isinstance(value, list | tuple):
        return list(map(_attribute, value))
    if isinstance(value, dict):
        return {str(name): _attribute(item) for name, item in value.items()}
    is_described = is_declared(type(value)) or arguments_of(value) is not None
    return _laws([value])[0] if is_described else _Address(value)


class _Address:
    """Stands for a value that is the same only if it is the very same object."""

    text = ""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __repr__(self) -> str:
        return f"<{id(self._value)}>"


def _column(name: str, descriptions: list[Any]) -> Array | None:
    """For each row, the settings that set it apart; None if the rows are all alike."""
    rows = [repr(description) for description in descriptions]
    groups = {row: dict(leaves(tree)) for row, tree in zip(rows, descriptions, strict=True)}
    if len(groups) <= 1:
        return None
    keys = dict.fromkeys(key for group in groups.values() for key in group)
    differing = [key for key in keys if len({repr(g.get(key)) for g in groups.values()}) > 1]
    texts = {row: _text(group, differing) for row, group in groups.items()}
    if "" in texts.values() or len(set(texts.values())) < len(groups):
        texts = {row: f"{name} {number}" for number, row in enumerate(groups, 1)}
    return np.array([texts[row] for row in rows])


def _text(settings: dict[str, Any], keys: list[str]) -> str:
    """Empty if it cannot be said briefly."""
    words = {key: getattr(settings[key], "text", settings[key]) for key in keys if key in settings}
    if len(keys) > _NAMED or "" in words.values():
        return ""
    return ", ".join(f"{key}={word}" for key, word in words.items()) or "default"
