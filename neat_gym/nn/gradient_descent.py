"""Minibatch gradient descent on a whole population, with each network trained independently."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from neat_gym.config import FineTuneOptions
from neat_gym.nn.adam import compute_adam_step, compute_bias_corrections
from neat_gym.nn.backpropagation import backpropagate, copy_hidden_state
from neat_gym.nn.batch import NetworkBatch, build_network_batch, extract_gene_weights, forward
from neat_gym.nn.dataset import Dataset, PackedDataset
from neat_gym.nn.genomes import Genomes
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, Lanes, allocate_lanes, view_rows
from neat_gym.nn.losses import compute_loss, count_head_outputs
from neat_gym.nn.threads import ThreadPool

_FIRST_MOMENT = 0
_SECOND_MOMENT = 1
_TRAINING_STEP_COST = 3
"""The approximate cost of a forward and a backward pass, in forward passes."""


class _OptimizerConfig(NamedTuple):
    step_count: int
    learning_rate: float
    use_adam: bool
    train_biases: bool


class _Buffers(NamedTuple):
    """One thread's working memory. Parameters are ordered as biases by node, then weights."""

    activation_cache: np.ndarray
    """(1 + time steps, slots, LANES): a zero hidden state, then each time step's activations."""
    value_gradients: np.ndarray
    """(slots, LANES)"""
    parameter_gradients: np.ndarray
    """(parameters, LANES)"""
    moments: np.ndarray
    """(parameters, 2): Adam's first and second moments."""


def train_networks(
    genomes: Genomes,
    dataset: Dataset,
    options: FineTuneOptions,
    rng: np.random.Generator,
    workers: int,
    train_biases: bool = True,
) -> tuple[Genomes, np.ndarray]:
    """Train copies of `genomes` on `dataset`, in `workers` threads. `rng` shuffles the dataset.

    Returns:
        The trained genomes, and the mean loss on the whole dataset before and after training, as
        an array of shape (genomes, 2).
    """
    batch = build_network_batch(genomes)
    is_recurrent = bool(batch.get_recurrent_mask().any())
    packed = dataset.pack_lanes(is_recurrent, options.batch_size, rng)
    optimizer = _OptimizerConfig(
        step_count=options.steps,
        learning_rate=options.learning_rate,
        use_adam=options.optimiser == "adam",
        train_biases=train_biases,
    )
    losses = np.zeros((len(genomes), 2))

    def train_chunks(chunks: Iterator[slice]) -> None:
        buffers = _allocate_buffers(batch, int(genomes.sizes().max()), packed)
        for chunk in chunks:
            _train_chunk(
                all_nodes=batch.nodes,
                starts=batch.starts[chunk.start : chunk.stop + 1],
                edges=batch.edges,
                dataset=packed,
                optimizer=optimizer,
                buffers=buffers,
                losses=losses[chunk],
            )

    epoch_count = 2 + options.steps // len(packed.batch_sizes)
    steps_per_network = _TRAINING_STEP_COST * LANES * len(packed.frames) * epoch_count
    with closing(ThreadPool(workers)) as pool:
        pool.run_chunks(train_chunks, len(genomes), steps_per_network)
    return genomes.with_weights(extract_gene_weights(batch, genomes)), losses


def _allocate_buffers(batch: NetworkBatch, max_gene_count: int, dataset: PackedDataset) -> _Buffers:
    # A memory or blending node has a bias and up to two edges, but no gene.
    max_parameter_count = max_gene_count + 3 * (batch.n_slots - batch.n_inputs)
    max_sequence_length = np.diff(dataset.tile_starts).max()
    return _Buffers(
        activation_cache=allocate_lanes(1 + max_sequence_length, batch.n_slots),
        value_gradients=allocate_lanes(batch.n_slots),
        parameter_gradients=allocate_lanes(max_parameter_count),
        moments=np.zeros((max_parameter_count, 2)),
    )


@helper
def _run_tile(
    nodes: np.ndarray,
    edges: np.ndarray,
    dataset: PackedDataset,
    tile: int,
    buffers: _Buffers,
    is_training: bool,
) -> Lanes:
    """Run one network on the sequences of `tile`.

    If `is_training`, accumulate the gradient by backpropagation through time. Otherwise return each
    lane's summed loss.
    """
    slot_count = len(buffers.value_gradients)
    frame_size = dataset.frames.shape[1]
    n_inputs = frame_size - 1 - count_head_outputs(dataset.heads)
    first_frame = dataset.tile_starts[tile]
    sequence_length = dataset.tile_starts[tile + 1] - first_frame
    frames = view_rows(dataset.frames)
    activation_cache = view_rows(buffers.activation_cache)
    value_gradients = view_rows(buffers.value_gradients)
    bias_gradients = view_rows(buffers.parameter_gradients)
    weight_gradients = bias_gradients + len(nodes)

    for time_step in range(sequence_length):
        frame = frames + (first_frame + time_step) * frame_size
        values = activation_cache + (time_step + 1) * slot_count
        for slot in range(n_inputs):
            values[slot] = frame[slot]
        copy_hidden_state(nodes, activation_cache + time_step * slot_count, values)
        forward(nodes, 0, len(nodes), edges, values)

    loss = 0.0
    for slot in range(slot_count):
        value_gradients[slot] = 0.0
    for time_step in range(sequence_length - 1, -1, -1):
        frame = frames + (first_frame + time_step) * frame_size
        values = activation_cache + (time_step + 1) * slot_count
        loss = loss + compute_loss(
            heads=dataset.heads,
            outputs=values + n_inputs,
            targets=frame + n_inputs,
            sample_weight=frame[frame_size - 1],
            output_gradients=value_gradients + n_inputs,
            needs_loss=not is_training,
        )
        if is_training:
            # The forward pass overwrote the hidden state that this time step started from.
            copy_hidden_state(nodes, activation_cache + time_step * slot_count, values)
            backpropagate(nodes, edges, values, value_gradients, bias_gradients, weight_gradients)
    return loss


@helper
def _compute_sample_mean(array: np.ndarray, row: int | np.int64, sample_count: int) -> float:
    """Return the float64 sum of the lanes of `array[row]`, divided by `sample_count`."""
    total = 0.0
    for lane in range(LANES):
        total += array[row, lane]
    return total / sample_count


@helper
def _update_parameters(
    nodes: np.ndarray,
    edges: np.ndarray,
    optimizer: _OptimizerConfig,
    step_count: int,
    sample_count: int,
    buffers: _Buffers,
) -> None:
    """Apply one optimizer step, from gradients summed over `sample_count` samples.

    `step_count` starts at 1.
    """
    bias_corrections = compute_bias_corrections(step_count)

    def compute_update(parameter: int | np.int64) -> float:
        step = _compute_sample_mean(buffers.parameter_gradients, parameter, sample_count)
        moments = buffers.moments[parameter]
        if optimizer.use_adam:
            step, moments[_FIRST_MOMENT], moments[_SECOND_MOMENT] = compute_adam_step(
                step, moments[_FIRST_MOMENT], moments[_SECOND_MOMENT], bias_corrections
            )
        return optimizer.learning_rate * step

    weight_offset = len(nodes) - np.int64(nodes[0]["first"])
    for node_index in range(len(nodes)):
        node = nodes[node_index]
        if not node["is_fixed"]:
            node["bias"] -= compute_update(node_index) if optimizer.train_biases else 0.0
            for edge_index in range(np.int64(node["first"]), np.int64(node["last"])):
                edges[edge_index]["weight"] -= compute_update(weight_offset + edge_index)


@kernel
def _train_chunk(
    all_nodes: np.ndarray,
    starts: np.ndarray,
    edges: np.ndarray,
    dataset: PackedDataset,
    optimizer: _OptimizerConfig,
    buffers: _Buffers,
    losses: np.ndarray,
) -> None:
    """Train the networks that `starts` delimits in place, and fill `losses` (networks, 2)."""
    batch_count = len(dataset.batch_sizes)
    sample_count = 0
    for batch_size in dataset.batch_sizes:
        sample_count += batch_size
    gradients = view_rows(buffers.parameter_gradients)

    for network_index in range(len(losses)):
        nodes = all_nodes[starts[network_index] : starts[network_index + 1]]
        parameter_count = len(nodes) + np.int64(nodes[-1]["last"]) - np.int64(nodes[0]["first"])
        for parameter in range(parameter_count):
            buffers.moments[parameter, _FIRST_MOMENT] = 0.0
            buffers.moments[parameter, _SECOND_MOMENT] = 0.0

        # The first and last iterations only evaluate the loss, on the whole dataset. They share
        # this loop so that `_run_tile` is inlined, and so compiled, only once.
        for step_count in range(optimizer.step_count + 2):
            is_training = 0 < step_count <= optimizer.step_count
            batch_index = (step_count - 1) % batch_count
            start_tile = dataset.batch_starts[batch_index if is_training else 0]
            stop_tile = dataset.batch_starts[batch_index + 1 if is_training else batch_count]
            for parameter in range(parameter_count):
                gradients[parameter] = 0.0
            loss = 0.0
            for tile in range(start_tile, stop_tile):
                loss = loss + _run_tile(nodes, edges, dataset, tile, buffers, is_training)
            if is_training:
                batch_size = dataset.batch_sizes[batch_index]
                _update_parameters(nodes, edges, optimizer, step_count, batch_size, buffers)
            else:
                gradients[0] = loss  # Spilled to memory, to sum the lanes in float64.
                mean_loss = _compute_sample_mean(buffers.parameter_gradients, 0, sample_count)
                losses[network_index, min(step_count, 1)] = mean_loss
