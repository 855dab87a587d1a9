"""Saving and loading. docs/formats.md describes the file."""

import io
import json
import platform
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

import numba
import numpy as np

from hermfast._backends import backend
from hermfast._checks import real_array
from hermfast._files import PathLike, atomic_writer
from hermfast._gpu import on_gpu
from hermfast._version import __version__
from hermfast.key import Key
from hermfast.learners.network import PARAMETERS, TwoLayerNet
from hermfast.models.classification import Classification
from hermfast.models.dataset import Dataset
from hermfast.models.gaussian import Gaussian, GaussianEquivalent
from hermfast.models.generator import TanhGenerator
from hermfast.models.hermite_model import Expansion, HermiteModel, Rung
from hermfast.models.marginals import Marginals
from hermfast.models.matrix_tensor import MatrixTensor
from hermfast.models.mixed import MixedCumulant
from hermfast.models.mixture import Mixture
from hermfast.models.nlgp import NLGP
from hermfast.models.planted import PlantedEquivalent
from hermfast.models.repeated import Repeated
from hermfast.models.spiked import SpikedCumulant
from hermfast.models.teacher import Teacher
from hermfast.result import Result
from hermfast_kernels.types import Array

FORMAT_VERSION = 1
_HEADER = "header"
_MIXED_FIELDS = (
    *("dim", "mean_norm", "cov_snr", "cumulant_snr", "correlated"),
    *("rank", "alignment", "latent", "basis"),
)
_HERMITE_FIELDS = "coef", "dim", "F", "W", "b", "latent_mean", "latent_cov"


class _Codec(NamedTuple):
    """How one class becomes named fields, and how they become an instance again."""

    cls: type
    split: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]


def _attributes(*names: str) -> Callable[[Any], dict[str, Any]]:
    return lambda obj: {name: getattr(obj, name) for name in names}


def _plain(cls: type, *names: str) -> _Codec:
    """For a class whose arguments are also its attributes."""
    return _Codec(cls, _attributes(*names), cls)


def _build_network(
    activation: str, parametrization: str, scale: float, W: Array, b: Array, a: Array, c: float
) -> TwoLayerNet:
    width, dim = W.shape
    kind: dict[str, Any] = {"activation": activation, "parametrization": parametrization}
    net = TwoLayerNet(dim, width, dtype=W.dtype.name, rng=0, **kind)
    net.scale, net.W, net.b, net.a = float(scale), W, b, a
    net._weights["c"][0] = c  # NaN after a divergence, which assignment refuses
    return net


_CODECS = {
    "Key": _Codec(
        Key,
        lambda key: {"hex": f"{key.value:016x}", "replica": key.replica, "purpose": key.purpose},
        lambda hex, replica, purpose: Key(int(hex, 16), replica, purpose),
    ),
    "Gaussian": _Codec(Gaussian, lambda g: {"mean": g.mean(), "cov": g._cov}, Gaussian),
    "GaussianEquivalent": _Codec(
        GaussianEquivalent, _attributes("source"), lambda source: source.gaussian_equivalent()
    ),
    "HermiteModel": _plain(HermiteModel, *_HERMITE_FIELDS),
    "Expansion": _plain(Expansion, *_HERMITE_FIELDS, "truncation"),
    "TanhGenerator": _plain(TanhGenerator, "F", "b", "offset", "scale"),
    "Rung": _plain(Rung, "coef", "order", "dim", "F", "W"),
    "SpikedCumulant": _plain(SpikedCumulant, "dim", "snr", "latent", "spike"),
    "MixedCumulant": _plain(MixedCumulant, *_MIXED_FIELDS),
    "PlantedEquivalent": _plain(PlantedEquivalent, "source"),
    "NLGP": _plain(NLGP, "shape", "xi", "gain", "power", "periodic"),
    "Marginals": _plain(Marginals, "x"),
    "Mixture": _plain(Mixture, "models", "labels", "weights", "bounds"),
    "Teacher": _plain(Teacher, "dim", "links", "noise", "basis"),
    "Repeated": _plain(Repeated, "task", "times", "batch_size"),
    "MatrixTensor": _Codec(
        MatrixTensor,
        _attributes("dim", "order", "matrix_noise", "tensor_noise", "key"),
        lambda key, **rest: MatrixTensor(**rest, rng=key),
    ),
    "Classification": _plain(Classification, "negative", "positive"),
    "Dataset": _plain(Dataset, "x", "y", "shuffle"),
    "TwoLayerNet": _Codec(
        TwoLayerNet,
        _attributes("activation", "parametrization", "scale", *PARAMETERS),
        _build_network,
    ),
    "Result": _plain(Result, *(field.name for field in fields(Result))),
}
_KINDS = {codec.cls: kind for kind, codec in _CODECS.items()}


def save(path: PathLike, obj: object) -> None:
    """Write a model, task, network, key or Result, or a list or dict of them, to one file.

    The file is an ``.npz`` without pickles, under exactly the name given. An earlier file of that
    name is replaced only once the new one is complete.

    >>> import tempfile, hermfast as hf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/model.npz", hf.Gaussian(dim=3))
    ...     load(f"{folder}/model.npz")
    Gaussian(dim=3)
    """
    if type(path) in _KINDS:
        raise TypeError(f"path must come first, as in save(path, obj), got {type(path).__name__}")
    arrays: dict[str, Array] = {}
    content = _encode(obj, "", arrays)
    header = {
        "format": "hermfast",
        "version": FORMAT_VERSION,
        "kind": content["kind"] if isinstance(content, dict) else "value",
        "libraries": library_versions(),
        "content": content,
    }
    arrays[_HEADER] = np.array(json.dumps(header, allow_nan=False))
    with atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: PathLike, *, device: str = "cpu") -> Any:
    """Read what ``save`` wrote. A damaged, foreign or too new file raises ValueError.

    A file belongs to no device: the networks in it are placed on ``device``.
    """
    return _read(path) if backend(device).name == "cpu" else _placed(_read(path), device)


def _placed(obj: Any, device: str) -> Any:
    if isinstance(obj, list):
        return [_placed(item, device) for item in obj]
    if isinstance(obj, dict):
        return {name: _placed(item, device) for name, item in obj.items()}
    return obj.to(device) if isinstance(obj, TwoLayerNet) else obj


def _read(path: PathLike) -> Any:
    with open(path, "rb") as file:
        if file.read(4) != b"PK\x03\x04":
            raise ValueError(f"{path} is not a hermfast file: it is not an .npz archive")
        try:
            with zipfile.ZipFile(file) as archive:
                header = _read_header(archive)
                return _decode(header["content"], archive)
        except _Unreadable as error:
            raise ValueError(f"{path} {error}") from None
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def library_versions() -> dict[str, str]:
    return {
        "hermfast": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "numba": numba.__version__,
    }


class _Unreadable(Exception):
    """A sound file that is not for this version; the text continues a sentence about it."""


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError),
)


def _encode(obj: Any, place: str, arrays: dict[str, Array]) -> Any:
    """JSON for an object. Its arrays are added to ``arrays``, named by their place in it."""

    def children(items: Any) -> dict[str, Any]:
        return {k: _encode(v, f"{place}.{k}" if place else str(k), arrays) for k, v in items}

    if on_gpu(obj):
        obj = real_array(place or "obj", obj)
    if isinstance(obj, np.generic):
        obj = obj.item()
    if isinstance(obj, float) and not np.isfinite(obj):
        return {"kind": "float", "value": str(obj)}
    if obj is None or isinstance(obj, bool | int | float | str):
        return obj
    if type(obj) is np.ndarray and not obj.dtype.hasobject:
        name = re.sub(r"[^\w.+=, -]", "_", place) or "array"
        while name in arrays or name == _HEADER:
            name += "_"
        arrays[name] = obj
        return {"kind": "array", "name": name}
    if isinstance(obj, list | tuple):
        return {"kind": "list", "items": list(children(enumerate(obj)).values())}
    if isinstance(obj, dict) and all(isinstance(name, str) for name in obj):
        return {"kind": "dict", "fields": children(obj.items())}
    if type(obj) in _KINDS:
        kind = _KINDS[type(obj)]
        return {"kind": kind, "fields": children(_CODECS[kind].split(obj).items())}
    raise TypeError(
        f"cannot save {type(obj).__name__}{f' at {place}' if place else ''}: obj must be made of "
        f"{', '.join(_CODECS)}, arrays, numbers, strings, lists and dicts with string keys"
    )


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    if not isinstance(node, dict):
        return node
    kind = node["kind"]
    if kind == "float":
        return float(node["value"])
    if kind == "array":
        return _read_array(archive, node["name"])
    if kind == "list":
        return [_decode(item, archive) for item in node["items"]]
    if kind != "dict" and kind not in _CODECS:
        raise _Unreadable(f"holds a {kind}, which hermfast {__version__} does not know; upgrade it")
    values = {name: _decode(child, archive) for name, child in node["fields"].items()}
    return values if kind == "dict" else _CODECS[kind].build(**values)


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    # Reading the bytes first checks their CRC before any declared shape is believed.
    return np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    if f"{_HEADER}.npy" not in archive.namelist():
        raise _Unreadable("is not a hermfast file: it has no header; try numpy.load")
    header = json.loads(_read_array(archive, _HEADER).item())
    if not isinstance(header, dict) or header.get("format") != "hermfast":
        raise _Unreadable("is not a hermfast file: its header is of another format")
    if header["version"] > FORMAT_VERSION:
        raise _Unreadable(
            f"has format version {header['version']}, and hermfast {__version__} reads up to "
            f"{FORMAT_VERSION}; upgrade it"
        )
    return header
