"""Ten classes of small images, and how the recipes train a deep network on them."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

import hermfast as hf
from hermfast.experiments.settings.schema import Count, Positive, Table
from hermfast.io.readers.cifar import cifar10
from hermfast_kernels.types import Array

CLASSES = 10


class Images(Table):
    name: Literal["fashion-mnist", "cifar-10"] = "fashion-mnist"
    folder: str | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return (1, 28, 28) if self.name == "fashion-mnist" else (3, 32, 32)

    def split(self, split: str) -> tuple[Array, Array]:
        if self.name == "fashion-mnist":
            return hf.fashion_mnist(split, folder=self.folder)
        if self.folder is None:
            raise ValueError("CIFAR-10 comes from your own copy; add --set data.folder=FOLDER")
        return cifar10(split, folder=self.folder)


class SgdTable(Table):
    """SGD on the cross-entropy, with a rate that falls to 0 along a cosine."""

    steps: Count
    batch_size: Annotated[Count, Field(ge=2)] = 64  # batch normalisation needs two rows
    lr: Positive = 0.02
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 5e-4

    def train(
        self, build: Callable[[], Any], task: hf.Task, key: hf.Key, device: str, **options: Any
    ) -> hf.Result:
        """``build`` makes the module, whose initial weights the key decides."""
        import torch

        from hermfast import pytorch

        with pytorch.seeded(key):
            module = build().to(device, memory_format=torch.channels_last)
            optimizer = torch.optim.SGD(
                module.parameters(),
                self.lr,
                momentum=self.momentum,
                weight_decay=self.weight_decay,
                fused=True,
            )
            return pytorch.train(
                module,
                task,
                optimizer=optimizer,
                scheduler=torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps),
                steps=self.steps,
                batch_size=self.batch_size,
                loss="cross-entropy",
                rng=key,
                **options,
            )
