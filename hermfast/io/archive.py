"""The container behind every saved file, which docs/formats.md describes."""

import enum
import io
import json
import platform
import re
import zipfile
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import IO, Any, NamedTuple, NoReturn

import numba
import numpy as np

from hermfast._core.checks import real_array
from hermfast._core.gpu import on_gpu
from hermfast._core.samples import is_source
from hermfast._version import __version__
from hermfast.io.arguments import arguments_of, construct, records_arguments
from hermfast.io.files import PathLike, reading
from hermfast.io.rebuilding import check_rebuilds
from hermfast.io.registry import DECLARED, UnknownFunctionError, is_declared, users_classes
from hermfast_kernels.types import Array

FORMAT_VERSION = 1
NOTES = "_hermfast_notes"  # an attribute: JSON that is saved beside an object's fields
_HEADER = "header"


class ForeignFileError(ValueError):
    """An undamaged archive, but of another program or of a later version."""


class UnknownKindError(ForeignFileError):
    """It holds a class or a function that is not known here."""


def write_archive(file: IO[bytes], obj: object) -> None:
    arrays: dict[str, Array] = {}
    content = _Encoder(arrays).encode(obj, "")
    header = {
        "format": "hermfast",
        "version": FORMAT_VERSION,
        "kind": content["kind"] if isinstance(content, dict) else "value",
        "libraries": library_versions(),
        "content": content,
    }
    arrays[_HEADER] = np.array(json.dumps(header, allow_nan=False))
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: PathLike | IO[bytes], without: Collection[str] = ()) -> Any:
    """``without`` names entries of a saved dict that need not be read."""
    with reading(path) as file:
        if file.read(4) != b"PK\x03\x04":
            raise ValueError(f"{path} is not a hermfast file: it is not an .npz archive")
        try:
            with zipfile.ZipFile(file) as archive:
                content = _read_header(archive)["content"]
                for name in without:
                    content["fields"].pop(name, None)
                return _decode(content, archive)
        except ForeignFileError as error:
            raise type(error)(f"{path} {error}") from error.__cause__
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def saved_content(path: PathLike) -> Any:
    """What a file holds, as JSON, with nothing built. None for any other file or a folder."""
    with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _read_header(archive)["content"]
    return None


def library_versions() -> dict[str, str]:
    return {
        "hermfast": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "numba": numba.__version__,
    }


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError),
)


class _Encoder(NamedTuple):
    """Makes JSON of an object. Its arrays are added to ``arrays``, named by their place in it."""

    arrays: dict[str, Array]
    owner: str = ""  # the user's class, if these are its arguments

    def encode(self, obj: Any, place: str) -> Any:
        if self.owner and (isinstance(obj, enum.Enum) or hasattr(obj, "_asdict")):
            self._refuse(obj, place)  # it would load as a bare value or tuple
        if on_gpu(obj):
            obj = real_array(place or "obj", obj)
        if isinstance(obj, np.generic):
            obj = obj.item()
        if isinstance(obj, float) and not np.isfinite(obj):
            return {"kind": "float", "value": str(obj)}
        if obj is None or isinstance(obj, bool | int | float | str):
            return obj
        if type(obj) is np.ndarray and not obj.dtype.hasobject:
            return {"kind": "array", "name": self._add_array(obj, place)}
        if isinstance(obj, list | tuple):
            # A user's constructor gets back what it was given. Ours take either.
            kind = "tuple" if self.owner and isinstance(obj, tuple) else "list"
            return {
                "kind": kind,
                "items": list(self._children(dict(enumerate(obj)), place).values()),
            }
        is_table = isinstance(obj, dict if self.owner else Mapping)
        if is_table and all(isinstance(name, str) for name in obj):
            return {"kind": "dict", "fields": self._children(obj, place)}
        cls = type(obj)
        if is_declared(cls):
            declaration = DECLARED[cls.__name__]
            saved = declaration.fields(obj) | declaration.for_files(obj)
            fields = self._replace(owner="")._children(saved, place)
            node = {"kind": cls.__name__, "fields": fields}
            return node | {"notes": vars(obj)[NOTES]} if hasattr(obj, NOTES) else node
        arguments = arguments_of(obj)
        if arguments is None:
            self._refuse(obj, place)
        fields = self._replace(owner=cls.__name__)._children(arguments, place)
        check_rebuilds(obj, arguments)
        origin = {"class": cls.__name__, "module": cls.__module__}
        return {"kind": "registered", **origin, "fields": fields}

    def _refuse(self, obj: Any, place: str) -> NoReturn:
        where = f" at {place}" if place else ""
        raise TypeError(f"cannot save {type(obj).__name__}{where}: {self._why_not(obj, place)}")

    def _children(self, values: Mapping[Any, Any], place: str) -> dict[str, Any]:
        prefix = f"{place}." if place else ""
        return {name: self.encode(value, f"{prefix}{name}") for name, value in values.items()}

    def _add_array(self, array: Array, place: str) -> str:
        name = re.sub(r"[^\w.+=, -]", "_", place) or "array"
        while name in self.arrays or name == _HEADER:
            name += "_"
        self.arrays[name] = array
        return name

    def _why_not(self, obj: Any, place: str) -> str:
        if records_arguments(type(obj)):
            return (
                "its arguments are not known, since it was built before its class was registered "
                "or its __getstate__ dropped them. Build it again"
            )
        if is_source(obj):
            return "its class is not registered. Put @hermfast.register above that class itself"
        holds = (
            "a file holds only hermfast's own sources, networks, keys and results, registered "
            "sources, arrays, numbers, strings, and lists and dicts with string keys"
        )
        if callable(obj) and place.endswith(("link", "activation")):
            return (
                "a file holds no code, and this function is not a formula. Put @hermfast.register "
                "above it, so that it is saved by its name, or write it as a formula"
            )
        if self.owner:
            return f"it is an argument of {self.owner}, and {holds}. Pass a name or a seed instead"
        return f"{holds}. Leave it out, or save its settings in its place"


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    if not isinstance(node, dict):
        return node
    kind = node["kind"]
    if kind == "float":
        return float(node["value"])
    if kind == "array":
        return _read_array(archive, node["name"])
    if kind in ("list", "tuple"):
        items = [_decode(item, archive) for item in node["items"]]
        return items if kind == "list" else tuple(items)
    if kind not in ("dict", "registered", *DECLARED):
        raise UnknownKindError(
            f"holds a {kind}, which hermfast {__version__} does not know; upgrade it"
        )
    values = {name: _decode(child, archive) for name, child in node["fields"].items()}
    if kind == "registered":
        return _build_registered(node["class"], node["module"], values)
    if kind == "dict":
        return values
    try:
        obj = DECLARED[kind].build(**values)
    except UnknownFunctionError as error:
        raise UnknownKindError(f"holds a {kind} that cannot be built: {error}") from None
    if "notes" in node:
        vars(obj)[NOTES] = dict(node["notes"])
    return obj


def _build_registered(name: str, module: str, arguments: dict[str, Any]) -> Any:
    """The module is only a hint for the user: a file never imports anything."""
    if name not in users_classes():
        hint = "MODULE" if module == "__main__" else module
        raise UnknownKindError(
            f"holds a {name}, which is not registered; first import the module that defines it "
            f"with @hermfast.register (on the command line, --import {hint})"
        )
    try:
        return construct(users_classes()[name], arguments)
    except _DAMAGE as error:
        raise ForeignFileError(
            f"holds a {name}, but the class of that name refuses the saved arguments "
            f"({type(error).__name__}: {error}); register the version that saved it"
        ) from error


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    # Reading the bytes first checks their CRC before any declared shape is believed.
    return np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    if f"{_HEADER}.npy" not in archive.namelist():
        raise ForeignFileError("is not a hermfast file: it has no header; try numpy.load")
    header = json.loads(_read_array(archive, _HEADER).item())
    if not isinstance(header, dict) or header.get("format") != "hermfast":
        raise ForeignFileError("is not a hermfast file: its header is of another format")
    if header["version"] > FORMAT_VERSION:
        raise ForeignFileError(
            f"has format version {header['version']}, and hermfast {__version__} reads up to "
            f"{FORMAT_VERSION}; upgrade it"
        )
    return header
