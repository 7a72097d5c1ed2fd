"""Novelty search in the hard maze, and MAP-Elites on the LunarLander task of pyribs' tutorial."""

import time
from functools import partial
from statistics import mean

import gymnasium as gym
import numpy as np

from benchmarks.reporting import RESULTS_DIRECTORY, compute_median, publish_section
from benchmarks.stored_runs import run_or_load
from envs.hard_maze import HardMaze, final_position
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_table
from neat_gym.plots import plot_archive
from neat_gym.plots.style import render_figure

MAZE_SEEDS = range(100, 120)
MAX_EVALUATIONS = 50_000
SEARCHES = {
    "Novelty of the final position": {"selection": "novelty", "behaviour": final_position},
    "Novelty of the last observation": {"selection": "novelty"},
    "Fitness": {},
}
LANDER_SEEDS = (100,)
LANDER_EPISODES = 22_500
REPORTED_EPISODE_COUNTS = (5000, 10_000, LANDER_EPISODES)


def get_maze_seeds(search: str) -> range:
    return MAZE_SEEDS if "behaviour" in SEARCHES[search] else MAZE_SEEDS[:10]


def count_episodes(agent: NeatAgent) -> int:
    return sum(row.population * row.episodes for row in agent.history)


def run_maze(search: str, seed: int) -> dict:
    start_time = time.perf_counter()
    agent = NeatAgent(HardMaze, seed=seed, **SEARCHES[search])
    agent.learn(
        generations=10**6, target=-5, callback=lambda _: count_episodes(agent) < MAX_EVALUATIONS
    )
    seconds = time.perf_counter() - start_time
    return {
        "solved": agent.stop_reason == "solved",
        "count": count_episodes(agent),
        "seconds": seconds,
    }


class FixedSeedWrapper(gym.Wrapper):
    """Every episode has the tutorial's seed."""

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=52)


def describe_first_contact(episode) -> tuple[float, float]:
    """Return x and the y velocity. Without contact, the last x and the lowest y velocity."""
    observations = episode.observations[1:]
    contact_steps = np.flatnonzero(observations[:, 6] + observations[:, 7])
    if len(contact_steps):
        return observations[contact_steps[0], 0], observations[contact_steps[0], 3]
    return observations[-1, 0], observations[:, 3].min()


def run_lander(seed: int) -> dict:
    start_time = time.perf_counter()
    agent = NeatAgent(
        lambda: FixedSeedWrapper(gym.make("LunarLander-v3")),
        seed=seed,
        selection="map-elites",
        behaviour=describe_first_contact,
        behaviour_ranges=[(-1, 1), (-3, 0)],
    )
    agent.learn(generations=10**6, callback=lambda _: count_episodes(agent) + 64 <= LANDER_EPISODES)
    seconds = time.perf_counter() - start_time
    archive = agent.archive
    ax = plot_archive(archive, labels=["x at first contact", "y velocity at first contact"])
    (RESULTS_DIRECTORY / "variety.png").write_bytes(render_figure(ax))
    episode_counts = np.cumsum([row.population for row in agent.history])
    row_indices = episode_counts.searchsorted(REPORTED_EPISODE_COUNTS) - 1
    return {
        "coverage": [agent.history[index].coverage for index in row_indices],
        "mean": float(np.nanmean(archive.fitness)),
        "best": float(np.nanmax(archive.fitness)),
        "steps": agent.num_timesteps,
        "seconds": seconds,
    }


def format_maze_row(search: str, results: dict) -> list:
    runs = [results[search, seed] for seed in get_maze_seeds(search)]
    solved_runs = [run for run in runs if run["solved"]]
    row = [search, f"{len(solved_runs)} of {len(runs)}"]
    if not solved_runs:
        return [*row, "", ""]
    mean_evaluations = mean(run["count"] for run in solved_runs)
    return [*row, f"{mean_evaluations:,.0f}", f"{compute_median(solved_runs, 'seconds'):.1f}"]


def format_lander_row(seed: int, run: dict) -> list:
    coverages = [f"{coverage:.1%}" for coverage in run["coverage"]]
    return [seed, *coverages, f"{run['mean']:.0f}", f"{run['best']:.0f}", f"{run['seconds']:.0f}"]


def main() -> None:
    run_maze(next(iter(SEARCHES)), seed=0)  # Fills the kernel cache.
    jobs = {
        (search, seed): partial(run_maze, search, seed)
        for search in SEARCHES
        for seed in get_maze_seeds(search)
    }
    jobs |= {("lander", seed): partial(run_lander, seed) for seed in LANDER_SEEDS}
    results = run_or_load("variety", "quality_diversity", jobs, workers=1)
    maze_rows = [format_maze_row(search, results) for search in SEARCHES]
    lander_rows = [format_lander_row(seed, results["lander", seed]) for seed in LANDER_SEEDS]
    coverage_header = [f"{count:,}" for count in REPORTED_EPISODE_COUNTS]
    publish_section(
        "variety",
        ["ufal.pybox2d"],
        "### The hard maze",
        f"Default settings, on seeds that they were not tuned on. A run gives up after "
        f"{MAX_EVALUATIONS:,} evaluations, of one episode each. The mean of those and the median "
        "seconds are of the solved runs, with the maze already compiled. Lehman and Stanley (2011) "
        "published 39 of 40 in 35,109 for novelty, and 3 of 40 for fitness.",
        format_table(["Selection by", "Solved", "Evaluations", "Seconds"], maze_rows),
        "### LunarLander",
        "The task of pyribs' tutorial: one episode on the env's seed 52, and 50 by 50 cells over "
        "the x position and the y velocity at first contact. There, CMA-ME with linear policies "
        "fills 99.9% of them in 45,000 episodes. The table gives our coverage after each number of "
        "episodes, and the elites' returns at the end.",
        format_table(["Seed", *coverage_header, "Mean return", "Best", "Seconds"], lander_rows),
        "![The archive](variety.png)",
    )


if __name__ == "__main__":
    main()
