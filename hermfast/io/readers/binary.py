"""Binary array formats. Every declared size is checked before anything is allocated for it."""

import contextlib
import gzip
import io
import math
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Collection
from typing import IO

import numpy as np

from hermfast._core.checks import one_of
from hermfast_kernels.types import Array

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_CIFAR_RECORD = 1 + 3 * 32 * 32
_PIECE = 1 << 20
_MAX_NPY_HEADER = 1 << 16
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    OverflowError,
    ValueError,
)


def check_limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f"{what} {size:,} bytes, above the limit of {limit:,}; raise it with max_bytes="
        )


def the_one(what: str, name: str | None, known: Collection[str]) -> str:
    """The name of the part to read, in a file that may have several."""
    if not known:
        raise ValueError(f"it holds no {what} with data")
    if name is None and len(known) > 1:
        raise ValueError(f"it holds several {what} ({', '.join(known)}); choose one with name=")
    return one_of("name", next(iter(known)) if name is None else name, known)


def read_exactly(file: IO[bytes] | gzip.GzipFile, size: int) -> bytearray:
    content = bytearray(size)
    done = 0
    while done < size and (piece := file.read(min(_PIECE, size - done))):
        content[done : done + len(piece)] = piece
        done += len(piece)
    if done < size or file.read(1):
        raise EOFError(f"expected {size:,} bytes")
    return content


def gunzipped(packed: bytearray, limit: int) -> bytearray:
    """Unpacks twice, first only to count, since a gzip file's own figure cannot be trusted."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            size = 0
            while size <= limit and (piece := file.read(_PIECE)):
                size += len(piece)
            if size <= limit:
                file.seek(0)
                return read_exactly(file, size)
    except _DAMAGE as error:
        raise ValueError(f"its gzip data are damaged: {error}") from None
    raise ValueError(
        f"it unpacks to more than the limit of {limit:,} bytes; raise it with max_bytes="
    )


def is_idx(content: bytearray) -> bool:
    return len(content) >= 4 and content[:2] == b"\0\0" and content[2] in _IDX_TYPES


def idx(content: bytearray) -> Array:
    start = 4 + 4 * content[3]
    if not 0 < content[3] <= 32 or len(content) < start:
        raise ValueError(f"its IDX header of {content[3]} dimensions is damaged or cut short")
    shape = tuple(np.frombuffer(content, ">u4", content[3], 4).tolist())
    return _body("IDX", content, start, shape, np.dtype(_IDX_TYPES[content[2]]))


def npy(content: bytearray, words: bool = False) -> Array:
    head = io.BytesIO(content[:_MAX_NPY_HEADER])
    form = np.lib.format
    try:
        with warnings.catch_warnings(action="ignore"):
            old = form.read_magic(head) == (1, 0)
            shape, fortran, dtype = (
                form.read_array_header_1_0 if old else form.read_array_header_2_0
            )(head)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"its .npy header is damaged: {error}") from None
    is_text = dtype.kind in "US" and dtype.itemsize > 0
    if dtype.kind not in "biuf" and not (words and is_text):
        reason = ", which would need unpickling" if dtype.hasobject else ""
        raise ValueError(f"it must hold real numbers, but holds dtype {dtype}{reason}")
    array = _body(".npy", content, head.tell(), shape[::-1] if fortran else shape, dtype)
    return array.T if fortran else array


def opened_zip(content: bytearray) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(io.BytesIO(content))
    except _DAMAGE as error:
        raise ValueError(f"its zip archive is damaged: {error}") from None


def npz(archive: zipfile.ZipFile, name: str | None, limit: int, words: bool) -> Array:
    members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
    if not members:
        raise ValueError("it is a zip archive with no .npy arrays; unpack it, or save it as CSV")
    member = members[the_one("arrays", name, members)]
    check_limit(f"its array {member.filename} unpacks to", member.file_size, limit)
    try:
        with archive.open(member) as file:
            unpacked = read_exactly(file, member.file_size)
    except _DAMAGE as error:
        raise ValueError(f"its array {member.filename} is damaged: {error}") from None
    return npy(unpacked, words)


def is_cifar(content: bytearray) -> bool:
    """Whole records that each start with a label below 10, and are neither text nor sound IDX."""
    if not content or len(content) % _CIFAR_RECORD or max(content[::_CIFAR_RECORD]) > 9:
        return False
    if is_idx(content):
        with contextlib.suppress(ValueError):
            idx(content.copy())
            return False
    return min(content[::_CIFAR_RECORD]) != ord("\t") or not content.isascii()


def cifar(content: bytearray, name: str | None) -> Array:
    records = np.frombuffer(content, np.uint8).reshape(-1, _CIFAR_RECORD)
    if one_of("name", "images" if name is None else name, ("images", "labels")) == "labels":
        return records[:, 0].copy()
    return records[:, 1:].reshape(-1, 3, 32, 32)


def _body(
    form: str, content: bytearray, start: int, shape: tuple[int, ...], dtype: np.dtype
) -> Array:
    declared = math.prod(shape) * dtype.itemsize
    held = len(content) - start
    if declared != held or min(shape, default=0) < 0:
        raise ValueError(
            f"its {form} header declares shape {shape}, or {declared:,} bytes, but {held:,} follow"
        )
    array = np.frombuffer(content, dtype, offset=start).reshape(shape)
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder())
