"""What a source is known to be able to do, beyond filling rows."""

import enum


class Capability(enum.Flag):
    """A class lists its own in ``_capabilities``. They hold for the rows of its ``fill``."""

    EXACT_MOMENTS = enum.auto()  # ``mean`` and ``cov``
    EXACT_CUMULANTS = enum.auto()  # ``_exact_cumulants``
    DENSITY = enum.auto()  # ``_density``, which may still refuse some parameters
    SKIPS_ROWS = enum.auto()  # ``_fill_rows`` makes just the rows that are asked for
    PIPELINE = enum.auto()  # its rows are those of its ``_pipeline``
    PLANTED = enum.auto()  # white noise outside its ``_basis``, so a few coordinates say all
    TWO_CLASSES = enum.auto()  # a fair coin between its ``negative`` and ``positive``
    NOISY_TEACHER = enum.auto()  # its label is a teacher's value plus normal ``noise``
    KNOWN_LABELS = enum.auto()  # ``_class_labels`` needs no rows
    PADDED = enum.auto()  # its ``task``, followed by isotropic noise


def has(source: object, capability: Capability) -> bool:
    """A subclass that overrides ``fill`` has other rows, and so inherits no capability."""
    for cls in type(source).__mro__:
        if isinstance(listed := vars(cls).get("_capabilities"), Capability):
            return capability in listed and _fill_of(type(source)) is _fill_of(cls)
    return False


def _fill_of(cls: type) -> object:
    return getattr(cls, "fill", None)
