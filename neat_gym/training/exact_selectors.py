"""Champion selection where a score has no sampling error: an exact test, or a deterministic env."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from neat_gym.config import Config
from neat_gym.envs.assumptions import AssumptionViolated
from neat_gym.envs.source.source import EnvSource
from neat_gym.envs.wrappers import has_user_code
from neat_gym.fitness.context import Context
from neat_gym.fitness.evaluator import ChampionTest
from neat_gym.policy.policy import Policy
from neat_gym.rollout.checks import has_identical_episodes
from neat_gym.rollout.repeats import are_identical
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.resources import Resources
from neat_gym.rollout.runner import EnvRunner
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.training.champion import Candidates, Champion, ChampionState, select_best

_DETERMINISM_CHECK_EPISODES = 8
"""The number of seeds on which a deterministic env must give a new champion the same episode."""


@dataclass(frozen=True)
class ExactSelector:
    """Selects the policy with the highest score in a test that has no sampling error."""

    test: ChampionTest

    def select(
        self, current: ChampionState | None, candidates: Candidates, context: Context
    ) -> ChampionState:
        test = self.test
        generation_index = context.generation.index
        entrants = [
            Champion(policy, generation_index, np.array([test.score(policy, context.runner)]))
            for policy in candidates.policies
        ]
        best = select_best(entrants)
        winner = select_best([current.champion, best]) if current else best
        if test.rescore and winner is best:
            returns = np.atleast_1d(test.rescore(best.policy, generation_index, context.runner))
            winner = replace(best, validation_returns=returns)
        return ChampionState.from_winner(current, winner)


class DeterministicSelector:
    """Selects by the single episode of a deterministic env, and checks that it is deterministic."""

    def select(
        self, current: ChampionState | None, candidates: Candidates, context: Context
    ) -> ChampionState:
        generation = context.generation
        policies = candidates.policies
        # A user's env may change by itself, as in a curriculum, which invalidates the old score.
        is_check_due = context.runner.env_info.has_user_code and generation.index % 2 == 0
        if current and is_check_due and not verify_deterministic_score(current.champion, context):
            policies = [*policies, current.champion.policy]
            current = None
        if current:  # Training scores are exact too, so only the best genome can win.
            policies = policies[:1]

        selector = ExactSelector(_create_episode_test(context))
        state = selector.select(current, Candidates(policies), context)
        if current is None or state.champion is not current.champion:
            seeds = get_episode_seeds(
                SeedStream.SELECTION,
                generation.seed,
                _DETERMINISM_CHECK_EPISODES,
                draw=generation.index,
            )
            check_determinism(context.runner, state.champion.policy, [0, *seeds], context.horizon)
        return state


def verify_exact_score(test: ChampionTest, champion: Champion, context: Context) -> bool:
    """Return whether the test still gives `champion` its recorded score."""
    score = test.score(champion.policy, context.runner)
    return are_identical(np.array([score]), champion.returns)


def verify_deterministic_score(champion: Champion, context: Context) -> bool:
    """Return whether a deterministic env still gives `champion` its recorded return."""
    return verify_exact_score(_create_episode_test(context), champion, context)


def _create_episode_test(context: Context) -> ChampionTest:
    """Return the test of a deterministic env: the return of its episode with seed 0."""

    def compute_score(policy: Policy, runner: EnvRunner) -> float:
        request = RolloutRequest.from_policy(policy, [0], context.horizon)
        return runner.run_episodes(request, backend="exact").returns[0, 0]

    def compute_reference_score(policy: Policy, generation_index: int, runner: EnvRunner) -> float:
        request = RolloutRequest.from_policy(policy, [0], context.horizon)
        return runner.run_episodes(request, backend="reference").returns[0, 0]

    rescore = compute_reference_score if context.runner.is_compiled else None
    return ChampionTest(compute_score, rescore)


def find_builtin_test(runner: EnvRunner) -> ChampionTest | None:
    """Return a built-in env's `champion_test`, which runs on variants of that env, or None."""
    env = runner.source.env.unwrapped
    champion_test = getattr(env, "champion_test", None)
    if champion_test is None or has_user_code(env):
        return None

    @cache
    def get_variant_runner(**env_kwargs: Any) -> EnvRunner:
        return EnvRunner(EnvSource.from_env(type(env), env_kwargs), Config(), Resources(workers=1))

    def compute_score(policy: Policy, runner: EnvRunner) -> float:
        def run_variant(
            seeds: range, horizon: int, is_real: bool = False, **env_kwargs: Any
        ) -> np.ndarray:
            variant_runner = get_variant_runner(**env_kwargs).bind(
                step_counts=runner.step_counts, purpose=runner.purpose
            )
            request = RolloutRequest.from_policy(policy, seeds, horizon)
            result = variant_runner.run_episodes(
                request, backend="reference" if is_real else "fastest"
            )
            return result.returns[0]

        return champion_test(run_variant)

    return ChampionTest(compute_score)


def check_determinism(
    runner: EnvRunner, policy: Policy, seeds: Sequence[int], horizon: int
) -> None:
    """Raise `AssumptionViolated` if `policy`'s episodes differ between `seeds`."""
    if not has_identical_episodes(runner, policy, seeds, horizon):
        raise AssumptionViolated("deterministic", "its episodes differ with the seed")
