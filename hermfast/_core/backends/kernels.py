"""What a back end's kernel modules must offer. mypy holds the modules and their callers to it.

Each protocol is met by the module of that name in ``hermfast_kernels.cpu``, in
``hermfast_kernels.cuda``, or in both. The modules document the functions.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from hermfast_kernels.scalar.activations import Activation
from hermfast_kernels.scalar.bartlett import Layout
from hermfast_kernels.scalar.planted import Chain, PackedLaw
from hermfast_kernels.scalar.sphere import PackedContrast, SphereRule
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array, Shape, Stream

# Each device lays these out differently, and callers only pass them back.
PackedNetwork: TypeAlias = Any
OptimiserState: TypeAlias = Any
Scratch: TypeAlias = Any
GridFactors: TypeAlias = Any


class FiniteKernels(Protocol):
    def first_nonfinite(self, values: Array) -> int: ...


class HermiteKernels(Protocol):
    def evaluate(self, out: Array, x: Array, coef: Array) -> None: ...
    def vander(self, out: Array, x: Array, gain: Array, drop: Array) -> None: ...


class ElementwiseKernels(Protocol):
    def activate_all(self, h: Array, slopes: Array, activation: Activation) -> None: ...


class SamplingKernels(Protocol):
    def unit_table(self, scale: Array, shift: Array, coef: Array, dtype: np.dtype) -> Array: ...
    def sample_units(
        self, out: Array, stream: Stream, start: int, table: Array, where: Array
    ) -> None: ...
    def apply_units(self, x: Array, table: Array) -> None: ...
    def apply_erf(self, x: Array, scale: Array) -> None: ...
    def random_words(self, out: Array, stream: Stream, start: int) -> None: ...


class ShuffleKernels(Protocol):
    def shuffled_rows(self, out: Array, stream: Stream, start: int, size: int) -> None: ...


class MatmulKernels(Protocol):
    def pack(self, matrix: Array, dtype: np.dtype) -> Array: ...
    def linear_map(self, out: Array, x: Array, packed: Array) -> None: ...


class PlantedKernels(Protocol):
    def sample_planted(
        self, out: Array, stream: Stream, latent_stream: Stream, start: int, identity: Array,
        basis: Array, law: PackedLaw, where: Array,
    ) -> None: ...  # fmt: skip


class NetworkKernels(Protocol):
    def pack_network(self, parameters: Sequence[Array], head: Any) -> PackedNetwork: ...
    def unpack_network(self, net: PackedNetwork, shapes: Sequence[Shape]) -> list[Array]: ...
    def workspace(self, net: PackedNetwork, outputs: int) -> Scratch: ...
    def predict(self, out: Array, x: Array, net: PackedNetwork, work: Scratch) -> None: ...


class SgdKernels(Protocol):
    def fresh_state(self, net: PackedNetwork, training: Training) -> OptimiserState: ...
    def unpack_moments(
        self, state: OptimiserState, net: PackedNetwork, shapes: Sequence[Shape]
    ) -> list[list[Array]]: ...
    def workspace(self, net: PackedNetwork, training: Training) -> Scratch: ...
    def sgd(
        self, net: PackedNetwork, state: OptimiserState, x: Array, y: Array, training: Training,
        factors: Array, work: Scratch,
    ) -> int: ...  # fmt: skip


class IcaKernels(Protocol):
    def one_unit_sums(
        self, x: Array, w: Array, contrast: PackedContrast
    ) -> tuple[Array, float, float]: ...
    def unit_sums(self, x: Array, W: Array, contrast: PackedContrast) -> tuple[Array, Array]: ...


class ChainKernels(Protocol):
    def advance(
        self, overlaps: Array, status: Array, ended: Array, rates: Array, ids: Array,
        stream: Stream, chain: Chain, rule: SphereRule, first: int, last: int,
    ) -> None: ...  # fmt: skip


# The CPU alone


class DenseKernels(Protocol):
    def windows(self, packed: Array) -> Array: ...
    def workspace(self, packed: Array) -> Array: ...
    def sample_dense(
        self, out: Array, stream: Stream, start: int, identity: Array, packed: Array, spans: Array,
        table: Array, erf_scale: Array, where: Array, scratch: Array,
    ) -> None: ...  # fmt: skip
    def grid_products(self, height: int, width: int, dtype: np.dtype) -> float: ...
    def grid_factors(
        self, lefts: Sequence[Array], rights: Sequence[Array], gains: Array, dtype: np.dtype
    ) -> GridFactors: ...
    def grid_workspace(self, factors: GridFactors) -> Array: ...
    def sample_grid(
        self, out: Array, stream: Stream, start: int, factors: GridFactors, erf_scale: Array,
        where: Array, scratch: Array,
    ) -> None: ...  # fmt: skip


class SphereKernels(Protocol):
    def descend(
        self, w: Array, x: Array, y: Array, rate: float, rule: SphereRule
    ) -> tuple[int, int]: ...


# CUDA alone: one launch serves a stack of replicas


class StackedSamplingKernels(SamplingKernels, Protocol):
    def stack_tables(self, tables: Sequence[Array]) -> Array: ...
    def sample_replicas(
        self, out: Array, stream: Stream, ids: Array, start: int, tables: Array, where: Array | None
    ) -> None: ...
    def sample_classes(
        self, out: Array, streams: Sequence[Stream], ids: Array, start: int, tables: Array,
        labels: Array,
    ) -> None: ...  # fmt: skip
    def words_replicas(self, out: Array, stream: Stream, ids: Array, start: int) -> None: ...


class StackedNetworkKernels(NetworkKernels, Protocol):
    def stack_networks(self, nets: Sequence[PackedNetwork]) -> PackedNetwork: ...
    def one_network(self, net: PackedNetwork, replica: int) -> PackedNetwork: ...
    def map_network(
        self, change: Callable[[Array], Array], net: PackedNetwork
    ) -> PackedNetwork: ...
    def are_finite(self, net: PackedNetwork) -> Array: ...
    def predict_replicas(self, out: Array, x: Array, net: PackedNetwork, work: Scratch) -> None: ...


class StackedSgdKernels(SgdKernels, Protocol):
    def strategy_of(self, training: Training) -> Hashable: ...
    def is_resident(
        self, dim: int, width: int, outputs: int, dtype: np.dtype, training: Training
    ) -> bool: ...
    def map_state(
        self, change: Callable[[Array], Array], state: OptimiserState
    ) -> OptimiserState: ...
    def one_state(self, state: OptimiserState, replica: int) -> OptimiserState: ...
    def stacked_workspace(
        self, net: PackedNetwork, trainings: Sequence[Training], schedule_of: Sequence[int]
    ) -> Scratch: ...
    def sgd_replicas(
        self, net: PackedNetwork, state: OptimiserState, x: Array, y: Array, factors: Array,
        work: Scratch, failed: Array, start: int,
    ) -> None: ...  # fmt: skip


class StackedOverlapKernels(Protocol):
    def workspace(
        self, net: PackedNetwork, trainings: Sequence[Training], schedule_of: Sequence[int],
        layout: Layout,
    ) -> Scratch: ...  # fmt: skip
    def sgd_replicas(
        self, net: PackedNetwork, state: OptimiserState, frames: Array, given: Array,
        spreads: Array, y: Array, first_row: int, normals: Stream, words: Stream, ids: Array,
        factors: Array, work: Scratch, failed: Array,
    ) -> None: ...  # fmt: skip


class StackedSphereKernels(Protocol):
    def descend_replicas(
        self, w: Array, status: Array, ended: Array, rates: Array, x: Array, y: Array,
        rule: SphereRule,
        start: int,
    ) -> None: ...  # fmt: skip
