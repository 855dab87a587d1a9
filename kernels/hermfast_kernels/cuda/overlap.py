"""The networks' overlap engine of ``cpu/overlap/network.py``, with a thread block per replica.

It draws the same samples, and takes the same steps and rotations. A stack's W holds the
coordinates, as (replicas, layout.most, width). A thread owns units, with their velocities.
The frames that ride along are laid out as W is.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hermfast_kernels.cuda.constants import Settings, step_of
from hermfast_kernels.cuda.heads import (
    Form,
    HeadWeights,
    SampleUnits,
    Weights,
    backpropagate,
    constants_for,
    end_batch,
    restore_length,
    step_weight,
)
from hermfast_kernels.cuda.intrinsics import address, shifted
from hermfast_kernels.cuda.matmul import threads_for
from hermfast_kernels.cuda.network import NetworkStack
from hermfast_kernels.cuda.runtime import (
    THREADS,
    Doubles,
    Fixed,
    Int,
    Ints,
    Kernel,
    Kind,
    Words,
    cuda,
    device,
    usable_threads,
    xp,
)
from hermfast_kernels.cuda.sampling import normals_replicas, words_replicas
from hermfast_kernels.cuda.state import State, Strategy, form_of
from hermfast_kernels.scalar.bartlett import LEAST_SQUARE, Layout, diagonal, live_coordinates
from hermfast_kernels.scalar.optimisers import Constants, moment_count
from hermfast_kernels.scalar.streams import for_replica
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array, Pointer, Stream


@Kernel
def place_samples(
    x: Doubles, given: Doubles, spreads: Doubles, words: Words, stream: Stream, ids: Ints,
    layout: Kind, replicas: Int, rows: Int, batch_size: Int, first_row: Int, first_step: Int,
) -> None:  # fmt: skip
    """Turn rows of normals into samples: the task's coordinates, the live ones, and Bartlett's."""
    item = cuda.grid(1)
    while item < replicas * rows:
        r, row = divmod(item, rows)
        step, i = divmod(row, batch_size)
        age = (first_step + step) % layout.period
        live = live_coordinates(layout, age)
        sample = shifted(x, item * layout.most)
        for c in range(layout.given):
            sample[c] = given[item * layout.given + c]
        for c in range(layout.given, live):
            sample[c] *= spreads[item]
        if live + i < live_coordinates(layout, age + 1):
            freedom = layout.dim - live - i
            word = np.float64(words[item])
            own = for_replica(stream, ids[r])
            sample[live + i] = diagonal(freedom, sample[live + i], word, own, first_row + row)
        item += cuda.gridsize(1)


class _Vectors(NamedTuple):
    """``total`` vectors side by side, from matrices of shape (rows, width).

    The ``pivots`` are those of ``first`` and then of ``second``. The others, of ``riders``, only
    follow the rotation.
    """

    first: Pointer
    second: Pointer
    riders: Pointer
    width: int
    pivots: int
    total: int


@device
def _vector(vectors: _Vectors, number: int, row: int) -> Pointer:
    """Its entry in this row. The next ones are ``width`` apart."""
    if number < vectors.width:
        return shifted(vectors.first, row * vectors.width + number)
    if number < vectors.pivots:
        return shifted(vectors.second, (row - 1) * vectors.width + number)
    return shifted(vectors.riders, row * vectors.width + number - vectors.pivots)


@device
def _reflect(vectors: _Vectors, pivot: int, rows: int, normal: Pointer) -> None:
    """Reflect ``rows`` rows from row ``pivot`` on, so that this vector lies along the first."""
    width = vectors.width
    cuda.syncthreads()
    c = cuda.threadIdx.x
    while c < rows:
        normal[c] = _vector(vectors, pivot, pivot)[c * width]
        c += cuda.blockDim.x
    cuda.syncthreads()
    square = 0.0
    for c in range(rows):
        square += normal[c] * normal[c]
    if square < LEAST_SQUARE:
        return
    length = math.copysign(math.sqrt(square), normal[0])
    leading = normal[0] + length
    gain = 1 / (length * leading)
    number = cuda.threadIdx.x
    while number < vectors.total:
        vector = _vector(vectors, number, pivot)
        along = leading * vector[0]
        for c in range(1, rows):
            along += normal[c] * vector[c * width]
        along *= gain
        vector[0] -= leading * along
        for c in range(1, rows):
            vector[c * width] -= normal[c] * along
        number += cuda.blockDim.x


@device
def _compress(vectors: _Vectors, rows: int, normal: Pointer) -> None:
    """Rotate the pivots into as many rows, and clear the others. Any thread may then use them."""
    for pivot in range(min(vectors.pivots, rows)):
        _reflect(vectors, pivot, rows - pivot, normal)
    number = cuda.threadIdx.x
    while number < vectors.total:
        for c in range(vectors.pivots, rows):
            _vector(vectors, number, c)[0] = 0.0
        number += cuda.blockDim.x
    cuda.syncthreads()


class _Batch(NamedTuple):
    x: Pointer  # (rows, layout.most)
    spreads: Pointer
    hidden: Pointer  # (rows, width): W x, and then D
    normal: Pointer  # scratch for a reflection
    rows: int
    live: int  # coordinates before the step
    grown: int  # and after it


@device
def _project(W: Weights, width: int, layout: Layout, batch: _Batch) -> None:
    j = cuda.threadIdx.x
    while j < width:
        for t in range(batch.rows):
            field = 0.0
            for c in range(batch.live):
                field += batch.x[t * layout.most + c] * W.values[c * width + j]
            batch.hidden[t * width + j] = field
        j += cuda.blockDim.x


@device
def _step_coordinates(
    form: Form, constants: Constants, W: Weights, width: int, layout: Layout, batch: _Batch,
    first: int, last: int, rows: int,
) -> None:  # fmt: skip
    """Step coordinates ``first`` to ``last`` along XᵀD, over the first ``rows`` samples.

    Beyond the live coordinates X is a lower triangle.
    """
    j = cuda.threadIdx.x
    while j < width:
        for c in range(first, last):
            negative_gradient = 0.0
            for t in range(max(0, c - batch.live), rows):
                negative_gradient += batch.x[t * layout.most + c] * batch.hidden[t * width + j]
            step_weight(form, constants, W, c * width + j, negative_gradient)
        j += cuda.blockDim.x


@device
def _step_layer(
    form: Form, constants: Constants, W: Weights, width: int, layout: Layout, batch: _Batch
) -> None:
    _step_coordinates(form, constants, W, width, layout, batch, 0, batch.live, batch.rows)
    if batch.grown == batch.live:
        return
    j = cuda.threadIdx.x
    while j < width:
        for t in range(batch.rows):
            batch.hidden[t * width + j] *= batch.spreads[t]
        j += cuda.blockDim.x
    if batch.rows > layout.growth:
        D = batch.hidden
        _compress(_Vectors(D, D, D, width, width, width), batch.rows, batch.normal)
    _step_coordinates(
        form, constants, W, width, layout, batch, batch.live, batch.grown, layout.growth
    )


@device
def _compress_layer(
    form: Form, W: Weights, frame: Pointer, riders: int, width: int, layout: Layout, batch: _Batch
) -> None:
    weights = shifted(W.values, layout.fixed * width)
    velocities = shifted(W.moments, layout.fixed * width)
    riding = shifted(frame, layout.fixed * width)
    pivots = (1 + moment_count(form.rule)) * width
    vectors = _Vectors(weights, velocities, riding, width, pivots, pivots + riders)
    _compress(vectors, batch.grown - layout.fixed, batch.normal)


@device
def _restore_lengths(W: Weights, width: int, live: int, lengths: Pointer) -> None:
    j = cuda.threadIdx.x
    while j < width:
        restore_length(shifted(W.values, j), live, width, lengths[j], 0.0)
        j += cuda.blockDim.x


@device
def _backpropagate(
    form: Form,
    head: HeadWeights,
    sample: SampleUnits,
    batch: _Batch,
    y: Pointer,
    constants: Pointer,
    turn: int,
) -> bool:
    """Turn W x into D, and step b, a and c. False if training has diverged."""
    t = 0
    while t < batch.rows:
        fields = shifted(sample.fields, t * head.width)
        row = SampleUnits(fields, sample.values, sample.stride, sample.units, sample.threads)
        if not backpropagate(form, head, row, y[t], 1 / batch.rows, constants, 1.0, turn + t):
            return False
        t += 1
    end_batch(form, head, constants)
    return True


@Kernel.tuned(alone=THREADS)
def descend_overlaps(
    W: Doubles, W_moments: Doubles, frames: Doubles, heads: Doubles, head_moments: Doubles,
    scale: Doubles, lengths: Doubles, scratch: Doubles, x: Doubles, spreads: Doubles, y: Doubles,
    table: Doubles, failed: Ints, replicas: Int, rows: Int, share: Int, steps: Int, first_row: Int,
    first_step: Int, riders: Int, trains_layer: Int, spherical: Int, layout: Kind, form: Kind,
    width: Fixed, threads: Fixed, outputs: Fixed, batch_size: Fixed,
) -> None:  # fmt: skip
    """``scratch`` is (replicas, share), as ``workspace`` lays it out. It starts as zeros."""
    own_force = address(cuda.local.array(1, np.float64))
    moments = moment_count(form.rule)
    size = width + outputs * (width + 1)
    area = layout.most * width
    r = cuda.blockIdx.x
    while r < replicas:
        sums = shifted(scratch, r * share)
        forces = shifted(sums, size)
        values = shifted(forces, outputs)
        hidden = shifted(values, width)
        normal = shifted(hidden, batch_size * width)
        layer = Weights(shifted(W, r * area), shifted(W_moments, r * moments * area), sums, area)
        own_head = Weights(
            shifted(heads, r * size), shifted(head_moments, r * moments * size), sums, size
        )
        head = HeadWeights(
            own_head, int(width), int(outputs), scale[r], outputs == 1, batch_size == 1,
            own_force if outputs == 1 else forces,
        )  # fmt: skip
        sample = SampleUnits(
            shifted(hidden, cuda.threadIdx.x), shifted(values, cuda.threadIdx.x), int(threads),
            (width + threads - 1) // threads, int(threads),
        )  # fmt: skip
        age = first_step % layout.period
        row = 0 if failed[r] < 0 else rows
        cuda.syncthreads()
        while row < rows:
            first = r * rows + row
            batch = _Batch(
                shifted(x, first * layout.most), shifted(spreads, first), hidden, normal,
                int(batch_size), live_coordinates(layout, age), live_coordinates(layout, age + 1),
            )  # fmt: skip
            constants = step_of(table, steps, r, row // batch_size, len(form.constants))
            _project(layer, width, layout, batch)
            if not _backpropagate(form, head, sample, batch, shifted(y, first), constants, row):
                if cuda.threadIdx.x == 0:
                    failed[r] = first_row + row
                break
            age = age + 1 if age + 1 < layout.period else 0
            if trains_layer:
                _step_layer(form, constants_for(form, constants, OF_W), layer, width, layout, batch)
                if spherical:
                    _restore_lengths(layer, width, batch.grown, shifted(lengths, r * width))
                if age == 0 and batch.grown > layout.kept:
                    frame = shifted(frames, r * layout.most * riders)
                    _compress_layer(form, layer, frame, riders, width, layout, batch)
            row += batch_size
        r += cuda.gridDim.x


def variant(
    layout: Layout, form: Form, width: int, outputs: int, batch_size: int
) -> dict[str, Any]:
    """The compiled-in arguments of ``descend_overlaps``, in order."""
    return {
        "layout": layout,
        "form": form,
        "width": width,
        "threads": usable_threads(threads_for(width, 1)),
        "outputs": outputs,
        "batch_size": batch_size,
    }


class Workspace(NamedTuple):
    """Scratch for ``sgd_replicas``, and what it needs to know. Holds no state between calls."""

    layout: Layout
    training: Training  # the first replica's
    form: Form
    settings: Settings
    scratch: Array


def workspace(
    net: NetworkStack, trainings: Sequence[Training], schedule_of: Sequence[int], layout: Layout
) -> Workspace:
    """The trainings have one strategy, and all or none of them freeze W."""
    training = trainings[0]
    replicas, _, width = net.W.shape
    batch_size = training.batch_size
    # The head's sums, the forces, σ, the batch's fields, and a reflection's normal.
    sizes = net.head.shape[1], net.outputs, width, batch_size * width, max(batch_size, layout.most)
    scratch = xp.zeros((replicas, sum(sizes)))
    settings = Settings.of(trainings, schedule_of)
    return Workspace(layout, training, form_of(net, training), settings, scratch)


def sgd_replicas(
    net: NetworkStack, state: State, frames: Array, given: Array, spreads: Array, y: Array,
    first_row: int, normals: Stream, words: Stream, ids: Array, factors: Array, work: Workspace,
    failed: Array,
) -> None:  # fmt: skip
    """As the ordinary ``sgd_replicas``, on whole batches from row ``first_row`` of the streams.

    ``given`` is (replicas, rows, layout.given), and ``spreads`` and ``y`` are (replicas, rows).
    ``frames`` has the shape of W, or no vectors.
    """
    layout, training, form, settings, scratch = work
    replicas, rows = y.shape
    width = net.W.shape[2]
    riders = frames.shape[2]
    batch_size = training.batch_size
    first_step = int(state.step[0])
    x = xp.empty((replicas, rows, layout.most), np.float64)
    drawn_words = xp.empty(y.shape, np.uint32)
    normals_replicas(x, normals, ids, first_row)
    words_replicas(drawn_words, words, ids, first_row)
    place_samples.over(
        y.size, x, given, spreads, drawn_words, words, ids,
        layout, replicas, rows, batch_size, first_row, first_step,
    )  # fmt: skip
    table = settings.table(factors, first_step, rows // batch_size, form.constants)
    fixed = variant(layout, form, width, net.outputs, batch_size)
    descend_overlaps(
        replicas, fixed["threads"], net.W, state.matrix_moments, frames, net.head,
        state.head_moments, net.scale, state.lengths, scratch, x, spreads, y, table, failed,
        replicas, rows, scratch.shape[1], table.shape[1],
        first_row, first_step, riders, training.rates[OF_W] != 0, Strategy.of(training).spherical,
        *fixed.values(),
    )  # fmt: skip
    state.step[0] += rows // batch_size
