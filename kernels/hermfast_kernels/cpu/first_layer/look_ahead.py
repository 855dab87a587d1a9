"""Exact online SGD at matrix-product speed: project a block, walk through it, then W += Dᵀ X.

The result equals one step at a time up to rounding, which depends on where blocks start.

Weight decay and momentum are linear in W, its velocity V and each row's term gₛ = D[s] xₛᵀ.
So at any step of a block, W and V are sums of (g₀, g₁, …, W₀, V₀), whose coefficients p and q
follow from the optimiser's own step and do not depend on the data. Sample t then sees

    p[W] (W₀ xₜ) + p[V] (V₀ xₜ) + Σ_s p[s] G[t, s] D[s].
"""

from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.first_layer.forward import (
    ForwardScratch,
    forward_scratch,
    one_share,
    project,
)
from hermfast_kernels.cpu.first_layer.rounds import (
    Round,
    SgdCall,
    add_outer_products,
    coming_rows,
    walked_dither,
)
from hermfast_kernels.cpu.first_layer.walk import (
    Block,
    block_for,
    fill_gram,
    span_of,
    steps_by_factors,
    to_powers,
)
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lanes, load, store
from hermfast_kernels.cpu.intrinsics.vectors import multiply
from hermfast_kernels.cpu.matmul import aligned_copy
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rates import rates_at
from hermfast_kernels.cpu.state import constants_of
from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.blocks import CHUNK, block_rows
from hermfast_kernels.scalar.dither import add_step
from hermfast_kernels.scalar.optimisers import Moments, moment_count, take_step
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array, Pointer

_ON_W, _ON_V, _ON_ROWS = range(3)  # places in p and q
_TERMS = _ON_ROWS + CHUNK


@inline
def _project_block(block: Block, call: SgdCall, round: Round, share: int) -> None:
    """H for one share of the units, and with the first share G."""
    net = call.net
    dim = call.x.shape[1]
    work = one_share(block.forward, share)
    x = coming_rows(call, round)
    project(block.hidden, net.W, span_of(block, share), work, x, dim, round.coming)
    training = call.training
    if steps_by_factors(training):  # then G[t, s] = xₜ · φ(xₛ)
        to_powers(training.rule, address(work.transposed), work.transposed.size, 1.0)
    if share == 0 and training.rates[OF_W] != 0 and round.coming > training.batch_size:
        fill_gram(address(block.gram), work, round.coming, dim)
    if steps_by_factors(training):
        to_powers(training.rule, address(work.samples), work.samples.size, 1.0)


class PlainBlocks(NamedTuple):
    """For plain SGD on all but very long batches, for sign-SGD, and wherever W is frozen."""

    block: Block

    @classmethod
    def of(cls, net: PackedNetwork, training: Training, shares: int) -> "PlainBlocks":
        return cls(block_for(net, block_rows(training.batch_size), shares))

    def pass_over(self, call: SgdCall, round: Round, share: int) -> None:
        block = self.block
        if call.training.rates[OF_W] != 0:
            span = span_of(block, share)
            W = shifted(address(call.net.W), span[0] * call.net.W.shape[1])
            add_outer_products(W, span, block.forward.samples[share], block, call, round, share)
        _project_block(block, call, round, share)

    def before_walk(self, call: SgdCall, round: Round) -> bool:
        return True


class LinearBlocks(NamedTuple):
    """For weight decay and momentum, on batches of up to half a chunk."""

    block: Block
    hidden: Array  # V₀ xₜ
    forward: ForwardScratch  # for those, one for each share
    coefficients: Array  # (2, _TERMS): p and q, in float64 since 1 − lr decay could round to 1

    @classmethod
    def of(cls, net: PackedNetwork, training: Training, shares: int) -> "LinearBlocks":
        block = block_for(net, block_rows(training.batch_size), shares)
        forward = forward_scratch(net.W, block.rows, shares)
        return cls(block, aligned_copy(block.hidden), forward, np.zeros((2, _TERMS)))

    def pass_over(self, call: SgdCall, round: Round, share: int) -> None:
        if round.walked:
            _end_block(self, call, round, share)
        _project_block(self.block, call, round, share)
        if moment_count(call.training.rule) > 0:
            V = call.state.matrix_moments[0]
            span = span_of(self.block, share)
            work = one_share(self.forward, share)
            x = coming_rows(call, round)
            project(self.hidden, V, span, work, x, call.x.shape[1], round.coming)

    def before_walk(self, call: SgdCall, round: Round) -> bool:
        """Put each sample's p into its rows of H and G, and leave the block's final p and q."""
        training = call.training
        p = address(self.coefficients)
        q = shifted(p, _TERMS)
        for k in range(_TERMS):
            p[k] = q[k] = 0.0
        p[_ON_W] = q[_ON_V] = 1.0
        index = round.row // training.batch_size
        step = call.state.step[0]
        for first in range(0, round.coming, training.batch_size):
            last = min(first + training.batch_size, round.coming)
            for t in range(first, last):
                _weigh_row(self, call, t, first)
            rates = rates_at(training.rates, call.factors, index)
            constants = constants_of(training, OF_W, rates, step, 0.0)
            for k in range(_ON_ROWS + last):
                negative_gradient = 1.0 if k >= _ON_ROWS + first else 0.0
                velocity = Moments(shifted(q, k), 0)
                p[k] = take_step(training.rule, constants, p[k], negative_gradient, velocity)
            index += 1
            step += 1
        return False


@inline
def _weigh_row(strategy: LinearBlocks, call: SgdCall, t: int, earlier_rows: int) -> None:
    p = address(strategy.coefficients)
    h = shifted(address(strategy.block.hidden), t * strategy.hidden.shape[1])
    of_velocity = shifted(address(strategy.hidden), t * strategy.hidden.shape[1])
    real = type(h[0])
    on_w, on_v = real(p[_ON_W]), real(p[_ON_V])
    for j in range(0, len(call.net.W), lanes(h)):
        field = on_w * load(h, j)
        if moment_count(call.training.rule) > 0:
            field = field + on_v * load(of_velocity, j)
        store(h, j, field)
    gram = shifted(address(strategy.block.gram), t * CHUNK)
    for s in range(earlier_rows):
        gram[s] *= real(p[_ON_ROWS + s])


@inline
def _weigh_samples(samples: Array, coefficients: Pointer, rows: int) -> None:
    start = address(samples)
    stride = samples.shape[1]
    for s in range(rows):
        multiply(shifted(start, s * stride), type(start[0])(coefficients[_ON_ROWS + s]), stride)


@inline
def _end_block(strategy: LinearBlocks, call: SgdCall, round: Round, share: int) -> None:
    """Make a share of W and V the sums that the final p and q describe."""
    p = address(strategy.coefficients)
    q = shifted(p, _TERMS)
    span = span_of(strategy.block, share)
    stride = call.net.W.shape[1]
    W = shifted(address(call.net.W), span[0] * stride)
    V = shifted(address(call.state.matrix_moments), span[0] * stride)
    real = type(W[0])
    has_velocity = moment_count(call.training.rule) > 0
    dither = walked_dither(call)
    change_w, change_v = real(p[_ON_W] - 1), real(p[_ON_V])
    keep_w, keep_v = real(q[_ON_W]), real(q[_ON_V])
    for j in range(span[1] - span[0]):
        for i in range(j * stride, j * stride + call.x.shape[1], lanes(W)):
            weight = load(W, i)
            change = change_w * weight
            if has_velocity:
                velocity = load(V, i)
                change = change + change_v * velocity
                store(V, i, keep_w * weight + keep_v * velocity)
            store(W, i, add_step(weight, change, dither))
    _weigh_samples(strategy.block.forward.samples[share], p, round.walked)
    add_outer_products(
        W, span, strategy.block.forward.samples[share], strategy.block, call, round, share
    )
    if has_velocity:
        _weigh_samples(strategy.forward.samples[share], q, round.walked)
        add_outer_products(
            V, span, strategy.forward.samples[share], strategy.block, call, round, share
        )
