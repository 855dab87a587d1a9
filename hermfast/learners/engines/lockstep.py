"""Choosing the tiny networks that train in lockstep on the CPU, and feeding them.

The choice changes no bit of any replica, so it is free to follow their number and the threads.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hermfast._core.backends import CPU
from hermfast._core.threads import Job
from hermfast._core.tiles import spans
from hermfast.key import Role, checked_start, stream, with_role
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.request import Replica
from hermfast.learners.engines.trainer import Trainer
from hermfast.learners.loop.cpu_feed import checked_tile
from hermfast.models.inputs.pipeline import fused_table
from hermfast.models.tasks.classification import is_two_classes
from hermfast_kernels.cpu.first_layer import lockstep
from hermfast_kernels.cpu.first_layer.lane_feeds import Feed, Tiles, TwoCubics, two_cubics
from hermfast_kernels.cpu.intrinsics.simd import panel_width
from hermfast_kernels.types import Array

_FEWEST_ROWS = 4096  # a shorter stretch hardly repays stacking, let alone compiling
_TILE_VALUES = 1 << 17  # in each lane: enough that filling it outweighs the calls in Python
_TILE_ROWS = 1 << 14  # at most


class Lockstep(NamedTuple):
    """The parts of a CPU engine that training reads and writes."""

    trainers: list[Trainer]
    clock: Clock
    diverged_at: Array

    def jobs(self, running: list[int], rows: range, threads: int) -> tuple[list[Job], list[int]]:
        """A job for each group of replicas that are quicker together, and the other replicas."""
        groups = self._groups(running, threads) if len(rows) >= _FEWEST_ROWS else []
        grouped = {r for group in groups for r in group}
        alone = [r for r in running if r not in grouped]
        return [self._train(group, rows) for group in groups], alone

    def _groups(self, running: list[int], threads: int) -> list[list[int]]:
        """Groups are kept small enough that every thread has work."""
        alike = defaultdict(list)
        for r in running:
            trainer = self.trainers[r]
            replica = trainer.replica
            net = replica.net
            if trainer.fits_lockstep() and _fewest_lanes(replica) <= panel_width(net.dtype):
                form = net.dim, net.width, net.dtype, net.activation, replica.schedule.identity()
                alike[form, replica.training.steps_before].append(r)
        groups = []
        for members in alike.values():
            first = self.trainers[members[0]].replica
            most = min(panel_width(first.net.dtype), math.ceil(len(running) / threads))
            for group in np.array_split(members, math.ceil(len(members) / most)):
                if len(group) >= _fewest_lanes(first):
                    groups.append(group.tolist())
        return groups

    def _train(self, group: list[int], rows: range) -> Job:
        clock = self.clock
        members = [self.trainers[r].replica for r in group]
        first = members[0]
        nets = [self.trainers[r].packed for r in group]
        stack = lockstep.stacked(nets, [member.training.rates for member in members])
        running = dict(enumerate(members))
        done = np.empty(len(stack.c), np.int64)
        for span, feed in _feeds(running, rows):
            count = span.stop - span.start
            factors = first.schedule.between(clock.step(span.start), clock.step(span.stop))
            taken = first.training.steps_before + clock.step(span.start) - clock.first_step
            lockstep.sgd(stack, feed, count, first.training.loss, factors, taken, done)
            for lane in list(running):
                if done[lane] < count:
                    self.diverged_at[group[lane]] = clock.step(span.start + done[lane])
                    del running[lane]
            if not running:
                return
            yield count * len(running)
        for lane in running:
            trainer = self.trainers[group[lane]]
            lockstep.unstack(stack, lane, trainer.packed)
            trainer.state.step[0] += len(rows)


def _fewest_lanes(replica: Replica) -> int:
    """A vector costs the same however many lanes are in use: about as much as so many alone."""
    net = replica.net
    inputs = lockstep.padded_dim(net.dim, net.dtype)
    return 4 + inputs // 3 + inputs * net.width // 64


def _feeds(running: dict[int, Replica], rows: range) -> Iterator[tuple[slice, Feed]]:
    """Tile by tile, for the lanes that are still in ``running`` by then."""
    net = running[0].net
    tile = min(len(rows), _TILE_ROWS, _TILE_VALUES // net.dim)
    if cubics := _cubics(list(running.values())):
        for span in spans(rows.start, rows.stop, tile):
            start = checked_start(span.start, span.stop - span.start, net.dim)
            yield span, cubics._replace(start=start)
        return
    tiles = Tiles.empty(tile, net.dim, net.dtype)
    keys = {lane: with_role(replica.key, Role.DATA) for lane, replica in running.items()}
    for span in spans(rows.start, rows.stop, tile):
        for lane, replica in running.items():
            x, y = tiles.of_lane(lane, span.stop - span.start)
            checked_tile("task", replica.task, keys[lane], x, y, span.start)
            replica.tests.loss.check_labels("task", y)
        yield span, tiles


def _cubics(members: list[Replica]) -> TwoCubics | None:
    """None unless the kernel can draw all their rows itself. It draws for idle lanes too."""
    net = members[0].net
    if 3 * len(members) < panel_width(net.dtype):
        return None
    tables = []
    for member in members:
        task = member.task
        if not is_two_classes(task):
            return None
        negative = fused_table(task.negative, CPU, net.dtype)
        positive = fused_table(task.positive, CPU, net.dtype)
        if negative is None or positive is None:
            return None
        tables.append((negative, positive))
    key = with_role(members[0].key, Role.DATA)
    return two_cubics(net.dim, stream(key), [member.key.replica for member in members], tables)
