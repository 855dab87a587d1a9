"""The photographs that an experiment uses: the user's, or scikit-image's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hermfast.experiments.settings.schema import Table
from hermfast.io.readers.images import IMAGE_SUFFIXES, grey, read_image
from hermfast.key import Key
from hermfast_kernels.types import Array


class Photographs(Table):
    files: list[str] | None = None
    folder: str | None = None

    def load(self, samples: Sequence[str]) -> list[Array]:
        """Grey images. ``samples`` names those of scikit-image to use by default."""
        if self.files is None and self.folder is None:
            return list(map(_sample, samples))
        paths = list(map(Path, self.files or []))
        if self.folder is not None:
            listed = sorted(Path(self.folder).iterdir())
            paths += [p for p in listed if p.suffix.lower() in IMAGE_SUFFIXES and p.name[0] != "."]
        if not paths:
            raise ValueError(
                f"images names no file; a folder must hold {', '.join(IMAGE_SUFFIXES)}"
            )
        return list(map(read_image, paths))


def _sample(name: str) -> Array:
    try:
        from skimage import data
    except ImportError:
        raise ValueError(
            "the default photographs come with scikit-image; run pip install scikit-image, "
            "or use your own with --set images.folder=FOLDER"
        ) from None
    return grey(getattr(data, name)()) / 255


def patches(images: Sequence[Array], side: int, count: int, key: Key) -> Array:
    """(count, side²) float32 rows, each from a uniform choice of image and of place."""
    if small := [image.shape for image in images if min(image.shape) < side]:
        raise ValueError(f"every image must be at least {side} × {side}, got {small[0]}")
    words = np.empty((count, 3), np.uint32)
    rows = np.empty((count, side, side), np.float32)
    key.fill_words(words)
    choice, down, across = words.T / 2**32
    for i, image in enumerate(images):
        windows = sliding_window_view(image, (side, side))
        own = (choice * len(images)).astype(int) == i
        rows[own] = windows[
            (down[own] * windows.shape[0]).astype(int), (across[own] * windows.shape[1]).astype(int)
        ]
    return rows.reshape(count, -1)
