"""A copy of all that training can change, to undo a measurement or to fill a checkpoint.

Each reachable object is either copied and restored, or checked not to have changed.
"""

import copy
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from io import IOBase
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.hooks import RemovableHandle

from hermfast.io.code_digest import code_digest
from hermfast.io.users_modules import is_ours
from hermfast.pytorch import reachable
from hermfast.pytorch.randomness import generator_state, is_generator, set_generator_state
from hermfast.pytorch.reachable import CONTAINERS, NAMESPACES, WRAPPERS, Reachable, is_constant
from hermfast.pytorch.states import is_dense

# A checkpoint can build these anew. Any other object must be there when the run begins.
_MUTABLE = {kind.__name__: kind for kind in (list, dict, set, deque, OrderedDict, Counter)}
_IMMUTABLE = {kind.__name__: kind for kind in (tuple, frozenset, torch.Size)}
_FOLLOWED = nn.Module, Optimizer, LRScheduler, RemovableHandle, *NAMESPACES, *WRAPPERS
_WAY_OUT = (
    "Keep what changes in tensors, arrays, numbers, lists or dicts, or hand it over in the "
    "layer's get_extra_state and set_extra_state. To log, append to a list or use a callback"
)


class Snapshot:
    def __init__(self, scope: Reachable, with_logs: bool = False) -> None:
        """A log may hold anything, so ``with_logs`` also turns off the check by digests."""
        self._scope = scope
        self._objects = scope.objects(with_logs)
        self._paths = {id(value): path for path, value in self._objects.items()}
        self._attributes = {path: scope.attributes(value) for path, value in self._objects.items()}
        self._contents = {path: _contents(value) for path, value in self._objects.items()}
        self._layers = [each for each in self._objects.values() if isinstance(each, nn.Module)]
        # A layer that defines get_extra_state answers for the objects that are not copied here.
        self._delegated = {
            self._paths.get(id(value))
            for layer in filter(_has_extra_state, self._layers)
            for value in scope.attributes(layer).values()
        }
        opaque = [
            path for path, value in self._objects.items() if not with_logs and _is_opaque(value)
        ]
        self._digests = {path: self._digest(path) for path in opaque if path not in self._delegated}

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Undo what a block does. Raises if it changes an object that cannot be copied."""
        with ExitStack() as undo:
            for layer in self._layers:
                for name, hooks in vars(layer).items():
                    if "hooks" in name and isinstance(hooks, OrderedDict):
                        undo.callback(_fill, hooks, _contents(hooks))
                if _has_extra_state(layer):
                    undo.callback(layer.set_extra_state, copy.deepcopy(layer.get_extra_state()))
            undo.callback(self.restore)
            yield
        for path, digest in self._digests.items():
            if self._digest(path) != digest:
                raise ValueError(
                    f"measuring changes {self._named(path)}, and that cannot be undone. {_WAY_OUT}"
                )

    def restore(self) -> None:
        for path, value in self._objects.items():
            contents = self._contents[path]
            if isinstance(value, Tensor) and contents is not None:
                value.data, contents = contents  # which also undoes resize_
            _fill(value, contents)
            for name in self._scope.attributes(value).keys() - self._attributes[path]:
                reachable.delete(value, name)
            self._assign(value, self._attributes[path])

    def holds(self, tensor: Any) -> bool:
        return is_dense(tensor) and id(tensor) in self._paths

    def saved(self, start: "Snapshot") -> dict[str, Any]:
        """A record for each path. Within one, a list of one path stands for another object."""
        self._check_restorable(start)
        records = {}
        for path, value in self._objects.items():
            contents = self._contents[path]
            if isinstance(value, Tensor):
                contents = contents[1] if is_dense(value) else None
            elif isinstance(value, CONTAINERS):
                contents = list(map(self._reference, contents))
            attributes = self._saved_attributes(path)
            if contents is not None or attributes:
                records[path] = {
                    "type": type(value).__name__ if _can_build(value) else None,
                    "is_original": value is start._objects.get(path),
                    "is_on_host": not isinstance(value, Tensor) or value.is_cpu,
                    "maxlen": value.maxlen if isinstance(value, deque) else None,
                    "contents": contents,
                    "attributes": attributes,
                }
        return records

    def load(self, records: dict[str, Any], device: torch.device) -> None:
        """Objects are filled in place wherever training kept them, since others may share them."""

        def resolved(item: Any) -> Any:
            return object_at(item[0]) if isinstance(item, list) else item

        @cache
        def object_at(path: str) -> Any:
            value: Any = self._objects.get(path)
            record = records.get(path, {"type": None})
            if record["type"] in _IMMUTABLE:
                items = _IMMUTABLE[record["type"]](map(resolved, record["contents"]))
                is_same = type(value) is type(items) and _same_items(value, items)
                return value if is_same else items
            if record["type"] and not _fits(value, record):
                return _built(record, device)
            if value is None:
                raise ValueError(
                    f"the checkpoint holds {path}, which the code no longer has; undo that edit, "
                    "or use another path"
                )
            return value

        # Parameters come last, so that they keep their memory if another tensor shared it.
        paths = sorted(records, key=lambda path: isinstance(object_at(path), nn.Parameter))
        for path in paths:
            value, contents = object_at(path), records[path]["contents"]
            _fill(value, [*map(resolved, contents)] if isinstance(value, CONTAINERS) else contents)
            attributes = records[path]["attributes"]
            self._assign(value, {name: resolved(item) for name, item in attributes.items()})
        for path in paths:
            value, contents = object_at(path), records[path]["contents"]
            if is_dense(value) and not torch.equal(value.cpu(), contents):
                value.data = contents.to(value.device)  # it has grown, or stopped sharing memory

    def _assign(self, owner: Any, attributes: dict[str, Any]) -> None:
        now = self._scope.attributes(owner)
        for name, value in attributes.items():
            if name not in now or not _same(now[name], value):
                reachable.assign(owner, name, value)

    def _reference(self, value: Any) -> Any:
        return value if is_constant(value) else [self._paths[id(value)]]

    def _saved_attributes(self, path: str) -> dict[str, Any]:
        """Without the constants of the code, and the objects that cannot have been replaced."""
        is_code = isinstance(self._objects[path], NAMESPACES)
        return {
            name: self._reference(value)
            for name, value in self._attributes[path].items()
            if (name in self._scope.assigned or not is_code)
            and not (self._scope.is_log(name, value) or reachable.is_lazy(value))
            and (_can_build(value) or self._paths[id(value)] != f"{path}.{name}")
        }

    def _check_restorable(self, start: "Snapshot") -> None:
        for path in self._objects | start._objects:
            now, before = self._objects.get(path), start._objects.get(path)
            is_changed = now is not before and not (_can_build(now) and _can_build(before))
            if path in self._digests:  # such an object may be replaced by an equal one
                is_changed = self._digests[path] != start._digests.get(path)
            lost = start._attributes.get(path, {}).keys() - self._attributes.get(path, {})
            if (is_changed or lost) and path not in self._delegated:
                name = (start if now is None else self)._named(path)
                raise ValueError(
                    f"training changes {name} in a way that a checkpoint cannot save. {_WAY_OUT}"
                )

    def _digest(self, path: str) -> str:
        value = self._objects[path]
        if isinstance(value, Iterator) and not isinstance(value, IOBase):
            raise ValueError(f"the position of {self._named(path)} cannot be saved. {_WAY_OUT}")
        found = code_digest(value)
        return "" if "unread" in found else found["digest"]  # which is then random

    def _named(self, path: str) -> str:
        return f"{path} (a {type(self._objects[path]).__name__})"


def _has_extra_state(layer: nn.Module) -> bool:
    return type(layer).get_extra_state is not nn.Module.get_extra_state


def _is_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biufc"


def _can_build(value: Any) -> bool:
    is_container = type(value) in (*_MUTABLE.values(), *_IMMUTABLE.values())
    is_tensor = type(value) is Tensor and is_dense(value)
    return is_constant(value) or is_container or is_tensor or _is_array(value)


def _is_opaque(value: Any) -> bool:
    """Such as an object of another library. Those of hermfast never change."""
    is_copied = isinstance(value, CONTAINERS) or is_dense(value) or _is_array(value)
    is_followed = isinstance(value, _FOLLOWED) or reachable.is_record(value)
    is_inert = is_ours(type(value).__module__) or reachable.is_decorated(value)
    return not (is_copied or is_generator(value) or is_followed or is_inert)


def _contents(value: Any) -> Any:
    """A copy of what can change in place. A dict gives its keys and values by turns."""
    if isinstance(value, dict):
        return [each for pair in value.items() for each in pair]
    if isinstance(value, CONTAINERS):
        return list(value)
    if isinstance(value, Tensor):
        return value.data, value.data.clone()
    if _is_array(value):
        return value.copy()
    return generator_state(value) if is_generator(value) else None


def _fill(value: Any, contents: Any) -> None:
    if contents is None:
        return
    if is_generator(value):
        set_generator_state(value, contents)
    elif isinstance(value, Tensor):
        _fill_tensor(value, contents)
    elif isinstance(value, np.ndarray):
        if value.flags.writeable:
            np.copyto(value, contents)
    elif not isinstance(value, tuple | frozenset) and not _same_items(_contents(value), contents):
        value.clear()
        if isinstance(value, dict):
            for key, item in zip(contents[::2], contents[1::2], strict=True):
                value[key] = item
        else:
            (value.update if isinstance(value, set) else value.extend)(contents)


def _fill_tensor(tensor: Tensor, values: Tensor) -> None:
    if tensor.shape != values.shape or tensor.dtype != values.dtype or tensor.is_inference():
        return
    if is_dense(tensor):  # of the repeats that ``expand`` makes, only one can be written to
        once = tuple(slice(None if stride else 1) for stride in tensor.stride())
        tensor.data[once].copy_(values[once])
    else:
        tensor.detach().copy_(values)


def _same(first: Any, second: Any) -> bool:
    """Constants are compared as text, since 1 == True and NaN != NaN."""
    return first is second or (
        is_constant(first) and is_constant(second) and repr(first) == repr(second)
    )


def _same_items(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(_same, first, second))


def _fits(value: Any, record: dict[str, Any]) -> bool:
    """Whether the object that is now at a record's path can take its contents."""
    if _is_array(value) and record["type"] == "ndarray":
        saved = record["contents"]
        return record["is_original"] and (value.shape, value.dtype) == (saved.shape, saved.dtype)
    return record["is_original"] and type(value).__name__ == record["type"]


def _built(record: dict[str, Any], device: torch.device) -> Any:
    """A container is still empty, since it may hold itself."""
    if record["type"] == "deque":
        return deque(maxlen=record["maxlen"])
    if record["type"] in _MUTABLE:
        return _MUTABLE[record["type"]]()
    return record["contents"] if record["is_on_host"] else record["contents"].to(device)
