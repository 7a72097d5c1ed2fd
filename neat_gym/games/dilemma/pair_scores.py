"""Vectorized matches for one pair of players in a tournament of the prisoner's dilemma."""

import numpy as np

from neat_gym.games.dilemma.machines import Machine
from neat_gym.games.dilemma.matches import play_compiled_matches
from neat_gym.games.dilemma.rules import DilemmaRules, apply_noise, compute_payoff
from neat_gym.nn.threads import ThreadPool
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.rollout.requests import RolloutRequest


def compute_network_scores(
    player: NetworkPlayer, opponent: Machine | NetworkPlayer, *, rules: DilemmaRules, seeds: range
) -> np.ndarray:
    """Return the mean payoff per turn of `player` and `opponent`, with shape (seeds, 2)."""
    request = RolloutRequest.from_policy(player.policy, seeds, rules.turns, opponents=[opponent])
    reward, sucker, temptation, punishment = rules.payoffs
    # The kernel sums only the network's payoffs. Swapping S and T makes it sum the opponent's.
    opponent_payoffs = (reward, temptation, sucker, punishment)
    scores = []
    for payoffs in (rules.payoffs, opponent_payoffs):
        result = play_compiled_matches(request, rules, payoffs=payoffs, threads=ThreadPool(1))
        scores.append(result.returns[0] / result.lengths[0])
    return np.column_stack(scores)


def compute_machine_scores(
    player: Machine, opponent: Machine, *, rules: DilemmaRules, seeds: range
) -> np.ndarray:
    """Return the mean payoff per turn of `player` and `opponent`, with shape (seeds, 2)."""
    rng = np.random.default_rng(seeds[0])
    match_count = len(seeds)
    lengths = rules.sample_lengths(match_count, rng)
    player_states = np.zeros(match_count, int)
    opponent_states = np.zeros(match_count, int)
    actions = np.zeros((lengths.max(), 2, match_count), np.int8)
    for turn in range(len(actions)):
        action_samples, noise_samples = rng.random((2, 2, match_count))
        cooperation = player.cooperation[player_states], opponent.cooperation[opponent_states]
        intended_actions = (action_samples >= cooperation).view(np.int8)
        actions[turn] = apply_noise(intended_actions, noise_samples, rules.noise)
        player_actions, opponent_actions = actions[turn]
        player_states = player.after[player_states, player_actions, opponent_actions]
        opponent_states = opponent.after[opponent_states, opponent_actions, player_actions]
    is_in_match = np.arange(len(actions))[:, None, None] < lengths
    payoffs = compute_payoff(np.array(rules.payoffs), actions, actions[:, ::-1])
    return np.transpose(payoffs.sum(axis=0, where=is_in_match) / lengths)
