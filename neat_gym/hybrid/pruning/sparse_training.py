"""Training a network toward a link count: remove by saliency, regrow by gradient, and retrain.

The regrowth is that of RigL (Evci et al., 2020), which lets a direct link replace a longer path.
"""

import math
from dataclasses import dataclass

import numpy as np

from neat_gym.config import FineTuneOptions
from neat_gym.evolution.editing import insert_genes, limit_links, remove_genes, remove_unused_nodes
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.hybrid.pruning.saliency import Sensitivities
from neat_gym.nn.aggregations import SUM
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.genomes import FIXED, FREE, GENE, INPUT_DEPTH, NODE, Genomes
from neat_gym.nn.gradient_descent import train_networks

KEPT_FRACTION = 0.85
"""Of the links, in one round of removal. Above `LARGE_LINK_COUNT`, it is cubed."""
LARGE_LINK_COUNT = 600
SMALL_LINK_COUNT = 8
"""Above this size, only the network of every second round is scored."""
REWIRED_FRACTION = 0.1
"""A round removes this fraction of further links, and regrows as many."""
ROUND_STEPS = 600
BATCH_SIZE = 128
LEARNING_RATES = 1e-2, 2e-3


def count_links(genome: Genomes) -> int:
    return genome.complexity()[1]


def list_link_counts(link_count: int) -> list[int]:
    """Return the descending sizes to try for a network of `link_count` links, ending at 1."""
    link_counts = []
    while link_count > 1:
        link_count = reduce_link_count(link_count)
        if link_count > SMALL_LINK_COUNT:
            link_count = reduce_link_count(link_count)
        link_counts.append(link_count)
    return link_counts


@dataclass(frozen=True, eq=False)
class SparseTrainer:
    """Fits single genomes to `dataset`."""

    dataset: Dataset
    rng: np.random.Generator
    trains_biases: bool = True

    def shrink_genome(self, genome: Genomes, max_links: int) -> Genomes:
        """Return a retrained copy of `genome` with at most `max_links` enabled links."""
        genome = remove_unused_nodes(remove_genes(genome, np.flatnonzero(~genome.genes["enabled"])))
        link_count = count_links(genome)
        while link_count > max_links:
            link_count = max(max_links, reduce_link_count(min(link_count, count_links(genome))))
            genome = self.rewire_genome(genome, link_count)
        return genome

    def rewire_genome(self, genome: Genomes, link_count: int) -> Genomes:
        """Run one round, which leaves at most `link_count` links."""
        rewired_count = math.floor(REWIRED_FRACTION * link_count)
        genome = self._remove_links(genome, link_count - rewired_count)
        genome = self._train_genome(genome, ROUND_STEPS // 3, LEARNING_RATES[0])
        genome = self._grow_links(genome, link_count - count_links(genome))
        for learning_rate in LEARNING_RATES:
            genome = self._train_genome(genome, ROUND_STEPS, learning_rate)
        return genome

    def compute_loss(self, genome: Genomes) -> float:
        options = FineTuneOptions(steps=0, learning_rate=1)
        _, losses = train_networks(genome, self.dataset, options, self.rng, workers=1)
        return float(losses[0, 0])

    def _train_genome(self, genome: Genomes, step_count: int, learning_rate: float) -> Genomes:
        """Return the trained genome, unless its loss is no lower."""
        # Adam moves every weight by about the rate, so a large network needs a lower one.
        learning_rate *= min(1, math.sqrt(100 / len(genome.genes)))
        options = FineTuneOptions(step_count, learning_rate, batch_size=BATCH_SIZE)
        trained, losses = train_networks(
            genome, self.dataset, options, self.rng, workers=1, train_biases=self.trains_biases
        )
        return trained if losses[0, 1] < losses[0, 0] else genome

    def _remove_links(self, genome: Genomes, link_count: int) -> Genomes:
        """Remove the least salient links, and add their mean effect to their targets' biases."""
        genes = genome.genes
        sensitivities = Sensitivities.from_dataset(genome, self.dataset, self.rng)
        positions = np.flatnonzero((genes["source"] != NODE) & (genes["role"] == FREE))
        order = sensitivities.compute_saliencies(genes[positions]).argsort(kind="stable")
        positions = np.sort(positions[order[: max(0, count_links(genome) - link_count)]])
        genome = self._shift_biases(genome, genes[positions], sensitivities)
        genome = remove_unused_nodes(remove_genes(genome, positions))
        return remove_unused_nodes(limit_links(genome, link_count))

    def _shift_biases(
        self, genome: Genomes, links: np.ndarray, sensitivities: Sensitivities
    ) -> Genomes:
        if not self.trains_biases:
            return genome
        _, columns = sensitivities.locate_links(links)
        node_positions = genome.genes["innovation"].searchsorted(links["target"])
        is_sum = genome.genes["aggregation"][node_positions] == SUM
        weights = genome.genes["weight"].astype(float)
        np.add.at(
            weights,
            node_positions,
            np.where(is_sum, links["weight"] * sensitivities.means[columns], 0),
        )
        return genome.with_weights(weights)

    def _grow_links(self, genome: Genomes, count: int) -> Genomes:
        """Add up to `count` forward links into sums, with weights of 0."""
        if count <= 0:
            return genome
        genes = genome.genes
        nodes = genes[genes["source"] == NODE]
        sensitivities = Sensitivities.from_dataset(genome, self.dataset, self.rng)
        source_depths = np.append(np.full(genome.n_inputs, INPUT_DEPTH), nodes["depth"])
        is_target = (nodes["aggregation"] == SUM) & (nodes["role"] != FIXED)
        is_allowed = is_target[:, None] & (source_depths < nodes["depth"][:, None])
        is_allowed[sensitivities.locate_links(genes[genes["source"] != NODE])] = False
        gains = np.where(is_allowed, sensitivities.compute_gains(), 0).ravel()
        best_indices = np.argsort(-gains, kind="stable")[: min(count, np.count_nonzero(gains > 0))]
        rows, columns = np.unravel_index(best_indices, is_allowed.shape)

        links = np.zeros(len(rows), GENE)
        links["source"] = sensitivities.ids[columns]
        links["target"] = nodes["innovation"][rows]
        links["innovation"] = genes["innovation"][-1] + 1 + np.arange(len(links))
        links["enabled"] = True
        grown = insert_genes(genome, np.zeros(len(links), np.int64), links)
        return InnovationTracker.from_sizes(genome.n_inputs, genome.n_outputs).renumber_genome(
            grown
        )


def reduce_link_count(link_count: int) -> int:
    """Return the size after one round of removal."""
    fraction = KEPT_FRACTION**3 if link_count > LARGE_LINK_COUNT else KEPT_FRACTION
    return max(1, math.floor(fraction * link_count))
