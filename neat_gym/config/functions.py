"""Settings whose value is a user's function. Files store only the function's name."""

import pickle
from collections.abc import Callable
from typing import Any, Self

from neat_gym.errors import NeatGymError
from neat_gym.pickling import serialize

_NAME_PREFIX = "function "


class NamedFunction(str):
    """The string "function NAME", with the function itself attached as `call`.

    Being a string, it lets a `Config` that holds it be compared and saved.
    """

    call: Callable[..., Any]

    @classmethod
    def from_callable(cls, function: Callable[..., Any]) -> Self:
        """Wrap `function`. A callable object is named after its class."""
        named_function = cls(_NAME_PREFIX + getattr(function, "__name__", type(function).__name__))
        named_function.call = function
        return named_function

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_function, (serialize_function(self.call),)


def serialize_function(function: Callable[..., Any]) -> bytes:
    """Pickle `function`, which may be a lambda or a closure, for worker processes."""
    try:
        return serialize(function)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise NeatGymError(
            f"The {NamedFunction.from_callable(function)} cannot be sent to workers: {error}. "
            "Create that object inside the function, or use workers=1."
        ) from error


def _unpickle_function(content: bytes) -> NamedFunction:
    return NamedFunction.from_callable(pickle.loads(content))


def is_function_name(value: object) -> bool:
    """Return whether `value` is a `NamedFunction`, or the string that a file stores for one."""
    return isinstance(value, str) and value.startswith(_NAME_PREFIX)


def parse_function_setting(setting_name: str, value: Any) -> str:
    """Return `value` as a `NamedFunction` if it is callable. A stored name passes through."""
    if callable(value):
        return NamedFunction.from_callable(value)
    if not is_function_name(value):
        raise NeatGymError(
            f"{setting_name} must be a function, not {value!r}. On the command line, give "
            f"--set {setting_name}=MODULE:FUNCTION; a recipe cannot name one."
        )
    return value


def get_setting_function(value: str, setting_name: str) -> Callable[..., Any]:
    """Return the function in a setting's `value`. Raise `NeatGymError` if it is only a name."""
    if not isinstance(value, NamedFunction):
        raise NeatGymError(
            f"The setting {setting_name} is the {value}, and files never hold code. Give it again, "
            f"as {setting_name}=... (on the command line: --set {setting_name}=MODULE:FUNCTION)."
        )
    return value.call


def replace_functions_with_names(value: Any) -> Any:
    """Return `value` with each `NamedFunction` in it converted to a plain string."""
    if isinstance(value, tuple):
        return tuple(map(replace_functions_with_names, value))
    return str(value) if isinstance(value, NamedFunction) else value
