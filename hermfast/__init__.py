"""Fast online learning from non-Gaussian data. Rows are samples throughout."""

import importlib
from typing import TYPE_CHECKING, Any

from hermfast import cumulants, embed, fourier, hermite, measure, schedules, theory
from hermfast._core.gpu import DeviceError
from hermfast._core.power_fit import PowerLawFit
from hermfast._version import __version__
from hermfast.contrast import Contrast
from hermfast.io.readers.fashion import fashion_mnist
from hermfast.io.readers.files import read_array
from hermfast.key import Key
from hermfast.learners.gan import fit_gan
from hermfast.learners.ica.one_unit import one_unit_ica
from hermfast.learners.loop.checkpoint import Checkpoint
from hermfast.learners.loop.interrupted import last_interrupted
from hermfast.learners.loop.measuring import log_steps
from hermfast.learners.minimiser.minimise import minimise
from hermfast.learners.sphere.descent import spherical_descent
from hermfast.learners.sphere.recovery import PowerLaw, recovery_exponent
from hermfast.learners.sphere.sgd import spherical_sgd
from hermfast.learners.training.train import train
from hermfast.models.base import Model, Task
from hermfast.models.inputs.expansion import Truncation, TruncationWarning
from hermfast.models.inputs.fitting import FitQuality, fit_quality
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.generator import TanhGenerator
from hermfast.models.inputs.hermite_model import HermiteModel
from hermfast.models.inputs.hidden_manifold import HiddenManifold
from hermfast.models.inputs.independent import Independent
from hermfast.models.inputs.joint_gaussian import JointGaussian
from hermfast.models.inputs.matrix_tensor import MatrixTensor
from hermfast.models.inputs.mixed import MixedCumulant
from hermfast.models.inputs.nlgp import NLGP
from hermfast.models.inputs.spectra import power_law
from hermfast.models.inputs.spiked import SpikedCumulant
from hermfast.models.inputs.student_t import StudentT
from hermfast.models.inputs.tokens import Tokens
from hermfast.models.tasks.classification import Classification
from hermfast.models.tasks.clones import clone
from hermfast.models.tasks.dataset import Dataset
from hermfast.models.tasks.denoising import Denoising
from hermfast.models.tasks.fixed_set import FixedSet
from hermfast.models.tasks.labelled import Labelled
from hermfast.models.tasks.mixture import Mixture
from hermfast.models.tasks.multi_index import MultiIndex
from hermfast.models.tasks.padded import Padded
from hermfast.models.tasks.repeated import Repeated
from hermfast.models.tasks.teacher import Teacher
from hermfast.nets.autoencoder import Autoencoder
from hermfast.nets.index_net import IndexNet
from hermfast.nets.mlp import MLP
from hermfast.nets.optimisers import SGD, Adam, Rule
from hermfast.nets.overlap_net import OverlapNet
from hermfast.nets.two_layer import TwoLayerNet
from hermfast.result import DivergenceWarning, Gap, Result
from hermfast.store import load, register, save

if TYPE_CHECKING:
    from hermfast.experiments.sweeps.dataset import load_sweep
    from hermfast.experiments.sweeps.driver import SweepReport, sweep
    from hermfast.experiments.sweeps.plots import plot_sweep
    from hermfast.experiments.sweeps.scaling import sweep_exponent
    from hermfast.learners.ica.estimator import FastICA
    from hermfast.plotting.curves import plot

# These load scikit-learn, Matplotlib or pydantic, which most programs never need.
_ON_FIRST_USE = {
    "FastICA": "learners.ica.estimator",
    "SweepReport": "experiments.sweeps.driver",
    "load_sweep": "experiments.sweeps.dataset",
    "plot": "plotting.curves",
    "plot_sweep": "experiments.sweeps.plots",
    "sweep": "experiments.sweeps.driver",
    "sweep_exponent": "experiments.sweeps.scaling",
}

__all__ = [
    "MLP",
    "NLGP",
    "SGD",
    "Adam",
    "Autoencoder",
    "Checkpoint",
    "Classification",
    "Contrast",
    "Dataset",
    "Denoising",
    "DeviceError",
    "DivergenceWarning",
    "FastICA",
    "FitQuality",
    "FixedSet",
    "Gap",
    "Gaussian",
    "HermiteModel",
    "HiddenManifold",
    "Independent",
    "IndexNet",
    "JointGaussian",
    "Key",
    "Labelled",
    "MatrixTensor",
    "MixedCumulant",
    "Mixture",
    "Model",
    "MultiIndex",
    "OverlapNet",
    "Padded",
    "PowerLaw",
    "PowerLawFit",
    "Repeated",
    "Result",
    "Rule",
    "SpikedCumulant",
    "StudentT",
    "SweepReport",
    "TanhGenerator",
    "Task",
    "Teacher",
    "Tokens",
    "Truncation",
    "TruncationWarning",
    "TwoLayerNet",
    "__version__",
    "clone",
    "cumulants",
    "embed",
    "fashion_mnist",
    "fit_gan",
    "fit_quality",
    "fourier",
    "hermite",
    "last_interrupted",
    "load",
    "load_sweep",
    "log_steps",
    "measure",
    "minimise",
    "one_unit_ica",
    "plot",
    "plot_sweep",
    "power_law",
    "read_array",
    "recovery_exponent",
    "register",
    "save",
    "schedules",
    "spherical_descent",
    "spherical_sgd",
    "sweep",
    "sweep_exponent",
    "theory",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'hermfast' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hermfast.{_ON_FIRST_USE[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
