"""`Component`: state that a part of a run keeps between generations, and in checkpoints."""

from pathlib import Path
from typing import Any, ClassVar, Self

from neat_gym.config import Config
from neat_gym.policy.spec import PolicySpec
from neat_gym.storage.checkpoint import decode_dataclass


class Component:
    """The base class of state that is stored with `context.put`, and saved in checkpoints.

    Subclass it as a frozen dataclass of numbers, strings, arrays and other such dataclasses, with a
    unique key: `class GeneCost(Component, key="gene_cost")`.

    Attributes:
        key: The name of the component in checkpoints.
    """

    key: ClassVar[str]
    registry: ClassVar[dict[str, type[Component]]] = {}

    def __init_subclass__(cls, *, key: str) -> None:
        cls.key = key
        Component.registry[key] = cls

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        """Check the component after it was read from a checkpoint.

        Args:
            spec: The run's spaces and normalizer statistics.
            config: The run's settings.

        Returns:
            Whether the component is safe to use in this run. If not, the checkpoint is refused.
        """
        return True

    def handle_env_change(self) -> Self | None:
        """Discard the state that was valid only for the previous env.

        Returns:
            The component to keep, or None to remove it.
        """
        return self


def decode_component(key: str, value: Any, blocks_directory: Path = Path()) -> Any:
    """Convert the raw `value` to the component class of `key`.

    `value` is returned as it is if it is None or already a component, or if no class has `key` yet.
    """
    if value is None or isinstance(value, Component) or key not in Component.registry:
        return value
    return decode_dataclass(value, Component.registry[key], blocks_directory)
