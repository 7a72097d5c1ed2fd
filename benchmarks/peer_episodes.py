"""Playing episodes in plain Python, for the policies of other libraries."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym


def run_episodes(
    env: gym.Env, select_action: Callable[[Any], Any], seeds: range
) -> tuple[float, int]:
    """Return the mean return and the total steps of one episode for each of `seeds`."""
    total_reward = 0.0
    step_count = 0
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        is_over = False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(select_action(observation))
            total_reward += float(reward)
            step_count += 1
            is_over = terminated or truncated
    return total_reward / len(seeds), step_count
