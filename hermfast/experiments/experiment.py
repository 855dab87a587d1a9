"""What every kind of experiment is: settings that can be run, drawn and summarised."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, TypeAlias

from pydantic import Field

from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.inputs import by_content
from hermfast.experiments.settings.schema import Index, Replicas, Table
from hermfast.io.tidy import Tidy
from hermfast.key import Key
from hermfast.nets.network import Network
from hermfast.result import Result, tidy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# What result.npz holds: a Result, or a dict with "experiment", "keys", "table" and any arrays.
Findings: TypeAlias = Any


class Outcome(NamedTuple):
    result: Findings
    networks: Sequence[Network] = ()  # one for each row of a Result


class Experiment(Table):
    """The keys that every kind has. Replica r must not depend on which others run."""

    kind: str
    title: str = ""
    seed: Index = 0
    replicas: Replicas = 1
    first_replica: Annotated[Index, Field(lt=2**32)] = 0
    device: Literal["cpu", "cuda"] = "cpu"

    @abstractmethod
    def run(self, context: Context) -> Outcome: ...

    @abstractmethod
    def draw(self, result: Findings) -> "Figure": ...

    @abstractmethod
    def summary(self, result: Findings) -> str:
        """What ``hermfast run`` prints."""

    def length_keys(self) -> list[str]:
        """The keys that say only how long it runs, and that a resumed run may change."""
        return []

    def last_step(self, checkpoint: str) -> float:
        """The step at which the calculation with this checkpoint file ends."""
        return self.length() if self.length_keys() else math.inf

    def length(self) -> int:
        """A number to which the time taken is roughly proportional, apart from setting up."""
        return 1

    def shortened(self, length: int) -> Self:
        """The same experiment with that ``length``, if it has one to change."""
        return self

    @property
    def replica_ids(self) -> range:
        return range(self.first_replica, self.first_replica + self.replicas)

    def key(self, *part: int, replica: int | None = None) -> Key:
        """A replica's key, by default the first's. Each part of an experiment has its own."""
        key = Key.from_rng([self.seed, *part])
        return key.for_replica(self.first_replica if replica is None else replica)

    def document(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def non_defaults(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def identity(self) -> dict[str, Any]:
        """The settings as a folder records them: with the contents of files, not their paths."""
        return by_content(self.described())

    def check(self) -> None:
        """Refuse what the types of the keys allow but no run could use, without building it."""

    def outcome(self, result: Result, networks: Sequence[Network] = ()) -> Outcome:
        """The outcome of an experiment that is one set of learning curves."""
        settings = result.settings | {"experiment": self.document()}
        return Outcome(replace(result, settings=settings), networks)

    def report(self, table: Tidy, **arrays: Any) -> Outcome:
        """The outcome of an experiment that is not one set of learning curves."""
        found = {"experiment": self.document(), "keys": table.keys, "table": table.columns}
        return Outcome(found | arrays)

    def require_cpu(self, part: str) -> None:
        if self.device != "cpu":
            raise ValueError(f'device must be "cpu" for {self.kind}: {part} has no CUDA kernels')


class JointExperiment(Experiment):
    """One that can run in a single GPU launch with others, whose settings differ."""

    @abstractmethod
    def launch(self) -> tuple[Any, ...]:
        """Equal for experiments that can run together."""

    @classmethod
    @abstractmethod
    def run_together(cls, experiments: Sequence[Any], context: Context) -> list[Outcome]:
        """Each experiment's outcome is what it would have been alone."""

    def run(self, context: Context) -> Outcome:
        return self.run_together([self], context)[0]


def table_of(result: Findings) -> Tidy:
    return tidy(result) if isinstance(result, Result) else Tidy(result["keys"], result["table"])


def document_of(result: Findings) -> dict[str, Any] | None:
    """The settings that made it, if it came from an experiment."""
    holder = result.settings if isinstance(result, Result) else result
    return holder.get("experiment") if isinstance(holder, dict) else None


def any_diverged(result: Findings) -> bool:
    if isinstance(result, Result):
        return bool(result.diverged.any())
    return "diverged_at" in result["table"] and bool((result["table"]["diverged_at"] >= 0).any())
