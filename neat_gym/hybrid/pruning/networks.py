"""Pruning a network on a supervised dataset."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.evolution.editing import limit_links, remove_unused_nodes
from neat_gym.hybrid.pruning.sparse_training import SparseTrainer, count_links, list_link_counts
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.genomes import Genomes

SPLIT_FRACTIONS = 0.7, 0.85
"""Where the samples divide into those for training, for selecting, and for the reported losses."""
MIN_SEQUENCE_COUNT = 7


class PrunedNetworks(NamedTuple):
    genomes: list[Genomes]
    """From the largest, which is the original, to the smallest."""
    test_losses: list[float]
    selected_index: int


def prune_network(
    genome: Genomes, dataset: Dataset, tolerance: float, is_recurrent: bool
) -> PrunedNetworks:
    """Shrink `genome` in stages. Select the smallest that keeps its gain over a constant output."""
    rng = np.random.default_rng(0)
    trainer, selector, tester = (
        SparseTrainer(part, rng) for part in _split_dataset(dataset, is_recurrent, rng)
    )
    genomes = [genome]
    for link_count in list_link_counts(count_links(genome)):
        genomes.append(trainer.shrink_genome(genomes[-1], link_count))
    constant_genome = trainer.rewire_genome(remove_unused_nodes(limit_links(genomes[-1], 0)), 0)

    losses = np.array(list(map(selector.compute_loss, genomes)))
    gain = max(0.0, selector.compute_loss(constant_genome) - losses[0])
    selected_index = np.flatnonzero(losses <= losses[0] + tolerance * gain).max(initial=0)
    return PrunedNetworks(genomes, list(map(tester.compute_loss, genomes)), int(selected_index))


def _split_dataset(
    dataset: Dataset, keeps_sequences: bool, rng: np.random.Generator
) -> list[Dataset]:
    lengths = dataset.lengths if keeps_sequences else np.ones(len(dataset.inputs), np.int64)
    if len(lengths) < MIN_SEQUENCE_COUNT:
        unit = "sequences, of shape (sequences, steps, inputs)" if keeps_sequences else "samples"
        raise NeatGymError(
            f"The dataset has a length of {len(lengths)}, and prune holds a part of it out. Give "
            f"at least {MIN_SEQUENCE_COUNT} {unit}."
        )
    boundaries = [int(fraction * len(lengths)) for fraction in SPLIT_FRACTIONS]
    parts = []
    for indices in np.split(rng.permutation(len(lengths)), boundaries):
        is_included = np.isin(np.arange(len(lengths)), indices)
        rows = is_included.repeat(lengths)
        parts.append(
            replace(
                dataset,
                inputs=dataset.inputs[rows],
                targets=dataset.targets[rows],
                lengths=lengths[is_included],
            )
        )
    return parts
