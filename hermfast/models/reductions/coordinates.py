"""A reduced task's rows in the few coordinates of the overlap engine."""

import numpy as np

from hermfast._core.backends import backend_of
from hermfast.key import OWN_SUBSTREAMS, Key, Part, numbered_key, stream, with_part
from hermfast.models.reductions.task import ReducedTask
from hermfast_kernels.cpu.overlap.rotation import to_bartlett
from hermfast_kernels.scalar.bartlett import Layout
from hermfast_kernels.types import Array


def own_keys(key: Key) -> tuple[Key, Key]:
    """Those of the normals and of the words that the engine adds to a task's rows."""
    chain = with_part(key, Part.CHAIN)
    return chain.substream(OWN_SUBSTREAMS), chain.substream(OWN_SUBSTREAMS + 1)


def rows_in_coordinates(
    reduced: ReducedTask, layout: Layout, given: Array, drawn: Array, key: Key, start: int,
    first_row: int = 0,
) -> tuple[Array, Array]:  # fmt: skip
    """x and y, from the rows that ``reduced.task`` drew, in a phase that began at ``first_row``.

    Each token of x has ``layout.most`` coordinates, and so has a denoiser's label.
    """
    rows = len(given)
    spreads, y = reduced.decoded_rows(drawn, key, start)
    of_normals, of_words = own_keys(key)
    if first_row:  # with fewer coordinates a row, it would read an earlier phase's normals again
        of_normals = numbered_key(of_normals, first_row)
        of_words = numbered_key(of_words, first_row)
    white = backend_of(given).empty((rows, reduced.vectors, layout.most), given.dtype)
    of_normals.fill_normal(white.reshape(rows, -1), start)
    if layout.most > layout.kept:
        words = np.empty((rows, reduced.vectors), np.uint32)
        of_words.fill_words(words, start)
        to_bartlett(white, words, layout, start - first_row, stream(of_words), start)
    tokens = white[:, : reduced.tokens] * spreads[:, None, None]
    tokens[:, :, : layout.given] = given.reshape(rows, reduced.tokens, -1)
    x = tokens.reshape(rows, -1)
    if reduced.denoising is None:
        return x, y
    noisy = white[:, -1].copy()
    y = x if reduced.denoising.target == "clean" else noisy.copy()
    reduced.denoising._mix(noisy, x)
    return noisy, y
