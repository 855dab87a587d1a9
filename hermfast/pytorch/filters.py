"""How far from Gaussian images are along a network's first filters, with three controls."""

from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from hermfast._core.checks import integer, real_array
from hermfast._core.limits import check_memory
from hermfast.cumulants.estimation import excess_kurtosis
from hermfast.key import Key, Rng, Role, with_role
from hermfast.learners.loop.recording import Callback
from hermfast.models.inputs.fitting import sample_moments
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.patches import patches
from hermfast.pytorch.engine import on_host
from hermfast.pytorch.first_layers import first_layer
from hermfast_kernels.types import Array

_DEAD = 1e-3  # of the longest filter's length; weight decay leaves some with nothing


def filter_kurtosis(
    images: Any, *, layer: str | None = None, n: int = 30_000, rng: Rng = 0
) -> Callback:
    """A callback for the excess kurtosis of w·x, over patches x, for each first-layer filter w.

    It gives these, each (filters,), and their medians as "median_kurtosis" and so on:

    - "kurtosis": along the network's filters.
    - "random_kurtosis": along white noise.
    - "matched_kurtosis": along the filters with a random sign on each principal component of the
      patches, which keeps their power on each.
    - "clone_kurtosis": along the filters, on Gaussian patches of the same mean and covariance.

    A filter below 0.001 of the longest one's length is dead, and has NaN. The callback can also be
    called by itself, on anything that ``first_layer`` takes.

    Args:
        images: (count, channels, height, width), or a list of (channels, height, width) of any
            sizes, scaled as the network sees them. ``n`` patches are drawn from them once.

    >>> import torch
    >>> images = np.random.default_rng(0).laplace(size=(50, 1, 32, 32))
    >>> one_pixel = torch.eye(9).reshape(9, 1, 3, 3)
    >>> found = filter_kurtosis(images)(one_pixel)
    >>> [round(found[name]) for name in ("median_kurtosis", "median_clone_kurtosis")]
    [3, 0]
    """
    pictures = _checked_images(images)
    n = integer("n", n, 4)
    key = with_role(Key.from_rng(rng), Role.TEST)

    @cache
    def patches_for(shape: tuple[int, ...]) -> _Patches:
        return _Patches(pictures, shape, n, key)

    def measure(network: Any, step: int = 0, row: int = 0, /) -> dict[str, Any]:
        filters = first_layer(network, layer)
        found = patches_for(filters.shape).kurtoses(filters.reshape(len(filters), -1))
        return found | {f"median_{name}": _median(values) for name, values in found.items()}

    return measure


class _Patches:
    """For filters of one shape. The controls' draws are fixed, so that curves are smooth."""

    def __init__(self, images: list[Array], shape: tuple[int, ...], n: int, key: Key) -> None:
        count, channels, height, width = shape
        if channels != len(images[0]):
            raise ValueError(
                f"the filters have {channels} channels, and images has {len(images[0])}; "
                "each image must be (channels, height, width)"
            )
        dim = channels * height * width
        check_memory(f"n = {n:,} patches of {dim:,} values", 24 * (n + dim) * dim)
        self._real = patches(images, (height, width), n, key)
        mean, cov = sample_moments(self._real)
        self._clone = Gaussian(mean=mean, cov=cov).sample(n, rng=key.substream(1))
        self._components = np.linalg.eigh(cov).eigenvectors
        self._noise = Gaussian(dim=dim).sample(count, rng=key.substream(2))
        self._signs = np.sign(Gaussian(dim=dim).sample(count, rng=key.substream(3)))

    def kurtoses(self, filters: Array) -> dict[str, Array]:
        lengths = np.linalg.norm(filters, axis=1)
        alive = lengths > _DEAD * lengths.max()  # none, if a weight is not finite
        units = filters[alive] / lengths[alive, None]
        matched = (units @ self._components * self._signs[alive]) @ self._components.T

        def along(directions: Array, x: Array) -> Array:
            kurtosis = np.full(len(filters), np.nan)
            if alive.any():
                kurtosis[alive] = excess_kurtosis(x @ directions.T)
            return kurtosis

        return {
            "kurtosis": along(units, self._real),
            "random_kurtosis": along(self._noise[alive], self._real),
            "matched_kurtosis": along(matched, self._real),
            "clone_kurtosis": along(units, self._clone),
        }


def _median(values: Array) -> float:
    return np.nan if np.isnan(values).all() else float(np.nanmedian(values))


def _checked_images(images: Any) -> list[Array]:
    pictures = [
        real_array("images", on_host(image) if isinstance(image, Tensor) else image)
        for image in images
    ]
    shapes = {picture.shape for picture in pictures}
    if {len(shape) for shape in shapes} != {3} or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(
            "images must hold one or more of shape (channels, height, width), with the same "
            f"channels, got the shapes {sorted(shapes)[:3]}"
        )
    if not all(np.isfinite(picture).all() for picture in pictures):
        raise ValueError("images must have finite pixels")
    return pictures
