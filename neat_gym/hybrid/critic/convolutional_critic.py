"""`ConvolutionalCritic`, which runs SAC on the features of a shared image encoder.

As in DrQ-v2 (Yarats et al., 2021), only a critic's loss trains the encoder's filters.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from neat_gym.config import Config
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.fitness.context import Context
from neat_gym.hybrid.critic.encoder_jobs import EncoderJobs
from neat_gym.hybrid.critic.network_critic import NetworkCritic
from neat_gym.hybrid.critic.optimizer import PART_COUNT, WEIGHTS
from neat_gym.nn.genomes import GENE, NODE, OUTPUT_DEPTH, Genomes
from neat_gym.policy.convolution_actor import get_image_spec
from neat_gym.policy.image_spec import ImageSpec
from neat_gym.policy.policy import Policy

MAX_UPDATES_PER_STEP = 1 / 16
IMAGE_VALUES_PER_STEP = 200
"""Larger images get fewer updates: the update-to-data ratio is this over the image's size."""


class ConvolutionalCritic(NetworkCritic):
    """A `NetworkCritic` whose genomes also have filters."""

    _jobs: EncoderJobs

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        image_size = math.prod(get_image_spec(context.initial_policy_spec).output_shape)
        self.updates_per_step = min(MAX_UPDATES_PER_STEP, IMAGE_VALUES_PER_STEP / image_size)

    def save_state(self) -> None:
        self._state = replace(self._state, filters=self._jobs.filters)
        super().save_state()

    def _create_jobs(self, **state: Any) -> EncoderJobs:
        spec = self._context.initial_policy_spec
        image_spec = get_image_spec(spec)
        filters = self._state.filters
        if filters is None:
            filters = np.zeros((PART_COUNT, image_spec.patch_size, image_spec.filters))
            filters[WEIGHTS] = _sample_initial_filters(image_spec, self._rng)
        return EncoderJobs(self._architecture, spec=spec, filters=filters, **state)

    def _encode_for_actor(self, replay_rows: np.ndarray) -> np.ndarray:
        row_indices = np.arange(len(replay_rows))
        return self._jobs.encode_rows(replay_rows, row_indices, self._jobs.filters[WEIGHTS])

    def _create_policy(self, genome: Genomes) -> Policy:
        spec = self._context.initial_policy_spec
        actor_spec = self._get_actor_spec()
        spec = replace(
            spec,
            mean=np.append(np.zeros(spec.patch_size), actor_spec.mean),
            scale=np.append(np.ones(spec.patch_size), actor_spec.scale),
        )
        return Policy(attach_filters(genome, self._jobs.filters[WEIGHTS]), spec)


def _sample_initial_filters(image_spec: ImageSpec, rng: np.random.Generator) -> np.ndarray:
    """Return LeCun-normal filter weights, with shape (patch, filters).

    If there are frame-difference channels, three filters in four start on only those. Otherwise
    static features would dominate their softmax, and small moving objects would get no gradient.
    """
    mask = np.ones((image_spec.patch_size, image_spec.filters))
    if image_spec.remembers:
        mask[: image_spec.patch_size // 2, : image_spec.filters * 3 // 4] = 0
    return mask * rng.standard_normal(mask.shape) / np.sqrt(mask.sum(axis=0))


def attach_filters(actor: Genomes, filter_weights: np.ndarray) -> Genomes:
    """Return one genome of `actor` and of linear filters, with weights of shape (patch, filters).

    The patch's inputs precede the actor's inputs, and the filters' outputs follow its outputs.
    """
    patch_size, filter_count = filter_weights.shape
    n_inputs = patch_size + actor.n_inputs
    n_outputs = actor.n_outputs + filter_count

    actor_genes = actor.genes.copy()
    for field in ("source", "target"):
        node_ids = actor_genes[field]
        is_hidden = node_ids >= actor.n_inputs + actor.n_outputs
        node_ids[node_ids != NODE] += patch_size
        node_ids[is_hidden] += filter_count

    # Row 0 has the filters' node genes, and the other rows have their links.
    filter_genes = np.zeros((1 + patch_size, filter_count), GENE)
    filter_genes["source"] = np.arange(NODE, patch_size)[:, None]
    filter_genes["target"] = n_inputs + actor.n_outputs + np.arange(filter_count)
    filter_genes["depth"][0] = OUTPUT_DEPTH
    filter_genes["weight"][1:] = filter_weights
    filter_genes["enabled"] = True

    genes = np.concatenate([actor_genes, filter_genes.ravel()], dtype=GENE)
    genes["innovation"] = genes["target"]  # This is correct for nodes. Links are renumbered below.
    genes = genes[genes["target"].argsort(kind="stable")]
    genome = Genomes(n_inputs, n_outputs, genes=genes, starts=np.array([0, len(genes)]))
    return InnovationTracker.from_sizes(n_inputs, n_outputs).renumber_genome(genome)
