"""Ordering stock that arrives two days later. The action is a quantity, as a `Discrete` value.

    neat-gym train --env envs.inventory:Inventory --timesteps 15e6 \\
        --baseline envs.inventory:order_base_stock
"""

import numpy as np
from gymnasium.spaces import Box, Discrete

from neat_gym import CompiledEnv

MAX_ORDER = 40
MEAN_DEMAND = 10.0
LOST_SALE_COST = 9.0
"""In units of the cost of holding one item for a day."""
DAY_COUNT = 100
BASE_STOCK = 35


class Inventory(CompiledEnv):
    """Demand is Poisson, and demand that the stock cannot meet is lost."""

    observation_names = ("on hand", "due tomorrow", "due in 2 days")
    observation_space = Box(0, 5000, (3,))
    action_space = Discrete(MAX_ORDER + 1)

    def start(self, rng):
        self.stock = 2 * MEAN_DEMAND
        self.older_order = MEAN_DEMAND
        self.newer_order = MEAN_DEMAND
        self.day_index = 0

    def advance(self, action, rng):
        balance = self.stock + self.older_order - rng.poisson(MEAN_DEMAND)
        self.stock = max(balance, 0.0)
        self.older_order = self.newer_order
        self.newer_order = float(action)
        self.day_index += 1
        cost = self.stock + LOST_SALE_COST * max(-balance, 0.0)
        return -cost, False, self.day_index == DAY_COUNT

    def observe(self, observation):
        observation[0] = self.stock
        observation[1] = self.older_order
        observation[2] = self.newer_order


def order_base_stock(observation):
    """Return the order that brings the stock, with what is due, up to `BASE_STOCK`."""
    return int(np.clip(BASE_STOCK - observation.sum(), 0, MAX_ORDER))
