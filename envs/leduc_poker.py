"""Leduc poker as a `CompiledGame` (Southey et al., 2005).

neat-gym selfplay --env envs/leduc_poker.py:LeducPoker --time-limit 600
"""

import numpy as np
from gymnasium.spaces import Box, Discrete

from neat_gym import CompiledGame

FOLD, CALL, RAISE = range(3)
RANK_COUNT = 3
MAX_RAISES = 2
RAISE_SIZES = 2, 4
MAX_ROUND_MOVES = 4
HISTORY_START = 1 + 2 * RANK_COUNT


class LeducPoker(CompiledGame):
    """Two betting rounds, with two cards of each of three ranks. Each player antes 1.

    Each player has a private card, and a public card precedes the second round. A pair with the
    public card wins, and otherwise the higher rank does.
    """

    observation_space = Box(0, 1, (HISTORY_START + 2 * MAX_ROUND_MOVES * 2,), np.int8)
    action_space = Discrete(3)
    action_names = "fold", "call", "raise"

    ranks = np.zeros(3, np.int64)  # Of the two private cards, and of the public one.
    stakes = np.ones(2, np.int64)
    history = np.zeros((2, MAX_ROUND_MOVES), np.int64)  # CALL or RAISE, or 0 if not played.
    round_index = 0
    move_count = 0
    raise_count = 0

    def start(self, rng):
        first_card = rng.integers(6)
        second_card = rng.integers(5)
        public_card = rng.integers(4)
        second_card += second_card >= first_card
        public_card += public_card >= min(first_card, second_card)
        public_card += public_card >= max(first_card, second_card)
        self.ranks[0] = first_card // 2
        self.ranks[1] = second_card // 2
        self.ranks[2] = public_card // 2

    def advance(self, action, rng):
        mover = self.player
        self.player = 1 - mover
        if action == FOLD:
            return self.pay_winner(1 - mover), True, False
        self.history[self.round_index, self.move_count] = action
        self.move_count += 1
        self.stakes[mover] = self.stakes[1 - mover]
        if action == RAISE:
            self.stakes[mover] += RAISE_SIZES[self.round_index]
            self.raise_count += 1
        if action == RAISE or self.move_count == 1:
            return (0.0, 0.0), False, False
        if self.round_index == 0:
            self.round_index = 1
            self.player = self.move_count = self.raise_count = 0
            return (0.0, 0.0), False, False
        lead = self.compute_strength(0) - self.compute_strength(1)
        if lead == 0:
            return (0.0, 0.0), True, False
        return self.pay_winner(0 if lead > 0 else 1), True, False

    def compute_strength(self, player):
        return self.ranks[player] + RANK_COUNT * (self.ranks[player] == self.ranks[2])

    def pay_winner(self, winner):
        first_player_reward = (1.0 - 2 * winner) * self.stakes[1 - winner]
        return first_player_reward, -first_player_reward

    def observe(self, observation, player):
        """Write the seat, the private rank, any public rank, and the moves so far."""
        observation[0] = player
        observation[1 + self.ranks[player]] = 1
        observation[1 + RANK_COUNT + self.ranks[2]] = self.round_index
        for index in range(2 * MAX_ROUND_MOVES):
            move = self.history[index // MAX_ROUND_MOVES, index % MAX_ROUND_MOVES]
            if move:
                observation[HISTORY_START + 2 * index + move - CALL] = 1

    def action_masks(self):
        is_facing_raise = self.stakes[self.player] < self.stakes[1 - self.player]
        return is_facing_raise, True, self.raise_count < MAX_RAISES
