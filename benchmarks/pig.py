"""The dice game Pig, and a champion's exact win rate against optimal play."""

import numba
import numpy as np
from gymnasium.spaces import Box, Discrete

from neat_gym import CompiledGame, NeatAgent

GOAL = 100
ROLL, HOLD = range(2)
_TOLERANCE = 1e-9


class Pig(CompiledGame):
    """A turn's rolls add up until the player banks them, or loses them to a 1."""

    observation_space = Box(0, 1, (3,))
    action_space = Discrete(2)
    observation_names = "banked", "opponent's banked", "at stake"
    action_names = "roll", "hold"

    banked = np.zeros(2, np.int64)
    at_stake = 0

    def advance(self, action, rng):
        if action == HOLD:
            self.banked[self.player] += self.at_stake
        else:
            roll = rng.integers(1, 7)
            if roll > 1:
                self.at_stake += roll
                has_won = self.banked[self.player] + self.at_stake >= GOAL
                first_player_reward = has_won * (1.0 - 2 * self.player)
                return (first_player_reward, -first_player_reward), has_won, False
        self.at_stake = 0
        self.player = 1 - self.player
        return (0.0, 0.0), False, False

    def observe(self, observation, player):
        observation[0] = self.banked[player] / GOAL
        observation[1] = self.banked[1 - player] / GOAL
        observation[2] = min(1.0, self.at_stake / GOAL)

    def action_masks(self):
        return True, self.at_stake > 0


@numba.njit(cache=True)
def _compute_win_chances(holds: np.ndarray) -> np.ndarray:
    """Return the mover's chance, by (side, its score, the other's, the points at stake).

    The sides hold where `holds`, with the same axes, is true. If it is empty, they are optimal.
    """
    chances = np.ones((2, GOAL, GOAL, GOAL + 6))
    for total in range(2 * GOAL - 2, -1, -1):
        change = 1.0
        while change > _TOLERANCE:
            change = 0.0
            for own in range(max(0, total - GOAL + 1), min(total, GOAL - 1) + 1):
                other = total - own
                for side in range(2):
                    row = chances[side, own, other]
                    previous = row[0]
                    bust = 1 - chances[1 - side, other, own, 0]
                    for stake in range(GOAL - own - 1, -1, -1):
                        roll = (bust + row[stake + 2 : stake + 7].sum()) / 6
                        hold = 1 - chances[1 - side, other, own + stake, 0] if stake else 0.0
                        if holds.size:
                            row[stake] = hold if holds[side, own, other, stake] else roll
                        else:
                            row[stake] = max(roll, hold)
                    change = max(change, abs(row[0] - previous))
    return chances


def compute_win_rate(agent: NeatAgent) -> float:
    """Return the champion's chance against the optimal player, as the mean of both seats."""
    own, other, stake = states = np.indices((GOAL, GOAL, GOAL))
    optimal = _compute_win_chances(np.zeros((0, 0, 0, 0), bool))[0]
    hold_chances = 1 - optimal[other, np.minimum(own + stake, GOAL - 1), 0]
    optimal_holds = (stake > 0) & (hold_chances >= optimal[:, :, :GOAL])

    is_reachable = (own + stake < GOAL) & (stake > 0)
    actions, _ = agent.predict(np.float32(states[:, is_reachable].T / GOAL))
    champion_holds = np.zeros_like(is_reachable)
    champion_holds[is_reachable] = actions == HOLD
    chances = _compute_win_chances(np.array([champion_holds, optimal_holds]))
    return float(chances[0, 0, 0, 0] + 1 - chances[1, 0, 0, 0]) / 2
