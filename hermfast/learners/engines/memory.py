"""Refusing training on the CPU that cannot fit in memory."""

from hermfast._core.limits import check_memory
from hermfast.learners.engines.request import Replica, Request
from hermfast.nets.network import Network
from hermfast.nets.weights import row_length
from hermfast_kernels.scalar.blocks import CHUNK

_BYTES_PER_TEST_ROW = 24  # f, y and the loss, and a temporary of it


def _training_bytes(replica: Replica) -> int:
    """The network, the copy to go back to, and the one that the kernels train, with its moments."""
    copies = 3 + replica.training.rule.moment_count()
    return copies * sum(values.nbytes for values in replica.net.parameters.values())


def check_batch_memory(net: Network, batch_size: int) -> None:
    """A step on the CPU holds each row of its batch, and every unit's value for it."""
    what = f"batch_size {batch_size:,} at width {net.width:,} and dim {net.dim:,}"
    padded = (net.width + 32) + (row_length(net) + 8) + (net.outputs or 0)
    check_memory(what, max(batch_size, CHUNK) * padded * net.dtype.itemsize)


def check_training_memory(request: Request) -> None:
    replicas = request.replicas
    largest = max(replicas, key=_training_bytes).net
    sizes = f"{len(replicas):,} replicas of width {largest.width:,} and dim {largest.dim:,}"
    check_memory(f"training {sizes}", sum(map(_training_bytes, replicas)))
    check_batch_memory(largest, request.clock.batch_size)


def check_test_memory(request: Request) -> None:
    replicas = request.replicas
    test_rows = max(replica.tests.rows for replica in replicas)
    losses = (replica.tests.loss for replica in replicas)
    outputs = max(1 if loss.label_dim else loss.outputs or 1 for loss in losses)
    check_memory(f"test_size {request.test_size:,}", _BYTES_PER_TEST_ROW * test_rows * outputs)
