"""Binary array formats. Every declared size is checked before anything is allocated for it."""

import contextlib
import gzip
import math
from io import BytesIO
from zipfile import ZipFile

import numpy as np

from hermfast.io.readers.choices import ReadError, ReadOptions, check_limit, choose_part, reading
from hermfast_kernels.types import Array

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_CIFAR_RECORD = 1 + 3 * 32 * 32


@reading("gzip")
def gunzip(packed: BytesIO, limit: int) -> BytesIO:
    """Unpacks twice, first only to count, since a gzip file's own figure cannot be trusted."""
    with gzip.open(packed) as file:
        size = file.seek(limit + 1)
        check_limit("it unpacks to at least", size, limit)
        file.seek(0)
        return BytesIO(file.read(size))


def is_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES


@reading("IDX")
def idx(file: BytesIO) -> Array:
    _, _, code, dimensions = file.read(4)
    shape = np.frombuffer(file.read(4 * dimensions), ">u4", dimensions or 1)
    return _rest_as_array(file, tuple(shape.tolist()), np.dtype(_IDX_TYPES[code]))


@reading(".npy")
def npy(file: BytesIO, options: ReadOptions) -> Array:
    form = np.lib.format
    is_first_version = form.read_magic(file) == (1, 0)
    read_header = form.read_array_header_1_0 if is_first_version else form.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.kind not in ("biufUS" if options.words else "biuf"):
        reason = ", which would need unpickling" if dtype.hasobject else ""
        raise ReadError(f"it must hold real numbers, but holds dtype {dtype}{reason}")
    array = _rest_as_array(file, shape[::-1] if fortran else shape, dtype)
    return array.T if fortran else array


@reading(".npz")
def npz(archive: ZipFile, options: ReadOptions) -> Array:
    members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
    if not members:
        raise ReadError("it is a zip archive with no .npy arrays; unpack it, or save it as CSV")
    member = members[choose_part("arrays", options.name, members)]
    check_limit(f"its array {member.filename} unpacks to", member.file_size, options.max_bytes)
    with archive.open(member) as file:
        return npy(BytesIO(file.read(member.file_size)), options)


def is_cifar(content: bytes) -> bool:
    """Whole records that each start with a label below 10, and are neither text nor valid IDX."""
    if not content or len(content) % _CIFAR_RECORD or max(content[::_CIFAR_RECORD]) > 9:
        return False
    if is_idx(content):
        with contextlib.suppress(ValueError):
            idx(BytesIO(content))
            return False
    return min(content[::_CIFAR_RECORD]) != ord("\t") or not content.isascii()


def cifar(file: BytesIO, options: ReadOptions) -> Array:
    records = np.frombuffer(file.getbuffer(), np.uint8).reshape(-1, _CIFAR_RECORD)
    if choose_part("arrays", options.name or "images", ("images", "labels")) == "labels":
        return records[:, 0].copy()
    return records[:, 1:].reshape(-1, 3, 32, 32)


def _rest_as_array(file: BytesIO, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    rest = file.getbuffer()[file.tell() :]
    size = math.prod(shape) * dtype.itemsize
    if size != len(rest) or min(shape, default=0) < 0:
        raise ValueError(f"shape {shape} takes {size:,} bytes, but {len(rest):,} follow")
    array = np.frombuffer(rest, dtype).reshape(shape)
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder())
