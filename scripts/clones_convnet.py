"""Train a deep convolutional network on clones of all ten classes, and test it on real images.

    python scripts/clones_convnet.py                  # a small network on Fashion-MNIST
    python scripts/clones_convnet.py --cifar FOLDER   # DenseNet121 on your copy of CIFAR-10

It also goes the other way, testing the network that saw real images on each clone. Needs PyTorch,
and for CIFAR-10 torchvision. FOLDER holds cifar-10-batches-py or cifar-10-batches-bin.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import hermfast as hf
from hermfast.pytorch import SourceDataset

Split = tuple[np.ndarray, np.ndarray]  # rows in [−1, 1], and their classes


def cifar(folder: Path, train: bool) -> Split:
    if (binary := folder / "cifar-10-batches-bin").is_dir():
        names = [f"data_batch_{i}.bin" for i in range(1, 6)] if train else ["test_batch.bin"]
        records = np.vstack(
            [np.fromfile(binary / name, np.uint8).reshape(-1, 3073) for name in names]
        )
        return records[:, 1:] / np.float32(127.5) - 1, records[:, 0]
    from torchvision.datasets import CIFAR10  # which checks the pickles before it opens them

    data = CIFAR10(folder, train=train, download=False)
    pixels = data.data.transpose(0, 3, 1, 2).reshape(-1, 3072)
    return pixels / np.float32(127.5) - 1, np.array(data.targets)


def network(for_cifar: bool) -> nn.Module:
    if for_cifar:
        from torchvision.models import densenet121

        return nn.Sequential(nn.Unflatten(1, (3, 32, 32)), densenet121(num_classes=10))
    layers: list[nn.Module] = [nn.Unflatten(1, (1, 28, 28))]
    for inputs, outputs, stride in (1, 16, 2), (16, 16, 1), (16, 32, 2), (32, 32, 1):
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


@torch.no_grad()
def accuracy(net: nn.Module, rows: Split, device: str) -> float:
    net.eval()
    guesses = [net(x.to(device)).argmax(1).cpu() for x in torch.from_numpy(rows[0]).split(250)]
    return float(np.mean(torch.cat(guesses).numpy() == rows[1]))


def trained(task: hf.Task, options: argparse.Namespace) -> Iterator[tuple[int, nn.Module]]:
    """The network at log-spaced steps. Every task gets the same initial weights."""
    torch.manual_seed(options.seed)
    net, size = network(options.cifar is not None).to(options.device), options.batch_size
    optimizer = torch.optim.SGD(net.parameters(), options.lr, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    data = SourceDataset(task, options.steps * size, batch_size=size, rng=options.seed)
    at = hf.log_steps(options.steps, 6, first=min(10, options.steps))
    for step, (x, y) in enumerate(
        DataLoader(data, batch_size=None, num_workers=options.workers), 1
    ):
        net.train()
        optimizer.zero_grad()
        nn.functional.cross_entropy(
            net(x.to(options.device)), y.long().to(options.device)
        ).backward()
        optimizer.step()
        schedule.step()
        if step in at:
            yield step, net


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cifar", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--kinds", nargs="+", default=["isotropic", "marginal", "gaussian", "hermite"]
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    defaults = {
        "steps": 1500,
        "batch-size": 64,
        "lr": 0.02,
        "test-size": 5000,
        "workers": 0,
        "seed": 0,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()

    if options.cifar is None:
        seen, (x, y) = hf.fashion_mnist("train"), hf.fashion_mnist("test")
    else:
        seen, (x, y) = cifar(options.cifar, True), cifar(options.cifar, False)
    clones = {kind: hf.clone(*seen, kind=kind, clip=True) for kind in options.kinds}
    tests = {
        kind: task.sample(options.test_size, rng=options.seed + 1) for kind, task in clones.items()
    }
    tests["real"] = x[: options.test_size], y[: options.test_size]

    print("trained_on,tested_on,step,accuracy")
    for name, task in (clones | {"real": hf.Dataset(*seen)}).items():
        for step, net in trained(task, options):
            for test in tests if name == "real" else ["real"]:
                print(
                    f"{name},{test},{step},{accuracy(net, tests[test], options.device):.3f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
