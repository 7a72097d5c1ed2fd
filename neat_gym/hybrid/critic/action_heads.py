"""The actor's distribution over actions: selection, entropy, and the gradients of its loss.

A continuous action is a Gaussian, squashed by tanh if it has two bounds, as in SAC. A discrete
action is trained by cross-entropy toward the softmax of its allowed options' Q-values.

The arrays of values have the shape (rows, LANES).
"""

import math
from typing import NamedTuple

import numpy as np

from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import LANES, Lanes, view_rows
from neat_gym.policy.actions import count_head_outputs
from neat_gym.policy.exploration import (
    compute_log_std,
    compute_log_std_derivative,
    create_output_table,
)
from neat_gym.policy.normalizer import INPUT_LIMIT
from neat_gym.policy.spec import PolicySpec

_LOG_SQRT_2_PI = 0.5 * math.log(2 * math.pi)
_MIN_SQUASH_DERIVATIVE = 1e-6
_MIN_LOGIT = -25.0
"""Relative to the largest. Smaller probabilities would give subnormal gradients, which are slow."""
_MASKED_LOGIT = -1e30


class ActionLayout(NamedTuple):
    """The mapping from the actor's outputs to the critic's action inputs and options."""

    outputs: np.ndarray
    """A record of `OUTPUT_DTYPE` for each output of the genome."""
    continuous_outputs: np.ndarray
    """The index of each continuous action's output."""
    option_outputs: np.ndarray
    """The index of the output of each option, of all discrete actions in turn."""
    option_starts: np.ndarray
    """(discrete actions + 1,): the offsets of their options."""

    @classmethod
    def from_policy_spec(cls, spec: PolicySpec) -> ActionLayout:
        option_counts = spec.heads["options"].astype(np.int64)
        is_discrete = option_counts.repeat(count_head_outputs(spec.heads)) > 0
        return cls(
            outputs=create_output_table(spec),
            continuous_outputs=np.flatnonzero(~is_discrete),
            option_outputs=np.flatnonzero(is_discrete),
            option_starts=np.append(0, option_counts[option_counts > 0].cumsum()),
        )


@helper
def sample_continuous_actions(
    outputs: np.ndarray,
    layout: ActionLayout,
    rng: np.random.Generator,
    noise: np.ndarray,
    actions: np.ndarray,
) -> Lanes:
    """Write samples to the first rows of `actions`, and return minus their joint log density.

    `noise` receives each sample's offset from its mean, before squashing or clipping.
    """
    entropy = view_rows(outputs)[0] * 0
    for index, output in enumerate(layout.continuous_outputs):
        for lane in range(LANES):
            noise[index, lane] = rng.standard_normal()
        log_std = compute_log_std(view_rows(outputs)[len(layout.outputs) + index])
        unit_noise = view_rows(noise)[index]
        entropy += 0.5 * unit_noise * unit_noise + log_std + _LOG_SQRT_2_PI
        view_rows(noise)[index] *= np.exp(log_std)
        action = view_rows(outputs)[output] + view_rows(noise)[index]
        record = layout.outputs[output]
        if record["is_squashed"]:
            action = np.tanh(action)
            entropy += np.log(1 - action * action + _MIN_SQUASH_DERIVATIVE)
        else:
            action = np.clip(
                action, max(record["low"], -INPUT_LIMIT), min(record["high"], INPUT_LIMIT)
            )
        view_rows(actions)[index] = action
    return entropy


@helper
def set_continuous_gradients(
    outputs: np.ndarray,
    layout: ActionLayout,
    noise: np.ndarray,
    actions: np.ndarray,
    q_gradients: np.ndarray,
    temperature: float,
    out: np.ndarray,
) -> None:
    """Write the outputs' gradients of -(Q + `temperature` * entropy), by reparameterization.

    `noise` and `actions` are from `sample_continuous_actions`, and `q_gradients` is dQ/d`actions`.
    """
    for index, output in enumerate(layout.continuous_outputs):
        action = view_rows(actions)[index]
        offset = view_rows(noise)[index]
        q_gradient = view_rows(q_gradients)[index]
        if layout.outputs[output]["is_squashed"]:
            gradient = 2 * temperature * action - q_gradient * (1 - action * action)
        else:  # Beyond a bound, Q is flat, so the excess gets a quadratic penalty.
            excess = view_rows(outputs)[output] + offset - action
            gradient = np.where(excess, temperature * excess, -q_gradient)
        view_rows(out)[output] = gradient
        std_output = len(layout.outputs) + index
        derivative = compute_log_std_derivative(view_rows(outputs)[std_output])
        view_rows(out)[std_output] = (gradient * offset - temperature) * derivative


@helper
def select_options(
    outputs: np.ndarray, layout: ActionLayout, masks: np.ndarray, out: np.ndarray
) -> None:
    """Write the one-hot encoding of each discrete action's best option that `masks` allows."""
    for head in range(len(layout.option_starts) - 1):
        options = range(layout.option_starts[head], layout.option_starts[head + 1])
        best_option: Lanes = layout.option_starts[head]
        best_logit: Lanes = -np.inf
        for option in options:
            logit = view_rows(outputs)[layout.option_outputs[option]]
            logit = np.where(view_rows(masks)[option], logit, -np.inf)
            best_option = np.where(logit > best_logit, option, best_option)
            best_logit = np.maximum(logit, best_logit)
        for option in options:
            view_rows(out)[option] = best_option == option


@helper
def set_discrete_gradients(
    outputs: np.ndarray,
    layout: ActionLayout,
    masks: np.ndarray,
    target_logits: np.ndarray,
    out: np.ndarray,
) -> tuple[Lanes, Lanes]:
    """Write the outputs' gradients of the cross-entropy from the softmax of `target_logits`.

    `outputs` and `target_logits` are overwritten by probabilities.

    Returns:
        The entropy of the target, and that of the uniform distribution over the allowed options.
    """
    entropy = view_rows(outputs)[0] * 0
    max_entropy = view_rows(outputs)[0] * 0
    for head in range(len(layout.option_starts) - 1):
        start = layout.option_starts[head]
        stop = layout.option_starts[head + 1]
        first_output = layout.option_outputs[start]
        head_masks = masks[start:stop]
        _apply_softmax(outputs[first_output:], head_masks)
        entropy += _apply_softmax(target_logits[start:], head_masks)
        allowed_count = 0.0
        for option in range(stop - start):
            allowed_count = allowed_count + view_rows(head_masks)[option]
            view_rows(out)[first_output + option] = (
                view_rows(outputs)[first_output + option] - view_rows(target_logits)[start + option]
            )
        max_entropy += np.log(np.maximum(allowed_count, 1.0))
    return entropy, max_entropy


@helper
def _apply_softmax(logits: np.ndarray, masks: np.ndarray) -> Lanes:
    """Replace the first `len(masks)` of `logits` by their masked softmax. Return its entropy."""
    rows = view_rows(logits)
    max_logit = _MASKED_LOGIT
    for option in range(len(masks)):
        rows[option] = np.where(view_rows(masks)[option], rows[option], _MASKED_LOGIT)
        max_logit = np.maximum(rows[option], max_logit)
    total = 0.0
    weighted_sum = 0.0
    for option in range(len(masks)):
        logit = np.maximum(rows[option] - max_logit, _MIN_LOGIT)
        rows[option] = np.exp(logit) * view_rows(masks)[option]
        total = total + rows[option]
        weighted_sum = weighted_sum + rows[option] * logit
    total = np.maximum(total, 1.0)  # It is 0 if no option is allowed.
    for option in range(len(masks)):
        rows[option] /= total
    return np.log(total) - weighted_sum / total
