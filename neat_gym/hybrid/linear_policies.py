"""Sparse linear imitations of a policy, by orthogonal matching pursuit."""

from collections.abc import Sequence

import numpy as np

from neat_gym.nn.genomes import (
    NODE,
    OUTPUT_DEPTH,
    GeneValues,
    Genomes,
    create_genome,
    get_direct_link_innovation,
)
from neat_gym.policy.actions import convert_actions_to_outputs
from neat_gym.policy.policy import Policy
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.requests import Trajectory

INPUT_COUNTS = 1, 2, 4, 8, 16


def fit_linear_policies(
    trajectories: Sequence[Trajectory], spec: PolicySpec, *, has_biases: bool = True
) -> list[Policy]:
    """Return a least-squares fit of the actions in `trajectories`, for each of `INPUT_COUNTS`.

    Each further input is the one that correlates most with what the earlier ones leave unexplained.
    """
    observations = np.concatenate([trajectory.observations[:-1] for trajectory in trajectories])
    actions = np.concatenate([trajectory.actions for trajectory in trajectories])
    inputs = spec.normalize_observations(observations).astype(float)
    targets = convert_actions_to_outputs(spec.heads, actions)
    centred_inputs = inputs - inputs.mean(axis=0)
    variances = np.square(centred_inputs).mean(axis=0)
    is_available = variances > 1e-12

    policies = []
    input_ids: list[int] = []
    residuals = targets - targets.mean(axis=0)
    while is_available.any() and len(input_ids) < max(INPUT_COUNTS):
        gains = np.square(centred_inputs.T @ residuals).sum(axis=1) / variances.clip(min=1e-12)
        input_ids.append(int(np.where(is_available, gains, -1).argmax()))
        is_available[input_ids[-1]] = False
        features = np.column_stack([np.full(len(inputs), float(has_biases)), inputs[:, input_ids]])
        coefficients, *_ = np.linalg.lstsq(features, targets, rcond=1e-4)
        residuals = targets - features @ coefficients
        if len(input_ids) in INPUT_COUNTS:
            genome = _create_linear_genome(inputs.shape[1], input_ids, coefficients)
            policies.append(Policy(genome, spec))
    return policies


def _create_linear_genome(n_inputs: int, input_ids: list[int], coefficients: np.ndarray) -> Genomes:
    """`coefficients` has a row of biases, and then a row of weights for each of `input_ids`."""
    n_outputs = coefficients.shape[1]
    genes = []
    for output_id, (bias, *weights) in enumerate(coefficients.T, start=n_inputs):
        genes.append(GeneValues(output_id, NODE, output_id, bias, OUTPUT_DEPTH))
        for input_id, weight in zip(input_ids, weights, strict=True):
            innovation = get_direct_link_innovation(n_outputs, input_id, output_id)
            genes.append(GeneValues(innovation, input_id, output_id, weight))
    return create_genome(n_inputs, n_outputs, genes)
