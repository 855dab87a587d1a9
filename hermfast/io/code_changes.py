"""Whether the user's code is still that which a checkpoint or a folder was made with."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from hermfast._core.samples import is_source
from hermfast.io.code_digest import CodeDigest, code_digest
from hermfast.io.identity import listed
from hermfast.io.registry import RegisteredName, declaration_of
from hermfast.io.users_modules import is_ours

CodeDigests: TypeAlias = dict[str, CodeDigest]  # by a name for each piece, such as "the schedule"

_before_running: dict[str, CodeDigest] = {}  # by the digest that a run left the same code with


class Code:
    """Named pieces of the user's code, and their digests."""

    def __init__(self, pieces: Mapping[str, Any]) -> None:
        self.pieces = {name: piece for name, piece in pieces.items() if not _is_nothing(piece)}
        found = {name: code_digest(piece) for name, piece in self.pieces.items()}
        self.digests = {name: _before_running.get(d["digest"], d) for name, d in found.items()}

    @contextmanager
    def running(self) -> Iterator[None]:
        """What the code does to its own variables meanwhile, such as loading data, is no change."""
        try:
            yield
        finally:
            for name, piece in self.pieces.items():
                _before_running.setdefault(code_digest(piece)["digest"], self.digests[name])


def _is_nothing(piece: Any) -> bool:
    return piece is None or (isinstance(piece, list) and not piece)


def users_code_in(held: Any) -> list[Any]:
    """The functions and the user's sources within lists, tables and hermfast's own sources."""
    found: dict[int, Any] = {}
    seen = {}

    def search(node: Any) -> None:
        if id(node) in seen:
            return
        seen[id(node)] = node
        if isinstance(node, RegisteredName):
            search(node.function)
        elif isinstance(node, list | tuple | dict) and not callable(node):
            for child in node.values() if isinstance(node, dict) else node:
                search(child)
        elif is_ours(type(node).__module__):
            if declaration := declaration_of(type(node)):
                search(declaration.fields(node))
        elif callable(node) or is_source(node):
            found[id(node)] = node

    search(held)
    return list(found.values())


def code_change(recorded: CodeDigests, current: CodeDigests) -> str:
    """Such as "the function has changed (RATE in run was 1, and is now 2)"; empty if nothing has.

    A piece that only one side has cannot be compared, and passes. A record with no digest is
    compared by its parts alone.
    """
    for name, before in recorded.items():
        now = current.get(name, before)
        details = changed_parts(before["parts"], now["parts"])
        if now["digest"] == before["digest"] or not (before["digest"] or details):
            continue
        if before["digest"] and now["python"] != before["python"]:
            return (
                f"{name} was compiled by Python {before['python']}, and cannot be compared with "
                f"that of {now['python']}"
            )
        if "unread" in now and not details:
            return f"{name} may have changed, since it holds {now['unread']}, which cannot be read"
        return f"{name} has changed" + (f" ({details})" if details else "")
    return ""


def changed_parts(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    details = []
    for name, old in before.items():
        new = now.get(name, old)
        if isinstance(old, str) or isinstance(new, str):
            details += [name] if old != new else []
        elif repr(old) != repr(new):
            details.append(f"{name} was {old}, and is now {new}")
    return listed(details)
