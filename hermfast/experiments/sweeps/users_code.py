"""Taking a user's function and registered classes and links to the workers."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any

import cloudpickle

from hermfast.experiments.settings.named_code import registered
from hermfast.experiments.sweeps.functions import FUNCTION
from hermfast.io.code_changes import Code, changed_parts, code_change
from hermfast.io.code_digest import CODE_OF
from hermfast.io.users_modules import is_users
from hermfast.store import register

_IMPORTING = 0
_BRINGING = -1


def packed(code: Code) -> bytes:
    """For ``unpack`` in another process. A function may turn out to need any registered name."""
    others = []
    for name, other in registered().items():
        if FUNCTION in code.pieces and name not in code.pieces:
            with suppress(ValueError):
                others.append(_pickles(other))
    pieces = {name: _pickles(piece) for name, piece in code.pieces.items()}
    return pickle.dumps((pieces, others, code.digests))


def unpack(sent: bytes) -> Callable[..., Any] | None:
    """Register the user's code in this process, and return the swept function if there is one."""
    return _loaded(sent, _choice(sent)).get(FUNCTION)


@lru_cache(1)
def _choice(sent: bytes) -> int:
    """Which pickles give the driver's code. Its modules may differ from the files by now."""
    pieces, _, digests = pickle.loads(sent)
    with suppress(Exception):  # the module is absent, or is another one
        if not code_change(digests, Code(_loaded(sent, _IMPORTING)).digests):
            return _IMPORTING
    for name, found in Code(_loaded(sent, _BRINGING)).digests.items():
        # Values that were brought along are the driver's, though a pickle may change their form.
        is_brought = len(pieces[name]) > 1
        parts = digests[name]["parts"].items()
        expected = {key: part for key, part in parts if not is_brought or key.startswith(CODE_OF)}
        if changed := changed_parts(expected, found["parts"]):
            raise ValueError(
                f"its files differ from what the sweep began with ({changed}); start Python "
                "again, or run the sweep with one worker"
            )
    return _BRINGING


def _loaded(sent: bytes, choice: int) -> dict[str, Any]:
    pieces, others, _ = pickle.loads(sent)
    for pickles in others:
        for attempt in pickles[choice:]:
            with suppress(Exception):  # a cell that does need it will say so
                register(pickle.loads(attempt))
                break
    loaded = {name: pickle.loads(pickles[choice]) for name, pickles in pieces.items()}
    for name in loaded.keys() - {FUNCTION}:
        register(loaded[name])
    return loaded


def _pickles(code: Any) -> list[bytes]:
    """One that imports the user's modules, and then one that brings their code along."""
    try:
        by_reference = cloudpickle.dumps(code)
    except Exception as error:
        raise ValueError(
            f"{getattr(code, '__name__', code)} cannot be sent to the workers ({error}); "
            "make that object inside it, or run the sweep with one worker"
        ) from None
    with suppress(Exception), _users_modules_by_value():  # their globals may not pickle
        by_value = cloudpickle.dumps(code)
        return [by_reference, by_reference if by_value == by_reference else by_value]  # sent once
    return [by_reference]


@contextmanager
def _users_modules_by_value() -> Iterator[None]:
    by_value_already = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            attributes = getattr(module, "__dict__", {})  # a lazy module loads on any other access
            file = attributes.get("__file__") or ""
            if (
                file.endswith(".py")
                and attributes.get("__name__") == name
                and is_users(name)
                and name not in by_value_already
            ):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
