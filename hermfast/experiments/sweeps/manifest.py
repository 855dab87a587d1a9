"""What a sweep's folder was made with, and whether another grid may join it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hermfast.experiments.settings.inputs import digest, with_paths
from hermfast.experiments.settings.toml_files import look_up
from hermfast.experiments.sweeps.functions import ARGUMENTS, Call, forms_of, input_paths, is_call
from hermfast.experiments.sweeps.grid import NOT_SETTINGS, Cell, distinct_experiments
from hermfast.experiments.sweeps.values import label
from hermfast.io.code_changes import CodeDigests
from hermfast.io.identity import mismatch
from hermfast.io.migrations import REVISION


class Manifest(NamedTuple):
    settings: dict[str, Any]  # of its first cell, with digests in place of paths
    keys: list[str]  # all that were ever swept
    inputs: dict[str, str]  # path → digest, for all that were ever read
    revision: int  # its cells are known to be free of what was corrected up to this one
    code: CodeDigests  # of the user's code that its cells ran
    forms: dict[str, str]  # as in forms_of
    keeps_checkpoints: bool = False
    extensions: Sequence[dict[str, Any]] = ()  # such as {"steps": 200}, as they were asked for
    level: float | None = None  # the overlap that counts as recovery
    planned: int = 0  # the most cells that one command asked for

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> "Manifest":
        documents = (experiment.document() for experiment in distinct_experiments(cells))
        paths = (path for document in documents for path in input_paths(document))
        inputs = {path: digest(path) for path in dict.fromkeys(paths)}
        settings = cells[0].experiment.identity()
        calls = (each for each in distinct_experiments(cells) if isinstance(each, Call))
        forms = dict(pair for call in calls for pair in forms_of(call.arguments, call.given))
        keys = list(cells[0].point)
        return cls(settings, keys, inputs, REVISION, code={}, forms=forms, planned=len(cells))

    def joined(self, new: "Manifest") -> "Manifest":
        earlier = [lengths for lengths in self.extensions if lengths not in new.extensions]
        return self._replace(
            keys=list(dict.fromkeys(self.keys + new.keys)),
            inputs=self.inputs | new.inputs,
            keeps_checkpoints=self.keeps_checkpoints or new.keeps_checkpoints,
            extensions=[*earlier, *new.extensions],
            level=self.level if new.level is None else new.level,
            planned=max(self.planned, new.planned),
            code=self.code | new.code,
            forms=self.forms | new.forms,
        )

    def mismatch(self, new: "Manifest") -> str:
        """Empty if the new grid's cells belong beside this one's."""
        swept = [*self.keys, *new.keys]
        if is_call(self.settings):
            swept = [f"{ARGUMENTS}.{key}" for key in swept]
        free = [*swept, *new.length_keys(), *NOT_SETTINGS]
        changed = mismatch(self.settings, new.settings, free)
        edited = (path for path, now in new.inputs.items() if self.inputs.get(path, now) != now)
        return changed or "; ".join(f"{path} had other contents" for path in edited)

    def form_change(self, new: "Manifest", documents: Sequence[dict[str, Any]]) -> str:
        """Empty if the function gets each value with the types that it had.

        Those in the cells' ``documents`` were plain, unless their form is recorded.
        """
        arguments = (document[ARGUMENTS] for document in documents if is_call(document))
        known = dict(pair for each in arguments for pair in forms_of(each, {})) | self.forms
        for name, now in new.forms.items():
            before = known.get(name, now)
            if before != now:
                return f"the function got {name.rpartition('=')[0]} as {before}, and now as {now}"
        return ""

    def is_swept(self, key: str) -> bool:
        """By itself, or as a part of a table that is."""
        return any(f"{key}.".startswith(f"{swept}.") for swept in self.keys)

    def point_of(self, document: dict[str, Any]) -> dict[str, Any]:
        """A cell's value for each swept key, as an entry of a table."""
        if is_call(document):
            return {key: label(document[ARGUMENTS].get(key)) for key in self.keys}
        names = self._first_names()
        settings = with_paths(document, lambda path: names.get(path, path))
        return {key: label(look_up(settings, key)) for key in self.keys}

    def place_of(self, document: dict[str, Any]) -> tuple[Any, ...]:
        """Equal for a cell and the one that continues it."""
        return *self.point_of(document).values(), document["first_replica"]

    def length_keys(self) -> list[str]:
        """Those in which its cells may differ, though no axis tells them apart."""
        keys = dict.fromkeys(key for extension in self.extensions for key in extension)
        return [key for key in keys if not self.is_swept(key)]

    def lengths_of(self, document: dict[str, Any]) -> dict[str, Any]:
        return {key: look_up(document, key) for key in self.length_keys()}

    def rank_of(self, lengths: dict[str, Any]) -> int:
        """Higher for a longer result, since an extension is never shorter than any result."""
        matches = (
            rank
            for rank, extension in enumerate(self.extensions, 1)
            if all(extension.get(key, value) == value for key, value in lengths.items())
        )
        return max(matches, default=0)

    def _first_names(self) -> dict[str, str]:
        """path → the first path with the same contents, so that a moved file keeps its label."""
        first: dict[str, str] = {}
        return {path: first.setdefault(contents, path) for path, contents in self.inputs.items()}
