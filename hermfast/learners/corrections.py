"""The wrong results of earlier versions, so that their numbers are never mixed with right ones."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

REVISION = 2  # raised by each release that corrects numbers; records without one have 0

_VERSIONS = "0.1.0", "0.2"  # the last that wrote each earlier revision


class Correction(NamedTuple):
    revision: int  # the first that is free of the fault
    fault: str
    only_errors: bool = False  # the steps were right, so a checkpoint need not start again

    def __str__(self) -> str:
        return f"hermfast {_VERSIONS[self.revision - 1]}, which {self.fault}"


LOST_UPDATES = Correction(1, "rounded away much of each float32 step at this batch size and rate")
ERROR_RULE = Correction(1, "took the error on three or more classes by sign", only_errors=True)
MIXTURE_EQUIVALENT = Correction(1, "gave a label with several models no single Gaussian equivalent")
ODE_AVERAGES = Correction(
    2, "could end the ODE's plateaus at the wrong time, or miss part of its schedule"
)
RANDOM_REMAINDER = Correction(
    2, "rotated W at random outside the directions that a reduced engine followed"
)
SMALL_STEPS = Correction(2, "rounded away part of each float32 step at this rate")
SINGLE_REPEATS = Correction(2, "repeated single rows, and not the learner's batch")
SHARED_SCALE = Correction(2, "divided all of a table's columns by one scale")
OWN_LOSS_ERRORS = Correction(2, "took the error without regard to your loss", only_errors=True)


def since(revision: int, corrections: Iterable[Correction]) -> list[Correction]:
    """Those that a record of this revision lacks."""
    return [correction for correction in corrections if correction.revision > revision]


def judged_by_sign(labels: Sequence[float] | None) -> bool:
    return labels is not None and len(labels) > 2
