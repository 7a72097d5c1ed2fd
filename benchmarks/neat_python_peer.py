"""neat-python with the settings of its own lunar-lander example."""

import configparser
import tempfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache
from itertools import starmap
from multiprocessing import Pool
from pathlib import Path

import gymnasium as gym
import neat
import numpy as np

from benchmarks.peer_episodes import run_episodes

get_shared_env = cache(gym.make)


def _create_attribute_settings(
    name: str, *, mean, stdev, mutate_rate, mutate_power, replace_rate
) -> dict:
    values = {
        "init_mean": mean,
        "init_stdev": stdev,
        "init_type": "gaussian",
        "mutate_rate": mutate_rate,
        "mutate_power": mutate_power,
        "replace_rate": replace_rate,
        "min_value": -30,
        "max_value": 30,
    }
    return {f"{name}_{key}": value for key, value in values.items()}


def _create_fixed_choice_settings(name: str, value: str) -> dict:
    return {f"{name}_default": value, f"{name}_options": value, f"{name}_mutate_rate": 0}


def create_population(input_count: int, output_count: int, size: int, seed: int) -> neat.Population:
    weight_mutation = {
        "mean": 0,
        "stdev": 1,
        "mutate_rate": 0.8,
        "mutate_power": 0.4,
        "replace_rate": 0.02,
    }
    genome_settings = {
        "num_inputs": input_count,
        "num_outputs": output_count,
        "num_hidden": 0,
        "feed_forward": True,
        "initial_connection": "partial_direct 0.5",
        "compatibility_disjoint_coefficient": 1,
        "compatibility_weight_coefficient": 1,
        "conn_add_prob": 0.15,
        "conn_delete_prob": 0.1,
        "node_add_prob": 0.15,
        "node_delete_prob": 0.1,
        "single_structural_mutation": False,
        "structural_mutation_surer": "default",
        "enabled_default": True,
        "enabled_mutate_rate": 0.01,
        "enabled_rate_to_true_add": 0,
        "enabled_rate_to_false_add": 0,
        **_create_fixed_choice_settings("activation", "clamped"),
        **_create_fixed_choice_settings("aggregation", "sum"),
        **_create_attribute_settings("weight", **weight_mutation),
        **_create_attribute_settings("bias", **weight_mutation),
        **_create_attribute_settings(
            "response", mean=1, stdev=0, mutate_rate=0.1, mutate_power=0.01, replace_rate=0
        ),
    }
    sections = {
        "NEAT": {
            "pop_size": size,
            "fitness_criterion": "max",
            "fitness_threshold": 0,
            "no_fitness_termination": True,
            "reset_on_extinction": False,
        },
        "DefaultGenome": genome_settings,
        "DefaultSpeciesSet": {"compatibility_threshold": 3},
        "DefaultStagnation": {
            "species_fitness_func": "mean",
            "max_stagnation": 15,
            "species_elitism": 4,
        },
        "DefaultReproduction": {"elitism": 2, "survival_threshold": 0.2, "min_species_size": 2},
    }
    parser = configparser.ConfigParser()
    parser.read_dict(sections)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "config")
        with path.open("w") as file:
            parser.write(file)
        config = neat.Config(
            neat.DefaultGenome,
            neat.DefaultReproduction,
            neat.DefaultSpeciesSet,
            neat.DefaultStagnation,
            str(path),
        )
    return neat.Population(config, seed=seed)


def get_flat_sizes(env: gym.Env) -> tuple[int, int]:
    return gym.spaces.flatdim(env.observation_space), gym.spaces.flatdim(env.action_space)


def run_network(env_id: str, compute_outputs: Callable, seeds: range) -> tuple[float, int]:
    """Return the mean return and the steps of `compute_outputs`, whose outputs are in -1 to 1."""
    env = get_shared_env(env_id)
    space = env.action_space
    is_discrete = isinstance(space, gym.spaces.Discrete)

    def select_action(observation: np.ndarray):
        outputs = np.array(compute_outputs(observation), np.float32)
        return int(outputs.argmax()) if is_discrete else outputs * space.high

    return run_episodes(env, select_action, seeds)


def run_genome(env_id: str, genome, config, seeds: range) -> tuple[float, int]:
    network = neat.nn.FeedForwardNetwork.create(genome, config)
    return run_network(env_id, lambda observation: network.activate(observation.tolist()), seeds)


def run_generations(
    env_id: str, size: int, episodes: int, seed: int, workers: int = 2
) -> Iterator[tuple[int, object, object]]:
    """After each generation, yield its steps, its best genome and the config."""
    population = create_population(*get_flat_sizes(get_shared_env(env_id)), size=size, seed=seed)
    step_count = 0
    best_genome = None

    def score_genomes(genomes_with_ids, config):
        nonlocal step_count, best_genome
        genomes = [genome for _, genome in genomes_with_ids]
        first_seed = (seed << 20) + population.generation * episodes
        seeds = range(first_seed, first_seed + episodes)
        jobs = [(env_id, genome, config, seeds) for genome in genomes]
        results = list((pool.starmap if pool else starmap)(run_genome, jobs))
        for genome, (fitness, _) in zip(genomes, results, strict=True):
            genome.fitness = fitness
        step_count = sum(steps for _, steps in results)
        best_genome = max(genomes, key=lambda genome: genome.fitness)

    # A single worker plays in this process, whose time is what is measured.
    with Pool(workers) if workers > 1 else nullcontext() as pool:
        while True:
            population.run(score_genomes, 1)
            yield step_count, best_genome, population.config
