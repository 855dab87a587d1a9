"""Refusing training on the CPU that cannot fit in memory."""

from hermfast._core.limits import check_memory
from hermfast.learners.engines.base import Replica
from hermfast.nets.weights import Network
from hermfast_kernels.scalar.blocks import CHUNK

_BYTES_PER_TEST_ROW = 24  # f, y and the loss, and a temporary of it


def training_bytes(replica: Replica) -> int:
    """The network, the copy to go back to, and the one that the kernels train, with its moments."""
    net = replica.net
    copies = 3 + replica.training.rule.moment_count()
    return copies * net.width * (net.dim + 1 + (net.outputs or 1)) * net.dtype.itemsize


def check_batch_room(net: Network, batch_size: int) -> None:
    """A step on the CPU holds each row of its batch, and every unit's value for it."""
    what = f"batch_size {batch_size:,} at width {net.width:,} and dim {net.dim:,}"
    padded = (net.width + 32) + (net.dim + 8)
    check_memory(what, max(batch_size, CHUNK) * padded * net.dtype.itemsize)


def check_training_room(replicas: list[Replica], batch_size: int, test_size: int) -> None:
    largest = max(replicas, key=training_bytes).net
    sizes = f"{len(replicas):,} replicas of width {largest.width:,} and dim {largest.dim:,}"
    check_memory(f"training {sizes}", sum(map(training_bytes, replicas)))
    check_batch_room(largest, batch_size)
    check_test_room(replicas, test_size)


def check_test_room(replicas: list[Replica], test_size: int) -> None:
    test_rows = max(sum(rows for _, rows in replica.tests.pieces) for replica in replicas)
    outputs = max(replica.net.outputs or 1 for replica in replicas)
    check_memory(f"test_size {test_size:,}", _BYTES_PER_TEST_ROW * test_rows * outputs)
