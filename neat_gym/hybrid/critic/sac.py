"""The updates of soft actor-critic (Haarnoja et al., 2018), with n-step targets.

Each kernel here is one job of a stage, and handles `BATCHES_PER_STAGE` batches. A job reads only
what the jobs of the previous stage wrote, so the jobs of a stage can run in any order, or at once:

- `sample_batches` draws transitions, and computes their TD targets.
- `update_critic`, once for each critic, and `update_actor` train on the previous stage's batches.
"""

from typing import NamedTuple

import numpy as np

from neat_gym.hybrid.critic.action_heads import (
    sample_continuous_actions,
    select_options,
    set_continuous_gradients,
    set_discrete_gradients,
)
from neat_gym.hybrid.critic.actor_network import (
    backpropagate_actor,
    compute_actor_gradients,
    forward_actor,
    shrink_actor_inputs,
)
from neat_gym.hybrid.critic.buffers import (
    CRITIC_COUNT,
    Architecture,
    Batches,
    LearnerConfig,
    PolicyBuffers,
)
from neat_gym.hybrid.critic.optimizer import (
    AVERAGE,
    WEIGHTS,
    apply_adam,
    apply_group_lasso,
    apply_polyak_update,
)
from neat_gym.hybrid.critic.q_network import (
    BatchGradients,
    CriticCache,
    backpropagate_critic,
    compute_critic_gradients,
    forward_critic,
    normalize_critic_weights,
    store_group_gradients,
)
from neat_gym.hybrid.critic.transitions import (
    compute_n_step_return,
    read_action,
    read_observation,
    sample_step_row,
)
from neat_gym.hybrid.critic.value_distribution import (
    compute_q_value,
    compute_variance,
    set_loss_gradients,
    set_mean_gradients,
    set_option_gradients,
)
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, Lanes, view_rows

CONTINUOUS, DISCRETE = range(2)
"""The indices of the two temperatures."""
MIN_LOG_TEMPERATURE = -16.0
MAX_LOG_TEMPERATURE = 0.0
"""A target entropy may be unreachable, so the temperatures are bounded."""
_ENTROPY_TOLERANCE = 0.1
"""Within this distance of its target entropy, a temperature changes more slowly."""


class Snapshot(NamedTuple):
    """Copies of the weights and their averages, which one stage writes and the next one reads."""

    actor: np.ndarray
    """(2, rows, LANES)"""
    critics: np.ndarray
    """(critics, 2, rows, LANES)"""
    log_temperatures: np.ndarray


@kernel
def sample_batches(
    replay_rows: np.ndarray,
    statistics: np.ndarray,
    snapshot: Snapshot,
    architecture: Architecture,
    config: LearnerConfig,
    rng: np.random.Generator,
    buffers: PolicyBuffers,
    out: Batches,
) -> None:
    """Fill `out` with random transitions. `statistics` normalize their observations."""
    layout = architecture.layout
    temperature = np.exp(snapshot.log_temperatures[CONTINUOUS])
    target_entropy = config.target_entropy * len(layout.continuous_outputs)
    for batch in range(len(out.inputs)):
        for group in range(out.inputs.shape[1]):
            inputs = out.inputs[batch, group]
            for lane in range(LANES):
                out.row_indices[batch, group, lane] = sample_step_row(replay_rows, rng)
            for lane in range(LANES):
                row_index = out.row_indices[batch, group, lane]
                row = replay_rows[row_index]
                read_observation(row, statistics, layout, lane, inputs, out.masks[batch, group])
                read_action(row, statistics, layout, lane, inputs, out.options[batch, group])
                reward_sum, buffers.discounts[lane], next_index = compute_n_step_return(
                    replay_rows, row_index, config
                )
                out.td_targets[batch, group, lane] = reward_sum
                next_row = replay_rows[next_index]
                read_observation(next_row, statistics, layout, lane, buffers.inputs, buffers.masks)
            entropy = _select_actions(snapshot.actor[WEIGHTS], architecture, 0, rng, buffers)
            q_value = _evaluate_actions(snapshot, AVERAGE, architecture, config, buffers)
            # The bonus is 0 on average, so that it does not favour long episodes over short ones.
            next_value = q_value + temperature * (entropy - target_entropy)
            view_rows(out.td_targets[batch])[group] += view_rows(buffers.discounts)[0] * next_value


@kernel
def update_critic(
    parameters: np.ndarray,
    batches: Batches,
    update_count: int,
    architecture: Architecture,
    config: LearnerConfig,
    cache: CriticCache,
    gradients: BatchGradients,
    input_gradients: np.ndarray,
    snapshot: np.ndarray,
) -> None:
    """Train one critic, which has taken `update_count` steps, and copy it to `snapshot`.

    `input_gradients` has the shape of `batches.inputs`, and receives their gradients. It may have
    fewer inputs, or none.
    """
    weights = parameters[WEIGHTS]
    support = architecture.support
    shape = architecture.critic
    observation_start = len(architecture.layout.continuous_outputs)
    observation_range = observation_start, observation_start + architecture.actor.observation_size
    for batch in range(len(batches.inputs)):
        for group in range(batches.inputs.shape[1]):
            options = batches.options[batch, group]
            td_target = view_rows(batches.td_targets[batch])[group]
            forward_critic(weights, batches.inputs[batch, group], group, cache)
            compute_q_value(cache.outputs, options, support)
            set_loss_gradients(cache.outputs, td_target, support, cache.output_gradients)
            set_option_gradients(options, support, cache.output_gradients)
            backpropagate_critic(weights, cache, input_gradients[batch, group])
            store_group_gradients(cache.gradients, cache.output_gradients, group, gradients)
        compute_critic_gradients(batches.inputs[batch], cache, gradients)
        apply_adam(parameters, gradients.weights, update_count + batch + 1, config.learning_rate)
        shrinkage = config.group_lasso * config.learning_rate
        apply_group_lasso(
            weights, shape.input_count, shape.hidden_count, observation_range, shrinkage
        )
        normalize_critic_weights(weights, shape)
    apply_polyak_update(parameters, 1 - (1 - config.tau) ** len(batches.inputs), snapshot)


@kernel
def update_actor(
    parameters: np.ndarray,
    batches: Batches,
    update_count: int,
    snapshot: Snapshot,
    architecture: Architecture,
    config: LearnerConfig,
    rng: np.random.Generator,
    buffers: PolicyBuffers,
    gradients: BatchGradients,
    out: Snapshot,
) -> None:
    """Train the actor and the temperatures on every `config.policy_delay`-th of `batches`.

    The critics, which have taken `update_count` steps, and the temperatures are read from
    `snapshot`. The new temperatures and a copy of the actor are written to `out`.
    """
    weights = parameters[WEIGHTS]
    cache = buffers.actor
    group_count = batches.inputs.shape[1]
    log_temperatures = out.log_temperatures
    for index in range(len(log_temperatures)):
        log_temperatures[index] = snapshot.log_temperatures[index]
    for batch in range(0, len(batches.inputs), config.policy_delay):
        continuous_excess = 0.0
        discrete_excess = 0.0
        for group in range(group_count):
            _copy_rows(batches.inputs[batch, group], buffers.inputs)
            _copy_rows(batches.masks[batch, group], buffers.masks)
            entropy = _select_actions(weights, architecture, group, rng, buffers)
            _evaluate_actions(snapshot, WEIGHTS, architecture, config, buffers)
            continuous_excess += _set_continuous_gradients(
                snapshot,
                entropy,
                np.exp(log_temperatures[CONTINUOUS]),
                architecture,
                config,
                buffers,
            )
            discrete_excess += _set_discrete_gradients(
                np.exp(log_temperatures[DISCRETE]), architecture, config, buffers
            )
            backpropagate_actor(weights, group, cache)
            store_group_gradients(cache.gradients, cache.output_gradients, group, gradients)
        compute_actor_gradients(cache, gradients)
        step_count = (update_count + batch) // config.policy_delay + 1
        apply_adam(parameters, gradients.weights, step_count, config.learning_rate)
        shrink_actor_inputs(weights, cache.shape, config.group_lasso * config.learning_rate)
        _adapt_temperature(log_temperatures, CONTINUOUS, continuous_excess / group_count, config)
        _adapt_temperature(log_temperatures, DISCRETE, discrete_excess / group_count, config)
    apply_polyak_update(parameters, 1 - (1 - config.actor_tau) ** len(batches.inputs), out.actor)


@helper
def _select_actions(
    actor_weights: np.ndarray,
    architecture: Architecture,
    group: int,
    rng: np.random.Generator,
    buffers: PolicyBuffers,
) -> Lanes:
    """Set the actions for the observations in `buffers.inputs`. Return the continuous entropy."""
    layout = architecture.layout
    observations = buffers.inputs[len(layout.continuous_outputs) :]
    forward_actor(actor_weights, observations, group, buffers.actor)
    outputs = buffers.actor.outputs
    select_options(outputs, layout, buffers.masks, buffers.options)
    return sample_continuous_actions(outputs, layout, rng, buffers.noise, buffers.inputs)


@helper
def _evaluate_actions(
    snapshot: Snapshot,
    part: int,
    architecture: Architecture,
    config: LearnerConfig,
    buffers: PolicyBuffers,
) -> Lanes:
    """Return the pessimistic Q-value of the actions in `buffers`, by the critics' `part`."""
    q_values = view_rows(buffers.q_values)
    for index in range(CRITIC_COUNT):
        cache = buffers.critics[index]
        forward_critic(snapshot.critics[index, part], buffers.inputs, 0, cache)
        q_values[index] = compute_q_value(cache.outputs, buffers.options, architecture.support)
    first_weight = 0.5 + config.pessimism * ((q_values[0] < q_values[1]) - 0.5)
    view_rows(buffers.q_weights)[0] = first_weight
    view_rows(buffers.q_weights)[1] = 1 - first_weight
    return first_weight * q_values[0] + (1 - first_weight) * q_values[1]


@helper
def _set_continuous_gradients(
    snapshot: Snapshot,
    entropy: Lanes,
    temperature: float,
    architecture: Architecture,
    config: LearnerConfig,
    buffers: PolicyBuffers,
) -> float:
    """Set the continuous outputs' gradients. Return the mean excess of `entropy` per action."""
    layout = architecture.layout
    action_count = len(layout.continuous_outputs)
    if action_count == 0:
        return 0.0
    support = architecture.support
    for index in range(CRITIC_COUNT):
        cache = buffers.critics[index]
        q_value = view_rows(buffers.q_values)[index]
        weight = view_rows(buffers.q_weights)[index]
        set_mean_gradients(cache.outputs, q_value, weight, support, cache.output_gradients)
        set_option_gradients(buffers.options, support, cache.output_gradients)
        backpropagate_critic(
            snapshot.critics[index, WEIGHTS], cache, buffers.action_gradients[index]
        )
    q_gradients = buffers.action_gradients[0]
    for action in range(action_count):
        view_rows(q_gradients)[action] += view_rows(buffers.action_gradients[1])[action]
    set_continuous_gradients(
        buffers.actor.outputs,
        layout,
        buffers.noise,
        buffers.inputs,
        q_gradients,
        temperature,
        buffers.actor.output_gradients,
    )
    return np.sum(entropy) / (LANES * action_count) - config.target_entropy


@helper
def _set_discrete_gradients(
    temperature: float, architecture: Architecture, config: LearnerConfig, buffers: PolicyBuffers
) -> float:
    """Set the discrete outputs' gradients. Return the mean excess of their target's entropy."""
    option_count = len(buffers.options)
    if option_count == 0:
        return 0.0
    support = architecture.support
    logits = view_rows(buffers.option_values)
    for option in range(option_count):
        logits[option] = 0.0
    for index in range(CRITIC_COUNT):
        outputs = buffers.critics[index].outputs
        # The derivative of a distribution's mean with respect to its tilt is its variance.
        variance = compute_variance(outputs, view_rows(buffers.q_values)[index], support)
        scale = view_rows(buffers.q_weights)[index] * variance / temperature
        for option in range(option_count):
            logits[option] += scale * view_rows(outputs)[len(support) + option]
    entropy, max_entropy = set_discrete_gradients(
        buffers.actor.outputs,
        architecture.layout,
        buffers.masks,
        buffers.option_values,
        buffers.actor.output_gradients,
    )
    return np.sum(entropy - config.target_entropy_fraction * max_entropy) / LANES


@helper
def _adapt_temperature(
    log_temperatures: np.ndarray, index: int, excess_entropy: float, config: LearnerConfig
) -> None:
    """Lower the temperature at `index` if `excess_entropy` is positive, and otherwise raise it."""
    value = log_temperatures[index] - config.temperature_rate * np.tanh(
        excess_entropy / _ENTROPY_TOLERANCE
    )
    log_temperatures[index] = min(max(value, MIN_LOG_TEMPERATURE), MAX_LOG_TEMPERATURE)


@helper
def _copy_rows(source: np.ndarray, destination: np.ndarray) -> None:
    for row in range(len(source)):
        view_rows(destination)[row] = view_rows(source)[row]
