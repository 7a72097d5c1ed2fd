"""One seat of the iterated prisoner's dilemma as a Gymnasium env."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from neat_gym.envs.multiagent.players import MixturePlayer, Player
from neat_gym.envs.multiagent.single_agent import PlayerGroups
from neat_gym.games.dilemma.champions import DilemmaChampion
from neat_gym.games.dilemma.game import DilemmaGame
from neat_gym.games.dilemma.machines import Machine, get_classic_strategies
from neat_gym.games.dilemma.pair_scores import compute_machine_scores, compute_network_scores
from neat_gym.games.dilemma.rules import COOPERATE, DEFECT
from neat_gym.games.dilemma.self_play import DilemmaSelfPlay
from neat_gym.games.env import GameEnv
from neat_gym.games.self_play import get_self_play_class
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.storage.champion import SavedChampion


class DilemmaEnv(GameEnv):
    """The iterated prisoner's dilemma against an opponent.

    Actions: 0 cooperates and 1 defects.

    Observations: the player's move and the opponent's in each of the last `memory` turns, latest
    first, as +1 for cooperation, -1 for defection and 0 before the start. Then the `features`:
        my_cooperation, their_cooperation: The mean move so far.
        my_defections, their_defections: 1 - 0.8 ** n after n defections.
        their_first, their_second: The opponent's first two moves.
        after_cooperation, after_defection: An exponential moving average of the opponent's
            replies to that move.
        their_recent: An exponential moving average of the opponent's moves.
        start: 10 / (10 + turns played), but 0 before the first. No feature reveals the length.

    Rewards: the player's payoff for the turn.

    Start: an empty history.

    End: after `turns` turns, or with probability `end_chance` after any earlier turn.

    Args:
        opponent: The name of a classic strategy; "classics" to sample one for each episode; a
            memory-one list or a finite-state table (see `Machine`); an agent, a champion file or an
            Axelrod player; or a function from an observation to an action.
        render_mode: "ansi", "rgb_array" or None.
        payoffs: (R, S, T, P), by default (3, 0, 5, 1), with T > R > P > S and 2R > T + S.
        turns: The maximum length of a match, by default 200.
        end_chance: The probability that a match ends after a turn, by default 0.
        noise: The probability that a move is flipped. Both players observe the flipped move.
        memory: The number of observed turns, by default 2.
        features: The names of the observed features, by default all.
    """

    metadata = DilemmaGame.metadata
    action_names = ("cooperate", "defect")
    self_play = DilemmaSelfPlay
    score_unit = "Score a turn"
    default_match_count = 10

    def __init__(
        self, opponent: Any = "classics", render_mode: str | None = None, **rules: Any
    ) -> None:
        game = DilemmaGame(render_mode, **rules)
        self.rules = game.rules
        self.longest_episode = game.rules.turns
        self.observation_names = game.rules.observation_names
        super().__init__(game, opponent, seat="first")

    def get_named_players(self) -> Mapping[str, Player]:
        classics = get_classic_strategies()
        return {**classics, "classics": MixturePlayer(list(classics.values()))}

    def resolve_player(self, source: Any) -> Player:
        is_axelrod_name = isinstance(source, str) and source.startswith("axelrod:")
        if is_axelrod_name or hasattr(source, "receive_match_attributes"):
            from neat_gym.games.dilemma.axelrod_players import AxelrodOpponent

            return AxelrodOpponent.from_strategy(source, self.rules)
        if isinstance(source, list | tuple):
            return Machine.memory_one(source)
        if isinstance(source, dict):
            return Machine.finite_state(source)
        return super().resolve_player(source)

    def create_champion_player(self, champion: SavedChampion) -> Player:
        adapter = DilemmaChampion.from_saved(champion)
        if np.array_equal(adapter.rules.observed_rows, self.rules.observed_rows):
            return adapter.player  # The bare network can play compiled matches.
        return adapter

    def play_matches(
        self, player: Player, opponent: Player, seeds: range, teams: PlayerGroups
    ) -> np.ndarray:
        # A subclass may have changed the rules, which the vectorized matches would miss.
        if get_self_play_class(self) is DilemmaSelfPlay:
            match player, opponent:
                case Machine(), Machine():
                    return compute_machine_scores(player, opponent, rules=self.rules, seeds=seeds)
                case NetworkPlayer(), Machine() | NetworkPlayer():
                    scores = compute_network_scores(player, opponent, rules=self.rules, seeds=seeds)
                    # In Python, a network whose output is not finite moves at random instead.
                    if np.isfinite(scores).all():
                        return scores
                case Machine(), NetworkPlayer():
                    return self.play_matches(opponent, player, seeds=seeds, teams=teams)[:, ::-1]
        return super().play_matches(player, opponent, seeds=seeds, teams=teams)

    def get_score_divisor(self) -> int:
        return len(self.game.action_log)

    def get_move_keys(self, mask: Any) -> dict[str, int]:
        return {"c": COOPERATE, "d": DEFECT}

    def format_observation(self, observation: Any, episode_return: float) -> str:
        seat = self.game.possible_agents.index(self._controlled_agent)
        return (
            f"You  {episode_return:>5g}  {self.game.format_moves(seat)}\n"
            f"Them {self.opponent_return:>5g}  {self.game.format_moves(1 - seat)}"
        )
