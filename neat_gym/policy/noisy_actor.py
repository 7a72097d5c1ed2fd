"""An actor that samples its actions, which collects the transitions that a critic learns from."""

from typing import Any

import numpy as np

from neat_gym.nn.batch import NetworkBatch, count_trainable_nodes
from neat_gym.nn.jit import get_unchecked_kernel, kernel
from neat_gym.nn.lanes import view_rows
from neat_gym.policy.actions import decode_action
from neat_gym.policy.exploration import (
    ExplorationConfig,
    create_output_table,
    sample_outputs,
    to_noise_seed,
)
from neat_gym.policy.flat_actor import FlatActor
from neat_gym.policy.spec import PolicySpec


class NoisyActor(FlatActor):
    """Adds noise to the outputs before they are decoded, so masks and bounds still apply."""

    def __init__(
        self, networks: NetworkBatch, spec: PolicySpec, exploration: ExplorationConfig
    ) -> None:
        super().__init__(networks, spec)
        self._exploration = ExplorationConfig(*map(float, exploration))
        self._output_table = create_output_table(spec)
        self._compute_mean_action = self._compute_action
        self._compute_action = self._compute_noisy_action  # type: ignore[assignment]
        self.seed_episode(0)

    def seed_episode(self, seed: int) -> None:
        self._seed = to_noise_seed(seed)
        self._step = 0

    def _compute_noisy_action(
        self,
        nodes: np.ndarray,
        edges: np.ndarray,
        heads: np.ndarray,
        mask: np.ndarray,
        *buffers: Any,
    ) -> bool:
        is_finite = self._compute_mean_action(nodes, edges, heads, mask, *buffers)
        arguments = (
            self._values[self._networks.n_inputs :],
            nodes,
            heads,
            mask,
            self._output_table,
            self._exploration,
            self._seed,
            self._step,
        )
        get_unchecked_kernel(_sample_action, *arguments)(*arguments)
        self._step += 1
        return is_finite


@kernel
def _sample_action(
    values: np.ndarray,
    nodes: np.ndarray,
    heads: np.ndarray,
    mask: np.ndarray,
    output_table: np.ndarray,
    exploration: ExplorationConfig,
    seed: int,
    step: int,
) -> None:
    """Write a random action to lane 0 of the last rows of `values`, which begin with the nodes."""
    node_count = count_trainable_nodes(nodes)
    sample_outputs(values[:node_count, 0], output_table, exploration, seed, step)
    rows = view_rows(values)
    decode_action(heads, rows, mask, rows + (len(values) - len(heads)))
