"""Innovation ids: within a run, the same structural change always gets the same id."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from neat_gym.nn.genomes import NODE, OUTPUT_DEPTH, Genomes, get_direct_link_innovation

_LINK = -1
"""In a key of `InnovationTracker.ids`, the split index that stands for the link itself."""
_MIN_PRUNE_THRESHOLD = 256


@dataclass
class InnovationTracker:
    """Assigns NEAT's innovation numbers to links and nodes.

    Attributes:
        ids: The id for each (source, target, split index). Index n is the node of that link's nth
            split, from 0. A link from an input to an output has a fixed id, and no entry.
        prune_threshold: The size of `ids` from which extinct genes are removed.
    """

    n_inputs: int
    n_outputs: int
    next_id: int
    ids: dict[tuple[int, int, int], int] = field(default_factory=dict)
    prune_threshold: int = _MIN_PRUNE_THRESHOLD

    @classmethod
    def from_sizes(cls, n_inputs: int, n_outputs: int) -> InnovationTracker:
        """Return a tracker with no history."""
        last_fixed_id = get_direct_link_innovation(
            n_outputs, n_inputs - 1, n_inputs + n_outputs - 1
        )
        return cls(n_inputs, n_outputs, next_id=last_fixed_id + 1)

    def get_link_ids(self, sources: np.ndarray, targets: np.ndarray) -> list[int]:
        """Return the ids of the links from `sources` to `targets`, assigning any that are new."""
        return [
            get_direct_link_innovation(self.n_outputs, source, target)
            if source < self.n_inputs and target < self.n_inputs + self.n_outputs
            else self._get_id((source, target, _LINK))
            for source, target in zip(sources.tolist(), targets.tolist(), strict=True)
        ]

    def get_split_ids(self, links: np.ndarray, split_index: int) -> list[int]:
        """Return the ids of the nodes that split `links` after `split_index` earlier splits."""
        pairs = zip(links["source"].tolist(), links["target"].tolist(), strict=True)
        return [self._get_id((source, target, split_index)) for source, target in pairs]

    def reserve_ids(self, count: int) -> np.ndarray:
        """Return `count` new ids for nodes that do not come from splitting a link in this run."""
        self.next_id += count
        return np.arange(self.next_id - count, self.next_id)

    def renumber_genome(self, genome: Genomes) -> Genomes:
        """Return a copy of `genome`, which is from another run, with the ids of this tracker."""
        genes = genome.genes.copy()
        is_node = genes["source"] == NODE
        old_hidden_ids = genes["innovation"][is_node][self.n_outputs :]
        new_hidden_ids = self.reserve_ids(len(old_hidden_ids))
        for endpoint in ("source", "target"):
            node_ids = genes[endpoint]
            is_hidden = node_ids >= self.n_inputs + self.n_outputs
            node_ids[is_hidden] = new_hidden_ids[old_hidden_ids.searchsorted(node_ids[is_hidden])]
        genes["innovation"][is_node] = genes["target"][is_node]
        links = genes[~is_node]
        genes["innovation"][~is_node] = self.get_link_ids(links["source"], links["target"])
        return replace(genome, genes=genes.take(genes["innovation"].argsort()))

    def copy_and_prune(self, batches: Iterable[Genomes]) -> InnovationTracker:
        """Return a copy. Each time `ids` has doubled, it keeps only the genes in `batches`."""
        if len(self.ids) < self.prune_threshold:
            return replace(self, ids=self.ids.copy())
        gene_ids = np.concatenate([genomes.genes["innovation"] for genomes in batches])
        live_ids = set(np.unique(gene_ids).tolist())
        ids = {key: gene_id for key, gene_id in self.ids.items() if gene_id in live_ids}
        return replace(self, ids=ids, prune_threshold=max(_MIN_PRUNE_THRESHOLD, 2 * len(ids)))

    def is_consistent(self, genomes: Genomes) -> bool:
        """Return whether this tracker agrees with `genomes`, so that no id can get two meanings."""
        genes = np.unique(genomes.genes[["innovation", "source", "target", "depth"]])
        is_node = genes["source"] == NODE
        links = genes[~is_node]
        hidden_ids = genes["innovation"][is_node & (genes["depth"] < OUTPUT_DEPTH)].tolist()
        tracked_ids = list(self.ids.values())
        tracked_link_ids = [gene_id for key, gene_id in self.ids.items() if key[-1] == _LINK]
        first_id = InnovationTracker.from_sizes(self.n_inputs, self.n_outputs).next_id
        copy = replace(self, ids=self.ids.copy())
        return (
            len(np.unique(genes["innovation"])) == len(genes)
            and len(set(tracked_ids)) == len(tracked_ids)
            and all(first_id <= gene_id < self.next_id for gene_id in tracked_ids + hidden_ids)
            and first_id <= self.next_id < 2**31
            and set(hidden_ids).isdisjoint(tracked_link_ids)
            and copy.get_link_ids(links["source"], links["target"]) == links["innovation"].tolist()
            and copy.next_id == self.next_id
        )

    def _get_id(self, key: tuple[int, int, int]) -> int:
        gene_id = self.ids.setdefault(key, self.next_id)
        if gene_id == self.next_id:
            self.next_id += 1
        return gene_id
