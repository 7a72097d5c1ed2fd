"""The forward pass and the training of a value network, which has the layers of SAC's actor.

A move's score is the sum of one output over the views of its inputs. Its value is the hyperbolic
tangent of the score, in units of the largest return.
"""

from typing import NamedTuple

import numpy as np

from neat_gym.hybrid.critic.actor_network import (
    ActorCache,
    ActorShape,
    backpropagate_actor,
    compute_actor_gradients,
    forward_actor,
)
from neat_gym.hybrid.critic.optimizer import WEIGHTS, apply_adam
from neat_gym.hybrid.critic.q_network import BatchGradients, store_group_gradients
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, allocate_lanes, view_rows

GROUP_COUNT = 8
BATCH_SIZE = GROUP_COUNT * LANES


class ScoreBuffers(NamedTuple):
    """The working memory for scoring one sample in each lane."""

    inputs: np.ndarray
    """(views, inputs, LANES)"""
    scores: np.ndarray
    """(outputs with padding, LANES)"""
    cache: ActorCache

    @classmethod
    def allocate(cls, shape: ActorShape, view_count: int, group_count: int = 1) -> ScoreBuffers:
        return cls(
            inputs=allocate_lanes(view_count, shape.observation_size),
            scores=allocate_lanes(shape.output_count),
            cache=ActorCache.allocate(shape, group_count),
        )


@helper
def get_output_gain(view_count: int) -> float:
    """Return the factor on the outputs, without which many views would amplify each update."""
    return 1 / np.sqrt(view_count)


@kernel
def compute_scores(weights: np.ndarray, buffers: ScoreBuffers) -> None:
    """Set `buffers.scores` from `buffers.inputs`."""
    scores = view_rows(buffers.scores)
    gain = get_output_gain(len(buffers.inputs))
    for output in range(len(buffers.scores)):
        scores[output] = 0.0
    for view in range(len(buffers.inputs)):
        forward_actor(weights, buffers.inputs[view], 0, buffers.cache)
        for output in range(len(buffers.scores)):
            scores[output] += gain * view_rows(buffers.cache.outputs)[output]


@kernel
def score_samples(
    weights: np.ndarray, inputs: np.ndarray, buffers: ScoreBuffers, out: np.ndarray
) -> None:
    """Fill `out` (samples, outputs) from `inputs` (samples, views, inputs)."""
    for start in range(0, len(inputs), LANES):
        lane_count = min(LANES, len(inputs) - start)
        for lane in range(lane_count):
            _copy_into_lane(inputs[start + lane], buffers.inputs, lane)
        compute_scores(weights, buffers)
        for lane in range(lane_count):
            for output in range(out.shape[1]):
                out[start + lane, output] = buffers.scores[output, lane]


@kernel
def train_on_batches(
    parameters: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    targets: np.ndarray,
    batches: np.ndarray,
    update_count: int,
    learning_rate: float,
    buffers: ScoreBuffers,
    gradients: BatchGradients,
) -> None:
    """Take a step of Adam on each of `batches`, which has `BATCH_SIZE` sample indices in a row.

    The loss is the cross-entropy from `targets`, which range from -1 to 1, to each sample's value.
    `buffers.cache` and `gradients` need `GROUP_COUNT` groups for each view.
    """
    weights = parameters[WEIGHTS]
    cache = buffers.cache
    view_count = len(buffers.inputs)
    for batch in range(len(batches)):
        for group in range(GROUP_COUNT):
            samples = batches[batch, group * LANES : (group + 1) * LANES]
            for lane in range(LANES):
                _copy_into_lane(inputs[samples[lane]], buffers.inputs, lane)
            # The forward pass overwrites the cache's group 0, which the last group then takes.
            first_group = (GROUP_COUNT - 1 - group) * view_count
            if view_count > 1:
                compute_scores(weights, buffers)
            for view in range(view_count):
                forward_actor(weights, buffers.inputs[view], first_group + view, cache)
                scores = buffers.scores if view_count > 1 else cache.outputs
                _set_output_gradients(scores, outputs, targets, samples, cache.output_gradients)
                backpropagate_actor(weights, first_group + view, cache)
                store_group_gradients(
                    cache.gradients, cache.output_gradients, first_group + view, gradients
                )
        compute_actor_gradients(cache, gradients)
        apply_adam(parameters, gradients.weights, update_count + batch + 1, learning_rate)


@helper
def _copy_into_lane(sample: np.ndarray, out: np.ndarray, lane: int) -> None:
    for view in range(np.uint64(sample.shape[0])):
        for index in range(np.uint64(sample.shape[1])):
            out[view, index, np.uint64(lane)] = sample[view, index]


@helper
def _set_output_gradients(
    scores: np.ndarray,
    outputs: np.ndarray,
    targets: np.ndarray,
    samples: np.ndarray,
    out: np.ndarray,
) -> None:
    for output in range(len(out)):
        view_rows(out)[output] = 0.0
    for lane in range(LANES):
        output = outputs[samples[lane]]
        out[output, lane] = np.tanh(scores[output, lane]) - targets[samples[lane]]
