"""Default settings on Gymnasium's other tasks, and evolution and the critic's learner in isolation.

It takes about three hours on two cores. Finished runs are stored, so it can be run in parts.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from benchmarks.comparisons import load_recipe
from benchmarks.reporting import (
    CHAMPIONS_DIRECTORY,
    compute_median,
    describe_processor,
    format_score,
    format_score_range,
    publish_section,
)
from benchmarks.stored_runs import run_or_load
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table
from neat_gym.hybrid.critic.budget_allocation import BudgetAllocator


class Task(NamedTuple):
    target_score: float
    test_episodes: int


TASKS = {
    "taxi": Task(7.7, 2000),
    "frozen_lake": Task(0.85, 2000),
    "cliff_walking": Task(-80, 1000),
    "blackjack": Task(-0.05, 100_000),
    "lunar_lander": Task(270, 100),
    "inverted_double_pendulum": Task(9100, 50),
    "swimmer": Task(350, 20),
    "pusher": Task(-25, 100),
    "half_cheetah": Task(9000, 20),
    "hopper": Task(3400, 20),
    "walker": Task(5000, 20),
    "bipedal_walker": Task(310, 20),
    "ant": Task(5000, 20),
    "humanoid": Task(7000, 20),
}
"""By the name of a recipe in envs/."""
ABLATED_TASKS = ("taxi", "lunar_lander", "swimmer", "half_cheetah")
SEEDS = (300, 301, 302, 303, 304)


class LearnerOnlyAllocator(BudgetAllocator):
    def should_train_learner(self, *arguments) -> bool:
        return True


class LearnerOnlyAgent(NeatAgent):
    """The population plays only its first generation, which gives the critic its first steps."""

    def assemble(self, setup):
        trainer = super().assemble(setup)
        learner = replace(trainer.evaluator.learner, allocator=LearnerOnlyAllocator(1.0))
        return replace(trainer, evaluator=replace(trainer.evaluator, learner=learner))


VARIANTS = {
    "Evolution alone": partial(NeatAgent, critic=False),
    "Learner alone": LearnerOnlyAgent,
    "Both": NeatAgent,
}


def run_job(task: str, variant: str, seed: int) -> dict:
    recipe = load_recipe(task)
    start_time = time.process_time()
    agent = VARIANTS[variant](recipe.env, seed=seed, workers=1)
    agent.learn(recipe.limits["timesteps"], target=None)
    seconds = time.process_time() - start_time
    score = agent.evaluate(TASKS[task].test_episodes).mean
    if variant == "Both":
        agent.save(CHAMPIONS_DIRECTORY / f"{task}-{seed}.json")
    learner_steps = 0
    previous_steps = 0
    for row in agent.history:
        if row.learner is not None:
            learner_steps += row.timesteps - previous_steps
        previous_steps = row.timesteps
    _, link_count = agent.champion.genome.complexity()
    return {
        "score": round(score, 4),
        "steps": agent.num_timesteps,
        "seconds": round(seconds, 1),
        "links": link_count,
        "origin": agent.history[-1].origin,
        "share": round(learner_steps / agent.num_timesteps, 3),
        "machine": describe_processor(),
    }


def list_jobs(tasks: list[str], seeds: tuple[int, ...]) -> list[tuple[str, str, int]]:
    """Return (task, variant, seed), the longest first, so that no core idles at the end."""
    return [
        (task, variant, seed)
        for task in reversed(tasks)
        for seed in seeds
        for variant in (VARIANTS if task in ABLATED_TASKS and seed == SEEDS[0] else ["Both"])
    ]


def format_row(task: str, runs: list[dict]) -> list:
    gradient_count = sum(run["origin"] == "gradient" for run in runs)
    return [
        load_recipe(task).env,
        format_score(TASKS[task].target_score),
        format_score_range(runs),
        format_si(compute_median(runs, "steps")),
        f"{compute_median(runs, 'seconds'):,.0f}",
        f"{compute_median(runs, 'links'):,.0f}",
        f"{compute_median(runs, 'share'):.0%}",
        f"{gradient_count} of {len(runs)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS), help="to run")
    parser.add_argument("--seeds", type=int, default=len(SEEDS), help="run only this many")
    arguments = parser.parse_args()
    for env_id in ("Blackjack-v1", "Pendulum-v1"):  # Fills the kernel cache.
        NeatAgent(env_id, seed=0, critic=True).learn(generations=2)
    jobs = list_jobs(arguments.tasks, SEEDS[: arguments.seeds])
    results = run_or_load("catalogue", "critic", {job: partial(run_job, *job) for job in jobs})

    runs: dict[tuple, list[dict]] = {}
    for (task, variant, _), result in sorted(results.items()):
        runs.setdefault((task, variant), []).append(result)
    finished_tasks = [task for task in TASKS if (task, "Both") in runs]
    missing_envs = [load_recipe(task).env for task in TASKS if task not in finished_tasks]
    header = ["Task", "Aim", "Score", "Steps", "Seconds", "Links", "Learner's steps", "By gradient"]
    ablation_rows = [
        [load_recipe(task).env, *(format_score_range(runs[task, name][:1]) for name in VARIANTS)]
        for task in ABLATED_TASKS
        if all((task, name) in runs for name in VARIANTS)
    ]
    publish_section(
        "catalogue",
        ["mujoco", "ufal.pybox2d"],
        "Medians, with the range of scores, over seeds that the defaults were not tuned on. A run "
        "has no target score, and ends with the generation that passes its budget. "
        "Every env step that it uses is counted. Its champion is then scored on new episodes: "
        "20 to 100 in Box2D and MuJoCo, and 1,000 or more in the tabular tasks. Each run has one "
        "core, its seconds are CPU time, and compiled kernels are cached. "
        '"By gradient" counts the runs whose last champion '
        "came from [the critic's learner](../docs/critic.md), out of the seeds that ran.",
        format_table(header, [format_row(task, runs[task, "Both"]) for task in finished_tasks]),
        f"Not run at this commit: {', '.join(missing_envs)}." if missing_envs else "",
        "### Each side alone",
        "The same budgets, on the first seed alone. Evolution alone is `critic=False`. For the "
        "learner alone, the population plays only its first, truncated generation.",
        format_table(["Task", *VARIANTS], ablation_rows),
    )


if __name__ == "__main__":
    main()
