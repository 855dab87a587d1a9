"""What every recipe is: an experiment with a figure and a summary of its own."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Self

from hermfast._core.text import aligned
from hermfast.experiments.experiment import Experiment, Findings, Outcome, table_of
from hermfast.experiments.settings.schema import Count
from hermfast.io.tidy import Tidy
from hermfast_kernels.types import Array

Lines = Iterator[str | tuple[Any, ...]]


class Recipe(Experiment):
    @abstractmethod
    def lines(self, result: Findings) -> Lines:
        """Those of the summary: text, or the cells of a table's row."""

    def summary(self, result: Findings) -> str:
        parts: Any = groupby(self.lines(result), lambda line: isinstance(line, str))
        return "\n".join(
            "\n".join(lines) if is_text else aligned(list(lines)) for is_text, lines in parts
        )

    def tabulate(
        self, keys: Sequence[str], blocks: Iterable[Mapping[str, Any]], **arrays: Any
    ) -> Outcome:
        """The outcome whose table joins these blocks of lines, as ``Tidy.of`` does."""
        return self.report(Tidy.of(keys, blocks), **arrays)


class SteppedRecipe(Recipe):
    """One whose length is its ``steps``."""

    steps: Count

    def length_keys(self) -> list[str]:
        return ["steps"]

    def length(self) -> int:
        return self.steps

    def shortened(self, length: int) -> Self:
        return self.model_copy(update={"steps": length})


def groups(result: Findings, *keys: str) -> Iterator[tuple[Any, dict[str, Array]]]:
    """Each value of these keys in the result's table, with the columns of its lines."""
    return ((value, table.columns) for value, table in table_of(result).groups(*keys))
