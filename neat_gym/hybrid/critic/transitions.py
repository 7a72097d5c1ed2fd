"""Reading transitions from the rows of the replay buffer, inside kernels."""

import numpy as np

from neat_gym.hybrid.critic.action_heads import ActionLayout
from neat_gym.hybrid.critic.buffers import LearnerConfig
from neat_gym.hybrid.critic.replay_buffer import REWARD, ROW_TYPE, STEP, TERMINATED
from neat_gym.nn.jit import helper
from neat_gym.policy.kernel_tables import encode_observation
from neat_gym.policy.normalizer import INPUT_LIMIT

RECENCY = 4
"""A sample comes from the oldest fraction x of the replay buffer with probability x ** this. The
networks are small, so they gain from fitting the states that the current policy visits."""


@helper
def sample_step_row(replay_rows: np.ndarray, rng: np.random.Generator) -> int:
    """Return the index of a random `STEP` row. Later rows are more probable."""
    row_index = len(replay_rows) - 1  # The last row is never a step.
    while replay_rows[row_index, ROW_TYPE] != STEP:
        row_index = int(rng.random() ** (1 / RECENCY) * (len(replay_rows) - 1))
    return row_index


@helper
def compute_n_step_return(
    replay_rows: np.ndarray, row_index: int, config: LearnerConfig
) -> tuple[float, float, int]:
    """Sum the scaled and discounted rewards from `row_index` on, up to the episode's end.

    Returns:
        The sum, the weight of the value from which it bootstraps, and the row of that value.
    """
    total = 0.0
    discount = 1.0
    for _ in range(config.n_steps):
        if replay_rows[row_index, ROW_TYPE] == STEP:
            total += discount * replay_rows[row_index, REWARD]
            discount *= config.gamma
            row_index += 1
    if replay_rows[row_index, ROW_TYPE] == TERMINATED:
        discount = 0.0
    return config.reward_scale * total, discount, row_index


@helper
def read_observation(
    row: np.ndarray,
    statistics: np.ndarray,
    layout: ActionLayout,
    lane: int,
    inputs: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Write the normalized observation of `row` to `lane` of a critic's `inputs`, and its mask."""
    observation_inputs = inputs[len(layout.continuous_outputs) :, lane]
    encode_observation(row, None, statistics, observation_inputs, None, False)
    mask_start = statistics.shape[1] + len(layout.outputs)
    for option, output in enumerate(layout.option_outputs):
        masks[option, lane] = row[mask_start + output]


@helper
def read_action(
    row: np.ndarray,
    statistics: np.ndarray,
    layout: ActionLayout,
    lane: int,
    inputs: np.ndarray,
    options: np.ndarray,
) -> None:
    """Write the action of `row` to `lane` of a critic's `inputs`, and of `options`."""
    action = row[statistics.shape[1] :]
    for index, output in enumerate(layout.continuous_outputs):
        record = layout.outputs[output]
        value = (action[output] - record["centre"]) / record["radius"]
        inputs[index, lane] = min(max(value, -INPUT_LIMIT), INPUT_LIMIT)
    for option, output in enumerate(layout.option_outputs):
        options[option, lane] = action[output]
