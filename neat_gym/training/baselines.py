"""Scoring a baseline, such as a user's hand-written controller, on a champion's episodes."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym

from neat_gym.errors import NeatGymError
from neat_gym.policy.policy import Policy
from neat_gym.rollout.action_wrappers import FunctionActionWrapper, RandomActionWrapper
from neat_gym.rollout.roles import select_role
from neat_gym.rollout.runner import EnvRunner
from neat_gym.storage.champion import SavedChampion, is_champion_source, resolve_champion

RANDOM = "random"

type Baseline = str | SavedChampion | Callable[[Any], Any]
"""`RANDOM`, a champion, or a function from an observation to an action."""


def name_baselines(baselines: Any) -> dict[str, Baseline]:
    """Validate one baseline, a list of them or a mapping, and return them by distinct names."""
    if isinstance(baselines, Mapping):
        return {str(name): _resolve_baseline(item) for name, item in baselines.items()}
    named_baselines: dict[str, Baseline] = {}
    for item in baselines if isinstance(baselines, list | tuple) else [baselines]:
        is_text = isinstance(item, str | os.PathLike)
        name = str(item) if is_text else getattr(item, "__name__", type(item).__name__)
        if name in named_baselines:
            name += f" {len(named_baselines) + 1}"
        named_baselines[name] = _resolve_baseline(item)
    return named_baselines


def evaluate_baseline[T](
    baseline: Baseline,
    champion: Policy,
    runner: EnvRunner,
    player: Any,
    evaluate: Callable[[Policy, EnvRunner], T],
) -> T:
    """Call `evaluate` with `baseline` instead of `champion`, or of its role for `player`."""
    env = runner.source.env
    if isinstance(baseline, SavedChampion):
        baseline.policy.spec.check_spaces(env, runner.source.name.label, baseline.env.label)
        return evaluate(*select_role(runner, baseline.policy, player))
    policy, role_runner = select_role(runner, champion, player)
    wrapper = (
        FunctionActionWrapper(env, baseline) if callable(baseline) else RandomActionWrapper(env)
    )
    with _substitute_env(role_runner, wrapper) as wrapper_runner:
        return evaluate(policy, wrapper_runner)


@contextmanager
def _substitute_env(runner: EnvRunner, env: gym.Env) -> Iterator[EnvRunner]:
    with closing(runner.backends.create_local_backend(env)) as backend:
        yield runner.bind(substitute_backend=backend)


def _resolve_baseline(item: Any) -> Baseline:
    if isinstance(item, str) and item == RANDOM:
        return RANDOM
    if is_champion_source(item):
        return resolve_champion(item)
    if callable(item):
        return item
    raise NeatGymError(
        f'A baseline is "random", a champion, or a function from an observation to an action, not '
        f"{item!r}."
    )
