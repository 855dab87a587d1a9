"""``after=``: where the next phase of a run starts, and one Result from both."""

from dataclasses import replace
from typing import Any

import numpy as np

from hermfast.learners.engines.clock import Clock
from hermfast.learners.loop.measuring import log_steps, measuring_steps
from hermfast.learners.loop.run import MID_STEP
from hermfast.models.base import Task
from hermfast.models.tasks.repeated import repeats_in
from hermfast.result import Result, training_tests
from hermfast_kernels.types import Array

_OF_THE_WHOLE_RUN = ("replicas", "phases", "on_training_rows")


def clock_after(earlier: Any, batch_size: int, replicas: int) -> Clock:
    if earlier is None:
        return Clock(batch_size)
    if not isinstance(earlier, Result) or earlier.settings.get("learner") != "train":
        raise TypeError(f"after must be the Result of an earlier call to train, got {earlier!r}")
    if len(earlier.replica) != replicas:
        raise ValueError(
            f"after has {len(earlier.replica)} replicas, and nets has {replicas}; "
            "pass the same networks, or select() their rows"
        )
    settings = earlier.settings
    if MID_STEP in settings:
        raise ValueError(
            "after was stopped in the middle of a step, so its networks are at no known one. "
            "Train new networks; next time press Ctrl-C only once, or give a checkpoint"
        )
    first_step, first_row = settings.get("first_step", 0), settings.get("first_row", 0)
    before = Clock(settings["batch_size"], first_step, first_row)
    return Clock(batch_size, settings["steps"], before.row(settings["steps"]))


def repeats_after(earlier: Result | None, r: int, task: Task, clock: Clock) -> dict[str, Any]:
    """Settings that say how replica r's task repeats its rows, if it does, and from which row.

    The same repeats as in the phase before continue. Others begin here, or they would show rows
    that have been trained on.
    """
    pattern = repeats_in(task)
    if not pattern:
        return {}
    before = {} if earlier is None else earlier.settings["replicas"][r]
    goes_on = before.get("repeats") == pattern
    return {
        "repeats": pattern,
        "repeats_from": before["repeats_from"] if goes_on else clock.first_row,
    }


def with_fitting_step(earlier: Result, rows: int) -> Result:
    """For ``after=``, once the networks were fitted to the next ``rows``, which count as a step."""
    clock = clock_after(earlier, rows, len(earlier.replica))
    step = clock._asdict() | {"steps": clock.first_step + 1, "phases": _each_phase(earlier)}
    return replace(earlier, settings=earlier.settings | step)


def times_after(earlier: Result | None, at: Any, first: int, last: int) -> Array:
    """The steps at which a phase from step ``first`` to ``last`` measures."""
    if earlier is None:
        return measuring_steps(at, last)
    if at is None:
        times = first + log_steps(last - first)
        return times[1:] if len(times) > 1 and first in earlier.steps else times
    times = measuring_steps(at, last)
    past = times[times < first]
    # Those that are measured already do no harm, unless they are all that is asked for.
    is_harmless = np.isin(past, earlier.steps).all() and (times > first).any()
    if len(past) and not is_harmless:
        raise ValueError(
            f"at counts from the start of the first phase, and this one runs from step {first} "
            f"to {last}; got step {past[-1]}"
        )
    return times[times >= first]


def joined_phases(earlier: Result, later: Result) -> Result:
    """Where both measured at the step between them, the earlier stands, unless that is all."""
    steps = np.union1d(earlier.steps, later.steps)
    only_measures = later.settings["steps"] == earlier.settings["steps"]
    order = (earlier, later) if only_measures else (later, earlier)  # the last to write stands
    places = {id(phase): np.searchsorted(steps, phase.steps) for phase in order}
    shape = len(later.replica), len(steps)
    number = len(earlier.settings.get("phases", [None])) + 1

    def curves(tables: list[dict[str, Array]], names: list[str]) -> dict[str, Array]:
        merged: dict[str, Array] = {}
        for phase, table in zip(order, tables, strict=True):
            for name, values in table.items():
                merged.setdefault(name, np.full(shape + values.shape[2:], np.nan))
                merged[name][:, places[id(phase)]] = values
        return {name: merged[name] for name in names}

    tests = list(earlier.loss | later.loss)
    directions = list(dict.fromkeys(earlier.directions + later.directions))
    samples = np.zeros(len(steps), np.int64)
    gap_se = np.full((*shape, len(tests), len(tests)), np.nan)
    overlap = np.full((*shape, len(directions)), np.nan)
    rows = np.arange(shape[0])
    for phase in order:
        times = places[id(phase)]
        of_tests = np.array([tests.index(name) for name in phase.loss], int)
        of_directions = np.array([directions.index(name) for name in phase.directions], int)
        samples[times] = phase.samples
        gap_se[np.ix_(rows, times, of_tests, of_tests)] = phase.gap_se
        overlap[np.ix_(rows, times, of_directions)] = phase.overlap
    measured = {
        id(earlier): earlier.measured,
        id(later): _set_apart(earlier.measured, later.measured, number, _same_shape),
    }
    measured_names = list(measured[id(earlier)] | measured[id(later)])
    return replace(
        later,
        steps=steps,
        samples=samples,
        loss=curves([phase.loss for phase in order], tests),
        loss_se=curves([phase.loss_se for phase in order], tests),
        error=curves([phase.error for phase in order], tests),
        gap_se=gap_se,
        overlap=overlap,
        directions=directions,
        measured=curves([measured[id(phase)] for phase in order], measured_names),
        labels=earlier.labels | _set_apart(earlier.labels, later.labels, number, np.array_equal),
        settings=_settings(earlier, later),
    )


def _same_shape(before: Array, now: Array) -> bool:
    return before.shape[2:] == now.shape[2:]


def _set_apart(
    earlier: dict[str, Array], later: dict[str, Array], number: int, agree: Any
) -> dict[str, Array]:
    """The later table, with the phase's number on each name whose two meanings would clash."""
    clashes = {name for name in later.keys() & earlier if not agree(earlier[name], later[name])}
    return {
        f"{name}.phase{number}" if name in clashes else name: values
        for name, values in later.items()
    }


def _settings(earlier: Result, later: Result) -> dict[str, Any]:
    """The last phase's. "phases" lists those of each, and a replica's "earlier" its own."""
    replicas = []
    for before, now in zip(earlier.settings["replicas"], later.settings["replicas"], strict=True):
        last = {name: value for name, value in before.items() if name != "earlier"}
        replicas.append(now | {"earlier": [*before.get("earlier", []), last]})
    phases = [*_each_phase(earlier), _shared(later.settings)]
    settings = _shared(later.settings) | {"replicas": replicas, "phases": phases}
    if seen := list(dict.fromkeys(training_tests(earlier) + training_tests(later))):
        settings["on_training_rows"] = seen
    return settings


def _each_phase(result: Result) -> list[dict[str, Any]]:
    return result.settings.get("phases", [_shared(result.settings)])


def _shared(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _OF_THE_WHOLE_RUN}
