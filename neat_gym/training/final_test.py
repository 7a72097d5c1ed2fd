"""The final test, which decides whether the champion has solved the task."""

import math
from typing import NamedTuple

import numpy as np

from neat_gym.fitness.context import Context
from neat_gym.rollout.evaluation import compute_full_returns
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.training.champion import Champion
from neat_gym.training.exact_selectors import check_determinism
from neat_gym.training.scoring import ScoreType

FINAL_TEST_EPISODES = 100
_MARGIN_STANDARD_ERRORS = 3.0
"""The margin by which the mean must exceed the target. The difference between two tests has a
standard deviation of 1.4 standard errors, so a second test agrees with probability 0.98 or more."""
_STAGE_ENDS = (6, 16, 40, FINAL_TEST_EPISODES)
"""The episode counts after which a test that is unlikely to pass stops."""


class FinalTestResult(NamedTuple):
    returns: np.ndarray | None
    """The champion's returns on all test episodes so far, or None if it needs none."""
    is_solved: bool


def run_final_test(
    champion: Champion, target: float, score_type: ScoreType, context: Context
) -> FinalTestResult:
    """Test whether `champion` reaches `target`, continuing any test that it has begun.

    A sampled score passes if the lower confidence bound of the mean return on held-out episodes
    of the reference env reaches `target`. Other scores have no sampling error.
    """
    returns = champion.final_test_returns
    if score_type == "sampled":
        returns = _extend_test_returns(champion, target, context)
        is_complete = len(returns) == FINAL_TEST_EPISODES
        return FinalTestResult(returns, is_complete and compute_lower_bound(returns) >= target)
    if score_type == "exact":
        return FinalTestResult(returns, min(champion.score, champion.validated) >= target)

    runner = context.runner
    if not runner.env_info.has_user_code:
        return FinalTestResult(returns, champion.score >= target)
    # A user's env only declares that it is deterministic, so the test seeds check that first.
    if returns is None and champion.score >= target:
        seeds = get_episode_seeds(
            SeedStream.FINAL_TEST, context.generation.seed, FINAL_TEST_EPISODES
        )
        check_determinism(runner, champion.policy, seeds, runner.horizon)
        returns = compute_full_returns(champion.policy, runner, seeds[:1])
    return FinalTestResult(returns, returns is not None and bool(returns[0] >= target))


def has_unfinished_test(champion: Champion) -> bool:
    returns = champion.final_test_returns
    return returns is not None and 0 < len(returns) < FINAL_TEST_EPISODES


def get_final_test_seeds(champion: Champion, context: Context) -> range:
    """Return the test seeds of `champion`. No champion of another generation has the same."""
    return get_episode_seeds(
        SeedStream.FINAL_TEST,
        context.generation.seed,
        FINAL_TEST_EPISODES,
        draw=champion.generation,
    )


def compute_test_margin(std: float) -> float:
    """Return by how much the mean must exceed the target, given the returns' `std`."""
    return _MARGIN_STANDARD_ERRORS * std / math.sqrt(FINAL_TEST_EPISODES)


def compute_lower_bound(returns: np.ndarray) -> float:
    """Return the lower confidence bound of a complete test with the mean and std of `returns`."""
    return float(returns.mean() - compute_test_margin(returns.std(ddof=1)))


def _extend_test_returns(champion: Champion, target: float, context: Context) -> np.ndarray:
    """Run test episodes in stages, until a pass is unlikely or the run's budget is used."""
    runner = context.runner
    budget = runner.budget
    min_batch_size = min(runner.reference_backend.parallel_env_count, FINAL_TEST_EPISODES)
    stage_ends = [count for count in _STAGE_ENDS if count >= min_batch_size]
    seeds = get_final_test_seeds(champion, context)
    returns = np.zeros(0) if champion.final_test_returns is None else champion.final_test_returns
    initial_count = len(returns)
    initial_steps = budget.steps
    episode_length: float = runner.horizon

    with context.suppress_budget_exceeded():
        while len(returns) < FINAL_TEST_EPISODES:
            if len(returns) in (0, *stage_ends):
                lower_bound = compute_lower_bound(np.concatenate([champion.returns, returns]))
                if not lower_bound >= target:  # A NaN bound stops the test too.
                    break
            finished_count = len(returns) - initial_count
            batch_size = budget.choose_batch_size(episode_length, finished_count)

            # A new test that cannot be finished stops at the limit, and a later call continues it.
            required_steps = (FINAL_TEST_EPISODES - len(returns)) * episode_length
            if not initial_count and required_steps > budget.remaining_steps:
                steps_to_limit = budget.limits.steps_without_overrun - budget.steps
                if finished_count and steps_to_limit <= 0:
                    break
                batch_size = min(batch_size, math.ceil(steps_to_limit / episode_length))

            stage_end = next(count for count in stage_ends if count > len(returns))
            batch_end = min(stage_end, len(returns) + max(min_batch_size, batch_size))
            batch_seeds = seeds[len(returns) : batch_end]
            batch_returns = compute_full_returns(champion.policy, runner, batch_seeds)
            returns = np.concatenate([returns, batch_returns])
            episode_length = max(1, (budget.steps - initial_steps) / (len(returns) - initial_count))
    return returns
