"""The classes that files may name."""

from collections.abc import Mapping
from types import MappingProxyType

_users_classes: dict[str, type] = {}


def users_classes() -> Mapping[str, type]:
    """name → each class that the user has registered in this process."""
    return MappingProxyType(_users_classes)
