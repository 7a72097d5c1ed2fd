"""A population's genomes, stored contiguously in one array of genes.

Nodes and links are both genes, and take their innovation numbers from one counter, so a bias is
mutated, recombined and compared exactly like a weight. A node's id is its innovation number. Inputs
have the ids from 0 and no genes; outputs have the next ids. See `invariants.py` for the rules that
every genome satisfies.

A new node attribute needs a field in `GENE` and in the node records of `batch.py`, and support in
`backpropagation.py`, in mutation, crossover and distance (`evolution/`), and in `storage/`: the
schemas, a migration and each exporter. A new activation needs only `register_activation`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from neat_gym.activations.registry import (
    ActivationDefinition,
    get_activation_code,
    get_activation_definitions,
    register_definitions,
)
from neat_gym.config import Config
from neat_gym.config.fields import AGGREGATIONS
from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.nn.jit import helper, kernel

NODE = -1
"""The `source` of a node gene."""
INPUT_DEPTH = 0.0
OUTPUT_DEPTH = 1.0
MAX_INITIAL_GENES = 50_000_000
"""The maximum gene count of an initial population. One copy of it takes 1.2 GB."""

type Role = Literal["free", "leak", "fixed", "quantity"]
ROLES: tuple[Role, ...] = get_args(Role.__value__)
"""What a gene is for:

- free: an ordinary node or link.
- leak: a self link that makes its node a leaky integrator, with the time constant exp(|weight|).
- fixed: an output, or a link into it, that decodes a quantity. Neither ever changes.
- quantity: the hidden node that such outputs decode. It is never deleted, and stays a linear sum.
"""
FREE, LEAK, FIXED, QUANTITY = range(len(ROLES))
MAX_LOG_TIME_CONSTANT = 12.0
"""With a longer time constant, one step's change would be lost to float32 rounding."""

GENE = np.dtype(
    [
        ("innovation", np.int32),  # For a node, its id.
        ("source", np.int32),  # For a node, NODE.
        ("target", np.int32),  # For a node, its id.
        ("weight", np.float32),  # For a node, its bias.
        ("depth", np.float32),  # Nodes only.
        ("activation", np.uint8),  # Nodes only.
        ("enabled", np.bool_),  # Always true for a node.
        ("aggregation", np.uint8),  # Nodes only.
        ("role", np.uint8),  # An index into `ROLES`.
    ],
    align=True,
)
type Gene = Any
"""A record of dtype `GENE`."""


class GeneValues(NamedTuple):
    """The fields of `GENE` as Python values. The defaults are those of an ordinary link."""

    innovation: int
    source: int
    target: int
    weight: float
    depth: float = 0.0
    activation: int = 0
    enabled: bool = True
    aggregation: int = 0
    role: int = FREE


@dataclass(frozen=True, eq=False)
class Genomes:
    """A batch of genomes. Genome i is `genes[starts[i]:starts[i + 1]]`, sorted by innovation."""

    n_inputs: int
    n_outputs: int
    genes: np.ndarray
    """(total genes,) of dtype `GENE`."""
    starts: np.ndarray
    """(genomes + 1,) int64 offsets into `genes`."""

    def __reduce__(self) -> tuple[Any, ...]:
        definitions = get_activation_definitions(self.genes["activation"])
        arguments = self.n_inputs, self.n_outputs, self.genes, self.starts, definitions
        return _unpickle_genomes, arguments

    def __len__(self) -> int:
        return len(self.starts) - 1

    def get_genes(self, index: int) -> np.ndarray:
        """Return a view of the genes of the genome at `index`."""
        return self.genes[self.starts[index] : self.starts[index + 1]]

    def sizes(self) -> np.ndarray:
        """Return the gene count of each genome."""
        return self.starts[1:] - self.starts[:-1]

    def count_nodes(self) -> np.ndarray:
        """Return the number of hidden and output nodes of each genome."""
        return np.add.reduceat(self.genes["source"] == NODE, self.starts[:-1])

    def complexity(self) -> tuple[int, int]:
        """Return the numbers of hidden nodes and of enabled links, summed over all genomes."""
        node_count = int(np.count_nonzero(self.genes["source"] == NODE))
        enabled_gene_count = int(np.count_nonzero(self.genes["enabled"]))
        return node_count - self.n_outputs * len(self), enabled_gene_count - node_count

    def take(self, indices: Sequence[int] | np.ndarray) -> Genomes:
        """Copy the genomes at `indices` into a new batch."""
        index_array = np.asarray(indices, np.int64)
        genes, starts = gather_genes(
            self.genes, self.starts[index_array], self.starts[index_array + 1]
        )
        return replace(self, genes=genes, starts=starts)

    def copy_genome(self, index: int) -> Genomes:
        """Copy the genome at `index` into a batch of size 1."""
        genes = _copy_genes(self.get_genes(index))
        return Genomes(self.n_inputs, self.n_outputs, genes, np.array([0, len(genes)], np.int64))

    def with_weights(self, weights: np.ndarray) -> Genomes:
        """Return a copy whose biases and weights are `weights`, of shape (total genes,)."""
        genes = _copy_genes(self.genes)
        genes["weight"] = weights
        return replace(self, genes=genes)

    def with_weights_from(self, mask: np.ndarray, source: Genomes) -> Genomes:
        """Return a copy in which the genomes selected by `mask` take their weights from `source`.

        `mask` has shape (genomes,), and `source` must have the same topologies as this batch.
        """
        gene_mask = mask.repeat(self.sizes())
        return self.with_weights(np.where(gene_mask, source.genes["weight"], self.genes["weight"]))

    def replace_genomes(self, indices: np.ndarray, replacements: Genomes) -> Genomes:
        """Return a copy in which `replacements` substitute for the genomes at `indices`."""
        source_indices = np.arange(len(self))
        source_indices[indices] = len(self) + np.arange(len(replacements))
        return concatenate_genomes([self, replacements]).take(source_indices)


def _unpickle_genomes(
    n_inputs: int,
    n_outputs: int,
    genes: np.ndarray,
    starts: np.ndarray,
    definitions: list[ActivationDefinition],
) -> Genomes:
    if definitions:
        genes["activation"] = register_definitions(definitions)[genes["activation"]]
    return Genomes(n_inputs, n_outputs, genes, starts)


def _copy_genes(genes: np.ndarray) -> np.ndarray:
    # NumPy copies raw bytes ten times as fast as structured records.
    return genes.view(np.uint8).copy().view(GENE)


def create_genome(n_inputs: int, n_outputs: int, genes: Iterable[GeneValues]) -> Genomes:
    """Return a batch of the one genome that has `genes`, which may be in any order."""
    array = np.array(sorted(map(tuple, genes)), GENE)
    return Genomes(n_inputs, n_outputs, array, starts=np.array([0, len(array)], np.int64))


def compute_starts(sizes: np.ndarray) -> np.ndarray:
    """Return the (len(sizes) + 1,) offsets of contiguous segments of the lengths `sizes`."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=starts[1:])
    return starts


def gather_genes(
    genes: np.ndarray, source_starts: np.ndarray, source_stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate the segments `genes[start:stop]`. Return the copy and each segment's offset."""
    output_starts = compute_starts(source_stops - source_starts)
    output = np.empty(output_starts[-1], GENE)
    _copy_segments(genes, source_starts, output, output_starts)
    return output, output_starts


def concatenate_genomes(batches: Sequence[Genomes]) -> Genomes:
    """Return one batch with the genomes of all `batches`, in order."""
    genes = np.concatenate([batch.genes.view(np.uint8) for batch in batches]).view(GENE)
    starts = compute_starts(np.concatenate([batch.sizes() for batch in batches]))
    return replace(batches[0], genes=genes, starts=starts)


def get_direct_link_innovation(n_outputs: int, source: Any, target: Any) -> Any:
    """Return the innovation number reserved for the link from input `source` to output `target`.

    `source` and `target` are node ids, or arrays of them.
    """
    return (source + 1) * n_outputs + target


def count_initial_genes(n_inputs: int, n_outputs: int, config: Config) -> int:
    """Return the gene count of a fully connected initial genome."""
    return (n_inputs + 1) * n_outputs + config.initial_nodes * (n_inputs + n_outputs + 1)


def create_minimal_genomes(
    n_inputs: int, n_outputs: int, count: int, config: Config, rng: np.random.Generator
) -> Genomes:
    """Create `count` genomes without hidden nodes, with Gaussian biases and weights.

    Each genome has a random fraction `config.initial_links` of the input-to-output links.
    """
    n_inputs = validate_integer("n_inputs", n_inputs, minimum=1)
    n_outputs = validate_integer("n_outputs", n_outputs, minimum=1)
    if count * count_initial_genes(n_inputs, n_outputs, config) > MAX_INITIAL_GENES:
        raise NeatGymError(
            f"{count:,} genomes of {n_inputs:,} inputs and {n_outputs:,} outputs exceed the limit "
            f"of {MAX_INITIAL_GENES:,} genes. Use a smaller population, or fewer inputs or outputs."
        )
    dense_genes = _create_dense_genes(n_inputs, n_outputs, config)
    genome_size = n_outputs + round(config.initial_links * (n_inputs * n_outputs))
    gene_indices = np.tile(np.arange(len(dense_genes), dtype=np.int32), (count, 1))
    if genome_size < len(dense_genes):
        gene_indices[:, n_outputs:] = rng.permuted(gene_indices[:, n_outputs:], axis=1)
        gene_indices = np.sort(gene_indices[:, :genome_size], axis=1)
    genes = dense_genes.take(gene_indices.ravel())
    genes["weight"] = config.weight_scale * rng.standard_normal(len(genes), np.float32)
    starts = np.arange(count + 1, dtype=np.int64) * genome_size
    return Genomes(n_inputs, n_outputs, genes, starts)


def _create_dense_genes(n_inputs: int, n_outputs: int, config: Config) -> np.ndarray:
    """Return the output nodes and all input-to-output links, with zero weights."""
    genes = np.zeros(n_outputs + n_inputs * n_outputs, GENE)
    genes["source"] = np.repeat(np.arange(NODE, n_inputs), n_outputs)
    genes["target"] = np.tile(n_inputs + np.arange(n_outputs), n_inputs + 1)
    genes["innovation"] = get_direct_link_innovation(n_outputs, genes["source"], genes["target"])
    genes["enabled"] = True
    genes["depth"][:n_outputs] = OUTPUT_DEPTH
    genes["activation"][:n_outputs] = get_activation_code(config.output_activation)
    if config.initial_aggregation != "auto":
        genes["aggregation"][:n_outputs] = AGGREGATIONS.index(config.initial_aggregation)
    return genes


@helper
def compute_time_constant(leak_weight: float) -> float:
    """Return the time constant in steps, at least 1, that the weight of a leak link encodes."""
    return math.exp(min(abs(leak_weight), MAX_LOG_TIME_CONSTANT))


@helper
def find_gene(genes: np.ndarray, innovation: int) -> int:
    """Binary-search one genome's `genes` for `innovation`. Return its index, or -1."""
    low = 0
    high = len(genes)
    while low < high:
        middle = (low + high) >> 1
        if genes[middle]["innovation"] < innovation:
            low = middle + 1
        else:
            high = middle
    return low if low < len(genes) and genes[low]["innovation"] == innovation else -1


@kernel
def _copy_segments(
    genes: np.ndarray, source_starts: np.ndarray, output: np.ndarray, output_starts: np.ndarray
) -> None:
    for segment in range(len(source_starts)):
        for offset in range(output_starts[segment + 1] - output_starts[segment]):
            output[output_starts[segment] + offset] = genes[source_starts[segment] + offset]
