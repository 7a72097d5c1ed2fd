"""The learner's matches in Python. They are slow, so each is trained on many times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from neat_gym.config import Config
from neat_gym.envs.multiagent.players import Player
from neat_gym.fitness.context import Context
from neat_gym.games.learning.learner import TrainingPlan
from neat_gym.hybrid.critic.base import Stage
from neat_gym.hybrid.critic.pipeline import run_stages_in_background
from neat_gym.hybrid.values.network import ValueNetwork
from neat_gym.hybrid.values.targets import NO_OUTPUT, NO_SUCCESSOR, Moves
from neat_gym.policy.afterstate_actor import POSITIONS_KEY, get_positions_shape
from neat_gym.policy.exploration import ExplorationConfig
from neat_gym.policy.spaces import get_flat_size, get_leaves
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.rollout.requests import MatchRecord, RolloutRequest
from neat_gym.storage.append_only_array import AppendOnlyArray
from neat_gym.storage.components import Component

REPLAY_RATIO = 12
"""The mean number of times that a move is trained on."""
MAX_ROWS = 400_000
ROLLOUT_STEPS = 1000
"""The steps between two refreshes of the behaviour policy."""
EPOCH_MOVES = 2048
"""The moves whose targets are computed at once."""

_TRAILING_COLUMN_COUNT = 3
_ACTION, _SEAT, _IS_LAST = range(-_TRAILING_COLUMN_COUNT, 0)


@dataclass(frozen=True, eq=False)
class MoveBuffer(Component, key="move_buffer"):
    """The latest moves, in the order of play.

    A row has the flat observation, the action mask and each player's reward. Then follow the
    action's index, or `NO_OUTPUT` for an opponent's move; the seat; and 1 in a match's last move.
    """

    storage: AppendOnlyArray
    player_count: int

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        rows = self.storage.rows
        action_count = get_flat_size(spec.action_space)
        return bool(
            rows.shape[1] == _get_row_size(spec, self.player_count)
            and np.isin(rows[:, _ACTION], range(NO_OUTPUT, action_count)).all()
            and np.isin(rows[:, _SEAT], range(self.player_count)).all()
            and self.player_count >= 2
            and rows[-1:, _IS_LAST].any()
        )

    def handle_env_change(self) -> None:
        return None


@dataclass(frozen=True)
class ReplayTrainer:
    """A `MatchTrainer` for any game. It trains on earlier matches while it plays new ones."""

    config: Config
    random_player: Player

    def train_network(
        self, network: ValueNetwork, plan: TrainingPlan, context: Context, rng: np.random.Generator
    ) -> float:
        rollout_count = math.ceil(plan.step_count / ROLLOUT_STEPS)
        steps_per_rollout = plan.step_count / rollout_count
        match_count = max(2, round(steps_per_rollout / context.env_statistics.mean_episode_length))
        first_step = context.step_counts["training"]
        returns: list[float] = []
        while context.step_counts["training"] - first_step < plan.step_count:
            seeds = context.get_training_seeds(len(returns) + match_count)[len(returns) :]
            opponents = plan.sample_opponents()
            request = self._create_request(network, plan, opponents, seeds, context)
            stages = _create_stages(network, plan, steps_per_rollout, context, rng)
            with run_stages_in_background(stages, context.runner):
                result = context.runner.run_episodes(request, backend="reference")
            records = [result.matches[key] for key in sorted(result.matches)]
            self._store_matches(records, context, takes_all_seats=not opponents)
            returns += result.returns[0].tolist()
            if not result.step_count:
                break
        return float(np.mean(returns))

    def _create_request(
        self,
        network: ValueNetwork,
        plan: TrainingPlan,
        opponents: Sequence[Player],
        seeds: range,
        context: Context,
    ) -> RolloutRequest:
        policy = network.create_policy()
        opponents = opponents or [NetworkPlayer(policy, self.random_player, plan.epsilon)]
        request = RolloutRequest.from_policy(policy, seeds, context.horizon, opponents)
        # An afterstate's value holds however it is reached, so the other seats' moves explore.
        scores_actions = policy.spec.architecture == "spaces"
        exploration = ExplorationConfig(plan.epsilon, temperature=0.0) if scores_actions else None
        return replace(request, exploration=exploration, records_matches=True)

    def _store_matches(
        self, records: Sequence[MatchRecord], context: Context, takes_all_seats: bool
    ) -> None:
        rows = [_create_rows(record, takes_all_seats) for record in records if len(record.seats)]
        if not rows:
            return
        buffer = context.get(MoveBuffer) or MoveBuffer(
            AppendOnlyArray.allocate(rows[0].shape[1], MAX_ROWS, self.config.replay_megabytes),
            player_count=records[0].rewards.shape[1],
        )
        context.put(replace(buffer, storage=buffer.storage.append_rows(np.concatenate(rows))))


def _get_row_size(spec: PolicySpec, player_count: int) -> int:
    flat_sizes = get_flat_size(spec.observation_space) + get_flat_size(spec.action_space)
    return flat_sizes + player_count + _TRAILING_COLUMN_COUNT


def _create_rows(record: MatchRecord, takes_all_seats: bool) -> np.ndarray:
    is_own = np.isin(record.seats, record.team) | takes_all_seats
    actions = np.where(is_own, record.actions.argmax(axis=1), NO_OUTPUT)
    is_last = np.arange(len(actions)) == len(actions) - 1
    columns = record.observations, record.action_masks, record.rewards
    return np.column_stack([*columns, actions, record.seats, is_last]).astype(np.float32)


def _create_stages(
    network: ValueNetwork,
    plan: TrainingPlan,
    step_count: float,
    context: Context,
    rng: np.random.Generator,
) -> list[Stage]:
    """Return the epochs on the stored moves that are due for a rollout of `step_count` steps."""
    buffer = context.get(MoveBuffer)
    if buffer is None:
        return []
    epoch_count = math.ceil(REPLAY_RATIO * step_count * buffer.player_count / EPOCH_MOVES)
    match_stops = 1 + np.flatnonzero(buffer.storage.rows[:, _IS_LAST])

    def run_epoch(epoch_rng: np.random.Generator) -> None:
        rows = buffer.storage.rows[_sample_matches(match_stops, epoch_rng)]
        moves = _create_moves(rows, network, buffer.player_count)
        network.train_on_moves([moves], plan.is_zero_sum)

    return [[partial(run_epoch, epoch_rng)] for epoch_rng in rng.spawn(epoch_count)]


def _sample_matches(match_stops: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the row indices of random matches, with about `EPOCH_MOVES` moves in total.

    The probability of a match grows in proportion to its position in the buffer.
    """
    match_count = math.ceil(EPOCH_MOVES * len(match_stops) / match_stops[-1])
    indices = (len(match_stops) * np.sqrt(rng.random(match_count))).astype(int)
    stops = match_stops[indices]
    lengths = stops - np.where(indices > 0, match_stops[indices - 1], 0)
    return np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)


def _create_moves(rows: np.ndarray, network: ValueNetwork, player_count: int) -> Moves:
    """Score the legal moves of `rows` with the current weights."""
    spec = network.spec
    mask_start = get_flat_size(spec.observation_space)
    reward_start = mask_start + get_flat_size(spec.action_space)
    actions = rows[:, _ACTION].astype(np.int64)
    score_actions = _score_afterstates if spec.architecture == "positions" else _score_actions
    inputs, outputs, scores = score_actions(rows[:, :mask_start], actions, network)
    row_indices = np.arange(len(rows))
    is_legal = rows[:, mask_start:reward_start] > 0
    is_legal[:, 0] |= ~is_legal.any(axis=1)  # With an empty mask, every player takes the first.
    scores = np.where(is_legal, scores, -np.inf)
    best_scores = scores.max(axis=1)
    return Moves(
        inputs=np.ascontiguousarray(inputs),
        outputs=outputs,
        seats=rows[:, _SEAT].astype(np.int64),
        rewards=rows[:, reward_start : reward_start + player_count].astype(float),
        successors=np.where(rows[:, _IS_LAST], NO_SUCCESSOR, row_indices + 1),
        best_scores=best_scores,
        is_greedy=scores[row_indices, actions] == best_scores,
    )


def _score_actions(
    observations: np.ndarray, actions: np.ndarray, network: ValueNetwork
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `Moves.inputs`, `Moves.outputs`, and the score of every action."""
    inputs = network.spec.normalize_observations(observations)[:, None]
    return inputs, actions, network.score_inputs(inputs)


def _score_afterstates(
    observations: np.ndarray, actions: np.ndarray, network: ValueNetwork
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Do as `_score_actions`, for observations that include each action's afterstate."""
    spec = network.spec
    shape = get_positions_shape(spec.observation_space)
    start = 0
    for path, leaf in get_leaves(spec.observation_space):
        if path == (POSITIONS_KEY,):
            break
        start += get_flat_size(leaf)
    positions = observations[:, start : start + math.prod(shape)].reshape(-1, *shape)
    positions = spec.normalize_observations(positions)
    scores = network.score_inputs(positions.reshape(-1, *shape[1:])).reshape(len(actions), -1)
    return positions[np.arange(len(actions)), actions], np.minimum(actions, 0), scores
