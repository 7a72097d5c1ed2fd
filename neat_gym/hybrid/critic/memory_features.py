"""Moving averages of the observations, which give the learner's dense networks a memory.

The learner reads them as further observed values, so it needs no backpropagation through time. In
the genome that it proposes they are leaky integrators, whose time constants evolution can tune.
"""

import math
from dataclasses import replace

import numpy as np

from neat_gym.config import Config
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.evolution.rescaling import InputChange
from neat_gym.nn.genomes import GENE, LEAK, NODE, GeneValues, Genomes
from neat_gym.nn.jit import kernel
from neat_gym.policy.policy import Policy
from neat_gym.policy.spaces import Box
from neat_gym.policy.spec import PolicySpec

TIME_CONSTANTS = np.array([2.0, 8.0, 64.0])
"""The first average is read as its difference from the observation, which estimates a velocity."""
_AVERAGE_DEPTH = 2.0**-10
_DIFFERENCE_DEPTH = 2.0**-9


def has_memory_features(spec: PolicySpec, config: Config) -> bool:
    """Return whether the learner of a run with `spec` and `config` reads moving averages."""
    return config.uses_time_constants and not (spec.image_spec or config.tuning)


def get_learner_spec(spec: PolicySpec, config: Config) -> PolicySpec:
    """Return the spec of the learner's own networks, whose observation has any moving averages."""
    if not has_memory_features(spec, config):
        return spec
    size = (1 + len(TIME_CONSTANTS)) * len(spec.mean)
    return replace(
        spec, observation_space=Box.from_size(size), mean=np.zeros(size), scale=np.ones(size)
    )


def append_features(observations: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return an episode's `observations` (steps, n), followed by each average's n columns.

    The averages start at `mean`, as do integrators of inputs that are centred on it.
    """
    features = np.zeros((len(observations), 1 + len(TIME_CONSTANTS), len(mean)))
    features[:, 0] = observations
    _fill_averages(features, mean.astype(float), 1 / TIME_CONSTANTS)
    features[:, 1] = features[:, 0] - features[:, 1]
    return features.reshape(len(observations), -1).astype(np.float32)


def attach_integrators(actor: Policy, env_spec: PolicySpec) -> Policy:
    """Return the policy for `env_spec` that computes the features, and passes them to `actor`."""
    n_inputs = len(env_spec.mean)
    means = actor.spec.mean.reshape(-1, n_inputs)
    scales = actor.spec.scale.reshape(-1, n_inputs)
    # A node's value is its feature in the units of the normalized observation.
    origins = np.tile(means[0], (len(means), 1))
    origins[1] = 0
    change = InputChange((scales / scales[0]).ravel(), ((origins - means) * scales).ravel())
    genome = _convert_features_to_nodes(change.compensate_genomes(actor.genome), n_inputs)
    return Policy(genome, replace(env_spec, mean=means[0], scale=scales[0]))


def _convert_features_to_nodes(actor: Genomes, n_inputs: int) -> Genomes:
    """Return `actor` with hidden nodes in place of the inputs from `n_inputs` on that it reads."""
    n_outputs = actor.n_outputs
    genes = actor.genes.copy()
    # The new order of ids is: inputs, outputs, features, the first averages, the actor's nodes.
    feature_count = actor.n_inputs - n_inputs
    first_feature_id = n_inputs + n_outputs
    for field in ("source", "target"):
        ids = genes[field]
        genes[field] = np.select(
            [ids < n_inputs, ids < actor.n_inputs, ids < actor.n_inputs + n_outputs],
            [ids, ids + n_outputs, ids - feature_count],
            ids + n_inputs,
        )
    feature_indices = np.unique(genes["source"]) - first_feature_id
    new_genes = []
    for index in feature_indices[(feature_indices >= 0) & (feature_indices < feature_count)]:
        average_index, input_id = divmod(int(index), n_inputs)
        node_id = first_feature_id + int(index)
        average_id = node_id
        if average_index == 0:
            average_id = node_id + feature_count
            new_genes += [
                GeneValues(0, NODE, node_id, 0.0, _DIFFERENCE_DEPTH),
                GeneValues(0, input_id, node_id, 1.0),
                GeneValues(0, average_id, node_id, -1.0),
            ]
        new_genes += [
            GeneValues(0, NODE, average_id, 0.0, _AVERAGE_DEPTH),
            GeneValues(0, input_id, average_id, 1.0),
            GeneValues(
                0, average_id, average_id, math.log(TIME_CONSTANTS[average_index]), role=LEAK
            ),
        ]
    genes = np.concatenate([genes, np.array(new_genes, GENE)], dtype=GENE)
    genes["innovation"] = genes["target"]  # This is correct for nodes. Links are renumbered below.
    genes = genes[genes["target"].argsort(kind="stable")]
    genome = Genomes(n_inputs, n_outputs, genes=genes, starts=np.array([0, len(genes)]))
    return InnovationTracker.from_sizes(n_inputs, n_outputs).renumber_genome(genome)


@kernel
def _fill_averages(features: np.ndarray, initial_values: np.ndarray, rates: np.ndarray) -> None:
    """Write the moving averages of `features[:, 0]` to `features[:, 1:]`."""
    for index in range(len(rates)):
        for column in range(len(initial_values)):
            average = initial_values[column]
            for step in range(len(features)):
                average += rates[index] * (features[step, 0, column] - average)
                features[step, 1 + index, column] = average
