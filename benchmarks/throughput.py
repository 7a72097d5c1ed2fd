"""Env steps a second of the whole training loop on the five twins, beside neat-python."""

import time
from contextlib import closing
from statistics import median

from benchmarks import neat_python_peer
from benchmarks.reporting import publish_section
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table

ENV_IDS = [
    "Pendulum-v1",
    "CartPole-v1",
    "Acrobot-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
]
SEEDS = range(100, 103)
PEER_SECONDS = 3
LARGE_SETTINGS = {"population_size": 1000, "episodes": 16}


def measure_neat_gym(env_id: str, seed: int, **settings) -> float:
    agent = NeatAgent(env_id, seed=seed, workers=2, **settings)
    start_time = time.perf_counter()
    agent.learn(generations=100, target=None)
    return agent.num_timesteps / (time.perf_counter() - start_time)


def measure_neat_python(env_id: str, seed: int) -> float:
    generations = neat_python_peer.run_generations(env_id, size=150, episodes=3, seed=seed)
    with closing(generations):
        next(generations)  # Starts its workers and envs.
        start_time = time.perf_counter()
        step_count = 0
        while time.perf_counter() - start_time < PEER_SECONDS:
            step_count += next(generations)[0]
        return step_count / (time.perf_counter() - start_time)


def measure_row(env_id: str) -> list[str]:
    NeatAgent(env_id).learn(generations=30, target=None)  # Loads the kernels.
    rates = [
        (
            measure_neat_gym(env_id, seed, **LARGE_SETTINGS),
            measure_neat_gym(env_id, seed),
            measure_neat_python(env_id, seed),
        )
        for seed in SEEDS
    ]
    large_rate, default_rate, peer_rate = map(median, zip(*rates, strict=True))
    return [
        env_id,
        format_si(peer_rate),
        format_si(large_rate),
        format_si(default_rate),
        f"{large_rate / peer_rate:,.0f}",
        f"{default_rate / peer_rate:,.0f}",
    ]


def main() -> None:
    rows = [measure_row(env_id) for env_id in ENV_IDS]
    header = ["Env", "neat-python", "Large", "Default", "Ratio, large", "Ratio, default"]
    publish_section(
        "throughput",
        ["neat-python"],
        "Env steps a second of the whole loop: scoring, speciation, breeding and, for neat_gym, "
        f"champion selection. Medians of {len(SEEDS)} seeds, taken in turn, each on 2 workers.",
        format_table(header, rows),
        "neat_gym runs 100 generations, with kernels already compiled: large ones of 1,000 genomes "
        "and 16 episodes, or with default settings. "
        "neat-python runs the settings of its lunar-lander example (150 genomes, "
        f"3 episodes, one env kept in each worker) for {PEER_SECONDS} s after its first "
        "generation, while its networks are still small and so at their fastest.",
    )


if __name__ == "__main__":
    main()
