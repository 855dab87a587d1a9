"""Saving and loading: the fields that stand for each class in a file."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from hermfast._archive import Codec, read_archive, write_archive
from hermfast._backends import backend
from hermfast._files import PathLike, atomic_writer
from hermfast.key import Key
from hermfast.learners.network import PARAMETERS, TwoLayerNet
from hermfast.models.classification import Classification
from hermfast.models.dataset import Dataset
from hermfast.models.expansion import Truncation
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

_MIXED_FIELDS = (
    *("dim", "mean_norm", "cov_snr", "cumulant_snr", "correlated"),
    *("rank", "alignment", "latent", "basis"),
)
_HERMITE_FIELDS = "coef", "dim", "F", "W", "b", "latent_mean", "latent_cov"


def _attributes(*names: str) -> Callable[[Any], dict[str, Any]]:
    return lambda obj: {name: getattr(obj, name) for name in names}


def _plain(cls: type, *names: str) -> Codec:
    """For a class whose arguments are also its attributes."""
    return Codec(cls, _attributes(*names), cls)


def _build_network(
    activation: str, parametrization: str, scale: float, W: Array, b: Array, a: Array, c: float
) -> TwoLayerNet:
    width, dim = W.shape
    kind: dict[str, Any] = {"activation": activation, "parametrization": parametrization}
    net = TwoLayerNet(dim, width, dtype=W.dtype.name, rng=0, **kind)
    net.scale, net.W, net.b, net.a = float(scale), W, b, a
    net._weights["c"][0] = c  # NaN after a divergence, which assignment refuses
    return net


CODECS = {
    "Key": Codec(
        Key,
        lambda key: {"hex": f"{key.value:016x}", "replica": key.replica, "purpose": key.purpose},
        lambda hex, replica, purpose: Key(int(hex, 16), replica, purpose),
    ),
    "Gaussian": Codec(Gaussian, lambda g: {"mean": g.mean(), "cov": g._cov}, Gaussian),
    "GaussianEquivalent": Codec(
        GaussianEquivalent, _attributes("source"), lambda source: source.gaussian_equivalent()
    ),
    "HermiteModel": _plain(HermiteModel, *_HERMITE_FIELDS),
    "Expansion": Codec(
        Expansion,
        lambda model: _attributes(*_HERMITE_FIELDS)(model) | {"truncation": vars(model.truncation)},
        lambda truncation, **rest: Expansion(**rest, truncation=Truncation(**truncation)),
    ),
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
    "MatrixTensor": Codec(
        MatrixTensor,
        _attributes("dim", "order", "matrix_noise", "tensor_noise", "key"),
        lambda key, **rest: MatrixTensor(**rest, rng=key),
    ),
    "Classification": _plain(Classification, "negative", "positive"),
    "Dataset": _plain(Dataset, "x", "y", "shuffle"),
    "TwoLayerNet": Codec(
        TwoLayerNet,
        _attributes("activation", "parametrization", "scale", *PARAMETERS),
        _build_network,
    ),
    "Result": _plain(Result, *(field.name for field in fields(Result))),
}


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
    if any(type(path) is codec.cls for codec in CODECS.values()):
        raise TypeError(f"path must come first, as in save(path, obj), got {type(path).__name__}")
    with atomic_writer(path) as file:
        write_archive(file, obj, CODECS)


def load(path: PathLike, *, device: str = "cpu") -> Any:
    """Read what ``save`` wrote. A damaged, foreign or too new file raises ValueError.

    A file belongs to no device: the networks in it are placed on ``device``. ``save`` has an
    example.
    """
    on_cpu, obj = backend(device).name == "cpu", read_archive(path, CODECS)
    return obj if on_cpu else _placed(obj, device)


def _placed(obj: Any, device: str) -> Any:
    if isinstance(obj, list):
        return [_placed(item, device) for item in obj]
    if isinstance(obj, dict):
        return {name: _placed(item, device) for name, item in obj.items()}
    return obj.to(device) if isinstance(obj, TwoLayerNet) else obj
