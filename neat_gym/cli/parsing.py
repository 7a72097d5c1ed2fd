"""Conversion of option values to settings, functions, envs and recipes."""

import ast
import importlib
import itertools
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from neat_gym.config import FUNCTION_SETTINGS, Config
from neat_gym.config.parsing import OPPONENT_SETTINGS
from neat_gym.config.validation import check_setting_names
from neat_gym.errors import NeatGymError, format_suggestion

if TYPE_CHECKING:
    from neat_gym.storage.recipe import Recipe

_KEYWORD_VALUES = {"true": True, "false": False, "none": None, "null": None}

_PLAYER_PREFIXES = "axelrod", "minimax", "mcts"


class EnvOptions(NamedTuple):
    """The values of `--env` and `--env-kwarg`."""

    factory: Callable[[], Any] | None
    kwargs: dict[str, Any]


def load_env_options(
    imports: list[str] | None, factory: str | None = None, env_kwargs: list[str] | None = None
) -> EnvOptions:
    """Import the modules of `--import`, and parse `--env` and `--env-kwarg`."""
    sys.path.insert(0, str(Path.cwd()))  # An installed command's path lacks the working directory.
    for module_name in imports or []:
        _import_module(module_name)
    kwargs = _parse_env_kwargs("--env-kwarg", env_kwargs)
    return EnvOptions(None if factory is None else import_function(factory), kwargs)


def parse_eval_env(
    reference: str | None, assignments: list[str] | None, recipe: Recipe | None = None
) -> dict[str, Any]:
    """Convert `--eval-env` and `--eval-env-kwarg` to the arguments of the same names.

    Without `--eval-env`, the held-out env of `recipe` applies, with its arguments as defaults.
    """
    kwargs = _parse_env_kwargs("--eval-env-kwarg", assignments)
    if recipe and reference is None:
        reference = recipe.eval_env
        kwargs = (recipe.eval_env_kwargs or {}) | kwargs
    # A registered id may have the form MODULE:ID too, but is no identifier.
    is_factory = reference and ":" in reference and reference.rpartition(":")[2].isidentifier()
    return {
        "eval_env": import_function(str(reference)) if is_factory else reference,
        "eval_env_kwargs": kwargs or None,
    }


def _parse_env_kwargs(option: str, assignments: list[str] | None) -> dict[str, Any]:
    kwargs = _parse_assignments(option, assignments)
    if "opponent" in kwargs:
        kwargs["opponent"] = parse_player(kwargs["opponent"])
    return kwargs


def parse_baselines(references: list[str] | None) -> dict[str, Any]:
    """Return the baselines of `--baseline`, by the text that names them."""
    from neat_gym.training.baselines import name_baselines

    return name_baselines({reference: parse_player(reference) for reference in references or []})


def create_recipe(
    task: str | None,
    env: EnvOptions,
    settings: list[str] | None,
    neat_python_config: Path | None = None,
) -> Recipe:
    """Return the recipe for `task`, an env id or a TOML file, with `env` and `settings` applied.

    The file `neat_python_config` replaces the recipe's own settings.
    """
    from neat_gym.storage.recipe import Recipe, read_recipe

    is_file = task is not None and task.lower().endswith(".toml")
    if task and env.factory and not is_file:
        raise NeatGymError("Give an env id or --env, not both.")
    recipe = read_recipe(str(task)) if is_file else Recipe(env=task)
    # If a factory replaces the recipe's env id, the recipe's arguments do not apply to it.
    env_kwargs = env.kwargs if env.factory and recipe.env else recipe.env_kwargs | env.kwargs
    config = Config.from_neat_python(neat_python_config) if neat_python_config else recipe.config
    return replace(recipe, env_kwargs=env_kwargs, config=config.updated(**parse_settings(settings)))


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    """Parse the KEY=VALUE pairs of `--set`, and import the functions that they name."""
    settings = _parse_assignments("--set", assignments)
    check_setting_names(Config, (key.partition(".")[0] for key in settings))
    for name in OPPONENT_SETTINGS:
        opponents = settings.get(name, "auto")
        if isinstance(opponents, str) and opponents != "auto":
            opponents = opponents.split(",")
        if isinstance(opponents, list | tuple):
            settings[name] = [parse_player(opponent) for opponent in opponents]
    for name in FUNCTION_SETTINGS:
        if isinstance(settings.get(name), str):
            settings[name] = import_function(settings[name])
    return settings


def parse_limits(
    *,
    timesteps: float | None,
    generations: int | None,
    time_limit: float | None,
    target: str | None,
) -> dict[str, Any]:
    """Return the limits that were specified, as keyword arguments of `Limits`."""
    values = {"timesteps": timesteps, "generations": generations, "time_limit": time_limit}
    limits = {name: value for name, value in values.items() if value is not None}
    if target is not None:
        limits["target"] = _parse_value(target)
    return limits


def parse_player(value: Any) -> Any:
    """Import `value` if it has the form MODULE:FUNCTION. Return any other player as it is."""
    if not isinstance(value, str):
        return value
    name = value.strip()
    module_name, _, function_name = name.rpartition(":")
    is_function = function_name.isidentifier() and module_name not in ("", *_PLAYER_PREFIXES)
    return import_function(name) if is_function and not Path(name).exists() else name


def parse_value_lists(option: str, assignments: list[str] | None) -> dict[str, list[Any]]:
    """Parse pairs of the form KEY=A,B or, if the values contain commas, KEY=[A,B] as in JSON."""
    values = _parse_assignments(option, assignments)
    return {key: _convert_to_list(value) for key, value in values.items()}


def import_function(reference: str) -> Callable[..., Any]:
    """Import the function or class that `reference` names as MODULE:NAME."""
    module_name, _, name = reference.rpartition(":")
    if not module_name:
        raise NeatGymError(f"Give a function as MODULE:NAME, as in my_env:make, not {reference!r}.")
    module = _import_module(module_name)
    function = getattr(module, name, None)
    if not callable(function):
        suggestion = format_suggestion(name, dir(module))
        raise NeatGymError(f"{module_name} has no function or class {name!r}.{suggestion}")
    return function


def find_unused_path(path: Path) -> Path:
    """Return `path` or, if it exists, the first unused one with a suffix -2, -3 and so on."""
    numbered_paths = (path.with_stem(f"{path.stem}-{index}") for index in itertools.count(2))
    candidates = itertools.chain([path], numbered_paths)
    return next(candidate for candidate in candidates if not candidate.exists())


def _import_module(name: str) -> ModuleType:
    """Import a module by its `name`, or by the path of its .py file."""
    if name.endswith(".py"):
        sys.path.insert(0, str(Path(name).absolute().parent))
        name = Path(name).stem
    if not all(part.isidentifier() for part in name.split(".")):
        raise NeatGymError(f"{name!r} is not a module. Give a name such as my_env or my_env.py.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise NeatGymError(
            f"Cannot import {name}: {error}. Install it, or run from the directory that holds it."
        ) from None


def _parse_assignments(option: str, assignments: list[str] | None) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. `option` is their option's name, for error messages."""
    values = {}
    for assignment in assignments or []:
        key, separator, text = assignment.partition("=")
        if not separator or not key.strip():
            raise NeatGymError(f"{option} takes KEY=VALUE, not {assignment!r}.")
        values[key.strip()] = _parse_value(text.strip())
    return values


def _convert_to_list(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [_parse_value(item.strip()) for item in value.split(",")]
    return list(value) if isinstance(value, list | tuple) else [value]


def _parse_value(text: str) -> Any:
    """Parse a JSON, TOML or Python literal. Return any other `text` as a string."""
    if text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text
