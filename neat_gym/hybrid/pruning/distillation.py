"""Distilling a policy into a smaller one, on the states that the smaller one visits (DAgger)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neat_gym.config import Config
from neat_gym.evolution.editing import limit_links, remove_unused_nodes
from neat_gym.fitness.context import Context
from neat_gym.hybrid.pruning.saliency import compute_softmax
from neat_gym.hybrid.pruning.sparse_training import SparseTrainer, count_links
from neat_gym.nn.activations import IDENTITY
from neat_gym.nn.aggregations import SUM
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.genomes import FREE, Genomes
from neat_gym.nn.inference import activate_genome
from neat_gym.nn.losses import SQUARED_ERROR
from neat_gym.policy.actions import count_head_outputs
from neat_gym.policy.flat_actor import FlatActor
from neat_gym.policy.policy import ACTOR_CLASSES, Policy
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.runner import EnvRunner

MAX_SAMPLES = 30_000
"""Beyond this many steps, the oldest episodes are discarded."""
ROUND_SAMPLES = 3000
"""The steps that one round of data collection aims for."""
MAX_ROUND_EPISODES = 64
LOGIT_GAP = 2.0
"""The teacher's outputs are scaled until its best option typically leads by this much."""
_MASKED_LOGIT = -1e30


def can_distil(policy: Policy) -> bool:
    """Return whether `policy` is one network that maps the flat observation to the action."""
    return ACTOR_CLASSES[policy.spec.architecture] is FlatActor and not policy.members


class Distiller:
    """Collects episodes, labels them with a teacher's outputs, and fits students to those."""

    def __init__(
        self,
        teacher: Policy,
        runner: EnvRunner,
        seeds: Sequence[int],
        *,
        horizon: int,
        trains_biases: bool,
    ) -> None:
        """Run the teacher's first episodes. All episodes take their seeds from `seeds`, in turn."""
        self._spec = teacher.spec
        self._runner = runner
        self._seeds = seeds
        self._horizon = horizon
        self._trains_biases = trains_biases
        self._rng = np.random.default_rng(seeds[0])
        self._episode_count = 0
        self._episodes: list[np.ndarray] = []
        self._action_masks: list[np.ndarray] = []
        self.collect_episodes(teacher.genome)
        self._heads = np.full(teacher.genome.n_outputs, SQUARED_ERROR)
        self.teacher = teacher.genome
        """It acts as the policy that was given, and is the first student."""
        if self._episodes and _has_scalable_logits(teacher):
            self._heads = teacher.spec.heads["options"]
            self.teacher = self._scale_logits(teacher.genome)

    def collect_episodes(self, genome: Genomes, max_episodes: int = MAX_ROUND_EPISODES) -> None:
        """Add about `ROUND_SAMPLES` steps of `genome`, in batches that double."""
        policy = Policy(genome, self._spec)
        step_count = 0
        episode_count = 0
        while step_count < ROUND_SAMPLES and episode_count < max_episodes:
            batch_size = min(max(2, episode_count), max_episodes - episode_count)
            indices = range(self._episode_count, self._episode_count + batch_size)
            seeds = [self._seeds[index % len(self._seeds)] for index in indices]
            request = RolloutRequest.from_policy(policy, seeds, self._horizon)
            result = self._runner.run_episodes(replace(request, record_every=1).without_scoring())
            for trajectory in result.sorted_trajectories:
                if trajectory.is_valid:
                    inputs = self._spec.normalize_observations(trajectory.observations[:-1])
                    self._episodes.append(inputs)
                    self._action_masks.append(trajectory.action_masks[:-1])
            self._episode_count += batch_size
            episode_count += batch_size
            step_count += result.step_count
        while sum(map(len, self._episodes[1:])) > MAX_SAMPLES:
            del self._episodes[0]
            del self._action_masks[0]

    def create_student(
        self,
        genome: Genomes,
        max_links: int,
        round_count: int,
        max_episodes: int = MAX_ROUND_EPISODES,
    ) -> Genomes:
        """Shrink `genome`, and retrain it on its own episodes for `round_count` rounds."""
        if not self._episodes:  # The teacher has had no valid step.
            return _limit_genome(genome, max_links)
        genome = self._create_trainer().shrink_genome(genome, max_links)
        for _ in range(round_count):
            self.collect_episodes(genome, max_episodes)
            genome = self._create_trainer().rewire_genome(genome, max_links)
        return genome

    def _create_trainer(self) -> SparseTrainer:
        targets = np.concatenate(
            [activate_genome(self.teacher, inputs) for inputs in self._episodes]
        )
        is_continuous = (self._spec.heads["options"] == 0).repeat(
            count_head_outputs(self._spec.heads)
        )
        # An output far beyond its action's range is clipped, so its exact value matters little.
        weights = 1 / np.square(targets[:, is_continuous]).max(axis=1, initial=1)
        logits = np.where(np.concatenate(self._action_masks), targets, _MASKED_LOGIT)
        for option_count, stop in zip(
            self._heads, np.maximum(1, self._heads).cumsum(), strict=True
        ):
            if option_count:
                columns = slice(stop - option_count, stop)
                targets[:, columns] = compute_softmax(logits[:, columns])
        dataset = Dataset(
            inputs=np.concatenate(self._episodes),
            targets=targets,
            heads=self._heads,
            lengths=np.array(list(map(len, self._episodes))),
            weights=weights,
        )
        return SparseTrainer(dataset, self._rng, self._trains_biases)

    def _scale_logits(self, genome: Genomes) -> Genomes:
        """Return `genome` with the same argmax, at a scale where its softmax is informative."""
        outputs = activate_genome(genome, np.concatenate(self._episodes))
        weights = genome.genes["weight"].astype(float)
        output_indices = genome.genes["target"] - genome.n_inputs
        for option_count, stop in zip(
            self._heads, np.maximum(1, self._heads).cumsum(), strict=True
        ):
            if option_count > 1:
                logits = np.sort(outputs[:, stop - option_count : stop], axis=1)
                gap = np.median(logits[:, -1] - logits[:, -2])
                is_scaled = (stop - option_count <= output_indices) & (output_indices < stop)
                weights[is_scaled] *= LOGIT_GAP / gap if gap > 1e-6 else 1
        return genome.with_weights(weights)


def shrink_policy(policy: Policy, config: Config, context: Context) -> Policy:
    """Return `policy` if it has at most `config.max_links` links, and else a smaller one."""
    max_links = config.max_links
    if max_links is None:
        return policy
    if policy.members:
        return Policy.from_members(
            [
                replace(member, policy=shrink_policy(member.policy, config, context))
                for member in policy.members
            ]
        )
    if count_links(policy.genome) <= max_links:
        return policy
    if config.selfplay or not can_distil(policy):
        return Policy(_limit_genome(policy.genome, max_links), policy.spec)
    distiller = Distiller(
        policy,
        context.runner.bind(purpose="other"),
        context.get_training_seeds(MAX_ROUND_EPISODES * 2),
        horizon=context.horizon,
        trains_biases=config.biases,
    )
    return Policy(
        distiller.create_student(distiller.teacher, max_links, round_count=1), policy.spec
    )


def _limit_genome(genome: Genomes, max_links: int) -> Genomes:
    return remove_unused_nodes(limit_links(remove_unused_nodes(genome), max_links))


def _has_scalable_logits(policy: Policy) -> bool:
    """Return whether scaling the links into the options' outputs changes only their scale."""
    genome = policy.genome
    heads = policy.spec.heads
    outputs = genome.genes[: genome.n_outputs][
        (heads["options"] > 0).repeat(count_head_outputs(heads))
    ]
    is_linear = (outputs["activation"] == IDENTITY) & (outputs["aggregation"] == SUM)
    is_read = np.isin(outputs["innovation"], genome.genes["source"])
    return bool((is_linear & (outputs["role"] == FREE) & ~is_read).all())
