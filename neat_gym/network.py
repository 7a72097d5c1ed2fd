"""The public network classes: one `Network`, and the `Networks` of a generation."""

import operator
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from neat_gym.config import Config, FineTuneOptions
from neat_gym.errors import validate_fraction
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.genomes import create_minimal_genomes
from neat_gym.nn.inference import BaseNetwork, BaseNetworks, Link, Node

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from neat_gym.pareto import ParetoFront

__all__ = ["Link", "Network", "Networks", "Node"]


class Network(BaseNetwork):
    """A neural network that can be run, inspected, saved, exported and plotted.

    A new network links every input to every output, with random weights.

    Args:
        n_inputs: The number of inputs.
        n_outputs: The number of outputs.
        seed: The seed of the weights. With None, they differ every time.

    Attributes:
        pareto_front: If `prune` returned this network, the other sizes that it found.

    Raises:
        NeatGymError: If a size is not a positive integer, or the network would be too large.
    """

    pareto_front: ParetoFront | None = None

    def __init__(self, n_inputs: int, n_outputs: int, seed: int | None = None) -> None:
        self.genome = create_minimal_genomes(
            n_inputs, n_outputs, count=1, config=Config(), rng=np.random.default_rng(seed)
        )

    # The methods below import on first use, so that a worker process that only runs networks loads
    # neither the file formats nor Matplotlib.

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Load a network that `save` wrote.

        Args:
            path: A network file, or a population's run directory for its best network.

        Returns:
            The network.

        Raises:
            NeatGymError: If the file is missing or invalid.
        """
        from neat_gym.storage.network import load_network

        return cls.from_genome(load_network(path))

    @classmethod
    def from_neat_python(cls, path: str | PathLike[str]) -> Self:
        """Import a network from neat-python.

        Args:
            path: A JSON file that `neat.export.export_network_json` wrote.

        Returns:
            A network that computes the same outputs.

        Raises:
            NeatGymError: If the file is invalid, or uses an unsupported feature.
        """
        from neat_gym.storage.neat_python.networks import load_neat_python_genome

        return cls.from_genome(load_neat_python_genome(path))

    def save(self, path: str | PathLike[str]) -> None:
        """Save the network as one JSON file.

        Args:
            path: The file to write.
        """
        from neat_gym.storage.network import save_network

        save_network(path, self.genome)

    def prune(
        self,
        dataset: Any,
        tolerance: float = 0.05,
        *,
        loss: Literal["squared_error", "cross_entropy"] = "squared_error",
    ) -> Self:
        """Search for the smallest network that fits `dataset` about as well as this one.

        Args:
            dataset: `(inputs, targets)`. Of its samples, 30% are held out.
            tolerance: The fraction of this network's gain over a constant output that may be lost.
            loss: "squared_error" or "cross_entropy".

        Returns:
            A new network, whose `pareto_front` has the other sizes.

        Raises:
            NeatGymError: If an argument is invalid, or the dataset is too small.
        """
        from neat_gym.hybrid.pruning.networks import prune_network
        from neat_gym.pareto import ParetoFront, ParetoPoint

        options = FineTuneOptions(steps=0, learning_rate=1, loss=loss)  # This validates `loss`.
        result = prune_network(
            self.genome,
            Dataset.from_arrays(dataset, self.genome, options.loss),
            validate_fraction("tolerance", tolerance),
            self.is_recurrent,
        )
        points = [
            ParetoPoint(
                links=genome.complexity()[1],
                score=test_loss,
                standard_error=None,
                method="original" if genome is self.genome else "distillation",
                network=self.from_genome(genome).copy(),
            )
            for genome, test_loss in zip(result.genomes, result.test_losses, strict=True)
        ]
        network = self.from_genome(result.genomes[result.selected_index]).copy()
        network.pareto_front = ParetoFront(
            points, points[result.selected_index], "Loss on held-out samples", sign=-1
        )
        return network

    def export(self, path: str | PathLike[str]) -> None:
        """Export `step` as standalone code.

        Args:
            path: The file to write. Its suffix selects Python (.py), ONNX (.onnx) or C (.h).

        Raises:
            NeatGymError: If the suffix is unknown, or ONNX is not installed.
        """
        from neat_gym.storage.export import PolicyDescription, export_policy

        export_policy(PolicyDescription.from_genome(self.genome), path)

    def plot(
        self,
        path: str | PathLike[str] | None = None,
        *,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
    ) -> Figure:
        """Draw the network.

        Args:
            path: A .png, .svg or .pdf file to write. With None, the figure is shown.
            inputs: A label for each input; by default, its index.
            outputs: A label for each output; by default, its index.

        Returns:
            The Matplotlib figure.

        Raises:
            NeatGymError: If `path` has another suffix.
        """
        from neat_gym.plots.networks import save_or_show_network

        return save_or_show_network(self, path, inputs=inputs, outputs=outputs)


class Networks(BaseNetworks):
    """The networks of a generation, which run together in one call.

    It supports `len`, indexing and iteration. `networks[i]` is a copy, as a `Network`.
    """

    def __getitem__(self, index: int) -> Network:
        # Indexing a range resolves a negative index, and raises IndexError as a list would.
        return self._copy_network(range(len(self))[operator.index(index)], Network)

    def __iter__(self) -> Iterator[Network]:
        return (self[index] for index in range(len(self)))
