"""How a setting is declared: as a dataclass field `name: Annotated[type, group, description]`."""

from dataclasses import fields
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta

MAX_WEIGHT = 1e4
"""The largest magnitude that evolution gives a weight or a bias."""

Auto = Literal["auto"]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Probability = Fraction
NonNegativeFloat = Annotated[float, Meta(ge=0, le=1e9)]
PositiveFloat = Annotated[float, Meta(gt=0, le=1e9)]
FiniteFloat = Annotated[float, Meta(ge=-1e30, le=1e30)]
WeightBound = Annotated[float, Meta(ge=0, le=MAX_WEIGHT)]
NonNegativeInt = Annotated[int, Meta(ge=0, le=10**9)]
PositiveInt = Annotated[int, Meta(ge=1, le=10**9)]
ActivationNames = Annotated[tuple[str, ...], Meta(min_length=1)]
Aggregation = Literal["sum", "product", "max", "min", "mean"]
AGGREGATIONS: tuple[Aggregation, ...] = get_args(Aggregation)
"""A gene stores an index into this."""
PlayerGroups = tuple[tuple[str, ...], ...]


class SettingGroup(StrEnum):
    """How often a setting matters, in display order."""

    COMMON = "common"
    OCCASIONAL = "occasional"
    INTERNALS = "algorithm internals"
    NEAT_PYTHON = "neat-python compatibility"


class Declaration(NamedTuple):
    """The parts of a setting's annotation."""

    value_type: Any
    group: SettingGroup
    description: str


@cache
def get_declarations(settings_class: Any) -> dict[str, Declaration]:
    """Return the declaration of each field of the dataclass `settings_class`, by name."""
    declarations = {}
    for field in fields(settings_class):
        *_, group, description = get_args(field.type)
        declarations[field.name] = Declaration(field.type, group, description)
    return declarations
