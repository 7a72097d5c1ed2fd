"""Supervised datasets: validation, and packing into SIMD lanes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.nn.genomes import Genomes, compute_starts
from neat_gym.nn.lanes import LANES, allocate_lanes
from neat_gym.nn.losses import SQUARED_ERROR, select_loss_heads


class PackedDataset(NamedTuple):
    """A dataset in SIMD layout.

    A minibatch is a range of tiles. A tile holds up to 16 sequences, one in each lane, as a range
    of frames. A frame is one time step of those sequences.
    """

    frames: np.ndarray
    """(frames, inputs + outputs + 1, LANES): inputs, targets and sample weight (0 for padding)."""
    tile_starts: np.ndarray
    """(tiles + 1,) offsets into `frames`."""
    batch_starts: np.ndarray
    """(minibatches + 1,) offsets into the tiles."""
    batch_sizes: np.ndarray
    """(minibatches,) sample counts."""
    heads: np.ndarray


@dataclass(frozen=True, eq=False)
class Dataset:
    """Sequences of inputs and targets, concatenated along the sample axis."""

    inputs: np.ndarray
    """(samples, inputs)"""
    targets: np.ndarray
    """(samples, outputs)"""
    heads: np.ndarray
    """The loss of each group of outputs; see `losses.py`."""
    lengths: np.ndarray
    """(sequences,) sample counts. The hidden state is zero at the start of each sequence."""
    weights: np.ndarray | float = 1.0
    """The weight of each sample in the loss."""

    @classmethod
    def from_arrays(cls, dataset: Any, genomes: Genomes, loss: str) -> Dataset:
        """Validate a user's `dataset`, a pair (inputs, targets), for `genomes` and `loss`."""
        if not isinstance(dataset, tuple | list) or len(dataset) != 2:
            raise NeatGymError("dataset must be a pair of arrays: (inputs, targets).")
        inputs = to_finite_array("inputs", dataset[0])
        targets = to_finite_array("targets", dataset[1])
        n_inputs = genomes.n_inputs
        n_outputs = genomes.n_outputs
        if inputs.ndim not in (2, 3) or inputs.shape[-1] != n_inputs:
            raise NeatGymError(
                f"The inputs have shape {inputs.shape}, but the network has {n_inputs} inputs. "
                f"Give (samples, {n_inputs}), or (sequences, steps, {n_inputs})."
            )
        heads = select_loss_heads(loss, genomes)
        targets = _validate_targets(targets, (*inputs.shape[:-1], n_outputs), heads)
        sequence_count = inputs.shape[0] if inputs.ndim == 3 else 1
        return cls(
            inputs=inputs.reshape(-1, n_inputs),
            targets=targets.reshape(-1, n_outputs),
            heads=heads,
            lengths=np.full(sequence_count, inputs.shape[-2]),
        )

    def pack_lanes(
        self, keep_sequences: bool, batch_size: int | None, rng: np.random.Generator
    ) -> PackedDataset:
        """Shuffle whole sequences into minibatches of about `batch_size` samples.

        Unless `keep_sequences` is true, each sample is a sequence of length 1. If `batch_size` is
        None, there is one minibatch, and nothing is shuffled.
        """
        sample_count = len(self.inputs)
        lengths = self.lengths if keep_sequences else np.ones(sample_count, np.int64)
        order = np.arange(len(lengths)) if batch_size is None else rng.permutation(len(lengths))
        source_starts = compute_starts(lengths)[order]
        lengths = lengths[order]
        shuffled_starts = compute_starts(lengths)[:-1]

        # Assign each sequence to a minibatch, a tile and a lane.
        _, first_sequences, sequence_counts = np.unique(
            shuffled_starts // (batch_size or sample_count), return_index=True, return_counts=True
        )
        indices_in_batch = np.arange(len(lengths)) - first_sequences.repeat(sequence_counts)
        batch_starts = compute_starts(-(-sequence_counts // LANES))
        tile_indices = batch_starts[:-1].repeat(sequence_counts) + indices_in_batch // LANES
        lane_indices = indices_in_batch % LANES
        tile_lengths = np.maximum.reduceat(lengths, np.flatnonzero(lane_indices == 0))
        tile_starts = compute_starts(tile_lengths)

        # Copy each sample to its frame and lane.
        time_steps = np.arange(sample_count) - shuffled_starts.repeat(lengths)
        frame_indices = tile_starts[tile_indices].repeat(lengths) + time_steps
        sample_indices = source_starts.repeat(lengths) + time_steps
        weights = np.broadcast_to(np.float32(self.weights), sample_count)
        samples = np.column_stack([self.inputs, self.targets, weights])
        frames = allocate_lanes(tile_starts[-1], samples.shape[1])
        frames[frame_indices, :, lane_indices.repeat(lengths)] = samples[sample_indices]
        return PackedDataset(
            frames=frames,
            tile_starts=tile_starts,
            batch_starts=batch_starts,
            batch_sizes=np.add.reduceat(lengths, first_sequences),
            heads=self.heads.astype(np.int64),
        )


def to_finite_array(name: str, values: Any) -> np.ndarray:
    """Return `values` as a new float32 array, which must be non-empty and finite.

    `name` is the plural noun that error messages use for `values`.
    """
    try:
        with np.errstate(over="ignore"):
            array = np.array(values, np.float32, ndmin=1)
    except TypeError, ValueError:
        raise NeatGymError(f"The {name} must be numbers, in rows of equal length.") from None
    if not array.size:
        raise NeatGymError(f"The {name} are empty. Give at least one sample.")
    invalid_indices = np.argwhere(~np.isfinite(array))
    if len(invalid_indices):
        raise NeatGymError(
            f"The {name} contain NaN or infinity, first at {invalid_indices[0].tolist()}. "
            "Remove that sample."
        )
    return array


def _validate_targets(
    targets: np.ndarray, expected_shape: tuple[int, ...], heads: np.ndarray
) -> np.ndarray:
    """Return `targets` in `expected_shape`, with class indices converted to one-hot vectors."""
    n_outputs = expected_shape[-1]
    is_cross_entropy = heads[0] != SQUARED_ERROR
    lacks_output_axis = targets.shape == expected_shape[:-1]
    if lacks_output_axis and n_outputs == 1:
        targets = targets[..., None]
    elif lacks_output_axis and is_cross_entropy:
        targets = (targets[..., None] == np.arange(n_outputs)).astype(np.float32)
        _check_probabilities(targets, must_sum_to_unity=True)
    if targets.shape != expected_shape:
        raise NeatGymError(
            f"The targets have shape {targets.shape}. Give one for each sample and each of "
            f"the network's outputs: {expected_shape}."
        )
    if is_cross_entropy:
        _check_probabilities(targets, must_sum_to_unity=heads[0] > 0)
    return targets


def _check_probabilities(targets: np.ndarray, must_sum_to_unity: bool) -> None:
    is_out_of_range = ((targets < 0) | (targets > 1)).any()
    has_wrong_sum = must_sum_to_unity and not np.allclose(targets.sum(axis=-1), 1, atol=1e-3)
    if is_out_of_range or has_wrong_sum:
        raise NeatGymError(
            "For cross-entropy, targets must be probabilities: from 0 to 1 and, over several "
            "classes, summing to 1. Zero-based class indices are also accepted."
        )
