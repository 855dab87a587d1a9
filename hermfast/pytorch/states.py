"""Tensors and state dicts as the plain values that an archive holds, so that none is pickled."""

import inspect
from collections import Counter
from typing import Any

import numpy as np
import torch

_SEQUENCES = {"list": list, "tuple": tuple}


def is_dense(value: Any) -> bool:
    is_tensor = isinstance(value, torch.Tensor)
    return is_tensor and value.layout == torch.strided and not value.is_quantized


def to_plain(value: Any) -> Any:
    """A copy on the host. Entries that are functions are left out: a resumed call has its own."""
    if is_dense(value):
        # As bytes, since NumPy lacks some of the dtypes.
        flat = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).view(-1)
        return {
            "type": "tensor",
            "dtype": str(value.dtype).removeprefix("torch."),
            "shape": list(value.shape),
            "bytes": flat.view(torch.uint8).numpy(),
        }
    if isinstance(value, dict):
        kept = {name: item for name, item in value.items() if not inspect.isroutine(item)}
        return {
            "type": "counter" if isinstance(value, Counter) else "dict",
            "keys": list(map(to_plain, kept)),
            "values": list(map(to_plain, kept.values())),
        }
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {"type": kind, "values": list(map(to_plain, value))}
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, np.generic):  # an archive would give back a Python number
        return {"type": "scalar", "array": np.array(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(
        "a checkpoint holds dense tensors, arrays, numbers and strings, but a state_dict of the "
        f"module, optimizer or scheduler has a {type(value).__name__}; leave it out of that dict"
    )


def from_plain(plain: Any) -> Any:
    """Shares no memory with ``plain``."""
    if isinstance(plain, np.ndarray):
        return plain.copy()
    if not isinstance(plain, dict):
        return plain
    if plain["type"] == "tensor":
        tensor = torch.empty(plain["shape"], dtype=getattr(torch, plain["dtype"]))
        tensor.view(-1).view(torch.uint8).numpy()[:] = plain["bytes"]
        return tensor
    if plain["type"] == "scalar":
        return plain["array"][()]
    values = map(from_plain, plain["values"])
    if plain["type"] in _SEQUENCES:
        return _SEQUENCES[plain["type"]](values)
    table = dict(zip(map(from_plain, plain["keys"]), values, strict=True))
    return Counter(table) if plain["type"] == "counter" else table
