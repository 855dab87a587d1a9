"""Saving and loading."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import IO, Any

from hermfast._core.backends import choose_backend
from hermfast.io.archive import Codec, attributes, read_archive, write_archive
from hermfast.io.files import PathLike, writing
from hermfast.learners.network.two_layer import NETWORK_CODEC, TwoLayerNet
from hermfast.learners.network.variants import labels_from_settings
from hermfast.models.codecs import SOURCES
from hermfast.result import Result


def _build_result(**values: Any) -> Result:
    result = Result(**values)
    if result.labels:
        return result
    # Version 0.1.0 left rows with different settings unlabelled.
    return replace(result, labels=labels_from_settings(result.settings))


CODECS = SOURCES | {
    "TwoLayerNet": NETWORK_CODEC,
    "Result": Codec(Result, attributes(*(field.name for field in fields(Result))), _build_result),
}


def save(path: PathLike | IO[bytes], obj: object) -> None:
    """Write a model, task, network, key or Result, or a list or dict of them, to one file.

    The file is an ``.npz`` without pickles, under exactly the name given. An earlier file of that
    name is replaced only once the new one is complete. ``path`` may also be an open binary file.

    >>> import tempfile, hermfast as hf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/model.npz", hf.Gaussian(dim=3))
    ...     load(f"{folder}/model.npz")
    Gaussian(dim=3)
    """
    if any(type(path) is codec.cls for codec in CODECS.values()):
        raise TypeError(f"path must come first, as in save(path, obj), got {type(path).__name__}")
    with writing(path) as file:
        write_archive(file, obj, CODECS)


def load(path: PathLike | IO[bytes], *, device: str = "cpu") -> Any:
    """Read what ``save`` wrote. A damaged, foreign or too new file raises ValueError.

    A file belongs to no device: the networks in it are placed on ``device``. ``save`` has an
    example.
    """
    on_cpu = choose_backend(device).uses_host_memory
    if isinstance(path, str | os.PathLike) and Path(path).is_dir():
        raise ValueError(
            f"{path} is a folder, and load reads one file. For a run, load "
            f"{Path(path, 'result.npz')}; for a sweep, call load_sweep"
        )
    obj = read_archive(path, CODECS)
    return obj if on_cpu else _placed(obj, device)


def _placed(obj: Any, device: str) -> Any:
    if isinstance(obj, list):
        return [_placed(item, device) for item in obj]
    if isinstance(obj, dict):
        return {name: _placed(item, device) for name, item in obj.items()}
    return obj.to(device) if isinstance(obj, TwoLayerNet) else obj
