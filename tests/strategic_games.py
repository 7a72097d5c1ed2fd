"""General-sum games with known equilibria."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from toy_games import SimultaneousGame

from neat_gym import CompiledGame

OBSERVATION = np.zeros(2, np.float32)
"""The constant observation of all these games."""


class PriceWar(SimultaneousGame):
    """Bertrand competition with prices from 1 to 10. The equilibrium prices are 1 and 2."""

    shared_action_space = Discrete(10)

    def __init__(self, firms=("firm_0", "firm_1")):
        self.possible_agents = firms

    def compute_rewards(self, actions):
        min_action = min(actions.values())
        sellers = [name for name, action in actions.items() if action == min_action]
        return dict.fromkeys(sellers, (min_action + 1) / len(sellers))


class TravelersDilemma(SimultaneousGame):
    """Both get the lower action, and the higher bidder pays the other 2. The equilibrium is 0."""

    shared_action_space = Discrete(8)

    def compute_rewards(self, actions):
        bonus = 2.0 * np.sign(actions["b"] - actions["a"])
        return {"a": min(actions.values()) + bonus, "b": min(actions.values()) - bonus}


class PublicGoodsGame(SimultaneousGame):
    """Action 1 costs its player 1, and pays each of eight players 0.9. Action 0 is dominant."""

    possible_agents = tuple(f"farmer_{index}" for index in range(8))
    shared_action_space = Discrete(2)

    def compute_rewards(self, actions):
        return {name: 0.9 * sum(actions.values()) - action for name, action in actions.items()}


class CompiledPriceWar(CompiledGame):
    """`PriceWar` in turns. The second firm does not observe the first firm's price."""

    observation_space = Box(0, 1, (2,))
    action_space = Discrete(10)
    first_price = 0

    def advance(self, action, rng):
        price = action + 1
        if self.player == 0:
            self.first_price = price
            self.player = 1
            return (0.0, 0.0), False, False
        if price == self.first_price:
            return (price / 2, price / 2), True, False
        if price < self.first_price:
            return (0.0, 1.0 * price), True, False
        return (1.0 * self.first_price, 0.0), True, False

    def observe(self, observation, player):
        pass
