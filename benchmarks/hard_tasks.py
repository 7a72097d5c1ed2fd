"""Evolution alone on a budget of env steps, beside the peers.

Finished runs are stored. Ours take a quarter of an hour on two cores.
"""

from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.learners import LEARNERS
from benchmarks.reporting import RESULTS_DIRECTORY, publish_section
from benchmarks.stored_runs import PEERS, run_or_load
from neat_gym.experiments.tables import format_si, format_table


class Task(NamedTuple):
    target_score: float
    step_budget: int
    seeds: range


TASKS = {
    "LunarLander-v3": Task(200, 350_000, range(100, 110)),
    "InvertedDoublePendulum-v5": Task(9100, 230_000, range(100, 110)),
    "Swimmer-v5": Task(350, 300_000, range(100, 110)),
    "Hopper-v5": Task(3000, 1_200_000, range(100, 105)),
}
EVALUATION_EPISODES = {0.25: 10, 0.5: 10, 1: 100}
"""The fractions of the budget at which a run is scored, and on how many episodes."""
FIRST_TEST_SEED = 10**6
"""Below the training seeds of every learner."""


def run_job(env_id: str, learner: str, seed: int) -> dict:
    """Score `learner` after the first update that reaches each fraction of the budget."""
    updates = LEARNERS[learner](env_id, seed)
    evaluations = {}
    steps = 0
    for fraction, episode_count in EVALUATION_EPISODES.items():
        while steps < fraction * TASKS[env_id].step_budget:
            steps, evaluate_policy = next(updates)
        score = evaluate_policy(range(FIRST_TEST_SEED, FIRST_TEST_SEED + episode_count))
        evaluations[str(fraction)] = {"steps": steps, "score": round(score, 2)}
    updates.close()
    return evaluations


def create_jobs(learners: list[str]) -> dict:
    return {
        (env_id, learner, seed): partial(run_job, env_id, learner, seed)
        for env_id, task in reversed(TASKS.items())
        for learner in learners
        for seed in task.seeds
        if learner != "PPO" or env_id == "LunarLander-v3"
    }


def format_row(env_id: str, learner: str, runs: list[dict]) -> list[str]:
    task = TASKS[env_id]
    scores = [run["1"]["score"] for run in runs]
    return [
        f"{env_id} ({task.target_score:,} in {format_si(task.step_budget)})",
        learner,
        format_si(median(run["1"]["steps"] for run in runs)),
        f"{median(scores):,.0f}",
        f"{min(scores):,.0f} to {max(scores):,.0f}",
        f"{sum(score >= task.target_score for score in scores)} of {len(runs)}",
    ]


def draw_curves(grouped_runs: dict[tuple[str, str], list[dict]]) -> None:
    figure = Figure(figsize=(9, 6.4), dpi=100, layout="constrained")
    fractions = [str(fraction) for fraction in EVALUATION_EPISODES]
    legend_lines = {}
    for (env_id, task), ax in zip(TASKS.items(), figure.subplots(2, 2).flat, strict=True):
        ax.set(title=env_id, xlabel="Env steps (millions)", ylabel="Score")
        for learner_index, learner in enumerate(LEARNERS):
            runs = grouped_runs.get((env_id, learner))
            if not runs:
                continue
            steps = [median(run[fraction]["steps"] for run in runs) / 1e6 for fraction in fractions]
            scores = [[run[fraction]["score"] for fraction in fractions] for run in runs]
            low, middle, high = np.percentile(scores, [25, 50, 75], axis=0)
            colour = f"C{learner_index}"
            (legend_lines[learner],) = ax.plot(steps, middle, "o-", color=colour, label=learner)
            ax.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
        ax.axhline(task.target_score, color="black", linestyle=":", linewidth=1)
    figure.legend(handles=legend_lines.values(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(RESULTS_DIRECTORY / "hard_tasks.png")


def main() -> None:
    peers = [learner for learner in LEARNERS if learner != "neat_gym"]
    results = run_or_load("hard_tasks", "real_env", create_jobs(["neat_gym"]))
    results |= run_or_load("hard_tasks", PEERS, create_jobs(peers))
    grouped_runs: dict[tuple[str, str], list[dict]] = {}
    for (env_id, learner, _), result in results.items():
        grouped_runs.setdefault((env_id, learner), []).append(result)
    rows = [
        format_row(env_id, learner, grouped_runs[env_id, learner])
        for env_id in TASKS
        for learner in LEARNERS
        if (env_id, learner) in grouped_runs
    ]
    draw_curves(grouped_runs)
    publish_section(
        "hard_tasks",
        ["mujoco", "ufal.pybox2d"],
        "Each learner has the same budget of env steps, trains until an update passes it, and is "
        "then scored on 100 new episodes. Figures are medians over seeds. neat_gym has "
        "`critic=False`, and every step that it uses is counted.",
        "**No peer was tuned**, while our defaults were developed on these tasks with other seeds, "
        "so a tuned peer may do much better. pycma 4.6 searches a linear policy, with one guess "
        "at its settings for each task. neat-python 2.0 has the settings of its lunar-lander "
        "example everywhere, and PPO those of RL Baselines3 Zoo. The peers select on raw returns, "
        "so on Hopper they are not spared the lure of standing still.",
        format_table(["Task (goal)", "Learner", "Steps", "Score", "Range", "At goal"], rows),
        "![Median score against env steps, with quartiles](hard_tasks.png)",
        "The curves' earlier points are on 10 episodes.",
    )


if __name__ == "__main__":
    main()
