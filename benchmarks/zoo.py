"""Trains the champions that `agents/` lacks, and writes its table."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.reporting import ROOT_DIRECTORY
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table

AGENTS_DIRECTORY = ROOT_DIRECTORY / "agents"
NO_CRITIC_OPTIONS = "--seed 100 --set critic=false --target none --timesteps"
PRUNED_COMMANDS = {
    f"{name.replace('_', '-')}-pruned": f"train envs/{name}.toml --seed 304"
    for name in ("lunar_lander", "hopper", "bipedal_walker")
}
COMMANDS = {
    "cart-pole": "train CartPole-v1 --seed 100",
    "acrobot": "train Acrobot-v1 --seed 100 --target none --generations 100",
    "mountain-car": "train MountainCar-v0 --seed 100 --target none --generations 100",
    "mountain-car-continuous": "train MountainCarContinuous-v0 --seed 100",
    "pendulum": "train Pendulum-v1 --seed 100 --target none",
    "double-pole": "train envs/double_pole.toml --seed 100",
    "double-pole-no-velocities": "train envs/double_pole_no_velocities.toml --seed 100",
    **{
        name.replace("_", "-"): f"train envs/{name}.toml --seed 100"
        for name in (
            "taxi",
            "frozen_lake",
            "cliff_walking",
            "blackjack",
            "lunar_lander",
            "inverted_double_pendulum",
            "swimmer",
            "pusher",
            "half_cheetah",
            "hopper",
            "walker",
            "ant",
            "humanoid",
        )
    },
    "lunar-lander-small": f"train LunarLander-v3 {NO_CRITIC_OPTIONS} 350000",
    "hopper-small": f"train Hopper-v5 {NO_CRITIC_OPTIONS} 1200000",
    "bipedal-walker": f"train BipedalWalker-v3 {NO_CRITIC_OPTIONS} 4000000",
    "half-cheetah-small": f"train HalfCheetah-v5 {NO_CRITIC_OPTIONS} 6000000",
    **PRUNED_COMMANDS,
    "tictactoe": "selfplay tictactoe --seed 100",
    "prisoners-dilemma": "selfplay prisoners-dilemma --seed 100",
    "dilemma-axelrod": "selfplay envs/dilemma_axelrod.toml --seed 100",
    "dilemma-axelrod-noise": "selfplay envs/dilemma_axelrod_noise.toml --seed 100",
    "connect-four": "selfplay connect-four --seed 100 --time-limit 300",
    "flappy": "train --env envs/flappy.py:Flappy --seed 100 --generations 60",
    "snake": "train --env envs/snake.py:Snake --seed 100 --generations 100",
    "grid-snake": "train --env envs/grid_snake.py:GridSnake --seed 400 --timesteps 1e6",
}


def train_champion(command: str, path: Path) -> None:
    with TemporaryDirectory() as directory:
        arguments = [sys.executable, "-m", "neat_gym", *command.split(), "--out", directory]
        subprocess.run(arguments, check=True, cwd=ROOT_DIRECTORY)
        if path.stem in PRUNED_COMMANDS:
            agent = NeatAgent.load(directory).prune()
            agent.save(path, agent.evaluate())
        else:
            shutil.copy(Path(directory, "champion.json"), path)


def format_row(path: Path, command: str) -> list:
    training = json.loads(path.read_text())["training"]
    hidden_node_count, link_count = NeatAgent.load(path).champion.genome.complexity()
    return [
        f"`{path.name}`",
        f"{training['score']['mean']:,.6g}",
        hidden_node_count,
        link_count,
        format_si(training["timesteps"]),
        f"`neat-gym {command}`" + (", then `prune`" if path.stem in PRUNED_COMMANDS else ""),
    ]


def main() -> None:
    rows = []
    for name, command in COMMANDS.items():
        path = AGENTS_DIRECTORY / f"{name}.json"
        if not path.exists():
            train_champion(command, path)
        rows.append(format_row(path, command))
    header = ["File", "Score", "Hidden nodes", "Links", "Env steps", "Command"]
    table = format_table(header, rows).replace("--: |\n", "--- |\n")  # Aligns the commands left.
    (AGENTS_DIRECTORY / "README.md").write_text(
        "# Trained champions\n\n"
        "Try `neat-gym replay agents/pendulum.json`, or `neat-gym play agents/tictactoe.json`.\n\n"
        "Flappy and both snakes also need the `--env` of their commands. "
        "A score is the mean of 100 new episodes: in a game, against the env's default opponent, "
        "and in the double pole without velocities, its reward against jiggling. Each is one run; "
        "[the results](../results) have typical figures. Except for the pruned ones, the "
        "champions that the learner trained come from its earlier algorithm, TD3, so their "
        "commands now give other networks.\n\n"
        f"{table}\n\n"
        "`python -m benchmarks.zoo` trains any that are missing, and writes this page.\n"
    )


if __name__ == "__main__":
    main()
