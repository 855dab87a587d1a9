"""All that is known of earlier versions: how their files differ, and what they got wrong.

Everything here works on saved plain data, and holds its own copy of what those versions meant by
it, so that no change elsewhere alters how an old file is read.
"""

import re
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hermfast.io.archive import saved_content
from hermfast.io.code_digest import part_for
from hermfast.io.descriptions import OWN, leaves
from hermfast.io.identity import alike

Table: TypeAlias = dict[str, Any]

REVISION = 2  # raised by each release that corrects numbers; records without one have 0

_VERSIONS = "0.1.0", "0.2"  # the last that wrote each earlier revision
_SCALE_EXPONENTS = {"mean-field": -1.0, "ntk": -0.5, "torch": 0.0, "committee": 0.0}
_NAMED_LOSSES = "squared", "logistic", "hinge", "correlation", "cross-entropy"
_SMALLEST_STEP = 8 * float(np.finfo(np.float32).eps)
_ERFS = "erf", "scaled-erf"


def result(fields: Table) -> Table:
    """Version 0.1.0 did not label rows by their settings, nor note a test on training rows."""
    settings = fields["settings"]
    if settings.get("learner") == "train" and "loss" not in settings and "train" in fields["loss"]:
        settings.setdefault("on_training_rows", ["train"])
    if fields["labels"] or "engine" in settings:
        return fields
    replicas = [entry for entry in settings.get("replicas", []) if isinstance(entry, dict)]
    columns = {
        "lr": _rate_labels([entry["lr"] for entry in replicas if "lr" in entry]),
        "network": _network_labels([_network(e["network"]) for e in replicas if "network" in e]),
    }
    labels = {name: np.array(column) for name, column in columns.items() if len(set(column)) > 1}
    return fields | {"labels": labels}


def _rate_labels(rates: list[Any]) -> list[Any]:
    if not any(isinstance(rate, dict) for rate in rates):
        return rates
    if all(rate["W"] == rate["b"] == rate["a"] and not rate["c"] for rate in rates):
        return [rate["W"] for rate in rates]
    return [", ".join(f"{name}={lr}" for name, lr in rate.items() if lr) or "0" for rate in rates]


def _network_labels(networks: list[Table]) -> list[str]:
    def differs(key: str) -> bool:
        return len({network.get(key) for network in networks}) > 1

    return [", ".join(f"{key}={net[key]}" for key in net if differs(key)) for net in networks]


def _network(text: str) -> Table:
    """The settings in a network's repr, except its device."""
    dim, width = map(int, re.findall(r"\d+", text)[:2])
    words = re.findall(r"(activation|parametrization|dtype)='([^']*)'", text)
    return {"dim": dim, "width": width, **dict(words)}


def run_note(note: Table) -> Table:
    """That of a run's folder. Up to version 0.2 it had no digests."""
    if "code" in note:
        return note
    return note | {"settings": _without_repeats_default(note["settings"]), "code": {}}


def manifest(fields: Table) -> Table:
    """That of a sweep. Version 0.2 knew a function only by the numbers and text in its closure."""
    defaults: Table = {"revision": 0, "code": {}, "forms": {}}
    fields = defaults | fields
    if fields["revision"] < 2:
        fields["settings"] = _without_repeats_default(fields["settings"])
    if closure := fields.pop("closed_over", None):
        function = fields["settings"]["function"]
        parts = {f"{name} in {function}": part_for(value) for name, value in closure.items()}
        fields["code"] = {"the function": {"digest": "", "python": "", "parts": parts}}
    return fields


def _without_repeats_default(settings: Any) -> Any:
    """Version 0.2 wrote out a ``Repeated``'s default batch_size, 1, which is now left unset."""
    if isinstance(settings, list):
        return list(map(_without_repeats_default, settings))
    if not isinstance(settings, dict):
        return settings
    table = {name: _without_repeats_default(value) for name, value in settings.items()}
    if table.get("type") == "Repeated" and table.get("batch_size") == 1:
        del table["batch_size"]
    return table


def checkpoint(saved: Table, objects: Table) -> Table:
    """In today's form. ``objects`` describes the inputs of the run that would resume from it.

    It may gain two texts: "unchecked", why nothing shows that it is that run's; and "fault", why
    its state is wrong.
    """
    revision = saved.get("revision", 0)
    if revision >= REVISION:
        return saved
    identity = saved["identity"]
    state = saved["state"] | {"code": {}}
    notes = {}
    if state.get("curves", {}).get("measured"):
        notes["unchecked"] = "its version kept no digest of the callbacks"
    recorded = saved.get("objects")
    if recorded is None:
        notes["unchecked"] = "hermfast 0.1.0 kept no description of the data"
        recorded = _objects_of_first_release(identity, objects)
    # The rest of a fingerprint came from a few rows of data, or a few values of a function.
    for name, numbers in saved["fingerprint"].items():
        if isinstance(objects.get(name), np.ndarray):
            recorded[name] = numbers
    if identity.get("learner") == "train":
        state["learners"] = [{"steps_before": 0} | entries for entries in state["learners"]]
        pairs = zip(identity["replicas"], recorded["networks"], strict=False)
        runs = [identity | replica | {"network": network} for replica, network in pairs]
        data = set() if "objects" in saved else {value for _, value in _texts(objects)}
        notes["fault"] = _first_fault(_CHECKPOINT_FAULTS, revision, _Work(runs, {}, data))
    if _has_own_loss(identity):
        state["curves"]["scores"]["error"][:] = np.nan  # so that no curve mixes two rules
        warnings.warn(
            f"the checkpoint is from {_OWN_LOSS}, so its errors so far become NaN", stacklevel=2
        )
    return saved | notes | {"objects": recorded, "state": state}


def same_weights(recorded: Any, digest: Any) -> bool:
    """Up to version 0.2 a network had no digest of c, whose sum was added to the digest of a."""
    if np.ndim(recorded) == 3 and np.shape(digest) == (32 * len(recorded),):
        digest, of_c = np.split(digest.reshape(-1, 4, 8), [3], axis=1)
        digest = digest + np.array([[0], [0], [1]]) * of_c[..., :7].sum(axis=2, keepdims=True)
    return alike(recorded, digest)


def _objects_of_first_release(identity: Table, objects: Table) -> Table:
    """Version 0.1.0 kept only each network's repr, which has no scale, among the settings."""
    texts = [entry.pop("network") for entry in identity.get("replicas", []) if "network" in entry]
    pairs = zip(objects.get("networks", []), texts, strict=False)
    return {"networks": [now | _network(text) for now, text in pairs]} if texts else {}


def cell_fault(
    revision: int, experiment: Table, found: Any, code: Collection[str], inputs: Collection[str]
) -> str:
    """Such as "hermfast 0.2, which …", if a sweep's cell may be wrong; and otherwise empty.

    Args:
        revision: that of the sweep.
        experiment, found: the cell's settings, and its result.
        code: the names and texts that a swept function reaches now.
        inputs: today's paths of the files that the sweep read.
    """
    settings = getattr(found, "settings", {})
    words = set(code)
    if experiment.get("kind") == "function":
        words |= {word for pair in _texts(experiment["arguments"]) for word in pair}
        words |= experiment["arguments"].keys()
    if _has_own_loss(settings) and any(np.isfinite(e).any() for e in found.error.values()):
        return str(_OWN_LOSS)
    work = _Work(list(_training_runs(settings)), experiment, words, inputs)
    return _first_fault(_CELL_FAULTS, revision, work)


class _Work(NamedTuple):
    """What a cell or a checkpoint shows of how it was made."""

    runs: list[Table]  # the settings of each network in each phase
    experiment: Table
    words: set[str]  # in its function, or in the description of data that it did not record
    inputs: Collection[str] = ()

    def on(self, engine: str) -> list[Table]:
        return [run for run in self.runs if run.get("engine", "full") == engine]

    def has_key(self, pattern: str) -> bool:
        return any(re.search(pattern, key) for key, _ in leaves(self.experiment))


def _training_runs(settings: Table) -> Iterator[Table]:
    for replica in settings.get("replicas", []):
        last = settings | replica
        if "network" in last:
            phases = zip(last.get("phases", []), replica.get("earlier", []), strict=False)
            for run in (*(phase | earlier for phase, earlier in phases), last):
                holds_weights = not run["network"].startswith("OverlapNet")
                yield run | {"network": _network(run["network"]), "holds_weights": holds_weights}


def _texts(tree: Any) -> list[tuple[str, str]]:
    """Each text in nested tables, with its dotted key."""
    return [(key, value) for key, value in leaves(tree) if isinstance(value, str)]


def _has_own_loss(settings: Table) -> bool:
    """The errors of several outputs were right, but no setting says how many a module had."""
    return settings.get("learner") == "pytorch.train" and settings["loss"] not in _NAMED_LOSSES


def _rounds_away(run: Table, parameters: str, shares: int = 1) -> bool:
    """Whether one of so many shares of a step is too small for float32."""
    net = run["network"]
    if net.get("dtype") != "float32":
        return False
    scale = net.get("scale", net["width"] ** _SCALE_EXPONENTS[net["parametrization"]])
    gain = 1 if run.get("optimizer", "").startswith("Adam") else 2 * abs(scale)
    return any(0 < gain * run["lr"][name] / shares < _SMALLEST_STEP for name in parameters)


def _lost_batch_shares(work: _Work) -> bool:
    return any(_rounds_away(run, "ba", run["batch_size"]) for run in work.runs)


def _lost_small_steps(work: _Work) -> bool:
    return any(_rounds_away(run, "Wba") for run in work.on("full"))


def _read_a_large_mixture(work: _Work) -> bool:
    """More than two models are three classes, or several models with one label."""
    for path in work.inputs:
        with suppress(KeyError, TypeError):  # it holds something else
            if len(saved_content(path)["fields"]["models"]["items"]) > 2:
                return True
    return False


def _averaged_by_points(work: _Work) -> bool:
    """All but the closed forms, of erf committees without biases on white inputs."""
    if not work.on("ode"):
        return "ode" in work.words
    task = work.experiment.get("task", {})
    if task.get("type") == "Padded" and task.get("variance", 1) == 1:
        task = task.get("task", {})
    inputs = task.get("inputs", {})
    teacher = task.get("teacher", {})
    is_white = inputs.get("type") == "Gaussian" and inputs.keys() <= {"type", "dim"}
    is_committee = _is_erf(teacher) and "learner" not in teacher
    had_closed_forms = (
        is_white
        and (teacher.get("link") in _ERFS or is_committee)
        and not task.get("sign")
        and not work.has_key(r"train_on|init\.[bc]\b|^(variants|phases)\.(.*\.)?task\.")
        and all(_is_erf(run["network"]) for run in work.runs)
        and all(run["loss"] == "squared" and "schedule" not in run for run in work.on("ode"))
    )
    return not had_closed_forms


def _is_erf(network: Table) -> bool:
    return network.get("activation") in _ERFS and network.get("parametrization") != "torch"


def _used_rotated_weights(work: _Work) -> bool:
    if work.words >= {"train", "TwoLayerNet", "engine", "overlap"}:
        return True
    is_rotated = any(run["holds_weights"] for run in work.on("overlap") + work.on("ode"))
    return is_rotated and work.has_key(r"phases\.\d+\.(task|train_on|tests|learner\.engine)")


def _repeated_single_rows(work: _Work) -> bool:
    if work.words >= {"Repeated", "batch_size"}:
        return True
    keys = dict(leaves(work.experiment))
    tables = [key.removesuffix("type") for key, text in _texts(keys) if text == "Repeated"]
    is_single = any(keys.get(f"{table}batch_size", 1) == 1 for table in tables)
    return is_single and any(run["batch_size"] > 1 for run in work.runs)


def _shared_one_scale(work: _Work) -> bool:
    data = work.experiment["data"] if work.experiment.get("kind") == "clones" else {}
    return "file" in data and "scale_columns" not in data


def _lost_the_latents(work: _Work) -> bool:
    words = work.words | {word for _, text in _texts(work.experiment) for word in text.split(".")}
    has_model = words & {"NLGP", "TanhGenerator", "fit_gan"}
    return bool(has_model) and words >= {"Labelled", "latents", "gaussian_equivalent"}


class _Fault(NamedTuple):
    revision: int  # the first that is free of it
    text: str

    def __str__(self) -> str:
        return f"hermfast {_VERSIONS[self.revision - 1]}, which {self.text}"


_BATCHES = _Fault(1, "rounded away much of each float32 step at this batch size and rate")
_CLASSES = _Fault(1, "could get the error or the Gaussian equivalent of labelled classes wrong")
_AVERAGES = _Fault(2, "could end the ODE's plateaus at the wrong time, or miss part of a schedule")
_ROTATION = _Fault(2, "rotated W at random outside the directions that a reduced engine followed")
_STEPS = _Fault(2, "rounded away part of each float32 step at this rate")
_REPEATS = _Fault(2, "repeated single rows, and not the learner's batch")
_SCALE = _Fault(2, "divided all of a file's columns by one scale, which is wrong for a table")
_OWN_LOSS = _Fault(2, "took the error without regard to your loss")
_LATENTS = _Fault(2, "showed a teacher other latents than z in this Gaussian equivalent")

_Faults: TypeAlias = dict[_Fault, Callable[[_Work], bool]]

# Where the record leaves it open, the work counts as wrong.
_CELL_FAULTS: _Faults = {
    _BATCHES: _lost_batch_shares,
    _CLASSES: _read_a_large_mixture,
    _AVERAGES: _averaged_by_points,
    _ROTATION: _used_rotated_weights,
    _STEPS: _lost_small_steps,
    _REPEATS: _repeated_single_rows,
    _SCALE: _shared_one_scale,
    _LATENTS: _lost_the_latents,
}
# The other faults change the description of the data, so such a checkpoint is refused.
_CHECKPOINT_FAULTS: _Faults = {
    _BATCHES: _lost_batch_shares,
    _CLASSES: lambda work: bool(work.words & {"Dataset", "Mixture", OWN}),
    _AVERAGES: lambda work: bool(work.on("ode")),
    _ROTATION: lambda work: bool(work.on("overlap")),
    _STEPS: _lost_small_steps,
}


def _first_fault(faults: _Faults, revision: int, work: _Work) -> str:
    found = (fault for fault, shows in faults.items() if fault.revision > revision and shows(work))
    return str(next(found, ""))


def with_module_settings(state: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Version 0.2 kept a PyTorch module's state dict alone, so today's settings stand in."""
    no_objects = {"type": "dict", "keys": [], "values": []}
    return {"first_settings": settings, "settings": settings, "objects": no_objects} | state
