"""`ValueNetwork`: the size, the state and the training schedule of a game's value network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neat_gym.config import Config
from neat_gym.hybrid.critic.actor_genome import GenomeTemplate
from neat_gym.hybrid.critic.actor_network import (
    ActorShape,
    get_actor_layer_starts,
    sample_actor_weights,
)
from neat_gym.hybrid.critic.buffers import create_actor_shape
from neat_gym.hybrid.critic.optimizer import (
    AVERAGE,
    PART_COUNT,
    WEIGHTS,
    copy_aligned,
    create_parameters,
)
from neat_gym.hybrid.critic.q_network import BatchGradients
from neat_gym.hybrid.values.kernels import (
    BATCH_SIZE,
    GROUP_COUNT,
    ScoreBuffers,
    get_output_gain,
    score_samples,
    train_on_batches,
)
from neat_gym.hybrid.values.targets import (
    NO_OUTPUT,
    Moves,
    TargetConfig,
    compute_max_abs_return,
    compute_targets,
)
from neat_gym.nn.activations import install_activations
from neat_gym.nn.lanes import LANES
from neat_gym.policy.afterstate_actor import get_positions_shape
from neat_gym.policy.policy import Policy, get_network_sizes
from neat_gym.policy.spec import PolicySpec
from neat_gym.storage.components import Component

MAX_SMALL_INPUTS = 24
SMALL_HIDDEN_COUNT = 64
LARGE_HIDDEN_COUNT = 128
"""Per layer, for more than `MAX_SMALL_INPUTS` inputs."""
TRACE_DECAY = 0.7
DISCOUNT_PER_MATCH = 0.9
"""Over a match of the mean length. It makes the player finish a game that it has won."""
INITIAL_LEARNING_RATE = 2e-3
LEARNING_RATE_DECAY_UPDATES = 10_000
"""After this many updates, the learning rate falls with the square root of their count."""
MIN_AVERAGE_UPDATES = 30
AVERAGE_FRACTION = 0.01
"""The weights' moving average spans this fraction of all updates, or `MIN_AVERAGE_UPDATES`."""


@dataclass(frozen=True, eq=False)
class ValueNetworkState(Component, key="value_network"):
    """The state of a `ValueNetwork`."""

    parameters: np.ndarray
    """`critic/optimizer.py` describes this array."""
    update_count: int = 0
    max_abs_return: float = 0.0
    mean_match_moves: float = 1.0
    """In the latest training data, counting the moves of all players."""

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        *_, row_count = get_actor_layer_starts(select_network_shape(spec, config))
        return (
            self.parameters.shape == (PART_COUNT, row_count, LANES)
            and min(self.update_count, self.max_abs_return) >= 0
            and self.mean_match_moves >= 1
        )


class ValueNetwork:
    """Trains a copy of `state`, or new weights if that is None, on the inputs of `spec`."""

    def __init__(
        self,
        spec: PolicySpec,
        config: Config,
        state: ValueNetworkState | None,
        rng: np.random.Generator,
    ) -> None:
        self.spec = spec
        self.shape = select_network_shape(spec, config)
        self.view_count = count_views(spec)
        install_activations(self.shape.activations)
        state = state or ValueNetworkState(create_parameters(sample_actor_weights(self.shape, rng)))
        self.state = replace(state, parameters=copy_aligned(state.parameters))
        self._rng = rng
        group_count = GROUP_COUNT * self.view_count
        self._buffers = ScoreBuffers.allocate(self.shape, self.view_count, group_count)
        self._gradients = BatchGradients.allocate(
            self.shape.hidden_count,
            self.shape.output_count,
            group_count=group_count,
            weight_row_count=state.parameters.shape[1],
        )

    def copy_weights(self) -> np.ndarray:
        """Return the current weights, for `compute_scores` in other threads."""
        return copy_aligned(self.state.parameters[WEIGHTS])

    def score_inputs(self, inputs: np.ndarray) -> np.ndarray:
        """Return the scores (samples, outputs) of `inputs` (samples, views, inputs)."""
        _, output_count = get_network_sizes(self.spec)
        scores = np.zeros((len(inputs), output_count), np.float32)
        inputs = np.ascontiguousarray(inputs, np.float32)
        score_samples(self.state.parameters[WEIGHTS], inputs, self._buffers, scores)
        return scores

    def train_on_moves(self, shards: Sequence[Moves], is_zero_sum: bool) -> None:
        """Run one epoch on the moves in `shards`, in a random order."""
        move_count = sum(len(moves.seats) for moves in shards)
        if not move_count:
            return
        state = self.state
        max_returns = [compute_max_abs_return(moves, is_zero_sum) for moves in shards]
        state = replace(
            state,
            max_abs_return=max(state.max_abs_return, *max_returns),
            mean_match_moves=move_count / sum(moves.match_count for moves in shards),
        )
        config = TargetConfig(
            discount=DISCOUNT_PER_MATCH ** (1 / state.mean_match_moves),
            trace_decay=TRACE_DECAY,
            value_range=state.max_abs_return or 1.0,
            is_zero_sum=is_zero_sum,
        )
        targets = np.concatenate([compute_targets(moves, config) for moves in shards])
        inputs = np.concatenate([moves.inputs for moves in shards])
        outputs = np.concatenate([moves.outputs for moves in shards])
        is_valid = np.isfinite(targets) & np.isfinite(inputs.sum(axis=(1, 2)))
        samples = self._rng.permutation(np.flatnonzero(is_valid & (outputs != NO_OUTPUT)))
        batches = np.resize(samples, (math.ceil(len(samples) / BATCH_SIZE), BATCH_SIZE))
        parameters = state.parameters
        train_on_batches(
            parameters=parameters,
            inputs=inputs,
            outputs=outputs,
            targets=(targets / config.value_range).clip(-1, 1),
            batches=batches,
            update_count=state.update_count,
            learning_rate=_compute_learning_rate(state.update_count),
            buffers=self._buffers,
            gradients=self._gradients,
        )
        span = max(MIN_AVERAGE_UPDATES, AVERAGE_FRACTION * state.update_count)
        tau = 1 - math.exp(-len(batches) / span)
        parameters[AVERAGE] += tau * (parameters[WEIGHTS] - parameters[AVERAGE])
        self.state = replace(state, update_count=state.update_count + len(batches))

    def create_policy(self) -> Policy:
        """Return the greedy policy of the weights' moving average."""
        _, output_count = get_network_sizes(self.spec)
        gain = get_output_gain(self.view_count)
        template = GenomeTemplate.for_scores(self.shape, output_count, gain)
        return Policy(template.create_genome(self.state.parameters[AVERAGE]), self.spec)


def count_views(spec: PolicySpec) -> int:
    """Return the number of views whose scores are summed."""
    if spec.architecture != "positions":
        return 1
    return get_positions_shape(spec.observation_space)[1]


def select_network_shape(spec: PolicySpec, config: Config) -> ActorShape:
    """Size the network for `spec`. With more than two views, it shrinks to keep a move's cost."""
    input_count, output_count = get_network_sizes(spec)
    hidden_count = SMALL_HIDDEN_COUNT if input_count <= MAX_SMALL_INPUTS else LARGE_HIDDEN_COUNT
    width_factor = min(1, math.sqrt(2 / count_views(spec)))
    hidden_count = LANES * max(1, round(width_factor * hidden_count / LANES))
    return create_actor_shape(
        config, observation_size=input_count, hidden_count=hidden_count, output_count=output_count
    )


def _compute_learning_rate(update_count: int) -> float:
    return INITIAL_LEARNING_RATE / math.sqrt(1 + update_count / LEARNING_RATE_DECAY_UPDATES)
