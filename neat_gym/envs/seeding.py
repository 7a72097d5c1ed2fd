"""Seeding the random generators that an env may use, beyond the one that `reset` seeds."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.envs.generators import NamedGenerators, borrow_generators, find_named_generators
from neat_gym.envs.info import EnvInfo
from neat_gym.envs.wrappers import iter_wrappers

type SeedFunction = Callable[[int], None]


@contextmanager
def seed_temporarily(seed: int, env: gym.Env | None = None) -> Iterator[None]:
    """Seed the global generators, and all those of `env`, for the duration of the block."""
    if env is None:
        context = _borrow_standard_generators([])
    else:
        context = _borrow_all_generators(env, _find_custom_generators(env))
    with context as seed_generators:
        seed_generators(seed)
        yield


def create_with_seed[Env](factory: Callable[[], Env], seed: int) -> Env:
    """Call `factory` under `seed`, so that a random map is the same in every process."""
    with seed_temporarily(seed):
        return factory()


def create_env_seeder(env: gym.Env) -> Callable[[], AbstractContextManager[SeedFunction]]:
    """Return a factory of contexts that borrow all generators that `env` may use.

    A context yields a function that seeds them, and restores their states on exit. For one of
    Gymnasium's envs, which uses only `np_random`, it does nothing.
    """
    if EnvInfo.from_env(env).is_customized or hasattr(env.unwrapped, "game"):
        return partial(_borrow_all_generators, env, _find_custom_generators(env))
    return lambda: nullcontext(lambda seed: None)


@contextmanager
def _borrow_all_generators(
    env: gym.Env, custom_generators: NamedGenerators
) -> Iterator[SeedFunction]:
    with (
        _borrow_standard_generators(_get_np_random_owners(env)) as seed_standard_generators,
        borrow_generators(custom_generators) as seed_custom_generators,
    ):

        def seed_generators(seed: int) -> None:
            seed_custom_generators(seed)
            seed_standard_generators(seed)

        yield seed_generators


@contextmanager
def _borrow_standard_generators(owners: list[Any]) -> Iterator[SeedFunction]:
    """Yield a function that seeds `random`, `np.random` and the `np_random` of all `owners`."""
    saved_generators = [vars(owner).get("_np_random") for owner in owners]
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
    generator = np.random.default_rng(0)
    generator_state: Any = generator.bit_generator.state

    def seed_generators(seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        # Setting a state takes a tenth of the time of creating a generator.
        generator_state["state"]["state"] = random.getrandbits(128)
        generator.bit_generator.state = generator_state
        for owner in owners:
            owner._np_random = generator

    try:
        yield seed_generators
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        for owner, saved_generator in zip(owners, saved_generators, strict=True):
            owner._np_random = saved_generator


def _find_custom_generators(env: gym.Env) -> NamedGenerators:
    """Return the generators in the attributes, closures and globals of `env`, but `np_random`."""
    layers = list(iter_wrappers(env))
    roots: dict[str, object] = {}
    for depth, layer in enumerate(reversed(layers)):
        roots[f"{depth} class"] = type(layer)
        for name, value in vars(layer).items():
            if name not in ("_np_random", "env", "spec"):
                roots[f"{depth}.{name}"] = value
    return find_named_generators(roots, excluded=[*layers, *_get_np_random_owners(env)])


def _get_np_random_owners(env: gym.Env) -> list[Any]:
    """Return all spaces and subspaces, and the base env, whose `reset` may ignore the seed."""
    spaces = [
        space
        for layer in iter_wrappers(env)
        for space in (layer.action_space, layer.observation_space)
    ]
    for space in spaces:  # The list grows during the iteration.
        subspaces = getattr(space, "spaces", ())
        spaces += subspaces.values() if isinstance(subspaces, dict) else subspaces
    return [env.unwrapped, *spaces]
