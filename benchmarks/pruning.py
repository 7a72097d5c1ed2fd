"""`prune` with default settings, on the champions that `benchmarks.catalogue` has saved."""

import argparse
import time
from functools import partial

from benchmarks import catalogue
from benchmarks.comparisons import load_recipe
from benchmarks.reporting import CHAMPIONS_DIRECTORY, format_score, publish_section
from benchmarks.stored_runs import run_or_load
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_table

TARGETS = {
    "lunar_lander": (240, 30),
    "hopper": (3200, 50),
    "bipedal_walker": (300, 100),
    "half_cheetah": (7000, 150),
    "walker": (4000, 200),
    "ant": (3500, 400),
}
"""A score and a number of links, by the name of a recipe in envs/."""
SEEDS = (304, 302, 301)


def run_job(task: str, seed: int) -> dict:
    path = CHAMPIONS_DIRECTORY / f"{task}-{seed}.json"
    if not path.exists():
        catalogue.run_job(task, "Both", seed)
    start_time = time.process_time()
    agent = NeatAgent.load(path, workers=1).prune()
    seconds = time.process_time() - start_time
    agent.save(path.with_stem(f"{path.stem}-pruned"))
    front = agent.pareto_front

    def describe_point(point) -> list:
        return [point.links, round(point.score, 1), point.method]

    return {
        "seconds": round(seconds),
        "selected": describe_point(front.selected),
        "front": list(map(describe_point, front)),
        "candidates": list(map(describe_point, front.candidates)),
    }


def format_point(point: list | None) -> str:
    return f"{format_score(point[1])} with {point[0]:,}" if point else ""


def format_row(task: str, seed: int, run: dict) -> list[str]:
    target_score, max_links = TARGETS[task]

    def find_best(method: str, max_links: float) -> list | None:
        points = [item for item in run["candidates"] if item[2] == method and item[0] <= max_links]
        return max(points, key=lambda point: point[1], default=None)

    return [
        f"{load_recipe(task).env}, seed {seed}",
        format_point([max_links, target_score]),
        format_point(find_best("original", float("inf"))),
        format_point(run["selected"]),
        format_point(find_best("distillation", max_links)),
        format_point(find_best("evolution", max_links)),
        str(run["seconds"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", choices=TARGETS, default=list(TARGETS), help="to run")
    parser.add_argument("--seeds", type=int, default=len(SEEDS), help="run only this many")
    arguments = parser.parse_args()
    jobs = {
        (task, seed): partial(run_job, task, seed)
        for task in arguments.tasks
        for seed in SEEDS[: arguments.seeds]
    }
    results = run_or_load("pruning", "critic", jobs)
    finished = [(task, seed) for task in TARGETS for seed in SEEDS if (task, seed) in results]
    header = ["Task", "Aim", "Original", "Selected", "Distilled", "Evolved", "Seconds"]
    fronts = [
        f"- {load_recipe(task).env}, seed {seed}: "
        + "; ".join(map(format_point, results[task, seed]["front"]))
        for task, seed in finished
    ]
    missing_envs = [load_recipe(task).env for task in TARGETS if (task, SEEDS[0]) not in results]
    publish_section(
        "pruning",
        ["mujoco", "ufal.pybox2d"],
        "Each cell is a score on new episodes, with a number of links. The original is a champion "
        'of [the catalogue](#gymnasiums-catalogue), and "Selected" is what `prune()` returns. '
        '"Distilled" and "Evolved" are the best networks within the links of the aim, by '
        "distillation alone and after evolution. As the best of several noisy scores, they are "
        "slightly optimistic. Seconds are CPU time on one core.",
        format_table(header, [format_row(*job, results[job]) for job in finished]),
        f"Not run at this commit: {', '.join(missing_envs)}." if missing_envs else "",
        "The Pareto fronts are:",
        "\n".join(fronts),
    )


if __name__ == "__main__":
    main()
