"""The champion's scores against `benchmark_opponents`, which have no part in training."""

import math
from collections.abc import Mapping
from dataclasses import replace

from neat_gym.envs.multiagent.players import Player
from neat_gym.fitness.context import Context
from neat_gym.policy.policy import Policy
from neat_gym.rollout.evaluation import compute_full_returns, compute_standard_error
from neat_gym.rollout.players import MatchSetup
from neat_gym.storage.history import BENCHMARK_COLUMN_PREFIX, BENCHMARK_ERROR_PREFIX, HistoryRow
from neat_gym.training.match_validation import get_validation_seeds

MATCH_COUNT = 32


def play_benchmark_opponents(
    policy: Policy, opponents: Mapping[str, Player], context: Context
) -> dict[str, float]:
    """Return the history columns of the mean return against each opponent, and of its error."""
    columns = {}
    seeds = get_validation_seeds(context, MATCH_COUNT)
    for name, opponent in opponents.items():
        runner = context.runner.bind(purpose="other", match_setup=MatchSetup(opponent, name))
        returns = compute_full_returns(policy, runner, seeds)
        columns[BENCHMARK_COLUMN_PREFIX + name] = float(returns.mean())
        columns[BENCHMARK_ERROR_PREFIX + name] = compute_standard_error(returns) or 0.0
    return columns


def get_benchmark_scores(row: HistoryRow | None) -> dict[str, float]:
    """Return the columns of `play_benchmark_opponents` in `row`, or none if they are discarded."""
    prefixes = BENCHMARK_COLUMN_PREFIX, BENCHMARK_ERROR_PREFIX
    columns = row.judged.items() if row else ()
    scores = {name: value for name, value in columns if name.startswith(prefixes)}
    return {} if any(map(math.isnan, scores.values())) else scores


def discard_benchmark_scores(row: HistoryRow) -> HistoryRow:
    """Return `row` with NaN for those columns, since it now reports another champion."""
    return replace(row, judged=row.judged | dict.fromkeys(get_benchmark_scores(row), math.nan))
