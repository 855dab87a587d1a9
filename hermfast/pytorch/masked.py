"""Training on masked tokens, in the same loop as any task."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from hermfast._core.tiles import spans
from hermfast.io.descriptions import Description
from hermfast.key import Key, Role, with_role
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.fingerprints import digest
from hermfast.learners.loop.run import run_loop
from hermfast.learners.loop.scores import Scores, summarised
from hermfast.pytorch.engine import TEST_ROWS, ModuleEngine, on_host, using_threads
from hermfast.result import Result
from hermfast_kernels.types import Array


class Masking(NamedTuple):
    vocabulary: int  # also the number of the mask
    window: int
    share: float

    def places(self, key: Key, rows: slice) -> Array:
        """(rows, masked). Every window has as many, and so weighs the same in a loss."""
        words = np.empty((rows.stop - rows.start, self.window), np.uint32)
        key.substream(9).fill_words(words, rows.start)
        return words.argsort(axis=1, kind="stable")[:, : max(1, round(self.share * self.window))]


def random_windows(tokens: Array, window: int, key: Key, rows: slice) -> Array:
    """Those rows of an endless stream of stretches of a sequence, (rows, window)."""
    windows = sliding_window_view(tokens, window)
    words = np.empty(rows.stop - rows.start, np.uint32)
    key.substream(8).fill_words(words, rows.start)
    return windows[(words / 2**32 * len(windows)).astype(np.int64)]


class MaskedEngine(ModuleEngine):
    """Minimises the cross-entropy of the masked tokens, for a network of ``token_models``.

    The tests are equally many windows each, (rows, window), and are masked at the same places.
    """

    def __init__(
        self,
        module: nn.Module,
        optimizer: Optimizer,
        tokens: Array,
        masking: Masking,
        *,
        key: Key,
        batch_size: int,
        tests: Mapping[str, Array],
        scheduler: Any = None,
    ) -> None:
        super().__init__(module, optimizer, scheduler, None, key, batch_size)
        self._tokens = tokens
        self._masking = masking
        self._test_windows = list(tests.values())
        self.tests = list(tests)
        self.test_work = sum(map(len, self._test_windows))

    def run(self, steps: int, times: Array, threads: int | None = None, **options: Any) -> Result:
        """``options`` are ``checkpoint`` and ``progress``."""
        settings: dict[str, Any] = {
            "learner": "masked tokens",
            "steps": steps,
            "batch_size": self.samples_per_step,
            "loss": "cross-entropy",
            **self._masking._asdict(),
        }
        options |= {"key": self.key, "settings": Description(settings, {}), "callbacks": []}
        with using_threads(threads):
            return run_loop(self, steps=steps, times=times, **options)

    def batch_losses(self, first: int, last: int) -> Iterator[Callable[[], Tensor]]:
        size = self.samples_per_step
        for rows in spans(first * size, last * size, size):
            windows = random_windows(self._tokens, self._masking.window, self.key, rows)
            yield partial(self._mean_loss, windows, self._masking.places(self.key, rows))

    def _mean_loss(self, windows: Array, places: Array) -> Tensor:
        return cross_entropy(*self._predict(windows, places))

    def _predict(self, windows: Array, places: Array) -> tuple[Tensor, Tensor]:
        """Logits, (rows, vocabulary, masked), and the tokens that were hidden, (rows, masked)."""
        tokens = torch.as_tensor(windows, dtype=torch.int64, device=self.device)
        hidden = torch.as_tensor(places, device=self.device)
        logits = self.module(tokens.scatter(1, hidden, self._masking.vocabulary), hidden)
        return logits.mT, tokens.gather(1, hidden)

    def scores(self, on_work: OnWork) -> Scores:
        key = with_role(self.key, Role.TEST)
        losses = np.empty((len(self.tests), len(self._test_windows[0])))
        errors = np.empty_like(losses)
        for test, windows in enumerate(self._test_windows):
            for rows in spans(0, len(windows), TEST_ROWS):
                logits, hidden = self._predict(windows[rows], self._masking.places(key, rows))
                of_tokens = cross_entropy(logits, hidden, reduction="none")
                losses[test, rows] = on_host(of_tokens).mean(axis=1)
                errors[test, rows] = on_host(logits.argmax(dim=1) != hidden).mean(axis=1)
                on_work(len(hidden))
        pieces = [[test] for test in range(len(losses))]
        return summarised(pieces, list(losses), list(errors.mean(axis=1)))

    def objects(self) -> dict[str, Any]:
        return super().objects() | {
            "training data": digest(self._tokens),
            "test data": np.array(list(map(digest, self._test_windows))),
        }
