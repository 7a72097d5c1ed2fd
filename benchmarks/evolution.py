"""The cost of evolution alone, beside neat-python, and how it grows with the population."""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

import neat
import numpy as np

from benchmarks import neat_python_peer
from benchmarks.reporting import publish_section
from neat_gym import Population
from neat_gym.experiments.tables import format_si, format_table

GENERATIONS = 30
SEEDS = range(100, 103)
MAX_PEER_POPULATION = 1000


def time_generations(run_generation: Callable[[], object]) -> float:
    """Return the median milliseconds of a call of `run_generation`."""
    durations = []
    for _ in range(GENERATIONS):
        start_time = time.perf_counter()
        run_generation()
        durations.append(time.perf_counter() - start_time)
    return 1000 * median(durations)


def time_neat_gym(size: int, seed: int, **settings) -> float:
    population = Population(8, 4, seed=seed, population_size=size, **settings)
    rng = np.random.default_rng(seed)
    return time_generations(lambda: population.tell(rng.random(len(population.ask()))))


def time_neat_python(size: int, seed: int) -> float:
    population = neat_python_peer.create_population(8, 4, size=size, seed=seed)
    rng = np.random.default_rng(seed)

    def score_genomes(genomes, config):
        for _, genome in genomes:
            neat.nn.FeedForwardNetwork.create(genome, config)
            genome.fitness = rng.random()

    return time_generations(lambda: population.run(score_genomes, 1))


def get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_row(size: int) -> list[str]:
    with ProcessPoolExecutor(1, get_context("spawn")) as new_process:
        milliseconds = median(
            new_process.submit(time_neat_gym, size, seed).result() for seed in SEEDS
        )
        megabytes = new_process.submit(get_peak_megabytes).result()
    row = [
        f"{size:,}",
        format_si(milliseconds),
        f"{1000 * milliseconds / size:.2g}",
        f"{megabytes:.0f}",
    ]
    if size > MAX_PEER_POPULATION:
        return [*row, "", ""]
    peer_milliseconds = median(time_neat_python(size, seed) for seed in SEEDS)
    return [*row, format_si(peer_milliseconds), f"{peer_milliseconds / milliseconds:.0f}"]


def main() -> None:
    time_neat_gym(150, seed=0)  # Fills the kernel cache.
    rows = [measure_row(size) for size in (150, 1000, 10_000, 100_000)]
    publish_section(
        "evolution",
        ["neat-python"],
        "One generation of speciation, breeding and building the networks (`ask` and `tell`), with "
        f"8 inputs, 4 outputs and random fitness. Medians of {GENERATIONS} generations and "
        f"{len(SEEDS)} seeds, on one core. Peak memory is that of the whole process.",
        format_table(
            ["Population", "ms", "µs a genome", "Peak MB", "neat-python ms", "Ratio"], rows
        ),
    )


if __name__ == "__main__":
    main()
