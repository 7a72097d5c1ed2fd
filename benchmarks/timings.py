"""Every public call and command, on small and large inputs."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np

from benchmarks.processes import run_command
from benchmarks.reporting import ROOT_DIRECTORY, publish_section
from envs.flappy import Flappy
from neat_gym import NeatAgent, Population, hybrid, plots
from neat_gym.experiments.tables import format_table
from neat_gym.plots.style import render_figure

type Calls = dict[str, Callable[[], object]]
"""The functions to time, by their labels."""


class ConstantObservationEnv(gym.Env):
    """Shows one random observation of the given shape for 20 steps."""

    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.observation_space = gym.spaces.Box(-1, 1, shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        shape = self.observation_space.shape
        self.observation = self.np_random.uniform(-1, 1, shape).astype(np.float32)
        self.step_count = 0
        return self.observation, {}

    def step(self, action):
        self.step_count += 1
        reward = float(action[0] * self.observation.flat[0])
        return self.observation, reward, self.step_count == 20, False, {}


def time_call(call: Callable[[], object]) -> float:
    """Return the median seconds of the calls that fill 0.1 s, after one that warms up."""
    start_time = time.perf_counter()
    call()
    batch_size = 200 if time.perf_counter() - start_time < 1e-3 else 1
    durations = []
    while sum(durations) * batch_size < 0.1:
        start_time = time.perf_counter()
        for _ in range(batch_size):
            call()
        durations.append((time.perf_counter() - start_time) / batch_size)
    return median(durations)


def format_duration(seconds: float) -> str:
    for factor, unit in ((1, "s"), (1e-3, "ms")):
        if seconds >= factor * 0.9995:
            return f"{seconds / factor:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def create_population_calls(size: int) -> Calls:
    rng = np.random.default_rng(0)
    calls = {"`Population(8, 4)`": lambda: Population(8, 4, population_size=size)}
    for structure in ("innovation", "conglomerate"):
        population = Population(8, 4, seed=0, population_size=size, structure=structure)
        run_generation = partial(population.step, lambda _: rng.random(size))
        for _ in range(10 if size < 10_000 else 1):
            run_generation()
        calls[f"`ask` and `tell`, {structure}"] = run_generation
    inputs = rng.normal(size=(32, 8))
    calls["`nets.activate`, 32 samples"] = lambda: population.ask().activate(inputs)
    agent = NeatAgent("Pendulum-v1", seed=0, population_size=size, episodes=1)
    calls["`learn`, one generation of Pendulum"] = lambda: agent.learn(generations=1)
    return calls


def create_input_size_calls(directory: Path, size: int) -> Calls:
    env_kwargs = {"shape": (size,)}
    agent = NeatAgent(ConstantObservationEnv, seed=0, workers=1, env_kwargs=env_kwargs)
    network = agent.learn(generations=3).champion
    observation = np.zeros(size, np.float32)
    batch = np.zeros((1000, size), np.float32)
    vector = hybrid.to_parameter_vector(network)
    dataset = (batch[:256], np.ones((256, 2)))
    options = hybrid.FineTuneOptions(100, 0.01)
    path = directory / "champion.json"
    agent.save(path)
    return {
        "`NeatAgent(...)`": lambda: NeatAgent(ConstantObservationEnv, env_kwargs=env_kwargs),
        "`learn`, one generation of 20-step episodes": lambda: agent.learn(generations=1),
        "`predict`": lambda: agent.predict(observation),
        "`predict`, a batch of 1,000": lambda: agent.predict(batch),
        "`evaluate`, 100 such episodes": agent.evaluate,
        "`save`": lambda: agent.save(path),
        "`load`": lambda: NeatAgent.load(path),
        "`export`, Python": lambda: agent.export(directory / "policy.py"),
        "`export`, ONNX": lambda: agent.export(directory / "policy.onnx"),
        "`export`, C": lambda: agent.export(directory / "policy.h"),
        "`Network.activate`, one sample": lambda: network.activate(observation),
        "`to_parameter_vector`": lambda: hybrid.to_parameter_vector(network),
        "`from_parameter_vector`": lambda: hybrid.from_parameter_vector(network, vector),
        "`fine_tune_vector`, 100 steps, 256 samples": lambda: hybrid.fine_tune_vector(
            network, vector, dataset, options
        ),
        "`plot_network`, as PNG": lambda: render_figure(plots.plot_network(network)),
    }


def create_history_calls(directory: Path, row_count: int) -> Calls:
    """Return calls on a history that repeats the rows of a short run, with new species ids."""
    run_directory = directory / str(row_count)
    agent = NeatAgent("Pendulum-v1", seed=0, population_size=64, episodes=1, run_dir=run_directory)
    rows = list(agent.learn(generations=min(row_count, 100)).history)
    agent.history.clear()
    for index, row in zip(range(row_count), cycle(rows)):
        id_offset = 100 * (index // 100)
        species = tuple(replace(record, id=record.id + id_offset) for record in row.species)
        agent.history.append(replace(row, generation=index + 1, species=species))
    agent.learn(generations=0)
    plotters = (plots.plot_fitness, plots.plot_species, plots.plot_size)
    return {
        "The three figures, as PNG": lambda: [
            render_figure(plot(agent.history)) for plot in plotters
        ],
        "`plot`": lambda: agent.plot(show=False).canvas.draw(),
        "`resume`": lambda: NeatAgent.resume(run_directory),
        "`neat-gym plot`": lambda: run_command("plot", run_directory),
    }


def create_feature_calls(directory: Path, scale: int) -> Calls:
    """Return a call for each feature, at `scale` times its usual size."""
    size = 50 * scale
    side = round(20 * scale**0.5)

    def create_generation_call(agent: NeatAgent):
        return lambda: agent.learn(generations=1, target=None)

    def create_pendulum_call(**settings):
        return create_generation_call(
            NeatAgent("Pendulum-v1", seed=0, population_size=size, **settings)
        )

    def create_game_call(name: str):
        return create_generation_call(NeatAgent.selfplay(name, seed=0, population_size=size))

    grid_agent = NeatAgent(
        ConstantObservationEnv, seed=0, workers=1, env_kwargs={"shape": (3, side, side)}
    )
    path = directory / "grid.json"
    grid_agent.save(path)
    board = np.ones((3, side, side), np.float32)
    inputs = np.eye(8)
    population = Population(8, 4, seed=0, population_size=size, workers=1)
    flappy_agent = NeatAgent(
        Flappy, seed=0, population_size=size, episodes=1, max_episode_steps=200
    )
    return {
        "A generation of 50: a `CompiledEnv`": create_generation_call(flappy_agent),
        "With a `fitness` function": create_pendulum_call(
            fitness=lambda episode: episode.rewards[-1]
        ),
        "Novelty search": create_pendulum_call(selection="novelty"),
        "MAP-Elites": create_pendulum_call(selection="map-elites"),
        "Recurrent": create_pendulum_call(recurrent=True),
        "The paper's preset": create_pendulum_call(preset="paper"),
        "Tic-tac-toe": create_game_call("tictactoe"),
        "The prisoner's dilemma": create_game_call("prisoners-dilemma"),
        "Connect Four": create_game_call("connect-four"),
        "`Population.learn`": lambda: population.learn(
            lambda network: network.activate(inputs).sum(), generations=1
        ),
        "A grid of 400 places: `predict`": lambda: grid_agent.predict(board),
        "Its `save`": lambda: grid_agent.save(path),
        "Its `load`": lambda: NeatAgent.load(path),
        "Its `export`, ONNX": lambda: grid_agent.export(directory / "grid.onnx"),
    }


def time_commands(directory: Path, scale: int) -> dict[str, str]:
    """Return the duration of each command. A number in braces is multiplied by `scale`."""
    run_directory = directory / f"run{scale}"
    dilemma_champion = ROOT_DIRECTORY / "agents" / "prisoners-dilemma.json"
    templates = {
        "train Pendulum-v1 --generations {10}": ["--out", run_directory],
        "resume --generations {20}": [run_directory],
        "evaluate --episodes {100}": [run_directory],
        "replay --video replay.gif": [run_directory],
        "replay --video replay.mp4 --network": [run_directory],
        "export": [run_directory, "policy.py"],
        "record --episodes {20}": [run_directory, "demonstrations.npz"],
        "selfplay tictactoe --target none --generations {10}": [],
        "describe": [dilemma_champion],
        "tournament classics --matches {2}": [dilemma_champion],
        "compare Pendulum-v1 --generations 10 --seeds {4}": [],
    }
    durations = {}
    for template, paths in templates.items():
        command = re.sub(r"\{(\d+)\}", lambda match: str(scale * int(match[1])), template)
        label = f"`{re.sub('[{}]', '', template)}`"
        durations[label] = format_duration(run_command(*command.split(), *paths).total_seconds)
    return durations


def measure_table(title: str, sizes: tuple[int, ...], create_calls: Callable[[int], Calls]) -> str:
    columns = [
        {label: format_duration(time_call(call)) for label, call in create_calls(size).items()}
        for size in sizes
    ]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    return format_table([title, *(f"{size:,}" for size in sizes)], rows)


def main() -> None:
    boat_output = subprocess.check_output(
        [sys.executable, ROOT_DIRECTORY / "envs" / "boat.py"], text=True
    )
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        small_durations = time_commands(directory, scale=1)
        large_durations = time_commands(directory, scale=10)
        publish_section(
            "timings",
            [],
            measure_table("Population", (10, 1000, 10_000), create_population_calls),
            measure_table("Inputs", (2, 30, 1000), partial(create_input_size_calls, directory)),
            measure_table(
                "Generations of history", (10, 10_000), partial(create_history_calls, directory)
            ),
            measure_table("Times the size", (1, 10), partial(create_feature_calls, directory)),
            format_table(
                ["Command, from start to exit", "As written", "Its last number times 10"],
                [
                    [label, small_durations[label], large_durations[label]]
                    for label in small_durations
                ],
            ),
            f"The example in `envs/boat.py` trains {boat_output.splitlines()[-1]} on its twin.",
        )


if __name__ == "__main__":
    main()
