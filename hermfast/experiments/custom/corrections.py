"""Recognising, from a file's tables, the runs that version 0.2 got wrong."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from hermfast.experiments.custom.phases import Phase
from hermfast.io.descriptions import leaves
from hermfast.learners.corrections import ODE_AVERAGES, RANDOM_REMAINDER, SINGLE_REPEATS, Correction

_ERFS = "erf", "scaled-erf"


def corrections_of(phases: Sequence[Phase]) -> Iterator[Correction]:
    """For one variant. Where the tables leave a doubt, it counts as wrong."""
    variants = phases
    if not variants[0].trains_networks:
        return
    if any(map(_repeated_single_rows, variants)):
        yield SINGLE_REPEATS
    if any(_engine(each) == "ode" and not _had_closed_forms(each) for each in variants):
        yield ODE_AVERAGES
    if (variants[0].network or {}).get("type") != "OverlapNet":
        for before, after in pairwise(variants):
            if _engine(before) != "full" and _data(before) != _data(after):
                yield RANDOM_REMAINDER


def _repeated_single_rows(variant: Phase) -> bool:
    keys = dict(leaves([variant.task, variant.train_on, variant.sources]))
    tables = [key.removesuffix("type") for key, value in keys.items() if value == "Repeated"]
    is_single = any(keys.get(f"{table}batch_size", 1) == 1 for table in tables)
    return is_single and variant.learner.get("batch_size", 1) != 1


def _engine(variant: Phase) -> Any:
    return variant.learner.get("engine", "full")


def _data(variant: Phase) -> tuple[Any, ...]:
    """Equal for two phases that see only the same directions of W."""
    return variant.task, variant.train_on, variant.test_tables, _engine(variant)


def _had_closed_forms(variant: Phase) -> bool:
    task = variant.task
    if task.get("type") == "Padded" and task.get("variance", 1) == 1:
        task = task.get("task", {})
    inputs = task.get("inputs", {})
    is_white = inputs.get("type") == "Gaussian" and inputs.keys() <= {"type", "dim"}
    is_plain = not (task.get("sign") or variant.train_on or variant.learner.get("schedule"))
    teacher = task.get("teacher", {})
    return (
        is_white
        and is_plain
        and variant.learner.get("loss", "squared") == "squared"
        and _is_odd_erf((variant.network or {}) | {"init": variant.init})
        and (teacher.get("link") in _ERFS or _is_odd_erf(teacher))
    )


def _is_odd_erf(network: dict[str, Any]) -> bool:
    sets_biases = network.get("init", {}).keys() & {"b", "c"}
    has_biases = sets_biases or network.get("parametrization") == "torch"
    return network.get("activation") in _ERFS and not has_biases and "learner" not in network
