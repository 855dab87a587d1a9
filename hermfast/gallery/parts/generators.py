"""The GAN behind an experiment, trained once and then kept in the user's cache."""

import contextlib
import hashlib
import warnings
from typing import Annotated, Literal

from pydantic import Field

import hermfast as hf
from hermfast._version import __version__
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.file_reading import FileReading
from hermfast.experiments.settings.schema import Count, Index
from hermfast.io.readers.fashion import cache_folder
from hermfast.io.readers.labelled import read_samples


class Generator(FileReading):
    """One class of Fashion-MNIST, or the rows of ``file``, and the options of ``fit_gan``."""

    folder: str | None = None
    label: Annotated[int, Field(ge=0, le=9)] = 0
    init: Literal["bias", "literal"] = "bias"
    latents: Count = 100
    width: Count = 128
    epochs: Count = 100
    batch_size: Count = 48
    lr: float = 1e-4
    seed: Index = 0


def trained(settings: Generator, context: Context) -> hf.TanhGenerator:
    if settings.file is None:
        x = hf.fashion_mnist(label=settings.label, folder=settings.folder)[0]
    else:
        array = read_samples(settings.file, settings.read_options()).values
        x = array.reshape(*array.shape[:1], -1)
    recipe = settings.model_dump(exclude={*FileReading.model_fields, "folder", "label", "seed"})
    identity = repr((__version__, recipe, settings.seed, x.shape, x.dtype)).encode() + x.tobytes()
    path = cache_folder() / "generators" / f"{hashlib.sha256(identity).hexdigest()[:24]}.npz"
    with contextlib.suppress(OSError, ValueError):  # absent or damaged, so train it again
        return hf.load(path)
    generator = hf.fit_gan(
        x,
        **recipe,
        rng=settings.seed,
        checkpoint=context.checkpoint("generator"),
        progress=context.progress,
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        hf.save(path, generator)
    except OSError as error:
        warnings.warn(f"the generator could not be cached: {error}", stacklevel=2)
    return generator
