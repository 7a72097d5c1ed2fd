"""The interface of actors, which map an observation to an action by running a network."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from neat_gym.nn.batch import NetworkBatch
from neat_gym.policy.observations import find_continuous_inputs
from neat_gym.policy.spaces import check_flat_size, get_flat_size
from neat_gym.policy.spec import PolicySpec


class Actor(ABC):
    """Runs one network of a batch at a time, step by step.

    Each subclass implements an architecture, and its static methods give the shape of that
    architecture's networks. Register a new subclass in `ACTOR_CLASSES` in `policy.py`.
    """

    output_names: ClassVar[tuple[str, ...]] = ()
    """The labels of the outputs, if they are not the env's actions."""
    hidden_state: np.ndarray
    """The values that are carried from one step to the next. Callers may overwrite them."""
    moments: np.ndarray
    """(2, inputs): this episode's sums of each input's offset from its mean, and of its square."""

    @abstractmethod
    def __init__(self, networks: NetworkBatch, spec: PolicySpec) -> None: ...

    @staticmethod
    def count_inputs(spec: PolicySpec) -> int:
        """Return a network's input count, or raise `NeatGymError` for an unsupported space."""
        return check_flat_size(get_flat_size(spec.observation_space), "observation")

    @staticmethod
    @abstractmethod
    def count_outputs(spec: PolicySpec) -> int:
        """Return a network's output count, or raise `NeatGymError` for an unsupported space."""

    @staticmethod
    def find_normalized_inputs(spec: PolicySpec) -> np.ndarray:
        """Return, for each input, whether it needs normalization."""
        return find_continuous_inputs(spec.observation_space)

    @staticmethod
    def find_valid_links(spec: PolicySpec, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return whether an initial genome may link each node of `sources` to that of `targets`."""
        return np.ones(len(sources), bool)

    @abstractmethod
    def start_episode(self, index: int) -> None:
        """Select the network at `index`, and clear the hidden state."""

    def seed_episode(self, seed: int) -> None:  # noqa: B027
        """Seed the current episode's action noise. Deterministic actors ignore `seed`."""

    @abstractmethod
    def select_action(self, observation: Any, mask: Any = None) -> Any:
        """Return the action, or None if `observation` or a network output is not finite."""

    def select_batch_actions(self, observations: Any) -> Any:  # noqa: B027
        """Return stacked actions for unmasked, stateless `observations`.

        None means that the caller must use `select_action` for each row.
        """

    @abstractmethod
    def get_node_values(self) -> np.ndarray:
        """Return the value of each slot at the last action, for visualization."""
