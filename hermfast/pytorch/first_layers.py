"""The first filters of a convolutional network: of a module, a file, or a model on the Hub."""

import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hermfast._core.checks import one_of, real_array
from hermfast.pytorch.engine import on_host
from hermfast_kernels.types import Array

_WEIGHTS = "model.safetensors"
_TORCH_SUFFIXES = (".pt", ".pth", ".bin")
_INSTALL = "run pip install huggingface_hub safetensors"


def first_layer(network: Any, layer: str | None = None) -> Array:
    """A copy of the filters of the first convolution, (filters, channels, height, width).

    Args:
        network: a module; a state dict; a file of one, ending in .safetensors, .pt, .pth or .bin;
            a folder that holds model.safetensors; the name of a model on the Hugging Face Hub,
            such as "timm/resnet18.a1_in1k"; or the filters themselves.
        layer: the name of the layer, or of its weight. By default it is a module's first Conv2d.
            A file has no order, so there it is the one convolution of 3 channels, or else of 1.

    >>> first_layer(nn.Sequential(nn.Conv2d(3, 8, 5), nn.ReLU(), nn.Conv2d(8, 4, 3))).shape
    (8, 3, 5, 5)
    """
    if isinstance(network, str | os.PathLike):
        network = _read(_located(network))
    if isinstance(network, nn.Module):
        network = _of_module(network, layer)
    elif isinstance(network, Mapping):
        network = _of_state(network, layer)
    if isinstance(network, Tensor):
        network = on_host(network)
    filters = np.array(real_array("network", network), float)
    if filters.ndim != 4 or filters.size == 0:
        raise ValueError(
            f"the filters must have shape (filters, channels, height, width), got {filters.shape}"
        )
    return filters


def _of_module(module: nn.Module, layer: str | None) -> Tensor:
    weights = {
        name: child.weight for name, child in module.named_modules() if isinstance(child, nn.Conv2d)
    }
    if not weights:
        raise ValueError(f"the {type(module).__name__} has no Conv2d; give its filters as an array")
    return next(iter(weights.values())) if layer is None else _named(weights, layer)


def _of_state(state: Mapping[Any, Any], layer: str | None) -> Tensor:
    weights = {
        str(name).removesuffix(".weight"): tensor
        for name, tensor in state.items()
        if isinstance(tensor, Tensor) and tensor.ndim == 4
    }
    if not weights:
        raise ValueError("the weights hold no convolution; give the state_dict of an image model")
    if layer is not None:
        return _named(weights, layer)
    colour = [name for name, tensor in weights.items() if tensor.shape[1] == 3]
    grey = [name for name, tensor in weights.items() if tensor.shape[1] == 1]
    candidates = colour or grey or list(weights)
    if len(candidates) > 1:
        raise ValueError(f"several layers could be the first; set layer, as to {candidates[0]!r}")
    return weights[candidates[0]]


def _named(weights: dict[str, Tensor], layer: str) -> Tensor:
    return weights[one_of("layer", str(layer).removesuffix(".weight"), weights)]


def _located(name: str | os.PathLike[str]) -> Path:
    path = Path(name).expanduser()
    if path.is_dir():
        return path / _WEIGHTS
    is_file = path.is_file() or path.suffix in (".safetensors", *_TORCH_SUFFIXES)
    return _downloaded(name) if isinstance(name, str) and not is_file else path


def _downloaded(name: str) -> Path:
    try:
        from huggingface_hub import errors, hf_hub_download, logging
    except ImportError:
        raise ImportError(f"a model by name needs huggingface_hub; {_INSTALL}") from None
    advice = f"or fetch its {_WEIGHTS} on another machine and give that file"
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # or each of its retries is reported
    try:
        return Path(hf_hub_download(name, _WEIGHTS))
    except errors.LocalEntryNotFoundError as error:
        raise OSError(
            f"could not get {name} from the Hugging Face Hub; check the name and the network "
            f"connection, {advice}"
        ) from error
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        raise ValueError(
            f"the Hugging Face Hub gave no {_WEIGHTS} for {name!r} ({type(error).__name__}); "
            f"check the name, which is like timm/resnet18.a1_in1k, {advice}"
        ) from error
    finally:
        logging.set_verbosity(verbosity)


def _read(path: Path) -> Mapping[Any, Any]:
    if not path.is_file():
        raise ValueError(f"there is no file of weights at {path}")
    state = _read_torch(path) if path.suffix in _TORCH_SUFFIXES else _read_safetensors(path)
    if not isinstance(state, Mapping):
        raise ValueError(f"{path} must hold a state_dict, got a {type(state).__name__}")
    return state


def _read_torch(path: Path) -> Any:
    if torch.__version__ < "2.10":  # which compares as a version
        raise ValueError(
            f"PyTorch {torch.__version__} could run code from {path.name}, even when it reads only "
            "weights; upgrade to 2.10 or later, or give a .safetensors file"
        )
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise ValueError(
            f"{path} is damaged, or holds more than tensors; write it with "
            "torch.save(module.state_dict(), path)"
        ) from error


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        from safetensors import SafetensorError
        from safetensors.torch import load_file
    except ImportError:
        raise ImportError(f"reading {path.name} needs safetensors; {_INSTALL}") from None
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(
            f"{path} is not a valid safetensors file ({error}); one from torch.save must end in .pt"
        ) from None
