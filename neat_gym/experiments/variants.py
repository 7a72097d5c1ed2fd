"""The variants of a comparison: their fingerprints, and how one is run on a seed."""

import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.agent import NeatAgent
from neat_gym.config import Config
from neat_gym.config.functions import NamedFunction
from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.envs.source.changes import fingerprint_attributes
from neat_gym.envs.source.constants import GlobalsSnapshot
from neat_gym.envs.source.creation import create_registration_hook
from neat_gym.envs.source.source import EnvSource
from neat_gym.envs.wrappers import iter_wrappers
from neat_gym.errors import NeatGymError
from neat_gym.experiments.trials import Trial, count_evaluations
from neat_gym.games.env import resolve_game
from neat_gym.storage.champion import encode_champion
from neat_gym.storage.recipe import Recipe
from neat_gym.training.capabilities import check_capabilities, get_setting_features
from neat_gym.training.limits import Limits

MAX_RUN_COUNT = 100_000
_ENV_KWARG_PREFIX = "env_kwargs."

type RunResult = tuple[Trial, bytes | None]
"""A trial, and the content of its champion's file if it has one."""


@dataclass(frozen=True)
class Variant:
    """One row of a comparison: a recipe, and how its runs are made and scored.

    Attributes:
        recipe: The env, the limits and the settings.
        env: An env factory, in place of the recipe's env.
        evaluations: A run ends once it has scored this many genomes.
        trial: For a task with no env, a function from the settings and a seed to the `Trial`.
        test_episodes: Episodes for the final score. With 0, it is the history's last `validated`.
        version: Change it to repeat cached runs after a change that the fingerprint cannot see.
        eval_env: A factory, in place of the recipe's held-out env. The final score is on that env.
    """

    recipe: Recipe
    env: Callable[..., Any] | None = None
    evaluations: int | None = None
    trial: Callable[[Config, int], Trial] | None = None
    test_episodes: int = 100
    version: str = ""
    eval_env: Callable[..., Any] | None = None

    def updated(self, **settings: Any) -> Variant:
        """Return a copy with other settings.

        Args:
            **settings: The settings to change. A key such as `env_kwargs.noise` sets an argument
                of the env.

        Returns:
            The new variant.

        Raises:
            NeatGymError: A setting is unknown or invalid, or two cannot be combined.
        """
        env_kwargs = dict(self.recipe.env_kwargs)
        config_settings = {}
        for key, value in settings.items():
            if key.startswith(_ENV_KWARG_PREFIX):
                env_kwargs[key.removeprefix(_ENV_KWARG_PREFIX)] = value
            else:
                config_settings[key] = value
        config = self.recipe.config.updated(**config_settings)
        check_capabilities(get_setting_features(config))
        return replace(self, recipe=replace(self.recipe, config=config, env_kwargs=env_kwargs))

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides a run's result. A cached run is reused only if it matches."""
        recipe = self.recipe
        config = recipe.config
        user_functions = [
            value.call
            for value in (config.fitness, config.behaviour, *config.players)
            if isinstance(value, NamedFunction)
        ]
        inputs = (
            recipe.env,
            recipe.env_kwargs,
            repr(Limits.from_dict(recipe.limits)),
            config.preset,
            config.changes(),
            self.env,
            self.trial,
            self._fingerprint_env(self.env or recipe.env, recipe.env_kwargs),
            self.version,
            self.evaluations,
            self.test_episodes,
            recipe.files_digest(),
            version("neat-gym"),
            *user_functions,
            *filter(None, [recipe.eval_env, recipe.eval_env_kwargs, self.eval_env]),
            *self._fingerprint_eval_env(),
        )
        return compute_fingerprint(inputs)[:12]

    def runner(self) -> Callable[[int], RunResult]:
        """Validate the variant, and return a picklable function that runs it on one seed.

        Returns:
            A function from a seed to the `Trial` and the content of the champion's file.

        Raises:
            NeatGymError: The variant has no env, or its env or its settings are invalid.
        """
        recipe = self.recipe
        trial = self.trial
        if trial is not None:
            return _bind_globals(trial, lambda seed: (trial(recipe.config, seed), None))
        env = self.env or recipe.env
        if env is None:
            raise NeatGymError("Each variant needs an env: name one in its recipe.")
        limits = Limits.from_dict(recipe.limits)
        if self.evaluations and limits.is_open_ended:
            limits = replace(limits, generations=self.evaluations)
        create_agent = partial(
            NeatAgent.from_recipe, recipe, env, workers=1, eval_env=self.eval_env
        )
        create_agent(seed=0)  # Raises before any run starts.
        eval_env = self.eval_env or recipe.eval_env
        registration_hooks = [create_registration_hook(item) for item in (env, eval_env) if item]

        def run_seed(seed: int) -> RunResult:
            for register_env in registration_hooks:
                register_env()
            return self._train_and_score(create_agent(seed=seed), limits)

        return _bind_globals([env, eval_env, self._create_env(env, recipe.env_kwargs)], run_seed)

    def _train_and_score(self, agent: NeatAgent, limits: Limits) -> RunResult:
        evaluation_count = 0
        cpu_times = [time.process_time()]

        def has_evaluations_left(agent: NeatAgent) -> bool:
            nonlocal evaluation_count
            evaluation_count += count_evaluations(agent.history[-1])
            cpu_times.append(time.process_time())
            return evaluation_count < (self.evaluations or math.inf)

        agent.learn_until(limits, has_evaluations_left)
        if not agent.num_timesteps:
            raise NeatGymError("The limits leave no room for a generation. Raise them.")
        if not agent.history:
            return _create_unfinished_trial(agent, time.process_time() - cpu_times[0]), None
        if self.test_episodes:
            score = agent.evaluate(self.test_episodes, held_out=agent.has_eval_env).as_judged().mean
        else:
            score = agent.history[-1].validated
        trial = Trial.from_history(
            agent.history,
            agent.champion,
            solved=agent.stop_reason == "solved",
            score=score,
            seconds=cpu_times[-1] - cpu_times[0],
            has_target=agent.target is not None,
        )
        median_seconds = round(float(np.median(np.diff(cpu_times))), 6)
        champion_file = encode_champion(agent.saved_champion())
        return replace(trial, typical_seconds=median_seconds), champion_file

    def _fingerprint_eval_env(self) -> list[tuple[str, str]]:
        recipe = self.recipe
        eval_env = self.eval_env or recipe.eval_env
        if eval_env is None and recipe.eval_env_kwargs:
            env_kwargs = recipe.env_kwargs | recipe.eval_env_kwargs
            return self._fingerprint_env(self.env or recipe.env, env_kwargs)
        return self._fingerprint_env(eval_env, recipe.eval_env_kwargs)

    def _fingerprint_env(self, env_like: Any, env_kwargs: Any) -> list[tuple[str, str]]:
        """Return (name, fingerprint) for the env's attributes and its wrappers."""
        if self.trial or not env_like:
            return []
        env = self._create_env(env_like, env_kwargs)
        second_env = self._create_env(env_like, env_kwargs)
        fingerprints = fingerprint_attributes(env)
        second_fingerprints = fingerprint_attributes(second_env)
        # A scalar that differs between two instances is a timestamp or an id, so it is ignored.
        attributes = vars(env.unwrapped)
        stable_fingerprints = [
            (name, fingerprint)
            for name, fingerprint in sorted(fingerprints.items())
            if second_fingerprints.get(name) == fingerprint or not np.isscalar(attributes.get(name))
        ]
        *wrappers, _ = iter_wrappers(env)
        wrapper_states = [vars(wrapper) | {"env": type(wrapper)} for wrapper in wrappers]
        spec = env.unwrapped.spec
        wrapper_fingerprint = compute_fingerprint([wrapper_states, spec and spec.reward_threshold])
        return [*stable_fingerprints, ("layers", wrapper_fingerprint)]

    def _create_env(self, env: Any, env_kwargs: Any) -> gym.Env:
        if self.recipe.config.selfplay:
            env, env_kwargs = resolve_game(env, env_kwargs)
        return EnvSource.from_env(env, env_kwargs).env


def grid(
    variants: Mapping[str, Variant], choices: Mapping[str, Sequence[Any]], **common: Any
) -> dict[str, Variant]:
    """Cross each variant with every combination of some settings' values.

    Args:
        variants: The base variants, by name.
        choices: The values to try for each setting, or for each `env_kwargs.KEY`.
        **common: Settings that all new variants get.

    Returns:
        The new variants, each named after its base and its values.

    Raises:
        NeatGymError: A setting is invalid, or there are more than 100,000 combinations.
    """
    if len(variants) * math.prod(map(len, choices.values())) > MAX_RUN_COUNT:
        raise NeatGymError(f"The grid has more than {MAX_RUN_COUNT:,} variants. Give fewer values.")
    combinations = {}
    for name, variant in variants.items():
        for values in itertools.product(*choices.values()):
            settings = dict(zip(choices, values, strict=True))
            label_parts = [
                f"{key.removeprefix(_ENV_KWARG_PREFIX)}={value}" for key, value in settings.items()
            ]
            if len(variants) > 1 or not settings:
                label_parts.insert(0, name)
            combinations[", ".join(label_parts)] = variant.updated(**common | settings)
    return combinations


def _create_unfinished_trial(agent: NeatAgent, seconds: float) -> Trial:
    """Return the trial of a run whose first generation was interrupted by a limit."""
    hidden_nodes, links = agent.champion.genome.complexity()
    return Trial(
        solved=False,
        score=None,
        evaluations=0,
        timesteps=agent.num_timesteps,
        generations=0,
        seconds=seconds,
        hidden_nodes=hidden_nodes,
        links=links,
        species=0.0,
        curve=[],
        has_target=agent.target is not None,
    )


def _bind_globals(
    user_code: Any, run_seed: Callable[[int], RunResult]
) -> Callable[[int], RunResult]:
    """Wrap `run_seed` so that a worker first gets this process's globals of `user_code`."""
    snapshot = GlobalsSnapshot(user_code)

    def run_with_globals(seed: int) -> RunResult:
        snapshot.restore()
        return run_seed(seed)

    return run_with_globals
