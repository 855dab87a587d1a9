"""Separating what a signal's power spectrum holds from what its phases hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from hermfast._core.checks import parameter, real_array
from hermfast._core.samples import precision_of
from hermfast.key import Key, Rng
from hermfast_kernels.types import Array

__all__ = ["surrogate", "swap"]


def swap(amplitude: ArrayLike, phase: ArrayLike, *, axes: int | Sequence[int] = (-2, -1)) -> Array:
    """The real signal whose Fourier transform is |F amplitude| · exp(i arg F phase).

    Both are (..., height, width), and their leading axes broadcast. ``axes`` are those to
    transform: (0, 1) for an image with channels last, or -1 for series. Where ``phase`` has no
    power, its phase counts as 0. The result is float32 if both are, and else float64.

    >>> swap([0, 2, 0, 0], [0, 0, 0, 1], axes=-1).round(9) + 0  # a shift is all in the phases
    array([0., 0., 0., 2.])
    """
    sizes, amplitude_dtype = _signal("amplitude", amplitude)
    angles, phase_dtype = _signal("phase", phase)
    along = _from_the_end(axes, min(sizes.ndim, angles.ndim))
    try:
        np.broadcast_shapes(sizes.shape, angles.shape)
        fits = all(sizes.shape[axis] == angles.shape[axis] for axis in along)
    except ValueError:
        fits = False
    if not fits:
        raise ValueError(
            f"amplitude and phase must have one shape, got {sizes.shape} and {angles.shape}"
        )
    spectrum = np.abs(np.fft.fftn(sizes, axes=along)) * _phases(angles, along)
    return np.fft.ifftn(spectrum, axes=along).real.astype(
        np.result_type(amplitude_dtype, phase_dtype)
    )


def surrogate(x: ArrayLike, *, axes: int | Sequence[int] = (-2, -1), rng: Rng = None) -> Array:
    """x with uniformly random phases: the same mean and power spectrum, and nothing else.

    x is (..., height, width), and each image, or channel, gets its own phases. ``axes`` and the
    dtype are as in ``swap``.

    >>> x = np.arange(12.0).reshape(3, 4)
    >>> np.allclose(abs(np.fft.fft2(surrogate(x, rng=0))), abs(np.fft.fft2(x)))
    True
    """
    signal, dtype = _signal("x", x)
    along = _from_the_end(axes, signal.ndim)
    noise = np.empty(signal.shape)
    # White noise has uniform phases with just the symmetry that keeps a signal real.
    Key.from_rng(rng).fill_normal(noise.reshape(-1))
    mean = signal.mean(axis=along, keepdims=True)
    return (swap(signal - mean, noise, axes=along) + mean).astype(dtype)


def _signal(name: str, value: Any) -> tuple[Array, np.dtype]:
    given = real_array(name, value)
    dtype = precision_of(given)
    return parameter(name, given, tuple(range(1, 33)), "(..., height, width)"), dtype


def _from_the_end(axes: Any, ndim: int) -> tuple[int, ...]:
    try:
        return tuple(axis - ndim for axis in normalize_axis_tuple(axes, ndim))
    except (TypeError, ValueError):
        raise ValueError(
            f"axes must be distinct axes of an array with {ndim} axes, got {axes!r}"
        ) from None


def _phases(x: Array, axes: tuple[int, ...]) -> Array:
    spectrum = np.fft.fftn(x, axes=axes)
    # Made exactly that of a real signal, since rounding would turn a faint mode's phase.
    spectrum += np.roll(np.flip(spectrum, axes), 1, axes).conj()
    sizes = np.abs(spectrum)
    powered = sizes > 1e-14 * sizes.max(axis=axes, keepdims=True)
    return np.where(powered, spectrum / np.where(powered, sizes, 1), 1)
