"""The command line on the five classic tasks, from start to exit, and its start-up times."""

import json
import tempfile
from statistics import median

from benchmarks.processes import CommandResult, run_command
from benchmarks.reporting import compute_median, publish_section
from neat_gym.experiments.tables import format_si, format_table

TARGETS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "MountainCar-v0": -110,
    "MountainCarContinuous-v0": 90,
    "Pendulum-v1": -200,
}
SEEDS = range(100, 110)


def train_all_seeds(env_id: str) -> list[CommandResult]:
    arguments = ["train", env_id, "--target", TARGETS[env_id]]
    run_command(*arguments, "--generations", 40)  # Fills the kernel cache.
    return [run_command(*arguments, "--seed", seed, "--json") for seed in SEEDS]


def format_row(env_id: str, runs: list[CommandResult]) -> list:
    summaries = [json.loads(run.stdout) for run in runs]
    solved_scores = [
        summary["score"] for summary in summaries if summary["stop_reason"] == "solved"
    ]
    seconds = [run.total_seconds for run in runs]
    return [
        env_id,
        TARGETS[env_id],
        len(solved_scores),
        sum(score >= TARGETS[env_id] for score in solved_scores),
        f"{median(seconds):.1f}",
        f"{max(seconds):.1f}",
        format_si(compute_median(summaries, "timesteps")),
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as empty_cache:
        cold_run = run_command("train", "CartPole-v1", "--seed", 0, NUMBA_CACHE_DIR=empty_cache)
    runs_by_env = {env_id: train_all_seeds(env_id) for env_id in TARGETS}
    rows = [format_row(env_id, runs) for env_id, runs in runs_by_env.items()]
    help_seconds = median(run_command("--help").total_seconds for _ in range(5))
    warm_seconds = median(
        run.first_generation_seconds for runs in runs_by_env.values() for run in runs
    )
    start_up = [
        ["`neat-gym --help`", f"{help_seconds:.2f}"],
        ["To the end of the first generation", f"{warm_seconds:.2f}"],
        [
            "The same on the first run ever, which compiles",
            f"{cold_run.first_generation_seconds:.1f}",
        ],
        ["That whole first run (CartPole-v1)", f"{cold_run.total_seconds:.1f}"],
    ]
    publish_section(
        "classics",
        [],
        f"`neat-gym train ENV_ID` with default settings, on seeds {SEEDS[0]} to {SEEDS[-1]}. Times "
        "are of the whole process: imports, training, the final test, the figures and the closing "
        "score. "
        '"Confirmed" counts solved runs whose closing score, on another 100 real episodes, also '
        "reached the target.",
        format_table(
            ["Env", "Target", "Solved", "Confirmed", "Median s", "Slowest s", "Median steps"], rows
        ),
        format_table(["Start-up", "Seconds"], start_up),
    )


if __name__ == "__main__":
    main()
