"""The base classes of the schemas."""

from msgspec import Struct


class Schema(Struct, forbid_unknown_fields=True):
    """An object within a file."""


class Header(Struct):
    """The keys that identify a file, and that can be read whatever else it holds."""

    format: str
    format_version: int
