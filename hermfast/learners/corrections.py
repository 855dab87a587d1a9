"""The wrong results of earlier versions, so that their numbers are never mixed with right ones."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

REVISION = 2  # raised by each release that corrects numbers; records without one have 0

_VERSIONS = "0.1.0", "0.2"  # the last that wrote each earlier revision


class Correction(NamedTuple):
    revision: int  # the first that is free of the fault
    fault: str
    repeats: bool = False  # a checkpoint cannot go on, so its run starts again from its first step

    def __str__(self) -> str:
        return f"hermfast {_VERSIONS[self.revision - 1]}, which {self.fault}"


LOST_UPDATES = Correction(1, "rounded away much of each float32 step at this batch size and rate")
ERROR_RULE = Correction(1, "took the error on three or more classes by sign")
MIXTURE_EQUIVALENT = Correction(1, "gave a label with several models no single Gaussian equivalent")
ODE_AVERAGES = Correction(
    2, "could end the ODE's plateaus at the wrong time, or miss part of its schedule", repeats=True
)
RANDOM_REMAINDER = Correction(
    2, "rotated W at random outside the directions that a reduced engine followed", repeats=True
)


def since(revision: int, corrections: Iterable[Correction]) -> list[Correction]:
    """Those that a record of this revision lacks."""
    return [correction for correction in corrections if correction.revision > revision]


def judged_by_sign(labels: Sequence[float] | None) -> bool:
    return labels is not None and len(labels) > 2
