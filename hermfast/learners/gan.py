"""The GAN of Figure 2's caption: a tanh generator against a two-layer ReLU discriminator."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import integer, number, one_of
from hermfast._core.limits import check_memory
from hermfast._core.progress import progress_bar
from hermfast._core.samples import host_samples
from hermfast._core.tiles import spans
from hermfast.io.descriptions import ArraySketch, Description, defaults_of
from hermfast.key import Key, Rng
from hermfast.learners.loop.checkpoint import CheckpointLike, CheckpointWriter, as_checkpoint
from hermfast.models.inputs.generator import TanhGenerator
from hermfast.models.tasks.dataset import Dataset
from hermfast.nets.two_layer import TwoLayerNet
from hermfast_kernels.cpu import gan as kernels
from hermfast_kernels.types import Array


class Player:
    """A matrix and a vector in one flat array, with their gradient and Adam's state."""

    def __init__(self, matrix: Array, vector: Array) -> None:
        self.weights = np.concatenate([matrix.reshape(-1), vector])
        self.gradient = np.zeros_like(self.weights)
        self._moments = np.zeros((2, len(self.weights)), matrix.dtype)
        self.matrix = self.weights[: matrix.size].reshape(matrix.shape)
        self.vector = self.weights[matrix.size :]
        self.matrix_gradient = self.gradient[: matrix.size].reshape(matrix.shape)
        self.vector_gradient = self.gradient[matrix.size :]
        self._steps = 0

    def state(self) -> dict[str, Any]:
        arrays = {"weights": self.weights, "mean": self._moments[0], "square": self._moments[1]}
        return {"steps": self._steps, **{name: values.copy() for name, values in arrays.items()}}

    def restore(self, state: dict[str, Any]) -> None:
        self.weights[:] = state["weights"]
        self._moments[:] = state["mean"], state["square"]
        self._steps = state["steps"]

    def step(self, lr: float) -> None:
        self._steps += 1
        kernels.adam(self.weights, self.gradient, self._moments, lr, self._steps)


def generate(generator: Player, z: Array, out: Array) -> None:
    kernels.biased_tanh(np.matmul(z, generator.matrix.T, out=out), generator.vector)


def discriminator_gradient(discriminator: Player, x: Array) -> None:
    """The loss is −mean log D(real) − mean log(1 − D(fake)). x has real rows, then fake ones."""
    hidden = x @ discriminator.matrix.T
    batch = len(x) // 2
    kernels.judge(hidden, batch, batch, discriminator.vector, discriminator.vector_gradient)
    np.matmul(hidden.T, x, out=discriminator.matrix_gradient)


def generator_gradient(generator: Player, discriminator: Player, z: Array, fake: Array) -> None:
    """The loss is the non-saturating one, −mean log D(fake)."""
    hidden = fake @ discriminator.matrix.T
    kernels.judge(hidden, len(z), len(z), discriminator.vector, discriminator.vector_gradient)
    gradient = hidden @ discriminator.matrix
    kernels.through_tanh(gradient, fake, generator.vector_gradient)
    np.matmul(gradient.T, z, out=generator.matrix_gradient)


def fit_gan(
    x: ArrayLike,
    *,
    latents: int = 100,
    width: int = 128,
    epochs: int = 100,
    batch_size: int = 48,
    lr: float = 1e-4,
    init: str = "bias",
    rng: Rng = None,
    checkpoint: CheckpointLike = None,
    progress: bool | None = None,
) -> TanhGenerator:
    """Train tanh(F z + b) to imitate the rows of x, (rows, dim), on the CPU in float32.

    Each batch takes one Adam step for the discriminator, which has ``width`` ReLU units, and then
    one for the generator on the same fakes, both on binary cross-entropy. Layers start as
    ``torch.nn.Linear``, except that b starts at atanh of the data's mean. ``init="literal"`` drops
    that exception, as in the paper, and fits far worse. If x leaves [−1, 1], each column is
    scaled into it, and the generator back.
    ``checkpoint`` is as in ``train``, and keeps whole epochs.

    >>> fit_gan(np.eye(4), latents=2, epochs=1, rng=0).sample(3, rng=0).shape
    (3, 4)
    """
    rows = host_samples(x)
    key = Key.from_rng(rng)
    latents = integer("latents", latents, 1)
    width = integer("width", width, 1)
    epochs = integer("epochs", epochs)
    batch_size = integer("batch_size", batch_size, 1)
    lr = number("lr", lr, 0)
    count, dim = rows.shape
    one_of("init", init, ("literal", "bias"))
    # Each weight has a gradient and Adam's two averages; an epoch's latents are drawn at once.
    check_memory(f"latents {latents:,}", 4 * latents * (6 * dim + count))
    check_memory(f"width {width:,}", 4 * width * (6 * dim + 2 * min(batch_size, count)))
    offset = np.zeros(dim)
    scale = np.ones(dim)
    if np.abs(rows).max() > 1:
        low, high = rows.min(axis=0) / 2.0, rows.max(axis=0) / 2.0
        offset = high + low
        scale = high - low
        rows = (rows - offset) / np.where(scale > 0, scale, 1)
    data = Dataset(rows.astype(np.float32), np.zeros(count, np.float32))

    first = TwoLayerNet(latents, dim, parametrization="torch", rng=key.substream(1))
    second = TwoLayerNet(dim, width, parametrization="torch", rng=key.substream(2))
    if init == "bias":
        first.b = np.arctanh(np.clip(rows.mean(axis=0, dtype=float), -0.99, 0.99))
    generator = Player(first.W, first.b)
    discriminator = Player(
        second.W, np.concatenate([second.b, second.a, [second.c]], dtype=np.float32)
    )

    players = {"generator": generator, "discriminator": discriminator}
    writer = None
    done = 0
    if checkpoint is not None:
        sizes = {"latents": latents, "width": width, "batch_size": batch_size}
        settings = {"key": repr(key), "learner": "fit_gan", "lr": lr, "init": init, **sizes}
        identity = Description(settings, defaults_of(fit_gan))
        writer = CheckpointWriter(
            as_checkpoint(checkpoint), identity, {"data": ArraySketch(data.x)}
        )
    if writer and writer.state:
        done = writer.state["epochs"]
        writer.check_length("epoch", done, epochs)
        for name, player in players.items():
            player.restore(writer.state[name])
    with writer.saving_on_exit() if writer else nullcontext():
        for epoch in progress_bar(progress, range(done, epochs), "GAN", epochs, initial=done):
            _train_epoch(generator, discriminator, data, key, epoch, batch_size, lr)
            if writer:
                writer.update(
                    {"epochs": epoch + 1} | {name: p.state() for name, p in players.items()}
                )
    return TanhGenerator(generator.matrix, generator.vector, offset=offset, scale=scale)


def _train_epoch(
    generator: Player,
    discriminator: Player,
    data: Dataset,
    key: Key,
    epoch: int,
    batch_size: int,
    lr: float,
) -> None:
    count = len(data)
    dim = data.dim
    latents = len(generator.matrix[0])
    both = np.empty((2 * min(batch_size, count), dim), np.float32)
    real = np.empty((count, dim), np.float32)
    z = np.empty((count, latents), np.float32)
    data.fill(real, np.empty(count, np.float32), key, epoch * count)
    key.substream(3).fill_normal(z, epoch * count)
    with np.errstate(all="ignore"):
        for span in spans(0, count, batch_size):
            size = span.stop - span.start
            both[:size] = real[span]
            fake = both[size : 2 * size]
            generate(generator, z[span], fake)
            discriminator_gradient(discriminator, both[: 2 * size])
            discriminator.step(lr)
            generator_gradient(generator, discriminator, z[span], fake)
            generator.step(lr)
    if not np.isfinite(generator.weights).all() or not np.isfinite(discriminator.weights).all():
        raise ValueError(f"the GAN diverged in epoch {epoch + 1}; try an lr below {lr:g}")
