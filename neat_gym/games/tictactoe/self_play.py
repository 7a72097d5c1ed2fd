"""Tic-tac-toe self-play, with compiled matches and a champion test over the whole game tree."""

import math

import numpy as np

from neat_gym.envs.multiagent.players import Player
from neat_gym.fitness.evaluator import ChampionTest
from neat_gym.fitness.matches import MatchSettings
from neat_gym.games.self_play import SelfPlay
from neat_gym.games.tictactoe.matches import (
    ExactRecord,
    TicTacToeBackend,
    compute_exact_record,
    compute_move_tables,
)
from neat_gym.games.tictactoe.players import TablePlayer, get_fixed_players
from neat_gym.policy.policy import Policy
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.rollout.requests import RolloutResult
from neat_gym.rollout.runner import EnvRunner

LOSS_WEIGHT = 10
"""The weight of a loss in fitness, relative to a win. It selects against profitable gambles."""


class TicTacToeSelfPlay(SelfPlay):
    defaults = MatchSettings(
        population_size=32, peers=8, hall_of_fame=8, opponents=(), episodes=128, random_moves=0.6
    )
    architecture = "afterstates"
    normalises = False
    target = 0.9

    def create_backend(self) -> TicTacToeBackend | None:
        if all(self._has_move_table(opponent) for opponent in self.fixed_opponents):
            return TicTacToeBackend(self.runner)
        return None

    def compute_fitness(self, result: RolloutResult, shaping_weight: float) -> np.ndarray:
        return np.minimum(result.returns, LOSS_WEIGHT * result.returns).mean(axis=1)

    def create_champion_test(self) -> ChampionTest:
        return ChampionTest(
            _compute_champion_score,
            description="exact: the win rate against random, or minus the number of losing lines",
        )

    def describe_policy(self, policy: Policy) -> str:
        record = _evaluate_against_random(policy)
        if math.isnan(record.losing_lines):
            return "Its network's output is not finite in some positions that it can reach."
        losses = "It cannot lose from either seat"
        if record.losing_lines:
            losses = f"It can lose in {record.losing_lines:.0f} ways"
        return f"{losses}, and wins {record.win_rate:.1%} of games against a random player (exact)."

    def figures(self, policy: Policy) -> dict[str, float]:
        move_table = compute_move_tables(policy.networks)[0]
        against_random = compute_exact_record(move_table, get_fixed_players()["random"])
        against_minimax = compute_exact_record(move_table, get_fixed_players()["minimax"])
        return {
            "losing_lines": against_random.losing_lines,
            "wins_against_random": against_random.win_rate,
            "losses_to_random": against_random.loss_rate,
            "losses_to_minimax": against_minimax.loss_rate,
        }

    def _has_move_table(self, player: Player) -> bool:
        if isinstance(player, NetworkPlayer):
            return player.policy.spec.architecture == self.architecture
        return isinstance(player, TablePlayer)


def _evaluate_against_random(policy: Policy) -> ExactRecord:
    move_table = compute_move_tables(policy.networks)[0]
    return compute_exact_record(move_table, get_fixed_players()["random"])


def _compute_champion_score(policy: Policy, runner: EnvRunner) -> float:
    """Return minus the number of losing lines or, if there are none, the win rate."""
    record = _evaluate_against_random(policy)
    return -record.losing_lines if record.losing_lines else record.win_rate
