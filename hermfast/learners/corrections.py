"""The wrong results of version 0.1.0, so that its numbers are never mixed with right ones."""

from collections.abc import Sequence

REVISION = 1  # raised by each release that corrects numbers; records without one have 0

LOST_UPDATES = "rounded away much of each float32 step at this batch size and rate"
ERROR_RULE = "took the error on three or more classes by sign"
MIXTURE_EQUIVALENT = "gave a label with several models no single Gaussian equivalent"


def judged_by_sign(labels: Sequence[float] | None) -> bool:
    return labels is not None and len(labels) > 2
