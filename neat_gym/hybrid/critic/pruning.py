"""Removing the links of an actor's genome that hardly affect its actions."""

import numpy as np

from neat_gym.evolution.editing import remove_genes, remove_unused_nodes
from neat_gym.nn.genomes import NODE, Genomes
from neat_gym.nn.inference import activate_genome
from neat_gym.policy.actions import (
    convert_actions_to_outputs,
    convert_outputs_to_actions,
    count_head_outputs,
)
from neat_gym.policy.spec import PolicySpec

CONTINUOUS_TOLERANCE = 0.03
"""The RMS change in a continuous action that pruning may cause, as a fraction of half its range."""
DISCRETE_TOLERANCE = 0.01
"""The fraction of discrete actions that pruning may change."""
_BISECTION_STEPS = 7


def prune_genome(
    genome: Genomes,
    *,
    saliencies: np.ndarray,
    spec: PolicySpec,
    inputs: np.ndarray,
    action_masks: np.ndarray | bool,
) -> Genomes:
    """Remove the least salient links, as many as the tolerances allow.

    Args:
        genome: The actor.
        saliencies: The importance of each gene.
        spec: Decodes the outputs into actions.
        inputs: The normalized observations at which actions are compared: (samples, inputs).
        action_masks: The allowed options at each of them, or True if all are allowed.
    """
    heads = spec.heads
    link_indices = np.flatnonzero(genome.genes["source"] != NODE)
    link_indices = link_indices[saliencies[link_indices].argsort(kind="stable")]
    is_discrete = heads["options"].repeat(count_head_outputs(heads)) > 0
    # A changed discrete action changes two one-hot values.
    error_weights = np.where(is_discrete, 0.5 / DISCRETE_TOLERANCE, CONTINUOUS_TOLERANCE**-2)
    error_weights /= len(heads)

    def compute_actions(actor: Genomes) -> np.ndarray:
        outputs = np.where(action_masks, activate_genome(actor, inputs), -np.inf)
        return convert_actions_to_outputs(heads, convert_outputs_to_actions(heads, outputs))

    expected_actions = compute_actions(genome)
    pruned_genome = genome
    low = 0
    high = len(link_indices)
    for _ in range(_BISECTION_STEPS):
        removed_count = (low + high) // 2
        candidate = remove_genes(genome, np.sort(link_indices[:removed_count]))
        error = (error_weights * (compute_actions(candidate) - expected_actions) ** 2).sum()
        if error <= len(inputs):
            pruned_genome = candidate
            low = removed_count
        else:
            high = removed_count
    return remove_unused_nodes(pruned_genome)
