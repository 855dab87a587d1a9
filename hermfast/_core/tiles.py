"""Tiles: blocks of rows small enough to stay in cache and to keep each kernel call short."""

from collections.abc import Iterator

_TILE_VALUES = 1 << 19
_TILE_PRODUCTS = 1 << 29


def tile_rows(dim: int, products_per_row: int = 1, multiple: int = 1) -> int:
    """Rows per tile, bounded by memory and by work, as a positive multiple of ``multiple``."""
    rows = min(_TILE_VALUES // dim, _TILE_PRODUCTS // products_per_row)
    return max(1, rows // multiple) * multiple


def spans(first: int, last: int, step: int) -> Iterator[slice]:
    """Cut range(first, last) into slices of at most ``step``."""
    return (slice(row, min(row + step, last)) for row in range(first, last, step))
