"""Recorded moves, and their lambda-returns, by Watkins' Q(lambda) for any number of players."""

from typing import NamedTuple

import numpy as np

from neat_gym.nn.jit import kernel

NO_SUCCESSOR = -1
NO_OUTPUT = -1


class Moves(NamedTuple):
    """The moves of whole matches. Each array has a row for each move."""

    inputs: np.ndarray
    """(moves, views, inputs): the network's inputs for the move that was made."""
    outputs: np.ndarray
    """The index of the output that scores the move, or `NO_OUTPUT` if an opponent made it."""
    seats: np.ndarray
    rewards: np.ndarray
    """(moves, players)"""
    successors: np.ndarray
    """The row of the match's next move, which is a later one, or `NO_SUCCESSOR`."""
    best_scores: np.ndarray
    """The highest score among the legal moves."""
    is_greedy: np.ndarray
    """Whether the move that was made has that score."""

    @classmethod
    def allocate(cls, capacity: int, input_shape: tuple[int, int], player_count: int) -> Moves:
        return cls(
            inputs=np.zeros((capacity, *input_shape), np.float32),
            outputs=np.zeros(capacity, np.int64),
            seats=np.zeros(capacity, np.int64),
            rewards=np.zeros((capacity, player_count)),
            successors=np.zeros(capacity, np.int64),
            best_scores=np.zeros(capacity, np.float32),
            is_greedy=np.zeros(capacity, bool),
        )

    def truncate(self, move_count: int) -> Moves:
        """Return views of the first `move_count` rows."""
        return Moves(*(array[:move_count] for array in self))

    @property
    def match_count(self) -> int:
        return int(np.count_nonzero(self.successors == NO_SUCCESSOR))


class TargetConfig(NamedTuple):
    discount: float
    """Per move of any player."""
    trace_decay: float
    """Lambda: the weight of the later moves' return, against the next estimate."""
    value_range: float
    """A score stands for a return of `value_range * tanh(score)`."""
    is_zero_sum: bool
    """Whether one of two players' estimates is minus that of the other, as in negamax."""


def compute_targets(moves: Moves, config: TargetConfig) -> np.ndarray:
    """Return the lambda-return of each move for the player that made it, in units of reward."""
    rewards = moves.rewards
    if config.is_zero_sum:  # The sum may be any constant.
        rewards = rewards - rewards.mean(axis=1, keepdims=True)
    targets = np.zeros(len(rewards))
    _backpropagate_returns(moves, config, rewards.copy(), targets)
    return targets


def compute_max_abs_return(moves: Moves, is_zero_sum: bool) -> float:
    """Return the largest finite size of a player's actual return from one of its moves on."""
    config = TargetConfig(discount=1.0, trace_decay=1.0, value_range=0.0, is_zero_sum=is_zero_sum)
    returns = compute_targets(moves._replace(is_greedy=np.ones_like(moves.is_greedy)), config)
    return float(abs(returns).max(initial=0, where=np.isfinite(returns)))


@kernel
def _backpropagate_returns(
    moves: Moves, config: TargetConfig, returns: np.ndarray, targets: np.ndarray
) -> None:
    """Fill `targets`. `returns` has the rewards, and gets each player's return before each move."""
    for move in range(len(targets) - 1, -1, -1):
        successor = moves.successors[move]
        if successor != NO_SUCCESSOR:
            for player in range(returns.shape[1]):
                returns[move, player] += config.discount * returns[successor, player]
        seat = moves.seats[move]
        targets[move] = returns[move, seat]
        if moves.outputs[move] == NO_OUTPUT:
            continue
        # What follows an exploratory move says nothing about the value of the best move.
        trace_decay = config.trace_decay if moves.is_greedy[move] else 0.0
        estimate = config.value_range * np.tanh(moves.best_scores[move])
        returns[move, seat] = estimate + trace_decay * (targets[move] - estimate)
        if config.is_zero_sum:
            returns[move, 1 - seat] = -returns[move, seat]
