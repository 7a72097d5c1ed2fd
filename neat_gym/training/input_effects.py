"""Measuring the effect of each observed value on a policy's score and on its actions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.nn.inference import activate_genome
from neat_gym.policy.actions import convert_outputs_to_actions
from neat_gym.policy.policy import Policy
from neat_gym.policy.spaces import Choices, count_values, get_leaves
from neat_gym.rollout.evaluation import compute_full_returns, compute_standard_error
from neat_gym.rollout.requests import RolloutRequest, Trajectory
from neat_gym.rollout.runner import EnvRunner
from neat_gym.storage.export.description import PolicyDescription

AUTO_STEPS = 300_000
MIN_EPISODES = 5
MAX_EPISODES = 100
"""By default, all inputs together take about `AUTO_STEPS`, with this range of episodes for each."""
MAX_RECORDED_STEPS = 20_000
RESPONSE_POINTS = 21
RESPONSE_SAMPLES = 256
_HELD_SCALE = 2.0**-40


class ObservedValue(NamedTuple):
    """One number of the observation. A discrete one has an input for each of its options."""

    name: str
    inputs: range
    first_option: int | None


class Response(NamedTuple):
    """The mean action as one observed value is set to each of `values`, in the states seen.

    `actions` has a column for each output: a continuous action, or an option's frequency.
    """

    values: np.ndarray
    actions: np.ndarray


def list_observed_values(description: PolicyDescription) -> list[ObservedValue]:
    """Return the values of a flat observation in order, with distinct names."""
    values: dict[str, ObservedValue] = {}
    start = 0
    for _, leaf in get_leaves(description.spec.observation_space):
        is_discrete = isinstance(leaf, Choices)
        for index in range(count_values(leaf)):
            size = leaf.sizes[index] if isinstance(leaf, Choices) else 1
            inputs = range(start, start + size)
            name = description.get_input_name(start)
            if is_discrete:
                prefix = name.rpartition(" ")[0]  # As in "position 3".
                if not description.get_input_name(inputs[-1]).startswith(f"{prefix} "):
                    prefix = ""
                name = "state" if prefix in ("", "input") else prefix
                name = f"input {name}" if name.isdigit() else name
            while name in values:
                name += f" ({len(values)})"
            values[name] = ObservedValue(
                name, inputs, leaf.starts[index] if isinstance(leaf, Choices) else None
            )
            start += size
    return list(values.values())


def record_episodes(policy: Policy, runner: EnvRunner, seed: int) -> list[Trajectory]:
    """Return about `MAX_RECORDED_STEPS` of `policy`, in batches that double."""
    trajectories: list[Trajectory] = []
    episode_count = 0
    step_count = 0
    while step_count < MAX_RECORDED_STEPS and episode_count < MAX_EPISODES:
        seeds = range(seed + episode_count, seed + 2 * episode_count + 2)
        request = replace(RolloutRequest.from_policy(policy, seeds, runner.horizon), record_every=1)
        result = runner.run_episodes(request.without_scoring(), backend="reference")
        trajectories += [item for item in result.sorted_trajectories if item.is_valid]
        episode_count += len(seeds)
        step_count += result.step_count
    if not trajectories:
        raise NeatGymError(
            f"All {episode_count} episodes of the champion had NaN or infinite values, or no step. "
            "Check it with evaluate."
        )
    return trajectories


def choose_episode_count(trajectories: Sequence[Trajectory], value_count: int) -> int:
    episode_length = np.mean([len(trajectory.rewards) for trajectory in trajectories])
    return int(
        np.clip(AUTO_STEPS / (episode_length * (1 + value_count)), MIN_EPISODES, MAX_EPISODES)
    )


def measure_importances(
    policy: Policy,
    runner: EnvRunner,
    values: Sequence[ObservedValue],
    *,
    means: np.ndarray,
    seeds: range,
    report: Callable[[str], object],
) -> dict[str, tuple[float, float | None]]:
    """Return the score that is lost while each value is held at `means`, and its standard error."""
    returns = compute_full_returns(policy, runner, seeds)
    genes = policy.genome.genes
    read_inputs = set(genes["source"][genes["enabled"]].tolist())
    importances = {}
    for position, value in enumerate(values, start=1):
        losses = np.zeros(len(seeds))
        if not read_inputs.isdisjoint(value.inputs):
            losses = returns - compute_full_returns(
                hold_inputs(policy, value.inputs, means), runner, seeds
            )
        importances[value.name] = float(losses.mean()), compute_standard_error(losses)
        report(f"{position} of {len(values)}: without {value.name}, {losses.mean():.4g} is lost")
    return importances


def hold_inputs(policy: Policy, inputs: range, means: np.ndarray) -> Policy:
    """Return `policy` with a normalizer that gives `inputs` their values at `means`, always."""
    spec = policy.spec
    scale = spec.scale.copy()
    mean = spec.mean.copy()
    scale[inputs] *= _HELD_SCALE
    mean[inputs] = means[inputs] - (means - spec.mean)[inputs] / _HELD_SCALE
    return Policy(policy.genome, replace(spec, mean=mean, scale=scale))


def measure_response(
    policy: Policy, observations: np.ndarray, action_masks: np.ndarray, value: ObservedValue
) -> Response:
    """Return the partial dependence (Friedman, 2001) on `value`, across `observations`."""
    columns = observations[:, value.inputs]
    if value.first_option is None:
        points = np.linspace(columns.min(), columns.max(), RESPONSE_POINTS)
        replacements = points[:, None]
    else:
        options = np.flatnonzero(columns.any(axis=0))
        points = value.first_option + options
        replacements = options[:, None] == np.arange(len(value.inputs))
    # A recurrent network needs consecutive steps.
    stride = 1 if policy.is_stateful else max(1, len(observations) // RESPONSE_SAMPLES)
    samples = observations[::stride][:RESPONSE_SAMPLES].copy()
    masks = action_masks[::stride][:RESPONSE_SAMPLES]
    actions = []
    for index, replacement in enumerate(replacements):
        if value.first_option is not None and len(value.inputs) == observations.shape[1]:
            # The value is the whole state, so it determines the mask.
            masks = action_masks[columns[:, options[index]].argmax()]
        samples[:, value.inputs] = replacement
        outputs = activate_genome(policy.genome, policy.spec.normalize_observations(samples))
        outputs = np.where(masks, outputs, -np.inf)
        actions.append(convert_outputs_to_actions(policy.spec.heads, outputs).mean(axis=0))
    return Response(points, np.array(actions))


def tabulate_actions(
    trajectories: Sequence[Trajectory], values: Sequence[ObservedValue]
) -> dict[tuple[int, ...], int]:
    """Return the most frequent option in each visited state. All `values` are discrete."""
    observations = np.concatenate([trajectory.observations[:-1] for trajectory in trajectories])
    actions = np.concatenate([trajectory.actions for trajectory in trajectories])
    states = np.column_stack(
        [
            observations[:, value.inputs].argmax(axis=1) + (value.first_option or 0)
            for value in values
        ]
    )
    visited_states, state_indices = np.unique(states, axis=0, return_inverse=True)
    counts = np.zeros((len(visited_states), actions.shape[1]))
    np.add.at(counts, state_indices, actions)
    return dict(
        zip(map(tuple, visited_states.tolist()), counts.argmax(axis=1).tolist(), strict=True)
    )
