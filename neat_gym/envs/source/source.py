"""The env that the user passed, with the means to copy it and to name it in a file."""

import pickle
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.utils import EzPickle
from pettingzoo import AECEnv, ParallelEnv

from neat_gym.envs.compiled.game import CompiledGame
from neat_gym.envs.fingerprints import EnvFingerprints, compute_env_fingerprints
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv
from neat_gym.envs.seeding import create_with_seed, seed_temporarily
from neat_gym.envs.source import creation
from neat_gym.envs.source.arguments import decode_arguments, encode_arguments
from neat_gym.envs.source.changes import find_changed_attributes, get_custom_arguments
from neat_gym.envs.source.labels import get_node_labels
from neat_gym.envs.source.signatures import accepts_arguments
from neat_gym.envs.vector import VectorEnvAdapter, is_vector_env
from neat_gym.envs.wrappers import (
    get_step_limit,
    has_extra_wrappers,
    has_recording_wrapper,
    iter_wrappers,
)
from neat_gym.errors import NeatGymError
from neat_gym.pickling import serialize

type EnvLike = str | gym.Env | gym.vector.VectorEnv | Callable[..., Any]
type EnvFactory = Callable[[], gym.Env]

_NORMALIZATION_WARNING = (
    "The env's normalizing wrapper keeps statistics that no file saves, so scores will not "
    "repeat. Remove it: the agent normalizes observations, and selects by rank."
)


@dataclass(frozen=True)
class EnvName:
    """How files refer to an env."""

    label: str
    """The name in messages and figures."""
    id: str | None = None
    """The id for `gym.make`. If it is None, the user must pass the env again."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """The arguments, as `encode_arguments` returns them."""
    inputs: tuple[str, ...] = field(default=(), compare=False)
    """The labels of the network's input nodes."""
    outputs: tuple[str, ...] = field(default=(), compare=False)
    """The labels of the network's output nodes."""

    def __post_init__(self) -> None:
        creation.validate_env_id(self.id)
        decode_arguments(self.kwargs)  # Excessive nesting fails now, while the file is being read.

    @property
    def module(self) -> str:
        """The module that registers the id, if the env was given as MODULE:ID, or else ""."""
        module, _, env_id = self.label.partition(":")
        is_module_path = all(segment.isidentifier() for segment in module.split("."))
        return module if env_id == self.id and is_module_path else ""


@dataclass(frozen=True, eq=False)
class EnvSource:
    """An open env, its name, and the factories that create equal envs."""

    env: gym.Env
    name: EnvName
    factory: EnvFactory | None
    """Creates an equal env in any process. None if the env cannot be copied faithfully."""
    render_env_factory: Callable[[str], gym.Env] | None = None
    """Creates an equal env with the given `render_mode`, if that is possible."""
    is_instance: bool = False
    """Whether the user has a reference to `env`, and so may read or change it."""
    seed: int = 0
    """The seed of the global generators while an env is created."""
    creation_timeout: float = creation.MIN_CREATION_TIMEOUT
    """The seconds after which the creation of a further env counts as blocked."""

    @classmethod
    def from_env(
        cls, env: EnvLike, kwargs: Mapping[str, Any] | None = None, seed: int = 0
    ) -> EnvSource:
        """Create or adapt `env`, and determine how it can be copied and named.

        Args:
            env: An id, a Gymnasium env, a vector env, a game, or a callable that returns an env.
            kwargs: The arguments for an id or a callable.
            seed: The seed of the global generators during creation.

        Raises:
            NeatGymError: If `env` is none of these, or rejects `kwargs`.
        """
        start_time = time.monotonic()
        arguments = dict(kwargs or {})
        with seed_temporarily(seed):
            if isinstance(env, str):
                source = _create_source_from_id(env, arguments)
            elif callable(env):
                source = _create_source_from_callable(env, arguments)
            else:
                source = _create_source_from_instance(env, arguments)
        timeout = creation.compute_creation_timeout(start_time)
        factory = None
        if source.factory and not has_recording_wrapper(source.env, is_instance=source.is_instance):
            factory = partial(create_with_seed, source.factory, seed)
        return replace(source, factory=factory, seed=seed, creation_timeout=timeout)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the env. Unpickling creates a new one, which requires `factory`."""
        state = {
            "name": self.name,
            "factory": self.factory,
            "render_env_factory": self.render_env_factory,
            "seed": self.seed,
            "creation_timeout": self.creation_timeout,
        }
        return _restore_source, (serialize(state),)

    @property
    def is_registered(self) -> bool:
        """Whether the env's id and arguments reproduce it, with nothing added or changed."""
        return self.name.id is not None

    def with_label(self, label: str) -> EnvSource:
        """Return a copy whose name has `label`."""
        return replace(self, name=replace(self.name, label=label))

    def with_node_labels(self) -> EnvSource:
        """Return a copy whose name has node labels. The env's spaces must be supported."""
        inputs = get_node_labels(self.env, "observation")
        outputs = get_node_labels(self.env, "action")
        return replace(self, name=replace(self.name, inputs=inputs, outputs=outputs))

    def compute_fingerprints(self) -> EnvFingerprints:
        """Return the fingerprints of the env's current state."""
        factory = None if self.is_instance else self.factory
        return compute_env_fingerprints(get_shared_objects(self.env, factory), self.env)


def get_shared_objects(env: gym.Env, factory: object) -> list[object]:
    """Return what the user can access without a reference to `env`: `factory` and the classes."""
    return [factory, *map(type, iter_wrappers(env))]


def _restore_source(pickled_state: bytes) -> EnvSource:
    state = pickle.loads(pickled_state)
    env = creation.create_env_with_timeout(state["factory"], state["creation_timeout"])
    return EnvSource(env, **state)


def _create_source_from_id(env_id: str, arguments: dict[str, Any]) -> EnvSource:
    env = creation.make_env(env_id, arguments)
    assert env.unwrapped.spec is not None
    source = _create_registered_source(env, env.unwrapped.spec.id, arguments)
    module = env_id.rpartition(":")[0]
    return source.with_label(f"{module}:{source.name.label}") if module else source


def _create_source_from_instance(instance: object, arguments: dict[str, Any]) -> EnvSource:
    env = _adapt_env(instance)
    if arguments:
        raise NeatGymError("env_kwargs go with an env id or a function, not an instance.")
    return replace(_inspect_env(env, factory=None, encoded_arguments={}), is_instance=True)


def _create_source_from_callable(
    function: Callable[..., Any], arguments: dict[str, Any]
) -> EnvSource:
    if not accepts_arguments(function, **arguments):
        raise NeatGymError(
            f"Cannot call {function!r} with the arguments {arguments}. Give those that it takes "
            "as env_kwargs (on the command line: --env-kwarg KEY=VALUE)."
        )
    factory: EnvFactory = partial(function, **decode_arguments(arguments))
    start_time = time.monotonic()
    env = factory()
    encoded_arguments = encode_arguments(arguments) or {}
    render_env_factory = None
    if accepts_arguments(function, **arguments | {"render_mode": None}):
        render_env_factory = partial(_call_with_render_mode, function, decode_arguments(arguments))

    if is_vector_env(env):
        source = _inspect_env(VectorEnvAdapter(env), None, encoded_arguments)
        return replace(source, render_env_factory=render_env_factory)
    if _is_game(env):
        env = _adapt_env(env)
        factory = partial(_create_adapted_env, factory)
    _validate_env(env)
    if not isinstance(function, type):
        timeout = creation.compute_creation_timeout(start_time)
        try:
            if _returns_same_instance(factory, env, timeout):
                return _create_source_from_instance(env, {})
        except creation.EnvCreationTimeout:
            name = EnvName(type(env.unwrapped).__name__, kwargs=encoded_arguments)
            return EnvSource(env, name, factory=None)
    source = _inspect_env(env, factory, encoded_arguments)
    return replace(source, render_env_factory=source.render_env_factory or render_env_factory)


def _inspect_env(
    env: Any, factory: EnvFactory | None, encoded_arguments: dict[str, Any]
) -> EnvSource:
    """Return the source of an existing `env`, with an id if `gym.make` can reproduce it."""
    if isinstance(env, VectorEnvAdapter):
        if env.has_running_statistics():
            warnings.warn(_NORMALIZATION_WARNING, stacklevel=1)
        return EnvSource(env, EnvName(env.label, kwargs=encoded_arguments), factory=None)
    _validate_env(env)
    spec = env.unwrapped.spec
    make_arguments = None if spec is None else _find_make_arguments(env, spec)
    if make_arguments is not None:
        return _create_registered_source(env, spec.id, make_arguments)
    if any(getattr(layer, "_update_running_mean", False) for layer in iter_wrappers(env)):
        warnings.warn(_NORMALIZATION_WARNING, stacklevel=1)
    label = _get_class_label(env) if spec is None else f"{spec.id} (customised)"
    factory = factory or _create_copy_factory(env)
    return EnvSource(
        env,
        EnvName(label, kwargs=encoded_arguments),
        factory=factory if creation.is_picklable(factory) else None,
    )


def _create_registered_source(env: gym.Env, env_id: str, arguments: dict[str, Any]) -> EnvSource:
    arguments = {name: value for name, value in arguments.items() if name != "render_mode"}
    encoded_arguments = encode_arguments(arguments)
    if encoded_arguments is None:
        name = EnvName(label=env_id)
    else:
        name = EnvName(label=env_id, id=env_id, kwargs=encoded_arguments)
    factory = creation.create_portable_factory(env_id, arguments)
    is_copyable = creation.is_picklable(factory) and env.render_mode != "human"
    return EnvSource(
        env,
        name,
        factory=factory if is_copyable else None,
        render_env_factory=partial(_make_with_render_mode, env_id, arguments),
    )


def _is_game(env: object) -> bool:
    return hasattr(env, "possible_agents") or isinstance(env, AECEnv | ParallelEnv | CompiledGame)


def _adapt_env(env: Any) -> Any:
    """Return a game or a vector env as a single Gymnasium env, and anything else unchanged."""
    if isinstance(env, CompiledGame):
        env = env.env()
    if _is_game(env):
        return SingleAgentEnv(env)
    return VectorEnvAdapter(env) if is_vector_env(env) else env


def _create_adapted_env(factory: Callable[[], Any]) -> gym.Env:
    return _adapt_env(factory())


def _make_with_render_mode(env_id: str, kwargs: dict[str, Any], render_mode: str) -> gym.Env:
    return creation.make_env(env_id, kwargs | {"render_mode": render_mode})


def _call_with_render_mode(
    function: Callable[..., Any], kwargs: dict[str, Any], render_mode: str
) -> gym.Env:
    try:
        return _adapt_env(function(**kwargs | {"render_mode": render_mode}))
    except TypeError:  # It forwards all keywords to an env that does not take this one.
        return _adapt_env(function(**kwargs))


def _validate_env(env: object) -> None:
    if any(cls.__module__ == "gym.core" for cls in type(env).__mro__):
        raise NeatGymError(
            f"{type(env).__name__} is an env of the old `gym` package, not of Gymnasium. Make it a "
            "gymnasium.Env, or install Shimmy and wrap it: shimmy.GymV26CompatibilityV0(env=env), "
            "or GymV21CompatibilityV0 if its step returns four values."
        )
    if not isinstance(env, gym.Env):
        raise NeatGymError(
            "env must be an id such as 'CartPole-v1', a gymnasium.Env or a vector env, "
            f"or a function that returns one, but it gave {env!r}."
        )
    if not hasattr(env, "observation_space") or not hasattr(env, "action_space"):
        raise NeatGymError(f"{env} needs an observation_space and an action_space. Set both.")


def _returns_same_instance(factory: EnvFactory, env: gym.Env, timeout: float) -> bool:
    """Return whether a second call of `factory` returns `env` again, as `lambda: env` does."""
    second_env = creation.create_env_with_timeout(factory, timeout)
    if second_env.unwrapped is env.unwrapped:
        return True
    second_env.close()
    return False


def _find_make_arguments(env: gym.Env, spec: Any) -> dict[str, Any] | None:
    """Return the arguments with which `gym.make` reproduces `env`, or None if it cannot."""
    if spec.id not in gym.registry or has_extra_wrappers(env):
        return None
    arguments = get_custom_arguments(spec)
    step_limit = get_step_limit(env)
    if step_limit != gym.registry[spec.id].max_episode_steps:
        arguments["max_episode_steps"] = step_limit or -1
    return None if find_changed_attributes(env) else arguments


def _create_copy_factory(env: gym.Env) -> EnvFactory | None:
    """Return a factory that unpickles the current state of `env`, if a pickle preserves it."""
    # Unpickling an EzPickle env runs its constructor again, which drops every later change.
    if any(isinstance(layer, EzPickle) for layer in iter_wrappers(env)):
        return None
    return partial(pickle.loads, serialize(env)) if creation.is_picklable(env) else None


def _get_class_label(env: gym.Env) -> str:
    """Return the name in a game's `metadata`, or else the class name of the game or env."""
    game = getattr(env.unwrapped, "game", None)
    if name := getattr(game, "metadata", {}).get("name"):
        return str(name)
    is_pettingzoo_game = hasattr(game, "possible_agents")
    return type(game.unwrapped if game and is_pettingzoo_game else env.unwrapped).__name__
