"""Keys, models and networks as the tuples that compiled code takes. Their fields are private."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hermfast import key
from hermfast._core.backends import CPU
from hermfast._core.checks import float_dtype, integer
from hermfast.formulas import FormulaLike
from hermfast.formulas.losses import checked_loss
from hermfast.learners.engines.memory import check_batch_memory
from hermfast.models.base import Model
from hermfast.models.inputs.nlgp import NLGP
from hermfast.models.inputs.pipeline import samples_by_pipeline
from hermfast.models.inputs.planted import is_planted
from hermfast.models.narrowing import check_narrowing
from hermfast.models.tasks.classification import Classification, is_two_classes
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.learning_rates import LearningRate, rates, warn_of_fixed_parameters
from hermfast.nets.optimisers import Optimizer, checked_optimizer, training_of
from hermfast.nets.weights import check_finite, pack, row_length, unpack
from hermfast_kernels.cpu import network, sgd
from hermfast_kernels.cpu.embedded import TrainerHandle
from hermfast_kernels.cpu.first_layer.held import Held, add_held_steps
from hermfast_kernels.cpu.packed import PackedNetwork, copy_network, is_transposed, padded_rows
from hermfast_kernels.cpu.sampling import dense, tiles
from hermfast_kernels.types import Shape, Stream


def stream(rng: key.Rng = None) -> Stream:
    """The stream of ``rng``, which is anything that ``Key.from_rng`` takes."""
    return key.stream(key.Key.from_rng(rng))


def sampler(source: Model | Classification, *, dtype: DTypeLike = np.float32) -> Any:
    """For ``sample``, or from a ``Classification`` for ``sample_task``. Make one for each thread.

    It takes the planted models, ``NLGP``, ``Gaussian``, and a ``HermiteModel`` with no dense W.
    """
    dtype = float_dtype(dtype)
    check_narrowing("source", source, dtype, 'use dtype="float64"', each_column=True)
    if is_two_classes(source):
        classes = (sampler(model, dtype=dtype) for model in (source.negative, source.positive))
        return tiles.TwoClasses(source.dim, *classes)
    plain = key.identity_table(CPU, dtype)
    if is_planted(source):
        return tiles.Planted(source.dim, plain, *source._for_kernels(CPU, dtype))
    if samples_by_pipeline(source):
        if isinstance(source, NLGP) and (factors := source._grid_factors(CPU, dtype)):
            scale = np.full(1, source._erf_scale, dtype)
            return tiles.Grid(source.dim, scale, factors, dense.grid_workspace(factors))
        if (table := source._pipeline.fused_table(CPU, dtype)) is not None:
            return tiles.Independent(source.dim, table)
        if (layers := source._pipeline.dense_layers(CPU, dtype)) is not None:
            packed, spans, table, scale = layers
            return tiles.Dense(
                source.dim, table, plain, packed, spans, scale, dense.workspace(packed)
            )
    raise TypeError(
        f"source must be one that a single kernel samples in {dtype}, which {source!r} is not; "
        "fill tiles with its sample method instead"
    )


def trainer(
    net: FullNetwork,
    *,
    lr: LearningRate,
    batch_size: int = 1,
    loss: FormulaLike = "squared",
    optimizer: Optimizer | None = None,
) -> Any:
    """A copy of the network on the CPU, with its optimiser's state, for ``sgd`` and ``predict``.

    The arguments are as in ``train``, and ``set_lr_factor`` stands in for a schedule. Labels
    are numbers, so it takes no ``Autoencoder``.

    >>> import hermfast as hf
    >>> net = hf.TwoLayerNet(2, 8, rng=0)
    >>> own = trainer(net, lr=0.1)
    >>> hf.embed.sgd(own, *hf.Teacher(2, [[0, 1]], rng=0).sample(64, rng=0))
    64
    >>> read_weights(own, net) is net
    True
    """
    if not isinstance(net, FullNetwork):
        raise TypeError(f"net must be a network such as a TwoLayerNet, got {type(net).__name__}")
    if net._head.along_inputs():
        raise ValueError(
            f"embed takes labels of shape (rows,), and this {type(net).__name__} needs "
            f"(rows, {net.outputs}); use hermfast.train or its partial_fit"
        )
    check_finite(net)
    packed = pack(net.to("cpu"), CPU)
    batch_size = integer("batch_size", batch_size, 1)
    check_batch_memory(net, batch_size)
    named_loss = checked_loss(loss, net.outputs)
    training = training_of(
        net, named_loss, checked_optimizer(optimizer), rates(net, lr), batch_size
    )
    warn_of_fixed_parameters([net], [lr])
    return TrainerHandle(
        dim=row_length(net),
        outputs=net.outputs or 1,
        net=packed,
        state=sgd.fresh_state(packed, training),
        training=training,
        labels=named_loss.kind.labels,
        factors=np.ones((1, len(training.rates))),
        work=sgd.workspace(packed, training),
        forward=network.workspace(packed, net.outputs or 1),
        held=Held.of(packed) if sgd.can_hold_steps(packed, training) else None,
    )


def read_weights(trainer: Any, net: FullNetwork) -> FullNetwork:
    """Copy a trainer's weights into a network of the same shape, and return that."""
    if not isinstance(trainer, TrainerHandle) or not isinstance(net, FullNetwork):
        raise TypeError("read_weights takes a trainer, and then a network such as a TwoLayerNet")
    own = pack(net.to("cpu"), CPU)
    needed, found = _matrix_shapes(trainer.net), _matrix_shapes(own)
    if found != needed:
        raise ValueError(
            f"net must have the parameters of the trainer's network, which as matrices have the "
            f"shapes {needed}, got {found}"
        )
    if repr(own.head) != repr(trainer.net.head):
        raise ValueError(
            "net must have the activation and the scale of the trainer's network, and its outputs"
        )
    trained = copy_network(trainer.net)
    if trainer.held and trainer.held.size[0]:
        add_held_steps(trainer.held, trained, trainer.state, trainer.training)
    unpack(net, CPU, trained)
    net.steps_taken = trainer.training.steps_before + int(trainer.state.step[0])
    return net


def _matrix_shapes(net: PackedNetwork) -> list[Shape]:
    shapes: list[Shape] = []
    for number, columns in enumerate(net.columns):
        shape = len(padded_rows(net, number)), columns
        is_swapped = number > 0 and is_transposed(net.head, number, len(net.columns))
        shapes.append(shape[::-1] if is_swapped else shape)
    return shapes
