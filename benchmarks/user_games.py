"""Default self-play on games that have no special support, each judged by a known strong standard.

It takes about 80 minutes on two cores. Finished runs are stored, so it can be run in parts.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.connect_four import RandomOpeningPlayer
from benchmarks.pig import Pig, compute_win_rate
from benchmarks.reporting import format_score_range, publish_section
from benchmarks.stored_runs import run_or_load
from envs.leduc_poker import LeducPoker
from neat_gym import CompiledGame, NeatAgent
from neat_gym.envs.multiagent.single_agent import play_match
from neat_gym.experiments.tables import format_table
from neat_gym.games import ConnectFour, GameEnv
from neat_gym.games.connect_four.rules import COLUMNS, ROWS
from neat_gym.games.match_setups import create_searching_player

SEEDS = (100, 101, 102)
HEAP_SIZES = 3, 4, 5
MAX_HEAP_SIZE = max(HEAP_SIZES)


class Nim(CompiledGame):
    """A move takes objects from one heap, and the last move wins."""

    observation_space = Box(0, 1, (len(HEAP_SIZES), MAX_HEAP_SIZE + 1))
    action_space = Discrete(len(HEAP_SIZES) * MAX_HEAP_SIZE)
    afterstates = True
    sizes = np.array(HEAP_SIZES)

    def advance(self, action, rng):
        heap, extra_count = divmod(action, MAX_HEAP_SIZE)
        self.sizes[heap] -= 1 + extra_count
        is_over = self.sizes.sum() == 0
        first_player_reward = is_over * (1.0 - 2 * self.player)
        self.player = 1 - self.player
        return (first_player_reward, -first_player_reward), is_over, False

    def observe(self, observation, player):
        for heap in range(len(self.sizes)):
            observation[heap, self.sizes[heap]] = 1

    def action_masks(self):
        mask = np.zeros(len(HEAP_SIZES) * MAX_HEAP_SIZE, np.bool_)
        for heap in range(len(self.sizes)):
            mask[heap * MAX_HEAP_SIZE : heap * MAX_HEAP_SIZE + self.sizes[heap]] = True
        return mask


class HawkDove(CompiledGame):
    """Action 0 fights for a prize of 2, and a fight costs 6. The second player sees nothing."""

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)
    payoffs = np.array([[-2.0, 2.0], [0.0, 1.0]])
    first_action = 0

    def advance(self, action, rng):
        if self.player == 0:
            self.first_action = action
            self.player = 1
            return (0.0, 0.0), False, False
        first = self.first_action
        return (self.payoffs[first, action], self.payoffs[action, first]), True, False

    def observe(self, observation, player):
        observation[0] = 1


class RawConnectFour(ConnectFour):
    """The network sees only each player's discs, with no features and no symmetry."""

    observation_space = Box(0, 1, (2, ROWS, COLUMNS), np.int8)
    observation_names = ()
    symmetries = None

    def observe(self, observation, player):
        for column in range(COLUMNS):
            for row in range(self.heights[column]):
                observation[0 if self.board[row, column] == 1 + player else 1, row, column] = 1


def count_correct_nim_moves(agent: NeatAgent) -> int:
    """Count the winning positions in which the champion leaves heaps whose exclusive-or is 0."""
    correct_count = 0
    for sizes in product(*(range(size + 1) for size in HEAP_SIZES)):
        if np.bitwise_xor.reduce(sizes):
            env = Nim(sizes=sizes).env()
            env.reset()
            observation = env.observe(env.agent_selection)
            env.step(agent.predict(observation, action_masks=observation["action_mask"])[0])
            correct_count += not np.bitwise_xor.reduce(env.rules.sizes)
    return correct_count


def compute_win_percentage(
    agent: NeatAgent, opponent: str, match_count: int, search_depth: int | None = None
) -> float:
    """Play Connect Four, in which each side's first two moves against minimax are random."""
    env = GameEnv(RawConnectFour().env())
    champion = create_searching_player(env, agent.saved_champion().policy, search_depth)
    players = [
        RandomOpeningPlayer(player, random_move_count=0 if opponent == "random" else 2)
        for player in (champion or env.resolve_player(agent), env.resolve_player(opponent))
    ]
    returns = np.array([play_match(env, *players, seed)[0] for seed in range(match_count)])
    return 100 * float((returns > 0).mean())


class Measure(NamedTuple):
    label: str
    aim: str
    compute: Callable[[NeatAgent], float]


class Task(NamedTuple):
    title: str
    game: Any
    limits: dict[str, int]
    measures: list[Measure]


TASKS = {
    "nim": Task(
        "Nim, heaps of 3, 4 and 5",
        Nim,
        {"time_limit": 30},
        [Measure("Right moves in the 102 winning positions", "100", count_correct_nim_moves)],
    ),
    "pig": Task(
        "Pig",
        Pig,
        {"time_limit": 60},
        [Measure("% wins against optimal play", "49", lambda agent: 100 * compute_win_rate(agent))],
    ),
    "hawk_dove": Task(
        "Hawk-dove",
        HawkDove,
        {"time_limit": 20},
        [Measure("Exploitability", "0", NeatAgent.exploitability)],
    ),
    "tictactoe": Task(
        "`tictactoe_v3`",
        "tictactoe_v3",
        {"total_timesteps": 400_000},
        [Measure("Exploitability", "0", NeatAgent.exploitability)],
    ),
    "connect_four_v3": Task(
        "`connect_four_v3`",
        "connect_four_v3",
        {"time_limit": 300},
        [
            Measure(
                "% wins against `minimax:2`",
                "80",
                lambda agent: (
                    100 * np.mean(np.greater(agent.evaluate(200, opponent="minimax:2").returns, 0))
                ),
            )
        ],
    ),
    "raw_connect_four": Task(
        "Connect Four as two planes",
        RawConnectFour,
        {"time_limit": 300},
        [
            Measure(
                "% wins against `random`",
                "99.8",
                partial(compute_win_percentage, opponent="random", match_count=1000),
            ),
            Measure(
                "% wins against `minimax:4`",
                "75",
                partial(compute_win_percentage, opponent="minimax:4", match_count=400),
            ),
            Measure(
                "The same, with `search_depth=6`",
                "90",
                partial(
                    compute_win_percentage, opponent="minimax:4", match_count=100, search_depth=6
                ),
            ),
        ],
    ),
    "leduc": Task(
        "Leduc poker",
        LeducPoker,
        {"time_limit": 600},
        [Measure("Exploitability", "0.3", NeatAgent.exploitability)],
    ),
}


def run_job(name: str, seed: int) -> list[float]:
    task = TASKS[name]
    agent = NeatAgent.selfplay(task.game, seed=seed).learn(**task.limits)
    return [float(measure.compute(agent)) for measure in task.measures]


def format_rows(task: Task, runs: list[list[float]]) -> list[list]:
    limits = task.limits
    budget = (
        f"{limits['time_limit']} s"
        if "time_limit" in limits
        else f"{limits['total_timesteps']:,} steps"
    )
    return [
        [
            task.title,
            budget,
            measure.label,
            measure.aim,
            format_score_range([{"score": run[index]} for run in runs]),
            len(runs),
        ]
        for index, measure in enumerate(task.measures)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS), help="to run")
    parser.add_argument("--seeds", type=int, default=len(SEEDS), help="run only this many")
    arguments = parser.parse_args()
    jobs = {
        job: partial(run_job, *job) for job in product(arguments.tasks, SEEDS[: arguments.seeds])
    }
    results = run_or_load("user_games", "game", jobs, workers=1)
    rows = []
    missing_titles = []
    for name, task in TASKS.items():
        if runs := [results[name, seed] for seed in SEEDS if (name, seed) in results]:
            rows += format_rows(task, runs)
        else:
            missing_titles.append(task.title)
    publish_section(
        "user_games",
        ["pettingzoo"],
        "Default settings, on all cores. Medians, with the range, over seeds that the defaults "
        "were not tuned on. Exploitabilities and Pig's win rate are exact. Against `minimax:4`, "
        "each side's first two moves are random. `minimax:2` wins or blocks where it can.",
        format_table(["Game", "Budget", "Measure", "Aim", "Result", "Seeds"], rows),
        f"Not run at this commit: {'; '.join(missing_titles)}." if missing_titles else "",
    )


if __name__ == "__main__":
    main()
