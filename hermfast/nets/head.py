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

    It names the network's other parameters, and the network holds their values. If a row of the
    inputs holds several vectors side by side, it has a field ``tokens``, their number.
    """

    unmeasured: ClassVar[tuple[str, ...]] = ()  # ``snapshot`` and ``order_parameters`` skip them
    trained_by_name: ClassVar[tuple[str, ...]] = ()  # one number for ``lr`` leaves them out
    predicts_classes: ClassVar[bool] = False  # as a teacher, unless it is told otherwise

    def __init_subclass__(cls) -> None:
        HEADS[cls.__name__] = cls

    @abstractmethod
    def shapes(self, width: int, outputs: int | None) -> dict[str, Shape]:
        """Those of its parameters, in the order in which the kernel numbers them from 1."""

    @abstractmethod
    def kernel(self, outputs: int | None) -> Any:
        """Itself as the kernels take it: see ``hermfast_kernels/cpu/heads/protocol.py``."""

    def outputs(self, parameters: Mapping[str, Array]) -> int | None:
        """The length of f, or None if it is one number."""
        return None

    def fixed(self) -> tuple[str, ...]:
        """The parameters that are never trained."""
        return ()

    def biases(self) -> tuple[str, ...]:
        """The parameters whose size does not tell two experiments apart."""
        return ()

    def along_inputs(self) -> tuple[str, ...]:
        """The parameters whose rows are vectors in the space of the inputs, as f then is too."""
        return ()

    def has_slope(self) -> bool:
        """False if it passes no gradient to W, which it is then a mistake to train."""
        return True

    def is_two_layer(self) -> bool:
        """Whether it is scale · a·σ(h + b) + c, for which the ODE and CUDA are written."""
        return False

    def label(self, width: int) -> dict[str, Any]:
        """The settings that tell two networks apart in ``Result.labels``."""
        return dict(vars(self))
