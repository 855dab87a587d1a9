"""The part of a network that follows its first layer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from hermfast_kernels.types import Array, Shape

HEADS: dict[str, type["Head"]] = {}  # by the name that a saved file records


@dataclass(frozen=True)
class Head(ABC):
    """From the fields h = W x to the output f. Its fields are its settings, and are saved.

    It names the network's other parameters, and the network holds their values.
    """

    biases: ClassVar[tuple[str, ...]] = ()  # their size does not tell two experiments apart
    unmeasured: ClassVar[tuple[str, ...]] = ()  # ``snapshot`` and ``order_parameters`` skip them
    runs_on_cuda: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        HEADS[cls.__name__] = cls

    @abstractmethod
    def shapes(self, width: int, outputs: int | None) -> dict[str, Shape]:
        """Those of its parameters, in the order in which the kernel numbers them from 1."""

    @abstractmethod
    def kernel(self, outputs: int | None) -> Any:
        """Itself as the kernels take it: see ``hermfast_kernels/cpu/heads/protocol.py``."""

    def outputs(self, parameters: Mapping[str, Array]) -> int | None:
        """The number of classes, or None if f is one number."""
        return None

    def fixed(self) -> tuple[str, ...]:
        """The parameters that are never trained."""
        return ()

    def label(self, width: int) -> dict[str, Any]:
        """The settings that tell two networks apart in ``Result.labels``."""
        return dict(vars(self))
