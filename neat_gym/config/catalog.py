"""The list of all settings, for the manual and for `--help`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from neat_gym.config.fields import SettingGroup, get_declarations
from neat_gym.config.hybrid import HybridPolicy
from neat_gym.config.parsing import NESTED_SETTINGS
from neat_gym.config.settings import Config

_TOPICS_BY_FIRST_SETTING = {
    "preset": "General",
    "episodes": "Scoring",
    "fitness": "Objectives",
    "architecture": "Networks",
    "structure": "Structural mutation",
    "weight_search": "Weights",
    "survival_share": "Reproduction",
    "species_target": "Speciation",
    "selfplay": "Self-play",
    "critic": "Gradient descent",
}
"""The sections of `Config`. Each extends to the first setting of the next."""


@dataclass(frozen=True)
class SettingInfo:
    """A setting's documentation, and its value in one `Config`."""

    name: str
    value: Any
    description: str
    group: SettingGroup
    topic: str


def list_settings(config: Config | None = None) -> list[SettingInfo]:
    """List every setting in declaration order, with its value in `config` or else its default.

    The fields of a nested setting follow that setting, as `name.field`.
    """
    config = config or Config()
    settings = []
    topic = ""
    for name, declaration in get_declarations(Config).items():
        topic = _TOPICS_BY_FIRST_SETTING.get(name, topic)
        value = getattr(config, name)
        settings.append(
            SettingInfo(
                name=name,
                value=value.fine_tune if isinstance(value, HybridPolicy) else value,
                description=declaration.description,
                group=declaration.group,
                topic=topic,
            )
        )
        if name in NESTED_SETTINGS:
            settings += _iter_nested_fields(name, value, topic)
    return settings


def _iter_nested_fields(name: str, value: Any, topic: str) -> Iterator[SettingInfo]:
    """Yield the fields of the nested setting `name`, with their defaults if `value` is None."""
    settings_class = NESTED_SETTINGS[name]
    for field_name, declaration in get_declarations(settings_class).items():
        yield SettingInfo(
            name=f"{name}.{field_name}",
            value=getattr(value, field_name, getattr(settings_class, field_name, None)),
            description=declaration.description,
            group=declaration.group,
            topic=topic,
        )
