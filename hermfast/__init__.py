"""Fast online learning from non-Gaussian data. Rows are samples throughout."""

from hermfast import cumulants, hermite
from hermfast._gpu import DeviceError
from hermfast._version import __version__
from hermfast.data.fashion import fashion_mnist
from hermfast.data.files import read_array
from hermfast.key import Key
from hermfast.learners.gan import fit_gan
from hermfast.learners.network import TwoLayerNet
from hermfast.learners.schedule import log_steps
from hermfast.learners.training import train
from hermfast.models.base import Model, Task
from hermfast.models.classification import Classification
from hermfast.models.dataset import Dataset
from hermfast.models.expansion import TruncationWarning
from hermfast.models.fitting import fit_quality
from hermfast.models.gaussian import Gaussian
from hermfast.models.generator import TanhGenerator
from hermfast.models.hermite_model import HermiteModel
from hermfast.result import DivergenceWarning, Result
from hermfast.store import load, save

__all__ = [
    "Classification",
    "Dataset",
    "DeviceError",
    "DivergenceWarning",
    "Gaussian",
    "HermiteModel",
    "Key",
    "Model",
    "Result",
    "TanhGenerator",
    "Task",
    "TruncationWarning",
    "TwoLayerNet",
    "__version__",
    "cumulants",
    "fashion_mnist",
    "fit_gan",
    "fit_quality",
    "hermite",
    "load",
    "log_steps",
    "read_array",
    "save",
    "train",
]
