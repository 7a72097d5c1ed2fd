"""`MemoryCritic`, which runs SAC on the observation and its moving averages."""

from collections.abc import Sequence

import numpy as np

from neat_gym.config import Config
from neat_gym.fitness.context import Context
from neat_gym.hybrid.critic.memory_features import append_features, attach_integrators
from neat_gym.hybrid.critic.network_critic import ActorCriticState, NetworkCritic
from neat_gym.nn.genomes import Genomes
from neat_gym.policy.policy import Policy
from neat_gym.rollout.requests import Trajectory


class MemoryCritic(NetworkCritic):
    """A `NetworkCritic` whose genomes also have leaky integrators."""

    @staticmethod
    def store_trajectories(
        trajectories: Sequence[Trajectory], policy_count: int, config: Config, context: Context
    ) -> None:
        mean = context.env_statistics.normalizer.mean
        if state := context.get(ActorCriticState):
            mean = state.statistics.normalizer.mean[: len(mean)]
        trajectories = [
            trajectory._replace(observations=append_features(trajectory.observations, mean))
            for trajectory in trajectories
        ]
        NetworkCritic.store_trajectories(trajectories, policy_count, config, context)

    def _get_normalization_mask(self) -> np.ndarray:
        """Averages of one-hot values are small, so all averages are normalized."""
        mask = super()._get_normalization_mask()
        return np.append(mask, np.ones(len(self._spec.mean) - len(mask), bool))

    def _create_policy(self, genome: Genomes) -> Policy:
        return attach_integrators(super()._create_policy(genome), self._context.initial_policy_spec)
