"""Finding and reading an experiment's TOML, and applying ``--set`` to it."""

import contextlib
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hermfast._checks import suggestion

_PRESETS = Path(__file__).parent / "presets"


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PRESETS.glob("*.toml"))}


def locate(name: str) -> Path:
    """The file of a preset, or the user's own."""
    if name in presets():
        return presets()[name]
    if Path(name).is_file():
        return Path(name)
    raise ValueError(f"{name!r} is neither a file nor a preset; {suggestion(name, presets())}")


def read(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The file's tables, with each ``key=value`` applied."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8, as TOML requires") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    _anchor_files(document, path.parent)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise ValueError(f"--set takes key=value, got {override!r}")
        _assign(document, key.strip().split("."), _parse_value(text.strip()))
    return document


def _anchor_files(node: Any, folder: Path) -> None:
    """A path written in a file is relative to that file, wherever the command is run."""
    for key in ("file", "folder"):
        if isinstance(node, dict) and isinstance(node.get(key), str):
            node[key] = str(folder / Path(node[key]).expanduser())
    if isinstance(node, dict) and isinstance(names := node.get("files"), list):
        node["files"] = [
            str(folder / Path(n).expanduser()) if isinstance(n, str) else n for n in names
        ]
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict | list):
            _anchor_files(child, folder)


def _parse_value(text: str) -> Any:
    """A TOML value, or else the bare text, so that words need no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        with contextlib.suppress(ValueError):
            return float(text)  # such as .5, which TOML forbids
        return {"True": True, "False": False}.get(text, text)


def _assign(document: dict[str, Any], keys: list[str], value: Any) -> None:
    node: Any = document
    for depth, key in enumerate(keys):
        index: str | int = key
        problem = f"cannot set {'.'.join(keys)}: {'.'.join(keys[:depth])}"
        if isinstance(node, list):
            if not key.isdecimal() or int(key) >= len(node):
                raise ValueError(f"{problem} takes an index from 0 to {len(node) - 1}, got {key!r}")
            index = int(key)
        elif not isinstance(node, dict):
            raise ValueError(f"{problem} is one value, {node!r}, not a table")
        if depth == len(keys) - 1:
            node[index] = value
        else:
            node = node.setdefault(index, {}) if isinstance(node, dict) else node[index]
