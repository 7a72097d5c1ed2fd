"""The scores that 20 seconds of training on a compiled twin reach."""

from statistics import median

from benchmarks.reporting import publish_section
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_table

ZOO_SCORES = {
    "Acrobot-v1": -69.1,
    "MountainCar-v0": -100.8,
    "MountainCarContinuous-v0": 96.7,
    "Pendulum-v1": -151.9,
}
"""The best deep-RL entry for each env in the benchmark.md of RL Baselines3 Zoo."""
SECONDS = 20
EPISODES = 1000
SEEDS = range(100, 103)


def measure_row(env_id: str) -> list:
    NeatAgent(env_id).learn(generations=30, target=None)  # Loads the kernels.
    scores = []
    for seed in SEEDS:
        agent = NeatAgent(env_id, seed=seed).learn(time_limit=SECONDS, target=None)
        scores.append(agent.evaluate(EPISODES).mean)
    statistics = (median(scores), min(scores), max(scores), ZOO_SCORES[env_id])
    return [env_id, len(SEEDS), *(f"{score:.1f}" for score in statistics)]


def main() -> None:
    rows = [measure_row(env_id) for env_id in ZOO_SCORES]
    publish_section(
        "quality",
        [],
        f"`learn(time_limit={SECONDS}, target=None)` with default settings, then the mean of "
        f"{EPISODES:,} episodes on the real env.",
        format_table(["Env", "Seeds", "Median", "Worst", "Best", "RL Zoo's best"], rows),
        "The last column is quoted from RL Baselines3 Zoo's `benchmark.md`, not measured here. It "
        "has one run for each entry, on older versions of the envs, in far fewer env steps.",
    )


if __name__ == "__main__":
    main()
