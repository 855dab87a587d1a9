"""The kinds of experiment: "custom", and a recipe for each released one.

Each has a module with a class ``Settings``, which is imported when it is first needed.
"""

import importlib
import pkgutil
from pathlib import Path
from typing import Any

from hermfast._core.checks import one_of
from hermfast.experiments.experiment import Experiment

# The gallery is found by its place and not imported, so that nothing here depends on it.
GALLERY = Path(__file__).parents[1] / "gallery"
_MODULES = {"custom": "hermfast.experiments.custom.settings"} | {
    module.name.replace("_", "-"): f"hermfast.gallery.{module.name}"
    for module in pkgutil.iter_modules([str(GALLERY)])
    if not module.ispkg
}
KINDS = list(_MODULES)


def parse(document: dict[str, Any]) -> Experiment:
    """Settings that are to be run."""
    experiment = recorded(document)
    experiment.check()
    return experiment


def recorded(document: dict[str, Any]) -> Experiment:
    """Settings that have been run. Drawing their result needs no class of the user's."""
    if "kind" not in document and "learner" in document:
        raise ValueError('a file with a [learner] needs kind = "custom" at its top')
    kind = one_of("kind", document.get("kind", "online-sgd"), KINDS)
    return importlib.import_module(_MODULES[kind]).Settings.parse(document | {"kind": kind})
