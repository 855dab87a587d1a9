"""Tell Fashion-MNIST's T-shirts from its trousers with ``partial_fit``.

Usage: python scripts/fashion_trousers.py [FOLDER]
The folder holds the four files; without one, ``hermfast.fashion_mnist`` finds them.
"""

import sys

import numpy as np

import hermfast as hf


def two_classes(folder: str | None, split: str) -> tuple[np.ndarray, np.ndarray]:
    """T-shirts labelled -1, and trousers +1."""
    images, classes = hf.fashion_mnist(split, folder=folder)
    return images[classes < 2], 2 * classes[classes < 2] - 1


def main(folder: str | None = None) -> None:
    (x, y), (x_test, y_test) = two_classes(folder, "train"), two_classes(folder, "test")
    net = hf.TwoLayerNet(784, 512, parametrization="torch", rng=0)
    for epoch in range(1, 4):
        net.partial_fit(x, y, lr=3e-4)
        print(f"epoch {epoch}: test error {np.mean(np.sign(net.predict(x_test)) != y_test):.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
