"""Steps that move a float32 weight only if a block's rows are summed first."""

import numpy as np

import hermfast as hf
from hermfast._core.losses import NamedLoss
from hermfast.learners.network.optimisers import training_of


def summed_and_moved(sgd, width, outputs, batch_size, optimizer, device="cpu"):
    """Whether ``sgd`` says that it sums several batches, and whether W moves by 32 tiny steps."""
    net = hf.TwoLayerNet(1, width, outputs=outputs, device=device, rng=0)
    net.W, net.b, net.a, net.scale = 1.25, 0, 1, 1 / width
    force = 2 if outputs is None else 3  # f = 1.25, against 2.25 or against (1, 0)
    lr = 0.12 * float(np.spacing(np.float32(1.25))) * width / force
    data = hf.Dataset(np.ones((1, 1)), [2.25 if outputs is None else 0])
    options = {"batch_size": batch_size, "optimizer": optimizer, "tests": {}, "at": []}
    hf.train(net, data, steps=32 // batch_size, lr={"W": lr}, rng=0, **options)
    training = training_of(net, NamedLoss("squared", outputs), optimizer, (lr, 0, 0, 0), batch_size)
    is_summed = sgd.rows_per_addition(1, width, outputs or 1, training) > batch_size
    return is_summed, bool((net.W != 1.25).all())
