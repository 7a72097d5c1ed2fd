"""A few tasks on each code path in about ten minutes, beside the runs of the accepted code.

Only the code paths whose behaviour has changed are run. `--accept` makes the present code the
accepted code. Where no task has moved beyond its noise, the other benchmarks then keep their stored
runs, and their tables stay valid.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.comparisons import compare_samples, create_xor_variant
from benchmarks.reporting import publish_section
from benchmarks.run_hashes import CODE_PATHS, compute_path_hash
from benchmarks.stored_runs import (
    delete_outdated_runs,
    get_current_runs_path,
    get_runs_path,
    read_accepted_keys,
    write_accepted_keys,
)
from envs.flappy import Flappy
from envs.grid_snake import GridSnake
from envs.hard_maze import HardMaze, final_position
from neat_gym import Config, NeatAgent
from neat_gym.experiments.comparison import format_with_interval
from neat_gym.experiments.result_cache import read_results, run_missing_jobs
from neat_gym.experiments.tables import format_table
from neat_gym.hybrid import FineTuneOptions
from neat_gym.rollout.resources import Resources

FIRST_SEED = 700
CHANGE_LABELS = {-1: "worse", 0: "within noise", 1: "better"}


class Task(NamedTuple):
    code_path: str
    seed_count: int
    compute_score: Callable[[int], float]
    """From a seed to a figure of which more is better."""


def train_and_score(
    env, timesteps: int, seed: int, *, test_episodes: int = 50, **settings
) -> float:
    agent = NeatAgent(env, seed=seed, workers=1, **settings).learn(timesteps, target=None)
    return agent.evaluate(test_episodes).mean


def train_and_score_game(game: str, generations: int, seed: int) -> float:
    agent = NeatAgent.selfplay(game, seed=seed, workers=1)
    return agent.learn(generations=generations, target=None).evaluate(300).mean


def score_xor(seed: int, **settings) -> float:
    """Return minus the evaluations that solving XOR takes."""
    return -create_xor_variant(30_000).trial(Config(**settings), seed).evaluations


TASKS = {
    "Pendulum, 20 M steps": Task("twin", 10, partial(train_and_score, "Pendulum-v1", 20_000_000)),
    "MountainCar, 10 M steps": Task(
        "twin", 10, partial(train_and_score, "MountainCar-v0", 10_000_000)
    ),
    "Flappy, 2 M steps": Task(
        "twin", 10, partial(train_and_score, Flappy, 2_000_000, test_episodes=20)
    ),
    "LunarLander without the critic, 100 k steps": Task(
        "real_env",
        8,
        partial(train_and_score, "LunarLander-v3", 100_000, test_episodes=20, critic=False),
    ),
    "Hopper without the critic, 60 k steps": Task(
        "real_env", 6, partial(train_and_score, "Hopper-v5", 60_000, test_episodes=10, critic=False)
    ),
    "Taxi, 100 k steps": Task(
        "critic", 6, partial(train_and_score, "Taxi-v4", 100_000, test_episodes=300)
    ),
    "HalfCheetah, 100 k steps": Task(
        "critic", 6, partial(train_and_score, "HalfCheetah-v5", 100_000, test_episodes=5)
    ),
    "Snake from its grid, 100 k steps": Task(
        "filters", 6, partial(train_and_score, GridSnake, 100_000)
    ),
    "Tic-tac-toe against random play, 30 generations": Task(
        "game", 10, partial(train_and_score_game, "tictactoe", 30)
    ),
    "Connect Four against random play, 20 generations": Task(
        "game", 6, partial(train_and_score_game, "connect-four", 20)
    ),
    "CartPole, Lamarckian tuning, 20 k steps": Task(
        "tuning",
        6,
        partial(
            train_and_score,
            "CartPole-v1",
            20_000,
            hybrid="lamarck",
            fine_tune_options=FineTuneOptions(20, 0.05),
        ),
    ),
    "The hard maze by novelty, 1 M steps": Task(
        "quality_diversity",
        8,
        partial(
            train_and_score,
            HardMaze,
            1_000_000,
            test_episodes=1,
            selection="novelty",
            behaviour=final_position,
        ),
    ),
    "XOR, minus the evaluations": Task("population", 30, score_xor),
    "XOR with the conglomerate, minus the evaluations": Task(
        "conglomerate", 30, partial(score_xor, structure="conglomerate")
    ),
}


def run_job(name: str, seed: int) -> dict:
    start_time = time.process_time()
    score = TASKS[name].compute_score(seed)
    return {"score": round(score, 4), "seconds": round(time.process_time() - start_time, 2)}


def select_values(results: dict, name: str, key: str) -> list[float]:
    return [result[key] for (task_name, _), result in sorted(results.items()) if task_name == name]


def run_code_path(code_path: str, accepted_key: str) -> tuple[list[list], bool]:
    """Return the table rows of `code_path`, and whether a task moved beyond its noise."""
    names = [name for name, task in TASKS.items() if task.code_path == code_path]
    jobs = {
        (name, seed): partial(run_job, name, seed)
        for name in names
        for seed in range(FIRST_SEED, FIRST_SEED + TASKS[name].seed_count)
    }
    path = get_current_runs_path("everyday", code_path)
    results = run_missing_jobs(path, jobs, Resources())
    accepted_results = read_results(get_runs_path("everyday", code_path, accepted_key))
    rows = []
    has_moved = False
    for name in names:
        scores = select_values(results, name, "score")
        accepted_scores = select_values(accepted_results, name, "score") or scores
        sign = compare_samples(scores, accepted_scores)
        has_moved |= sign != 0
        cpu_seconds = sum(select_values(results, name, "seconds"))
        rows.append(
            [
                name,
                code_path,
                len(scores),
                format_with_interval(scores),
                f"{cpu_seconds:.0f}",
                format_with_interval(accepted_scores),
                CHANGE_LABELS[sign],
            ]
        )
    return rows, has_moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accept", action="store_true", help="also write the table")
    arguments = parser.parse_args()
    keys = read_accepted_keys()
    rows = []
    for code_path in CODE_PATHS:
        path_hash = compute_path_hash(code_path)
        accepted_key = keys[code_path]["key"] if code_path in keys else path_hash
        path_rows, has_moved = run_code_path(code_path, accepted_key)
        rows += path_rows
        keys[code_path] = {"key": path_hash if has_moved else accepted_key, "hash": path_hash}
    header = ["Task", "Code path", "Seeds", "Score", "CPU seconds"]
    print(format_table([*header, "Accepted score", "Change"], rows))
    if not arguments.accept:
        return
    write_accepted_keys(keys)
    for code_path in CODE_PATHS:
        delete_outdated_runs("everyday", code_path)
    publish_section(
        "everyday",
        ["mujoco", "ufal.pybox2d"],
        "Short budgets, for deciding whether a change helps. Scores are medians with 95% bootstrap "
        "intervals, on new episodes; more is better. Each run has one core, and CPU seconds are "
        "the sum over the seeds. [A map of the code](../docs/code.md#benchmarks) explains its use.",
        format_table(header, [row[: len(header)] for row in rows]),
    )


if __name__ == "__main__":
    main()
