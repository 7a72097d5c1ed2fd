"""How close training on a real env comes to the simulator's own limit."""

import time
from multiprocessing import Pool
from statistics import median
from unittest.mock import patch

import gymnasium as gym

from benchmarks.reporting import publish_section
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table
from neat_gym.rollout.episodes import run_episode

SEEDS = range(100, 103)
WARM_UP_SECONDS = 3.0
TIMED_SECONDS = 4.0
CASES = {"default": {}, "150 genomes, 1 episode": {"population_size": 150, "episodes": 1}}


class ActionRecorder(gym.Wrapper):
    """Appends the seed and the actions of each episode to `episodes`."""

    def __init__(self, env: gym.Env, episodes: list) -> None:
        super().__init__(env)
        self.episodes = episodes

    def reset(self, *, seed=None, options=None):
        self.actions = []
        self.episodes.append((seed, self.actions))
        return super().reset(seed=seed)

    def step(self, action):
        self.actions.append(action)
        return super().step(action)


def measure_bare_rate(env_id: str, episodes: list[tuple[int, list]]) -> float:
    """Return the steps a second of a loop that only replays `episodes`."""
    env = gym.make(env_id)
    start_time = time.perf_counter()
    for seed, actions in episodes:
        env.reset(seed=seed)
        for action in actions:
            env.step(action)
    return sum(len(actions) for _, actions in episodes) / (time.perf_counter() - start_time)


def measure_rates(env_id: str, seed: int, **settings) -> tuple[float, float]:
    """Return the steps a second of training, and of two bare loops on the same episodes."""

    def should_continue(agent: NeatAgent) -> bool:
        times = [row.seconds for row in agent.history if row.seconds > WARM_UP_SECONDS]
        return not times or times[-1] - times[0] < TIMED_SECONDS

    agent = NeatAgent(env_id, seed=seed, workers=2, critic=False, **settings)
    agent.learn(target=None, callback=should_continue)
    first_row, *_, last_row = (row for row in agent.history if row.seconds > WARM_UP_SECONDS)
    training_rate = (last_row.timesteps - first_row.timesteps) / (
        last_row.seconds - first_row.seconds
    )

    # The same seed plays the same episodes, so a second run can record them.
    episodes = []

    def run_recorded_episode(env, *arguments, **keywords):
        return run_episode(ActionRecorder(env, episodes), *arguments, **keywords)

    recorded_agent = NeatAgent(env_id, seed=seed, workers=1, critic=False, **settings)
    recorded_agent.learn(generations=first_row.generation, target=None)
    with patch("neat_gym.rollout.backends.local.run_episode", run_recorded_episode):
        recorded_agent.learn(generations=last_row.generation - first_row.generation, target=None)
    assert recorded_agent.num_timesteps == last_row.timesteps
    with Pool(2) as pool:
        halves = [(env_id, episodes[0::2]), (env_id, episodes[1::2])]
        return training_rate, sum(pool.starmap(measure_bare_rate, halves))


def measure_limit_row(env_id: str, case: str) -> list[str]:
    rate_pairs = [measure_rates(env_id, seed, **CASES[case]) for seed in SEEDS]
    median_rates = [format_si(median(rates)) for rates in zip(*rate_pairs, strict=True)]
    ratio = median(training_rate / bare_rate for training_rate, bare_rate in rate_pairs)
    return [f"{env_id}, {case}", *median_rates, f"{ratio:.0%}"]


def time_cheap_run(generations: int, workers: int) -> float:
    """Return the median seconds of a whole run on CartPole in Python."""
    durations = []
    for seed in SEEDS:
        start_time = time.perf_counter()
        agent = NeatAgent("CartPole-v1", seed=seed, workers=workers, compiled=False, critic=False)
        agent.learn(generations=generations, target=None)
        durations.append(time.perf_counter() - start_time)
    return median(durations)


def main() -> None:
    NeatAgent("CartPole-v1", compiled=False).learn(generations=5)  # Loads the kernels.
    limits = [
        measure_limit_row(env_id, case)
        for env_id in ("LunarLander-v3", "Hopper-v5")
        for case in CASES
    ]
    cheap = [
        [generations, *(f"{time_cheap_run(generations, workers):.2f}" for workers in (1, 2))]
        for generations in (3, 15, 60)
    ]
    publish_section(
        "real_envs",
        ["mujoco", "ufal.pybox2d"],
        f"Env steps a second of evolution alone, with 2 workers, over {TIMED_SECONDS:g} s once "
        "they have started. The limit is two processes that only call `env.reset` and `env.step`, "
        "on the very same episodes, since the cost of a step depends on its contacts. "
        f"Each column is the median of {len(SEEDS)} seeds by itself, the share too.",
        format_table(["Env and settings", "neat_gym", "Two bare loops", "Share"], limits),
        "Seconds for a whole run on a cheap env (CartPole-v1 with `compiled=False`), "
        "starting the workers included:",
        format_table(["Generations", "1 worker", "2 workers"], cheap),
    )


if __name__ == "__main__":
    main()
