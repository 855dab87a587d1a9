"""Tell Fashion-MNIST's T-shirts from its trousers with ``partial_fit``.

Usage: python scripts/fashion_trousers.py [FOLDER]
The folder holds the four .gz files; the default is where Debian's dataset-fashion-mnist puts them.
"""

import gzip
import sys
from pathlib import Path

import numpy as np

import hermfast as hf


def two_classes(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Images in [-1, 1], with T-shirts labelled -1 and trousers +1."""

    def read(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images, classes = read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)
    return images[classes < 2] / 127.5 - 1, 2.0 * classes[classes < 2] - 1


def main(folder: str = "/usr/share/datasets/fashion-mnist") -> None:
    x, y = two_classes(Path(folder), "train")
    x_test, y_test = two_classes(Path(folder), "t10k")
    net = hf.TwoLayerNet(784, 512, parametrization="torch", rng=0)
    for epoch in range(1, 4):
        net.partial_fit(x, y, lr=3e-4)
        print(f"epoch {epoch}: test error {np.mean(np.sign(net.predict(x_test)) != y_test):.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
