"""The training loop: assembly, limits, champion selection, callbacks and the report."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neat_gym.training.selection import Selection
    from neat_gym.training.trainer import Setup, Trainer

__all__ = ["Selection", "Setup", "Trainer"]

_LAZY_MODULES = {"Selection": ".selection", "Setup": ".trainer", "Trainer": ".trainer"}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing a light submodule stays fast."""
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name], __name__), name)
