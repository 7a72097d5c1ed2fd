"""Fine-tuning a population, beside PyTorch on all the same networks at once."""

import time
from itertools import groupby, zip_longest
from statistics import median
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.reporting import publish_section
from neat_gym import Network, Population
from neat_gym.experiments.tables import format_table
from neat_gym.hybrid import FineTuneOptions
from neat_gym.network import Node
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.gradient_descent import train_networks

INPUTS = 8
OUTPUTS = 4
SIZE = 150
SAMPLES = 256
OPTIONS = FineTuneOptions(100, 0.01)


class BatchedLayer(NamedTuple):
    """One layer of all networks. Its inputs are the network's inputs and all earlier layers."""

    weights: torch.Tensor
    biases: torch.Tensor
    link_mask: torch.Tensor

    def compute_net_inputs(self, values: torch.Tensor) -> torch.Tensor:
        return torch.baddbmm(self.biases, self.weights * self.link_mask, values)


def group_into_layers(network: Network) -> list[list[Node]]:
    """Return the hidden nodes in as few layers as their links allow."""
    links = [link for link in network.links if link.enabled]
    layer_indices = dict.fromkeys(range(INPUTS), 0)
    hidden_nodes = sorted(network.nodes[OUTPUTS:], key=lambda node: node.depth)
    for node in hidden_nodes:
        source_layers = (layer_indices[link.source] for link in links if link.target == node.id)
        layer_indices[node.id] = 1 + max(source_layers, default=0)
    hidden_nodes.sort(key=lambda node: layer_indices[node.id])
    return [list(nodes) for _, nodes in groupby(hidden_nodes, lambda node: layer_indices[node.id])]


def build_batched_layers(networks: list[Network]) -> list[BatchedLayer]:
    """Return the layers of `networks`, each padded to the widest network's."""
    hidden_layers = zip_longest(*map(group_into_layers, networks), fillvalue=[])
    output_layer = [network.nodes[:OUTPUTS] for network in networks]
    columns_by_network = [{node_id: node_id for node_id in range(INPUTS)} for _ in networks]
    column_count = INPUTS
    layers = []
    for nodes_by_network in [*hidden_layers, output_layer]:
        row_count = max(map(len, nodes_by_network))
        weights = np.zeros((len(networks), row_count, column_count), np.float32)
        link_mask = np.zeros_like(weights)
        biases = np.zeros((len(networks), row_count, 1), np.float32)
        for index, (network, nodes) in enumerate(zip(networks, nodes_by_network, strict=True)):
            rows = {node.id: row for row, node in enumerate(nodes)}
            columns = columns_by_network[index]
            biases[index, : len(nodes), 0] = [node.bias for node in nodes]
            for link in network.links:
                if link.enabled and link.target in rows:
                    position = (index, rows[link.target], columns[link.source])
                    weights[position] = link.weight
                    link_mask[position] = 1
            columns |= {node_id: column_count + row for node_id, row in rows.items()}
        layers.append(
            BatchedLayer(
                torch.tensor(weights, requires_grad=True),
                torch.tensor(biases, requires_grad=True),
                torch.from_numpy(link_mask),
            )
        )
        column_count += row_count
    return layers


def train_with_torch(
    layers: list[BatchedLayer], inputs: torch.Tensor, targets: torch.Tensor
) -> np.ndarray:
    """Train `layers` with Adam, and return each network's final mean squared error."""

    def compute_losses() -> torch.Tensor:
        values = inputs.T.expand(SIZE, -1, -1)
        for layer in layers[:-1]:
            values = torch.cat([values, layer.compute_net_inputs(values).tanh()], 1)
        return (layers[-1].compute_net_inputs(values) - targets.T).square().mean((1, 2))

    parameters = [tensor for layer in layers for tensor in (layer.weights, layer.biases)]
    optimizer = torch.optim.Adam(parameters, OPTIONS.learning_rate, fused=True)
    for _ in range(OPTIONS.steps):
        optimizer.zero_grad()
        compute_losses().sum().backward()
        optimizer.step()
    return compute_losses().detach().numpy()


def measure_row(generations: int) -> list[str]:
    rng = np.random.default_rng(100)
    inputs = rng.normal(size=(SAMPLES, INPUTS)).astype(np.float32)
    targets = np.sin(inputs[:, :OUTPUTS] * inputs[:, OUTPUTS:])
    population = Population(
        INPUTS, OUTPUTS, seed=100, population_size=SIZE, add_node_rate=0.2, add_link_rate=0.6
    )
    for _ in range(generations):
        population.step(
            lambda networks: -((networks.activate(inputs) - targets) ** 2).mean(axis=(1, 2))
        )
    networks = population.ask()
    dataset = Dataset.from_arrays((inputs, targets), networks.genomes, "auto")

    def time_neat_gym() -> tuple[float, np.ndarray]:
        start_time = time.perf_counter()
        losses = train_networks(networks.genomes, dataset, OPTIONS, rng, 2)[1][:, 1]
        return time.perf_counter() - start_time, losses

    def time_torch() -> tuple[float, np.ndarray]:
        layers = build_batched_layers(list(networks))
        start_time = time.perf_counter()
        losses = train_with_torch(layers, torch.from_numpy(inputs), torch.from_numpy(targets))
        return time.perf_counter() - start_time, losses

    loss_gap = np.median(abs(time_neat_gym()[1] / time_torch()[1] - 1))
    torch_seconds = median(time_torch()[0] for _ in range(3))
    seconds = median(time_neat_gym()[0] for _ in range(3))
    hidden_node_count, link_count = networks.genomes.complexity()
    return [
        f"{hidden_node_count / SIZE:.0f} hidden nodes, {link_count / SIZE:.0f} links",
        f"{1000 * torch_seconds:,.0f}",
        f"{1000 * seconds:,.0f}",
        f"{torch_seconds / seconds:.1f}",
        f"{loss_gap:.0e}",
    ]


def main() -> None:
    torch.set_num_threads(2)
    rows = [measure_row(generations=20), measure_row(generations=150)]
    publish_section(
        "tuning",
        ["torch"],
        f"{SIZE} evolved networks with {INPUTS} inputs and {OUTPUTS} outputs each take "
        f"{OPTIONS.steps} Adam steps on {SAMPLES} samples, on two threads. PyTorch tunes all at "
        "once, with one batch of masked matrices for each layer and fused Adam; building those is "
        "not timed. The gap is the median relative difference between the errors that the two "
        "reach.",
        format_table(["Mean network", "PyTorch, ms", "neat_gym, ms", "Ratio", "Gap"], rows),
    )


if __name__ == "__main__":
    main()
