"""Supervised fine-tuning that keeps the original weights if the loss increases."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neat_gym.config import Config, FineTuneOptions, require_fine_tune_options
from neat_gym.hybrid.vectors import ParameterVector, from_parameter_vector, to_parameter_vector
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.genomes import Genomes
from neat_gym.nn.gradient_descent import train_networks
from neat_gym.nn.inference import BaseNetwork

_SHUFFLE_STREAM = 1
"""The last element of the seed, which separates shuffling from a generation's other draws."""


@dataclass(frozen=True)
class FineTuneMetrics:
    """The outcome of fine-tuning one network.

    Attributes:
        error_before: The mean loss on the whole dataset before tuning.
        error_after: The mean loss of the returned weights.
        steps: The number of gradient steps taken.
        diverged: Whether the loss increased or a weight became non-finite, so that the original
            weights were returned.
    """

    error_before: float
    error_after: float
    steps: int
    diverged: bool


@dataclass(frozen=True, eq=False)
class FineTuneResult:
    """The result of `fine_tune_vector`.

    Attributes:
        trained_vector: The tuned parameters.
        metrics: The loss before and after tuning.
    """

    trained_vector: ParameterVector
    metrics: FineTuneMetrics


def fine_tune_vector(
    network: BaseNetwork, vector: ParameterVector, dataset: Any, options: FineTuneOptions
) -> FineTuneResult:
    """Fine-tune a parameter vector by gradient descent. No argument is modified.

    Args:
        network: The `Network` that supplies the topology.
        vector: The initial parameters.
        dataset: A pair (inputs, targets). Inputs have shape (samples, n_inputs) or
            (sequences, steps, n_inputs).
        options: The hyperparameters.

    Returns:
        The tuned parameters, or those of `vector` if tuning diverged, with metrics.

    Raises:
        NeatGymError: If `vector` or `dataset` does not match `network`, or `options` is missing.
    """
    options = require_fine_tune_options(options)
    initial_network = network.copy()
    from_parameter_vector(initial_network, vector)
    tuned_genome, losses = train_networks(
        genomes=initial_network.genome,
        dataset=Dataset.from_arrays(dataset, initial_network.genome, options.loss),
        options=options,
        rng=np.random.default_rng(options.seed),
        workers=1,
    )
    loss_before, loss_after = losses[0].tolist()
    has_diverged = bool(_detect_divergence(tuned_genome, losses)[0])
    final_network = initial_network if has_diverged else BaseNetwork.from_genome(tuned_genome)
    metrics = FineTuneMetrics(
        error_before=loss_before,
        error_after=loss_before if has_diverged else loss_after,
        steps=options.steps,
        diverged=has_diverged,
    )
    return FineTuneResult(to_parameter_vector(final_network), metrics)


def tune_genomes(
    genomes: Genomes, dataset: Dataset, config: Config, seed_key: list[int], workers: int
) -> Genomes:
    """Return fine-tuned copies of `genomes`. One that diverges keeps its original weights.

    `seed_key` is [the run's seed, the generation index]. The seed of `config.fine_tune_options`, if
    it has one, replaces the run's.
    """
    options = require_fine_tune_options(config.fine_tune_options)
    if options.seed is not None:
        seed_key = [options.seed, *seed_key[1:]]
    tuned_genomes, losses = train_networks(
        genomes=genomes,
        dataset=dataset,
        options=options,
        rng=np.random.default_rng([*seed_key, _SHUFFLE_STREAM]),
        workers=workers,
        train_biases=config.biases,
    )
    return tuned_genomes.with_weights_from(_detect_divergence(tuned_genomes, losses), genomes)


def _detect_divergence(tuned_genomes: Genomes, losses: np.ndarray) -> np.ndarray:
    """Return a mask of the genomes that have a non-finite weight, or a higher or NaN loss."""
    is_weight_finite = np.isfinite(tuned_genomes.genes["weight"])
    is_genome_finite = np.logical_and.reduceat(is_weight_finite, tuned_genomes.starts[:-1])
    return ~(is_genome_finite & (losses[:, 1] <= losses[:, 0]))
