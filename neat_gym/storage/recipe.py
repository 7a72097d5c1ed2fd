"""Recipes: a TOML file that names an env, a seed, limits and settings."""

import hashlib
import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from neat_gym.config import Config
from neat_gym.envs.source.creation import validate_env_id
from neat_gym.errors import NeatGymError, format_suggestion
from neat_gym.storage.files import CHAMPION_FILE, NETWORK_FILE, PathLike
from neat_gym.storage.formats import RECIPE

_LIMIT_KEYS = ("timesteps", "generations", "time_limit", "target")
_OTHER_KEYS = (
    "env",
    "env_kwargs",
    "eval_env",
    "eval_env_kwargs",
    "seed",
    "demonstrations",
    "start_from",
)


@dataclass(frozen=True)
class Recipe:
    """Everything that a run starts from.

    Attributes:
        env: The env's id.
        env_kwargs: The env's keyword arguments.
        seed: The run's seed, or None for a random one.
        limits: Any of `timesteps`, `generations`, `time_limit` and `target`.
        config: The settings.
        demonstrations: The path of a file of demonstrations.
        start_from: The paths of champions or networks to start from. In a recipe file, all paths
            are relative to its directory.
        eval_env: The id of the held-out env.
        eval_env_kwargs: Its keyword arguments.
    """

    env: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    limits: dict[str, Any] = field(default_factory=dict)
    config: Config = field(default_factory=Config)
    demonstrations: str | None = None
    start_from: tuple[str, ...] = ()
    eval_env: str | None = None
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)

    def files_digest(self) -> list[str]:
        """Hash the files that the recipe refers to, including any that `env_kwargs` name.

        Returns:
            The SHA-256 of each file. A run directory stands for its champion or best network.
        """
        values = [*self.env_kwargs.values(), *self.eval_env_kwargs.values()]
        arguments = [value for value in values if isinstance(value, str | Path)]
        names = [self.demonstrations, *self.start_from, *self.config.players, *arguments]
        return [
            hashlib.sha256(path.read_bytes()).hexdigest()
            for name in names
            if name
            for path in (Path(name), Path(name, CHAMPION_FILE), Path(name, NETWORK_FILE))
            if path.is_file()
        ]


def read_recipe(path: PathLike) -> Recipe:
    """Read a recipe.

    Args:
        path: A TOML file, such as a run's `config.toml`.

    Returns:
        The recipe, with its paths resolved against the file's directory.

    Raises:
        NeatGymError: If the file cannot be read, or has an unknown key or an invalid value.
    """
    directory = Path(path).parent
    with RECIPE.read(path) as content:
        table = tomllib.loads(content.decode("utf-8-sig"))
        RECIPE.migrate(table, table.get("format_version", 1))
        table.pop("format_version", None)

        env, env_kwargs = _pop_env(table, "env")
        eval_env, eval_env_kwargs = _pop_env(table, "eval_env")
        seed = table.pop("seed", None)
        demonstrations = table.pop("demonstrations", None)
        if demonstrations is not None:
            demonstrations = str(directory / str(demonstrations))
        start_from = msgspec.convert(table.pop("start_from", []), list[str])
        limits = {key: table.pop(key) for key in _LIMIT_KEYS if key in table}
        if limits.get("target") == "none":
            limits["target"] = None

        _check_setting_names(table)
        config = Config(**table).with_players(
            lambda player: str(directory / player) if _is_path(player) else player
        )
        return Recipe(
            env=env,
            env_kwargs=env_kwargs,
            seed=seed,
            limits=limits,
            config=config,
            demonstrations=demonstrations,
            start_from=tuple(str(directory / name) for name in start_from),
            eval_env=eval_env,
            eval_env_kwargs=eval_env_kwargs,
        )


def encode_recipe(recipe: Recipe) -> bytes:
    """Return `recipe` as TOML, with every setting. TOML has no null, so None is left out."""
    table: dict[str, Any] = {
        "format_version": RECIPE.version,
        "env": recipe.env,
        "eval_env": recipe.eval_env,
        "seed": recipe.seed,
        **recipe.limits,
        "demonstrations": recipe.demonstrations,
        "start_from": recipe.start_from or None,
    }
    for name, value in recipe.config.as_dict().items():
        table[name] = _drop_none_values(value) if isinstance(value, dict) else value
    if table.get("target", "auto") is None:
        table["target"] = "none"
    for key in ("env_kwargs", "eval_env_kwargs"):
        if kwargs := getattr(recipe, key):
            kwargs_json = json.dumps(kwargs)
            table[key] = kwargs_json if "null" in kwargs_json else kwargs
    return msgspec.toml.encode(_drop_none_values(table))


def _pop_env(table: dict[str, Any], key: str) -> tuple[str | None, dict[str, Any]]:
    """Remove and return the id at `key` of `table`, and the arguments at `{key}_kwargs`."""
    env_id = table.pop(key, None)
    kwargs = table.pop(f"{key}_kwargs", {})
    if isinstance(kwargs, str):
        kwargs = json.loads(kwargs)
    if not isinstance(env_id, str | None) or not isinstance(kwargs, dict):
        raise NeatGymError(f"{key} must be an id in quotes, and {key}_kwargs a table.")
    validate_env_id(env_id)
    return env_id, kwargs


def _check_setting_names(settings: dict[str, Any]) -> None:
    setting_names = Config().as_dict()
    for name in settings:
        if name not in setting_names:
            suggestion = format_suggestion(name, [*setting_names, *_LIMIT_KEYS, *_OTHER_KEYS])
            raise NeatGymError(f"{name!r} is not a known key.{suggestion}")


def _is_path(player: str) -> bool:
    return player.lower().endswith(".json") or "/" in player


def _drop_none_values(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}
