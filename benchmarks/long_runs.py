"""Default settings for 30 minutes on two tasks that are beyond the usual budgets.

It takes 30 minutes on two cores.
"""

import time
from functools import partial

from benchmarks.reporting import describe_processor, format_score, publish_section
from benchmarks.stored_runs import run_or_load
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table

ENV_IDS = ("ALE/Pong-v5", "BipedalWalkerHardcore-v3")
SEED = 400
CPU_SECONDS = 1800
TEST_EPISODES = 20


def run_job(env_id: str) -> dict:
    deadline = time.process_time() + CPU_SECONDS
    agent = NeatAgent(env_id, seed=SEED, workers=1)
    agent.learn(10**9, target=None, callback=lambda _: time.process_time() < deadline)
    evaluation = agent.evaluate(TEST_EPISODES)
    _, link_count = agent.champion.genome.complexity()
    return {
        "first": round(agent.history[0].validated, 3),
        "score": round(evaluation.mean, 3),
        "error": round(evaluation.standard_error or 0, 3),
        "steps": agent.num_timesteps,
        "links": link_count,
        "machine": describe_processor(),
    }


def main() -> None:
    jobs = {(env_id, SEED): partial(run_job, env_id) for env_id in ENV_IDS}
    results = run_or_load("long_runs", "filters", jobs)
    rows = [
        [
            env_id,
            *(format_score(run[name]) for name in ("first", "score", "error")),
            format_si(run["steps"]),
            f"{run['links']:,}",
        ]
        for (env_id, _), run in sorted(results.items())
    ]
    publish_section(
        "long_runs",
        ["ale-py", "ufal.pybox2d"],
        "One run each, with default settings, for 30 minutes of one core. The champion is then "
        f'scored on {TEST_EPISODES} new episodes. "At first" is the first generation\'s champion. '
        "Pong has sticky actions.",
        format_table(["Task", "At first", "Score", "Standard error", "Steps", "Links"], rows),
    )


if __name__ == "__main__":
    main()
