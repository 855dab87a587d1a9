"""Photographs as grey arrays, and patches cut from them."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hermfast._files import PathLike
from hermfast.key import Key
from hermfast_kernels.types import Array

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm")
_LUMA = np.array([0.2126, 0.7152, 0.0722])  # ITU-R BT.709
_DEEP_MODES = {"I": 65535, "F": 1}  # Pillow would clip these to a byte on converting them


def grey(pixels: Array) -> Array:
    """(height, width), or (height, width, 3), to (height, width) in float64."""
    return pixels.astype(float) if pixels.ndim == 2 else pixels @ _LUMA


def read_image(path: PathLike) -> Array:
    """The first frame, upright and grey, with white as 1. Transparency is ignored."""
    from PIL import Image, ImageOps

    with open(path, "rb") as file:
        try:
            image = ImageOps.exif_transpose(Image.open(file))
            if white := _DEEP_MODES.get(image.mode[0]):
                pixels = np.asarray(image) / white
            else:
                pixels = grey(np.asarray(image.convert("RGBA"))[..., :3]) / 255
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            why = (
                "its format is unknown"
                if isinstance(error, Image.UnidentifiedImageError)
                else error
            )
            raise ValueError(f"{path} cannot be read as an image: {why}") from error
    if not np.isfinite(pixels).all():
        raise ValueError(f"{path} must have finite pixels")
    return pixels


def patches(images: Sequence[Array], side: int, count: int, key: Key) -> Array:
    """(count, side²) float32 rows, each from a uniform choice of image and of place."""
    if small := [image.shape for image in images if min(image.shape) < side]:
        raise ValueError(f"every image must be at least {side} × {side}, got {small[0]}")
    words, rows = np.empty((count, 3), np.uint32), np.empty((count, side, side), np.float32)
    key.fill_words(words)
    choice, down, across = words.T / 2**32
    for i, image in enumerate(images):
        windows = sliding_window_view(image, (side, side))
        own = (choice * len(images)).astype(int) == i
        rows[own] = windows[
            (down[own] * windows.shape[0]).astype(int), (across[own] * windows.shape[1]).astype(int)
        ]
    return rows.reshape(count, -1)
