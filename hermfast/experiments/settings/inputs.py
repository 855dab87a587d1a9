"""The files that an experiment's settings name: finding them, recognising them, and moving them."""

import copy
import hashlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

Contents: TypeAlias = dict[str, bytes | dict[str, bytes]]  # by path: a file's, or a folder's files'

PATH_KEYS = ("file", "files", "folder")


def with_paths(node: Any, change: Callable[[str], str], is_path: bool = False) -> Any:
    """A copy of the settings, with ``change`` applied to every path."""
    if isinstance(node, dict):
        table = copy.copy(node)  # which keeps a Description's defaults
        table.update({key: with_paths(node[key], change, key in PATH_KEYS) for key in node})
        return table
    if isinstance(node, list):
        return [with_paths(item, change, is_path) for item in node]
    return change(node) if is_path and isinstance(node, str) else node


def paths_in(document: dict[str, Any]) -> list[str]:
    found: dict[str, str] = {}
    with_paths(document, lambda path: found.setdefault(path, path))
    return list(found)


def digest(name: str) -> str:
    """Of a file's contents, or of the names and contents of a folder's files."""
    path = Path(name)
    parts = (
        [(p.name, _file_digest(p)) for p in _files(path)] if path.is_dir() else _file_digest(path)
    )
    return f"contents {hashlib.sha256(repr(parts).encode()).hexdigest()[:16]}"


def by_content(document: dict[str, Any]) -> dict[str, Any]:
    """With a digest for each path, so that moving a file is no change, and editing it is."""
    return with_paths(document, digest)


def read_contents(name: str) -> bytes | dict[str, bytes]:
    path = Path(name)
    return {p.name: p.read_bytes() for p in _files(path)} if path.is_dir() else path.read_bytes()


def write_contents(contents: Contents, folder: Path) -> dict[str, str]:
    """Lay copies out under ``folder``, and return each path's new name."""
    moved = {}
    for number, (name, content) in enumerate(contents.items()):
        (home := folder / str(number)).mkdir()
        files = content if isinstance(content, dict) else {Path(name).name: content}
        for file, data in files.items():
            (home / file).write_bytes(data)
        moved[name] = str(home if isinstance(content, dict) else home / Path(name).name)
    return moved


def _files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_file() and path.name[0] != "."]


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _hashed(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(4096)
def _hashed(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
