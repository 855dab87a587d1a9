"""Random patches of images."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hermfast.key import Key
from hermfast_kernels.types import Array


def patches(images: Sequence[Array], size: tuple[int, int], count: int, key: Key) -> Array:
    """``count`` flat float32 rows, each from a uniform choice of image and of place.

    The images are (height, width), or all have the same channels before those axes.
    """
    height, width = size
    if small := [image.shape for image in images if np.less(image.shape[-2:], size).any()]:
        raise ValueError(f"every image must be at least {height} × {width}, got {small[0]}")
    words = np.empty((count, 3), np.uint32)
    rows = np.empty((count, *images[0].shape[:-2], height, width), np.float32)
    key.fill_words(words)
    choice, down, across = words.T / 2**32
    chosen = (choice * len(images)).astype(int)
    by_image = np.split(chosen.argsort(), np.bincount(chosen).cumsum()[:-1])
    for image, own in zip(images, by_image, strict=False):  # the last may never be chosen
        windows = np.moveaxis(sliding_window_view(image, size, (-2, -1)), (-4, -3), (0, 1))
        rows[own] = windows[
            (down[own] * windows.shape[0]).astype(int), (across[own] * windows.shape[1]).astype(int)
        ]
    return rows.reshape(count, -1)
