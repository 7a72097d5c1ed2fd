"""Default settings beside the hand-written rules of a drone, an inventory and a backtest."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.reporting import compute_median, format_score, format_score_range, publish_section
from benchmarks.stored_runs import run_or_load
from envs.drone import Drone, PidController, control_pd
from envs.inventory import Inventory, order_base_stock
from envs.trading import Trading, follow_signal
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table

SEEDS = range(500, 505)
TEST_EPISODES = 200
TEST_PERIODS = range(100, 130)


class Task(NamedTuple):
    title: str
    env: Callable[..., Any]
    rule_name: str
    rule: Callable[[Any], Any]
    timesteps: int
    arguments: dict[str, Any]


TASKS = {
    "drone": Task("Drone", Drone, "PD", control_pd, 30_000_000, {}),
    "drone_recurrent": Task(
        "Drone, `recurrent=True`", Drone, "PID", PidController(), 100_000_000, {"recurrent": True}
    ),
    "inventory": Task("Inventory", Inventory, "Base stock", order_base_stock, 15_000_000, {}),
    "trading": Task("Trading", Trading, "The true rule", follow_signal, 150_000, {}),
    "trading_held_out": Task(
        "Trading, with `eval_env`",
        Trading,
        "The true rule",
        follow_signal,
        150_000,
        {"eval_env_kwargs": {"period": 1}},
    ),
}


def evaluate_with_rule(agent: NeatAgent, task: Task) -> tuple[float, float]:
    """Return the mean scores of the champion and of the rule, on data that neither has seen."""
    if task.env is Trading:
        champion = agent.saved_champion()
        evaluations = [
            NeatAgent.load(champion, Trading(period), workers=1).evaluate(1, baselines=task.rule)
            for period in TEST_PERIODS
        ]
    else:
        evaluations = [agent.evaluate(TEST_EPISODES, seed=0, baselines=task.rule)]
    scores = [
        (evaluation.mean, baseline.mean)
        for evaluation in evaluations
        for baseline in evaluation.baselines.values()
    ]
    champion_score, rule_score = np.mean(scores, axis=0).tolist()
    return champion_score, rule_score


def run_job(name: str, seed: int) -> dict:
    task = TASKS[name]
    start_time = time.process_time()
    agent = NeatAgent(task.env, seed=seed, workers=1, **task.arguments).learn(task.timesteps)
    seconds = time.process_time() - start_time
    score, rule_score = evaluate_with_rule(agent, task)
    _, link_count = agent.champion.genome.complexity()
    return {
        "score": round(score, 2),
        "rule": round(rule_score, 2),
        "seconds": round(seconds, 1),
        "links": link_count,
    }


def format_row(task: Task, runs: list[dict]) -> list[str]:
    win_count = sum(run["score"] >= run["rule"] for run in runs)
    return [
        task.title,
        format_si(task.timesteps),
        f"{task.rule_name}: {format_score(runs[0]['rule'])}",
        format_score_range(runs),
        f"{win_count} of {len(runs)}",
        f"{compute_median(runs, 'links'):,.0f}",
        f"{compute_median(runs, 'seconds'):,.0f}",
    ]


def main() -> None:
    jobs = {(name, seed): partial(run_job, name, seed) for name in TASKS for seed in SEEDS}
    results = run_or_load("rules", "rules", jobs)
    rows = [
        format_row(task, [results[name, seed] for seed in SEEDS]) for name, task in TASKS.items()
    ]
    header = ["Task", "Steps", "Rule", "Ours", "At least as good", "Links", "Seconds"]
    publish_section(
        "rules",
        [],
        f"Medians, with the range of scores, over {len(SEEDS)} seeds that the defaults were not "
        f"tuned on. Champion and rule play the same {TEST_EPISODES} new episodes or, in Trading, "
        f"{len(TEST_PERIODS)} periods that neither training nor selection has seen. Each run has "
        "one core, and its seconds are CPU time. The envs and their rules are in `envs/`.",
        format_table(header, rows),
    )


if __name__ == "__main__":
    main()
