"""Training a network: the kernels, and the choice of their strategy.

Each strategy is a class of scratch, so only the one in use is compiled.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from hermfast_kernels.cpu.first_layer.direct import EachBatch, EachSample
from hermfast_kernels.cpu.first_layer.look_ahead import LinearBlocks, PlainBlocks
from hermfast_kernels.cpu.first_layer.narrow import MAX_WIDTH, Narrow
from hermfast_kernels.cpu.first_layer.pieces import InPieces
from hermfast_kernels.cpu.first_layer.rounds import Alone, SgdCall, Team, assist, run_rounds
from hermfast_kernels.cpu.first_layer.thin import MAX_DIM, MIN_BATCH, Thin
from hermfast_kernels.cpu.first_layer.walk import steps_by_factors
from hermfast_kernels.cpu.heads.protocol import is_tied, tokens
from hermfast_kernels.cpu.heads.two_layer import OneOutput, SeveralOutputs
from hermfast_kernels.cpu.intrinsics.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.state import State, fresh_state, unpack_moments
from hermfast_kernels.jit import borrowing_kernel, method
from hermfast_kernels.scalar.blocks import CHUNK, block_rows
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array

__all__ = [
    "fresh_state",
    "sgd",
    "sgd_together",
    "strategy_for",
    "unpack_moments",
    "useful_members",
    "workspace",
]

# What a member's share of a round must have, to repay meeting and copying the samples.
_SHARE_UNITS = 128
_SHARE_PRODUCTS = 1 << 21
_PRODUCTS_PER_MOMENT = 8  # what a step costs a weight, besides its gradient
_COPIES_BYTES = 1 << 30  # of a block's samples, one for each member
# W is rounded once for each chunk of such a batch. A longer one repays summing its step apart.
_DIRECT_BATCH = 8 * CHUNK

Strategy = PlainBlocks | LinearBlocks | EachSample | EachBatch


class InRounds(NamedTuple):
    strategy: Strategy

    def take_steps(
        self,
        net: PackedNetwork,
        state: State,
        x: Array,
        y: Array,
        training: Training,
        factors: Array,
    ) -> int:
        return run_rounds(Alone(), self.strategy, SgdCall(net, state, x, y, training, factors))


Unshared = Narrow | Thin | InPieces  # which no team of threads can take
Workspace = Unshared | InRounds


def strategy_for(net: PackedNetwork, training: Training) -> type[Unshared] | type[Strategy]:
    """The fastest for these steps."""
    if tokens(net.head) > 1 or is_tied(net.head):
        return InPieces
    batch_size = training.batch_size
    is_narrow = batch_size == 1 and net.width <= MAX_WIDTH
    is_thin = net.dim <= MAX_DIM and batch_size >= MIN_BATCH
    is_linear = training.rule.is_linear() and not training.spherical
    has_no_moments = is_linear and training.rule.moment_count() == 0
    is_plain = has_no_moments and training.decays[OF_W] == 0
    is_bare = is_plain and not any(training.decays) and training.rescaling is None
    if is_narrow and is_bare and isinstance(net.head, OneOutput):
        return Narrow
    if is_thin and has_no_moments:
        return Thin
    if (
        training.rates[OF_W] == 0
        or (is_plain and batch_size <= _DIRECT_BATCH)
        or steps_by_factors(training)
    ):
        return PlainBlocks
    if is_linear and not is_narrow and batch_size <= CHUNK // 2:
        return LinearBlocks
    return EachSample if batch_size == 1 else EachBatch


def can_hold_steps(net: PackedNetwork, training: Training) -> bool:
    """Whether ``held.py`` can take these."""
    return (
        isinstance(net.head, OneOutput | SeveralOutputs)
        and strategy_for(net, training) is PlainBlocks
        and training.batch_size == 1
        and training.rates[OF_W] != 0
        and not steps_by_factors(training)
    )


def workspace(net: PackedNetwork, training: Training, members: int = 1) -> Workspace:
    """Scratch for ``sgd``, which therefore allocates nothing. Holds no state between calls.

    With more ``members``, at most ``useful_members``, it is for ``sgd_together``.
    """
    strategy = strategy_for(net, training)
    if issubclass(strategy, Unshared):
        return strategy.of(net, training)
    return InRounds(strategy.of(net, training, members))


def useful_members(net: PackedNetwork, training: Training, threads: int) -> int:
    """How many of so many threads this one network can keep busy."""
    looks_ahead = strategy_for(net, training) in (PlainBlocks, LinearBlocks)
    rows = block_rows(training.batch_size) if looks_ahead else training.batch_size
    products = net.W.size * (rows + _PRODUCTS_PER_MOMENT * training.rule.moment_count())
    copies = _COPIES_BYTES // (rows * net.W.strides[0])
    return max(1, min(threads, net.width // _SHARE_UNITS, products // _SHARE_PRODUCTS, copies))


@method
def take_steps(
    work: Any,
    net: PackedNetwork,
    state: State,
    x: Array,
    y: Array,
    training: Training,
    factors: Array,
) -> int:
    return work.take_steps(net, state, x, y, training, factors)


@borrowing_kernel
def sgd(
    net: PackedNetwork, state: State, x: Array, y: Array, training: Training, factors: Array,
    work: Workspace,
) -> int:  # fmt: skip
    """One pass over x (rows, tokens · dim) and y (rows,) or (rows, any), a step for each batch.

    ``factors``, (steps, parameters) float64, multiply the rates at each of these steps; its last
    row holds for the rest. Returns the row at which training diverged, or else ``rows``.
    Calls that split the rows at multiples of ``block_rows`` agree bit for bit with one call.
    """
    mode = flush_denormals()
    done = take_steps(work, net, state, x, y, training, factors)
    restore_denormals(mode)
    return done


@borrowing_kernel
def _as_member(team: Team, strategy: Strategy, call: SgdCall, member: int) -> int:
    mode = flush_denormals()
    done = 0
    if member == 0:
        done = run_rounds(team, strategy, call)
    else:
        assist(team, strategy, call, member)
    restore_denormals(mode)
    return done


def sgd_together(
    net: PackedNetwork, state: State, x: Array, y: Array, training: Training, factors: Array,
    work: Workspace,
) -> int:  # fmt: skip
    """As ``sgd``, with the same bits, on a thread for each of the workspace's members."""
    if not isinstance(work, InRounds) or (members := len(work.strategy.block.spans)) == 1:
        return sgd(net, state, x, y, training, factors, work)
    team = Team.of(members)
    call = SgdCall(net, state, x, y, training, factors)
    with ThreadPoolExecutor(members - 1) as pool:
        try:
            for member in range(1, members):
                pool.submit(_as_member, team, work.strategy, call, member)
            return _as_member(team, work.strategy, call, 0)
        finally:
            team.dismiss()
