"""Connect Four by self-play, against a random player and a minimax player."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.reporting import CHAMPIONS_DIRECTORY, publish_section
from benchmarks.stored_runs import run_or_load
from neat_gym import NeatAgent
from neat_gym.envs.multiagent.players import Player, bind_to_seat
from neat_gym.envs.multiagent.single_agent import play_match
from neat_gym.experiments.tables import format_si, format_table


class MatchPlan(NamedTuple):
    game_count: int
    random_opening_moves: int


SEED = 100
SECONDS = 300
CHAMPION_PATH = CHAMPIONS_DIRECTORY / "connect-four.json"
OPPONENTS = {"random": MatchPlan(2000, 0), "minimax": MatchPlan(500, 2)}


@dataclass(frozen=True)
class RandomOpeningPlayer:
    """Plays `random_move_count` random moves, and then as `player`."""

    player: Player
    random_move_count: int

    def bind_to_game(self, game):
        return replace(self, player=bind_to_seat(self.player, None, game))

    def start_match(self, rng):
        select_player_move = self.player.start_match(rng)
        move_indices = count()

        def select_move(observation, action_mask):
            if next(move_indices) < self.random_move_count:
                return rng.choice(np.flatnonzero(action_mask))
            return select_player_move(observation, action_mask)

        return select_move


def train_champion() -> dict:
    agent = NeatAgent.selfplay("connect-four", seed=SEED).learn(time_limit=SECONDS)
    agent.save(CHAMPION_PATH, agent.evaluate())
    return {"moves": agent.num_timesteps, "size": agent.champion.genome.complexity()}


def play_opponent(name: str) -> list[float]:
    """Return the champion's fractions of wins, draws and losses against the opponent `name`."""
    env = gym.make("neat_gym/ConnectFour-v0").unwrapped
    plan = OPPONENTS[name]
    champion, opponent = [
        RandomOpeningPlayer(env.resolve_player(player), plan.random_opening_moves)
        for player in (CHAMPION_PATH, name)
    ]
    returns = np.array(
        [play_match(env, champion, opponent, seed)[0] for seed in range(plan.game_count)]
    )
    return [float((np.sign(returns) == sign).mean()) for sign in (1, 0, -1)]


def main() -> None:
    run_or_load("connect_four", "game", {("training", SEED): train_champion}, workers=1)
    jobs = {(name, SEED): partial(play_opponent, name) for name in OPPONENTS}
    results = run_or_load("connect_four", "game", jobs)
    run = results["training", SEED]
    rows = []
    for name, (game_count, _) in OPPONENTS.items():
        wins, draws, losses = results[name, SEED]
        margin = 1.96 * math.sqrt(wins * (1 - wins) / game_count)
        rows.append(
            [name, f"{game_count:,}", f"{wins:.1%} ± {margin:.1%}", f"{draws:.1%}", f"{losses:.1%}"]
        )
    publish_section(
        "connect_four",
        [],
        f"One run of {SECONDS} s with default settings and seed {SEED}: {format_si(run['moves'])} "
        f"moves. Its champion has {run['size'][0]} hidden nodes and {run['size'][1]} links, and "
        "[does not search](../docs/self-play.md#connect-four). Games alternate seats. Minimax "
        "looks 4 moves ahead for wins and losses, and was never met in training. Against it, each "
        "side's first two moves are random.",
        format_table(["Opponent", "Games", "Wins (95% interval)", "Draws", "Losses"], rows),
    )


if __name__ == "__main__":
    main()
