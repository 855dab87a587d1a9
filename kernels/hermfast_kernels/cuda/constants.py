"""A table of each step's constants, so that training kernels need no float64 and no schedule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hermfast_kernels.cuda.intrinsics import shifted, zero_of
from hermfast_kernels.cuda.runtime import (
    Doubles,
    Int,
    Ints,
    Kernel,
    Kind,
    Reals,
    cuda,
    device,
    upload,
    xp,
)
from hermfast_kernels.cuda.state import Strategy
from hermfast_kernels.scalar.optimisers import step_constants
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array, Pointer

PARAMETERS = 4


@device
def step_of(table: Pointer, steps: int, r: int, step: int, count: int) -> Pointer:
    """A step's constants in a table (replicas, steps, 4, count)."""
    return shifted(table, (r * steps + step) * PARAMETERS * count)


@Kernel
def fill_constants(
    table: Reals, steps: Int, members: Ints, count: Int, rule: Kind, rates: Doubles,
    decays: Doubles, steps_before: Ints, schedule_of: Ints, factors: Doubles, scheduled_steps: Int,
    first_step: Int, looks_ahead: Int,
) -> None:  # fmt: skip
    like = zero_of(table)
    item = cuda.grid(1)
    while item < count * steps * PARAMETERS:
        member, step = divmod(item // PARAMETERS, steps)
        parameter = item % PARAMETERS
        r = members[member]
        row = schedule_of[r] * scheduled_steps + min(step, scheduled_steps - 1)
        own = r * PARAMETERS + parameter
        rate = rates[own] * factors[row * PARAMETERS + parameter]
        constants = step_constants(
            rule, like, rate, decays[own], first_step + step, steps_before[r]
        )
        target = shifted(step_of(table, steps, r, step, len(constants)), parameter * len(constants))
        for k in range(len(constants)):
            target[k] = constants[k]
        if looks_ahead and parameter == OF_W:  # whose steps are then plain
            target[0] = rate
        item += cuda.gridsize(1)


class Settings(NamedTuple):
    """Each replica's optimiser, on the device."""

    rules: list[tuple[Any, Array]]  # each with the replicas that follow it
    rates: Array  # (replicas, 4)
    decays: Array  # (replicas, 4)
    steps_before: Array  # (replicas,)
    schedule_of: Array  # (replicas,)
    ones: Array  # the factors of no schedule
    looks_ahead: bool

    @classmethod
    def of(cls, trainings: Sequence[Training], schedule_of: Sequence[int]) -> Self:
        """The trainings have one ``Strategy``."""
        followers = defaultdict(list)
        for r, training in enumerate(trainings):
            followers[training.rule].append(r)
        return cls(
            [(rule, upload(np.array(members), np.int64)) for rule, members in followers.items()],
            upload(np.array([training.rates for training in trainings]), np.float64),
            upload(np.array([training.decays for training in trainings]), np.float64),
            upload(np.array([training.steps_before for training in trainings]), np.int64),
            upload(np.array(schedule_of), np.int64),
            xp.ones((len(trainings), PARAMETERS)),
            Strategy.of(trainings[0]).looks_ahead,
        )

    def table(self, factors: Array, first_step: int, steps: int, like: tuple[Any, ...]) -> Array:
        """(replicas, steps, 4, constants), from host factors (schedules, steps or 1, 4)."""
        scheduled_steps = factors.shape[1]
        table = xp.empty((len(self.rates), steps, PARAMETERS, len(like)), like[0].dtype)
        is_steady = scheduled_steps == 1 and (factors == 1).all()
        on_device = self.ones if is_steady else xp.asarray(factors, np.float64)  # with no wait
        schedules = self.schedule_of, on_device, scheduled_steps
        for rule, members in self.rules:
            fill_constants.over(
                len(members) * steps * PARAMETERS, table, steps, members, len(members), rule,
                self.rates, self.decays, self.steps_before, *schedules, first_step,
                self.looks_ahead,
            )  # fmt: skip
        return table
