"""Default settings on grids and pixels, and Stable-Baselines3's PPO for the same wall clock.

It takes about 70 minutes on two cores. Finished runs are stored, so it can be run in parts.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.peer_episodes import run_episodes
from benchmarks.reporting import (
    CHAMPIONS_DIRECTORY,
    compute_median,
    describe_processor,
    format_score,
    format_score_range,
    publish_section,
)
from benchmarks.stored_runs import run_or_load
from envs.grid_snake import GridSnake
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table

SEEDS = (400, 401, 402)
TIMED_SEED = SEEDS[0]
"""Its runs get all cores, one at a time."""


def create_minatar_env(game: str) -> gym.Env:
    from minatar.gym import BaseEnv

    return BaseEnv(game, use_minimal_action_set=True)


def create_door_key_env() -> gym.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0"))


class Task(NamedTuple):
    title: str
    env: str | Callable[[], gym.Env]
    limits: dict
    test_episodes: int = 100
    seeds: tuple[int, ...] = SEEDS


TASKS = {
    "snake": Task("Snake, the whole grid", GridSnake, {"total_timesteps": 10**6}),
    "breakout": Task(
        "MinAtar Breakout", partial(create_minatar_env, "breakout"), {"total_timesteps": 10**6}
    ),
    "space_invaders": Task(
        "MinAtar SpaceInvaders",
        partial(create_minatar_env, "space_invaders"),
        {"total_timesteps": 2 * 10**6},
    ),
    "door_key": Task(
        "MiniGrid-DoorKey-5x5, the image", create_door_key_env, {"total_timesteps": 300_000}
    ),
    "car_racing": Task(
        "CarRacing-v3",
        "CarRacing-v3",
        {"total_timesteps": 200_000},
        test_episodes=5,
        seeds=SEEDS[1:2],
    ),
}
PPO_TASKS = ("breakout", "door_key")


def train_neat_gym(name: str, seed: int) -> dict:
    task = TASKS[name]
    start_time = time.perf_counter()
    agent = NeatAgent(task.env, seed=seed, workers=None if seed == TIMED_SEED else 1)
    agent.learn(**task.limits, target=None)
    seconds = time.perf_counter() - start_time
    evaluation = agent.evaluate(task.test_episodes)
    agent.save(CHAMPIONS_DIRECTORY / f"{name}-{seed}.json", evaluation)
    _, link_count = agent.champion.genome.complexity()
    return {
        "score": round(evaluation.mean, 3),
        "steps": agent.num_timesteps,
        "seconds": round(seconds, 1),
        "links": link_count,
        "first": round(agent.history[0].validated, 3),
        "machine": describe_processor(),
        "curve": [(row.timesteps, round(row.validated, 2)) for row in agent.history[::10]],
    }


def train_ppo(name: str, seconds: float) -> dict:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    def create_flat_env() -> gym.Env:
        env = gym.wrappers.FlattenObservation(TASKS[name].env())
        space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
        return gym.wrappers.TransformObservation(env, np.float32, space)

    def evaluate_model(deterministic: bool) -> float:
        def select_action(observation: np.ndarray) -> int:
            return int(model.predict(observation, deterministic=deterministic)[0])

        return run_episodes(create_flat_env(), select_action, range(10**6, 10**6 + 100))[0]

    torch.set_num_threads(os.cpu_count())
    model = PPO(
        "MlpPolicy", make_vec_env(create_flat_env, 8), n_steps=256, seed=TIMED_SEED, device="cpu"
    )
    deadline = time.perf_counter() + seconds
    model.learn(10**9, callback=lambda *_: time.perf_counter() < deadline)
    score = max(evaluate_model(deterministic=True), evaluate_model(deterministic=False))
    return {"score": round(score, 3), "steps": model.num_timesteps, "machine": describe_processor()}


def format_row(name: str, results: dict) -> list:
    task = TASKS[name]
    runs = [results[name, "neat_gym", seed] for seed in task.seeds]
    ppo_run = results.get((name, "PPO", TIMED_SEED))
    return [
        task.title,
        format_score(compute_median(runs, "first")),
        format_score_range(runs),
        format_si(compute_median(runs, "steps")),
        f"{runs[0]['seconds']:,.0f}" if TIMED_SEED in task.seeds else "",
        f"{compute_median(runs, 'links'):,.0f}",
        f"{format_score(ppo_run['score'])} in {format_si(ppo_run['steps'])}" if ppo_run else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS), help="to run")
    names = parser.parse_args().tasks
    NeatAgent(GridSnake, seed=0, critic=True).learn(generations=2)  # Loads the kernels.
    jobs = {
        (name, "neat_gym", seed): partial(train_neat_gym, name, seed)
        for name in names
        for seed in TASKS[name].seeds
    }
    timed_jobs = {job: run for job, run in jobs.items() if job[-1] == TIMED_SEED}
    results = run_or_load("images", "filters", timed_jobs, workers=1)
    # PPO gets the seconds of our run, so its result is stored with ours.
    ppo_jobs = {
        (name, "PPO", TIMED_SEED): partial(
            train_ppo, name, results[name, "neat_gym", TIMED_SEED]["seconds"]
        )
        for name in names
        if name in PPO_TASKS
    }
    run_or_load("images", "filters", ppo_jobs, workers=1)
    results = run_or_load("images", "filters", jobs)
    missing_names = [
        name for name, task in TASKS.items() if (name, "neat_gym", task.seeds[-1]) not in results
    ]
    if missing_names:
        print(f"The table is written once these have run: {', '.join(missing_names)}")
        return
    header = ["Task", "At first", "Score", "Steps", "Seconds", "Links", "PPO, in as many seconds"]
    publish_section(
        "images",
        ["minatar", "minigrid", "ale-py", "stable-baselines3"],
        "Medians, with the range of scores, over 3 seeds that the defaults were not tuned on. "
        "CarRacing has one seed. Every env step is counted. The champion is then scored on "
        'new episodes: 100 on a grid and 5 of CarRacing. "At first" is the first '
        "generation's champion. Seconds are wall clock, of the first seed on all cores; "
        "CarRacing was not timed.",
        format_table(header, [format_row(name, results) for name in TASKS]),
        "PPO ran once, untuned: its default `MlpPolicy` on the flattened grid, with each rollout "
        "of 2,048 steps spread over 8 envs. Its score is the better of its greedy and its sampled "
        "policy. MinAtar has its minimal action sets, and sticky actions.",
    )


if __name__ == "__main__":
    main()
