"""Training in rounds: a pass over W, and then a walk through the block that it has projected.

The pass ends one block's step and projects the next block. It is nearly all of a wide network's
work, and each unit's part of it needs no other unit. So a *team* of threads can share the units,
and meet only once a round. A weight gets the same sums whoever does its share.
"""

from typing import Any, NamedTuple

import numpy as np

from hermfast_kernels.cpu.first_layer.update import add_product
from hermfast_kernels.cpu.first_layer.walk import Block, walk
from hermfast_kernels.cpu.heads.protocol import is_sparse
from hermfast_kernels.cpu.intrinsics.atomics import acquire, release, replace, yield_thread
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rows import Samples
from hermfast_kernels.cpu.state import State, dither_of
from hermfast_kernels.jit import inline, method, routine
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array, Pointer, Real, Span

_ROUND, _ROW, _WALKED, _COMING = range(4)  # places in the leader's line of the board
_CLAIMED, _FINISHED = range(2)  # and in each other's: the latest round of its share
_LINE = 16  # so that no two members write to one cache line
_DISMISSED = -1
_SPINS = 2000  # between two offers of the core


class SgdCall(NamedTuple):
    """The arguments of one call."""

    net: PackedNetwork
    state: State
    x: Array
    y: Array
    training: Training
    factors: Array


class Round(NamedTuple):
    row: int  # of x, at which the walked block ends and the coming one begins
    walked: int  # how many rows still owe W their step; 0 in the first round
    coming: int  # how many to project; 0 in the last


@inline
def coming_rows(call: SgdCall, round: Round) -> Pointer:
    return shifted(address(call.x), round.row * call.x.shape[1])


@inline
def walked_dither(call: SgdCall) -> Real:
    """That of the last step that the walk has taken."""
    return dither_of(call.training, call.state.step[0] - 1, call.net.W[0, 0])


@inline
def add_outer_products(
    target: Pointer,
    span: Span,
    samples: Array,
    block: Block,
    call: SgdCall,
    round: Round,
    share: int,
) -> None:
    """target += Dᵀ X, for the walked rows and these units."""
    has_zeros = is_sparse(call.net.head)
    masks = block.masks[share]
    dim = call.x.shape[1]
    dither = walked_dither(call)
    add_product(target, span, block.hidden, samples, masks, dim, round.walked, has_zeros, dither)


@method
def pass_over(strategy: Any, call: SgdCall, round: Round, share: int) -> None:
    """One share of a round's pass."""
    strategy.pass_over(call, round, share)


@method
def before_walk(strategy: Any, call: SgdCall, round: Round) -> bool:
    """Make the projected block ready. Returns whether D is to include W's rate."""
    return strategy.before_walk(call, round)


@method
def _whole_pass(team: Any, strategy: Any, call: SgdCall, round: Round) -> None:
    team._whole_pass(strategy, call, round)


@inline
def run_rounds(team: Any, strategy: Any, call: SgdCall) -> int:
    """As ``sgd``."""
    block = strategy.block
    rows = len(call.x)
    round = Round(0, 0, min(block.rows, rows))
    while True:
        _whole_pass(team, strategy, call, round)
        if round.coming == 0:
            return rows
        includes_rate = before_walk(strategy, call, round)
        samples = Samples(call.x, call.y, round.row, round.coming)
        index = round.row // call.training.batch_size
        done = walk(
            call.net, call.state, call.training, block, samples, call.factors, index, includes_rate
        )
        row = round.row + done
        if done < round.coming:
            return row
        round = Round(row, done, min(block.rows, rows - row))


class Alone(NamedTuple):
    def _whole_pass(self, strategy: Any, call: SgdCall, round: Round) -> None:
        pass_over(strategy, call, round, 0)


class Team(NamedTuple):
    """Member 0 leads: it walks, and does any share that its member has not yet begun.

    So a member that starts late, or has lost its core between rounds, holds up nobody.
    """

    board: Array  # (members, _LINE) int64

    @classmethod
    def of(cls, members: int) -> "Team":
        """For one call."""
        return cls(np.zeros((members, _LINE), np.int64))

    def dismiss(self) -> None:
        """Let the assistants return."""
        self.board[0, _ROUND] = _DISMISSED

    def _whole_pass(self, strategy: Any, call: SgdCall, round: Round) -> None:
        board = address(self.board)
        number = board[_ROUND] + 1
        board[_ROW], board[_WALKED], board[_COMING] = round
        release(shifted(board, _ROUND), number)
        _do_share(strategy, call, round, 0)
        for share in range(1, len(self.board)):
            _try_share(board, strategy, call, number, share)
        for share in range(1, len(self.board)):
            _wait_for_change(shifted(board, share * _LINE + _FINISHED), number - 1)


@inline
def assist(team: Team, strategy: Any, call: SgdCall, member: int) -> None:
    """Do that member's share of each round, until the team is dismissed."""
    board = address(team.board)
    number = _wait_for_change(shifted(board, _ROUND), 0)
    while number != _DISMISSED:
        _try_share(board, strategy, call, number, member)
        number = _wait_for_change(shifted(board, _ROUND), number)


@routine
def _do_share(strategy: Any, call: SgdCall, round: Round, share: int) -> None:
    """One copy of the pass, for all its callers."""
    pass_over(strategy, call, round, share)


@inline
def _try_share(board: Pointer, strategy: Any, call: SgdCall, number: int, share: int) -> None:
    """The round stays on the board until the share that is claimed here is finished."""
    line = shifted(board, share * _LINE)
    if replace(shifted(line, _CLAIMED), number - 1, number):
        _do_share(strategy, call, Round(board[_ROW], board[_WALKED], board[_COMING]), share)
        release(shifted(line, _FINISHED), number)


@routine
def _wait_for_change(signal: Pointer, old: int) -> int:
    while True:
        for _ in range(_SPINS):
            value = acquire(signal)
            if value != old:
                return value
        yield_thread()
