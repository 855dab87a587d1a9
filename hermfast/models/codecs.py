"""The fields that stand for each source: in a saved file, and in the identity of a run."""

from hermfast.io.archive import Codec, attributes, plain_codec
from hermfast.io.registry import constructor
from hermfast.key import Key
from hermfast.models.classification import Classification
from hermfast.models.clones import clone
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

_MIXED_FIELDS = (
    *("dim", "mean_norm", "cov_snr", "cumulant_snr", "correlated"),
    *("rank", "alignment", "latent", "basis"),
)
_HERMITE_FIELDS = "coef", "dim", "F", "W", "b", "latent_mean", "latent_cov"

SOURCES = {
    "Key": Codec(
        Key,
        lambda key: {"hex": f"{key.value:016x}", "replica": key.replica, "purpose": key.purpose},
        lambda hex, replica, purpose: Key(int(hex, 16), replica, purpose),
    ),
    "Gaussian": Codec(Gaussian, lambda g: {"mean": g.mean(), "cov": g._cov}, Gaussian),
    "GaussianEquivalent": Codec(
        GaussianEquivalent, attributes("source"), lambda source: source.gaussian_equivalent()
    ),
    "HermiteModel": plain_codec(HermiteModel, *_HERMITE_FIELDS),
    "Expansion": Codec(
        Expansion,
        lambda model: attributes(*_HERMITE_FIELDS)(model) | {"truncation": vars(model.truncation)},
        lambda truncation, **rest: Expansion(**rest, truncation=Truncation(**truncation)),
    ),
    "TanhGenerator": plain_codec(TanhGenerator, "F", "b", "offset", "scale"),
    "Rung": plain_codec(Rung, "coef", "order", "dim", "F", "W"),
    "SpikedCumulant": plain_codec(SpikedCumulant, "dim", "snr", "latent", "spike"),
    "MixedCumulant": plain_codec(MixedCumulant, *_MIXED_FIELDS),
    "PlantedEquivalent": plain_codec(PlantedEquivalent, "source"),
    "NLGP": plain_codec(NLGP, "shape", "xi", "gain", "power", "periodic"),
    "Marginals": plain_codec(Marginals, "x"),
    "Mixture": plain_codec(Mixture, "models", "labels", "weights", "bounds", "classes"),
    "Teacher": plain_codec(Teacher, "dim", "links", "noise", "basis"),
    "Repeated": plain_codec(Repeated, "task", "times", "batch_size"),
    "MatrixTensor": Codec(
        MatrixTensor,
        attributes("dim", "order", "matrix_noise", "tensor_noise", "key"),
        lambda key, **rest: MatrixTensor(**rest, rng=key),
    ),
    "Classification": plain_codec(Classification, "negative", "positive"),
    "Dataset": plain_codec(Dataset, "x", "y", "shuffle", "classes"),
}

for _public in (
    *(Gaussian, HermiteModel, HermiteModel.from_moments, HermiteModel.from_activation),
    *(HermiteModel.fit, TanhGenerator, SpikedCumulant, MixedCumulant, NLGP, Mixture, Teacher),
    *(Repeated, MatrixTensor, Classification, Dataset, clone),
):
    constructor(_public)
