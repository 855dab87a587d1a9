"""Training a network in a few coordinates: exact in law, at any dimension.

``scalar/bartlett.py`` explains the coordinates. A step adds some, and now and then a rotation
brings the weights and their velocities back into as few as they need.

Outside the live coordinates a batch's gradient is −Dᵀ Z, for white noise Z independent of D.
Its law depends only on DᵀD, so a long batch is first compressed to one row for each unit. Time and
memory therefore stay linear in the batch.

A frame of the start's rows can ride along. It is rotated with the weights and never stepped, so it
loses what leaves the kept coordinates, and the rest says how much of the start is still in W.

W is held transposed, so that no step needs a sum across lanes, which a few units would wait for.
"""

import math
from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.heads.protocol import HeadScratch, backpropagate_rows, into_sums
from hermfast_kernels.cpu.intrinsics.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import (
    at_least,
    copy,
    lanes,
    load,
    panel_width,
    splat,
    store,
)
from hermfast_kernels.cpu.intrinsics.vectors import multiply
from hermfast_kernels.cpu.matmul import aligned_copy, aligned_zeros, padded_stride, panel_product
from hermfast_kernels.cpu.overlap.householder import Vectors, compress
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rates import rates_at
from hermfast_kernels.cpu.rescaling import rescale_head, scale, squared_norm
from hermfast_kernels.cpu.rows import Rows, Samples
from hermfast_kernels.cpu.sampling.ranges import fill_normals, fill_words
from hermfast_kernels.cpu.state import State, VectorMoments, constants_of, step_head, step_vector
from hermfast_kernels.jit import borrowing_kernel, inline
from hermfast_kernels.scalar.bartlett import Layout, diagonal, live_coordinates
from hermfast_kernels.scalar.optimisers import Constants, StepRule
from hermfast_kernels.scalar.training import OF_W, Rescaling, Training
from hermfast_kernels.types import Array, Pointer, Stream

_DRAWN_ROWS = 128  # at a time, or one batch if that is longer
_TINY = float(np.finfo(float).tiny)


class FirstLayer(NamedTuple):
    """It stands in for a ``PackedNetwork``'s own W, and for that W's part of a ``State``."""

    columns: Array  # (layout.most, whole panels): the weights, any velocities, and any frame
    lengths: Array  # (units,): what spherical rows go back to
    pivots: Array  # the places of the weights and velocities in a column
    riders: int  # the vectors of the frame, which end a column
    layout: Layout

    def frame(self) -> Array:
        """A view, (layout.most, riders)."""
        return self.columns[:, self.columns.shape[1] - self.riders :]


class Workspace(NamedTuple):
    """Scratch, which holds no state between calls."""

    head: HeadScratch
    samples: Array  # (rows, layout.most)
    words: Array  # (rows,)
    hidden: Array  # (batch, at least units): W x, and then D
    factored: Array  # D for the fresh coordinates: the same array, unless the norm needs both
    panels: Array  # (panels, layout.most, panel width): the columns, cut so that a pass streams
    gradient_sums: Array  # (layout.most, panel width): those of one panel
    reflector: Array
    units: int  # with the padding


def first_layer(
    W: Array, frame: Array, net: PackedNetwork, training: Training, layout: Layout
) -> FirstLayer:
    """At rest, from W of shape (width, at most ``layout.kept``).

    ``frame`` has at most as many rows, in W's coordinates from ``layout.fixed`` on.
    """
    width, count = W.shape
    units = len(net.W)
    parts = 1 + training.rule.moment_count()
    columns = aligned_zeros((layout.most, (parts + bool(len(frame))) * units), W.dtype)
    columns[:count, :width] = W.T
    pivots = (units * np.arange(parts)[:, None] + np.arange(width)).reshape(-1)
    lengths = np.linalg.norm(columns[:, :units], axis=0)
    layer = FirstLayer(columns, lengths, pivots, len(frame), layout)
    layer.frame()[layout.fixed : count] = frame.T
    return layer


def workspace(net: PackedNetwork, training: Training, layer: FirstLayer) -> Workspace:
    layout = layer.layout
    batch_size = training.batch_size
    rows = batch_size * max(1, _DRAWN_ROWS // batch_size)
    units = len(net.W)
    dtype = net.W.dtype
    width = panel_width(dtype)
    hidden = aligned_zeros((batch_size, padded_stride(units, dtype)), dtype)
    return Workspace(
        HeadScratch.of(net),
        np.zeros((rows, layout.most)),
        np.zeros(rows),
        hidden,
        hidden if training.rescaling is None else aligned_copy(hidden),
        aligned_zeros((layer.columns.shape[1] // width, layout.most, width), dtype),
        aligned_zeros((layout.most, width), dtype),
        np.zeros(max(rows, layout.most)),
        units,
    )


@inline
def _panel(work: Workspace, j: int) -> Pointer:
    """The one that starts at place j of a column."""
    return shifted(address(work.panels), j * len(work.gradient_sums))


@inline
def _exchange(layer: FirstLayer, work: Workspace, to_panels: bool) -> None:
    """Copy the columns to the panels, or back."""
    count, most, width = work.panels.shape
    for c in range(most):
        for j in range(0, count * width, width):
            in_column = shifted(address(layer.columns), c * count * width + j)
            in_panel = shifted(_panel(work, j), c * width)
            if to_panels:
                store(in_panel, 0, load(in_column, 0))
            else:
                store(in_column, 0, load(in_panel, 0))


@inline
def _project(
    layout: Layout, work: Workspace, x: Pointer, live: int, given: Pointer, spreads: Pointer
) -> None:
    """Turn a batch's normals into samples, as far as the live coordinates go, and find W x."""
    rows, stride = work.hidden.shape
    for t in range(rows):
        sample = shifted(x, t * layout.most)
        for c in range(layout.given):
            sample[c] = given[t * layout.given + c]
        if spreads[t] != 1:
            for c in range(layout.given, live):
                sample[c] *= spreads[t]
    for j in range(0, work.units, lanes(x)):
        h = shifted(address(work.hidden), j)
        panel_product(rows, h, stride, x, layout.most, 1, _panel(work, j), lanes(x), live, False)


@inline
def _backpropagate(net: PackedNetwork, training: Training, work: Workspace, batch: Samples) -> bool:
    """Turn W x into D, and sum the head's gradients. False if training has diverged."""
    rows, stride = work.hidden.shape
    update = into_sums(work.head, training, 1 / rows, address(work.gradient_sums))
    H = Rows(address(work.hidden), stride, work.units)
    return backpropagate_rows(net.head, net, H, batch, update) == rows


@inline
def _step_panel(
    work: Workspace, j: int, first: int, last: int, rule: StepRule, constants: Constants
) -> None:
    """Step columns ``first`` to ``last`` of the units from j on, along ``work.gradient_sums``."""
    W = _panel(work, j)
    velocities = VectorMoments(_panel(work, work.units + j), 0)
    end = last * lanes(W)
    for place in range(first * lanes(W), end, lanes(W)):
        negative_gradient = load(address(work.gradient_sums), place)
        step_vector(rule, constants, W, velocities, place, end, negative_gradient)


@inline
def _step_live(
    work: Workspace, x: Pointer, live: int, rule: StepRule, constants: Constants
) -> None:
    """Along Xᵀ D."""
    rows, stride = work.hidden.shape
    most = len(work.gradient_sums)
    for j in range(0, work.units, lanes(x)):
        D = shifted(address(work.hidden), j)
        panel_product(
            live, address(work.gradient_sums), lanes(x), x, 1, most, D, stride, rows, False
        )
        _step_panel(work, j, 0, live, rule, constants)


@inline
def _factor_batch(layer: FirstLayer, work: Workspace, spreads: Pointer) -> None:
    """Scale each row of D by its spread, and bring DᵀD into the first ``layout.growth`` rows."""
    rows, stride = work.hidden.shape
    growth = layer.layout.growth
    D = address(work.factored)
    for t in range(rows):
        if spreads[t] != 1:
            multiply(shifted(D, t * stride), spreads[t], work.units)
    if rows > growth:
        vectors = Vectors(D, stride, lanes(D), work.units)
        compress(vectors, rows, address(layer.pivots), growth, address(work.reflector))


@inline
def _step_fresh(
    layout: Layout, work: Workspace, T: Pointer, live: int, grown: int, rule: StepRule,
    constants: Constants,
) -> None:  # fmt: skip
    """Along Tᵀ D, for the lower triangle of T."""
    D = address(work.factored)
    stride = work.hidden.shape[1]
    for j in range(0, work.units, lanes(D)):
        for c in range(grown - live):
            total = splat(0.0)
            for i in range(c, layout.growth):
                total = total + T[i * layout.most + c] * load(D, i * stride + j)
            store(address(work.gradient_sums), (live + c) * lanes(D), total)
        _step_panel(work, j, live, grown, rule, constants)


@inline
def _rescale(
    rescaling: Rescaling | None, net: PackedNetwork, state: State, layer: FirstLayer,
    training: Training, work: Workspace, x: Pointer, spreads: Pointer, live: int, grown: int,
) -> bool:  # fmt: skip
    """As ``rescale_batch``. Xᵀ D and Tᵀ D are the whole gradient, so its norm is theirs."""
    if rescaling is None:
        return True
    rows, stride = work.hidden.shape
    layout = layer.layout
    D = Rows(address(work.hidden), stride, work.units)
    factored = Rows(address(work.factored), stride, work.units)
    square = 0.0
    if training.rates[OF_W] != 0:
        square = squared_norm(D, Rows(x, layout.most, live), rows)
        if grown > live:
            copy(factored.start, D.start, rows * stride)
            _factor_batch(layer, work, spreads)
            T = Rows(shifted(x, live), layout.most, grown - live)
            for i in range(T.columns):
                for c in range(i + 1, T.columns):  # these normals are not part of T
                    T.start[i * T.stride + c] = 0.0
            square += squared_norm(factored, T, layout.growth)
    by = rescale_head(net, state, training, address(work.head.sums), square)
    scale(D, rows, by)
    scale(factored, layout.growth, by)
    return math.isfinite(by)


@inline
def _restore_lengths(layer: FirstLayer, work: Workspace, live: int) -> None:
    width = lanes(address(work.panels))
    for j in range(0, work.units, width):
        W = _panel(work, j)
        square = splat(0.0)
        for place in range(0, live * width, width):
            square = square + load(W, place) * load(W, place)
        length = math.sqrt(at_least(square, splat(_TINY)))
        factor = load(address(layer.lengths), j) / length + 0.0 * square  # NaN after an overflow
        for place in range(0, live * width, width):
            store(W, place, factor * load(W, place))


@inline
def _compress_layer(layer: FirstLayer, work: Workspace, live: int) -> None:
    fixed = layer.layout.fixed
    count, most, width = work.panels.shape
    outside = Vectors(
        shifted(address(work.panels), fixed * width), width, most * width, count * width
    )
    compress(
        outside, live - fixed, address(layer.pivots), len(layer.pivots), address(work.reflector)
    )


@borrowing_kernel
def sgd(
    net: PackedNetwork, state: State, layer: FirstLayer, given: Array, spreads: Array, y: Array,
    first_row: int, normals: Stream, words: Stream, training: Training, factors: Array,
    work: Workspace,
) -> int:  # fmt: skip
    """As the ordinary ``sgd``, on whole batches from row ``first_row`` of the two streams.

    ``given``, (rows, layout.given), holds the samples' own coordinates, and ``spreads``, (rows,),
    the standard deviation of all their others. No bit depends on how rows are split between calls.
    """
    mode = flush_denormals()
    layout = layer.layout
    batch_size = training.batch_size
    rescaling = training.rescaling
    samples = address(work.samples)
    age = state.step[0] % layout.period  # steps since the last compression
    place = len(work.samples)  # of the batch among the drawn rows
    done = 0
    _exchange(layer, work, True)
    for index in range(len(y) // batch_size):
        row = first_row + done
        if place == len(work.samples):
            count = min(place, len(y) - done)
            fill_normals(samples, row * layout.most, count * layout.most, normals)
            fill_words(address(work.words), row, count, words)
            place = 0
        x = shifted(samples, place * layout.most)
        spread = shifted(address(spreads), done)
        live = live_coordinates(layout, age)
        grown = live_coordinates(layout, age + 1)
        T = shifted(x, live)
        for i in range(grown - live):
            entry = i * layout.most + i
            freedom = layout.dim - live - i
            T[entry] = diagonal(freedom, T[entry], work.words[place + i], words, row + i)
        _project(layout, work, x, live, shifted(address(given), done * layout.given), spread)
        if not _backpropagate(net, training, work, Samples(given, y, done, batch_size)):
            break
        if not _rescale(rescaling, net, state, layer, training, work, x, spread, live, grown):
            break
        rates = rates_at(training.rates, factors, index)
        step_head(net, state, training, rates, address(work.head.sums))
        age += 1
        if training.rates[OF_W] != 0:
            constants = constants_of(training, OF_W, rates, state.step[0], 0.0)
            _step_live(work, x, live, training.rule, constants)
            if grown > live:
                if rescaling is None:  # or else the norm has needed it already
                    _factor_batch(layer, work, spread)
                _step_fresh(layout, work, T, live, grown, training.rule, constants)
            if training.spherical:
                _restore_lengths(layer, work, grown)
            if age == layout.period and grown > layout.kept:
                _compress_layer(layer, work, grown)
        if age == layout.period:
            age = 0
        state.step[0] += 1
        place += batch_size
        done += batch_size
    _exchange(layer, work, False)
    restore_denormals(mode)
    return done
