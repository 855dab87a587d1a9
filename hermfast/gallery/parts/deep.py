"""What the recipes that need PyTorch share. They import it only to run, not to draw."""

from dataclasses import replace
from typing import Any

import numpy as np

from hermfast._core.threads import thread_count
from hermfast.experiments.custom.joining import joined
from hermfast.experiments.runs.context import Context
from hermfast.learners.loop.scores import Scores
from hermfast.result import Result


def require_torch(kind: str, device: str) -> None:
    try:
        import torch
    except ImportError:
        raise ValueError(f"{kind} needs PyTorch; run pip install torch") from None
    if device == "cuda" and not torch.cuda.is_available():
        raise ValueError(f'PyTorch {torch.__version__} sees no GPU; set device to "cpu"')


def loop_options(context: Context, *name: object) -> dict[str, Any]:
    """With hermfast's number of threads, where PyTorch would take its own."""
    return context.options(*name) | {"threads": thread_count(context.threads)}


def joined_on_tests(results: list[Result], tests: list[str]) -> Result:
    """A run has NaN for the tests that it did not take."""
    return joined([_on_tests(result, tests) for result in results])


def _on_tests(result: Result, tests: list[str]) -> Result:
    unknown = Scores.unknown(result.overlap.shape[:2], len(tests))
    places = np.array([tests.index(name) for name in result.loss])
    unknown.gap_se[:, :, places[:, None], places] = result.gap_se

    def filled(curves: dict[str, Any]) -> dict[str, Any]:
        return {name: curves.get(name, unknown.loss[..., 0]) for name in tests}

    return replace(
        result,
        loss=filled(result.loss),
        loss_se=filled(result.loss_se),
        error=filled(result.error),
        gap_se=unknown.gap_se,
    )
