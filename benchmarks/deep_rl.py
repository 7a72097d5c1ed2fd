"""Wall-clock time to the same score, beside RLtools and Stable-Baselines3.

Runs go one at a time, and each may use every core. Finished runs are stored.
"""

import argparse
import math
import os
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks.curves import CurveRecorder, Point, find_first_point
from benchmarks.reporting import describe_processor, publish_section
from benchmarks.rltools_peer import MAX_STEPS, WARM_UP_STEPS, train_rltools
from benchmarks.stored_runs import PEERS, run_or_load
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table


class BaselineTask(NamedTuple):
    """A task for Stable-Baselines3."""

    target_score: float
    """The env's `reward_threshold`."""
    algorithm: str
    max_seconds: float


RLTOOLS_TARGETS = {"HalfCheetah-v5": 5000, "Hopper-v5": math.inf, "Walker2d-v5": math.inf}
"""Where it is infinite, the score to reach is the one that RLtools has at the end of its run."""
BASELINE_TASKS = {
    "HalfCheetah-v5": BaselineTask(4800, "SAC", 1500),
    "LunarLander-v3": BaselineTask(200, "DQN", 420),
}
SEEDS = (300, 301, 302)
BASELINE_SEED = 100
MAX_NEAT_GYM_STEPS = 300_000
PUBLISHED_SCORES = """\
### Published scores

These are after 1 million steps (2 million for the Zoo on Humanoid), on older versions of the envs,
and each is the best of several algorithms. [Ours](#gymnasiums-catalogue) are after 300,000 or
500,000.

| Source | Hopper | Walker2d | HalfCheetah | Ant | Humanoid |
| --- | --: | --: | --: | --: | --: |
| RL Baselines3 Zoo | 3,754 | 4,933 | 12,090 | 5,813 | 7,239 |
| CleanRL | 3,135 | 4,058 | 9,635 | | 5,035 |"""


def train_neat_gym(env_id: str, seed: int, stop_score: float) -> dict:
    NeatAgent(env_id, seed=0, critic=True).learn(generations=2)  # Loads the kernels.
    recorder = CurveRecorder(env_id)
    scored_champions = set()

    def should_continue(agent: NeatAgent) -> bool:
        # The validated score changes with the champion, which need not be scored twice.
        validated = agent.history[-1].validated
        if validated not in scored_champions:
            recorder.record_if_due(
                agent.num_timesteps, lambda observation: agent.predict(observation)[0]
            )
        if recorder.last_point.steps == agent.num_timesteps:
            scored_champions.add(validated)
        return recorder.last_point.score < stop_score

    NeatAgent(env_id, seed=seed).learn(MAX_NEAT_GYM_STEPS, target=None, callback=should_continue)
    return {"curve": recorder.curve, "machine": describe_processor()}


def run_rltools(env_id: str, seed: int) -> dict:
    curve = train_rltools(env_id, seed, RLTOOLS_TARGETS[env_id])
    return {"curve": curve, "machine": describe_processor()}


def train_baseline(env_id: str) -> dict:
    import stable_baselines3
    import torch

    torch.set_num_threads(os.cpu_count())
    task = BASELINE_TASKS[env_id]
    recorder = CurveRecorder(env_id)
    algorithm = getattr(stable_baselines3, task.algorithm)
    model = algorithm("MlpPolicy", env_id, seed=BASELINE_SEED, device="cpu")

    def should_continue(*_) -> bool:
        recorder.record_if_due(
            model.num_timesteps,
            lambda observation: model.predict(observation, deterministic=True)[0],
        )
        point = recorder.last_point
        return point.score < task.target_score and point.seconds < task.max_seconds

    model.learn(10**6, callback=should_continue)  # DQN explores for a tenth of the total steps.
    return {"curve": recorder.curve, "machine": describe_processor()}


def get_curve(code_path: str, job: tuple, train: partial) -> list:
    return run_or_load("deep_rl", code_path, {job: train}, workers=1)[job]["curve"]


def get_neat_gym_curve(env_id: str, seed: int, stop_score: float) -> list:
    train = partial(train_neat_gym, env_id, seed, stop_score)
    return get_curve("critic", (env_id, "neat_gym", seed), train)


def compute_median_point(points: list[Point]) -> Point:
    return Point(*map(median, zip(*points, strict=True)))


def format_row(env_id: str, peer_name: str, peer_points: list[Point], score: float) -> list:
    points = [find_first_point(get_neat_gym_curve(env_id, seed, score), score) for seed in SEEDS]
    peer_point = compute_median_point(peer_points)
    point = compute_median_point(points)
    return [
        env_id,
        f"{score:,.0f}",
        peer_name,
        format_si(peer_point.steps),
        format_seconds(peer_points),
        format_si(point.steps) if math.isfinite(point.steps) else "",
        format_seconds(points),
        f"{peer_point.seconds / point.seconds:.1f}",
    ]


def format_seconds(points: list[Point]) -> str:
    return ", ".join(
        f"{point.seconds:,.0f}" if math.isfinite(point.seconds) else "not reached"
        for point in points
    )


def compare_with_rltools(env_id: str) -> list:
    target_score = RLTOOLS_TARGETS[env_id]
    curves = []
    for seed in SEEDS:
        job = env_id, "RLtools", seed
        curves.append(get_curve(PEERS, job, partial(run_rltools, env_id, seed)))
        if math.isfinite(target_score):  # In turn, so that a change in the machine affects both.
            get_neat_gym_curve(env_id, seed, target_score)
    if math.isfinite(target_score):
        points = [find_first_point(curve, target_score) for curve in curves]
    else:
        points = [Point(*curve[-1]) for curve in curves]
        target_score = compute_median_point(points).score
    return format_row(env_id, "RLtools SAC", points, target_score)


def compare_with_baseline(env_id: str) -> list:
    task = BASELINE_TASKS[env_id]
    job = env_id, task.algorithm, BASELINE_SEED
    curve = get_curve(PEERS, job, partial(train_baseline, env_id))
    score = min(task.target_score, max(score for *_, score in curve))
    peer_name = f"Stable-Baselines3 {task.algorithm}"
    return format_row(env_id, peer_name, [find_first_point(curve, score)], score)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tasks", nargs="*", choices=RLTOOLS_TARGETS, default=RLTOOLS_TARGETS, help="for RLtools"
    )
    # RLtools comes first, since its scores are higher, and our runs stop at the first one asked.
    rows = [compare_with_rltools(env_id) for env_id in parser.parse_args().tasks]
    rows += [compare_with_baseline(env_id) for env_id in BASELINE_TASKS]
    header = ["Task", "Score", "Peer", "Its steps", "Its seconds", "Our steps", "Our seconds"]
    publish_section(
        "deep_rl",
        ["mujoco", "ufal.pybox2d", "rltools"],
        "Steps are medians, seconds are given for each seed, and the ratio is that of the median "
        "seconds. At intervals of at least 5,000 steps the clock stops, and the peer's policy or "
        "our champion plays the same 10 new episodes. Compilation is not timed. We have default "
        f"settings and 2 cores, and give up after {format_si(MAX_NEAT_GYM_STEPS)} steps.",
        f"- RLtools has its default SAC, with MKL and {WARM_UP_STEPS:,} random steps first. It "
        "uses one core. On tasks other than HalfCheetah, the "
        f"score is its median after {format_si(MAX_STEPS)} steps.\n"
        "- Stable-Baselines3 2.9 has default settings and all cores, and ran once. The score is "
        "its best within 1,500 s for SAC and 420 s for DQN.\n"
        "- Peers' runs are stored, and this machine's speed varies by a factor of up to 2 over "
        "minutes, so a ratio may be off by as much.",
        format_table([*header, "Ratio"], rows),
        PUBLISHED_SCORES,
    )


if __name__ == "__main__":
    main()
