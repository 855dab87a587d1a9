"""Finding the parameters of a float32 network whose steps rounding loses.

After training, a few of the run's own rows give the exact steps of some of the weights. NumPy
works them out, so no float64 network is compiled, and the training itself is never touched.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hermfast._core.activations import values_and_slopes
from hermfast._core.backends import Backend, backend_of
from hermfast._core.gpu import to_host
from hermfast._core.losses import NamedLoss
from hermfast._core.tiles import spans, tile_rows
from hermfast.key import Key, Role, with_role
from hermfast.learners.network.optimisers import Adam, Optimizer
from hermfast.learners.network.weights import Network
from hermfast.learners.rounding import MIN_STEPS, Tally, warn_of_rounding
from hermfast.models.base import Task, fill_in_place
from hermfast_kernels.scalar.blocks import block_rows
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array, Rates

_UNITS = 64  # about how many are looked at
_COLUMNS = 16
_FIRST_ROWS = 64  # settle most runs
_MIN_ROWS = 1000  # of a run that is looked at
_CONVERGED = 1e-6  # the loss, next to the labels' variance; float64's steps vanish there too
_OUTPUT_ROUNDING = 1e-10  # the same next to their mean square, for labels that hardly vary
_LONGEST_PAUSE = 1 << 18  # rows of ``partial_fit`` between two looks


class StepSizes(NamedTuple):
    """What decides how large a run's steps are."""

    loss: NamedLoss
    optimizer: Optimizer
    rates: Rates  # under a schedule, their means
    training: Training

    def of(self, descents: Array, rate: float) -> Array:
        """Typical steps from a parameter's descents, (steps, ...), once moments have settled."""
        if isinstance(self.optimizer, Adam):
            return rate * descents / (np.sqrt(np.mean(descents**2, axis=0)) + self.optimizer.eps)
        return rate * descents / (1 - self.optimizer.momentum)


def _spread_out(size: int, count: int) -> slice:
    return slice(None, None, -(-size // count))


def _sampled_weights(net: Network) -> dict[str, Array]:
    units = _spread_out(net.width, _UNITS)
    W, b, a, c = net._weights.values()
    weights = {"W": W[units], "b": b[units], "a": a.reshape(-1, net.width)[:, units], "c": c}
    return {name: to_host(values).astype(float) for name, values in weights.items()}


def _is_long(rows: int, steps: int) -> bool:
    return rows >= _MIN_ROWS and steps >= MIN_STEPS


def _probed_rows(rows: int, batch_size: int) -> int:
    """Whole blocks: enough for a steady answer, and few next to a run of ``rows``."""
    block = block_rows(batch_size)
    wanted = np.clip(rows // 64, max(256, 4 * batch_size), max(1024, 8 * batch_size))
    return int(wanted) // block * block


class _Probe:
    """Tallies the steps that a network would take next, from weights that were once ``start``."""

    def __init__(self, start: Network) -> None:
        self._start = _sampled_weights(start)
        self._tallies = {name: Tally() for name in self._start}
        self._labels: list[Array] = []
        self._squared_error = 0.0  # under any loss, a quarter of the squared descents
        self.rows = 0
        self.steps = 0

    def add(self, net: Network, x: Array, y: Array, sizes: StepSizes) -> None:
        """Consecutive rows, on the device that trains on them."""
        batch_size = sizes.training.batch_size
        sgd = backend_of(net._weights["W"], x).sgd
        shape = net.dim, net.width, net.outputs or 1
        rows_per_addition = sgd.rows_per_addition(*shape, sizes.training)
        inputs = to_host(x).astype(net.dtype, copy=False)
        labels = to_host(y).astype(float)
        forces = sizes.loss.descents(to_host(net.predict(x, threads=1)), labels)
        weights = _sampled_weights(net)
        with np.errstate(all="ignore"):  # a run that is about to diverge loses nothing to rounding
            steps = _steps(net, weights, inputs, forces, batch_size, rows_per_addition)
            weights["W"] = weights["W"][:, _spread_out(net.dim, _COLUMNS)]
            for (name, tally), rate in zip(self._tallies.items(), sizes.rates, strict=True):
                tally.add(weights[name], sizes.of(steps[name], rate))
            self._squared_error += float(np.sum(forces**2)) / 4
        self._labels.append(labels)
        self.rows += len(labels)
        self.steps += len(steps["c"])

    def is_settled(self) -> bool:
        """Whether the rows so far show that rounding is harmless."""
        return self.rows >= _FIRST_ROWS and all(map(Tally.is_harmless, self._tallies.values()))

    def losing(self, net: Network, rows: int) -> list[str]:
        """The parameters that lose a material part of a run of this many rows."""
        labels = np.concatenate(self._labels)
        floor = _CONVERGED * labels.var() + _OUTPUT_ROUNDING * np.mean(labels**2)
        if self._squared_error / self.rows <= floor:
            return []
        moved = {name: now - self._start[name] for name, now in _sampled_weights(net).items()}
        moved["W"] = moved["W"][:, _spread_out(net.dim, _COLUMNS)]
        return [
            name
            for name, tally in self._tallies.items()
            if tally.is_material(moved[name], rows / self.rows)
        ]


def _steps(
    net: Network,
    weights: dict[str, Array],
    x: Array,
    forces: Array,
    batch_size: int,
    rows_per_addition: int,
) -> dict[str, Array]:
    """At rate 1, a row for each addition to a weight; W takes ``rows_per_addition`` at a time."""
    field = np.einsum("ij,kj->ik", x, weights["W"].astype(x.dtype)) + weights["b"]
    value, slope = values_and_slopes(net.activation, field)
    descent = forces.reshape(len(x), -1) / batch_size
    backward = net.scale * (descent @ weights["a"]) * slope
    columns = x[:, _spread_out(net.dim, _COLUMNS)].astype(float)
    return {
        "W": _grouped(backward, rows_per_addition).mT @ _grouped(columns, rows_per_addition),
        "b": _grouped(backward, batch_size).sum(axis=1),
        "a": net.scale * _grouped(descent, batch_size).mT @ _grouped(value, batch_size),
        "c": _grouped(descent, batch_size).sum(axis=1),
    }


def _grouped(rows: Array, size: int) -> Array:
    """(rows, columns) → (groups, size, columns), with zeros to fill the last group."""
    if spare := -len(rows) % size:
        rows = np.concatenate([rows, np.zeros((spare, rows.shape[1]))])
    return rows.reshape(-1, size, rows.shape[1])


def _last_spans(count: int, rows: int, dim: int, batch_size: int) -> Iterator[slice]:
    """The last ``count`` of ``rows``, or all if they are fewer: a short span, and then tiles."""
    block = block_rows(batch_size)
    first = max(0, rows - count)
    short = -(-_FIRST_ROWS // block) * block
    second = min(first + short, rows)
    yield from spans(first, second, short)
    yield from spans(second, rows, tile_rows(max(dim, _UNITS), multiple=block))


def losing_in_run(
    start: Network,
    net: Network,
    task: Task,
    sizes: StepSizes,
    key: Key,
    first_row: int,
    steps: int,
    backend: Backend,
) -> list[str]:
    """The parameters that rounding held back while ``train`` took ``start`` to a finite ``net``."""
    batch_size = sizes.training.batch_size
    rows = steps * batch_size
    if net.dtype != np.float32 or not _is_long(rows, steps):
        return []
    probe = _Probe(start)
    for span in _last_spans(_probed_rows(rows, batch_size), rows, net.dim, batch_size):
        x = backend.empty((span.stop - span.start, net.dim), net.dtype)
        y = backend.empty((len(x),), net.dtype)
        fill_in_place(task, x, y, with_role(key, Role.DATA), first_row + span.start)
        probe.add(net, x, y, sizes)
        if probe.is_settled():
            return []
    return probe.losing(net, rows)


class Watch:
    """Follows one network through calls of ``partial_fit``, which may bring a single row each.

    It looks whenever the number of rows has doubled, so that short calls stay cheap.
    """

    def __init__(self, net: Network) -> None:
        self._judged_rows = 0
        self._begin(net)

    def _begin(self, net: Network) -> None:
        self._probe = _Probe(net)
        self._rows = 0
        self._steps = 0

    def losing(self, net: Network, x: Array, y: Array, sizes: StepSizes) -> list[str]:
        """The parameters that rounding has held back, after a pass that left ``net`` finite."""
        batch_size = sizes.training.batch_size
        self._rows += len(x)
        self._steps += -(-len(x) // batch_size)
        is_due = self._rows >= min(self._judged_rows, _LONGEST_PAUSE)
        if net.dtype != np.float32 or not is_due or not _is_long(self._rows, self._steps):
            return []
        wanted = _probed_rows(self._rows, batch_size)
        for span in _last_spans(wanted, len(x), net.dim, batch_size):
            self._probe.add(net, x[span], y[span], sizes)
            if self._probe.is_settled():
                break
        if self._probe.is_settled():
            losing = []
        elif self._probe.rows >= wanted or self._probe.steps >= MIN_STEPS:
            losing = self._probe.losing(net, self._rows)
        else:
            return []  # the next call brings more rows
        self._judged_rows += self._rows
        self._begin(net)
        return losing


# Kept apart from the networks, so that copies and saved files hold none of it.
_watches: WeakKeyDictionary[Network, Watch] = WeakKeyDictionary()


def watch_of(net: Network) -> Watch:
    """Call it before the weights change."""
    if net not in _watches:
        _watches[net] = Watch(net)
    return _watches[net]


def warn_of_losing(parameters: Collection[str]) -> None:
    """From a public function, about its caller."""
    warn_of_rounding(parameters, 'give the network dtype="float64"', stacklevel=3)
