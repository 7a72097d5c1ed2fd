"""Kuhn poker as a `CompiledGame`. Every pure strategy is exploitable, so its champion is a mixture.

neat-gym selfplay --env envs/kuhn_poker.py:KuhnPoker --time-limit 20
"""

from gymnasium.spaces import Box, Discrete

from neat_gym import CompiledGame

PASS = 0
BET = 1


class KuhnPoker(CompiledGame):
    """Each player antes 1 and gets one of three cards. A bet of 1 more wins unless it is called."""

    observation_space = Box(0, 1, (6,))
    action_space = Discrete(2)

    cards = (0, 0)
    move_count = 0
    has_bet = False

    def start(self, rng):
        first_card = rng.integers(3)
        self.cards = first_card, (first_card + rng.integers(1, 3)) % 3

    def advance(self, action, rng):
        mover = self.player
        is_facing_bet = self.has_bet
        self.player = 1 - mover
        self.move_count += 1
        self.has_bet = action == BET
        if not is_facing_bet and (action == BET or mover == 0):
            return (0, 0), False, False
        has_folded = is_facing_bet and action == PASS
        winner = 1 - mover if has_folded else int(self.cards[1] > self.cards[0])
        stake = 2 if action == BET else 1
        first_player_reward = stake if winner == 0 else -stake
        return (first_player_reward, -first_player_reward), True, False

    def observe(self, observation, player):
        """Write the player's card and seat, whether it faces a bet, and whether it has passed."""
        observation[self.cards[player]] = 1
        observation[3:] = player, self.has_bet, self.move_count == 2
