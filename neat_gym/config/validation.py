"""Validation of settings against their declared types."""

from collections.abc import Iterable
from dataclasses import MISSING, fields
from typing import Any

import msgspec
import numpy as np

from neat_gym.config.fields import get_declarations
from neat_gym.errors import NeatGymError, format_suggestion


def check_setting_names(settings_class: type, names: Iterable[str], prefix: str = "") -> None:
    """Raise `NeatGymError` if one of `names` is not a field of `settings_class`.

    `prefix` precedes the name in the message, as in "hybrid.".
    """
    declarations = get_declarations(settings_class)
    for name in names:
        if name not in declarations:
            raise NeatGymError(
                f"There is no setting {prefix + name!r}.{format_suggestion(name, declarations)} "
                "`neat-gym train --help` lists them all."
            )


def validate_field(settings_class: type, name: str, value: Any) -> Any:
    """Return `value` converted to the type of the field `name`, or raise `NeatGymError`."""
    declaration = get_declarations(settings_class)[name]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        return msgspec.convert(value, declaration.value_type)
    except msgspec.ValidationError:
        expected = _describe_type(msgspec.inspect.type_info(declaration.value_type))
        raise NeatGymError(
            f"{name} must be {expected}, not {value!r}. {declaration.description}"
        ) from None


def validate_all_fields(settings: Any) -> None:
    """Validate and convert every field of the frozen dataclass `settings`, in place."""
    settings_class: type = type(settings)
    for name in get_declarations(settings_class):
        value = validate_field(settings_class, name, getattr(settings, name))
        object.__setattr__(settings, name, value)


def create_nested_setting[Settings](
    settings_class: type[Settings], name: str, values: dict[str, Any]
) -> Settings:
    """Create the value of the nested setting `name` from the `values` of its fields."""
    check_setting_names(settings_class, values, prefix=f"{name}.")
    for field in fields(settings_class):  # type: ignore[arg-type]
        if field.default is MISSING and field.name not in values:
            raise NeatGymError(f"{name}.{field.name} has no default. Give it a value.")
    return settings_class(**values)


def _describe_type(type_info: msgspec.inspect.Type) -> str:
    """Describe the values that a setting's type allows, for an error message."""
    match type_info:
        case msgspec.inspect.UnionType(types=member_types):
            return " or ".join(map(_describe_type, member_types))
        case msgspec.inspect.LiteralType(values=values):
            return " or ".join(map(repr, values))
        case msgspec.inspect.VarTupleType(item_type=item_type):
            return f"a list of {_describe_type(item_type)}"
        case msgspec.inspect.TupleType():
            return "pairs of numbers"
        case msgspec.inspect.IntType(ge=minimum, le=None):
            return f"a whole number from {minimum}"
        case msgspec.inspect.IntType(ge=minimum, le=maximum):
            return f"a whole number from {minimum} to {maximum:,}"
        case msgspec.inspect.FloatType(ge=None, le=maximum):
            return f"a number above 0 and up to {maximum:,.0f}"
        case msgspec.inspect.FloatType(ge=minimum, le=maximum):
            return f"a number from {minimum} to {maximum:,.0f}"
        case msgspec.inspect.DataclassType(cls=settings_class):
            return f"a {settings_class.__name__}"
        case msgspec.inspect.StrType():
            return "names"
        case msgspec.inspect.NoneType():
            return "None"
    return "true or false"
