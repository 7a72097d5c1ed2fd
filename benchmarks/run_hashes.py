"""Hash short seeded runs, one for each backend and mode, to show that a change keeps behaviour.

    python -m benchmarks.run_hashes > before.txt
    python -m benchmarks.run_hashes | diff before.txt -

Arguments select runs by name. Hashes depend on the processor, so compare them on one machine.
"""

import dataclasses
import hashlib
import json
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.hash_envs import DotImageEnv, MaskedRecallEnv, PursuitGame, RockPaperScissors
from envs.drone import Drone
from envs.flappy import Flappy
from envs.inventory import Inventory
from envs.kuhn_poker import KuhnPoker
from envs.trading import Trading
from neat_gym import NeatAgent, Network, Population
from neat_gym.hybrid import FineTuneOptions

COMMON_COLUMNS = ("generation", "best", "mean", "std", "species", "coverage")
AGENT_COLUMNS = (
    *COMMON_COLUMNS,
    "timesteps",
    "episodes",
    "horizon",
    "validated",
    "validated_episodes",
    "validated_error",
    "judged",
    "learner",
    "origin",
)
TUNING_OPTIONS = FineTuneOptions(steps=5, learning_rate=0.05)
XOR_INPUTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
XOR_TARGETS = np.array([[0], [1], [1], [0]], np.float32)


def summarise_history(history: list[Any], columns: tuple[str, ...]) -> list[Any]:
    """Return the values of `columns` in each row, without the names of nested fields."""
    return [[_strip_field_names(getattr(row, name)) for name in columns] for row in history]


def _strip_field_names(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_strip_field_names(element) for element in value]
    return dataclasses.astuple(value) if dataclasses.is_dataclass(value) else value


def read_saved_file(save: Callable[[Path], None]) -> dict[str, Any]:
    """Return the JSON document that `save` writes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "saved.json")
        save(path)
        return json.loads(path.read_text())


def summarise_agent(agent: NeatAgent) -> list[Any]:
    """Return the history, the champion's networks and its returns on three episodes."""
    champion = read_saved_file(agent.save)
    return [
        summarise_history(agent.history, AGENT_COLUMNS),
        [champion.get(key) for key in ("codec", "network", "members")],
        agent.stop_reason,
        list(agent.evaluate(3).returns),
    ]


def train_agent(env: Any, limits: dict[str, Any], **arguments: Any) -> list[Any]:
    agent = NeatAgent(env, **{"seed": 1, "workers": 1} | arguments)
    return summarise_agent(agent.learn(**limits))


def train_with_critic(env: Any, generations: int, **settings: Any) -> list[Any]:
    return train_agent(
        env, {"generations": generations}, critic=True, population_size=8, **settings
    )


def train_selfplay(game: Any, generations: int, **arguments: Any) -> list[Any]:
    agent = NeatAgent.selfplay(game, seed=1, workers=1, **arguments)
    return summarise_agent(agent.learn(generations=generations))


def train_and_resume() -> list[Any]:
    """Interrupt a generation by a step limit, and continue from the checkpoint."""
    with tempfile.TemporaryDirectory() as directory:
        settings = {"compiled": False, "critic": False}
        NeatAgent("CartPole-v1", seed=1, workers=1, run_dir=directory, **settings).learn(3000)
        return summarise_agent(NeatAgent.resume(directory, workers=1).learn(5000))


def train_vector_env() -> list[Any]:
    env = gym.make_vec("CartPole-v1", num_envs=8, vectorization_mode="sync")
    return train_agent(env, {"generations": 3, "target": None})


def train_on_demonstrations() -> list[Any]:
    observations = np.random.default_rng(0).uniform(-0.2, 0.2, (64, 4))
    actions = (observations[:, 2] + observations[:, 3] > 0).astype(int)
    limits = {"generations": 3, "target": None}
    return train_agent(
        "CartPole-v1",
        limits,
        hybrid="lamarck",
        fine_tune_options=TUNING_OPTIONS,
        demonstrations=(observations, actions),
    )


def score_xor(network: Network) -> float:
    return -float(np.square(network.activate(XOR_INPUTS) - XOR_TARGETS).sum())


def train_population(**arguments: Any) -> list[Any]:
    population = Population(2, 1, seed=1, workers=1, population_size=40, **arguments)
    population.learn(score_xor, generations=25)
    network = read_saved_file(population.best.save)["network"]
    return [summarise_history(population.history, COMMON_COLUMNS), network]


def get_final_position(episode: Any) -> list[float]:
    return episode.observations[-1]


def score_smoothness(episode: Any) -> float:
    return float(episode.rewards.sum() - np.abs(episode.observations[:, 0]).sum())


CODE_PATHS: dict[str, dict[str, Callable[[], list[Any]]]] = {
    "twin": {
        "twin": lambda: train_agent("CartPole-v1", {}),
        "twin_continuous": lambda: train_agent("Pendulum-v1", {"generations": 30}, workers=2),
        "twin_sparse": lambda: train_agent("MountainCar-v0", {"total_timesteps": 2_000_000}),
        "compiled_env": lambda: train_agent(Flappy, {"generations": 12}),
        "fitness_function": lambda: train_agent(
            "CartPole-v1", {"generations": 4}, fitness=score_smoothness
        ),
    },
    "real_env": {
        "python_env": lambda: train_agent("CartPole-v1", {}, compiled=False, critic=False),
        "workers": lambda: train_agent(
            "Pendulum-v1", {"generations": 4}, compiled=False, critic=False, workers=2
        ),
        "resumed": train_and_resume,
        "vector_env": train_vector_env,
        "recurrent_masked": lambda: train_agent(
            MaskedRecallEnv, {"generations": 8}, recurrent=True
        ),
        "no_step_limit": lambda: train_agent(
            "CliffWalking-v1", {"generations": 3}, population_size=6, critic=False
        ),
    },
    "critic": {
        "network_critic": lambda: train_with_critic("Pendulum-v1", 4, max_episode_steps=50),
        "discrete_critic": lambda: train_with_critic(MaskedRecallEnv, 4),
        "table_critic": lambda: train_with_critic("FrozenLake-v1", 14),
    },
    "rules": {
        "unstable_plant": lambda: train_agent(Drone, {"generations": 12}, recurrent=True),
        "quantities": lambda: train_agent(Inventory, {"generations": 12}),
        "held_out_env": lambda: train_agent(
            Trading, {"generations": 3}, eval_env_kwargs={"period": 1}
        ),
    },
    "filters": {
        "filters": lambda: train_with_critic(DotImageEnv, 3),
    },
    "game": {
        "tictactoe": lambda: train_selfplay("tictactoe", 5),
        "dilemma": lambda: train_selfplay("prisoners-dilemma", 5),
        "compiled_game": lambda: train_selfplay(KuhnPoker, 12),
        "afterstate_game": lambda: train_selfplay("connect-four", 2, population_size=16),
        "python_game": lambda: train_selfplay(RockPaperScissors, 6, episodes=1, population_size=12),
        "roles": lambda: train_selfplay(PursuitGame, 3, population_size=8),
    },
    "tuning": {
        "demonstrations": train_on_demonstrations,
        "tuning_on_rewards": lambda: train_agent(
            MaskedRecallEnv, {"generations": 4}, hybrid="baldwin", fine_tune_options=TUNING_OPTIONS
        ),
    },
    "quality_diversity": {
        "novelty": lambda: train_agent("MountainCar-v0", {"generations": 5}, selection="novelty"),
        "map_elites": lambda: train_agent(
            "MountainCar-v0",
            {"generations": 5},
            selection="map-elites",
            behaviour=get_final_position,
        ),
    },
    "population": {
        "population": train_population,
        "population_paper": lambda: train_population(preset="paper"),
    },
    "conglomerate": {"conglomerate": lambda: train_population(structure="conglomerate")},
}
"""For each code path, the runs that exercise it."""
RUNS = {name: run for runs in CODE_PATHS.values() for name, run in runs.items()}


def compute_run_hash(name: str) -> str:
    """Return the hash of the history and the champion of the run `name`."""
    with warnings.catch_warnings(action="ignore"):
        summary = json.dumps(RUNS[name](), default=lambda value: value.tolist())
    return hashlib.sha256(summary.encode()).hexdigest()[:16]


@cache
def compute_path_hash(code_path: str) -> str:
    """Return a hash that changes when the behaviour of `code_path` does, and only then."""
    run_hashes = "".join(map(compute_run_hash, CODE_PATHS[code_path]))
    return hashlib.sha256(run_hashes.encode()).hexdigest()[:10]


def main() -> None:
    for name in sys.argv[1:] or RUNS:
        print(name, compute_run_hash(name), flush=True)


if __name__ == "__main__":
    main()
