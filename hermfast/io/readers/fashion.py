"""Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from hermfast._core.checks import integer, one_of
from hermfast.io.files import PathLike
from hermfast.io.readers.files import read_array
from hermfast_kernels.types import Array

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
# As the authors publish them. Debian recompresses the files, so its copies have others.
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}


def cache_folder() -> Path:
    """The HERMFAST_CACHE variable, or else the system's place for a user's cache."""
    import pooch

    return Path(os.environ.get("HERMFAST_CACHE") or pooch.os_cache("hermfast"))


def fashion_mnist(
    split: str = "train", *, label: int | None = None, folder: PathLike | None = None
) -> tuple[Array, Array]:
    """Images, (n, 784) float32 in [−1, 1], and their classes, (n,), for "train" or "test".

    ``label`` keeps one class: ``fashion_mnist(label=0)`` gives the 6,000 T-shirts. The files come
    from ``folder``, else from Debian's dataset-fashion-mnist, else by a checked download into the
    user's cache.
    """
    prefix = "train" if one_of("split", split, ("train", "test")) == "train" else "t10k"
    label = None if label is None else integer("label", label, 0, 9)
    paths = [_find(f"{prefix}-{part}-ubyte.gz", folder) for part in ("images-idx3", "labels-idx1")]
    images, classes = map(read_array, paths)
    if classes.ndim != 1 or images.shape != (len(classes), 28, 28) or images.dtype != np.uint8:
        raise ValueError(
            f"{paths[0]} must hold a 28 × 28 image of bytes for each label, got shapes "
            f"{images.shape} and {classes.shape}"
        )
    keep = slice(None) if label is None else classes == label
    return images[keep].reshape(-1, 784) / np.float32(127.5) - 1, classes[keep].astype(np.int64)


def _find(name: str, folder: PathLike | None) -> Path:
    base = DEBIAN_FOLDER if folder is None else Path(folder).expanduser()
    for path in (base / name, base / name.removesuffix(".gz")):
        if path.is_file():
            return path
    if folder is not None:
        raise ValueError(f"folder must hold {name}, gzipped or not, but {base} does not")
    import pooch

    cache = cache_folder() / "fashion-mnist"
    try:
        return Path(pooch.retrieve(URL + name, CHECKSUMS[name], fname=name, path=cache))
    except (OSError, ValueError) as error:  # the latter for a wrong checksum
        problem = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise OSError(
            f"could not download Fashion-MNIST's {name} ({problem}). Install Debian's "
            f"dataset-fashion-mnist, or fetch the four files from {URL} on another machine, and "
            f"put them in {cache} or name their folder"
        ) from error
