"""The generators from which initial weights, dropout and a user's layers draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from hermfast.key import Key, Rng, Role, with_role

_GENERATORS = torch.Generator, np.random.Generator, np.random.RandomState, random.Random


@contextmanager
def seeded(rng: Rng) -> Iterator[None]:
    """Seed PyTorch's generators from ``rng`` for a block, and put them back after it.

    Each replica of a key gives its own seed, so a swept function can build its module here.

    >>> with seeded(0):
    ...     first = torch.nn.Linear(3, 1)
    >>> with seeded(0):
    ...     torch.equal(first.weight, torch.nn.Linear(3, 1).weight)
    True
    """
    words = np.empty(2, np.uint32)
    with_role(Key.from_rng(rng), Role.WEIGHTS).fill_words(words)
    low, high = words.tolist()
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(low | high << 32)
        yield


def random_state(device: torch.device) -> dict[str, Any]:
    """Of PyTorch's global generator on the host, and of the device's if it has its own."""
    state = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = getattr(torch, device.type).get_rng_state(device)
    return state


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu":
        getattr(torch, device.type).set_rng_state(state[device.type], device)


def is_generator(value: Any) -> bool:
    return isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)
