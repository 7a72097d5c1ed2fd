"""A saved champion of the prisoner's dilemma as a `Player`."""

from dataclasses import dataclass, fields

import gymnasium as gym
import numpy as np

from neat_gym.config.registration import GAMES
from neat_gym.envs.multiagent.players import ActionFunction
from neat_gym.envs.source.arguments import decode_arguments
from neat_gym.errors import NeatGymError
from neat_gym.games.dilemma.machines import get_classic_strategies
from neat_gym.games.dilemma.rules import DilemmaRules, MatchHistory, get_last_actions
from neat_gym.policy.policy import Policy
from neat_gym.policy.spaces import to_space_spec
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.storage.champion import SavedChampion

DILEMMA_ID = GAMES["prisoners-dilemma"]


@dataclass(frozen=True, eq=False)
class DilemmaChampion:
    """A network that computes its observations by `rules`, whatever features the env provides."""

    player: NetworkPlayer
    rules: DilemmaRules

    @classmethod
    def from_saved(cls, champion: SavedChampion) -> DilemmaChampion:
        """Recover the rules that `champion` was trained with, and check its spaces."""
        if DILEMMA_ID not in champion.env.label:
            raise NeatGymError(f"This champion plays {champion.env.label}, not {DILEMMA_ID}.")
        spec = champion.policy.spec
        input_names = champion.env.inputs
        env_kwargs = decode_arguments(champion.env.kwargs)
        # The input names are saved even if the env's arguments cannot be.
        memory = sum(name.startswith("my move") for name in input_names)
        is_compatible = (
            0 < 2 * memory <= len(input_names) == len(spec.mean)
            and spec.architecture == "spaces"
            and spec.action_space == to_space_spec(gym.spaces.Discrete(2), "action")
        )
        if not is_compatible:
            raise NeatGymError("This champion has other observations or actions than the dilemma.")
        rule_names = {field.name for field in fields(DilemmaRules)}
        arguments = {name: value for name, value in env_kwargs.items() if name in rule_names}
        arguments.update(memory=memory, features=input_names[2 * memory :])
        return cls(create_network_player(champion.policy), DilemmaRules(**arguments))

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        history = MatchHistory(self.rules)
        select_network_action = self.player.start_match(rng)

        def select_action(observation: np.ndarray, mask: object) -> object:
            last_actions = get_last_actions(observation)
            if last_actions is not None:
                history.record_turn(*last_actions)
            return select_network_action(history.get_observation(), None)

        return select_action


def create_network_player(policy: Policy) -> NetworkPlayer:
    """Return `policy` as a player that moves at random if its output is not finite."""
    return NetworkPlayer(policy, get_classic_strategies()["random"])
