"""Record this version's files: ``python -m tests.released.record``.

Run it when a release changes a format, or adds a kind of file. Older folders are never changed.
"""

import json
import sys
from pathlib import Path

import hermfast as hf
from tests.released import runs
from tests.released.objects import learners_draws, numbers, objects

FILES = Path(__file__).with_name("files")
PRESETS = "cumulant-ladder", "correlated-latents"
# From 0.3.0 on, files hold digests of code, which another minor version of Python refuses.
IS_OTHER_PYTHON = sys.version_info[:2] != (3, 11)


def record_sweeps(folder):
    """The kinds of sweep that version 0.1.0 did not have."""
    runs.function_sweep(folder / "function-sweep", [3, 4])
    runs.kept_sweep(folder / "kept-sweep", 150)
    runs.kept_sweep(folder / "kept-sweep", 200, [0.1])  # which leaves the other cell short


def record(folder):
    from tests.released import deep  # the tests that import this module must not need PyTorch

    folder.mkdir(parents=True)
    made = objects()
    hf.save(folder / "objects.npz", made)
    known = {name: numbers(item) for name, item in made.items()} | learners_draws()
    lines = (f"{json.dumps(name)}: {json.dumps(values.tolist())}" for name, values in known.items())
    (folder / "known.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name, learner in runs.LEARNERS.items():
        learner(1, checkpoint=folder / f"checkpoint-{name}.npz")
    for preset in PRESETS:
        runs.run(preset, folder / preset, 150)
    runs.sweep(folder / "sweep", [0.1, 0.2])
    record_sweeps(folder)
    runs.custom_run(folder / "custom", 150)
    runs.custom_sweep(folder / "custom-sweep", [3, 4])
    runs.phased_run(folder / "phases")
    deep.trained(1, checkpoint=folder / deep.CHECKPOINT)
    for path in list(folder.rglob("*")):
        if path.is_file() and path.suffix not in (".npz", ".json"):  # figures, tables and locks
            path.unlink()


if __name__ == "__main__":
    record(FILES / hf.__version__)
