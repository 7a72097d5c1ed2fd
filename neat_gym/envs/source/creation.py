"""Creating an env from its id or its factory, with errors that suggest a fix."""

import copy
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import (
    find_highest_version,
    get_env_id,
    load_env_creator,
    parse_env_id,
)

from neat_gym.envs.interrupts import HangInterrupt, Interrupter
from neat_gym.envs.source.arguments import decode_arguments
from neat_gym.errors import NeatGymError, format_suggestion, require_extra
from neat_gym.pickling import serialize

MIN_CREATION_TIMEOUT = 5.0
"""In seconds."""
_CREATION_TIMEOUT_FACTOR = 10
"""A further env may take this multiple of the first env's creation time, plus the minimum."""
_SIMULATOR_PACKAGES = {"box2d": "ufal.pybox2d", "mujoco": '"gymnasium[mujoco]"'}
"""What to install for each family of Gymnasium's envs. `gymnasium[box2d]` needs a compiler."""


class EnvCreationTimeout(NeatGymError):
    """An env's constructor blocks, probably because the simulator allows only one instance."""


def make_env(env_id: str, kwargs: dict[str, Any]) -> gym.Env:
    """Call `gym.make` with `kwargs`, which may be encoded, and convert its errors."""
    if env_id.startswith("ALE/"):
        with require_extra("atari"):
            import ale_py  # noqa: F401  (registers the games)
    try:
        return gym.make(env_id, **_get_make_arguments(kwargs))
    except NeatGymError:
        raise
    except (gym.error.Error, ImportError) as error:
        raise NeatGymError(f"Cannot make {env_id!r}. {_suggest_fix(env_id, error)}") from error
    except (TypeError, ValueError, LookupError, AssertionError) as error:
        if not kwargs:
            raise
        cause = error.__cause__ or error
        raise NeatGymError(f"{env_id} refused the arguments {dict(kwargs)}: {cause}") from error


def validate_env_id(env_id: str | None) -> None:
    """Reject an `env_id` from a file if it has a colon, since `gym.make` would import a module."""
    if env_id is not None and ":" in env_id:
        raise NeatGymError(
            f"its env id {env_id!r} names a module, and files may not import code. "
            "Give the id without the module, and import that yourself (--import MODULE)."
        )


def create_portable_factory(env_id: str, kwargs: dict[str, Any]) -> Callable[[], gym.Env]:
    """Return a factory that also works in a process whose registry lacks `env_id`."""
    return partial(gym.make, _create_portable_spec(env_id), **_get_make_arguments(kwargs))


def create_registration_hook(env: object) -> Callable[[], object]:
    """Return a function that registers `env`, if it is an id, in the process that calls it."""
    specs = {}
    if isinstance(env, str) and env in gym.registry:
        specs[env] = _create_portable_spec(env)
    return lambda: gym.registry.update(specs | gym.registry)


def is_picklable(value: object) -> bool:
    """Return whether `value` can be sent to a worker."""
    try:
        serialize(value)
    except Exception:
        return False
    return True


def compute_creation_timeout(start_time: float) -> float:
    """Return the seconds to wait for a further env, if the first has taken since `start_time`."""
    return MIN_CREATION_TIMEOUT + _CREATION_TIMEOUT_FACTOR * (time.monotonic() - start_time)


@contextmanager
def call_on_timeout(
    timeout: float, callback: Callable[[EnvCreationTimeout], None]
) -> Iterator[None]:
    """Pass an error to `callback`, from another thread, if the block exceeds `timeout` seconds."""
    error = EnvCreationTimeout(
        f"A second env was not ready after {timeout:.0f} s, so it seems to wait for the first "
        "to close. Use the one that is open."
    )
    timer = threading.Timer(timeout, callback, [error])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def create_env_with_timeout[Env](factory: Callable[[], Env], timeout: float) -> Env:
    """Return `factory()`, or raise `EnvCreationTimeout` after `timeout` seconds."""
    try:
        with closing(Interrupter()) as interrupter, call_on_timeout(timeout, interrupter):
            return factory()
    except HangInterrupt as interrupt:
        raise interrupt.error from None


def _get_make_arguments(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {"disable_env_checker": True, **decode_arguments(kwargs)}


def _create_portable_spec(env_id: str) -> Any:
    """Return a copy of the registered spec, with its entry point imported."""
    spec: Any = copy.copy(gym.spec(env_id))
    if isinstance(spec.entry_point, str):
        spec.entry_point = load_env_creator(spec.entry_point)
    return spec


def _suggest_fix(env_id: str, error: Exception) -> str:
    if latest_id := _find_latest_id(env_id):
        return f"Use {latest_id!r}, the version that this Gymnasium has."
    if ".py:" in env_id:
        return "Import that class and pass it, or on the command line put --env before it."
    if env_id in gym.registry:
        for family, package in _SIMULATOR_PACKAGES.items():
            if f".{family}" in str(gym.registry[env_id].entry_point):
                return f"Its simulator is not installed. Run: pip install {package}"
    elif ":" not in env_id:
        return (
            f"No env has that id.{format_suggestion(env_id, gym.registry)} If a module of yours "
            "registers it, import that first (on the command line: --import MODULE)."
        )
    return str(error)


def _find_latest_id(env_id: str) -> str | None:
    """Return the id of the highest registered version, if `env_id` names a different one."""
    try:
        namespace, name, version = parse_env_id(env_id)
    except gym.error.Error:
        return None
    latest_version = find_highest_version(namespace, name)
    if latest_version in (None, version):
        return None
    return get_env_id(namespace, name, latest_version)
