"""Adapters between the players of the Axelrod library and ours, in both directions."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from neat_gym.envs.multiagent.players import ActionFunction
from neat_gym.errors import NeatGymError, format_suggestion, require_extra
from neat_gym.games.dilemma.champions import DilemmaChampion
from neat_gym.games.dilemma.rules import DilemmaRules, get_last_actions
from neat_gym.nn.inference import BaseNetwork
from neat_gym.storage.champion import resolve_champion

with require_extra("axelrod"):
    import axelrod

ACTIONS = axelrod.Action.C, axelrod.Action.D
"""Axelrod's actions, indexed by ours."""


@dataclass(frozen=True, eq=False)
class AxelrodOpponent:
    """An Axelrod player as a `Player`. It knows the payoffs and the noise, but not the length."""

    player: axelrod.Player
    rules: DilemmaRules

    @classmethod
    def from_strategy(cls, strategy: Any, rules: DilemmaRules) -> AxelrodOpponent:
        """Wrap `strategy`, which is an Axelrod player, its class, or "axelrod:ClassName"."""
        if isinstance(strategy, str):
            classes = {
                player_class.__name__: player_class for player_class in axelrod.all_strategies
            }
            name = strategy.partition(":")[2]
            if name not in classes:
                raise NeatGymError(
                    f"Axelrod has no strategy {name!r}.{format_suggestion(name, classes)}"
                )
            strategy = classes[name]
        return cls(strategy() if isinstance(strategy, type) else strategy, rules)

    def clone_player(self) -> axelrod.Player:
        """Return a copy of `player` with no history, configured for `rules`."""
        player = self.player.clone()
        player.set_match_attributes(math.inf, axelrod.Game(*self.rules.payoffs), self.rules.noise)
        return player

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        player = self.clone_player()
        player.set_seed(int(rng.integers(2**31)))
        opponent = axelrod.Player()  # It only holds the opponent's history.

        def select_action(observation: Any, mask: object) -> int:
            last_actions = get_last_actions(observation)
            if last_actions is not None:
                player_action, opponent_action = (ACTIONS[action] for action in last_actions)
                player.update_history(player_action, opponent_action)
                opponent.update_history(opponent_action, player_action)
            return ACTIONS.index(player.strategy(opponent))

        return select_action


class ChampionPlayer(axelrod.Player):
    """A champion as an Axelrod player."""

    # "stochastic" keeps Axelrod from caching results under the class, which all champions share.
    classifier = {  # noqa: RUF012
        "memory_depth": math.inf,
        "stochastic": True,
        "makes_use_of": set(),
        "long_run_time": False,
        "inspects_source": False,
        "manipulates_source": False,
        "manipulates_state": False,
    }

    def __init__(self, champion: DilemmaChampion, name: str) -> None:
        super().__init__()
        self.name = name
        self._champion = champion
        self._select_action: ActionFunction | None = None

    def strategy(self, opponent: axelrod.Player) -> axelrod.Action:
        if self._select_action is None or not self.history:
            self._select_action = self._champion.start_match(np.random.default_rng(0))
        last_moves = [_encode_last_move(self), _encode_last_move(opponent)]
        return ACTIONS[self._select_action(last_moves, None)]

    def __repr__(self) -> str:
        return self.name

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_select_action": None}  # A closure cannot be pickled.


def create_axelrod_player(agent: Any, name: str | None) -> ChampionPlayer:
    """Implement `neat_gym.games.axelrod_player`."""
    champion = resolve_champion(agent)
    network = BaseNetwork.from_genome(champion.policy.genome)
    digest = hashlib.sha256(repr((network.nodes, network.links)).encode()).hexdigest()
    return ChampionPlayer(DilemmaChampion.from_saved(champion), name or f"neat_gym {digest[:8]}")


def _encode_last_move(player: axelrod.Player) -> int:
    """Return +1 if `player` last cooperated, -1 if it defected, and 0 before the first turn."""
    return 1 - 2 * ACTIONS.index(player.history[-1]) if player.history else 0
