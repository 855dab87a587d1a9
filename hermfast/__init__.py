"""Fast online learning from non-Gaussian data. Rows are samples throughout."""

from hermfast import cumulants, hermite
from hermfast._gpu import DeviceError
from hermfast._version import __version__
from hermfast.key import Key
from hermfast.learners.network import TwoLayerNet
from hermfast.learners.schedule import log_steps
from hermfast.learners.training import train
from hermfast.models.base import Model, Task
from hermfast.models.classification import Classification
from hermfast.models.dataset import Dataset
from hermfast.models.gaussian import Gaussian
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
    "Task",
    "TwoLayerNet",
    "__version__",
    "cumulants",
    "hermite",
    "load",
    "log_steps",
    "save",
    "train",
]
