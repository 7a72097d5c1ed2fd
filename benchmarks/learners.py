"""neat_gym and its peers behind one interface, each on one core.

A learner is a generator. After each update it yields the env steps that it has used so far, and a
function that gives its current policy's mean return on a range of episode seeds.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from benchmarks import neat_python_peer
from benchmarks.neat_python_peer import get_flat_sizes, get_shared_env, run_network
from benchmarks.peer_episodes import run_episodes
from neat_gym import NeatAgent

type Updates = Iterator[tuple[int, Callable[[range], float]]]


class CmaSettings(NamedTuple):
    population_size: int
    episodes: int
    sigma: float
    normalize: bool


# These are chosen for each task, as a pycma user would: more episodes where returns are noisy, and
# raw observations for Swimmer.
CMA_SETTINGS = {
    "LunarLander-v3": CmaSettings(16, episodes=3, sigma=0.5, normalize=True),
    "InvertedDoublePendulum-v5": CmaSettings(12, episodes=2, sigma=0.3, normalize=True),
    "Swimmer-v5": CmaSettings(12, episodes=1, sigma=0.5, normalize=False),
    "Hopper-v5": CmaSettings(16, episodes=1, sigma=0.1, normalize=True),
}


def train_neat_gym(env_id: str, seed: int) -> Updates:
    agent = NeatAgent(env_id, seed=seed, workers=1, critic=False)
    while True:
        agent.learn(generations=1, target=None)
        yield agent.num_timesteps, lambda seeds: agent.evaluate(len(seeds), seeds[0]).mean


def train_neat_python(env_id: str, seed: int) -> Updates:
    def evaluate_genome(genome, config, seeds: range) -> float:
        return neat_python_peer.run_genome(env_id, genome, config, seeds)[0]

    total_steps = 0
    generations = neat_python_peer.run_generations(
        env_id, size=150, episodes=3, seed=seed, workers=1
    )
    for steps, best_genome, config in generations:
        total_steps += steps
        yield total_steps, partial(evaluate_genome, best_genome, config)


def train_pycma(env_id: str, seed: int) -> Updates:
    """Run CMA-ES on a linear policy. It is scored by its mean, which costs no steps to choose."""
    import cma

    settings = CMA_SETTINGS[env_id]
    input_count, output_count = get_flat_sizes(get_shared_env(env_id))
    options = {"popsize": settings.population_size, "seed": seed, "verbose": -9}
    initial_weights = np.zeros((input_count + 1) * output_count)
    search = cma.CMAEvolutionStrategy(initial_weights, settings.sigma, options)
    moment_sums = np.zeros((2, input_count))
    mean = 0.0
    std = 1.0
    total_steps = 0

    def evaluate_weights(weights: np.ndarray, observation_log: list, seeds: range) -> float:
        matrix = weights.reshape(input_count + 1, output_count)

        def compute_outputs(observation: np.ndarray) -> np.ndarray:
            observation_log.append(observation)
            outputs = (observation - mean) / std @ matrix[1:] + matrix[0]
            return outputs if env_id == "LunarLander-v3" else outputs.clip(-1, 1)

        return run_network(env_id, compute_outputs, seeds)[0]

    for generation in count():
        first_seed = (seed << 20) + generation * settings.episodes
        seeds = range(first_seed, first_seed + settings.episodes)
        candidates = search.ask()
        observations = []
        search.tell(
            candidates, [-evaluate_weights(weights, observations, seeds) for weights in candidates]
        )
        total_steps += len(observations)
        if settings.normalize:
            moment_sums += np.sum(observations, axis=0), np.square(observations).sum(axis=0)
            mean = moment_sums[0] / total_steps
            variance = moment_sums[1] / total_steps - mean**2
            std = np.sqrt(np.where(variance > 1e-8, variance, 1))
        yield total_steps, partial(evaluate_weights, search.mean, [])


def train_ppo(env_id: str, seed: int) -> Updates:
    """Run Stable-Baselines3's PPO, with RL Baselines3 Zoo's settings for LunarLander."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    # Under its default render mode, exhaust particles pile up and slow a hovering lander's steps.
    envs = make_vec_env(env_id, n_envs=16, seed=seed, env_kwargs={"render_mode": None})
    model = PPO(
        "MlpPolicy",
        envs,
        seed=seed,
        device="cpu",
        n_steps=1024,
        batch_size=64,
        n_epochs=4,
        gamma=0.999,
        gae_lambda=0.98,
        ent_coef=0.01,
    )

    def select_action(observation: np.ndarray) -> int:
        return int(model.predict(observation, deterministic=True)[0])

    while True:
        model.learn(1, reset_num_timesteps=False)  # One rollout and one update.
        yield (
            model.num_timesteps,
            lambda seeds: run_episodes(get_shared_env(env_id), select_action, seeds)[0],
        )


LEARNERS = {
    "neat_gym": train_neat_gym,
    "pycma": train_pycma,
    "neat-python": train_neat_python,
    "PPO": train_ppo,
}
