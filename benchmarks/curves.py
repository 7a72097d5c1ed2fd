"""Learning curves against wall-clock time, measured in the same way for every library."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym

from benchmarks.peer_episodes import run_episodes

TEST_SEEDS = range(10**6, 10**6 + 10)
EVALUATION_INTERVAL = 5000


class Point(NamedTuple):
    steps: float
    seconds: float
    score: float


class CurveRecorder:
    """Scores a policy on `TEST_SEEDS` every `EVALUATION_INTERVAL` steps, with the clock stopped."""

    def __init__(self, env_id: str) -> None:
        self.curve: list[Point] = []
        self._env = gym.make(env_id)
        self._resume_time = time.perf_counter()

    @property
    def last_point(self) -> Point:
        return self.curve[-1] if self.curve else Point(0, 0.0, -math.inf)

    def record_if_due(self, steps: int, select_action: Callable[[Any], Any]) -> None:
        if steps < self.last_point.steps + EVALUATION_INTERVAL:
            return
        seconds = self.last_point.seconds + time.perf_counter() - self._resume_time
        score, _ = run_episodes(self._env, select_action, TEST_SEEDS)
        self.curve.append(Point(steps, round(seconds, 2), round(score, 1)))
        self._resume_time = time.perf_counter()


def find_first_point(curve: list, min_score: float) -> Point:
    """Return the first point of `curve` that reaches `min_score`, or one of infinite cost."""
    points = (Point(*point) for point in curve)
    unreached = Point(math.inf, math.inf, min_score)
    return next((point for point in points if point.score >= min_score), unreached)
