"""How much a link matters to a network's loss, and how much a new one would lower it.

Both are second-order estimates with the Gauss-Newton matrix's diagonal, as in Optimal Brain Damage.
A source counts only by its deviation from its mean, since the target's bias can absorb the rest.
"""

from dataclasses import dataclass, replace

import numpy as np

from neat_gym.nn.batch import build_network_batch
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.genomes import NODE, Genomes
from neat_gym.nn.inference import BaseNetworks

SAMPLE_COUNT = 512
_BIAS_STEP = 1e-2
_CHUNK_SIZE = 32
"""The number of perturbed copies of a network that exist at once."""


@dataclass(frozen=True, eq=False)
class Sensitivities:
    """Tables for every pair of a source (an input or a node) and a target node.

    Attributes:
        ids: The ids of the inputs, and then of the nodes, ascending.
        means: (sources,): each source's mean value.
        gradients: (nodes, sources): the loss's derivative by the weight of that link.
        curvatures: (nodes, sources): its second derivative.
    """

    ids: np.ndarray
    means: np.ndarray
    gradients: np.ndarray
    curvatures: np.ndarray

    @classmethod
    def from_dataset(
        cls, genome: Genomes, dataset: Dataset, rng: np.random.Generator
    ) -> Sensitivities:
        """Measure `genome` on a sample of `dataset`, which is contiguous if it is recurrent."""
        batch = build_network_batch(genome)
        row_count = len(dataset.inputs)
        rows = rng.permutation(row_count)[:SAMPLE_COUNT]
        if batch.get_recurrent_mask()[0]:
            rows = np.arange(row_count)[-SAMPLE_COUNT:]
        inputs = dataset.inputs[rows]
        node_positions = np.flatnonzero(genome.genes["source"] == NODE)
        all_nodes = BaseNetworks(genome, replace(batch, n_outputs=len(node_positions)))
        node_values = all_nodes.activate(inputs)[0]
        outputs = node_values[:, : genome.n_outputs]

        jacobians = (_activate_perturbed(genome, node_positions, inputs) - outputs) / _BIAS_STEP
        errors, weighted_jacobians = _apply_loss(
            outputs, dataset.targets[rows], jacobians, dataset.heads
        )
        sample_weights = np.broadcast_to(dataset.weights, row_count)[rows] / len(rows)
        values = np.hstack([inputs, node_values], dtype=float)
        means = values.mean(axis=0)
        deviations = values - means
        return cls(
            ids=np.append(np.arange(genome.n_inputs), genome.genes["innovation"][node_positions]),
            means=means,
            gradients=((jacobians * errors).sum(axis=2) * sample_weights) @ deviations,
            curvatures=(np.square(weighted_jacobians).sum(axis=2) * sample_weights) @ deviations**2,
        )

    def locate_links(self, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and the columns of the link genes `links` in the tables."""
        input_count = len(self.ids) - len(self.gradients)
        return self.ids.searchsorted(links["target"]) - input_count, self.ids.searchsorted(
            links["source"]
        )

    def compute_saliencies(self, links: np.ndarray) -> np.ndarray:
        """Return the increase in the loss if each of `links` were removed."""
        return np.square(links["weight"], dtype=float) * self.curvatures[self.locate_links(links)]

    def compute_gains(self) -> np.ndarray:
        """Return the decrease in the loss if each pair were linked with the best weight."""
        return np.square(self.gradients) / (self.curvatures + 1e-3 * self.curvatures.mean() + 1e-30)


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the probabilities for each row of `logits`."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def _activate_perturbed(
    genome: Genomes, node_positions: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """Return the outputs (nodes, samples, outputs) with each node's bias raised in turn."""
    outputs = []
    for start in range(0, len(node_positions), _CHUNK_SIZE):
        positions = node_positions[start : start + _CHUNK_SIZE]
        copies = genome.take(np.zeros(len(positions), int))
        copies.genes["weight"][copies.starts[:-1] + positions] += _BIAS_STEP
        outputs.append(BaseNetworks(copies).activate(inputs))
    return np.concatenate(outputs)


def _apply_loss(
    outputs: np.ndarray, targets: np.ndarray, jacobians: np.ndarray, heads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the loss's gradient by `outputs`, and `jacobians` times the root of its Hessian.

    Binary cross-entropy is treated as a squared error.
    """
    errors = outputs - targets
    jacobians = jacobians.copy()
    stops = np.maximum(1, heads).cumsum()
    for option_count, stop in zip(heads, stops, strict=True):
        if option_count > 0:
            columns = slice(stop - option_count, stop)
            probabilities = compute_softmax(outputs[:, columns])
            errors[:, columns] = probabilities - targets[:, columns]
            jacobians[..., columns] -= (jacobians[..., columns] * probabilities).sum(
                2, keepdims=True
            )
            jacobians[..., columns] *= np.sqrt(probabilities)
    return errors, jacobians
