"""Small `CompiledGame`s of perfect information whose values are known."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from neat_gym import CompiledGame


class Sticks(CompiledGame):
    """A move takes 1 to 3 sticks, and the last wins. It is optimal to leave a multiple of 4."""

    observation_space = Box(0, 1, (15,), np.int8)
    action_space = Discrete(3)
    action_names = "one", "two", "three"
    observation_names = tuple(f"{count} left" for count in range(15))
    sticks = 14

    def advance(self, action, rng):
        first_player_reward = 1.0 - 2 * self.player
        self.player = 1 - self.player
        self.sticks -= 1 + action
        if self.sticks > 0:
            return (0.0, 0.0), False, False
        return (first_player_reward, -first_player_reward), True, False

    def observe(self, observation, player):
        observation[self.sticks] = 1

    def action_masks(self):
        return True, self.sticks > 1, self.sticks > 2

    def render(self):
        return "|" * self.sticks


class AfterstateSticks(Sticks):
    afterstates = True


class DiceRace(CompiledGame):
    """Each player, once, takes 4 points or rolls: two dice win at 8 or more, and else give none."""

    observation_space = Box(0, 12, (3,))
    action_space = Discrete(2)
    points = np.zeros(2, np.int64)

    def advance(self, action, rng):
        mover = self.player
        self.points[mover] = 4
        if action == 1:
            total = rng.integers(1, 7) + rng.integers(1, 7)
            self.points[mover] = total * (total >= 8)
        self.player = 1 - mover
        lead = 1.0 * mover * np.sign(self.points[0] - self.points[1])
        return (lead, -lead), mover == 1, False

    def observe(self, observation, player):
        observation[:] = player, self.points[player], self.points[1 - player]
