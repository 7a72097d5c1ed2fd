"""Testing the assumptions about an env on a champion's episodes. See `envs/assumptions.py`."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import gymnasium as gym

from neat_gym.envs.assumptions import AssumptionViolated
from neat_gym.envs.twins.matching import NotCompilableError
from neat_gym.policy.policy import Policy
from neat_gym.rollout.action_wrappers import RandomActionWrapper
from neat_gym.rollout.repeats import MAX_REPEATED_STEPS, collect_while_identical
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.runner import EnvRunner


def check_compiled_backend(
    runner: EnvRunner, request: RolloutRequest, generation: int, is_new: bool
) -> None:
    """Compare the compiled backend with the Python env, if a check is due in `generation`.

    Args:
        runner: The view that counts the steps.
        request: The champion's episodes, of which the first few are run.
        generation: The generation number.
        is_new: Whether the champion is new in this generation.

    Raises:
        AssumptionViolated: If they differ.
    """
    if not runner.is_compiled:
        return
    factory = runner.backend_factory
    assert not isinstance(factory, NotCompilableError)
    check_budget = factory.get_check_budget(generation, is_new)
    if factory.fallback_reason:
        raise AssumptionViolated("twin", factory.fallback_reason)
    if not (check_budget.champion_episodes or check_budget.random_episodes):
        return
    verifier = factory.create_verifier()
    champion_request = replace(request, seeds=request.seeds[: check_budget.champion_episodes])
    _run_until_step_limit(runner, champion_request, verifier, max_steps=check_budget.steps)
    random_request = replace(request, seeds=request.seeds[: check_budget.random_episodes])
    random_env = RandomActionWrapper(verifier)
    _run_until_step_limit(runner, random_request, random_env, max_steps=check_budget.steps)
    if verifier.difference:
        raise AssumptionViolated("twin", verifier.difference)


def check_rewards(runner: EnvRunner, request: RolloutRequest) -> None:
    """Raise `AssumptionViolated` if a wrapper changes the returns of the episodes of `request`."""
    if not runner.env_info.has_extra_wrappers:
        return
    with (
        runner.monitor.record_unwrapped_rewards() as unwrapped_rewards,
        closing(runner.backends.create_local_backend(runner.source.env)) as backend,
    ):
        result = runner.bind(journal=None).run_episodes(request.without_scoring(), backend=backend)
    if not math.isclose(result.returns.sum(), sum(unwrapped_rewards), rel_tol=1e-5, abs_tol=1e-9):
        raise AssumptionViolated("reward_threshold", "a wrapper changes its rewards")


def has_identical_episodes(
    runner: EnvRunner, policy: Policy, seeds: Sequence[int], horizon: int
) -> bool:
    """Return whether all `seeds` give `policy` the same episode, up to `MAX_REPEATED_STEPS`.

    An env without user code is trusted, and is not run.
    """
    if not runner.env_info.has_user_code:
        return True

    def is_sufficient(results: Sequence[RolloutResult]) -> bool:
        step_count = sum(result.step_count for result in results)
        return len(results) > 1 and step_count > MAX_REPEATED_STEPS

    requests = (RolloutRequest.from_policy(policy, [seed], horizon) for seed in seeds)
    _, are_all_identical = collect_while_identical(
        (runner.run_episodes(request, backend="exact") for request in requests),
        get_arrays=lambda result: (result.returns, result.observation_moments),
        is_sufficient=is_sufficient,
    )
    return are_all_identical


def _run_until_step_limit(
    runner: EnvRunner, request: RolloutRequest, env: gym.Env, max_steps: float
) -> None:
    """Run complete episodes of `request` on `env`, and start none after `max_steps`."""
    runner = runner.bind(journal=None)  # A stored episode would not reach `env`.
    request = request.without_scoring()
    step_count = 0
    with closing(runner.backends.create_local_backend(env)) as backend:
        for seed in request.seeds:
            result = runner.run_episodes(replace(request, seeds=[seed]), backend=backend)
            step_count += result.step_count
            if step_count >= max_steps:
                break
