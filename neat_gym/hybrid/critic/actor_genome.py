"""Converting the dense actor to a genome."""

from dataclasses import dataclass

import numpy as np

from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.hybrid.critic.actor_network import ActorShape, get_actor_layer_starts
from neat_gym.hybrid.critic.buffers import Architecture
from neat_gym.hybrid.critic.matmul import from_tiles
from neat_gym.nn.activations import IDENTITY, SIGMOID, TANH
from neat_gym.nn.genomes import GENE, NODE, OUTPUT_DEPTH, Genomes, get_direct_link_innovation
from neat_gym.nn.lanes import LANES

_FIRST_DEPTH = 0.25 * OUTPUT_DEPTH
_SECOND_DEPTH = 0.5 * OUTPUT_DEPTH
_NOISE_DEPTH = 0.75 * OUTPUT_DEPTH


@dataclass(frozen=True, eq=False)
class GenomeTemplate:
    """The structure of the actor's genome, and the dense weight that each gene takes."""

    structure: Genomes
    """Each gene's weight is the factor on its dense weight."""
    weight_indices: np.ndarray
    """For each gene, an index into the flat dense weights."""

    @classmethod
    def for_champion(cls, architecture: Architecture) -> GenomeTemplate:
        """Return the template of the deterministic policy, whose output nodes do the squashing."""
        outputs = architecture.layout.outputs
        # A centre of 0.5 marks a range from 0 to 1, and (1 + tanh(x)) / 2 is sigmoid(2 x).
        is_sigmoid = outputs["centre"] != 0
        activations = np.select([is_sigmoid, outputs["is_squashed"]], [SIGMOID, TANH], IDENTITY)
        return cls._create_template(
            architecture.actor, activations, np.where(is_sigmoid, 2.0, 1.0), noise_count=0
        )

    @classmethod
    def for_exploration(cls, architecture: Architecture) -> GenomeTemplate:
        """Return the template of the stochastic policy, as `policy/exploration.py` expects it."""
        layout = architecture.layout
        return cls._create_template(
            architecture.actor,
            np.full(len(layout.outputs), IDENTITY),
            np.ones(len(layout.outputs)),
            noise_count=len(layout.continuous_outputs),
        )

    @classmethod
    def for_scores(cls, shape: ActorShape, output_count: int, gain: float) -> GenomeTemplate:
        """Return the template of a value network, whose linear outputs are scaled by `gain`."""
        return cls._create_template(
            shape, np.full(output_count, IDENTITY), np.full(output_count, gain), noise_count=0
        )

    def create_genome(self, weights: np.ndarray) -> Genomes:
        """Return the genome for one part of the actor's parameter array."""
        factors = self.structure.genes["weight"]
        return self.structure.with_weights(factors * weights.take(self.weight_indices))

    @classmethod
    def _create_template(
        cls,
        shape: ActorShape,
        output_activations: np.ndarray,
        output_gains: np.ndarray,
        noise_count: int,
    ) -> GenomeTemplate:
        n_inputs = shape.observation_size
        n_outputs = len(output_activations)
        first_id = InnovationTracker.from_sizes(n_inputs, n_outputs).next_id
        # The last unit of the first layer is the bias of the second.
        node_counts = [max(0, shape.hidden_count - 1), shape.hidden_count, noise_count]
        node_ids = first_id + np.arange(sum(node_counts))
        first_ids, second_ids, noise_ids = np.split(node_ids, np.cumsum(node_counts)[:-1])
        input_ids = np.arange(n_inputs)
        output_ids = n_inputs + np.arange(n_outputs)

        first_indices, second_indices, output_indices = _get_weight_indices(shape)
        output_sources = np.concatenate([second_ids, input_ids])
        layers = [
            _create_layer(input_ids, first_ids, first_indices, _FIRST_DEPTH, shape.activations),
            _create_layer(first_ids, second_ids, second_indices, _SECOND_DEPTH, shape.activations),
            _create_layer(
                output_sources, output_ids, output_indices, OUTPUT_DEPTH, output_activations
            ),
            _create_layer(
                output_sources,
                noise_ids,
                output_indices[:, n_outputs:],
                _NOISE_DEPTH,
                np.full(noise_count, IDENTITY),
            ),
        ]
        genes = np.concatenate([genes for genes, _ in layers], dtype=GENE)
        weight_indices = np.concatenate([indices for _, indices in layers])

        is_node = genes["source"] == NODE
        ends_at_output = genes["target"] < n_inputs + n_outputs
        genes["weight"][ends_at_output] = output_gains[genes["target"][ends_at_output] - n_inputs]
        if not shape.has_biases:
            genes["weight"][is_node] = 0
        genes["innovation"] = np.select(
            [is_node, ends_at_output & (genes["source"] < n_inputs)],
            [
                genes["target"],
                get_direct_link_innovation(n_outputs, genes["source"], genes["target"]),
            ],
            first_id + len(node_ids) + np.arange(len(genes)),
        )
        order = genes["innovation"].argsort()
        structure = Genomes(n_inputs, n_outputs, genes.take(order), np.array([0, len(genes)]))
        return cls(structure, weight_indices[order])


def _get_weight_indices(shape: ActorShape) -> list[np.ndarray]:
    """Return a matrix of shape (inputs, units) for each layer, of indices into the flat weights."""
    second_start, output_start, row_count = get_actor_layer_starts(shape)
    indices = np.arange(row_count * LANES).reshape(row_count, LANES)
    hidden_count = shape.hidden_count
    return [
        from_tiles(indices, shape.input_count, hidden_count),
        from_tiles(indices[second_start:], hidden_count, hidden_count),
        from_tiles(indices[output_start:], hidden_count + shape.input_count, shape.output_count),
    ]


def _create_layer(
    source_ids: np.ndarray,
    node_ids: np.ndarray,
    weight_indices: np.ndarray,
    depth: float,
    activations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the genes of `node_ids` and of their links from all `source_ids`, and their indices.

    The last row of `weight_indices` has the biases.
    """
    genes = np.zeros((1 + len(source_ids), len(node_ids)), GENE)
    genes["source"] = np.append(NODE, source_ids)[:, None]
    genes["target"] = node_ids
    genes["weight"] = 1
    genes["enabled"] = True
    genes["depth"][0] = depth
    genes["activation"][0] = activations[: len(node_ids)]
    rows = np.concatenate([weight_indices[-1:], weight_indices[: len(source_ids)]])
    return genes.ravel(), rows[:, : len(node_ids)].ravel()
