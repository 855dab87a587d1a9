"""A transformer trained on real text, and tested on clones of rising interaction order."""

from functools import partial
from typing import Annotated

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field

import hermfast as hf
from hermfast._core.threads import thread_count
from hermfast.experiments.custom.joining import joined
from hermfast.experiments.experiment import Outcome
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import (
    Count,
    Index,
    Points,
    Positive,
    Share,
    Table,
    distinct,
)
from hermfast.gallery.parts.deep import loop_options, require_torch
from hermfast.gallery.parts.drawing import REAL
from hermfast.gallery.parts.recipe import Lines, SteppedRecipe
from hermfast.io.readers.text import king_james, letters_and_spaces, numbered_characters, read_text
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_STRETCH = 100_000  # characters; the end of each is held out, so that tests come from all over


class Text(Table):
    file: str | None = None
    encoding: str = "utf-8-sig"  # with or without the mark that Windows puts first
    letters_only: bool = True
    test_share: Share = 0.1

    def splits(self, window: int) -> tuple[int, Array, Array]:
        """The number of distinct characters, and the training and held-out text as numbers."""
        text = king_james() if self.file is None else read_text(self.file, self.encoding)
        kept = letters_and_spaces(text) if self.letters_only else text
        alphabet, tokens = numbered_characters(kept)
        stretch = len(tokens) // max(1, len(tokens) // _STRETCH) or 1
        is_held = np.arange(len(tokens)) % stretch >= (1 - self.test_share) * stretch
        if min(is_held.sum(), (~is_held).sum()) < window or len(alphabet) < 2:
            raise ValueError(
                f"the text has {len(tokens):,} characters of {len(alphabet)} kinds, too few to "
                f"train and test on windows of {window}; use a longer text.file"
            )
        return len(alphabet), tokens[~is_held], tokens[is_held]


class Clones(Table):
    """All but ``layers`` are the arguments of ``clone_tokens``."""

    layers: list[Index] = [0, 1, 2, 3]
    width: Count = 48
    heads: Count = 8
    steps: Count = 3000
    lr: Positive = 0.01
    sweeps: Count = 20


class Transformer(Table):
    blocks: Count = 2
    width: Count = 64
    heads: Count = 4


class Measure(Table):
    test_size: Count = 2000
    points: Points = 24
    first: Count = 3


class Settings(SteppedRecipe):
    lr: Positive = 0.001
    batch_size: Count = 64
    window: Annotated[Count, Field(ge=2)] = 16
    masked: Share = 0.15
    text: Text = Text()
    clones: Clones = Clones()
    transformer: Transformer = Transformer()
    measure: Measure = Measure()

    def check(self) -> None:
        distinct("clones.layers", self.clones.layers)

    def run(self, context: Context) -> Outcome:
        require_torch(self.kind, self.device)
        self._check_sizes()
        splits = self.text.splits(self.window)
        return self.outcome(joined([self._train(context, r, *splits) for r in self.replica_ids]))

    def _check_sizes(self) -> None:
        from hermfast.pytorch.token_models import check_sizes

        for owner, depth, table in (
            ("the transformer's", self.transformer.blocks, self.transformer),
            ("a clone's", max(self.clones.layers), self.clones),
        ):
            check_sizes(owner, self.batch_size, self.window, depth, table.width, table.heads)

    def _train(
        self, context: Context, replica: int, vocabulary: int, seen: Array, unseen: Array
    ) -> hf.Result:
        """Each replica has its own clones, so that the bands cover their variation too."""
        import torch

        from hermfast.pytorch import seeded, token_models
        from hermfast.pytorch.masked import MaskedEngine, Masking, random_windows

        key = self.key(replica=replica)
        shape = self.transformer.model_dump()
        with seeded(key):
            module = token_models.Transformer(vocabulary, self.window, **shape).to(self.device)
        tests = {}
        for layers in self.clones.layers:
            cloning_key = self.key(1, layers, replica=replica)
            work = partial(self._clone, context, layers, cloning_key, seen, unseen)
            tests[_name(layers)] = context.checkpointed(["clone", layers, replica], work)
        test_key = self.key(2, replica=replica)
        tests[REAL] = random_windows(
            unseen, self.window, test_key, slice(0, self.measure.test_size)
        )
        adam = torch.optim.Adam(module.parameters(), self.lr, fused=True)
        masking = Masking(vocabulary, self.window, self.masked)
        engine = MaskedEngine(
            module, adam, seen, masking, key=key, batch_size=self.batch_size, tests=tests
        )
        times = hf.log_steps(self.steps, self.measure.points, first=self.measure.first)
        return engine.run(self.steps, times, **loop_options(context, "transformer", replica))

    def _clone(
        self, context: Context, layers: int, key: hf.Key, seen: Array, unseen: Array
    ) -> Array:
        from hermfast.pytorch import clone_tokens

        return clone_tokens(
            seen,
            self.measure.test_size,
            layers=layers,
            window=self.window,
            starts=unseen,
            batch_size=self.batch_size,
            masked=self.masked,
            rng=key,
            device=self.device,
            progress=context.progress,
            threads=thread_count(context.threads),
            **self.clones.model_dump(exclude={"layers"}),
        )

    def draw(self, result: hf.Result) -> Figure:
        figure, (left, right) = figures.panels(2)
        steps = result.steps[1:]
        for i, (name, loss) in enumerate(result.loss.items()):
            shade = "0.1" if name == REAL else figures.colour(i)
            figures.band(left, steps, loss[:, 1:], shade, name)
            if name not in (REAL, _name(0)):
                figures.band(right, steps, result.gap(REAL, name).value[:, 1:], shade)
        right.axhline(0, color="0.1", linewidth=1.5)
        left.set(xscale="log", xlabel="steps", ylabel="loss on masked characters")
        right.set(xscale="log", xlabel="steps", ylabel="loss on a clone − loss on real text")
        figures.title(left, "(a) trained on real text, tested on each")
        figures.title(right, "(b) the gap to real text")
        figures.legend(figure, 5)
        return figure

    def lines(self, result: hf.Result) -> Lines:
        yield "tested on", "final loss", "least", "at step"
        for name, loss in result.loss.items():
            best = np.where(result.diverged, np.nan, result.steps[loss.argmin(axis=1)])
            final = np.median(loss[:, -1])
            least = np.median(loss.min(axis=1))
            yield name, f"{final:.2f}", f"{least:.2f}", f"{np.median(best):.0f}"
        yield "Cross-entropy of a masked character, in nats: medians over the replicas."
        yield "In a clone of L layers, up to 2^(L − 1) + 1 characters interact."


def _name(layers: int) -> str:
    return {0: "independent", 1: "1 layer"}.get(layers, f"{layers} layers")
